"""Parses `HOST:PORT` and URLs."""

import re
from typing import Any
from urllib.parse import urlsplit

from streamer.settings.fields import TEXT, SettingType


def split_address(address: str) -> tuple[str, int]:
    """Return the host and port of `HOST:PORT` or `[IPV6]:PORT`. Raises ValueError if invalid."""
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):(\d{1,5})", address)
    if not match or int(match[3]) > 65535:
        raise ValueError(f"address must be HOST:PORT, got {address!r}")
    return match[1] or match[2], int(match[3])


def _parse_url(value: Any) -> str:
    text = TEXT.parse(value).strip()
    url = urlsplit(text)
    is_plain = text.isprintable() and not (
        "@" in url.netloc or url.query or url.fragment or " " in text
    )
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or not is_plain:
        raise ValueError
    return str(url.geturl())


ENDPOINT_URL = SettingType("an http or https URL with no password or query", _parse_url, "URL")
