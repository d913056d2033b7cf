"""Finds the baskets that contain an itemset without reading the other baskets.

The index is a bit-sliced signature file (Roberts, 1979). An item is hashed to two slices, and a
slice is a bitmap of the rows that contain any of its items. A search intersects the slices of the
itemset's items, and verifies the remaining rows. Bits are only ever set for new rows, so readers
share the index with the writer.
"""

from typing import Any, NamedTuple

import numpy as np

from streamer.engine.runtime.arrays import (
    BoolArray,
    Int32Array,
    Int32Matrix,
    Int64Array,
    UInt64Array,
    UInt64Cube,
    allocate_zeros,
    reserve_appends,
    round_up_to_power_of_two,
)
from streamer.engine.runtime.intrinsics import (
    SIMD_WIDTH,
    allocate_on_stack,
    count_equal,
    count_trailing_zeros,
    popcount,
    prefetch,
)
from streamer.engine.runtime.jit import inline_kernel, kernel, monomorphic_kernel, uint64
from streamer.engine.window.row_kernels import BasketRows

BLOCK_ROWS = 1024
_BLOCK_WORDS = BLOCK_ROWS // 64
_SLICES_PER_ITEM = 20  # Times the mean basket length, so that about a tenth of the bits are set.
_SMALL_WINDOW_ROWS = 2**18  # Below it, twice the slices take little memory.
_MIN_SLICES, _MAX_SLICES = 128, 4096
_BLOCK_PREFETCH_DISTANCE, _ROW_PREFETCH_DISTANCE = 4, 8

EMPTY_SLICES: UInt64Cube = np.zeros((0, _MIN_SLICES, _BLOCK_WORDS), np.uint64)


class IndexSnapshot(NamedTuple):
    """The rows and their index as of `row_count` rows and `deletion_count` deletions."""

    offsets: Int64Array
    codes: Int32Array
    deletion_numbers: Int32Array
    slices: UInt64Cube  # By block of rows, slice and word. A row that is not counted has no bit.
    row_count: int
    deletion_count: int


def extend_slices(slices: UInt64Cube, rows: BasketRows, start: int, stop: int) -> UInt64Array:
    """Add the rows in `[start, stop)` to `slices`, which covers the rows before `start`.

    Mutates `slices` or returns a larger copy. Rebuilds it if the mean basket length has changed.
    """
    if (start - 1) // BLOCK_ROWS != (stop - 1) // BLOCK_ROWS:
        block_count = len(rows.deletion_numbers) // BLOCK_ROWS + 1
        ideal_count = _SLICES_PER_ITEM * int(rows.offsets[stop]) // stop
        ideal_count *= 2 if stop < _SMALL_WINDOW_ROWS else 1
        slice_count = round_up_to_power_of_two(min(max(ideal_count, _MIN_SLICES), _MAX_SLICES))
        is_too_small = slices.shape[1] < min(slice_count, ideal_count * 2 // 3)
        if (
            not start
            or is_too_small
            or slices.shape[1] > 2 * max(ideal_count * 5 // 4, _MIN_SLICES // 2)
        ):
            slices, start = allocate_zeros((block_count, slice_count, _BLOCK_WORDS), np.uint64), 0
        elif len(slices) * BLOCK_ROWS < stop:
            slices = reserve_appends(slices, stop // BLOCK_ROWS + 1)
    _index_rows(slices, rows.offsets, rows.codes, rows.is_counted, start, stop)
    return slices


@inline_kernel
def _get_slice_indexes(slices: UInt64Cube, code: int) -> tuple[Any, Any]:
    hashed, mask = uint64(code + 1) * uint64(0x9E3779B97F4A7C15), uint64(slices.shape[1] - 1)
    hashed *= hashed >> uint64(31)
    return hashed >> uint64(52) & mask, hashed >> uint64(40) & mask


@monomorphic_kernel
def _index_rows(
    slices: UInt64Cube, offsets: Int64Array, codes: Int32Array, is_counted: BoolArray, start: int,
    stop: int,
) -> None:  # fmt: skip
    """Set the bits of the counted rows in `[start, stop)`."""
    for row in range(start, stop):
        block, word = uint64(row) // uint64(BLOCK_ROWS), uint64(row >> 6 & _BLOCK_WORDS - 1)
        bit = uint64(is_counted[row]) << uint64(row & 63)
        for position in range(offsets[row], offsets[row + 1]):
            first, second = _get_slice_indexes(slices, codes[uint64(position)])
            slices[block, first, word] |= bit
            slices[block, second, word] |= bit


@inline_kernel
def _intersect_block(
    slices: UInt64Cube, block: int, upcoming_block: int, itemset: Int32Array, words: UInt64Array
) -> None:
    """Write to `words` the rows of `block` that are in every slice of `itemset`."""
    for word in range(_BLOCK_WORDS):
        words[word] = ~uint64(0)
    for code in itemset:
        for slice_index in _get_slice_indexes(slices, code):
            prefetch(slices[uint64(upcoming_block), slice_index], 0)
            prefetch(slices[uint64(upcoming_block), slice_index], _BLOCK_WORDS - 1)
            for word in range(_BLOCK_WORDS):
                words[word] &= slices[uint64(block), slice_index, word]


@kernel
def add_upper_bounds(index: IndexSnapshot, itemsets: Int32Matrix, bounds: Int32Array) -> None:
    """Add to `bounds` at least the count of each itemset. Reads a block once for all of them."""
    words = allocate_on_stack(_BLOCK_WORDS, np.uint64)
    block_count = (index.row_count + BLOCK_ROWS - 1) // BLOCK_ROWS
    for block in range(block_count):
        for query in range(len(itemsets)):
            upcoming, row_count = min(block + 1, block_count - 1), 0
            _intersect_block(index.slices, block, upcoming, itemsets[query], words)
            for word in range(_BLOCK_WORDS):
                row_count += popcount(words[word])
            bounds[query] += row_count


@inline_kernel
def _intersect_slices(index: IndexSnapshot, itemset: Int32Array, matches: Int32Array) -> int:
    """Write to `matches` the rows that are in every slice of `itemset`. Return their count."""
    words, match_count = allocate_on_stack(_BLOCK_WORDS, np.uint64), 0
    block_count = (index.row_count + BLOCK_ROWS - 1) // BLOCK_ROWS
    for block in range(block_count):
        upcoming = min(block + _BLOCK_PREFETCH_DISTANCE, block_count - 1)
        _intersect_block(index.slices, block, upcoming, itemset, words)
        nonzero_words = uint64(0)
        for word in range(_BLOCK_WORDS):
            nonzero_words |= uint64(words[word] != 0) << uint64(word)
        while nonzero_words:
            word = count_trailing_zeros(nonzero_words)
            row = block * BLOCK_ROWS + word * 64 + count_trailing_zeros(words[uint64(word)])
            words[uint64(word)] &= words[uint64(word)] - uint64(1)
            nonzero_words ^= uint64(words[uint64(word)] == 0) << uint64(word)
            matches[uint64(match_count)] = row
            match_count += row < index.row_count
            prefetch(index.offsets, row)
            prefetch(index.deletion_numbers, row)
    return match_count


@kernel
def find_matching_rows(index: IndexSnapshot, itemset: Int32Array, matches: Int32Array) -> int:
    """Write the live, counted rows that contain the non-empty `itemset` to `matches`, ascending.

    Returns their count. `matches` needs `index.row_count + 1` elements.
    """
    offsets, codes, live_count, match_count = index.offsets, index.codes, 0, 0
    for row in matches[: _intersect_slices(index, itemset, matches)]:
        matches[uint64(live_count)] = row
        live_count += index.deletion_numbers[uint64(row)] >= index.deletion_count
    for candidate in range(live_count):
        upcoming = matches[uint64(min(candidate + _ROW_PREFETCH_DISTANCE, live_count - 1))]
        prefetch(codes, offsets[uint64(upcoming)])
        prefetch(codes, offsets[uint64(upcoming + 1)])
        row, hit_count = matches[candidate], 0
        stop = offsets[uint64(row + 1)]
        for position in range(offsets[uint64(row)], stop, SIMD_WIDTH):
            for code in itemset:
                hit_count += count_equal(codes, position, stop, code)
        matches[uint64(match_count)] = row
        match_count += hit_count == len(itemset)
    return match_count
