"""Decodes one or more JSON or MessagePack values, with a limit on nesting depth."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import Any

import msgpack
import msgspec
import numpy as np

from streamer.errors import InvalidEvent
from streamer.model.messages import is_msgpack

DECODE_ERRORS = (msgspec.DecodeError, msgpack.UnpackException, ValueError)
_MAX_COUNTED_BYTES = 2**14  # A longer message seldom has few brackets.
_CHUNK_TOKENS = 2**16  # Bounds the memory of the depth check.
_MSGPACK_MAX_DEPTH = 1024  # The msgpack library's fixed nesting limit.


def _complement_bytes(excluded: bytes) -> bytes:
    return bytes(set(range(256)) - set(excluded))


_NOT_MSGPACK_OPENERS = _complement_bytes(bytes([*range(0x80, 0xA0), *range(0xDC, 0xE0)]))
_NOT_JSON_STRUCTURE = _complement_bytes(b'[]{}"')
_DEPTH_DELTAS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # As signed bytes, 1 and -1.
_decode_raw_lines = msgspec.json.Decoder(msgspec.Raw).decode_lines


class DepthLimitedDecoder:
    """Decodes every value in a message as `value_type`, or from JSON as `json_type` if given."""

    def __init__(self, value_type: Any, max_depth: int, json_type: Any = None) -> None:
        self.value_type = value_type
        self._json_decoder = msgspec.json.Decoder(value_type)
        self._raw_decoder = msgspec.json.Decoder(json_type) if json_type else None
        self._decode_msgpack = msgspec.msgpack.Decoder(value_type).decode
        self._max_depth = max_depth

    def decode_values(self, data: bytes) -> list[Any]:
        """Raises InvalidEvent if `data` exceeds `max_depth`, or one of DECODE_ERRORS."""
        limit = self._max_depth
        if data[:1] == b"{" or not is_msgpack(data):
            # The length and the count of opening brackets are cheap upper bounds on the depth.
            size = len(data)
            if size > limit and (size > _MAX_COUNTED_BYTES or sum(map(data.count, b"[{")) > limit):
                self._check_json_depth(data)
            return self._choose_json_decoder(data).decode_lines(data.removeprefix(BOM_UTF8))
        if len(data) > limit and len(data.translate(None, _NOT_MSGPACK_OPENERS)) > limit:
            self._check_msgpack_depth(data)
        try:
            return [self._decode_msgpack(data)]
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:  # May be concatenated values, which msgspec cannot decode.
            return list(map(self._decode_msgpack, _split_msgpack(data)))

    def decode_messages(self, messages: list[Any]) -> list[Any] | None:
        """Return one value per message, or None unless each is exactly one valid JSON value."""
        try:
            # An unbalanced message can hide a later one's depth, but then fails to decode first.
            self._check_json_depth(data := b"".join(messages))
            return list(map(self._choose_json_decoder(data).decode, messages))
        except (TypeError, InvalidEvent, *DECODE_ERRORS):
            return None

    def _choose_json_decoder(self, data: bytes) -> msgspec.json.Decoder[Any]:
        """`json_type` may have raw values, in which the library does not report invalid UTF-8."""
        if self._raw_decoder:
            with suppress(UnicodeDecodeError):
                data.decode()
                return self._raw_decoder
        return self._json_decoder

    def _check_json_depth(self, data: bytes) -> None:
        if b"\\" in data:
            data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
        tokens = np.frombuffer(data.translate(_DEPTH_DELTAS, _NOT_JSON_STRUCTURE), np.int8)
        depth = quote_count = 0
        for start in range(0, len(tokens), _CHUNK_TOKENS):
            chunk = tokens[start : start + _CHUNK_TOKENS]
            brackets = np.flatnonzero(chunk != ord('"'))
            # A bracket is inside a string if an odd number of quotes precede it.
            is_outside = (brackets - np.arange(len(brackets)) + quote_count) & 1 == 0
            deltas = chunk[brackets] * is_outside
            if depth + np.cumsum(deltas).max(initial=0) > self._max_depth:
                raise self._make_depth_error()
            depth, quote_count = depth + deltas.sum(), quote_count + len(chunk) - len(brackets)

    def _check_msgpack_depth(self, data: bytes) -> None:
        # The library's limit is fixed, so a prefix consumes the surplus levels: nested
        # one-element arrays, then an array header long enough for every value in `data`.
        prefix = b"\x91" * (_MSGPACK_MAX_DEPTH - self._max_depth - 1) + b"\xdd\x7f\xff\xff\xff"
        try:
            _make_unpacker(prefix + data).skip()
        except msgpack.StackError:
            raise self._make_depth_error() from None
        except msgpack.OutOfData:
            return

    def _make_depth_error(self) -> InvalidEvent:
        return InvalidEvent(0, "event", f"is nested deeper than max_depth ({self._max_depth})")


def split_values(data: bytes) -> Iterator[bytes]:
    """Yield each value in `data` without decoding it. Raises one of DECODE_ERRORS."""
    return _split_msgpack(data) if is_msgpack(data) else _split_json(data.removeprefix(BOM_UTF8))


def _split_json(data: bytes) -> Iterator[bytes]:
    try:
        values = _decode_raw_lines(data)
    except DECODE_ERRORS:
        # Yield the valid lines before the error, so that the caller can report its position.
        with suppress(*DECODE_ERRORS):
            for line in BytesIO(data):
                yield from map(bytes, _decode_raw_lines(line))
        raise
    yield from map(bytes, values)


def _make_unpacker(data: bytes) -> msgpack.Unpacker:
    unpacker = msgpack.Unpacker(max_buffer_size=len(data))
    unpacker.feed(data)
    return unpacker


def _split_msgpack(data: bytes) -> Iterator[bytes]:
    unpacker = _make_unpacker(data)
    while (start := unpacker.tell()) < len(data):
        unpacker.skip()
        yield data[start : unpacker.tell()]


def make_decode_error(data: bytes, error: Exception, position: int = 0) -> InvalidEvent:
    """Convert a decoding `error` to an InvalidEvent that does not quote `data`."""
    if isinstance(error, InvalidEvent):
        return error
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        reason = "is UTF-16 text: encode it as UTF-8"
    elif data.startswith(b"\x00"):
        reason = "has a schema registry's framing: to read Avro from Kafka, set schema_registry"
    elif data.startswith((b"\xc3\x01", b"Obj\x01")):
        reason = "is an Avro file or single object; only a schema registry's framing is supported"
    elif data.startswith(b"\x1f\x8b"):
        reason = "is compressed with gzip: over HTTP, send Content-Encoding: gzip"
    elif is_msgpack(data):
        reason = "is not valid MessagePack"
    elif isinstance(error, msgspec.ValidationError):
        reason = "contains a value of the wrong type, or a number out of range"
    elif isinstance(error, msgspec.DecodeError):  # Its text has a byte offset but no content.
        reason = f"is not valid JSON: {str(error).removeprefix('JSON is malformed: ')}"
    else:
        reason = "is not valid JSON"
    return InvalidEvent(position, "event", reason)
