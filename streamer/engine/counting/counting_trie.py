"""A mutable itemset tree with counters for the extensions of each node."""

from typing import NamedTuple

import numpy as np

from streamer.engine.counting.itemset_tree import EMPTY_SET, ItemsetTree
from streamer.engine.runtime.arrays import (
    MAX_INT32,
    Int32Array,
    Int32Matrix,
    Int64Array,
    UInt8Array,
    UInt32Array,
    add_headroom,
    allocate_zeros,
    lengths_to_offsets,
)
from streamer.engine.runtime.intrinsics import atomic_fetch_add
from streamer.engine.runtime.jit import inline_kernel, kernel, uint64

NODE_COUNT, ENTRY_COUNT, RANK_COUNT, WINNER_COUNT = range(4)
BLOCK_START, BLOCK_SIZE, BLOCK_CAPACITY = range(3)  # Columns of `CountingTrie.entry_blocks`.
WINNER_PARENT, WINNER_RANK = range(2)  # Columns of `CountingTrie.winners`.
# Sentinels for WINNER_PARENT: WINNER_RANK is then an item code or an index into `pair_counts`.
ITEM_WINNER, PAIR_WINNER = -1, -2
MAX_TOUCHES = 255


class CountingTrie(NamedTuple):
    """A growable `ItemsetTree` in which each node has entries: its extensions by one rank.

    An entry's value is `~child` if the extension is a node, and otherwise its count. Pairs that are
    not nodes have no entries and are counted in `pair_counts`, a triangular matrix that may be
    empty. If it is too small, indexes wrap around and a cell is an upper bound.
    """

    parent: Int32Array
    rank: Int32Array
    count: Int32Array  # type: ignore[assignment]
    # By node: 0 if no basket of the batch contains the itemset. Otherwise at least the number of
    # inserted baskets that do, or MAX_TOUCHES.
    touches: UInt8Array
    entry_blocks: Int32Matrix  # By node: the start, size and capacity of its range of entries.
    entry_rank: UInt32Array
    entry_value: Int32Array
    item_node: Int32Array
    pair_counts: Int32Array
    winners: Int32Matrix  # Parent and rank of each extension whose count reached the threshold.
    sizes: Int64Array  # By NODE_COUNT etc. WINNER_COUNT may exceed `len(winners)`.


class ChildLists(NamedTuple):
    """Each node's children in CSR form, by ascending rank, and its index among its siblings."""

    offsets: Int64Array
    children: Int32Array
    sibling_index: Int64Array


def build_child_lists(tree: ItemsetTree) -> ChildLists:
    keys = tree.parent[1:].astype(np.int64) << 32 | tree.rank[1:]
    children = (np.argsort(keys, kind="stable") + 1).astype(np.int32)
    offsets = lengths_to_offsets(np.bincount(tree.parent[1:], minlength=len(tree)))
    sibling_index = np.zeros(len(tree), np.int64)
    sibling_index[children] = np.arange(len(children)) - offsets[tree.parent[children]]
    return ChildLists(offsets, children, sibling_index)


def count_entries(
    tree: ItemsetTree, lists: ChildLists, with_joins: bool, max_length: int
) -> Int64Array:
    """Return each node's entry count: one per child or, `with_joins`, per preceding sibling."""
    sizes = np.diff(lists.offsets)
    sizes[EMPTY_SET] = 0
    if not with_joins:
        return sizes
    return np.where((tree.length > 1) & (tree.length < max_length), lists.sibling_index, sizes)


def build_counting_trie(
    tree: ItemsetTree,
    lists: ChildLists,
    with_joins: bool,
    pair_cell_count: int,
    max_length: int = MAX_INT32,
) -> CountingTrie:
    """Build a trie from `tree`. Single items keep their counts; all other counts start at zero."""
    sizes = count_entries(tree, lists, with_joins, max_length)
    starts = lengths_to_offsets(sizes)
    entry_capacity = add_headroom(starts[-1]) if with_joins else starts[-1]
    item_nodes = lists.children[: lists.offsets[1]]
    item_node = np.zeros(len(tree.codes) + 1, np.int32)
    item_node[tree.rank[item_nodes]] = item_nodes
    trie = CountingTrie(
        parent=tree.parent.copy(),
        rank=tree.rank.copy(),
        count=np.where(tree.parent == EMPTY_SET, tree.count, 0).astype(np.int32),
        touches=np.zeros(len(tree), np.uint8),
        entry_blocks=np.stack([starts[:-1], sizes, sizes], axis=1).astype(np.int32),
        entry_rank=np.empty(entry_capacity, np.uint32),
        entry_value=np.zeros(entry_capacity, np.int32),
        item_node=item_node,
        pair_counts=allocate_zeros(pair_cell_count, np.int32),
        winners=np.empty((1024, 2), np.int32),
        sizes=np.array([len(tree), starts[-1], len(tree.codes), 0], np.int64),
    )
    _fill_entries(trie, lists, with_joins)
    return trie


@kernel
def _fill_entries(trie: CountingTrie, lists: ChildLists, with_joins: bool) -> None:
    """Write `trie.entry_rank`, ascending per node, and link the entries that are nodes."""
    for node in range(1, len(trie.parent)):
        start, size = trie.entry_blocks[node, BLOCK_START], trie.entry_blocks[node, BLOCK_SIZE]
        child, child_end = lists.offsets[node], lists.offsets[node + 1]
        is_joined = with_joins and trie.parent[node] != EMPTY_SET
        source = lists.offsets[trie.parent[node]] if is_joined else child
        for entry in range(size):
            rank = trie.rank[lists.children[source + entry]]
            trie.entry_rank[start + entry] = rank
            if child < child_end and trie.rank[lists.children[child]] == rank:
                trie.entry_value[start + entry] = ~lists.children[child]
                child += 1


@inline_kernel
def record_winner(trie: CountingTrie, parent: int, rank: int) -> None:
    """Append to `trie.winners` atomically. If it is full, only WINNER_COUNT is incremented."""
    index = atomic_fetch_add(trie.sizes, WINNER_COUNT)
    if index < len(trie.winners):
        trie.winners[index, WINNER_PARENT], trie.winners[index, WINNER_RANK] = parent, rank


@inline_kernel
def get_pair_index(high: int, low: int) -> int:
    return (high * (high - 1) >> 1) + low


@inline_kernel
def add_touches(trie: CountingTrie, node: int, inserted_count: int) -> None:
    touches = trie.touches[uint64(node)] + inserted_count
    trie.touches[uint64(node)] = max(min(touches, MAX_TOUCHES), 1)


@inline_kernel
def get_entry_bounds(trie: CountingTrie, node: int) -> tuple[int, int]:
    start = trie.entry_blocks[uint64(node), BLOCK_START]
    return start, start + trie.entry_blocks[uint64(node), BLOCK_SIZE]
