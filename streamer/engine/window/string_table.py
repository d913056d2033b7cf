"""The hash table of an `Interner`, and the kernels that add strings to it.

A lookup reads three arrays at random, so a kernel hashes a block of strings and prefetches before
it compares any. A short value is first looked up in a direct-mapped cache that fits the CPU's.
"""

from typing import Any, NamedTuple

import numpy as np

from streamer.engine.runtime.arrays import (
    PADDING,
    Int32Array,
    Int64Array,
    UInt8Array,
    UInt64Array,
    take_rows,
)
from streamer.engine.runtime.intrinsics import allocate_on_stack, hash_word, load_word, prefetch
from streamer.engine.runtime.jit import inline_kernel, kernel, monomorphic_kernel, uint64
from streamer.model.encoded_values import EncodedValues

TABLE_FULL, DONE, NOT_ARRAY, INVALID_TYPE, TOO_LONG = -1, 0, 1, 2, 3
_BLOCK_STRINGS = 64
_START, _STOP, _HASH, _SPAN_WORDS = range(4)  # The words of each string in a block.
_BLOCK_WORDS = _BLOCK_STRINGS * _SPAN_WORDS
CACHE_ENTRY_WORDS = 2  # A value of at most 8 bytes, then its handle.
_HANDLE_MASK = np.uint64(2**32 - 1)

# The size of a MessagePack nil, integer or fixstr by its marker byte, and 0 for other types.
_VALUE_WIDTHS = np.zeros(256, np.int64)
_VALUE_WIDTHS[:0x80] = _VALUE_WIDTHS[0xE0:] = _VALUE_WIDTHS[0xC0] = 1
_VALUE_WIDTHS[0xA0:0xC0] = np.arange(1, 33)
_VALUE_WIDTHS[0xCC:0xD4] = [2, 3, 5, 9] * 2


class StringTable(NamedTuple):
    """The string of handle `h` is `pool[offsets[h]:offsets[h + 1]]`. Both are append-only."""

    pool: UInt8Array
    offsets: Int64Array
    slots: UInt64Array  # Linear probing: the hash's upper 32 bits, then dropped_count + handle + 1.
    size: Int64Array  # One element, which kernels update: the string count.
    seed: int
    dropped_count: int  # The dropped strings, whose slots stay occupied until the next rehash.
    max_occupied: int

    def get_values(self, handles: Int32Array) -> EncodedValues:
        """Return the strings of `handles`, each of which must be one MessagePack value."""
        return EncodedValues(take_rows(self.offsets, self.pool, handles)[1].tobytes(), len(handles))


@inline_kernel
def _get_word(data: UInt8Array, offset: int, stop: int) -> Any:
    """Return `data[offset:stop]`, at most 8 bytes of it, as a uint64. Always reads 8 bytes."""
    return load_word(data, offset) & ~uint64(0) >> uint64(8 * max(offset + 8 - stop, 0))


@inline_kernel
def _get_home_slot(slots: UInt64Array, hashed: Any) -> Any:
    """Return the first slot to probe, which ascends with the upper 32 bits of `hashed`."""
    return (hashed >> uint64(32)) * uint64(len(slots)) >> uint64(32)


@inline_kernel
def _get_next_slot(slots: UInt64Array, slot: Any) -> Any:
    return uint64(0) if slot + uint64(1) == uint64(len(slots)) else slot + uint64(1)


@kernel
def copy_slots(old_slots: UInt64Array, dropped_count: int, slots: UInt64Array) -> None:
    """Insert the strings that were not dropped into the empty `slots`, in one sequential pass."""
    block, dropped = allocate_on_stack(_BLOCK_STRINGS, np.uint64), uint64(dropped_count)
    for start in range(0, len(old_slots), _BLOCK_STRINGS):
        kept_count = 0
        for entry in old_slots[start : start + _BLOCK_STRINGS]:
            block[uint64(kept_count)] = entry - dropped
            kept_count += entry & _HANDLE_MASK > dropped
        for entry in block[:kept_count]:
            slot = _get_home_slot(slots, entry)
            while slots[slot]:
                slot = _get_next_slot(slots, slot)
            slots[slot] = entry


@inline_kernel
def _get_span(block: UInt64Array, index: int) -> tuple[Any, Any]:
    span = index * _SPAN_WORDS
    return np.int64(block[uint64(span + _START)]), np.int64(block[uint64(span + _STOP)])


@inline_kernel
def _hash_string(table: StringTable, data: UInt8Array, start: int, stop: int) -> Any:
    hashed = hash_word(uint64(table.seed + stop - start) ^ _get_word(data, start, stop))
    for offset in range(start + 8, stop, 8):
        hashed = hash_word(hashed ^ _get_word(data, offset, stop))
    return hashed


@inline_kernel
def _intern_string(table: StringTable, data: UInt8Array, start: int, stop: int, hashed: Any) -> int:
    """Return the handle of `data[start:stop]`, adding it to `table` if new, or TABLE_FULL."""
    pool, offsets, slots, length = table.pool, table.offsets, table.slots, stop - start
    base = (hashed & ~_HANDLE_MASK) + uint64(table.dropped_count + 1)
    slot, size = _get_home_slot(slots, hashed), table.size[0]
    while slots[slot]:
        handle = slots[slot] - base  # Out of range if the hash differs or the string was dropped.
        if handle < uint64(size) and offsets[handle + uint64(1)] - offsets[handle] == length:
            shift = offsets[handle] - start
            diff = _get_word(data, start, stop) ^ _get_word(pool, start + shift, stop + shift)
            for index in range(start + 8, stop, 8):
                diff |= _get_word(data, index, stop) ^ _get_word(pool, index + shift, stop + shift)
            if not diff:
                return np.int64(handle)  # type: ignore[return-value]
        slot = _get_next_slot(slots, slot)
    end, is_full = offsets[size], table.dropped_count + size == table.max_occupied
    if is_full or size + 1 == len(offsets) or end + length + PADDING > len(pool):
        return TABLE_FULL
    for index in range(length):
        pool[uint64(end + index)] = data[uint64(start + index)]
    offsets[size + 1], slots[slot], table.size[0] = end + length, base + uint64(size), size + 1
    return size  # type: ignore[no-any-return]


@kernel
def _intern_block(
    table: StringTable, data: UInt8Array, block: UInt64Array, handles: Int32Array
) -> bool:
    """Fill `handles` for as many strings of `block`. Return False if `table` is full."""
    first_entry, size = uint64(table.dropped_count + 1), uint64(table.size[0])
    for index in range(len(handles)):
        start, stop = _get_span(block, index)
        block[uint64(index * _SPAN_WORDS + _HASH)] = hashed = _hash_string(table, data, start, stop)
        prefetch(table.slots, _get_home_slot(table.slots, hashed))
    for index in range(len(handles)):
        entry = table.slots[_get_home_slot(table.slots, block[uint64(index * _SPAN_WORDS + _HASH)])]
        handles[index] = min((entry & _HANDLE_MASK) - first_entry, size)
        prefetch(table.offsets, handles[index])
    for handle in handles:
        prefetch(table.pool, table.offsets[uint64(handle)])
    for index in range(len(handles)):
        (start, stop), hashed = _get_span(block, index), block[uint64(index * _SPAN_WORDS + _HASH)]
        handles[index] = _intern_string(table, data, start, stop, hashed)
        if handles[index] == TABLE_FULL:
            return False
    return True


@kernel
def add_spans(
    table: StringTable, offsets: Int64Array, data: UInt8Array, handles: Int32Array
) -> bool:
    """Fill `handles` with the handle of each row, adding to `table`. Return False if it is full."""
    block = allocate_on_stack(_BLOCK_WORDS, np.uint64)
    for first in range(0, len(handles), _BLOCK_STRINGS):
        stop = min(first + _BLOCK_STRINGS, len(handles))
        for span in range(first, stop):
            word = (span - first) * _SPAN_WORDS
            block[word + _START], block[word + _STOP] = offsets[span], offsets[span + 1]
        if not _intern_block(table, data, block, handles[first:stop]):
            return False
    return True


@inline_kernel
def _read_big_endian(data: UInt8Array, offset: int, width: int) -> int:
    value = 0
    for byte in range(width):
        value = value << 8 | data[offset + byte]
    return value


@inline_kernel
def _read_array_header(data: UInt8Array, offset: int) -> tuple[int, int]:
    """Return the length of the array at `offset` (-1 if not an array) and its values' offset."""
    marker = np.int64(data[offset])
    if marker == 0xDC or marker == 0xDD:
        width: Any = 2 << (marker - 0xDC)
        return _read_big_endian(data, offset + 1, width), offset + 1 + width
    length: Any = marker - 0x90 if 0x90 <= marker < 0xA0 else -1
    return length, offset + 1


@inline_kernel
def _get_cache_entry(cache: UInt64Array, word: Any) -> Any:
    hashed = (word ^ word >> uint64(32)) * uint64(0x9E3779B97F4A7C15) >> uint64(40)
    return hashed * uint64(CACHE_ENTRY_WORDS) & uint64(len(cache) - 1)


@kernel
def _intern_pending(
    table: StringTable, cache: UInt64Array, data: UInt8Array, block: UInt64Array,
    indexes: Int64Array, handles: Int32Array,
) -> bool:  # fmt: skip
    """Intern the strings of `block` into `handles[indexes]`, and add the short ones to `cache`."""
    block_handles = allocate_on_stack(_BLOCK_STRINGS, np.int32)[: len(indexes)]
    if not _intern_block(table, data, block, block_handles):
        return False
    for index, handle in enumerate(block_handles):
        handles[uint64(indexes[index])] = handle
        start, stop = _get_span(block, index)
        if stop - start <= 8 and len(cache) > CACHE_ENTRY_WORDS:
            entry = _get_cache_entry(cache, _get_word(data, start, stop))
            cache[entry], cache[entry + uint64(1)] = _get_word(data, start, stop), handle + 1
    return True


@monomorphic_kernel
def add_arrays(
    table: StringTable, cache: UInt64Array, data: UInt8Array, max_bytes: int, offsets: Int64Array,
    handles: Int32Array,
) -> tuple[int, int, int]:  # fmt: skip
    """Intern a MessagePack array of arrays into `table`, and fill `offsets` and `handles`.

    Returns (DONE, array count, value count), or an error code with the indexes of the array and
    the value. Interning is idempotent, so after TABLE_FULL the caller grows the table and retries.
    """
    array_count, offset = _read_array_header(data, 0)
    offsets[0] = count = pending_count = 0
    block = allocate_on_stack(_BLOCK_WORDS, np.uint64)
    indexes = allocate_on_stack(_BLOCK_STRINGS, np.int64)
    for position in range(array_count):
        length, offset = _read_array_header(data, offset)
        if length < 0:
            return NOT_ARRAY, position, 0
        for index in range(length):
            marker = data[uint64(offset)]
            header_bytes, width = 1, _VALUE_WIDTHS[marker]
            if width == 0:
                if not 0xD9 <= marker <= 0xDB:
                    return INVALID_TYPE, position, index
                header_bytes += 1 << (marker - 0xD9)
                width = header_bytes + _read_big_endian(data, offset + 1, header_bytes - 1)
            if width - header_bytes > max_bytes:
                return TOO_LONG, position, index
            # A value's first byte gives its width, so equal words are equal values.
            word = _get_word(data, offset, offset + width)
            entry, span = _get_cache_entry(cache, word), pending_count * _SPAN_WORDS
            handle = handles[uint64(count)] = np.int64(cache[entry + uint64(1)]) - 1
            block[uint64(span + _START)], block[uint64(span + _STOP)] = offset, offset + width
            indexes[uint64(pending_count)] = count
            pending_count += (cache[entry] != word) | (handle < 0) | (width > 8)
            count, offset = count + 1, offset + width
            if pending_count == _BLOCK_STRINGS:
                if not _intern_pending(table, cache, data, block, indexes, handles):
                    return TABLE_FULL, 0, 0
                pending_count = 0
        offsets[position + 1] = count
    if not _intern_pending(table, cache, data, block, indexes[:pending_count], handles):
        return TABLE_FULL, 0, 0
    return DONE, array_count, count
