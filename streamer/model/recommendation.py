"""The ranking of recommendations, shared by the engine and subscribers.

`recommend_items` takes items from a `RecommendationSource` in stages: mined rules, related items,
best sellers. Every stage applies the same `ItemFilter`.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Set
from itertools import islice
from math import fsum, sqrt
from operator import attrgetter
from typing import Protocol

import msgspec

from streamer.errors import InvalidInput
from streamer.model.catalog import Catalog
from streamer.model.events import Item
from streamer.model.format_v1 import Rule
from streamer.model.text import ABSENT_PREFIX, normalize_item

SUMMED_LIST_LENGTH = 20
"""The number of related items of each cart item whose scores are summed."""
_SHRINKAGE = 10.0  # Added to the antecedent count, so that a few baskets give no high confidence.
_LIFT_SHRINKAGE = 2.0  # Added to the expected count, so that a few baskets give no high lift.
_MAX_LIFT_EXPONENT, _SMALL_CART_SIZE = 1.25, 10

type ItemFilter = Callable[[str], bool]
"""Whether the item with this canonical text may be recommended."""


class Recommendation(msgspec.Struct, frozen=True):
    """An item recommended for a cart, or related to another item.

    Attributes:
        item: The recommended item.
        rule: The rule that justifies it, whose consequent is `item`. None for a best seller that
            `fallback=True` added.
        filled: False if `rule` is a mined rule; True for a related item or a best seller.
        overall: True if it completes a group's list, and comes from the baskets of all groups.
    """

    item: Item
    rule: Rule | None
    filled: bool = False
    overall: bool = False


class Recommendations(list[Recommendation]):
    """A list of `Recommendation`s, best first.

    Attributes:
        unknown: The requested items that are in no basket and not in the catalog, as sorted text.
    """

    def __init__(self, entries: Iterable[Recommendation] = (), unknown: Iterable[str] = ()) -> None:
        super().__init__(entries)
        self.unknown = sorted(unknown)


class RelatedEntry(msgspec.Struct, frozen=True, gc=False):
    """A one-to-one rule from `source` to `item`, which are texts."""

    score: float
    source: str
    item: str
    pair_count: int
    source_count: int
    item_count: int


type RelatedList = Sequence[RelatedEntry]
"""The entries of one source, by descending score and then by item."""


class RecommendationSource(Protocol):
    """The rules and counts for one cart. A method may return fewer entries than requested."""

    def select_by_rules(self, k: int, is_allowed: ItemFilter) -> list[Recommendation]:
        """Return the first `k` allowed items that mined rules give, in `get_sort_key` order."""

    def get_related_lists(self, length: int, is_allowed: ItemFilter | None) -> list[RelatedList]:
        """Return for each cart item at least its first `length` allowed related items."""

    def get_pair_rules(self, entries: list[RelatedEntry]) -> list[Rule]:
        """Return the rule of each of `entries`, which `get_related_lists` returned."""

    def select_best_sellers(
        self, k: int, is_allowed: ItemFilter, among: Collection[str] | None
    ) -> list[Item]:
        """Return `k` allowed items, of `among` unless it is None, by descending count and text."""


def compute_related_score(count: int, antecedent_count: int, consequent_count: int) -> float:
    """Return the score of a one-to-one rule. The engine also compiles this into its kernel.

    The power lets one strong pair outweigh many weak ones in a cart's sum. The divisor keeps a best
    seller from leading every list.
    """
    confidence = count / (antecedent_count + _SHRINKAGE)
    squared = confidence * confidence  # Unlike `**`, rounds identically in every language.
    return squared * squared / sqrt(consequent_count)


def make_related_list(source: str, rules: Iterable[Rule]) -> RelatedList:
    """Return the list of `source` from its one-to-one `rules`, which are in ranking order."""
    entries = []
    for rule in rules:
        counts = rule.count, rule.antecedent_count, rule.consequent_count
        score = compute_related_score(*counts)
        entries.append(RelatedEntry(score, source, str(rule.consequent[0]), *counts))
    return entries


def filter_entries(
    entries: Iterable[RelatedEntry], is_allowed: ItemFilter, length: int
) -> list[RelatedEntry]:
    """Return the first `length` of `entries` whose item is allowed."""
    allowed = (entry for entry in entries if is_allowed(entry.item))
    return list(islice(allowed, min(length, sys.maxsize)))


def recommend_items(
    source: RecommendationSource,
    k: int,
    cart: Set[str],
    catalog: Catalog,
    *,
    basket_count: int,
    exclude: Set[str],
    category: Item | None = None,
    use_rules: bool = True,
    fill: bool = True,
    fallback: bool = False,
) -> list[Recommendation]:
    """Return up to `k` distinct available items. The result for a smaller `k` is a prefix."""
    if k < 0:
        raise InvalidInput(f"k must be at least 0, got {k}")
    category_items = None if category is None else catalog.get_category_items(category)
    is_allowed = _make_item_filter(cart | exclude, catalog.unavailable_items, category_items)
    entries = source.select_by_rules(k, is_allowed) if use_rules and k else []
    if fill and len(entries) < k:
        is_new = _exclude_items(is_allowed, (entry.item for entry in entries))
        related = _select_related_entries(source, k - len(entries), is_new, basket_count)
        rules = source.get_pair_rules(related)
        entries += [Recommendation(rule.consequent[0], rule, True) for rule in rules]
    if fallback and len(entries) < k:
        pools = [category_items]
        if category is None and (similar_items := catalog.get_same_category_items(cart)):
            pools.insert(0, similar_items)
        for pool in pools:
            is_new = _exclude_items(is_allowed, (entry.item for entry in entries))
            items = source.select_best_sellers(k - len(entries), is_new, pool)
            entries += [Recommendation(item, None, True) for item in items]
    return entries


def _make_item_filter(
    excluded: Set[str], unavailable: Set[str], category_items: Set[str] | None
) -> ItemFilter:
    if category_items is not None:
        return lambda item: item in category_items and not (item in excluded or item in unavailable)
    if unavailable:
        return lambda item: item not in excluded and item not in unavailable
    return lambda item: item not in excluded


def _exclude_items(is_allowed: ItemFilter, items: Iterable[Item]) -> ItemFilter:
    texts = set(map(str, items))
    return (lambda item: item not in texts and is_allowed(item)) if texts else is_allowed


def _select_related_entries(
    source: RecommendationSource, k: int, is_allowed: ItemFilter, basket_count: int
) -> list[RelatedEntry]:
    """Return the highest-scoring entry of each of the first `k` items related to the cart.

    Totals cover a fixed, unfiltered prefix of each list, so that a subscriber, which has only such
    prefixes, computes the same order. The items after it follow by their best single score.
    """
    lists = list(filter(None, source.get_related_lists(SUMMED_LIST_LENGTH, None)))
    entries: list[RelatedEntry] = []
    if len(lists) > 1:  # With one list, both orders are its own.
        entries = filter_entries(_rank_by_total(lists, basket_count), is_allowed, k)
        if len(entries) == k or all(len(related) < SUMMED_LIST_LENGTH for related in lists):
            return entries
    is_new, length = _exclude_items(is_allowed, (entry.item for entry in entries)), k - len(entries)
    lists = source.get_related_lists(length, is_new)
    if len(lists) == 1:
        return [*entries, *lists[0][:length]]
    groups = _group_by_item(lists, length)
    best_entries = sorted((group[0] for group in groups), key=lambda e: (-e.score, e.item))
    return entries + best_entries[:length]


def _rank_by_total(lists: list[RelatedList], basket_count: int) -> Iterator[RelatedEntry]:
    """Yield each item's best entry, by descending total and then by item.

    The sum of the scores is close to their maximum. The lifts of the next two entries reward an
    item on which several cart items agree, less so in a large cart, where some agree by chance.
    """
    exponent = _MAX_LIFT_EXPONENT * min(1, _SMALL_CART_SIZE / len(lists))
    ranked = []
    for group in _group_by_item(lists, SUMMED_LIST_LENGTH):
        best = group[0]
        total = best.score
        if len(group) > 1:
            total, lift_product = fsum([entry.score for entry in group]), 1.0
            for entry in group[1:3]:
                expected_count = entry.source_count * entry.item_count / max(basket_count, 1)
                lift_product *= max(entry.pair_count / (expected_count + _LIFT_SHRINKAGE), 1.0)
            total *= lift_product**exponent
        ranked.append((-total, best.item, best))
    ranked.sort()
    return (best for _, _, best in ranked)


def _group_by_item(lists: list[RelatedList], length: int) -> Iterable[list[RelatedEntry]]:
    """Group the first `length` entries of each list, by descending score and then by source."""
    by_source = sorted(filter(None, lists), key=lambda related: related[0].source)
    entries = [entry for related in by_source for entry in related[:length]]
    entries.sort(key=attrgetter("score"), reverse=True)  # Stable, also in reverse.
    groups: defaultdict[str, list[RelatedEntry]] = defaultdict(list)
    for entry in entries:
        groups[entry.item].append(entry)
    return groups.values()


def get_sort_key(
    count: int, antecedent_count: int, consequent_count: int, basket_count: int, item: str
) -> tuple[float, float, str]:
    """Return a key that sorts by descending confidence, then descending lift, then `item`."""
    return (
        -count / antecedent_count,
        -count * basket_count / (antecedent_count * consequent_count),
        item,
    )


def select_recommendations(
    rules: Iterable[Rule], cart: Set[str], k: int, absent: Iterable[Item] = ()
) -> list[Recommendation]:
    """Return the top `k` items not in `cart`. `cart` must satisfy each rule's antecedent."""
    excluded = cart | {ABSENT_PREFIX + normalize_item(item) for item in absent}
    get_counts = attrgetter("count", "antecedent_count", "consequent_count", "baskets")

    def get_rule_key(rule: Rule) -> tuple[object, ...]:
        item_key = get_sort_key(*get_counts(rule), str(rule.consequent[0]))
        return item_key, -rule.count, len(rule.antecedent), rule.id

    candidates = [
        rule
        for rule in rules
        if len(rule.consequent) == 1 and rule.lift > 1 and str(rule.consequent[0]) not in excluded
    ]
    best_rules: dict[Item, Rule] = {}
    for rule in sorted(candidates, key=get_rule_key):
        best_rules.setdefault(rule.consequent[0], rule)
    return [Recommendation(item, rule) for item, rule in best_rules.items()][:k]
