"""Helpers for growable arrays and for ragged (CSR) arrays: offsets into flat values."""

import ctypes
import math
import mmap
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamer.engine.runtime.jit import kernel, monomorphic_kernel, uint64

type Array = NDArray[Any]
"""For code that works on any dtype."""
type BoolArray = NDArray[np.bool_]
type UInt8Array = NDArray[np.uint8]
type UInt16Array = NDArray[np.uint16]
type Int32Array = NDArray[np.int32]
type UInt32Array = NDArray[np.uint32]
type Int64Array = NDArray[np.int64]
type UInt64Array = NDArray[np.uint64]
type Float64Array = NDArray[np.float64]
# In a kernel's signature the aliases above have one dimension, so that it can be compiled ahead.
type UInt8Matrix = NDArray[np.uint8]
type UInt32Matrix = NDArray[np.uint32]
type Int32Matrix = NDArray[np.int32]
type Int64Matrix = NDArray[np.int64]
type UInt64Matrix = NDArray[np.uint64]
type UInt64Cube = NDArray[np.uint64]

MAX_INT32 = 2**31 - 1
PADDING = 8  # Unused elements after a ragged array, so that kernels can read 64-bit words.
_MIN_MMAP_BYTES = 2**21


def allocate_zeros(shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
    """Allocate a long-lived array of zeros.

    A large array gets its own memory mapping, which is returned to the OS when the array is freed.
    On the heap, the arrays that a growing window discards would stay resident.
    """
    byte_count = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    if byte_count < _MIN_MMAP_BYTES:
        return np.zeros(shape, dtype)
    pages = mmap.mmap(-1, byte_count, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # Huge pages are not supported everywhere.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray(shape, dtype, pages)


def allocate_empty(size: int, dtype: DTypeLike) -> Array:
    """Allocate a temporary array. A large one is mapped, or the heap would retain its memory."""
    return np.empty(size, dtype) if size < _MIN_MMAP_BYTES // 2 else allocate_zeros(size, dtype)


def trim_heap() -> None:
    """Return the heap's free pages to the OS. glibc otherwise retains those below any used one."""
    with suppress(AttributeError, OSError, TypeError):  # Other C libraries have no such function.
        ctypes.CDLL(None).malloc_trim(0)


def drop_prefix(array: Array, row_count: int) -> Array:
    """Return `array[row_count:]` without copying it.

    If `array` has its own mapping, the pages of the prefix are returned to the OS once nothing
    references `array`, a slice of it, or an array from which it was derived by this function.
    """
    suffix, pages = array[row_count:], array.base
    if not isinstance(pages, mmap.mmap):
        return suffix
    # A slice would reference `array`. The finalizer retains the alias, so prefixes go in order.
    alias: Array = np.ndarray(suffix.shape, array.dtype, pages, len(pages) - suffix.nbytes)
    weakref.finalize(array, _release_prefix, pages, alias).atexit = False
    return alias


def _release_prefix(pages: mmap.mmap, suffix: Array) -> None:
    byte_count = len(pages) - suffix.nbytes
    with suppress(AttributeError):  # Without madvise, the next reallocation frees the pages.
        pages.madvise(mmap.MADV_DONTNEED, 0, byte_count - byte_count % mmap.PAGESIZE)


def drop_ragged_prefix(
    offsets: Int64Array, values: Array, dropped_count: int, row_count: int
) -> tuple[Int64Array, Array]:
    """Return the rows `[dropped_count, row_count)` of a ragged array, with its unused capacity."""
    start = int(offsets[dropped_count])
    return shift_values(offsets, dropped_count, row_count + 1, start), drop_prefix(values, start)


def shift_values(array: Array, start: int, stop: int, amount: int) -> Array:
    """Return a copy of `array[start:]` with `amount` subtracted, and with zeros from `stop` on."""
    shifted = allocate_zeros(len(array) - start, array.dtype)
    np.subtract(array[start:stop], amount, out=shifted[: stop - start])
    return shifted


def add_headroom(row_count: int) -> int:
    """Return a capacity for `row_count` rows such that appends after a bulk load do not copy."""
    return int(row_count + row_count // 8)


def ensure_capacity(array: Array, row_count: int, fill: int = 0) -> Array:
    """Return `array` if it has `row_count` rows, else a larger copy padded with `fill`.

    `array` is not modified, so its readers are unaffected.
    """
    if row_count <= len(array):
        return array
    capacity = max(add_headroom(row_count), len(array) * 3 // 2)
    resized = allocate_zeros((capacity, *array.shape[1:]), array.dtype)
    resized[: len(array)] = array
    if fill:
        resized[len(array) :] = fill
    return resized


def get_append_capacity(array: Array, row_count: int) -> int:
    """Return the rows to reserve for an array whose unused rows nothing reads.

    Those rows take no memory in a mapping, so a large array reserves enough to be copied seldom.
    """
    is_large = row_count > len(array) and array.nbytes >= _MIN_MMAP_BYTES
    return max(row_count, 3 * len(array)) if is_large else row_count


def reserve_appends(array: Array, row_count: int) -> Array:
    return ensure_capacity(array, get_append_capacity(array, row_count))


def round_up_to_power_of_two(minimum: int) -> int:
    return 1 << max(minimum - 1, 0).bit_length()


def lengths_to_offsets(lengths: Array) -> Int64Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def join_byte_strings(strings: Sequence[bytes]) -> tuple[Int64Array, UInt8Array]:
    """Return `strings` as a ragged array, followed by PADDING."""
    offsets = lengths_to_offsets(np.fromiter(map(len, strings), np.int64, len(strings)))
    return offsets, np.frombuffer(bytearray().join([*strings, bytes(PADDING)]), np.uint8)


def take_rows(
    offsets: Int64Array, values: Array, rows: Int32Array, padding: int = 0
) -> tuple[Int64Array, Array]:
    """Return the offsets and values of `rows` of a ragged array, plus `padding` unused values."""
    starts = offsets[rows]
    new_offsets = lengths_to_offsets(offsets[1:][rows] - starts)
    output = allocate_zeros(int(new_offsets[-1]) + padding, values.dtype)
    _copy_rows(values, starts, new_offsets, output)
    return new_offsets, output


@kernel
def _copy_rows(values: Array, starts: Int64Array, new_offsets: Int64Array, output: Array) -> None:
    """Copy the row at `values[starts[r]]` to `output[new_offsets[r]:new_offsets[r + 1]]`."""
    for row in range(len(starts)):
        source, target = starts[row], new_offsets[row]
        for index in range(new_offsets[row + 1] - target):
            output[uint64(target + index)] = values[uint64(source + index)]


@monomorphic_kernel
def map_values(values: Int32Array, mapping: Int32Array) -> None:
    """Replace each of `values` with `mapping[value]`. Unlike `take`, it widens no index array."""
    for index in range(len(values)):
        values[index] = mapping[uint64(values[index])]


def group_indexes_by_key(keys: Array, group_count: int) -> tuple[Int64Array, Int32Array]:
    """Return `offsets, order`: `order[offsets[k]:offsets[k + 1]]` lists key k's indexes, sorted."""
    offsets, order = np.zeros(group_count + 2, np.int64), np.empty(len(keys), np.int32)
    _counting_sort(np.ascontiguousarray(keys, np.int32), offsets, order)
    return offsets[:-1], order


@kernel
def _counting_sort(keys: Int32Array, offsets: Int64Array, order: Int32Array) -> None:
    """Fill `order` and `offsets`, which must be zeroed and have two more elements than groups."""
    for key in keys:
        offsets[uint64(key + 2)] += 1
    for group in range(2, len(offsets)):
        offsets[group] += offsets[group - 1]
    for index, key in enumerate(keys):
        order[uint64(offsets[uint64(key + 1)])] = index
        offsets[uint64(key + 1)] += 1
