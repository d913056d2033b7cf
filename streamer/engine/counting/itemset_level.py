"""Itemsets of one length as the rows of a matrix, the unit of work of level-wise algorithms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.engine.counting.itemset_tree import ItemsetTree
from streamer.engine.runtime.arrays import (
    BoolArray,
    Int32Array,
    Int32Matrix,
    Int64Array,
    lengths_to_offsets,
)
from streamer.engine.runtime.jit import kernel, uint64

type CountArray = NDArray[np.signedinteger[Any]]  # Counts are int32, upper bounds int64.

NOT_FOUND = -1
_CHUNK_RANKS = 2**21  # Limits the candidates that are in memory at once.


@dataclass(frozen=True)
class ItemsetLevel:
    """Each row of `ranks` is descending, and the rows are in lexicographic order.

    The exception is the unsorted output of `count_pairs_in_triples`; `merge_levels` sorts it.
    """

    ranks: Int32Array
    count: CountArray

    def __len__(self) -> int:
        return len(self.ranks)

    def __getitem__(self, rows: BoolArray | Int64Array) -> ItemsetLevel:
        if rows.dtype == np.bool_:
            rows = np.flatnonzero(rows)
        return ItemsetLevel(self.ranks.take(rows, axis=0), self.count[rows])

    @property
    def length(self) -> int:
        return int(self.ranks.shape[1])

    def with_counts(self, count: CountArray) -> ItemsetLevel:
        return ItemsetLevel(self.ranks, count)

    def add_counts(self, count: CountArray) -> ItemsetLevel:
        return ItemsetLevel(self.ranks, self.count + count)

    def filter_min_count(self, min_count: int) -> ItemsetLevel:
        return self[self.count >= min_count]

    def exclude_itemsets(self, other: ItemsetLevel) -> ItemsetLevel:
        return self[other.find_rows(self) == NOT_FOUND]

    def find_rows(self, queries: ItemsetLevel) -> Int64Array:
        """Return the row of each of `queries` (of its prefix, if longer), or NOT_FOUND."""
        rows = np.zeros(len(queries), np.int64)
        _search_rows(self.ranks, queries.ranks, self.length, rows)
        return rows

    def get_upper_bounds(self, supersets: ItemsetLevel) -> Int64Array:
        """Return the minimum subset count of each itemset in `supersets`, which is one level up.

        The value is NOT_FOUND if a subset is not in this level.
        """
        counts, rows = np.append(self.count, NOT_FOUND), np.zeros(len(supersets), np.int64)
        bounds = np.full(len(supersets), np.iinfo(np.int64).max)
        for skipped_column in range(supersets.length):
            _search_rows(self.ranks, supersets.ranks, skipped_column, rows)
            np.minimum(bounds, counts[rows], out=bounds)
        return bounds

    def prune_candidates(self, supersets: ItemsetLevel) -> ItemsetLevel:
        """Return the `supersets` whose subsets are all in this level."""
        return supersets[self.get_upper_bounds(supersets) != NOT_FOUND]


def make_empty_level(length: int) -> ItemsetLevel:
    return ItemsetLevel(np.empty((0, length), np.int32), np.empty(0, np.int32))


def make_item_level(count: CountArray) -> ItemsetLevel:
    return ItemsetLevel(np.arange(len(count), dtype=np.int32).reshape(-1, 1), count)


def merge_levels(parts: Sequence[ItemsetLevel]) -> ItemsetLevel:
    """Return the distinct itemsets of `parts`, sorted. A duplicate keeps its first count."""
    ranks = np.concatenate([part.ranks for part in parts])
    if (bits := int(ranks.max(initial=0)).bit_length()) * ranks.shape[1] < 64:
        keys = ranks @ (1 << bits * np.arange(ranks.shape[1])[::-1])
    else:
        keys = ranks.astype(">i4").view(f"S{4 * ranks.shape[1]}").ravel()
    combined = ItemsetLevel(ranks, np.concatenate([part.count for part in parts]))
    if (keys[1:] > keys[:-1]).all():
        return combined
    return combined[np.unique(keys, return_index=True)[1]]


def iterate_levels(
    tree: ItemsetTree, threshold: int, rank_by_code: Int32Array
) -> Iterator[ItemsetLevel]:
    """Yield the frequent itemsets of `tree` by length, from 2, except those with unranked items."""
    nodes = tree.get_frequent_nodes(threshold)
    lengths, row_by_node = tree.length[nodes], np.zeros(len(tree), np.int64)
    ranks = np.empty((1, 0), np.int32)
    for length in range(1, lengths.max(initial=0) + 1):
        level_nodes = nodes[lengths == length]
        last_ranks = rank_by_code[tree.codes[tree.rank[level_nodes]]]
        prefixes = ranks.take(row_by_node[tree.parent[level_nodes]], axis=0)
        ranks = np.column_stack((prefixes, last_ranks))
        row_by_node[level_nodes] = np.arange(len(level_nodes))
        if length > 1:
            level = ItemsetLevel(np.sort(ranks)[:, ::-1], tree.count[level_nodes])
            yield merge_levels([level[level.ranks[:, -1] >= 0]])


def join_and_prune(level: ItemsetLevel, chunk_size: int = _CHUNK_RANKS) -> Iterator[ItemsetLevel]:
    """Yield A-Priori's candidates in chunks, each with the minimum count of its subsets."""
    rows = np.arange(len(level))
    is_group_start = np.ones(len(level), np.bool_)
    is_group_start[1:] = (level.ranks[1:, :-1] != level.ranks[:-1, :-1]).any(axis=1)
    group_starts = np.maximum.accumulate(rows * is_group_start)
    join_counts = rows - group_starts
    offsets = lengths_to_offsets(join_counts)
    max_rows = min(chunk_size, _CHUNK_RANKS) // level.length
    for start, stop in split_into_chunks(offsets, max_rows):
        left = np.repeat(rows[start:stop], join_counts[start:stop])
        right = group_starts[left] + np.arange(offsets[start], offsets[stop]) - offsets[left]
        ranks = np.column_stack((level.ranks.take(left, axis=0), level.ranks[right, -1]))
        joined = ItemsetLevel(ranks, level.count[left])
        yield joined.with_counts(level.get_upper_bounds(joined)).filter_min_count(0)


def split_into_chunks(offsets: Int64Array, chunk_size: int) -> Iterator[tuple[int, int]]:
    """Split the rows of a CSR array into `(start, stop)` ranges of about `chunk_size` values."""
    boundaries = np.searchsorted(offsets, np.arange(0, offsets[-1], chunk_size), side="right") - 1
    return pairwise([*np.unique(boundaries).tolist(), len(offsets) - 1])


@kernel
def _search_rows(
    table: Int32Matrix, queries: Int32Matrix, skipped_column: int, rows: Int64Array
) -> None:
    """Write to `rows` the index in the sorted `table` of each query without `skipped_column`.

    A missing query gets NOT_FOUND. A query whose element of `rows` is already NOT_FOUND is skipped.
    """
    row = 0
    for query in range(len(rows)):
        if rows[query] == NOT_FOUND:
            continue
        rows[query], low, high = NOT_FOUND, 0, len(table)
        row = min(row + 1, high - 1)  # Queries are often consecutive: probe the next row first.
        while low < high:
            difference = 0
            for column in range(table.shape[1]):
                rank = queries[uint64(query), uint64(column + (column >= skipped_column))]
                difference = rank - table[uint64(row), uint64(column)]
                if difference:
                    break
            if difference == 0:
                rows[query] = row
                break
            low, high = (row + 1, high) if difference > 0 else (low, row)
            row = (low + high) >> 1
