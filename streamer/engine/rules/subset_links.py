"""The lattice over an itemset tree: node lookup, and links to immediate subsets.

Both structures are append-only, so readers of an older tree share them and skip newer nodes.
"""

from typing import NamedTuple

import numpy as np

from streamer.engine.counting.itemset_tree import EMPTY_SET, ItemsetTree, fill_itemset_lengths
from streamer.engine.runtime.arrays import (
    Int32Array,
    Int32Matrix,
    Int64Array,
    ensure_capacity,
    round_up_to_power_of_two,
)
from streamer.engine.runtime.jit import inline_kernel, kernel, monomorphic_kernel, uint64

NO_NODE = -1
SUBSET, SUPERSET, RANK, _LINK_COLUMNS = range(4)  # Columns of the link table; its width.


class ChildTable(NamedTuple):
    """An open-addressing hash table from (parent, rank) to the child node."""

    parent: Int32Array
    rank: Int32Array
    slots: Int32Array  # Node ids, or EMPTY_SET in an empty slot. The length is a power of two.


class SubsetLinks(NamedTuple):
    """One link per itemset and item: node SUPERSET without the item RANK is node SUBSET."""

    table: Int32Matrix
    subset_offsets: Int64Array  # By node: the first of the links to its subsets.
    length: Int32Array  # By node: the number of items.


def build_child_table(tree: ItemsetTree, previous: ChildTable | None = None) -> ChildTable:
    """`previous`, if given, indexes a prefix of `tree`; its slots are extended in place if the
    load factor stays at most 1/2."""
    if previous is None or 2 * len(tree) > len(previous.slots):
        slots, first_node = np.zeros(round_up_to_power_of_two(3 * len(tree)), np.int32), 1
    else:
        slots, first_node = previous.slots, len(previous.parent)
    children = ChildTable(tree.parent, tree.rank, slots)
    if first_node < len(tree):
        _add_children(children, first_node)
    return children


def build_subset_links(
    children: ChildTable, previous: SubsetLinks | None = None, first_node: int = 1
) -> SubsetLinks:
    """`previous`, if given, links the nodes before `first_node`, and may be extended in place."""
    node_count = len(children.parent)
    if previous is None:
        table = np.empty((0, _LINK_COLUMNS), np.int32)
        previous = SubsetLinks(table, np.zeros(2, np.int64), np.zeros(1, np.int32))
    if first_node == node_count:
        return previous
    length = ensure_capacity(previous.length, node_count)
    new_link_count = fill_itemset_lengths(children.parent, first_node, length)
    links = SubsetLinks(
        ensure_capacity(previous.table, previous.subset_offsets[first_node] + new_link_count),
        ensure_capacity(previous.subset_offsets, node_count + 1),
        length,
    )
    _add_links(children, links, first_node)
    return links


@inline_kernel
def _hash_child(children: ChildTable, parent: int, rank: int) -> int:
    hashed = (uint64(parent) << uint64(32) | uint64(rank)) * uint64(0x9E3779B97F4A7C15)
    hashed = (hashed ^ hashed >> uint64(32)) * uint64(0xD6E8FEB86659FD93)
    return np.int64(hashed >> uint64(32)) & (len(children.slots) - 1)  # type: ignore[return-value]


@inline_kernel
def find_child(children: ChildTable, parent: int, rank: int) -> int:
    """Return the node that adds `rank`, lower than all ranks of `parent`, to it; or NO_NODE."""
    slot = _hash_child(children, parent, rank)
    while True:
        node: int = children.slots[uint64(slot)]
        if node == EMPTY_SET:
            return NO_NODE
        if (
            node < len(children.parent)  # A newer tree may have added nodes to the shared slots.
            and children.parent[uint64(node)] == parent
            and children.rank[uint64(node)] == rank
        ):
            return node
        slot = (slot + 1) & (len(children.slots) - 1)


@kernel
def find_node_by_ranks(children: ChildTable, ranks: Int32Array) -> int:
    """Return the node of the itemset with these descending `ranks`, or NO_NODE."""
    node = EMPTY_SET
    for rank in ranks:
        node = find_child(children, node, rank)
        if node == NO_NODE:
            break
    return node


@monomorphic_kernel
def _add_children(children: ChildTable, first_node: int) -> None:
    """Insert the nodes from `first_node` into `children.slots`, with linear probing."""
    for node in range(first_node, len(children.parent)):
        slot = _hash_child(children, children.parent[node], children.rank[node])
        while children.slots[uint64(slot)]:
            slot = (slot + 1) & (len(children.slots) - 1)
        children.slots[uint64(slot)] = node


@monomorphic_kernel
def _add_links(children: ChildTable, links: SubsetLinks, first_node: int) -> None:
    """Append the links of the nodes from `first_node`.

    A node's immediate subsets are its parent, and each of the parent's plus the node's last item.
    """
    table = links.table
    for node in range(first_node, len(children.parent)):
        parent, last_rank = children.parent[node], children.rank[node]
        start, length = links.subset_offsets[node], links.length[node]
        links.subset_offsets[node + 1] = start + length
        for index in range(length):
            subset, rank, link = parent, last_rank, uint64(start + index)
            if index < length - 1:
                parent_link = uint64(links.subset_offsets[parent] + index)
                subset = find_child(children, table[parent_link, SUBSET], last_rank)
                rank = table[parent_link, RANK]
            table[link, SUBSET], table[link, SUPERSET], table[link, RANK] = subset, node, rank
