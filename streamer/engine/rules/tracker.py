"""Tracks the valid rules and their last published counts, and computes each batch's changes."""

from typing import NamedTuple

import numpy as np

from streamer.engine.counting.itemset_tree import ItemsetTree
from streamer.engine.mining.context import BudgetOverflowError
from streamer.engine.rules.candidate_search import CandidateState, find_candidate_itemsets
from streamer.engine.rules.diff import (
    COUNT_COLUMNS,
    SELECT_ALL,
    RuleChanges,
    RuleCriteria,
    TouchedNodes,
)
from streamer.engine.rules.generation import (
    RuleShape,
    RuleThresholds,
    generate_new_rules,
    generate_rules,
    make_rule_shape,
    make_rule_thresholds,
    round_up_ratio,
)
from streamer.engine.rules.itemset_index import KEY_WORDS, NODE_COLUMNS, ItemsetIndex
from streamer.engine.rules.key_matching import match_rules
from streamer.engine.rules.rule_table import RuleTable
from streamer.engine.rules.selection import get_rule_counts, get_selection_mask, has_rule_filters
from streamer.engine.rules.superset_lists import NO_SUPERSETS, extend_superset_lists
from streamer.engine.runtime.arrays import (
    MAX_INT32,
    BoolArray,
    Int32Array,
    UInt8Array,
    UInt64Array,
)
from streamer.engine.window.vocabulary import Vocabulary
from streamer.model.published_log import LOG_RECORD_DTYPE
from streamer.settings.mining_settings import IncrementalSettings

_NO_KEYS = np.empty((0, KEY_WORDS), np.uint64)
_SMALL_BATCH_DIVISOR = 16  # A batch that touches under this share of the nodes uses the rule index.


class RuleDelta(NamedTuple):
    itemset_index: ItemsetIndex
    changes: RuleChanges
    unindexed_removed_keys: UInt64Array  # Keys of removed rules that are not in `itemset_index`.


class RuleTracker:
    _shape: RuleShape

    def __init__(self, itemset_index: ItemsetIndex, published_log: bytes = b"") -> None:
        """The first `regenerate_rules` returns its changes relative to `published_log`."""
        self.itemset_index = itemset_index
        self._thresholds = RuleThresholds(itemset_index.tree.count, 1, 0, 1)
        self.table = RuleTable(
            np.empty((0, NODE_COLUMNS), np.int32), np.empty((0, COUNT_COLUMNS), np.int32)
        )
        self._candidates, self._supersets = _make_candidate_state(0), NO_SUPERSETS
        self._tolerance, self._has_filters = (0.0, 1.0), False
        self._restored_log = published_log

    def update_rules(
        self,
        tree: ItemsetTree,
        touches: UInt8Array,
        inserted_count: int,
        threshold: int,
        settings: IncrementalSettings,
    ) -> RuleDelta:
        """Update the rules for `tree`, which must extend the previous tree under equal `settings`.

        `touches` is by node, for a batch with `inserted_count` inserted baskets. On
        BudgetOverflowError the published rules are unchanged.
        """
        index, previous = self.itemset_index.extend_index(tree), self._thresholds
        thresholds = RuleThresholds(tree.count, threshold, previous.numerator, previous.denominator)
        if touches.size > self._supersets.node_count:
            self._supersets = extend_superset_lists(self._supersets, index.subset_links, len(tree))
            self._shape = make_rule_shape(index, settings)
        if touches.size >= self._candidates.itemsets.size:
            bounds = self._candidates.invalid_bounds
            self._candidates = _make_candidate_state(touches.size * 3 // 2 + 1)
            self._candidates.invalid_bounds[: bounds.size] = bounds
        shape, state = self._shape, self._candidates
        listed_count, touched_count = find_candidate_itemsets(
            self._supersets, thresholds, previous, shape, touches, inserted_count, state
        )
        if listed_count:
            table, budget, itemsets = self.table, settings.max_rules, state.itemsets[:listed_count]
            try:
                nodes = generate_new_rules(index, itemsets, thresholds, previous, shape, budget)
                free_count = budget - len(nodes)
                if (
                    table.rule_count > free_count
                    and table.get_valid_mask(thresholds).sum() > free_count
                ):
                    raise BudgetOverflowError("max_rules", tree.get_longest_itemset(threshold))
            except BudgetOverflowError:
                state.invalid_bounds.fill(MAX_INT32)  # They assume that these rules are stored.
                raise
            table.append_rules(nodes)
        # A new threshold or basket count can change the validity or the measures of any rule.
        is_local = (
            threshold == previous.min_count
            and tree.basket_count == self.itemset_index.tree.basket_count
        )
        is_small = is_local and touched_count * _SMALL_BATCH_DIVISOR < touches.size
        self.itemset_index, self._thresholds = index, thresholds
        touched_nodes = state.touched_nodes[:touched_count]
        touched = TouchedNodes(touches, touched_nodes, previous.counts) if is_small else None
        return RuleDelta(index, self._diff_rules(touched, settings), _NO_KEYS)

    def regenerate_rules(
        self,
        tree: ItemsetTree,
        vocabulary: Vocabulary,
        threshold: int,
        settings: IncrementalSettings,
    ) -> RuleDelta:
        """Generate all rules of an unrelated `tree`, and match them to published rules by key."""
        index = ItemsetIndex.from_tree(tree, vocabulary)
        thresholds = make_rule_thresholds(tree.count, threshold, settings)
        nodes = generate_rules(index, thresholds, settings)
        old_keys, old_counts = self._get_published_records()
        if len(old_keys):
            counts, removed_keys = match_rules(old_keys, old_counts, index.compute_rule_keys(nodes))
        else:
            counts, removed_keys = np.zeros((len(nodes), COUNT_COLUMNS), np.int32), _NO_KEYS
        del old_keys, old_counts  # Up to 64 MB at the default budget; the diff allocates more.
        self.itemset_index, self._thresholds, self._restored_log = index, thresholds, b""
        self.table = RuleTable(nodes, counts)
        del nodes, counts
        self._candidates, self._supersets = _make_candidate_state(0), NO_SUPERSETS
        numerator, denominator = round_up_ratio(*settings.tolerance.as_integer_ratio())
        self._tolerance = float(numerator), float(denominator)
        self._has_filters = has_rule_filters(settings)
        return RuleDelta(index, self._diff_rules(None, settings), removed_keys)

    def _get_published_records(self) -> tuple[UInt64Array, Int32Array]:
        """Return the published rules as the key and count columns of a published log."""
        if self._restored_log:
            records = np.frombuffer(self._restored_log, LOG_RECORD_DTYPE)
            return records["key"].copy(), records["counts"].copy()
        nodes, counts = self.table.take_snapshot().get_published_rules()
        return self.itemset_index.compute_rule_keys(nodes) if len(nodes) else _NO_KEYS, counts

    def _diff_rules(
        self, touched: TouchedNodes | None, settings: IncrementalSettings
    ) -> RuleChanges:
        selected: BoolArray = SELECT_ALL
        if self._has_filters:
            selected, touched = self.table.get_valid_mask(self._thresholds), None
            nodes = self.table.get_rule_nodes(selected)
            counts = get_rule_counts(self.itemset_index, nodes)
            selected[selected] = get_selection_mask(self.itemset_index, nodes, counts, settings)
        criteria = RuleCriteria(self._thresholds, selected, self._tolerance)
        return self.table.publish_changes(criteria, self._candidates.invalid_bounds, touched)


def _make_candidate_state(node_capacity: int) -> CandidateState:
    bounds = np.full(node_capacity, MAX_INT32, np.int32)
    return CandidateState(
        bounds, np.zeros(node_capacity, np.bool_), np.empty_like(bounds), np.empty_like(bounds)
    )
