"""The negative border as a mapping. It can have billions of pairs, so they are never stored."""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations

import numpy as np

from streamer.engine.counting.bitmap_counting import count_tree
from streamer.engine.counting.counting_trie import ChildLists, build_child_lists
from streamer.engine.counting.itemset_tree import ItemsetTree
from streamer.engine.counting.pair_counting import count_possible_pairs
from streamer.engine.counting.ranked_baskets import get_ranks_by_code, rank_baskets
from streamer.engine.results.itemsets import CountMapping, Itemset, Itemsets
from streamer.engine.rules.itemset_index import ItemsetIndex
from streamer.engine.rules.subset_links import (
    NO_NODE,
    SUBSET,
    ChildTable,
    SubsetLinks,
    find_child,
)
from streamer.engine.runtime.arrays import Int32Array, Int32Matrix, Int64Array, ensure_capacity
from streamer.engine.runtime.jit import kernel
from streamer.engine.window.snapshot import WindowSnapshot

_LEAF_PARENT, _LEAF_RANK = range(2)  # Columns of `leaves`.


class NegativeBorder(CountMapping):
    """A read-only mapping from each itemset of the negative border to its count."""

    def __init__(
        self, itemset_index: ItemsetIndex, window: WindowSnapshot, threshold: int, max_length: int
    ) -> None:
        self._index, self._window = itemset_index, window
        self._threshold, self._max_length = threshold, max_length

    def __len__(self) -> int:
        tree, item_count = self._index.tree, len(self._frequent_codes)
        lengths = tree.length[tree.get_frequent_nodes(self._threshold)]
        pair_count = count_possible_pairs(item_count) - int(np.count_nonzero(lengths == 2))
        pair_count = pair_count if self._max_length > 1 else 0
        return len(self._infrequent_codes) + pair_count + len(self._longer_itemsets)

    def iterate_records(self) -> Iterator[Itemset]:
        window, basket_count = self._window, self._index.tree.basket_count
        labels = window.vocabulary.labels
        for code in self._infrequent_codes.tolist():
            count = int(window.item_counts[code])
            yield Itemset((labels[code],), count, count / basket_count)
        codes = sorted(self._frequent_codes.tolist(), key=lambda code: str(labels[code]))
        for index, code in enumerate(codes if self._max_length > 1 else ()):
            other_codes = codes[index + 1 :]
            matching = window.select_rows(window.get_matching_rows([code]))
            pair_counts = matching.item_counts[other_codes].tolist()
            for other, count in zip(other_codes, pair_counts, strict=True):
                if count < self._threshold:
                    yield Itemset((labels[code], labels[other]), count, count / basket_count)
        yield from self._longer_itemsets.iterate_records()

    def _get_count(self, items: set[str]) -> int | None:
        codes = self._window.vocabulary.find_codes(items)
        if not 0 < len(codes) <= self._max_length:
            return None
        count = len(self._window.get_matching_rows(codes))
        if len(codes) == 1:
            return count if 0 < count < self._threshold else None
        subsets = list(map(self._index.find_node, combinations(codes, len(codes) - 1)))
        if NO_NODE in subsets or self._index.tree.count[subsets].min() < self._threshold:
            return None
        return count if count < self._threshold else None

    @cached_property
    def _frequent_codes(self) -> Int64Array:
        return np.flatnonzero(self._window.item_counts >= self._threshold)

    @cached_property
    def _infrequent_codes(self) -> Int64Array:
        counts = self._window.item_counts
        return np.flatnonzero((counts > 0) & (counts < self._threshold))

    @cached_property
    def _longer_itemsets(self) -> Itemsets:
        """The border itemsets of three or more items, as leaves on a copy of the tree."""
        index, tree = self._index, self._index.tree
        leaves, leaf_count = np.empty((0, 2), np.int32), 1
        lists = build_child_lists(tree)
        while leaf_count > len(leaves):
            leaves = ensure_capacity(leaves, leaf_count)
            leaf_count = _find_border_leaves(
                index.child_table, lists, index.subset_links, tree.count, self._threshold,
                self._max_length, leaves,
            )  # fmt: skip
        parent = np.concatenate([tree.parent, leaves[:leaf_count, _LEAF_PARENT]])
        rank = np.concatenate([tree.rank, leaves[:leaf_count, _LEAF_RANK]])
        count = ensure_capacity(tree.count, len(parent))[: len(parent)]
        rank_by_code = get_ranks_by_code(tree.codes, len(self._window.item_counts))
        ranked = rank_baskets(self._window.basket_set, rank_by_code, len(tree.codes))
        count = count_tree(ItemsetTree(parent, rank, count, tree.codes), ranked)
        counted = ItemsetIndex(ItemsetTree(parent, rank, count, tree.codes), index.item_labels)
        return Itemsets(counted, np.arange(len(tree), len(parent), dtype=np.int32))


@kernel
def _find_border_leaves(
    child_table: ChildTable, lists: ChildLists, links: SubsetLinks, count: Int32Array,
    threshold: int, max_length: int, leaves: Int32Matrix,
) -> int:  # fmt: skip
    """Write the parent and rank of each border itemset of three or more items to `leaves`.

    Returns their total number; those beyond `len(leaves)` are not written.
    """
    table, leaf_count = links.table, 0
    for node in range(1, len(count)):
        if count[node] < threshold or not 1 < links.length[node] < max_length:
            continue
        first_sibling = lists.offsets[child_table.parent[node]]
        for sibling in lists.children[first_sibling : first_sibling + lists.sibling_index[node]]:
            rank = child_table.rank[sibling]
            joined = find_child(child_table, node, rank)
            is_on_border = joined == NO_NODE or count[joined] < threshold
            stop = links.subset_offsets[node + 1] if is_on_border else 0
            for member in range(links.subset_offsets[node], stop):
                subset = find_child(child_table, table[member, SUBSET], rank)
                is_on_border &= subset != NO_NODE and count[subset] >= threshold
            if is_on_border and leaf_count < len(leaves):
                leaves[leaf_count, _LEAF_PARENT], leaves[leaf_count, _LEAF_RANK] = node, rank
            leaf_count += is_on_border
    return leaf_count
