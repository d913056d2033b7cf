"""Caches the related items and best sellers of one result, and supplies them to the ranking."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from itertools import islice, pairwise, repeat

import numpy as np

from streamer.engine.results.recommender import Recommender
from streamer.engine.results.related_pairs import PairFinder, RelatedPairs
from streamer.engine.runtime.arrays import BoolArray, Int32Array
from streamer.model.events import Item
from streamer.model.format_v1 import Rule
from streamer.model.recommendation import (
    ItemFilter,
    Recommendation,
    RelatedEntry,
    RelatedList,
    filter_entries,
)

# Longer than a typical `k`, so that most filtered requests need no second scan.
_CACHED_LIST_LENGTH = 40
_MAX_CACHE_BYTES = 2**25
_LIST_BYTES, _ENTRY_BYTES, _RULE_BYTES = 250, 170, 550  # Approximate sizes of the cached objects.


class RelatedItems:
    """Thread-safe: a race can only repeat a computation. A full cache is emptied."""

    def __init__(self, finder: PairFinder) -> None:
        self.finder = finder
        self._lists: dict[tuple[int, int], RelatedList] = {}  # By source code and min_count.
        self._rules: dict[RelatedEntry, Rule] = {}
        self._cache_bytes = 0

    def get_lists(self, codes: Sequence[int], min_count: int) -> dict[int, RelatedList]:
        """Return the first `_CACHED_LIST_LENGTH` related items of each known code."""
        cache, item_count = self._lists, len(self.finder.item_counts)
        lists, missing = {}, []
        for code in codes:
            if (related := cache.get((code, min_count))) is not None:
                lists[code] = related
            elif 0 <= code < item_count:
                missing.append(code)
        if missing:
            for code, related in self.find_lists(missing, _CACHED_LIST_LENGTH, min_count).items():
                self._reserve_cache_bytes(_LIST_BYTES + _ENTRY_BYTES * len(related))
                self._lists[code, min_count] = lists[code] = related
        return lists

    def find_lists(
        self, codes: list[int], length: int, min_count: int, is_candidate: BoolArray | None = None
    ) -> dict[int, RelatedList]:
        """Compute the list of each code, without the cache of lists."""
        lists: dict[int, RelatedList] = {}
        for code in codes:
            if pairs := self.finder.find_cached_pairs(code, length, min_count, is_candidate):
                lists |= self._decode_lists([code], pairs)
        if scanned := [code for code in codes if code not in lists]:
            sources = np.array(scanned, np.int32)
            pairs = self.finder.find_pairs(sources, length, min_count, is_candidate)
            lists |= self._decode_lists(scanned, pairs)
        return lists

    def _decode_lists(self, sources: list[int], pairs: RelatedPairs) -> dict[int, RelatedList]:
        labels, item_counts = self.finder.vocabulary.labels, self.finder.item_counts
        lists: dict[int, RelatedList] = {}
        for source, (start, stop) in zip(sources, pairwise(pairs.offsets.tolist()), strict=True):
            lists[source] = ()
            if start < stop:
                codes = pairs.codes[start:stop]
                entries = map(
                    RelatedEntry,
                    pairs.scores[start:stop].tolist(),
                    repeat(str(labels[source])),
                    map(str, map(labels.__getitem__, codes.tolist())),
                    pairs.counts[start:stop].tolist(),
                    repeat(int(item_counts[source])),
                    item_counts[codes].tolist(),
                )
                lists[source] = list(entries)
        return lists

    def get_rules(self, entries: list[RelatedEntry]) -> list[Rule]:
        cache = self._rules
        if missing := [entry for entry in entries if entry not in cache]:
            find_code = self.finder.vocabulary.find_code
            rows = [(find_code(e.source), find_code(e.item), e.pair_count) for e in missing]
            rules = self.finder.build_rules(*np.array(rows, np.int32).T)
            cache.update(zip(missing, rules, strict=True))
            self._reserve_cache_bytes(_RULE_BYTES * len(missing))
        return [cache[entry] for entry in entries]

    def get_candidate_mask(self, is_allowed: ItemFilter) -> BoolArray:
        mask, labels = self.finder.is_candidate.copy(), self.finder.vocabulary.labels
        mask[mask] = [is_allowed(str(labels[code])) for code in np.flatnonzero(mask).tolist()]
        return mask

    def select_best_sellers(
        self, k: int, is_allowed: ItemFilter, min_count: int, among: Collection[str] | None
    ) -> list[Item]:
        if among is None:
            codes, negated_counts = self._best_sellers
        else:
            codes = self.finder.find_known_codes(among)
            codes, negated_counts = self._sort_by_count(codes[self.finder.is_candidate[codes]])
        visible = codes[: negated_counts.searchsorted(-min_count, side="right")]
        labels = map(self.finder.vocabulary.labels.__getitem__, visible.data)
        return list(islice((item for item in labels if is_allowed(str(item))), min(k, len(codes))))

    @cached_property
    def _best_sellers(self) -> tuple[Int32Array, Int32Array]:
        return self._sort_by_count(np.flatnonzero(self.finder.is_candidate).astype(np.int32))

    def _sort_by_count(self, codes: Int32Array) -> tuple[Int32Array, Int32Array]:
        """Return `codes` by descending count and then by text, and their negated counts."""
        finder = self.finder
        codes = codes[np.lexsort((finder.text_order[codes], -finder.item_counts[codes]))]
        return codes, -finder.item_counts[codes]

    def _reserve_cache_bytes(self, byte_count: int) -> None:
        self._cache_bytes += byte_count
        if self._cache_bytes > _MAX_CACHE_BYTES:
            self._lists, self._rules, self._cache_bytes = {}, {}, byte_count


class CartSource:
    """The engine's `RecommendationSource`, for one request.

    It ignores best sellers below `min_count`, and related items below `min_pair_count`.
    The getters are called only when a stage needs them, because either can be slow or raise.
    """

    def __init__(
        self,
        cart: list[int],
        min_count: int,
        min_pair_count: int,
        get_recommender: Callable[[], Recommender],
        get_related_items: Callable[[], RelatedItems],
    ) -> None:
        self._cart, self._min_count, self._min_pair_count = cart, min_count, min_pair_count
        self._get_recommender, self._get_related_items = get_recommender, get_related_items

    def select_by_rules(self, k: int, is_allowed: ItemFilter) -> list[Recommendation]:
        return self._get_recommender().recommend_items(self._cart, k, is_allowed)

    def get_related_lists(self, length: int, is_allowed: ItemFilter | None) -> list[RelatedList]:
        related_items = self._get_related_items()
        cached = related_items.get_lists(self._cart, self._min_pair_count)
        lists, truncated_codes = [], []
        for code, unfiltered in cached.items():
            related = filter_entries(unfiltered, is_allowed, length) if is_allowed else unfiltered
            if len(related) < length and len(unfiltered) == _CACHED_LIST_LENGTH:
                truncated_codes.append(code)
            else:
                lists.append(related)
        if truncated_codes:
            mask = related_items.get_candidate_mask(is_allowed) if is_allowed else None
            longer = related_items.find_lists(truncated_codes, length, self._min_pair_count, mask)
            lists += longer.values()
        return lists

    def get_pair_rules(self, entries: list[RelatedEntry]) -> list[Rule]:
        return self._get_related_items().get_rules(entries)

    def select_best_sellers(
        self, k: int, is_allowed: ItemFilter, among: Collection[str] | None
    ) -> list[Item]:
        return self._get_related_items().select_best_sellers(k, is_allowed, self._min_count, among)
