"""Encodes, splits and decodes the messages that subscribers receive."""

from collections.abc import Sequence
from itertools import chain

import msgspec

from streamer.model.format_v1 import Message

_ENCODERS = {"json": msgspec.json.Encoder().encode, "msgpack": msgspec.msgpack.Encoder().encode}


def encode_message(value: object, format: str = "json") -> bytes:
    """Encode `value`. JSON is strict and on one line: infinity and NaN become null."""
    return _ENCODERS[format](value)


def is_msgpack(data: bytes) -> bool:
    """Return whether `data` starts with a MessagePack map or array, which JSON cannot."""
    return b"\x80" <= data[:1] <= b"\x9f" or b"\xdc" <= data[:1] <= b"\xdf"


def decode_message[Decoded](data: bytes, message_type: type[Decoded]) -> Decoded:
    if is_msgpack(data):
        return msgspec.msgpack.decode(data, type=message_type)
    return msgspec.json.decode(data, type=message_type)


def encode_parts(message: Message, max_bytes: int, format: str = "json") -> list[bytes]:
    """Encode `message`, split into parts of at most `max_bytes` if it is larger.

    A rule is never split, so one larger than `max_bytes` produces an oversized part.
    """
    encoded = encode_message(message, format)
    if len(encoded) <= max_bytes:
        return [encoded]
    entries = [
        (name, msgspec.Raw(encode_message(entry, format)))
        for name in message.list_fields
        for entry in getattr(message, name)
    ]

    def encode_part(lists: dict[str, list[msgspec.Raw]], part: int, parts: int) -> bytes:
        fields = {name: lists.get(name, []) for name in message.list_fields}
        partial = msgspec.structs.replace(message, **fields, part=part, parts=parts)
        return encode_message(partial, format)

    # A MessagePack list header grows by up to 4 bytes. JSON adds a 1-byte comma per entry.
    overhead = len(encode_part({}, len(entries), len(entries))) + 4 * len(message.list_fields)
    groups: list[dict[str, list[msgspec.Raw]]] = [{}]
    used_bytes = 0
    for name, entry in entries:
        if used_bytes and used_bytes + len(entry) + 1 > max_bytes - overhead:
            groups.append({})
            used_bytes = 0
        groups[-1].setdefault(name, []).append(entry)
        used_bytes += len(entry) + 1
    return [encode_part(lists, number, len(groups)) for number, lists in enumerate(groups, 1)]


def join_parts[MessageType: Message](parts: Sequence[MessageType]) -> MessageType:
    """Reassemble the message that `encode_parts` split into `parts`."""
    lists = {
        name: list(chain.from_iterable(getattr(part, name) for part in parts))
        for name in parts[0].list_fields
    }
    return msgspec.structs.replace(parts[0], **lists, part=None, parts=None)
