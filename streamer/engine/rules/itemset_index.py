"""An itemset tree with its item labels, child lookup and subset links, each built lazily."""

import hashlib
from collections.abc import Iterable
from functools import cached_property, lru_cache
from itertools import pairwise

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamer.engine.counting.itemset_tree import EMPTY_SET, ItemsetTree
from streamer.engine.counting.ranked_baskets import get_ranks_by_code
from streamer.engine.rules.subset_links import (
    NO_NODE,
    ChildTable,
    SubsetLinks,
    build_child_table,
    build_subset_links,
    find_node_by_ranks,
)
from streamer.engine.runtime.arrays import (
    Array,
    BoolArray,
    Int32Array,
    Int32Matrix,
    Int64Array,
    UInt8Array,
    UInt64Array,
    UInt64Matrix,
    join_byte_strings,
)
from streamer.engine.runtime.intrinsics import hash_word
from streamer.engine.runtime.jit import kernel, uint64
from streamer.engine.window.vocabulary import Vocabulary
from streamer.model.events import Item

ITEMSET, ANTECEDENT, CONSEQUENT, NODE_COLUMNS = range(4)  # The columns of `rule_nodes`; its width.
LOW_WORD, HIGH_WORD, KEY_WORDS = range(3)  # The columns of an array of 128-bit keys; its width.


class ItemLabels:
    """The label, text, sort order and hash of each rank. Trees with equal `codes` share one."""

    def __init__(self, vocabulary: Vocabulary, codes: Int32Array) -> None:
        self.vocabulary, self.codes = vocabulary, codes

    @cached_property
    def labels(self) -> NDArray[np.object_]:
        return np.array(list(map(self.vocabulary.labels.__getitem__, self.codes.tolist())), object)

    @cached_property
    def texts(self) -> NDArray[np.object_]:
        return np.array(list(map(str, self.labels)), object)

    @cached_property
    def json_strings(self) -> tuple[Int64Array, UInt8Array]:
        """By rank: the label as JSON, as a ragged array."""
        return join_byte_strings(self._json_labels.tolist())

    @cached_property
    def _json_labels(self) -> NDArray[np.object_]:
        return np.array(list(map(msgspec.json.encode, self.labels)), object)

    @cached_property
    def text_order(self) -> Int32Array:
        """By rank: the item's index when items are sorted by text."""
        order = np.empty(len(self.codes), np.int32)
        order[self._sorted_ranks] = np.arange(len(order))
        return order

    @cached_property
    def _sorted_ranks(self) -> Int32Array:
        texts = self.texts.tolist()
        return np.array(sorted(range(len(texts)), key=texts.__getitem__), np.int32)

    @cached_property
    def keys(self) -> UInt64Array:
        """By rank: the 128-bit hash of the item's text."""
        words = np.frombuffer(b"".join(map(_hash_item, self.texts)), "<u8")
        return words.astype(np.uint64).reshape(-1, KEY_WORDS)

    @cached_property
    def _full_mask(self) -> BoolArray:
        return np.ones(len(self.codes), np.bool_)

    @cached_property
    def _rank_by_code(self) -> Int32Array:
        """An array, because it is cheaper than a dict to rebuild for each newly frequent item."""
        return get_ranks_by_code(self.codes, int(self.codes.max(initial=0)) + 1)

    def extend_labels(self, codes: Int32Array) -> ItemLabels:
        """Return the labels of `codes`, which starts with `self.codes`, reusing cached arrays."""
        extended = ItemLabels(self.vocabulary, codes)
        new = ItemLabels(self.vocabulary, codes[len(self.codes) :])
        for name in ("labels", "texts", "keys", "_json_labels"):
            if name in vars(self):
                setattr(extended, name, np.concatenate([getattr(self, name), getattr(new, name)]))
        if "_sorted_ranks" in vars(self):
            ranks, new_ranks = self._sorted_ranks, new._sorted_ranks
            indexes = self.texts.searchsorted(new.texts[new_ranks], sorter=ranks)
            extended._sorted_ranks = np.insert(ranks, indexes, new_ranks + len(self.codes))
        return extended

    def get_ranks(self, codes: Iterable[int]) -> list[int]:
        """Return the ranks of `codes`, descending, with NO_NODE for each code that has none."""
        ranks, size = self._rank_by_code.data, len(self._rank_by_code)
        return sorted([ranks[code] if 0 <= code < size else NO_NODE for code in codes])[::-1]

    def get_item_mask(self, items: Iterable[Item] | None) -> BoolArray:
        """Return a mask by rank that selects `items`, or every item if `items` is None."""
        if items is None:
            return self._full_mask
        mask = np.zeros(len(self.codes), np.bool_)
        ranks = self.get_ranks(self.vocabulary.find_codes(items))
        mask[[rank for rank in ranks if rank != NO_NODE]] = True
        return mask


@lru_cache(maxsize=2**16)
def _hash_item(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()


class ItemsetIndex:
    def __init__(self, tree: ItemsetTree, item_labels: ItemLabels) -> None:
        self.tree, self.item_labels = tree, item_labels

    @classmethod
    def from_tree(cls, tree: ItemsetTree, vocabulary: Vocabulary) -> ItemsetIndex:
        return cls(tree, ItemLabels(vocabulary, tree.codes))

    @cached_property
    def child_table(self) -> ChildTable:
        return build_child_table(self.tree)

    @cached_property
    def subset_links(self) -> SubsetLinks:
        return build_subset_links(self.child_table)

    def extend_index(self, tree: ItemsetTree) -> ItemsetIndex:
        """Return the index of `tree`, whose first nodes must be those of `self.tree`."""
        extended = ItemsetIndex(tree, self.item_labels)
        if len(tree) == len(self.tree):
            extended.child_table, extended.subset_links = self.child_table, self.subset_links
            return extended
        if len(tree.codes) > len(self.tree.codes):
            extended.item_labels = self.item_labels.extend_labels(tree.codes)
        children = extended.child_table = build_child_table(tree, self.child_table)
        extended.subset_links = build_subset_links(children, self.subset_links, len(self.tree))
        return extended

    def find_node(self, codes: Iterable[int]) -> int:
        """Return the node of the itemset with these item `codes`, or NO_NODE."""
        ranks = self.item_labels.get_ranks(codes)
        if NO_NODE in ranks:
            return NO_NODE
        return find_node_by_ranks(self.child_table, np.array(ranks, np.int32))

    def decode_itemsets(self, nodes: Array) -> tuple[Int64Array, Int32Array]:
        """Return the ranks of each of `nodes` as CSR (offsets, ranks), sorted by item text."""
        tree, nodes = self.tree, np.ascontiguousarray(nodes, np.int32)
        offsets = np.empty(len(nodes) + 1, np.int64)
        ranks = np.empty(_fill_offsets(tree.parent, nodes, offsets), np.int32)
        _fill_ranks(tree.parent, tree.rank, self.item_labels.text_order, nodes, offsets, ranks)
        return offsets, ranks

    def get_items(self, nodes: Array) -> list[tuple[Item, ...]]:
        offsets, ranks = self.decode_itemsets(nodes)
        items = tuple(self.item_labels.labels[ranks].tolist())
        return [items[start:stop] for start, stop in pairwise(offsets.tolist())]

    def compute_rule_keys(self, rule_nodes: Int32Array) -> UInt64Array:
        """Return each rule's 128-bit key, which depends only on the text of its items.

        The hash is part of the stored format and of rule ids, so it must not change.
        """
        keys = np.empty((len(rule_nodes), KEY_WORDS), np.uint64)
        _hash_rules(self.tree.parent, self.tree.rank, self.item_labels.keys, rule_nodes, keys)
        return keys


@kernel
def _fill_offsets(parent: Int32Array, nodes: Int32Array, offsets: Int64Array) -> int:
    """Write the cumulative itemset lengths of `nodes` to `offsets`, and return the total."""
    offsets[0] = total = 0
    for row, node in enumerate(nodes):
        while node != EMPTY_SET:
            total, node = total + 1, parent[uint64(node)]
        offsets[row + 1] = total
    return total


@kernel
def _fill_ranks(
    parent: Int32Array, rank: Int32Array, order: Int32Array, nodes: Int32Array, offsets: Int64Array,
    ranks: Int32Array,
) -> None:  # fmt: skip
    """Write each node's ranks to its row of `ranks`, insertion-sorted by `order[rank]`."""
    for row, node in enumerate(nodes):
        for end in range(offsets[row], offsets[row + 1]):
            index = end
            while index > offsets[row] and order[ranks[index - 1]] > order[rank[node]]:
                ranks[index] = ranks[index - 1]
                index -= 1
            ranks[index], node = rank[node], parent[node]


@kernel
def _hash_rules(
    parent: Int32Array, rank: Int32Array, item_keys: UInt64Matrix, rule_nodes: Int32Matrix,
    keys: UInt64Matrix,
) -> None:  # fmt: skip
    """Fill `keys`. Item keys are summed per side, so a key does not depend on rank order."""
    for rule in range(len(rule_nodes)):
        low = high = uint64(0)
        for column in range(ANTECEDENT, CONSEQUENT + 1):
            node = rule_nodes[rule, column]
            while node != EMPTY_SET:
                low += item_keys[uint64(rank[uint64(node)]), LOW_WORD]
                high += item_keys[uint64(rank[uint64(node)]), HIGH_WORD]
                node = parent[uint64(node)]
            low, high = hash_word(low), hash_word(high)
        keys[rule, LOW_WORD], keys[rule, HIGH_WORD] = low, high
