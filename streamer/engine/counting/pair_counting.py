"""Counts all pairs, in a triangular matrix or in (item, item, count) triples."""

import sys
from collections.abc import Iterator

import numpy as np

from streamer.engine.counting.counting_trie import get_pair_index
from streamer.engine.counting.hash_buckets import NO_FILTER, BucketBitmap, is_candidate_pair
from streamer.engine.counting.itemset_level import ItemsetLevel
from streamer.engine.counting.ranked_baskets import END_OF_BASKET, RankedBaskets, get_suffix_offset
from streamer.engine.runtime.arrays import Int32Array, Int32Matrix, Int64Array
from streamer.engine.runtime.jit import kernel, uint64

_ROOT, _SUFFIX_ITEM = range(2)  # Columns of a pair.
_CELL_BYTES, _TRIPLE_BYTES = 4, 12
_MAX_CHUNK_TRIPLES = 2**22  # Limits the triples that are in memory at once.
_MAX_CELLS = _MAX_CHUNK_TRIPLES * _TRIPLE_BYTES // _CELL_BYTES


def count_possible_pairs(item_count: int) -> int:
    return item_count * (item_count - 1) // 2


def is_pair_matrix_smaller(ranked: RankedBaskets, item_count: int) -> bool:
    """Assume that all pair occurrences are distinct, which is unknown before counting."""
    cell_count = count_possible_pairs(item_count)
    occurrence_count = int(count_suffix_items(ranked).sum())
    return cell_count <= _MAX_CELLS and cell_count * _CELL_BYTES <= occurrence_count * _TRIPLE_BYTES


def count_suffix_items(ranked: RankedBaskets) -> Int64Array:
    """Return the number of pair occurrences under each root."""
    totals = np.zeros(len(ranked.root_offsets) - 2, np.int64)
    _sum_suffix_lengths(ranked.ranks, ranked.weight_class_ends[-1], totals)
    return totals


def count_pairs_in_matrix(ranked: RankedBaskets, item_count: int, min_count: int) -> ItemsetLevel:
    """Count in one cell per pair, and return the pairs with a count of at least `min_count`."""
    matrix = np.zeros(count_possible_pairs(item_count), np.int32)
    _fill_matrix(ranked, item_count, matrix)
    cells = np.flatnonzero(matrix >= min_count)
    row_starts = np.cumsum(np.arange(-1, item_count - 1).clip(0))
    roots = np.searchsorted(row_starts, cells, side="right") - 1
    pairs = np.column_stack((roots, cells - row_starts[roots])).astype(np.int32)
    return ItemsetLevel(pairs, matrix[cells])


def count_pairs_in_triples(
    ranked: RankedBaskets,
    roots: range,
    bitmap: BucketBitmap = NO_FILTER,
    chunk_size: int = sys.maxsize,
) -> Iterator[ItemsetLevel]:
    """Yield unsorted chunks of the pairs under `roots` that occur and pass `bitmap`."""
    capacity = min(chunk_size, _MAX_CHUNK_TRIPLES, 16 * len(ranked.suffix_offsets)) + roots.stop
    root = roots.start
    while root < roots.stop:
        pairs, count = np.empty((capacity, 2), np.int32), np.empty(capacity, np.int32)
        triple_by_rank = np.full(roots.stop, -1, np.int32)
        root, size = _fill_triples(ranked, root, bitmap, triple_by_rank, pairs, count)
        yield ItemsetLevel(pairs[:size], count[:size])


@kernel
def _sum_suffix_lengths(ranks: Int32Array, size: int, totals: Int64Array) -> None:
    """Add to `totals[rank]` the suffix length of each occurrence in `ranks[:size]`."""
    suffix_length = 0
    for offset in range(size - 1, -1, -1):
        rank = ranks[uint64(offset)]
        totals[uint64(max(rank, 0))] += suffix_length * (rank != END_OF_BASKET)
        suffix_length = (suffix_length + 1) * (rank != END_OF_BASKET)


@kernel
def _fill_matrix(ranked: RankedBaskets, item_count: int, matrix: Int32Array) -> None:
    for root in range(item_count):
        for occurrence in range(ranked.root_offsets[root], ranked.root_offsets[root + 1]):
            offset = get_suffix_offset(ranked, occurrence)
            while ranked.ranks[uint64(offset)] != END_OF_BASKET:
                matrix[uint64(get_pair_index(root, ranked.ranks[uint64(offset)]))] += 1
                offset += 1


@kernel
def _fill_triples(
    ranked: RankedBaskets, first_root: int, bitmap: BucketBitmap, triple_by_rank: Int32Array,
    pairs: Int32Matrix, count: Int32Array,
) -> tuple[int, int]:  # fmt: skip
    """Fill `pairs` and `count`; return the root to resume from and the number of triples.

    A root's triples are contiguous, so `triple_by_rank` (initially -1) finds them without hashing.
    """
    size = 0
    for root in range(first_root, len(triple_by_rank)):
        if size + root > len(count):
            return root, size
        start = size
        for occurrence in range(ranked.root_offsets[root], ranked.root_offsets[root + 1]):
            offset = get_suffix_offset(ranked, occurrence)
            while ranked.ranks[uint64(offset)] != END_OF_BASKET:
                rank = ranked.ranks[uint64(offset)]
                offset += 1
                if not is_candidate_pair(bitmap, root, rank):
                    continue
                if triple_by_rank[uint64(rank)] < start:
                    triple_by_rank[uint64(rank)], count[uint64(size)] = size, 0
                    pairs[uint64(size), _ROOT], pairs[uint64(size), _SUFFIX_ITEM] = root, rank
                    size += 1
                count[uint64(triple_by_rank[uint64(rank)])] += 1
    return len(triple_by_rank), size
