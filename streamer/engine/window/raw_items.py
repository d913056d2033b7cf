"""Converts items that were left as JSON to the MessagePack that the interner reads.

Creating, encoding and freeing a Python string for each item takes longer than counting it. A kernel
therefore converts plain strings and integers, and leaves anything else to the JSON library.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from streamer.engine.runtime.arrays import PADDING, UInt8Array
from streamer.engine.runtime.jit import inline_kernel, monomorphic_kernel, uint64
from streamer.model.events import decode_raw_items

_QUOTE, _BACKSLASH, _OPEN, _CLOSE, _COMMA, _SPACE, _ZERO, _NINE = b'"\\[], 09'
_FIXSTR, _STR32, _ARRAY32, _HEADER_BYTES = 0xA0, 0xDB, 0xDD, 5
_MAX_FIXSTR_BYTES = 31
_ENCODER = msgspec.json.Encoder()


def convert_raw_items(baskets: Sequence[Any]) -> UInt8Array | list[Any]:
    """Return `baskets` as padded MessagePack with integers as text, or else as Python values."""
    _ENCODER.encode_into(baskets, text := bytearray())
    output = np.empty(2 * len(text) + _HEADER_BYTES + PADDING, np.uint8)
    if (size := _convert_arrays(np.frombuffer(text, np.uint8), len(baskets), output)) >= 0:
        return output[: size + PADDING]
    return list(map(_decode_basket, baskets))


def _decode_basket(basket: Any) -> Any:
    """Return False for invalid items, which the interner rejects."""
    try:
        return decode_raw_items(basket) if type(basket) is msgspec.Raw else basket
    except msgspec.DecodeError:
        return False


@inline_kernel
def _write_header(output: UInt8Array, offset: int, marker: int, length: int) -> int:
    output[uint64(offset)] = marker
    for byte in range(1, _HEADER_BYTES):
        output[uint64(offset + byte)] = length >> 8 * (_HEADER_BYTES - 1 - byte)
    return offset + _HEADER_BYTES


@monomorphic_kernel
def _convert_arrays(text: UInt8Array, array_count: int, output: UInt8Array) -> int:
    """Convert a valid JSON array of arrays. Return the size written, or -1 for any other value."""
    end, header, length = _write_header(output, 0, _ARRAY32, array_count), -1, 0
    index = 1
    while index < len(text) - 1:
        start, byte = index, text[uint64(index)]
        index += 1
        if byte == _COMMA or byte <= _SPACE:
            continue
        if header < 0:
            if byte != _OPEN:
                return -1
            header, end, length = end, end + _HEADER_BYTES, 0
            continue
        if byte == _QUOTE:
            start = index
            while text[uint64(index)] != _QUOTE and text[uint64(index)] != _BACKSLASH:
                index += 1
            if text[uint64(index)] == _BACKSLASH:
                return -1
        elif _ZERO <= byte <= _NINE:
            while _ZERO <= text[uint64(index)] <= _NINE:
                index += 1
        elif byte == _CLOSE:
            _write_header(output, header, _ARRAY32, length)
            header = -1
            continue
        else:
            return -1
        if index - start <= _MAX_FIXSTR_BYTES:
            output[uint64(end)], end = _FIXSTR + index - start, end + 1
        else:
            end = _write_header(output, end, _STR32, index - start)
        for position in range(start, index):
            output[uint64(end + position - start)] = text[uint64(position)]
        end, length = end + index - start, length + 1
        index += byte == _QUOTE
    return end
