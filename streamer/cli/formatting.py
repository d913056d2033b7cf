"""Text formatting for all commands. Imports neither numba nor Polars."""

import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

import msgspec

_ENCODER = msgspec.json.Encoder()
# JSON escapes the C0 controls itself. These are DEL, the C1 controls and the bidi overrides.
_CONTROL_CHARACTERS = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xaa-\xae]|\xe2\x81[\xa6-\xa9]")


def format_json_lines(records: Iterable[Any]) -> bytes:
    """Encode `records` as JSON Lines, escaping every terminal control character."""
    data = _ENCODER.encode_lines(records)
    if data.isascii() and b"\x7f" not in data:
        return data
    return _CONTROL_CHARACTERS.sub(lambda match: b"\\u%04x" % ord(match[0].decode()), data)


def format_stats(stats: Any) -> str:
    """Format the counters of a MiningStats, or of a mapping with its keys."""
    counts = dict(stats) if isinstance(stats, Mapping) else msgspec.structs.asdict(stats)
    seconds = counts.pop("seconds")
    counters = ", ".join(f"{name} {count:,}" for name, count in counts.items())
    return f"{counters}, seconds {seconds:.3f}"


def format_duration(seconds: float) -> str:
    """Format elapsed time as `[D days, ]H:MM:SS`."""
    return str(timedelta(seconds=int(seconds)))


def format_labelled_item(item: str, labels: Mapping[str, str]) -> str:
    """Return the label with the item in brackets, or the item alone if it has no label."""
    return f"{labels[item]} [{item}]" if item in labels else item
