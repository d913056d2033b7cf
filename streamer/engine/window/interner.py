"""Assigns handles to byte strings in order of first appearance, without a Python object for each.

Ids and items are interned as MessagePack: one C call serializes the nested lists, and a kernel
interns the bytes several times faster than a dict could look up the objects.
"""

import secrets
from collections.abc import Collection
from functools import partial
from typing import Any

import msgspec
import numpy as np

from streamer.engine.runtime.arrays import (
    PADDING,
    Int32Array,
    Int64Array,
    UInt8Array,
    allocate_zeros,
    drop_ragged_prefix,
    ensure_capacity,
    lengths_to_offsets,
    round_up_to_power_of_two,
    take_rows,
)
from streamer.engine.runtime.thread_pool import run_in_parallel
from streamer.engine.window.string_table import (
    CACHE_ENTRY_WORDS,
    DONE,
    TABLE_FULL,
    TOO_LONG,
    StringTable,
    add_arrays,
    add_spans,
    copy_slots,
)
from streamer.errors import InvalidEvent
from streamer.model.events import make_field_error

_MAX_LOAD, _SMALL_TABLE_LOAD = 0.75, 0.5
_SMALL_TABLE_STRINGS = 2**16  # A smaller table trades memory for fewer collisions and rehashes.
_CHUNK_ARRAYS = 2**14
_PADDING_BYTES = bytes(PADDING)
_MAX_CACHE_ENTRIES = 2**14  # 256 kB. A larger cache is no faster, as it leaves the CPU's.


class InvalidValueError(Exception):
    """Array `position` is NOT_ARRAY, or its value at `index` is INVALID_TYPE or TOO_LONG."""

    def __init__(self, error_code: int, position: int, index: int) -> None:
        self.error_code, self.position, self.index = error_code, position, index

    def to_invalid_event(self, position: int, field: str, max_bytes: int) -> InvalidEvent:
        if self.error_code == TOO_LONG:
            return InvalidEvent(position, field, f"is longer than max_name_bytes ({max_bytes:,})")
        return make_field_error(position, field)


class Interner:
    def __init__(
        self, capacity: int = 256, pool_bytes: int = 4096, *, has_cache: bool = False
    ) -> None:
        """`has_cache` speeds up `intern_arrays` for short values that repeat."""
        self._cache, self._has_cache = np.zeros(CACHE_ENTRY_WORDS, np.uint64), has_cache
        self.table = StringTable(
            allocate_zeros(pool_bytes + PADDING, np.uint8),
            allocate_zeros(capacity + 2, np.int64),
            np.empty(0, np.uint64),
            np.zeros(1, np.int64),
            secrets.randbits(63),  # A random seed prevents hash flooding.
            dropped_count=0,
            max_occupied=0,
        )
        self._rehash_slots(capacity + 1)

    def __len__(self) -> int:
        return self.table.size.item()

    def intern_spans(self, offsets: Int64Array, data: UInt8Array) -> Int32Array:
        """Return the handle of each row of a ragged byte array. `data` must end with PADDING."""
        handles = np.empty(len(offsets) - 1, np.int32)
        while not add_spans(self.table, offsets, data, handles):
            self._grow_table(len(data))
        return handles

    def intern_arrays(
        self, arrays: list[Any] | UInt8Array, max_bytes: int
    ) -> tuple[Int64Array, Int32Array]:
        """Intern lists of text, integers and None. Return their offsets and the values' handles.

        `arrays` may already be padded MessagePack, with a 32-bit header for the outer array.
        Raises InvalidValueError for any other value, or one longer than `max_bytes`.
        """
        if not isinstance(arrays, list):
            return self._intern_encoded(arrays, int.from_bytes(arrays[1:5].data), max_bytes)
        if len(arrays) > 2 * _CHUNK_ARRAYS:
            return self._intern_chunks(arrays, max_bytes)
        return self._intern_encoded(_encode_arrays(arrays), len(arrays), max_bytes)

    def _intern_chunks(self, arrays: list[Any], max_bytes: int) -> tuple[Int64Array, Int32Array]:
        """Encode each chunk in another thread, while the kernel interns the previous one."""
        data, parts = _encode_arrays(arrays[:_CHUNK_ARRAYS]), []
        for start in range(0, len(arrays), _CHUNK_ARRAYS):
            stop = min(start + _CHUNK_ARRAYS, len(arrays))
            intern_chunk = partial(self._intern_encoded, data, stop - start, max_bytes)
            encode_next = partial(_encode_arrays, arrays[stop : stop + _CHUNK_ARRAYS])
            try:
                part, data = run_in_parallel(intern_chunk, encode_next)
            except InvalidValueError as error:
                error.position += start
                raise
            parts.append(part)
        lengths = np.concatenate([np.diff(offsets) for offsets, _ in parts])
        return lengths_to_offsets(lengths), np.concatenate([handles for _, handles in parts])

    def _intern_encoded(
        self, data: UInt8Array, array_count: int, max_bytes: int
    ) -> tuple[Int64Array, Int32Array]:
        offsets, handles = np.empty(array_count + 1, np.int64), np.empty(data.size, np.int32)
        while True:
            status, position, index = add_arrays(
                self.table, self._cache, data, max_bytes, offsets, handles
            )
            if status == DONE:
                return offsets, handles[:index]
            if status != TABLE_FULL:
                raise InvalidValueError(status, position, index)
            self._grow_table(len(data))

    def roll_back(self, table: StringTable, string_count: int) -> None:
        """Restore `table` to its first `string_count` strings, and free any larger table."""
        self.table = table
        self._reset_cache()
        if len(self) > string_count:
            # Safe under linear probing: no earlier string's probe sequence passes a later string.
            table.slots[table.slots.astype(np.uint32) > table.dropped_count + string_count] = 0
            table.size[0] = string_count

    def drop_prefix(self, string_count: int) -> None:
        """Remove the first `string_count` strings, and subtract that from the other handles."""
        table, size = self.table, len(self)
        self._reset_cache()
        offsets, pool = drop_ragged_prefix(table.offsets, table.pool, string_count, size)
        self.table = table._replace(
            pool=pool,
            offsets=offsets,
            size=table.size - string_count,
            dropped_count=table.dropped_count + string_count,
        )

    def copy_subset(self, handles: Int32Array, capacity: int) -> Interner:
        """Return an interner for `capacity` strings in which `handles[i]` has the handle i."""
        offsets, data = take_rows(self.table.offsets, self.table.pool, handles, PADDING)
        subset = Interner(capacity, len(data) * capacity // max(len(handles), 1) + 64)
        subset.intern_spans(offsets, data)
        return subset

    def _grow_table(self, added_bytes: int) -> None:
        """Replace the array that is full. The previous table stays valid for `roll_back`."""
        table, size = self.table, len(self)
        capacity = size * 3 // 2 + min(3 * size, _SMALL_TABLE_STRINGS // 8) + 64
        if table.dropped_count + size == table.max_occupied:
            # With drops, the count is stable, so the slots need room only for the dropped strings.
            self._rehash_slots(capacity - size // 5 if table.dropped_count else capacity)
        elif size + 1 == len(table.offsets):
            self.table = table._replace(offsets=ensure_capacity(table.offsets, capacity))
        else:
            pool = ensure_capacity(table.pool, len(table.pool) + added_bytes)
            self.table = table._replace(pool=pool)

    def _rehash_slots(self, capacity: int) -> None:
        load = _SMALL_TABLE_LOAD if capacity < _SMALL_TABLE_STRINGS else _MAX_LOAD
        slots = allocate_zeros(int(capacity / load) + 1, np.uint64)
        copy_slots(self.table.slots, self.table.dropped_count, slots)
        self.table = self.table._replace(slots=slots, dropped_count=0, max_occupied=capacity)
        self._reset_cache()

    def _reset_cache(self) -> None:
        if self._has_cache:
            entry_count = round_up_to_power_of_two(
                min(2 * self.table.max_occupied, _MAX_CACHE_ENTRIES)
            )
            self._cache = allocate_zeros(entry_count * CACHE_ENTRY_WORDS, np.uint64)


def _to_builtin(value: Any) -> Any:
    """Convert a value that MessagePack cannot encode. False makes the kernel reject it."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, str | int):
        return str(value) if isinstance(value, str) else int(value)
    return list(value) if isinstance(value, Collection) else False


_ENCODER = msgspec.msgpack.Encoder(enc_hook=_to_builtin)


def _encode_arrays(arrays: list[Any]) -> UInt8Array:
    data = bytearray()
    try:
        _ENCODER.encode_into(arrays, data)
    except OverflowError, UnicodeEncodeError, RecursionError:
        _ENCODER.encode_into([_make_encodable(array, is_nested=False) for array in arrays], data)
    data += _PADDING_BYTES
    return np.frombuffer(data, np.uint8)


def _make_encodable(value: Any, is_nested: bool) -> Any:
    """Convert integers over 64 bits to text, and invalid Unicode and nested lists to False."""
    if isinstance(value, str):
        return value.encode(errors="ignore").decode() == value and value
    if isinstance(value, Collection):
        return not is_nested and [_make_encodable(inner, is_nested=True) for inner in value]
    return str(value) if isinstance(value, int) and value.bit_length() > 63 else value
