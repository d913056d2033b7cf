"""Counts the itemsets of a trie in ranked baskets, for every algorithm that has candidates.

For each root, every suffix item gets a bitmap over the baskets that contain the root. The root's
subtree is traversed with AND and popcount, skipping branches with an empty intersection. Roots
share no counters, so threads process them concurrently.
"""

from typing import Any, NamedTuple

import numpy as np

from streamer.engine.counting.counting_trie import (
    BLOCK_SIZE,
    BLOCK_START,
    NODE_COUNT,
    RANK_COUNT,
    CountingTrie,
    add_touches,
    build_child_lists,
    build_counting_trie,
    record_winner,
)
from streamer.engine.counting.itemset_tree import ItemsetTree
from streamer.engine.counting.pair_cells import count_pair_cells
from streamer.engine.counting.ranked_baskets import END_OF_BASKET, RankedBaskets, get_suffix_offset
from streamer.engine.runtime.arrays import (
    MAX_INT32,
    Int32Array,
    Int64Array,
    UInt32Array,
    UInt64Array,
)
from streamer.engine.runtime.intrinsics import atomic_fetch_add, popcount, prefetch
from streamer.engine.runtime.jit import inline_kernel, monomorphic_kernel, uint64
from streamer.engine.runtime.thread_pool import CPU_COUNT, parallel_map

_MAX_WORDS = 32  # Per bitmap. A root's baskets are processed in chunks that fit the CPU cache.
_DEPTH_BITS = 6
_MAX_DEPTH = 1 << _DEPTH_BITS
_TASK_COUNT = 128
_RANKS_PER_THREAD = 3000


class _Scratch(NamedTuple):
    bitmap_by_rank: UInt32Array  # Between roots all 0, the index of a write-only bitmap.
    bitmaps: UInt64Array
    stack: Int64Array  # The nodes to visit, each as node * _MAX_DEPTH + depth.


def count_tree(tree: ItemsetTree, ranked: RankedBaskets) -> Int32Array:
    """Return the count in `ranked` of each node with at least two items.

    `tree` need not contain all subsets, but each item under a root must also be that root's child.
    """
    trie = build_counting_trie(tree, build_child_lists(tree), with_joins=False, pair_cell_count=0)
    count_baskets(trie, ranked, MAX_INT32)
    return trie.count


def count_baskets(trie: CountingTrie, ranked: RankedBaskets, threshold: int) -> int:
    """Add inserted baskets to `trie` and subtract deleted ones; return the entries visited.

    `ranked` must not have merged duplicates. Extensions that reach `threshold` are recorded in
    `trie.winners`. With pair cells, `subtract_node_pairs` must follow.
    """
    sizes, next_task = trie.sizes.tolist(), np.zeros(1, np.int64)
    rank_count, node_count = sizes[RANK_COUNT], sizes[NODE_COUNT]

    def run_worker(_thread_index: int) -> int:
        scratch = _Scratch(
            np.zeros(rank_count, np.uint32),
            np.empty((rank_count + _MAX_DEPTH + 1) * _MAX_WORDS, np.uint64),
            np.empty(node_count + 1, np.int64),
        )
        return _count_roots(trie, ranked, threshold, scratch, next_task)

    thread_count = min(CPU_COUNT, ranked.suffix_offsets.size // _RANKS_PER_THREAD + 1)
    if thread_count == 1:
        return run_worker(0)
    return sum(parallel_map(run_worker, range(thread_count)))


@inline_kernel
def _build_bitmaps(ranked: RankedBaskets, start: int, end: int, scratch: _Scratch) -> None:
    """Set the bits of occurrences `[start, end)`."""
    ranks, word_count = ranked.ranks, (end - start + 63) >> 6
    bitmap_by_rank, bitmaps = scratch.bitmap_by_rank, scratch.bitmaps
    for basket in range(end - start):
        offset = get_suffix_offset(ranked, start + basket)
        word, bit = basket >> 6, uint64(1) << uint64(basket & 63)
        while ranks[uint64(offset)] != END_OF_BASKET:
            bitmap = bitmap_by_rank[uint64(ranks[uint64(offset)])]
            bitmaps[uint64(bitmap * word_count + word)] |= bit
            offset += 1


@inline_kernel
def _count_subtree(
    trie: CountingTrie, node: int, word_count: int, deleted_mask: Any, threshold: int,
    scratch: _Scratch,
) -> int:  # fmt: skip
    """Update the counts under the root `node`; return the number of entries visited.

    In `scratch.bitmaps`, the bitmaps of the current path follow those of the items. `deleted_mask`
    (uint64) has the bits of the deleted baskets: all or none unless `word_count` is 1. The loop
    over a node's entries is branchless, because whether a basket contains one is unpredictable.
    """
    bitmap_by_rank, bitmaps, stack = scratch.bitmap_by_rank, scratch.bitmaps, scratch.stack
    path_start = (trie.entry_blocks[uint64(node), BLOCK_SIZE] + 1) * word_count
    for word in range(word_count):
        bitmaps[uint64(path_start + word)] = ~uint64(0)
    depth = stack_size = visited_count = 0
    while True:
        path = path_start + depth * word_count
        first_entry = trie.entry_blocks[uint64(node), BLOCK_START]
        entry_count = trie.entry_blocks[uint64(node), BLOCK_SIZE]
        visited_count, first_child = visited_count + entry_count, stack_size
        for entry in range(first_entry, first_entry + entry_count):
            item = bitmap_by_rank[trie.entry_rank[uint64(entry)]] * word_count
            hit_count, gain = _count_hits(bitmaps, path, item, word_count, deleted_mask)
            value = trie.entry_value[uint64(entry)]
            stack[uint64(stack_size)] = ~value * _MAX_DEPTH + depth
            stack_size += (value < 0) & (hit_count > 0)
            trie.entry_value[uint64(entry)] = new_value = value + (gain if value >= 0 else 0)
            if (value < threshold) & (threshold <= new_value):
                record_winner(trie, node, trie.entry_rank[uint64(entry)])
        for index in range(first_child, stack_size):
            child_entry = trie.entry_blocks[
                uint64(stack[uint64(index)] >> _DEPTH_BITS), BLOCK_START
            ]
            prefetch(trie.entry_rank, child_entry)
            prefetch(trie.entry_value, child_entry)
        if stack_size == 0:
            return visited_count  # type: ignore[no-any-return]
        stack_size -= 1
        node, depth = divmod(stack[uint64(stack_size)], _MAX_DEPTH)
        path = path_start + depth * word_count
        item = bitmap_by_rank[uint64(trie.rank[uint64(node)])] * word_count
        hit_count, gain = _count_hits(bitmaps, path, item, word_count, deleted_mask)
        for word in range(word_count):
            common = bitmaps[uint64(path + word)] & bitmaps[uint64(item + word)]
            bitmaps[uint64(path + word_count + word)] = common
        trie.count[uint64(node)] += gain
        add_touches(trie, node, hit_count + gain >> 1)
        depth += 1


@inline_kernel
def _count_hits(
    bitmaps: UInt64Array, first: int, second: int, word_count: int, deleted_mask: Any
) -> tuple[int, int]:
    """Return the number of baskets in both bitmaps, and the inserted minus the deleted ones."""
    if word_count == 1:
        common = bitmaps[uint64(first)] & bitmaps[uint64(second)]
        return popcount(common), popcount(common) - 2 * popcount(common & deleted_mask)
    hit_count = 0
    for word in range(word_count):
        hit_count += popcount(bitmaps[uint64(first + word)] & bitmaps[uint64(second + word)])
    return hit_count, -hit_count if deleted_mask else hit_count


@inline_kernel
def _count_root(
    trie: CountingTrie, ranked: RankedBaskets, root: int, threshold: int, scratch: _Scratch
) -> int:
    """Count deleted baskets first, so that a count never drops after it reaches `threshold`."""
    start, end = ranked.root_offsets[root], ranked.root_offsets[root + 1]
    node, blocks = trie.item_node[root], trie.entry_blocks
    first_entry, entry_count = blocks[node, BLOCK_START], blocks[node, BLOCK_SIZE]
    if entry_count == 0:
        return 0
    for entry in range(entry_count):
        scratch.bitmap_by_rank[trie.entry_rank[uint64(first_entry + entry)]] = entry + 1
    boundary, visited_count = start, 0  # Deleted baskets precede `boundary`.
    while boundary < end and ranked.suffix_offsets[uint64(boundary)] < ranked.deleted_end:
        boundary += 1
    while start < end:
        stop = boundary if start < boundary and end - start > 64 else end
        stop = min(stop, start + 64 * _MAX_WORDS)
        word_count, deleted_count = (stop - start + 63) >> 6, max(boundary - start, 0)
        deleted_mask = (
            ~uint64(0) if deleted_count >= 64 else (uint64(1) << uint64(deleted_count)) - uint64(1)
        )
        for word in range((entry_count + 1) * word_count):
            scratch.bitmaps[word] = 0
        _build_bitmaps(ranked, start, stop, scratch)
        if word_count == 1:  # A constant, so that this copy is compiled without loops over words.
            chunk_visits = _count_subtree(trie, node, 1, deleted_mask, threshold, scratch)
        else:
            chunk_visits = _count_subtree(trie, node, word_count, deleted_mask, threshold, scratch)
        visited_count = max(visited_count, chunk_visits)
        start = stop
    for entry in range(entry_count):
        scratch.bitmap_by_rank[trie.entry_rank[uint64(first_entry + entry)]] = 0
    return visited_count


@monomorphic_kernel
def _count_roots(
    trie: CountingTrie, ranked: RankedBaskets, threshold: int, scratch: _Scratch,
    next_task: Int64Array,
) -> int:  # fmt: skip
    """Claim tasks through the shared counter `next_task[0]`: the pair cells, then the roots."""
    visited_count, root_count = 0, len(scratch.bitmap_by_rank)
    task_size = root_count // _TASK_COUNT + 1
    while True:
        first_root = (atomic_fetch_add(next_task, 0) - 1) * task_size
        if first_root >= root_count:
            return visited_count
        if first_root < 0 and len(trie.pair_counts):
            count_pair_cells(trie, ranked, threshold)
        for root in range(max(first_root, 0), min(first_root + task_size, root_count)):
            if ranked.root_offsets[root] < ranked.root_offsets[root + 1]:
                visited_count += _count_root(trie, ranked, root, threshold, scratch)
