"""Finds the rules that were added, changed or removed since they were last published."""

from typing import NamedTuple

import numpy as np

from streamer.engine.counting.itemset_tree import EMPTY_SET
from streamer.engine.rules.generation import RuleThresholds, is_valid_rule
from streamer.engine.rules.itemset_index import ANTECEDENT, CONSEQUENT, ITEMSET, NODE_COLUMNS
from streamer.engine.runtime.arrays import (
    BoolArray,
    Int32Array,
    Int32Matrix,
    Int64Array,
    UInt8Array,
)
from streamer.engine.runtime.intrinsics import allocate_on_stack
from streamer.engine.runtime.jit import inline_kernel, kernel, monomorphic_kernel, uint64

ADDED, CHANGED, REMOVED, _UNCHANGED = range(4)
_VALID, _PUBLISHED, _SELECTED, _LISTED = 1, 2, 4, 8  # The bits of a rule's flags.
_CHANGE_TYPES = np.array([_UNCHANGED, REMOVED, ADDED, CHANGED])  # By _PUBLISHED and _SELECTED.
BASKET_COUNT_COLUMN, COUNT_COLUMNS = NODE_COLUMNS, NODE_COLUMNS + 1
TABLE_COLUMNS = NODE_COLUMNS + COUNT_COLUMNS
SELECT_ALL = np.empty(0, np.bool_)  # Equivalent to an all-true mask of any length.
_BLOCK_RULES = 256
_CURSOR_COUNT = _UNCHANGED + 2


class RuleArrays(NamedTuple):
    """The valid rules. Every array has the same capacity."""

    # By column, then rule: the `rule_nodes`, then the last published counts. The published basket
    # count is 0 if the rule is not published.
    columns: Int32Matrix
    flags: UInt8Array  # All 0 between batches.
    listed_rules: Int32Array  # The rules that changed or are invalid.


class RuleCriteria(NamedTuple):
    thresholds: RuleThresholds
    selected: BoolArray  # By rule: whether it passes the filters. May be SELECT_ALL.
    tolerance: tuple[float, float]  # A numerator and a denominator.


class RuleIndex(NamedTuple):
    """The rules by node, for a table that was sorted by consequent.

    A rule that has been appended or moved since then is in `moved_rules` instead.
    """

    consequent_offsets: Int64Array
    antecedent_offsets: Int64Array
    rules_by_antecedent: Int32Array
    moved_rules: Int32Array


class TouchedNodes(NamedTuple):
    touches: UInt8Array  # By node.
    nodes: Int32Array  # Those whose `touches` is not 0, ascending.
    old_counts: Int32Array  # By node, before the batch.


class RuleChanges(NamedTuple):
    """Rules with their new counts, grouped by change type: ADDED, CHANGED, then REMOVED."""

    rule_nodes: Int32Matrix
    counts: Int32Array
    offsets: tuple[int, int, int, int]

    def get_rules(self, change_type: int) -> tuple[Int32Array, Int32Array]:
        start, stop = self.offsets[change_type : change_type + 2]
        return self.rule_nodes[start:stop], self.counts[start:stop]


@kernel
def mark_valid_rules(thresholds: RuleThresholds, columns: Int32Matrix, mask: BoolArray) -> None:
    for rule in range(len(mask)):
        mask[rule] = is_valid_rule(thresholds, columns[ITEMSET, rule], columns[ANTECEDENT, rule])


@inline_kernel
def _exceeds_tolerance(new: float, old: float, numerator: float, denominator: float) -> bool:
    return abs(new - old) * denominator > old * numerator


@inline_kernel
def _has_changed(
    columns: Int32Matrix, rule: int, counts: Int32Array, tolerance: tuple[float, float]
) -> bool:
    """Return whether support, confidence or lift differs from its published value by more than the
    relative `tolerance`. At tolerance 0, any changed count does.

    Ratios are cross-multiplied, so that equal ratios compare equal in floating point.
    """
    (numerator, denominator), n = tolerance, counts[EMPTY_SET] * 1.0
    z = counts[uint64(columns[ITEMSET, rule])] * 1.0
    a = counts[uint64(columns[ANTECEDENT, rule])] * 1.0
    c = counts[uint64(columns[CONSEQUENT, rule])] * 1.0
    z0, a0 = columns[NODE_COLUMNS + ITEMSET, rule], columns[NODE_COLUMNS + ANTECEDENT, rule]
    c0 = columns[NODE_COLUMNS + CONSEQUENT, rule]
    n0 = columns[NODE_COLUMNS + BASKET_COUNT_COLUMN, rule]
    return bool(
        (numerator == 0) & ((z != z0) | (a != a0) | (c != c0) | (n != n0))
        | _exceeds_tolerance(z * n0, z0 * n, numerator, denominator)
        | _exceeds_tolerance(z * a0, z0 * a, numerator, denominator)
        | _exceeds_tolerance((z * a0) * (n * c0), (z0 * a) * (n0 * c), numerator, denominator)
    )


@inline_kernel
def _get_flags(columns: Int32Matrix, criteria: RuleCriteria, rule: int) -> int:
    thresholds, selected, tolerance = criteria
    is_valid = is_valid_rule(thresholds, columns[ITEMSET, rule], columns[ANTECEDENT, rule])
    is_published = columns[NODE_COLUMNS + BASKET_COUNT_COLUMN, rule] != 0
    is_selected = is_valid & (selected[rule] if len(selected) else True)
    differs = _has_changed(columns, rule, thresholds.counts, tolerance)
    is_listed = (is_selected != is_published) | (is_selected & differs) | (not is_valid)
    flags: int = is_selected * _SELECTED + is_published * _PUBLISHED + is_valid * _VALID
    return (flags + _LISTED) * is_listed  # type: ignore[no-any-return]


@kernel
def list_changed_rules(
    rules: RuleArrays, criteria: RuleCriteria, start: int, stop: int, listed_count: int
) -> int:
    """Append the changed and invalid rules in `[start, stop)` to `rules.listed_rules`.

    Sets their flags, skips those that are already listed, and returns the new `listed_count`. The
    first loop vectorizes, and the second is branchless because the outcome is unpredictable.
    """
    block, offsets = (
        allocate_on_stack(_BLOCK_RULES, np.int64),
        allocate_on_stack(_BLOCK_RULES, np.int64),
    )
    for first in range(start, stop, _BLOCK_RULES):
        size, all_flags, offset_count = min(stop - first, _BLOCK_RULES), 0, 0
        for offset in range(size):
            block[offset] = flags = _get_flags(rules.columns, criteria, uint64(first + offset))
            all_flags |= flags
        for offset in range(size if all_flags else 0):
            offsets[uint64(offset_count)] = offset
            offset_count += block[offset] != 0
        for offset in offsets[:offset_count]:
            if not rules.flags[uint64(first + offset)]:
                rules.flags[uint64(first + offset)] = block[uint64(offset)]
                rules.listed_rules[uint64(listed_count)] = first + offset
                listed_count += 1
    return listed_count


@monomorphic_kernel
def list_touched_rules(
    rules: RuleArrays, criteria: RuleCriteria, rule_count: int, index: RuleIndex, moved_count: int,
    touched: TouchedNodes,
) -> int:  # fmt: skip
    """Like `list_changed_rules`, where an antecedent is touched or a consequent has changed."""
    columns, touches, listed_count = rules.columns, touched.touches, 0
    counts, old_counts = criteria.thresholds.counts, touched.old_counts
    for node in touched.nodes:
        if node + 1 >= len(index.consequent_offsets):
            break
        start, stop = index.consequent_offsets[node], index.consequent_offsets[node + 1]
        if start < stop and counts[node] != old_counts[node]:
            stop = min(stop, rule_count)
            listed_count = list_changed_rules(rules, criteria, start, stop, listed_count)
        for position in range(index.antecedent_offsets[node], index.antecedent_offsets[node + 1]):
            rule = index.rules_by_antecedent[uint64(position)] + 0  # Widens it to int64.
            # A row with a newer consequent has been moved, so it is checked below.
            consequent = min(columns[CONSEQUENT, uint64(rule)], len(old_counts) - 1)
            if rule < rule_count and counts[consequent] == old_counts[consequent]:
                listed_count = list_changed_rules(rules, criteria, rule, rule + 1, listed_count)
    for position in range(moved_count):
        rule = index.moved_rules[position] + 0
        antecedent = columns[ANTECEDENT, uint64(rule)]
        consequent = columns[CONSEQUENT, uint64(rule)]
        if rule < rule_count and touches[uint64(antecedent)] | touches[uint64(consequent)]:
            listed_count = list_changed_rules(rules, criteria, rule, rule + 1, listed_count)
    return listed_count


@monomorphic_kernel
def record_changes(
    rules: RuleArrays, listed_count: int, counts: Int32Array, invalid_bounds: Int32Array,
    rule_nodes: Int32Matrix, rule_counts: Int32Matrix,
) -> tuple[int, int, int, int]:  # fmt: skip
    """Record the listed rules as published, and write their changes to the last two arrays.

    Returns the `offsets` of `RuleChanges`. Raises the bound of each invalid rule's antecedent.
    """
    columns, listed_rules = rules.columns, rules.listed_rules[:listed_count]
    cursors = allocate_on_stack(_CURSOR_COUNT, np.int64)
    for change in range(len(cursors)):
        cursors[change] = 0
    for rule in listed_rules:
        cursors[_CHANGE_TYPES[rules.flags[uint64(rule)] >> 1 & 3] + 1] += 1
    for change in range(_UNCHANGED):
        cursors[change + 1] += cursors[change]
    offsets = 0, cursors[CHANGED], cursors[REMOVED], cursors[_UNCHANGED]
    for signed_rule in listed_rules:
        rule = uint64(signed_rule)
        change = _CHANGE_TYPES[rules.flags[rule] >> 1 & 3]
        row, cursors[change] = uint64(cursors[change]), cursors[change] + 1
        for column in range(NODE_COLUMNS):
            node = rule_nodes[row, column] = columns[column, rule]
            rule_counts[row, column] = columns[NODE_COLUMNS + column, rule] = counts[uint64(node)]
        n = counts[EMPTY_SET] * (change < REMOVED)
        rule_counts[row, BASKET_COUNT_COLUMN] = columns[
            NODE_COLUMNS + BASKET_COUNT_COLUMN, rule
        ] = n
        if not rules.flags[rule] & _VALID:
            antecedent = uint64(rule_nodes[row, ANTECEDENT])
            invalid_bounds[antecedent] = max(invalid_bounds[antecedent], rule_counts[row, ITEMSET])
    return offsets


@monomorphic_kernel
def delete_invalid_rules(
    rules: RuleArrays, listed_count: int, rule_count: int, moved_rules: Int32Array, moved_count: int
) -> tuple[int, int]:
    """Overwrite each listed, invalid rule with the last valid one, and clear the flags.

    Appends its row to `moved_rules` if that fits. Returns the new `rule_count` and `moved_count`.
    """
    flags, listed_rules = rules.flags, rules.listed_rules[:listed_count]
    for rule in listed_rules:
        if flags[uint64(rule)] & _VALID:
            continue
        while rule < rule_count and flags[uint64(rule_count - 1)] & (_LISTED | _VALID) == _LISTED:
            rule_count -= 1
        if rule < rule_count:
            rule_count -= 1
            for column in range(TABLE_COLUMNS):
                rules.columns[column, uint64(rule)] = rules.columns[column, uint64(rule_count)]
            flags[uint64(rule)] = 0
            if moved_count < len(moved_rules):
                moved_rules[moved_count] = rule
            moved_count += 1
    for rule in listed_rules:
        flags[uint64(rule)] = 0
    return rule_count, moved_count
