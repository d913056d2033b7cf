"""Mines a subset of a snapshot's baskets on demand, and caches the results of groups.

The writer only records which groups a batch touched. A group is mined when it is first read after
that, on the reader's thread, so a group that nobody reads costs nothing.
"""

from collections import OrderedDict
from threading import Lock
from typing import NamedTuple

from streamer.engine.budgets.threshold_controller import ThresholdController
from streamer.engine.budgets.threshold_search import BudgetViolation, mine_itemset_index
from streamer.engine.mining.context import BudgetOverflowError
from streamer.engine.results.rule_list import Rules
from streamer.engine.results.threshold_advice import AdviceCache
from streamer.engine.results.threshold_preview import select_rules_at_threshold
from streamer.engine.runtime.jit import get_time_excluding_jit
from streamer.engine.window.snapshot import WindowSnapshot
from streamer.model.format_v1 import MiningStats
from streamer.settings.mining_settings import ItemsetSettings

_MAX_CACHE_BYTES = 2**26
# Estimates of an entry's size, without its itemsets and rules.
_ENTRY_BYTES, _ROW_BYTES, _CODE_BYTES, _VOCABULARY_ITEM_BYTES = 2**15, 70, 8, 6
_LOCK = Lock()  # Not an attribute, which would make a result impossible to pickle.


class MinedSubset(NamedTuple):
    window: WindowSnapshot
    settings: ItemsetSettings
    min_count: int
    rules: Rules
    limit_advice: str
    stats: MiningStats
    advice_cache: AdviceCache

    def get_usage(self) -> tuple[int, int, int]:
        """Return the numbers of itemsets, of rules, and of other bytes that it retains."""
        window = self.window
        byte_count = _ENTRY_BYTES + _ROW_BYTES * window.live_count
        byte_count += _CODE_BYTES * len(window.rows.codes)
        byte_count += _VOCABULARY_ITEM_BYTES * len(window.item_counts)
        return len(self.rules.itemset_index.tree), len(self.rules), byte_count


def mine_subset(window: WindowSnapshot, settings: ItemsetSettings) -> MinedSubset:
    """Mine `window`, at a higher threshold if the configured one exceeds a budget."""
    start_time, stats = get_time_excluding_jit(), MiningStats()
    controller, baskets = ThresholdController(settings), window.basket_set
    while True:
        threshold = max(settings.get_threshold(len(baskets)), controller.floor)
        try:
            index = mine_itemset_index(baskets, settings, stats, threshold)
            rules = select_rules_at_threshold(index, threshold, settings)
            break
        except BudgetOverflowError as overflow:
            violation = BudgetViolation.from_overflow(threshold, overflow)
        controller.raise_floor(window, violation, stats)
    stats.seconds = get_time_excluding_jit() - start_time
    return MinedSubset(window, settings, threshold, rules, controller.advice, stats, AdviceCache())


class CachedGroup[View](NamedTuple):
    version: int
    subset: MinedSubset
    view: View


class GroupCache[View]:
    """An LRU cache whose entries together fit `max_itemsets` and `max_rules`. Thread-safe."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, CachedGroup[View]] = OrderedDict()
        self._usage = [0, 0, 0]

    def __len__(self) -> int:
        return len(self._entries)

    def find_entry(
        self, name: str, version: int, settings: ItemsetSettings
    ) -> CachedGroup[View] | None:
        with _LOCK:
            entry = self._entries.get(name)
            if not entry or entry.version != version or entry.subset.settings is not settings:
                return None
            self._entries.move_to_end(name)
            return entry

    def add_entry(self, name: str, entry: CachedGroup[View]) -> None:
        settings = entry.subset.settings
        limits = settings.max_itemsets, settings.max_rules, _MAX_CACHE_BYTES
        with _LOCK:
            if replaced := self._entries.pop(name, None):
                self._add_usage(replaced, -1)
            self._add_usage(entry, 1)
            while self._entries and any(map(int.__gt__, self._usage, limits, strict=True)):
                self._add_usage(self._entries.popitem(last=False)[1], -1)
            self._entries[name] = entry

    def _add_usage(self, entry: CachedGroup[View], sign: int) -> None:
        for index, amount in enumerate(entry.subset.get_usage()):
            self._usage[index] += sign * amount
