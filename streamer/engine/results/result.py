"""The itemsets and rules of one set of baskets."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np

from streamer.engine.budgets.threshold_search import BudgetViolation, ThresholdSearch
from streamer.engine.mining.context import BudgetOverflowError, MiningContext
from streamer.engine.results.border_view import NegativeBorder
from streamer.engine.results.display import Tabular
from streamer.engine.results.group_ranking import rank_group_items
from streamer.engine.results.item_search import CountedItem, search_items
from streamer.engine.results.itemsets import Itemsets
from streamer.engine.results.recommender import Recommender
from streamer.engine.results.related_items import CartSource, RelatedItems
from streamer.engine.results.related_pairs import PairFinder
from streamer.engine.results.rule_list import Rules
from streamer.engine.results.subsets import CachedGroup, GroupCache, MinedSubset, mine_subset
from streamer.engine.results.threshold_advice import AdviceCache, describe_cause, suggest_thresholds
from streamer.engine.results.threshold_preview import (
    ThresholdPreview,
    make_budget_error,
    preview_thresholds,
    select_rules_at_threshold,
)
from streamer.engine.results.top_k import validate_limit
from streamer.engine.rules.itemset_index import ItemsetIndex
from streamer.engine.rules.rule_table import RuleTableSnapshot
from streamer.engine.rules.subset_links import NO_NODE
from streamer.engine.runtime.arrays import Int32Array, Int64Array
from streamer.engine.window.group_table import GroupSnapshot
from streamer.engine.window.itemset_counting import count_itemsets
from streamer.engine.window.snapshot import WindowSnapshot
from streamer.engine.window.vocabulary import BLANK, normalize_query_items
from streamer.errors import InvalidInput, StreamerError
from streamer.model.basket_table import BasketBlock
from streamer.model.catalog import EMPTY_CATALOG, Catalog
from streamer.model.events import Item
from streamer.model.format_v1 import MiningStats
from streamer.model.recommendation import Recommendations, recommend_items
from streamer.model.tags import normalize_tag
from streamer.model.timestamps import NO_TIME, to_datetime, to_microseconds
from streamer.settings.fields import reject_unknown_names
from streamer.settings.mining_settings import ItemsetSettings, RuleSettings


class Result(Tabular):
    """The frequent itemsets and rules of a set of baskets. Immutable and thread-safe.

    Returned by `mine` and `Miner.view`. Mining a Dask bag does not retain the baskets, so methods
    that read them raise `StreamerError` on its result.

    Attributes:
        baskets: The number of counted baskets, N.
        min_count: The count threshold in effect.
        limited: Whether a budget raised `min_count` above the configured threshold.
        complete: False if frequent itemsets may be missing, as with `algorithm="sample"`.
        settings: The settings that produced the result.
        work: Candidate, pass and time counters.
        catalog: A mapping from an item to its `CatalogItem`. Empty in a result of `mine`.
    """

    def __init__(
        self,
        itemset_index: ItemsetIndex,
        min_count: int,
        settings: ItemsetSettings,
        stats: MiningStats,
        window: WindowSnapshot | Callable[[], WindowSnapshot] | None,
        *,
        published: Rules | RuleTableSnapshot | None = None,
        limit_advice: str = "",
        complete: bool = True,
        catalog: Catalog = EMPTY_CATALOG,
        advice_cache: AdviceCache | None = None,
        change_count: int = 0,
        group_cache: GroupCache[Result] | None = None,
    ) -> None:
        """`window` is None if baskets were not retained. `limit_advice` is set if limited."""
        self.min_count, self.settings, self.work = min_count, settings, stats
        self.baskets = itemset_index.tree.basket_count
        self.limited, self.complete = bool(limit_advice), complete
        self.catalog, self._limit_advice = catalog, limit_advice
        self._index, self._window_source = itemset_index, window
        self._published_source = published
        self._advice_cache, self._change_count = advice_cache or AdviceCache(), change_count
        self._itemsets: dict[str, Itemsets] = {}
        self._group_cache = GroupCache() if group_cache is None else group_cache
        self._ranking_sources: tuple[Result, Result] | None = None
        """In a group's result: its cached original, and the overall result."""

    def groups(self) -> dict[str, int]:
        """Return the number of counted baskets by group, the largest group first.

        Raises:
            InvalidInput: `group_by` is not set.
        """
        return self._groups.list_basket_counts()

    def select_group(self, group: Item | None) -> Result:
        """Return the result of one group's baskets alone. Past a budget it is `limited`.

        Args:
            group: A value of `group_by`. An unknown one has no baskets, and None selects all.

        Raises:
            InvalidInput: `group_by` is not set, or `group` is not a valid value.
        """
        if group is None:
            return self
        return self._select_group_by_code(self._find_group_code(group))

    def select_visible_group(self, group: Item) -> Result:
        """Like `select_group`, but a group below its own threshold looks like an unknown one."""
        result = self.select_group(group)
        is_hidden = result.baskets < self.settings.get_threshold(result.baskets)
        return self._select_group_by_code(None) if is_hidden else result

    def _select_group_by_code(self, code: int | None) -> Result:
        name, version = self._groups.get_identity(code)
        entry = self._group_cache.find_entry(name, version, self.settings)
        if entry is None or entry.view.catalog is not self.catalog:
            subset = entry.subset if entry else self._mine_rows(self._find_group_rows(code))
            entry = CachedGroup(version, subset, self._wrap_subset(subset))
            self._group_cache.add_entry(name, entry)
        result = copy(entry.view)  # The cached one must not retain this snapshot.
        result._ranking_sources = entry.view, self
        return result

    def get_group_version(self, group: Item) -> int:
        """Return a number that differs between two views if the group's baskets do."""
        return self._groups.get_identity(self._find_group_code(group))[1]

    def exclude_group(self, group: Item) -> Result:
        """Mine the baskets that are not in one group, as the other side for `compare`.

        Args:
            group: A value of `group_by`.

        Raises:
            InvalidInput: `group_by` is not set, or `group` is not a valid value.
        """
        rows, excluded = self._window.live_rows, self._find_group_rows(self._find_group_code(group))
        return self._wrap_subset(self._mine_rows(np.delete(rows, rows.searchsorted(excluded))))

    def select_period(self, start: Any = None, end: Any = None) -> Result:
        """Mine the baskets whose time is at or after `start`, and before `end`.

        Args:
            start: A time in any form that an event accepts, or None for no bound.
            end: Likewise.

        Raises:
            InvalidInput: A time is invalid, or the result is from `mine`, which keeps no times.
        """
        rows = self._window.live_rows
        times, zone = self._window.rows.times[rows], getattr(self.settings, "default_zone", UTC)
        if len(times) and times[0] == NO_TIME:
            raise InvalidInput("the baskets have no times: apply them to a Miner, and use its view")
        try:
            start_us = NO_TIME if start is None else to_microseconds(start, zone)
            end_us = np.inf if end is None else to_microseconds(end, zone)
        except ValueError, TypeError, OverflowError:
            raise InvalidInput(f"start={start!r} or end={end!r} is not a valid time") from None
        return self._wrap_subset(self._mine_rows(rows[(times >= start_us) & (times < end_us)]))

    def itemsets(self, kind: str = "frequent", *, group: Item | None = None) -> Itemsets:
        """Return a mapping from itemsets to their counts.

        Args:
            kind: "frequent", "closed" (no superset has the same count) or "maximal" (no superset is
                frequent).
            group: If set, only the baskets of this group.

        Raises:
            InvalidInput: `kind` is unknown.
        """
        if group is not None:
            return self.select_group(group).itemsets(kind)
        if kind not in self._itemsets:
            self._itemsets[kind] = Itemsets.from_index(self._index, self.min_count, kind)
        return self._itemsets[kind]

    def border(self, *, group: Item | None = None) -> NegativeBorder:
        """Return the counts of the infrequent itemsets whose proper subsets are all frequent.

        Args:
            group: If set, only the baskets of this group.

        Raises:
            StreamerError: The baskets were not retained.
        """
        if group is not None:
            return self.select_group(group).border()
        max_length = MiningContext(self.min_count, self.settings).max_length
        return NegativeBorder(self._index, self._window, self.min_count, max_length)

    def rules(self, *, group: Item | None = None, **changes: Any) -> Rules:
        """Return the association rules with their current counts.

        Args:
            group: If set, only the baskets of this group.
            **changes: Rule settings to override, such as `min_confidence`. Nothing is mined again.

        Raises:
            InvalidSetting: A keyword is not a rule setting, or its value is invalid.
            BudgetExceeded: There are more than `max_rules` rules.
        """
        if group is not None:
            return self.select_group(group).rules(**changes)
        reject_unknown_names(changes, RuleSettings.get_names())
        return self._generate_rules(self.settings.with_changes(changes)) if changes else self._rules

    def get_published_rules(self) -> Rules:
        """Return the same rules as `rules()`, with the counts last published in an update."""
        return self._rules if self._published is None else self._published

    def encode_published_log(self) -> bytes:
        return self.get_published_rules().encode_published_log()

    def count(self, items: Iterable[Item], *, group: Item | None = None) -> int:
        """Return the number of baskets that contain an itemset, frequent or not.

        Args:
            items: The itemset. An unknown item gives 0.
            group: If set, only the baskets of this group.

        Raises:
            InvalidInput: `items` is not a collection of valid items.
            StreamerError: The itemset is infrequent and the baskets were not retained.
        """
        if group is not None:
            return self.select_group(group).count(items)
        codes = self._index.item_labels.vocabulary.find_codes(items)
        node = self._index.find_node(codes)
        if node == NO_NODE:
            return len(self._window.get_matching_rows(codes))
        return int(self._index.tree.count[node])

    def items(
        self,
        search: str = "",
        category: Item | None = None,
        *,
        min_count: int = 0,
        group: Item | None = None,
    ) -> list[CountedItem]:
        """List the items that are in a basket or in the catalog, by descending count.

        Args:
            search: A substring of the item or of its label, ignoring case and accents.
            category: If set, only items of this category.
            min_count: A lower count is None, and its item is listed only if it is in the catalog.
            group: If set, only the baskets of this group.

        Raises:
            StreamerError: The baskets were not retained.
        """
        return search_items(
            self.select_group(group)._window, self.catalog, search, category, min_count
        )

    def related(
        self,
        item: Item,
        k: int = 10,
        *,
        exclude: Iterable[Item] = (),
        category: Item | None = None,
        fallback: bool = False,
        group: Item | None = None,
    ) -> Recommendations:
        """Return the items that go with `item`, whatever `min_support` and `min_confidence` are.

        Args:
            item: The item. An unknown one has no related items.
            k: The maximum number of items.
            exclude: Items to omit.
            category: If set, only items of this category in the catalog.
            fallback: Complete a short list with best sellers, which have no `rule`. Those that
                share a category with a requested item come first.
            group: If set, only this group's baskets; `fallback` then also adds overall entries.

        Returns:
            Available items by descending score, each with its one-to-one rule, whose count is at
                least the `min_count` setting.

        Raises:
            InvalidInput: `k` is negative, or `item` or `exclude` is not valid.
            StreamerError: The baskets were not retained.
        """
        return self.select_group(group).rank_items(
            [item], k, exclude, category, use_rules=False, fallback=fallback
        )

    def recommend(
        self,
        cart: Iterable[Item],
        k: int = 5,
        fill: bool | None = None,
        *,
        exclude: Iterable[Item] = (),
        category: Item | None = None,
        fallback: bool = False,
        group: Item | None = None,
    ) -> Recommendations:
        """Recommend items that are not in `cart`.

        Args:
            cart: The items already selected. Unknown ones are listed in the result's `unknown`.
            k: The maximum number of recommendations.
            fill: If the rules give fewer than `k` items, append the items related to those in
                `cart`. True by default, unless the baskets were not retained.
            exclude: Items to omit.
            category: If set, only items of this category in the catalog.
            fallback: Complete a short list with best sellers, which have no `rule`. Those that
                share a category with a requested item come first.
            group: If set, only this group's baskets; `fallback` then also adds overall entries.

        Returns:
            Distinct available items: those of mined rules, by descending confidence and then lift;
                related items, by descending total score; then best sellers.

        Raises:
            InvalidInput: `k` is negative, or `cart` or `exclude` is not a collection of items.
            BudgetExceeded: There are more than `max_rules` rules.
            StreamerError: `fill=True` or `fallback` needs the baskets, and they were not retained.
        """
        fill = self._window_source is not None if fill is None else fill
        return self.select_group(group).rank_items(
            cart, k, exclude, category, fill=fill, fallback=fallback
        )

    def rank_items(
        self,
        cart: Iterable[Item],
        k: int,
        exclude: Iterable[Item],
        category: Item | None = None,
        *,
        use_rules: bool = True,
        fill: bool = True,
        fallback: bool = False,
        min_count: int = 0,
        min_pair_count: int = 0,
    ) -> Recommendations:
        """Implement `recommend`, or `related` without `use_rules`.

        No item's count below `min_count`, and no pair below `min_pair_count`, affects the result.
        """
        if sources := self._ranking_sources:
            options = {"use_rules": use_rules, "fill": fill}
            limits = min_count, min_pair_count
            return rank_group_items(*sources, cart, k, exclude, category, fallback, limits, options)
        vocabulary, items = self._index.item_labels.vocabulary, normalize_query_items(cart)
        codes = set(vocabulary.find_codes(items))
        if use_rules:  # A cart contains `not:x` unless it contains `x`.
            absent = enumerate(vocabulary.absent.tolist())
            codes |= {absent_code for absent_code, code in absent if code not in codes}
        source = CartSource(
            list(codes),
            min_count,
            min_pair_count,
            lambda: self._recommender,
            lambda: self._related_items,
        )
        entries = recommend_items(
            source,
            k,
            items,
            self.catalog,
            basket_count=self.baskets,
            exclude=normalize_query_items(exclude),
            category=category,
            use_rules=use_rules,
            fill=fill,
            fallback=fallback,
        )
        unknown = (item for item in items if not self._is_known_item(item, max(min_count, 1)))
        return Recommendations(entries, unknown)

    def _is_known_item(self, text: str, min_count: int) -> bool:
        vocabulary, window = self._index.item_labels.vocabulary, self._window_source
        code = vocabulary.find_code(text)
        if not isinstance(window, WindowSnapshot):  # `mine` has seen only its own baskets' items.
            return code != BLANK
        is_counted = 0 <= code < len(window.item_counts) and window.item_counts[code] >= min_count
        return bool(is_counted or self.catalog.find_entry(text) or code in vocabulary.excluded)

    @cached_property
    def pair_finder(self) -> PairFinder:
        """Computes the related lists of many items at once, on any thread and without the GIL."""
        return PairFinder(self._window, self.baskets, self.settings, self.catalog.unavailable_items)

    def supporting(
        self,
        items: Iterable[Item],
        limit: int | None = None,
        without: Sequence[Item] = (),
        *,
        group: Item | None = None,
    ) -> list[Item]:
        """Return the ids of the baskets that contain an itemset.

        Args:
            items: The items that a basket must contain.
            limit: The maximum number of ids, or None for all.
            without: If not empty, baskets that contain all of these items are excluded.
            group: If set, only the baskets of this group.

        Raises:
            InvalidInput: `items` or `without` has an invalid item, or `limit` is negative.
            StreamerError: The baskets were not retained.
        """
        validate_limit(limit)
        window = self.select_group(group)._window
        codes = window.vocabulary.find_codes(items)
        rows = window.get_matching_rows(codes)
        if len(without):
            all_codes = list({*codes, *window.vocabulary.find_codes(without)})
            rows = np.delete(rows, rows.searchsorted(window.get_matching_rows(all_codes)))
        return window.get_ids(rows[:limit])

    def preview(self, *, group: Item | None = None) -> list[ThresholdPreview]:
        """Return the itemset and rule counts at a range of descending support thresholds.

        The list ends at the first threshold that exceeds a budget.

        Args:
            group: If set, only the baskets of this group.

        Raises:
            StreamerError: The baskets were not retained.
        """
        return preview_thresholds(self.select_group(group)._window.basket_set, self.settings)

    def count_itemsets(
        self, offsets: Int64Array, indexes: Int32Array, items: Sequence[str]
    ) -> Int64Array:
        """Count each row of a ragged array of `indexes` into the normalized `items`."""
        codes = np.array(list(map(self._window.vocabulary.find_code, items)), np.int32)
        return count_itemsets(self._window, offsets, codes[indexes])

    def get_live_baskets(self) -> BasketBlock:
        return self._window.export_block(self._window.live_rows)

    @property
    def live_count(self) -> int:
        """The number of live baskets, including those that `ignore_baskets_over` excludes."""
        return self._window.live_count

    def get_time_range(self) -> tuple[datetime, datetime] | None:
        """Return the times of the oldest and newest baskets, or None if there are no times."""
        times = self._window.rows.times[self._window.live_rows]
        if not len(times) or times[0] == NO_TIME:
            return None
        return to_datetime(int(times.min())), to_datetime(int(times.max()))

    def advice(self, *, suggest: bool = True) -> str | None:
        """Explain why the result is limited or has no rules, and which settings to use.

        Args:
            suggest: Without rules, mine at lower thresholds to find some that give about ten.

        Returns:
            A message for the user, or None if the result has rules and is not limited.

        Raises:
            BudgetExceeded: There are more than `max_rules` rules.
        """
        if self._limit_advice:
            return self._limit_advice
        if not self.baskets:
            max_length = self.settings.ignore_baskets_over
            if max_length and self._window_source is not None and self.live_count:
                return (
                    f"Every basket ({self.live_count:,}) has more items than "
                    f"ignore_baskets_over={max_length}, and is ignored. Raise that setting."
                )
            return (
                "The group has no baskets."
                if self._ranking_sources
                else "There are no baskets yet."
            )
        if len(self._rules):
            return None
        arguments = self._index, self.min_count, self.settings
        if not suggest:
            return describe_cause(*arguments)

        def search() -> str:
            baskets = None if self._window_source is None else self._window.basket_set
            return suggest_thresholds(*arguments, baskets)

        suggestion = self._advice_cache.get_text(self._change_count, self.baskets, search)
        return f"{describe_cause(*arguments)} {suggestion}"

    @cached_property
    def _window(self) -> WindowSnapshot:
        if self._window_source is None:
            raise StreamerError("the query needs baskets, which partitioned mining does not keep")
        return self._window_source() if callable(self._window_source) else self._window_source

    @property
    def _groups(self) -> GroupSnapshot:
        if self._window.groups is None:
            raise InvalidInput("there are no groups to select from: group requires group_by")
        return self._window.groups

    def _find_group_code(self, group: Item) -> int | None:
        try:
            if name := normalize_tag(group):
                return self._groups.find_code(name)
        except TypeError, UnicodeError:
            pass
        raise InvalidInput(f"group must be text that is not blank, or a number, not {group!r}")

    def _find_group_rows(self, code: int | None) -> Int32Array:
        return np.empty(0, np.int32) if code is None else self._window.find_group_rows(code)

    def _mine_rows(self, rows: Int32Array) -> MinedSubset:
        return mine_subset(self._window.copy_subset(rows), self.settings)

    def _wrap_subset(self, subset: MinedSubset) -> Result:
        return Result(
            subset.rules.itemset_index,
            subset.min_count,
            subset.settings,
            subset.stats,
            subset.window,
            published=subset.rules,
            limit_advice=subset.limit_advice,
            catalog=self.catalog,
            advice_cache=subset.advice_cache,
        )

    @cached_property
    def _published(self) -> Rules | None:
        if isinstance(source := self._published_source, RuleTableSnapshot):
            return Rules(self._index, *source.get_published_rules())
        return source

    @cached_property
    def _rules(self) -> Rules:
        if self._published is None:
            return self._generate_rules(self.settings)
        return Rules(self._index, self._published.rule_nodes)

    @cached_property
    def _recommender(self) -> Recommender:
        return Recommender(self._rules)

    @cached_property
    def _related_items(self) -> RelatedItems:
        return RelatedItems(self.pair_finder)

    def _generate_rules(self, settings: ItemsetSettings) -> Rules:
        try:
            return select_rules_at_threshold(self._index, self.min_count, settings)
        except BudgetOverflowError as overflow:
            violation = BudgetViolation.from_overflow(self.min_count, overflow)
        search = ThresholdSearch(lambda _threshold: self._index, settings)
        baskets = self._window.basket_set if self._window_source else None
        raise make_budget_error(search, violation, settings, self.baskets, baskets)

    def _get_display_table(self) -> tuple[str, Sequence[str], Sequence[Sequence[object]]]:
        caption, columns, rows = self.itemsets()._get_display_table()
        flags = ", limited" * self.limited + ", incomplete" * (not self.complete)
        heading = f"{self.baskets:,} baskets, min_count {self.min_count:,}{flags}: {caption}"
        return heading if rows else f"{heading}. {self.advice()}", columns, rows
