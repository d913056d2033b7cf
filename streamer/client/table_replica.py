"""A subscriber's replica of the catalog and of the related items."""

from collections.abc import Iterable

from streamer.model.catalog import EMPTY_CATALOG
from streamer.model.format_v1 import Rule
from streamer.model.table_records import AnyTableMessage, CatalogMessage, CatalogRecord
from streamer.model.text import ABSENT_PREFIX


class TableReplica:
    """Unless `items` is empty, it stores only the related items of `items`."""

    def __init__(self, items: Iterable[str] = ()) -> None:
        self.catalog = EMPTY_CATALOG
        self.related_rules: dict[str, list[Rule]] = {}
        self.absent_items: set[str] = set()
        """The items `x` for which `not:x` has had related items so far."""
        self._item_filter = set(items)
        self._best_sellers: list[str] | None = None

    def apply_message(self, message: AnyTableMessage) -> None:
        if isinstance(message, CatalogMessage):
            entries = map(CatalogRecord.to_catalog_item, message.changed)
            changes = dict.fromkeys(message.removed) | {entry.item: entry for entry in entries}
            catalog = EMPTY_CATALOG if message.snapshot else self.catalog
            self.catalog = catalog.with_changes(changes)
            return
        self._best_sellers = None
        if message.snapshot:
            self.related_rules = {}
        for item in message.removed:
            self.related_rules.pop(item, None)
        for record in message.changed:
            if not self._item_filter or record.item in self._item_filter:
                self.related_rules[record.item] = record.related
                if record.item.startswith(ABSENT_PREFIX):
                    self.absent_items.add(record.item.removeprefix(ABSENT_PREFIX))

    def get_best_sellers(self) -> list[str]:
        """Return the items that occur in a related list, by descending count and then by text."""
        if self._best_sellers is None:
            counts = {
                str(rule.consequent[0]): rule.consequent_count
                for rules in self.related_rules.values()
                for rule in rules
            }
            self._best_sellers = sorted(counts, key=lambda item: (-counts[item], item))
        return self._best_sellers
