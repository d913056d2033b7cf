"""Keeps the itemsets and rules of a window of baskets exact, batch by batch."""

import time
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamer.engine.budgets.threshold_controller import ThresholdController
from streamer.engine.budgets.threshold_search import BudgetViolation
from streamer.engine.counting.itemset_tree import make_item_tree
from streamer.engine.maintenance.planner import Planner, PlanResult
from streamer.engine.mining.context import BudgetOverflowError, MiningContext
from streamer.engine.results.result import Result
from streamer.engine.results.subsets import GroupCache
from streamer.engine.results.threshold_advice import AdviceCache
from streamer.engine.results.update import Update
from streamer.engine.rules.itemset_index import ItemsetIndex
from streamer.engine.rules.tracker import RuleDelta, RuleTracker
from streamer.engine.runtime.jit import get_time_excluding_jit
from streamer.engine.window.basket_window import BasketWindow
from streamer.engine.window.catalog_events import SplitBatch
from streamer.engine.window.event_encoding import encode_event_batch, find_invalid_records
from streamer.engine.window.snapshot import WindowSnapshot
from streamer.engine.window.window_delta import WindowDelta
from streamer.errors import InvalidEvent
from streamer.model.basket_table import BasketBlock
from streamer.model.catalog import EMPTY_CATALOG, Catalog
from streamer.model.events import EventBatch
from streamer.model.format_v1 import MinerCheckpoint, MiningStats
from streamer.model.watermark import Watermark
from streamer.settings.mining_settings import IncrementalSettings

_WINDOW_SETTINGS = (
    "window",
    "clock",
    "exclude",
    "absent",
    "ignore_baskets_over",
    "group_by",
    "owner_field",
)
"""A change to one of these requires a new `BasketWindow`."""
_REBUILD_BLOCK_ROWS = 50_000


class CommittedState(Struct, frozen=True):
    """The state after the last completed call. Later writes leave the snapshot's rows intact."""

    settings: IncrementalSettings
    snapshot: WindowSnapshot
    checkpoint: MinerCheckpoint
    now_us: int
    basket_count: int
    min_count: int
    stats: MiningStats
    catalog: Catalog


class IncrementalEngine:
    """The single-threaded core of `Miner` and of the service.

    Each `now` is the wall clock in epoch seconds, and defaults to the system time. InvalidEvent and
    InvalidSetting are raised with nothing changed. After any other exception the engine must be
    discarded, or repaired with `roll_back`.
    """

    committed: CommittedState
    _view: Result | None

    def __init__(self, settings: IncrementalSettings, *, as_text: bool = False) -> None:
        """With `as_text`, integer ids and items are returned as text."""
        self._window = window = BasketWindow(settings, as_text)
        self._catalog = EMPTY_CATALOG
        self._planner = Planner(settings)
        self._threshold_controller = ThresholdController(settings)
        self._advice_cache, self._change_count = AdviceCache(), 0
        self._group_cache: GroupCache[Result] = GroupCache()
        no_codes = np.empty(0, np.int32)
        empty_tree = make_item_tree(0, no_codes, no_codes)
        self._rule_tracker = RuleTracker(ItemsetIndex.from_tree(empty_tree, window.vocabulary))
        self._commit_state(window.take_snapshot(), 0, settings.get_threshold(0), MiningStats())

    def apply_batch(self, batch: EventBatch, now: float | None = None) -> Update:
        start_time, now_us = get_time_excluding_jit(), _to_now_us(now)
        split = SplitBatch(batch)
        catalog_changes = split.get_catalog_changes(self._catalog, self._window.settings)
        self._window.store.collect_garbage()
        try:
            encoded = encode_event_batch(self._window, split.basket_events, now_us)
        except InvalidEvent as error:
            raise split.to_batch_error(error) from None
        delta = self._window.apply_events(encoded, now_us)
        if catalog_changes:
            self._catalog = self._catalog.with_changes(catalog_changes)
        remine_reason = ""
        if self._window.is_vocabulary_stale():
            checkpoint = self._window.get_checkpoint(self._threshold_controller.floor)
            state = replace(self.committed, snapshot=delta.snapshot, checkpoint=checkpoint)
            self._rebuild_window(replace(state, now_us=now_us))
            remine_reason = "most vocabulary items were no longer in the window"
        update = self._update_itemsets_and_rules(delta, start_time, now_us, remine_reason)
        update.catalog_changes, update._basket_positions = catalog_changes, split.basket_positions
        return update

    def apply_settings(self, settings: IncrementalSettings, now: float | None = None) -> Update:
        start_time, now_us = get_time_excluding_jit(), _to_now_us(now)
        previous = self.committed.settings
        if any(getattr(settings, name) != getattr(previous, name) for name in _WINDOW_SETTINGS):
            delta = self._rebuild_window(replace(self.committed, settings=settings, now_us=now_us))
        else:
            self._window.settings = settings
            no_events = encode_event_batch(self._window, EventBatch.from_events([]), now_us)
            delta = self._window.apply_events(no_events, now_us)
        if settings == previous:
            return self._update_itemsets_and_rules(delta, start_time, now_us)
        self._planner = Planner(settings)
        self._threshold_controller = ThresholdController(settings)
        self._advice_cache = AdviceCache()
        return self._update_itemsets_and_rules(delta, start_time, now_us, "the settings changed")

    def restore_state(
        self,
        blocks: Iterable[BasketBlock],
        checkpoint: MinerCheckpoint,
        published_log: bytes,
        now: float | None = None,
        catalog: Catalog = EMPTY_CATALOG,
    ) -> Update:
        """Load stored state into a new engine. Return the changes since `published_log`."""
        start_time, now_us = get_time_excluding_jit(), _to_now_us(now)
        self._catalog = catalog
        delta = self._window.restore_baskets(blocks, checkpoint, now_us)
        self._rule_tracker = RuleTracker(self._rule_tracker.itemset_index, published_log)
        self._threshold_controller = ThresholdController(
            self.committed.settings, checkpoint.threshold_floor
        )
        return self._update_itemsets_and_rules(delta, start_time, now_us, "the window was restored")

    def roll_back(self) -> None:
        """Return to `committed` after an interrupted call, by mining its snapshot again."""
        state, start_time = self.committed, get_time_excluding_jit()
        self._planner, self._catalog = Planner(state.settings), state.catalog
        delta = self._rebuild_window(state)
        self._update_itemsets_and_rules(delta, start_time, state.now_us, "a call was interrupted")

    def find_invalid_records(
        self, batch: EventBatch, record_ends: Sequence[int], now: float | None = None
    ) -> list[InvalidEvent]:
        """Return errors for the records that `apply_batch` would reject, and change nothing.

        `record_ends` contains the end index in `batch` of each record's events.
        """
        split, window = SplitBatch(batch), self._window
        basket_record_ends = split.to_basket_record_ends(record_ends)
        errors = find_invalid_records(
            window, split.basket_events, basket_record_ends, _to_now_us(now)
        )
        # The catalog's size depends on which records are accepted, so it is checked last.
        return list(map(split.to_batch_error, errors)) or list(
            split.find_catalog_errors(self._catalog, window.settings, record_ends)
        )

    def get_watermark(self, now: float | None = None) -> Watermark:
        """Return the watermark that the next batch would start from."""
        if self.committed.settings.clock == "wall":
            return Watermark(_to_now_us(now), _to_now_us(now))
        checkpoint = self.committed.checkpoint
        return Watermark(checkpoint.watermark_us, checkpoint.advanced_at_us)

    def is_expiry_due(self, now: float | None = None) -> bool:
        """Return whether an empty batch may expire a basket."""
        if self.committed.settings.clock != "wall":
            return False
        lower_bound = self._window.get_expiry_lower_bound()
        return lower_bound is not None and lower_bound <= _to_now_us(now)

    def get_view(self) -> Result:
        """Return an immutable view of `committed`. The first call after a write copies counts."""
        if self._view is None:
            itemset_index = self._rule_tracker.itemset_index
            self._view = Result(
                itemset_index,
                self.committed.min_count,
                self.committed.settings,
                self.committed.stats,
                self._window.take_snapshot().copy_for_readers(),
                published=self._rule_tracker.table.take_snapshot(),
                limit_advice=self._threshold_controller.advice,
                catalog=self.committed.catalog,
                advice_cache=self._advice_cache,
                change_count=self._change_count,
                group_cache=self._group_cache,
            )
        return self._view

    def _rebuild_window(self, state: CommittedState) -> WindowDelta:
        """Replace the window with one that contains the live baskets of `state`."""
        window = BasketWindow(state.settings, self._window.as_text)
        live_rows = state.snapshot.live_rows
        row_blocks = np.array_split(live_rows, len(live_rows) // _REBUILD_BLOCK_ROWS + 1)
        blocks = map(state.snapshot.export_block, row_blocks)
        delta = window.restore_baskets(blocks, state.checkpoint, state.now_us)
        self._window = window
        self._threshold_controller = ThresholdController(
            state.settings, state.checkpoint.threshold_floor
        )
        return delta

    def _update_itemsets_and_rules(
        self, delta: WindowDelta, start_time: float, now_us: int, remine_reason: str = ""
    ) -> Update:
        """Mine from scratch if `remine_reason` is set. Raise the threshold to fit the budgets."""
        stats, controller, batch_size = MiningStats(), self._threshold_controller, len(delta)
        settings, basket_count = self._window.settings, self._window.basket_count
        configured_threshold, floor = settings.get_threshold(basket_count), controller.floor
        snapshot = self._window.take_snapshot() if remine_reason else delta.snapshot
        if floor <= configured_threshold:
            controller.clear_floor()
        elif remine_reason or controller.should_retry_lower_threshold(
            delta,
            basket_count,
            self._rule_tracker.itemset_index.tree.count_frequent(floor),
            self._rule_tracker.table.rule_count,
        ):
            controller.lower_floor(snapshot, configured_threshold, stats)
            if controller.floor < floor:
                remine_reason = remine_reason or "the budgets allow a lower threshold"
        while True:
            context = MiningContext(max(configured_threshold, controller.floor), settings, stats)
            current_delta = replace(delta, snapshot=snapshot) if remine_reason else delta
            try:
                plan, rule_delta = self._mine_at_threshold(context, current_delta, remine_reason)
                break
            except BudgetOverflowError as overflow:
                violation = BudgetViolation.from_overflow(context.threshold, overflow)
            controller.raise_floor(snapshot, violation, stats)
            remine_reason = f"{violation.budget} forced a higher threshold"
        self._change_count += batch_size
        stats.seconds = get_time_excluding_jit() - start_time
        self._commit_state(snapshot, now_us, context.threshold, stats)
        return Update(
            basket_count,
            context.threshold,
            controller.floor > 0,
            plan.strategy,
            plan.reason,
            stats,
            delta,
            rule_delta,
        )

    def _mine_at_threshold(
        self, context: MiningContext, delta: WindowDelta, remine_reason: str
    ) -> tuple[PlanResult, RuleDelta]:
        """Raises BudgetOverflowError if the result at `context.threshold` exceeds a budget."""
        start_time, tracker = get_time_excluding_jit(), self._rule_tracker
        threshold, settings, batch_size = context.threshold, self._window.settings, len(delta)
        if remine_reason:
            plan = self._planner.remine_itemsets(delta, context, remine_reason)
        else:
            plan = self._planner.update_itemsets(
                tracker.itemset_index.tree, self.committed.min_count, delta, context
            )
        tree, max_itemsets = plan.tree, settings.max_itemsets
        if tree.parent.size > max_itemsets and tree.count_frequent(threshold) > max_itemsets:
            raise BudgetOverflowError("max_itemsets", tree.get_longest_itemset(threshold))
        if plan.touches is None:
            rule_delta = tracker.regenerate_rules(
                tree, self._window.vocabulary, threshold, settings
            )
        else:
            rule_delta = tracker.update_rules(
                tree, plan.touches, batch_size - delta.deleted_count, threshold, settings
            )
        self._planner.record_cost(plan, batch_size, get_time_excluding_jit() - start_time)
        return plan, rule_delta

    def _commit_state(
        self, snapshot: WindowSnapshot, now_us: int, min_count: int, stats: MiningStats
    ) -> None:
        window = self._window
        checkpoint = window.get_checkpoint(self._threshold_controller.floor)
        self._view = None
        self.committed = CommittedState(
            window.settings,
            snapshot,
            checkpoint,
            now_us,
            window.basket_count,
            min_count,
            stats,
            self._catalog,
        )


def _to_now_us(now: float | None) -> int:
    return round((time.time() if now is None else now) * 1_000_000)
