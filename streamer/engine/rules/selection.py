"""Filters valid rules by lift, interest and significance, then by redundancy, then by length."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from streamer.engine.rules.diff import BASKET_COUNT_COLUMN, COUNT_COLUMNS
from streamer.engine.rules.fisher import compute_p_value
from streamer.engine.rules.itemset_index import (
    ANTECEDENT,
    CONSEQUENT,
    ITEMSET,
    NODE_COLUMNS,
    ItemsetIndex,
)
from streamer.engine.rules.measures import compute_measure
from streamer.engine.rules.subset_links import RANK, SUBSET, SubsetLinks
from streamer.engine.runtime.arrays import (
    BoolArray,
    Int32Array,
    Int32Matrix,
    Int64Array,
    group_indexes_by_key,
)
from streamer.engine.runtime.jit import kernel
from streamer.settings.mining_settings import RuleSettings


def has_rule_filters(settings: RuleSettings) -> bool:
    bounds = settings.min_lift, settings.min_interest, settings.max_p_value, settings.min_length
    is_pruned = settings.prune_redundant or settings.prune_insignificant
    return is_pruned or bounds.count(None) < len(bounds)


def get_rule_counts(index: ItemsetIndex, rule_nodes: Int32Array) -> Int32Array:
    """Return each rule's current (z, a, c, n)."""
    counts = np.empty((len(rule_nodes), COUNT_COLUMNS), np.int32)
    counts[:, :NODE_COLUMNS] = index.tree.count.take(rule_nodes)
    counts[:, BASKET_COUNT_COLUMN] = index.tree.basket_count
    return counts


def get_selection_mask(
    index: ItemsetIndex, rule_nodes: Int32Array, counts: Int32Array, settings: RuleSettings
) -> BoolArray:
    """Return a mask by rule of those that pass the filters in `settings`."""
    z, a, c, n = counts.T.astype(np.int64, order="C")
    mask = np.ones(len(rule_nodes), np.bool_)
    if settings.min_lift is not None:
        mask &= is_ratio_at_least(z * n, a * c, settings.min_lift)
    if settings.min_interest is not None:
        mask &= is_ratio_at_least(np.abs(z * n - a * c), a * n, settings.min_interest)
    # The margin covers rounding error in the tail sum, so a p-value equal to the bound passes.
    bound = float(settings.significance_level) * (1 + 1e-11)
    if settings.max_p_value is not None:
        mask[mask] = compute_measure("p_value", z[mask], a[mask], c[mask], n[mask]) <= bound
    if settings.prune_insignificant:
        _clear_insignificant_rules(index.subset_links, index.tree.count, rule_nodes, bound, mask)
    if settings.prune_redundant:
        mask[mask] = ~_get_redundant_mask(index, rule_nodes[mask], z[mask], a[mask])
    if settings.min_length is not None:  # Last, so that a short rule makes a longer one redundant.
        mask &= index.tree.length[rule_nodes[:, ITEMSET]] >= settings.min_length
    return mask


@kernel
def _clear_insignificant_rules(
    links: SubsetLinks, counts: Int32Array, rule_nodes: Int32Matrix, bound: float, mask: BoolArray
) -> None:
    """Clear `mask[rule]` unless every antecedent item has a p-value of at most `bound`.

    An item is tested against the consequent in the baskets that contain the rest of the antecedent.
    """
    table, offsets = links.table, links.subset_offsets
    for rule in range(len(rule_nodes)):
        itemset, antecedent = rule_nodes[rule, ITEMSET], rule_nodes[rule, ANTECEDENT]
        z, a = np.float64(counts[itemset]), np.float64(counts[antecedent])
        for link in range(offsets[antecedent], offsets[antecedent + 1]):
            if not mask[rule]:
                break
            itemset_link = offsets[itemset]
            while table[itemset_link, RANK] != table[link, RANK]:
                itemset_link += 1
            c = np.float64(counts[table[itemset_link, SUBSET]])
            n = np.float64(counts[table[link, SUBSET]])
            # A count of at most its expectation has a p-value of at least one half.
            is_possible = z * n > a * c or bound >= 0.5
            mask[rule] = is_possible and compute_p_value(z, a, c, n) <= bound


def is_ratio_at_least(numerator: Int64Array, denominator: Int64Array, bound: Fraction) -> BoolArray:
    """Return `numerator / denominator >= bound` exactly: near ties use arbitrary precision."""
    ratio = numerator / denominator
    mask: BoolArray = ratio >= float(bound)
    ties = np.flatnonzero(np.abs(ratio - float(bound)) <= 1e-12 * float(bound))
    scaled = numerator[ties].astype(object) * bound.denominator
    mask[ties] = scaled >= denominator[ties].astype(object) * bound.numerator
    return mask


class _ConfidenceMemo(NamedTuple):
    """State by antecedent node. Entries are stamped with a consequent, so none needs clearing."""

    rule_stamp: Int64Array  # The consequent for which `rule` is set.
    rule: Int64Array
    max_stamp: Int64Array  # The consequent for which `z` and `a` are set.
    z: Int64Array  # z / a is the maximum confidence of a rule from the node or any of its subsets.
    a: Int64Array


def _get_redundant_mask(
    index: ItemsetIndex, rule_nodes: Int32Array, z: Int64Array, a: Int64Array
) -> BoolArray:
    """As in arules, a rule is redundant if a rule with the same consequent and a proper subset of
    its antecedent has at least its confidence."""
    offsets, order = group_indexes_by_key(rule_nodes[:, CONSEQUENT], len(index.tree))
    memo = _ConfidenceMemo(*np.zeros((len(_ConfidenceMemo._fields), len(index.tree)), np.int64))
    mask, stack = np.zeros(len(rule_nodes), np.bool_), np.empty(64, np.int64)
    _mark_redundant_rules(index.subset_links, rule_nodes, z, a, offsets, order, memo, stack, mask)
    return mask


@kernel
def _mark_redundant_rules(
    links: SubsetLinks, rule_nodes: Int32Matrix, z: Int64Array, a: Int64Array, offsets: Int64Array,
    order: Int32Array, memo: _ConfidenceMemo, stack: Int64Array, mask: BoolArray,
) -> None:  # fmt: skip
    """Set `mask[rule]` for each redundant rule. `offsets` and `order` group rules by consequent;
    `memo`, initially zero, and `stack` are scratch space."""
    for consequent in range(1, len(offsets) - 1):
        rules = order[offsets[consequent] : offsets[consequent + 1]]
        for rule in rules:
            node = rule_nodes[rule, ANTECEDENT]
            memo.rule_stamp[node], memo.rule[node] = consequent, rule
        for rule in rules:
            stack[0], depth = rule_nodes[rule, ANTECEDENT], 0
            while depth >= 0:  # Post-order over subsets; each node completes once per consequent.
                node, best_z, best_a, has_pending_subset = stack[depth], -1, 1, False
                for link in range(links.subset_offsets[node], links.subset_offsets[node + 1]):
                    subset = links.table[link, SUBSET]
                    if memo.max_stamp[subset] != consequent:
                        stack[depth + 1], has_pending_subset = subset, True
                        break
                    if memo.z[subset] * best_a > best_z * memo.a[subset]:
                        best_z, best_a = memo.z[subset], memo.a[subset]
                if has_pending_subset:
                    depth += 1
                    continue
                if memo.rule_stamp[node] == consequent:
                    node_rule = memo.rule[node]
                    mask[node_rule] = best_z * a[node_rule] >= z[node_rule] * best_a
                    if not mask[node_rule]:
                        best_z, best_a = z[node_rule], a[node_rule]
                memo.max_stamp[node], memo.z[node], memo.a[node] = consequent, best_z, best_a
                depth -= 1
