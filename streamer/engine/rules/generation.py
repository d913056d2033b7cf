"""Generates the rules that meet `min_confidence`.

For each itemset, a depth-first search moves one item at a time from the antecedent to the
consequent (ap-genrules, Agrawal and Srikant, 1994). A smaller antecedent cannot raise the
confidence, so the search prunes at the first invalid rule and never enumerates all subsets.
"""

from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from streamer.engine.counting.itemset_tree import EMPTY_SET, ItemsetTree
from streamer.engine.mining.context import BudgetOverflowError
from streamer.engine.rules.itemset_index import (
    ANTECEDENT,
    CONSEQUENT,
    ITEMSET,
    NODE_COLUMNS,
    ItemsetIndex,
)
from streamer.engine.rules.subset_links import (
    RANK,
    SUBSET,
    ChildTable,
    SubsetLinks,
    find_child,
)
from streamer.engine.runtime.arrays import (
    MAX_INT32,
    BoolArray,
    Int32Array,
    Int32Matrix,
    ensure_capacity,
)
from streamer.engine.runtime.intrinsics import allocate_on_stack
from streamer.engine.runtime.jit import inline_kernel, kernel, monomorphic_kernel, uint64
from streamer.settings.mining_settings import RuleSettings

_MAX_SHIFT = 31  # Keeps a sum of 2**depth over all nodes within int64.
MAX_DEPTH = 64
_NODE, _NEXT_INDEX, _CONSEQUENT, _FRAME_WORDS = range(4)  # The words of a frame of the stack.
_STACK_WORDS = MAX_DEPTH * _FRAME_WORDS
_NO_COUNTS = np.empty(0, np.int32)


class RuleThresholds(NamedTuple):
    """Itemset counts by node, the minimum count, and the minimum confidence as a fraction."""

    counts: Int32Array
    min_count: int
    numerator: int
    denominator: int


class RuleShape(NamedTuple):
    """The settings that restrict the sides of a rule."""

    disallowed_counts: Int32Array  # By node: the items not in `antecedents`. Empty if it is unset.
    consequent_mask: BoolArray  # By rank.
    max_consequent: int


def make_rule_shape(index: ItemsetIndex, settings: RuleSettings) -> RuleShape:
    labels, disallowed_counts = index.item_labels, _NO_COUNTS
    if settings.antecedents is not None:
        is_disallowed = ~labels.get_item_mask(settings.antecedents)
        disallowed_counts = index.tree.count_masked_items(is_disallowed)
    max_consequent = min(settings.max_consequent or MAX_DEPTH, MAX_DEPTH)
    return RuleShape(disallowed_counts, labels.get_item_mask(settings.consequents), max_consequent)


def make_rule_thresholds(
    counts: Int32Array, min_count: int, settings: RuleSettings
) -> RuleThresholds:
    confidence = round_up_ratio(*settings.min_confidence.as_integer_ratio())
    return RuleThresholds(counts, min_count, *confidence)


@lru_cache(maxsize=64)
def round_up_ratio(numerator: int, denominator: int) -> tuple[int, int]:
    """Return the smallest ratio of two int32 counts that is at least `numerator / denominator`.

    Cross-multiplying counts with the result cannot overflow int64.
    """
    nearest = Fraction(numerator, denominator).limit_denominator(MAX_INT32)
    p, q = nearest.as_integer_ratio()
    if nearest >= Fraction(numerator, denominator):
        return p, q
    # The successor of p / q in the Farey sequence satisfies next_p * q - p * next_q = 1.
    next_q = MAX_INT32 - (MAX_INT32 + pow(p, -1, q)) % q
    return (1 + p * next_q) // q, next_q


def generate_rules(
    index: ItemsetIndex, thresholds: RuleThresholds, settings: RuleSettings
) -> Int32Array:
    """Return the `rule_nodes` of the rules that meet `thresholds`.

    Raises BudgetOverflowError if there are more than `settings.max_rules`.
    """
    check_rule_budget(index.tree, thresholds, settings)
    itemsets = np.flatnonzero(thresholds.counts >= thresholds.min_count).astype(np.int32)
    previous, shape = RuleThresholds(_NO_COUNTS, 0, 0, 1), make_rule_shape(index, settings)
    return generate_new_rules(index, itemsets, thresholds, previous, shape, settings.max_rules)


def generate_new_rules(
    index: ItemsetIndex,
    itemsets: Int32Array,
    thresholds: RuleThresholds,
    previous: RuleThresholds,
    shape: RuleShape,
    max_rules: int,
) -> Int32Array:
    """Return the rules of the nodes `itemsets` that meet `thresholds` and did not meet `previous`.

    Raises BudgetOverflowError if there are more than `max_rules`.
    """
    nodes = np.empty((min(4 * itemsets.size, max_rules) + 64, NODE_COLUMNS), np.int32)
    position = rule_count = 0
    while True:
        position, rule_count = _search_rules(
            index.child_table, index.subset_links, thresholds, previous, shape, itemsets, position,
            nodes, rule_count,
        )  # fmt: skip
        is_finished = position == itemsets.size
        if (rule_count if is_finished else len(nodes)) > max_rules:
            longest_itemset = index.tree.get_longest_itemset(thresholds.min_count)
            raise BudgetOverflowError("max_rules", longest_itemset)
        if is_finished:
            return nodes[:rule_count]
        nodes = ensure_capacity(nodes, min(4 * len(nodes), max_rules + 1))


def check_rule_budget(
    tree: ItemsetTree, thresholds: RuleThresholds, settings: RuleSettings
) -> None:
    """Raise BudgetOverflowError if a lower bound on the rule count exceeds `settings.max_rules`.

    Builds no subset links, which for long itemsets take over ten times the memory of `tree`.
    """
    if settings.antecedents is not None or settings.consequents is not None:
        return
    max_consequent = min(settings.max_consequent or _MAX_SHIFT, _MAX_SHIFT)
    if _count_implied_rules(tree.parent, thresholds, max_consequent) > settings.max_rules:
        raise BudgetOverflowError("max_rules", tree.get_longest_itemset(thresholds.min_count))


@kernel
def _count_implied_rules(parent: Int32Array, thresholds: RuleThresholds, max_depth: int) -> int:
    """Return a lower bound on the number of rules with at most `max_depth` consequent items.

    If an itemset has a valid rule from its ancestor `depth` levels up, it also has one from each
    of the 2**depth - 1 antecedents that contain that ancestor.
    """
    rule_count = 0
    for itemset in range(1, len(parent)):
        depth, node = 0, parent[itemset]
        while node != EMPTY_SET and depth < max_depth and is_valid_rule(thresholds, itemset, node):
            depth, node = depth + 1, parent[uint64(node)]
        rule_count += (1 << depth) - 1
    return rule_count


@inline_kernel
def is_confident(thresholds: RuleThresholds, count: int, antecedent_count: int) -> bool:
    return count * thresholds.denominator >= thresholds.numerator * antecedent_count


@inline_kernel
def is_valid_rule(thresholds: RuleThresholds, itemset: int, antecedent: int) -> bool:
    count, antecedent_count = (
        thresholds.counts[uint64(itemset)],
        thresholds.counts[uint64(antecedent)],
    )
    return bool((count >= thresholds.min_count) & is_confident(thresholds, count, antecedent_count))


@inline_kernel
def was_valid_rule(previous: RuleThresholds, itemset: int, antecedent: int) -> bool:
    """Like `is_valid_rule`, for nodes that may be newer than `previous`."""
    is_known = max(itemset, antecedent) < len(previous.counts)
    return is_known and is_valid_rule(previous, itemset, antecedent)


@monomorphic_kernel
def _search_rules(
    children: ChildTable, links: SubsetLinks, thresholds: RuleThresholds, previous: RuleThresholds,
    shape: RuleShape, itemsets: Int32Array, start: int, nodes: Int32Matrix, rule_count: int,
) -> tuple[int, int]:  # fmt: skip
    """Append the new rules of `itemsets[start:]` to `nodes`, from row `rule_count`.

    Returns the `start` and `rule_count` to resume from. If `nodes` fills up, they exclude the
    incomplete itemset. A node's links are in descending rank, and items join a consequent in that
    order, so each consequent is visited once.
    """
    stack, disallowed = allocate_on_stack(_STACK_WORDS, np.int64), shape.disallowed_counts
    for position in range(start, len(itemsets)):
        itemset, first_row = itemsets[position] + 0, rule_count  # Adding 0 widens it to int64.
        node, index, consequent, frame = itemset, 0, EMPTY_SET, 0
        while True:
            length = links.length[uint64(node)]
            if index >= length or length == 1:
                if frame == 0:
                    break
                frame -= _FRAME_WORDS
                node, index = stack[frame + _NODE], stack[frame + _NEXT_INDEX]
                consequent = stack[frame + _CONSEQUENT]
                continue
            link = uint64(links.subset_offsets[uint64(node)] + index)
            antecedent, rank = links.table[link, SUBSET], links.table[link, RANK]
            # The later links would keep this item in the antecedent.
            is_disallowed = len(disallowed) and disallowed[antecedent] < disallowed[node]
            next_index = length if is_disallowed else index + 1
            if shape.consequent_mask[uint64(rank)] and is_valid_rule(
                thresholds, itemset, antecedent
            ):
                is_allowed = not (len(disallowed) and disallowed[antecedent])
                child = find_child(children, consequent, rank)
                if is_allowed and not was_valid_rule(previous, itemset, antecedent):
                    if rule_count == len(nodes):
                        return position, first_row
                    nodes[rule_count, ITEMSET], nodes[rule_count, ANTECEDENT] = itemset, antecedent
                    nodes[rule_count, CONSEQUENT] = child
                    rule_count += 1
                if frame + _FRAME_WORDS < shape.max_consequent * _FRAME_WORDS:
                    stack[frame + _NODE], stack[frame + _NEXT_INDEX] = node, next_index
                    stack[frame + _CONSEQUENT] = consequent
                    node, consequent, frame, next_index = (
                        antecedent,
                        child,
                        frame + _FRAME_WORDS,
                        index,
                    )
            index = next_index
    return len(itemsets), rule_count
