"""Recommends items from the engine's mined rules.

`get_sort_key` defines the order of items. Kernels only select the best rule for each item.
"""

import heapq
from typing import Any, NamedTuple

import numpy as np

from streamer.engine.counting.itemset_tree import EMPTY_SET
from streamer.engine.results.rule_list import Rules
from streamer.engine.rules.itemset_index import ANTECEDENT, CONSEQUENT, ITEMSET
from streamer.engine.rules.subset_links import NO_NODE, ChildTable, find_child
from streamer.engine.runtime.arrays import (
    BoolArray,
    Int32Array,
    Int32Matrix,
    Int64Array,
    Int64Matrix,
    group_indexes_by_key,
)
from streamer.engine.runtime.jit import inline_kernel, kernel
from streamer.model.recommendation import ItemFilter, Recommendation, get_sort_key

# Columns of a candidate. _ITEM indexes the item labels; _ID identifies the row to the caller.
_ID, _ITEM, _COUNT, _ANTECEDENT_COUNT, _CONSEQUENT_COUNT = range(5)
_NODE, _CART_INDEX = range(2)  # Columns of the traversal stack.


class _AntecedentIndex(NamedTuple):
    rule_nodes: Int32Matrix
    counts: Int32Array  # By node.
    has_children: BoolArray  # By node.
    rule_offsets: Int64Array  # By antecedent node: where its rules start in `rule_indexes`.
    rule_indexes: Int32Array


class Recommender:
    def __init__(self, rules: Rules) -> None:
        self._rules, self._itemset_index = rules, rules.itemset_index
        tree = rules.itemset_index.tree
        has_children = np.zeros(len(tree), np.bool_)
        has_children[tree.parent] = True
        self._index = _AntecedentIndex(
            rules.rule_nodes,
            tree.count,
            has_children,
            *group_indexes_by_key(rules.rule_nodes[:, ANTECEDENT], len(tree)),
        )

    def recommend_items(
        self, cart: list[int], k: int, is_allowed: ItemFilter
    ) -> list[Recommendation]:
        """Return the `k` best recommendations. `cart` has item codes, `not:` items included."""
        item_labels, tree = self._itemset_index.item_labels, self._itemset_index.tree
        ranks = [rank for rank in item_labels.get_ranks(cart) if rank != NO_NODE]
        row_by_rank = np.zeros(len(item_labels.codes), np.int32)
        best_rules, stack = np.empty((len(row_by_rank), 5), np.int64), np.empty((64, 2), np.int64)
        row_count = _find_best_rules(
            self._itemset_index.child_table, self._index, item_labels.codes,
            len(item_labels.vocabulary.absent), np.array(ranks, np.int32), row_by_rank, best_rules,
            stack,
        )  # fmt: skip
        indexes = _select_candidates(
            best_rules[:row_count], item_labels.texts, tree.basket_count, k, is_allowed
        )
        rules = self._rules.select_rules(indexes) if indexes else ()
        return [Recommendation(rule.consequent[0], rule) for rule in rules]


def _select_candidates(
    candidates: Int64Array, texts: Any, basket_count: int, k: int, is_allowed: ItemFilter
) -> list[int]:
    """Return the _ID of the first `k` allowed rows of `candidates` in recommendation order."""
    keys = [
        (get_sort_key(count, antecedent_count, item_count, basket_count, texts[item]), row_id)
        for row_id, item, count, antecedent_count, item_count in candidates.tolist()
        if is_allowed(texts[item])
    ]
    return [row_id for _, row_id in heapq.nsmallest(k, keys)]


@inline_kernel
def _is_better_rule(count: Any, total: Any, best_count: Any, best_total: Any) -> bool:
    """Compare rules with one consequent as `select_recommendations` does: confidence, then count.

    `total` is the antecedent count. Lift is proportional to confidence for a fixed consequent.
    A count of 0 with a total of 1 loses to every rule.
    """
    margin = count * best_total - best_count * total
    return margin > 0 or (margin == 0 and count > best_count)  # type: ignore[no-any-return]


@kernel
def _find_best_rules(
    child_table: ChildTable, index: _AntecedentIndex, codes: Int32Array, absent_count: int,
    cart: Int32Array, row_by_rank: Int32Array, best_rules: Int64Matrix, stack: Int64Matrix,
) -> int:  # fmt: skip
    """Write each item's best rule from a subset of `cart` to `best_rules`; return the row count.

    `cart` has distinct ranks. `row_by_rank` must be zeroed; it receives each item's row plus 1, or
    NO_NODE for a cart item. `stack` is scratch space. Codes below `absent_count` are `not:`
    items, which are never recommended.
    """
    rule_nodes, counts, basket_count = index.rule_nodes, index.counts, index.counts[EMPTY_SET]
    for rank in cart:
        row_by_rank[rank] = NO_NODE
    row_count = depth = cart_index = 0
    node = EMPTY_SET
    while cart_index < len(cart) or depth:
        if cart_index == len(cart):
            depth -= 1
            node, cart_index = stack[depth, _NODE], stack[depth, _CART_INDEX]
            continue
        antecedent = find_child(child_table, node, cart[cart_index])
        cart_index += 1
        if antecedent == NO_NODE:
            continue
        stack[depth, _NODE], stack[depth, _CART_INDEX] = node, cart_index
        node, depth = antecedent, depth + 1
        if not index.has_children[node]:
            cart_index = len(cart)  # No lookup of the remaining items could succeed.
        for rule in index.rule_indexes[index.rule_offsets[node] : index.rule_offsets[node + 1]]:
            consequent = rule_nodes[rule, CONSEQUENT]
            rank, count = child_table.rank[consequent], counts[rule_nodes[rule, ITEMSET]]
            antecedent_count, item_count = counts[node], counts[consequent]
            if child_table.parent[consequent] != EMPTY_SET or row_by_rank[rank] == NO_NODE:
                continue
            if codes[rank] < absent_count or count * basket_count <= antecedent_count * item_count:
                continue
            if row_by_rank[rank] == 0:
                best_rules[row_count, _COUNT], best_rules[row_count, _ANTECEDENT_COUNT] = 0, 1
                row_count += 1
                row_by_rank[rank] = row_count
            best = best_rules[row_by_rank[rank] - 1]
            if _is_better_rule(count, antecedent_count, best[_COUNT], best[_ANTECEDENT_COUNT]):
                best[_ID], best[_ITEM], best[_COUNT] = rule, rank, count
                best[_ANTECEDENT_COUNT], best[_CONSEQUENT_COUNT] = antecedent_count, item_count
    return row_count
