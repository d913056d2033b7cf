"""Decodes a Kafka record key into a basket id."""

from typing import Any

import msgspec

from streamer.errors import InvalidEvent

_INTEGER_KEY_BYTES = (4, 8)


def decode_key(key: bytes) -> tuple[str, str | None]:
    """Return the id that `key` encodes, and its literal text if that differs.

    The literal text takes precedence while it is a live id, which only the window can check.
    Raises InvalidEvent if `key` is neither an integer nor text.
    """
    try:
        text = key.decode()
    except UnicodeDecodeError:
        text = None
    if len(key) in _INTEGER_KEY_BYTES and (text is None or not text.isprintable()):
        return str(int.from_bytes(key, signed=True)), text
    if text is None or text.startswith("\0"):  # A schema registry's framing starts with 0x00.
        reason = "is missing, and the record key is neither UTF-8 text nor a 4- or 8-byte integer"
        raise InvalidEvent(0, "id", reason)
    if text.startswith(('"', "{")) and (basket_id := _decode_json_key(text)):
        return basket_id, text
    return text, None


def _decode_json_key(text: str) -> str | None:
    try:
        value: Any = msgspec.json.decode(text)
    except msgspec.DecodeError, RecursionError:
        return None
    if type(value) is dict and value.keys() == {"schema", "payload"}:  # Connect's JsonConverter.
        value = value["payload"]
    if type(value) is dict and len(value) == 1:
        [value] = value.values()
    return str(value) if type(value) in (str, int) else None
