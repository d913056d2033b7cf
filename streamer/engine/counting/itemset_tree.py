"""Itemsets and their counts as an array-based prefix tree."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from streamer.engine.runtime.arrays import BoolArray, Int32Array, Int64Array
from streamer.engine.runtime.jit import kernel

EMPTY_SET = 0


class ItemsetTree(Struct, frozen=True, dict=True, eq=False):
    """Node `n` is its parent's itemset plus the item with rank `rank[n]`.

    Node 0 is the empty set, whose count is the basket count. A parent precedes its children, and
    ranks descend along a path. A mined tree contains every subset of each of its itemsets; it may
    also contain infrequent itemsets, so readers compare `count` with the threshold.
    """

    parent: Int32Array
    rank: Int32Array
    count: Int32Array
    codes: Int32Array  # Item code by rank.

    def __len__(self) -> int:
        return self.parent.size

    @property
    def basket_count(self) -> int:
        return self.count.item(EMPTY_SET)

    @cached_property
    def length(self) -> Int32Array:
        length = np.zeros(len(self), np.int32)
        fill_itemset_lengths(self.parent, 1, length)
        return length

    def get_frequent_nodes(self, threshold: int) -> Int32Array:
        """Return the nodes of the non-empty frequent itemsets, ascending."""
        return (np.flatnonzero(self.count[1:] >= threshold) + 1).astype(np.int32)

    def count_frequent(self, threshold: int) -> int:
        return int(np.count_nonzero(self.count[1:] >= threshold))

    def drop_infrequent(self, threshold: int) -> ItemsetTree:
        """Return a tree of only the frequent itemsets, with the same ranks and renumbered nodes."""
        return self.select_nodes(self.get_frequent_nodes(threshold))

    def select_nodes(self, nodes: Int32Array | Int64Array) -> ItemsetTree:
        """Return a tree of EMPTY_SET and the ascending `nodes`, which include their parents."""
        nodes = np.append(EMPTY_SET, nodes)
        new_index = np.zeros(len(self), np.int32)
        new_index[nodes] = np.arange(len(nodes))
        return ItemsetTree(
            new_index[self.parent[nodes]], self.rank[nodes], self.count[nodes], self.codes
        )

    def get_longest_itemset(self, threshold: int) -> list[int]:
        """Return the item codes of a longest frequent itemset."""
        return self.get_item_codes(int((self.length * (self.count >= threshold)).argmax()))

    def get_item_codes(self, node: int) -> list[int]:
        codes = []
        while node != EMPTY_SET:
            codes.append(int(self.codes[self.rank[node]]))
            node = self.parent[node]
        return codes

    def count_masked_items(self, rank_mask: BoolArray) -> Int32Array:
        """Return, by node, how many of its items are set in `rank_mask`."""
        masked_counts = np.zeros(len(self), np.int32)
        _sum_paths(self.parent, self.rank, rank_mask, masked_counts)
        return masked_counts


def make_item_tree(basket_count: int, codes: Int32Array, item_counts: Int32Array) -> ItemsetTree:
    """Return the tree of single items, in which rank `r` is node `r + 1`."""
    count = np.concatenate(([basket_count], item_counts[codes])).astype(np.int32)
    rank = np.arange(-1, len(codes), dtype=np.int32)
    return ItemsetTree(np.zeros(len(codes) + 1, np.int32), rank, count, codes)


@kernel
def fill_itemset_lengths(parent: Int32Array, first_node: int, length: Int32Array) -> int:
    """Fill `length` from `first_node` on, and return the sum of those lengths."""
    total = 0
    for node in range(first_node, len(parent)):
        length[node] = length[parent[node]] + 1
        total += length[node]
    return total


@kernel
def _sum_paths(parent: Int32Array, rank: Int32Array, values: BoolArray, sums: Int32Array) -> None:
    for node in range(1, len(parent)):
        sums[node] = sums[parent[node]] + values[rank[node]]
