"""Stores the valid rules with their last published counts, at a cost that follows the changes.

A batch that touches few nodes checks only their rules, through an index. A reader's snapshot is an
earlier copy of the table plus the rows written since, so that taking one does not copy the table.
"""

from typing import NamedTuple

import numpy as np

from streamer.engine.rules.diff import (
    BASKET_COUNT_COLUMN,
    COUNT_COLUMNS,
    TABLE_COLUMNS,
    RuleArrays,
    RuleChanges,
    RuleCriteria,
    RuleIndex,
    TouchedNodes,
    delete_invalid_rules,
    list_changed_rules,
    list_touched_rules,
    mark_valid_rules,
    record_changes,
)
from streamer.engine.rules.generation import RuleThresholds
from streamer.engine.rules.itemset_index import ANTECEDENT, CONSEQUENT, NODE_COLUMNS
from streamer.engine.runtime.arrays import (
    BoolArray,
    Int32Array,
    add_headroom,
    allocate_zeros,
    group_indexes_by_key,
)

_SCANS_PER_INDEX = 8  # Building the index takes about as long as this many scans of the table.
_MOVED_DIVISOR, _MIN_MOVED_RULES = 32, 256  # The index is dropped once this share has moved.
_PATCH_OVERHEAD_RULES = 256  # The fixed cost of a patch, in rules copied.
_NO_RULES = np.empty(0, np.int32)
_NO_CHANGES = RuleChanges(
    np.empty((0, NODE_COLUMNS), np.int32), np.empty((0, COUNT_COLUMNS), np.int32), (0, 0, 0, 0)
)

type _Patch = tuple[Int32Array, Int32Array]
"""Rules, and their columns."""


class RuleTableSnapshot(NamedTuple):
    base: Int32Array
    patches: list[_Patch]  # Append-only.
    patch_count: int
    rule_count: int
    capacity: int

    def get_published_rules(self) -> tuple[Int32Array, Int32Array]:
        """Return the `rule_nodes` and the last published counts of the published rules."""
        columns = self.base
        if self.patch_count:
            columns = np.empty((TABLE_COLUMNS, self.capacity), np.int32)
            columns[:, : self.base.shape[1]] = self.base
            for rules, values in self.patches[: self.patch_count]:
                columns[:, rules] = values
        columns = columns[:, : self.rule_count]
        if not (is_published := columns[NODE_COLUMNS + BASKET_COUNT_COLUMN]).all():
            columns = columns.take(np.flatnonzero(is_published), axis=1)
        return np.stack(columns[:NODE_COLUMNS], axis=1), np.stack(columns[NODE_COLUMNS:], axis=1)  # type: ignore[call-overload]


class RuleTable:
    def __init__(self, rule_nodes: Int32Array, published_counts: Int32Array) -> None:
        self.rule_count = len(rule_nodes)
        self._arrays = _allocate_arrays(add_headroom(self.rule_count))
        self._arrays.columns[:NODE_COLUMNS, : self.rule_count] = rule_nodes.T
        self._arrays.columns[NODE_COLUMNS:, : self.rule_count] = published_counts.T
        self._index: RuleIndex | None = None
        self._moved_count = self._avoidable_scan_count = 0
        self._base: Int32Array | None = None
        self._patches: list[_Patch] = []
        self._patched_count = 0

    def get_valid_mask(self, thresholds: RuleThresholds) -> BoolArray:
        mask = np.empty(self.rule_count, np.bool_)
        mark_valid_rules(thresholds, self._arrays.columns, mask)
        return mask

    def get_rule_nodes(self, mask: BoolArray) -> Int32Array:
        return self._arrays.columns[:NODE_COLUMNS].take(np.flatnonzero(mask), axis=1).T.copy()

    def take_snapshot(self) -> RuleTableSnapshot:
        columns = self._arrays.columns
        if self._base is None:
            self._base = columns[:, : self.rule_count].copy()
            self._patches, self._patched_count = [], 0
        patches, capacity = self._patches, columns.shape[1]
        return RuleTableSnapshot(self._base, patches, len(patches), self.rule_count, capacity)

    def append_rules(self, rule_nodes: Int32Array) -> None:
        """Add rules that are not published."""
        start, end = self.rule_count, self.rule_count + len(rule_nodes)
        if end > self._arrays.flags.size:
            old_columns, self._arrays = self._arrays.columns, _allocate_arrays(end * 3 // 2)
            self._arrays.columns[:, :start] = old_columns[:, :start]
        columns, rules = self._arrays.columns, np.arange(start, end, dtype=np.int32)
        columns[:NODE_COLUMNS, start:end], columns[NODE_COLUMNS:, start:end] = rule_nodes.T, 0
        self.rule_count, moved_end = end, self._moved_count + end - start
        if self._index and moved_end <= self._index.moved_rules.size:
            self._index.moved_rules[self._moved_count : moved_end] = rules
        self._moved_count = moved_end
        self._record_patch(rules)

    def publish_changes(
        self, criteria: RuleCriteria, invalid_bounds: Int32Array, touched: TouchedNodes | None
    ) -> RuleChanges:
        """Return the changes, record them as published, and delete the invalid rules.

        With `touched`, only the rules with a touched antecedent or consequent are checked.
        """
        if self._index and self._moved_count > self._index.moved_rules.size:
            self._index = None
        if touched and not self._index:
            self._avoidable_scan_count += 1
            if self._avoidable_scan_count >= _SCANS_PER_INDEX:
                self._build_index(touched.touches.size)
        arrays, index = self._arrays, self._index
        if touched and index:
            listed_count = list_touched_rules(
                arrays, criteria, self.rule_count, index, self._moved_count, touched
            )
        else:
            listed_count = list_changed_rules(arrays, criteria, 0, self.rule_count, 0)
        if not listed_count:
            return _NO_CHANGES
        nodes = np.empty((listed_count, NODE_COLUMNS), np.int32)
        counts = np.empty((listed_count, COUNT_COLUMNS), np.int32)
        offsets = record_changes(
            arrays, listed_count, criteria.thresholds.counts, invalid_bounds, nodes, counts
        )
        moved_rules = index.moved_rules if index else _NO_RULES
        self.rule_count, self._moved_count = delete_invalid_rules(
            arrays, listed_count, self.rule_count, moved_rules, self._moved_count
        )
        self._record_patch(arrays.listed_rules[:listed_count])
        return RuleChanges(nodes, counts, offsets)

    def _build_index(self, node_count: int) -> None:
        """Sort by consequent, as popular ones have most of the rules that a basket touches."""
        columns = self._arrays.columns[:, : self.rule_count]
        consequent_offsets, order = group_indexes_by_key(columns[CONSEQUENT], node_count)
        for column in columns:
            column[:] = column.take(order)
        by_antecedent = group_indexes_by_key(columns[ANTECEDENT], node_count)
        moved_rules = np.empty(self.rule_count // _MOVED_DIVISOR + _MIN_MOVED_RULES, np.int32)
        self._index = RuleIndex(consequent_offsets, *by_antecedent, moved_rules)
        self._moved_count = self._avoidable_scan_count = 0
        self._base = None

    def _record_patch(self, rules: Int32Array) -> None:
        """Once patches cost more than a copy, the next snapshot makes one."""
        if self._base is not None:
            self._patched_count += rules.size + _PATCH_OVERHEAD_RULES
            if 2 * self._patched_count > self.rule_count:
                self._base, self._patches = None, []
            else:
                self._patches.append((rules.copy(), self._arrays.columns.take(rules, axis=1)))


def _allocate_arrays(capacity: int) -> RuleArrays:
    columns = allocate_zeros((TABLE_COLUMNS, capacity), np.int32)
    return RuleArrays(columns, np.zeros(capacity, np.uint8), np.empty(capacity, np.int32))
