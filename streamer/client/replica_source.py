"""Supplies a subscriber's replica to the shared ranking."""

from collections.abc import Collection, Set
from itertools import islice

from streamer.client.replica import Replica
from streamer.client.table_replica import TableReplica
from streamer.model.events import Item
from streamer.model.format_v1 import Rule
from streamer.model.recommendation import (
    ItemFilter,
    Recommendation,
    RelatedEntry,
    RelatedList,
    filter_entries,
    make_related_list,
    select_recommendations,
)
from streamer.model.text import ABSENT_PREFIX


class ReplicaSource:
    """The `RecommendationSource` of one request. The replicas must not change during its use."""

    def __init__(
        self, replica: Replica, tables: TableReplica, cart: Set[str], *, has_negations: bool
    ) -> None:
        """With `has_negations`, `cart` contains `not:x` unless it contains `x`."""
        self._replica, self._tables, self._cart = replica, tables, cart
        absent_items = replica.absent_items | tables.absent_items if has_negations else set()
        self._sources = cart | {ABSENT_PREFIX + item for item in absent_items - cart}

    def select_by_rules(self, k: int, is_allowed: ItemFilter) -> list[Recommendation]:
        rules = self._replica.find_rules_for_cart(self._sources)
        candidates = (rule for rule in rules if is_allowed(str(rule.consequent[0])))
        return select_recommendations(candidates, self._cart, k, self._replica.absent_items)

    def get_related_lists(self, length: int, is_allowed: ItemFilter | None) -> list[RelatedList]:
        related_rules = self._tables.related_rules
        sources = self._sources & related_rules.keys()
        lists = [make_related_list(source, related_rules[source]) for source in sources]
        return (
            [filter_entries(related, is_allowed, length) for related in lists]
            if is_allowed
            else lists
        )

    def get_pair_rules(self, entries: list[RelatedEntry]) -> list[Rule]:
        related_rules = self._tables.related_rules
        return [
            next(rule for rule in related_rules[entry.source] if rule.consequent[0] == entry.item)
            for entry in entries
        ]

    def select_best_sellers(
        self, k: int, is_allowed: ItemFilter, among: Collection[str] | None
    ) -> list[Item]:
        items = self._tables.get_best_sellers()
        allowed = (item for item in items if (among is None or item in among) and is_allowed(item))
        return list(islice(allowed, min(k, len(items))))
