"""Encodes stored records as MessagePack followed by a big-endian CRC-32.

SQLite detects a corrupt page, but not a changed byte inside a value.
"""

import zlib
from collections.abc import Mapping

import msgspec

type SourceStateKey = bytes | str | int
type SourceStateChanges = Mapping[str, Mapping[SourceStateKey, bytes | None]]
"""A source's values by namespace, then by key. None deletes."""


class IntegrityError(Exception):
    """Stored data differs from what was written."""


def encode_record(record: object) -> bytes:
    data = msgspec.msgpack.encode(record)
    return data + zlib.crc32(data).to_bytes(4)


def has_valid_checksum(encoded: object) -> bool:
    return isinstance(encoded, bytes) and (
        zlib.crc32(memoryview(encoded)[:-4]).to_bytes(4) == encoded[-4:]
    )


def decode_record[Record](encoded: bytes, record_type: type[Record]) -> Record:
    if not has_valid_checksum(encoded):
        raise IntegrityError("a record fails its checksum")
    return msgspec.msgpack.decode(memoryview(encoded)[:-4], type=record_type)
