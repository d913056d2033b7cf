"""Settings of the HTTP server."""

import re
from dataclasses import dataclass
from datetime import timedelta
from ipaddress import ip_address
from typing import Any

from streamer.errors import InvalidSetting
from streamer.settings.address import split_address
from streamer.settings.fields import (
    DURATION,
    SIZE,
    TEXT,
    SettingGroup,
    SettingType,
    declare_setting,
    make_integer_type,
)


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or `localhost`, without a DNS lookup."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _parse_address(value: Any) -> str:
    split_address(value)
    return str(value)


def _parse_token(value: Any) -> str:
    if not re.fullmatch(r"[!-~]+", value):
        raise ValueError
    return str(value)


_ADDRESS = SettingType(
    "HOST:PORT, such as 127.0.0.1:8765 or [::1]:8765", _parse_address, "HOST:PORT"
)
TOKEN = SettingType("printable ASCII with no spaces", _parse_token, "TOKEN")


@dataclass(frozen=True, kw_only=True)
class HttpSettings(SettingGroup):
    """The listen address, authentication, TLS and limits."""

    listen: str = declare_setting(
        "127.0.0.1:8765", _ADDRESS, "Listen address. Port 0 selects a free port."
    )
    token: str | None = declare_setting(
        None,
        TOKEN,
        "Bearer token for full access. Required unless listen is loopback.",
        secret=True,
    )
    read_token: str | None = declare_setting(
        None, TOKEN, "Bearer token for reading rules, recommendations and updates.", secret=True
    )
    tls_cert: str | None = declare_setting(None, TEXT, "PEM certificate chain file for HTTPS.")
    tls_key: str | None = declare_setting(None, TEXT, "PEM key file, if not in tls_cert.")
    max_request_bytes: int = declare_setting(
        16 * 2**20, SIZE, "Maximum request body size, before and after decompression."
    )
    max_subscribers: int = declare_setting(
        1000, make_integer_type(1), "Maximum number of concurrent subscribers to /v1/updates."
    )
    client_timeout: timedelta = declare_setting(
        timedelta(seconds=30), DURATION, "Timeout after which a stalled client is disconnected."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.token and not is_loopback(split_address(self.listen)[0]):
            raise InvalidSetting(
                f"listen is {self.listen}, which is not a loopback address and needs a token: "
                "set STREAMER_TOKEN to a long random secret"
            )
        if self.read_token and self.token in (None, self.read_token):
            raise InvalidSetting("read_token has no effect unless token is set and differs from it")
        if self.tls_key and not self.tls_cert:
            raise InvalidSetting("tls_key needs tls_cert, the matching certificate")
