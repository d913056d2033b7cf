"""Eclat on projected bitmaps: the default, and fastest, algorithm for mining from scratch.

Each root is mined independently. One scan of its baskets counts its suffix items, so no table of
all pairs is needed. A second scan builds a bitmap over those baskets for each frequent suffix item.
Longer itemsets are counted depth first, with AND and popcount.

A basket has quadratically many pairs, so a few very long ones would dominate both scans. Up to
threshold - 1 of them are stored as one bit mask per item instead. They cannot make a pair frequent
by themselves, so the scans of the other baskets still find every frequent pair.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamer.engine.counting.itemset_tree import ItemsetTree, make_item_tree
from streamer.engine.counting.ranked_baskets import (
    END_OF_BASKET,
    RankedBaskets,
    get_ranks_by_code,
    get_suffix_offset,
    rank_baskets,
    rank_frequent_items,
)
from streamer.engine.mining.context import BudgetOverflowError, MiningContext
from streamer.engine.runtime.arrays import (
    Int32Array,
    Int32Matrix,
    Int64Array,
    Int64Matrix,
    UInt32Array,
    UInt64Array,
    ensure_capacity,
)
from streamer.engine.runtime.intrinsics import popcount
from streamer.engine.runtime.jit import inline_kernel, kernel, uint64
from streamer.engine.runtime.thread_pool import CPU_COUNT, parallel_map
from streamer.engine.window.basket_set import BasketSet

_DONE, _NODES_FULL, _BITMAPS_FULL, _TOO_LONG = range(4)  # Kernel statuses.
_PARENT, _RANK, _COUNT = range(3)  # Columns of `nodes`.
_FIRST_BITMAP, _FIRST_NODE, _REMAINING = range(3)  # Columns of `_Scratch.stack`.
_MIN_PARALLEL_OCCURRENCES = 10_000
_MAX_DEPTH = 64
_MAX_LONG_BASKETS = 64  # One bit each in a uint64.
_MIN_LONG_LENGTH, _LONG_LENGTH_RATIO = 256, 4  # In items, and times the mean basket length.


class _Limits(NamedTuple):
    threshold: int
    max_length: int
    overflowing_length: int


class _Scratch(NamedTuple):
    long_masks: UInt64Array  # By rank: the long baskets that contain the item. Read-only.
    counts: Int32Array  # By rank; all 0 between roots.
    suffix_ranks: UInt32Array  # The distinct suffix items of the current root.
    bitmap_offsets: UInt32Array  # By rank; between roots all 0, a bitmap that is never read.
    bitmaps: UInt64Array
    weight_shifts: Int64Array  # By word: log2 of the number of baskets that each bit represents.
    stack: Int64Matrix  # By depth: a group of siblings, and how many remain to be extended.


def mine_eclat(baskets: BasketSet, context: MiningContext) -> ItemsetTree:
    codes = rank_frequent_items(baskets.item_counts, context.threshold)
    item_tree = make_item_tree(len(baskets), codes, baskets.item_counts)
    context.stats.passes += 1
    _record_candidates(context, int(np.count_nonzero(baskets.item_counts)))
    if len(codes) > context.settings.max_itemsets:
        # The rarest item is the first to become infrequent, which prompts a lower threshold.
        raise BudgetOverflowError("max_itemsets", codes[-1:].tolist())
    if len(codes) < 2 or context.max_length == 1:
        return item_tree
    rank_by_code = get_ranks_by_code(codes, len(baskets.item_counts))
    baskets, long_masks = _extract_long_baskets(baskets, codes, context.threshold)
    ranked = rank_baskets(baskets, rank_by_code, len(codes), merge=True)
    context.stats.passes += 1
    search = _Search(ranked, long_masks, item_tree, context)
    results = parallel_map(search.mine_partition, _partition_roots(ranked, len(codes)))
    _record_candidates(context, sum(candidate_count for _, candidate_count in results))
    return _merge_partitions(item_tree, [nodes for nodes, _ in results])


def _extract_long_baskets(
    baskets: BasketSet, codes: Int32Array, threshold: int
) -> tuple[BasketSet, UInt64Array]:
    """Return `baskets` without the longest ones, and for each of `codes` a mask of those."""
    lengths = baskets.lengths
    if lengths.max() < _MIN_LONG_LENGTH:
        return baskets, np.zeros(len(codes), np.uint64)
    indexes = np.flatnonzero(lengths >= max(_MIN_LONG_LENGTH, _LONG_LENGTH_RATIO * lengths.mean()))
    indexes = indexes[np.argsort(-lengths[indexes])[: min(threshold - 1, _MAX_LONG_BASKETS)]]
    masks = np.zeros(len(baskets.vocabulary), np.uint64)
    for bit, row in enumerate(baskets.rows[indexes]):
        masks[baskets.codes[baskets.offsets[row] : baskets.offsets[row + 1]]] |= np.uint64(1 << bit)
    return baskets.select_rows(np.delete(baskets.rows, indexes)), masks[codes]


def _record_candidates(context: MiningContext, candidate_count: int) -> None:
    context.stats.candidates += candidate_count
    context.stats.counted += candidate_count


def _partition_roots(ranked: RankedBaskets, root_count: int) -> list[tuple[int, int]]:
    """Return root ranges with about equal occurrence counts, 8 per core, rarest roots first."""
    total = ranked.root_offsets[root_count]
    partition_count = 8 * CPU_COUNT if total > _MIN_PARALLEL_OCCURRENCES else 1
    offsets = np.arange(partition_count) * total // partition_count
    starts = np.searchsorted(ranked.root_offsets[:root_count], offsets)
    return list(pairwise(np.unique(np.append(starts, root_count)).tolist()))[::-1]


def _merge_partitions(item_tree: ItemsetTree, partitions: list[Int32Array]) -> ItemsetTree:
    """Each of `partitions` numbers its nodes from `len(item_tree)`."""
    size = len(item_tree)
    columns = np.empty((3, size + sum(map(len, partitions))), np.int32)
    columns[:, :size] = item_tree.parent, item_tree.rank, item_tree.count
    for nodes in partitions:
        _copy_partition(nodes, len(item_tree), size, columns)
        size += len(nodes)
    return ItemsetTree(columns[_PARENT], columns[_RANK], columns[_COUNT], item_tree.codes)


class _Search:
    """The state that the threads of one run share, to enforce `max_itemsets` across them."""

    def __init__(
        self,
        ranked: RankedBaskets,
        long_masks: UInt64Array,
        item_tree: ItemsetTree,
        context: MiningContext,
    ) -> None:
        self._ranked, self._long_masks, self._item_tree = ranked, long_masks, item_tree
        self._limits = _Limits(context.threshold, context.max_length, context.overflowing_length)
        self._max_nodes = context.settings.max_itemsets - len(item_tree.codes)
        self._partition_sizes: list[int] = []
        # Not the exception itself: its traceback references `self`, which would form a cycle.
        self._overflow_itemset: list[int] | None = None

    def mine_partition(self, roots: tuple[int, int]) -> tuple[Int32Array, int]:
        """Return the nodes under the half-open range `roots`, and the number of candidates."""
        if self._overflow_itemset is not None:
            raise BudgetOverflowError("max_itemsets", self._overflow_itemset)
        rank_count, (root, stop) = len(self._item_tree.codes), roots
        max_words = int(np.diff(self._ranked.root_offsets[root : stop + 1]).max()) // 64 + 33
        scratch = _Scratch(
            long_masks=self._long_masks,
            counts=np.zeros(rank_count, np.int32),
            suffix_ranks=np.empty(rank_count + 1, np.uint32),
            bitmap_offsets=np.zeros(rank_count, np.uint32),
            bitmaps=np.empty(256 * max_words, np.uint64),
            weight_shifts=np.empty(max_words, np.int64),
            stack=np.empty((_MAX_DEPTH, 3), np.int64),
        )
        nodes = np.empty((min(self._max_nodes, 2**18) + rank_count + 1, 3), np.int32)
        size = total_candidates = 0
        while True:
            status, root, size, partial_size, candidate_count = _mine_roots(
                self._ranked, self._limits, scratch, root, stop, nodes, size
            )
            total_candidates += candidate_count
            if status == _DONE:
                self._partition_sizes.append(size)
            node_count = sum(self._partition_sizes) + (0 if status == _DONE else partial_size)
            if status == _TOO_LONG or node_count > self._max_nodes:
                partial_tree = _merge_partitions(self._item_tree, [nodes[:partial_size]])
                self._overflow_itemset = partial_tree.get_longest_itemset(1)
                raise BudgetOverflowError("max_itemsets", self._overflow_itemset)
            if status == _DONE:
                return nodes[:size], total_candidates
            if status == _NODES_FULL:
                capacity = min(4 * len(nodes), self._max_nodes + rank_count + 2)
                nodes = ensure_capacity(nodes, capacity)
            else:
                scratch = scratch._replace(bitmaps=np.empty(4 * len(scratch.bitmaps), np.uint64))


@kernel
def _copy_partition(nodes: Int32Matrix, first_node: int, start: int, columns: Int32Matrix) -> None:
    """Transpose `nodes` into `columns` at `start`, renumbering the parents from `first_node` on."""
    for node in range(len(nodes)):
        parent, target = nodes[node, _PARENT], uint64(start + node)
        columns[_PARENT, target] = parent + (start - first_node) * (parent >= first_node)
        columns[_RANK, target] = nodes[node, _RANK]
        columns[_COUNT, target] = nodes[node, _COUNT]


@inline_kernel
def _append_pairs(
    ranked: RankedBaskets, scratch: _Scratch, root: int, threshold: int, nodes: Int32Matrix,
    size: int,
) -> tuple[int, int, int]:  # fmt: skip
    """Write the frequent pairs of `root` to `nodes` from row `size`, by ascending rank.

    Return the number of frequent pairs, the number of distinct pairs, and the words per bitmap.
    """
    ranks, counts, suffix_ranks = ranked.ranks, scratch.counts, scratch.suffix_ranks
    distinct_count = shift = bit_count = 0
    for occurrence in range(ranked.root_offsets[root], ranked.root_offsets[root + 1]):
        offset = get_suffix_offset(ranked, occurrence)
        while offset >= ranked.weight_class_ends[uint64(shift)]:
            shift, bit_count = shift + 1, (bit_count + 63) & ~63
        bit_count += 1
        while ranks[uint64(offset)] != END_OF_BASKET:
            rank = uint64(ranks[uint64(offset)])
            suffix_ranks[uint64(distinct_count)] = rank
            distinct_count += counts[rank] == 0
            counts[rank] += 1 << shift
            offset += 1
    frequent_count, root_mask = 0, scratch.long_masks[root]
    for index in range(distinct_count if root_mask else 0):
        rank = suffix_ranks[index]
        counts[rank] += popcount(root_mask & scratch.long_masks[rank])
    for index in range(distinct_count):
        rank = suffix_ranks[index]
        suffix_ranks[uint64(frequent_count)] = rank
        frequent_count += counts[rank] >= threshold
        counts[rank] *= counts[rank] >= threshold
    for index in range(frequent_count):
        rank, node = suffix_ranks[index], size
        for other_index in range(frequent_count):
            node += suffix_ranks[other_index] < rank
        nodes[node, _PARENT], nodes[node, _RANK] = root + 1, rank
        nodes[node, _COUNT], counts[rank] = counts[rank], 0
    return frequent_count, distinct_count, ((bit_count + 63) >> 6) + (root_mask != 0)


@inline_kernel
def _build_bitmaps(
    ranked: RankedBaskets, scratch: _Scratch, root: int, pairs: Int32Matrix, word_count: int
) -> None:
    """Fill bitmap `i + 1` for row `i` of `pairs`. Each weight class starts at a word boundary.

    If a long basket contains `root`, the last word represents the long baskets.
    """
    ranks, bitmaps, bitmap_offsets = ranked.ranks, scratch.bitmaps, scratch.bitmap_offsets
    for word in range((len(pairs) + 1) * word_count):
        bitmaps[word] = 0
    for pair in range(len(pairs)):
        bitmap_offsets[pairs[pair, _RANK]] = (pair + 1) * word_count
    root_mask = scratch.long_masks[root]
    if root_mask:
        scratch.weight_shifts[word_count - 1] = 0
        for pair in range(len(pairs)):
            mask = root_mask & scratch.long_masks[pairs[pair, _RANK]]
            bitmaps[(pair + 2) * word_count - 1] = mask
    shift = bit_index = 0
    for occurrence in range(ranked.root_offsets[root], ranked.root_offsets[root + 1]):
        offset = get_suffix_offset(ranked, occurrence)
        while offset >= ranked.weight_class_ends[uint64(shift)]:
            shift, bit_index = shift + 1, (bit_index + 63) & ~63
        word, bit = bit_index >> 6, uint64(1) << uint64(bit_index & 63)
        scratch.weight_shifts[uint64(word)] = shift
        bit_index += 1
        while ranks[uint64(offset)] != END_OF_BASKET:
            bitmaps[uint64(bitmap_offsets[uint64(ranks[uint64(offset)])] + word)] |= bit
            offset += 1
    for pair in range(len(pairs)):
        bitmap_offsets[pairs[pair, _RANK]] = 0


@inline_kernel
def _extend_pairs(
    limits: _Limits, scratch: _Scratch, word_count: int, nodes: Int32Matrix, size: int,
    remaining: int,
) -> tuple[int, int, int]:  # fmt: skip
    """Extend the last `remaining` rows of `nodes[:size]` depth first, by joining earlier siblings.

    Appends to `nodes` and overwrites `scratch.bitmaps`. Returns (status, size, candidate count).
    """
    bitmaps, weight_shifts, stack = scratch.bitmaps, scratch.weight_shifts, scratch.stack
    item_node_count = len(scratch.counts) + 1
    depth = candidate_count = 0
    first_bitmap, first_node = word_count, size - remaining
    while True:
        remaining -= 1
        if remaining < 1:
            if depth == 0:
                return _DONE, size, candidate_count
            depth -= 1
            first_bitmap, first_node = stack[depth, _FIRST_BITMAP], stack[depth, _FIRST_NODE]
            remaining = stack[depth, _REMAINING]
            continue
        parent_bitmap = first_bitmap + remaining * word_count
        free_bitmap = parent_bitmap + word_count  # Later siblings' bitmaps are no longer needed.
        if size + remaining >= len(nodes):
            return _NODES_FULL, size, candidate_count
        if free_bitmap + remaining * word_count > len(bitmaps):
            return _BITMAPS_FULL, size, candidate_count
        child_count = 0
        for sibling in range(remaining):
            other_bitmap, count = first_bitmap + sibling * word_count, 0
            child_bitmap, child = free_bitmap + child_count * word_count, size + child_count
            for word in range(word_count):
                bits = bitmaps[uint64(parent_bitmap + word)] & bitmaps[uint64(other_bitmap + word)]
                bitmaps[uint64(child_bitmap + word)] = bits
                count += popcount(bits) << (weight_shifts[word] & 63)
            nodes[uint64(child), _PARENT] = item_node_count + first_node + remaining
            nodes[uint64(child), _RANK] = nodes[uint64(first_node + sibling), _RANK]
            nodes[uint64(child), _COUNT] = count
            child_count += count >= limits.threshold
        candidate_count += remaining
        size += child_count
        if child_count and depth + 3 >= limits.overflowing_length:
            return _TOO_LONG, size, candidate_count
        if child_count > 1 and depth + 3 < limits.max_length:
            stack[depth, _FIRST_BITMAP], stack[depth, _FIRST_NODE] = first_bitmap, first_node
            stack[depth, _REMAINING], depth = remaining, depth + 1
            first_bitmap, first_node, remaining = free_bitmap, size - child_count, child_count


@kernel
def _mine_roots(
    ranked: RankedBaskets, limits: _Limits, scratch: _Scratch, start: int, stop: int,
    nodes: Int32Matrix, size: int,
) -> tuple[int, int, int, int, int]:  # fmt: skip
    """Append the itemsets under roots `[start, stop)` to `nodes[:size]`, parents before children.

    Mutates `nodes` and `scratch`. Returns the status, the root and size to resume from, the size
    including the unfinished root, and the number of candidates under the finished roots.
    """
    total = 0
    for root in range(start, stop):
        if size + root >= len(nodes):
            return _NODES_FULL, root, size, size, total
        pair_count, candidate_count, word_count = _append_pairs(
            ranked, scratch, root, limits.threshold, nodes, size
        )
        end = size + pair_count
        if pair_count > 1 and limits.max_length > 2:
            if (pair_count + 1) * word_count > len(scratch.bitmaps):
                return _BITMAPS_FULL, root, size, end, total
            _build_bitmaps(ranked, scratch, root, nodes[size:end], word_count)
            status, end, joins = _extend_pairs(limits, scratch, word_count, nodes, end, pair_count)
            if status != _DONE:
                return status, root, size, end, total
            candidate_count += joins
        size, total = end, total + candidate_count
    return _DONE, stop, size, size, total
