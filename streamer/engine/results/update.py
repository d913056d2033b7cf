"""The changes that one batch made to the rules and the window."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from streamer.engine.results.display import SequenceEquality
from streamer.engine.results.rule_list import Rules
from streamer.engine.rules.diff import ADDED, CHANGED, REMOVED
from streamer.engine.rules.tracker import RuleDelta
from streamer.engine.runtime.arrays import Int64Array, UInt64Array
from streamer.engine.window.window_delta import SkippedCounts, WindowDelta
from streamer.model.basket_table import BasketBlock
from streamer.model.catalog import CatalogChanges
from streamer.model.events import Item
from streamer.model.format_v1 import MiningStats
from streamer.model.published_log import encode_log_records, format_rule_ids


class RuleIds(SequenceEquality, Sequence[str]):
    """An immutable sequence of rule ids, formatted on access."""

    def __init__(self, rules: Rules, other_keys: UInt64Array) -> None:
        self._rules, self._other_keys = rules, other_keys

    @cached_property
    def keys(self) -> UInt64Array:
        rules, other_keys = self._rules, self._other_keys
        return np.concatenate([rules.keys, other_keys]) if len(rules) else other_keys

    def __len__(self) -> int:
        return len(self._rules.rule_nodes) + len(self._other_keys)

    def __getitem__(self, index: Any) -> Any:
        ids = format_rule_ids(self.keys[index])
        return ids if isinstance(index, slice) else ids[0]

    def __iter__(self) -> Iterator[str]:
        return iter(format_rule_ids(self.keys))

    def __repr__(self) -> str:
        return repr(list(self))


@dataclass(repr=False, eq=False)
class Update:
    """The effect of one `Miner.apply` or `Miner.configure` call.

    Attributes:
        baskets: The number of counted baskets after the batch, N.
        min_count: The count threshold in effect.
        limited: Whether a budget raised `min_count` above the configured threshold.
        strategy: The strategy that updated the itemsets.
        reason: Why that strategy was chosen.
        work: Candidate, pass and time counters of the batch.
        catalog_changes: By item, its new `CatalogItem`, or None if it was deleted.
    """

    baskets: int
    min_count: int
    limited: bool
    strategy: str
    reason: str
    work: MiningStats
    _window_delta: WindowDelta
    _rule_delta: RuleDelta
    catalog_changes: CatalogChanges = field(default_factory=dict)
    _basket_positions: Sequence[int] = ()  # The basket events' positions in the whole batch.

    def __repr__(self) -> str:
        return (
            f"<Update: {len(self.added):,} rules added, {len(self.changed):,} changed, "
            f"{len(self.removed):,} removed; {self.baskets:,} baskets, min_count {self.min_count:,}"
            f"{', limited' * self.limited}; by {self.strategy}>"
        )

    @cached_property
    def added(self) -> Rules:
        """The rules that became valid."""
        return self._get_rules(ADDED)

    @cached_property
    def changed(self) -> Rules:
        """The rules whose measures changed by more than `tolerance` since last published."""
        return self._get_rules(CHANGED)

    @cached_property
    def removed(self) -> RuleIds:
        """The ids of the rules that are no longer valid."""
        return RuleIds(self._get_rules(REMOVED), self._rule_delta.unindexed_removed_keys)

    @property
    def skipped(self) -> SkippedCounts:
        """The numbers of unknown ids, blank items and expired baskets in the batch."""
        return self._window_delta.skipped

    @cached_property
    def late_event_indexes(self) -> list[int]:
        """The indexes of the events that created a basket already outside the time window."""
        indexes = np.flatnonzero(self._window_delta.is_late).tolist()
        return [self._basket_positions[index] for index in indexes]

    @property
    def window_changed(self) -> bool:
        """Whether the batch changed the stored baskets."""
        return self._window_delta.is_window_changed

    @cached_property
    def inserted_baskets(self) -> BasketBlock:
        """The baskets to store. An edited basket's old serial is in `deleted_serials`."""
        return self._window_delta.export_inserted_block()

    @cached_property
    def deleted_serials(self) -> Int64Array:
        """The serials of the stored baskets to delete."""
        return self._window_delta.get_deleted_serials()

    @cached_property
    def deleted_ids(self) -> list[Item]:
        """The ids that were live before or during the batch, and are not live after it."""
        return self._window_delta.get_deleted_ids()

    @cached_property
    def published_log(self) -> bytes:
        """The records to append to the stored log of published rules."""
        log = self.added.encode_published_log() + self.changed.encode_published_log()
        return log + encode_log_records(self.removed.keys, 0)

    def _get_rules(self, change_type: int) -> Rules:
        return Rules(
            self._rule_delta.itemset_index, *self._rule_delta.changes.get_rules(change_type)
        )
