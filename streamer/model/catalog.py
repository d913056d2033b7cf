"""The catalog: each item's label, category and availability."""

from collections.abc import Iterable, Iterator, Mapping, Set
from numbers import Integral

from rpds import HashTrieMap, HashTrieSet

from streamer.errors import InvalidInput
from streamer.model.events import Item
from streamer.model.format_v1 import CatalogItem
from streamer.model.text import normalize_item

type CatalogChanges = Mapping[str, CatalogItem | None]
"""By item, its new entry, or None if it was deleted."""

_NO_ITEMS: HashTrieSet[str] = HashTrieSet()


class Catalog(Mapping[Item, CatalogItem]):
    """An immutable mapping from an item to its `CatalogItem`.

    An item that it lacks is available, and has no label or category.
    """

    def __init__(self) -> None:
        # Persistent maps, so that a change to one item's stock does not copy the catalog.
        self._entries: HashTrieMap[str, CatalogItem] = HashTrieMap()
        self._items_by_category: HashTrieMap[str, HashTrieSet[str]] = HashTrieMap()
        # A plain set, as every ranking reads it. Only a change of availability copies it.
        self.unavailable_items: frozenset[str] = frozenset()

    def __getitem__(self, item: Item) -> CatalogItem:
        return self._entries[normalize_item(item)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"<Catalog: {len(self):,} items, {len(self.unavailable_items):,} unavailable>"

    def find_entry(self, text: str) -> CatalogItem | None:
        """Return the entry of an item's normalized `text`. Faster than `get`."""
        return self._entries.get(text)

    def list_entries(self) -> list[CatalogItem]:
        return list(self._entries.values())

    def get_category_items(self, category: Item) -> Set[str]:
        if not isinstance(category, str | Integral):
            raise InvalidInput(
                f"category must be text or an integer, not {type(category).__name__}"
            )
        return self._items_by_category.get(normalize_item(str(category)), _NO_ITEMS)

    def get_same_category_items(self, texts: Iterable[str]) -> set[str]:
        """Return the items that share a category with any of the normalized `texts`."""
        entries = map(self.find_entry, texts)
        categories = {entry.category for entry in entries if entry and entry.category}
        return set().union(*map(self.get_category_items, categories))

    def get_labels(self, items: Iterable[Item]) -> dict[str, str]:
        """Return the label of each of `items` that has one."""
        entries = map(self.find_entry, map(str, items))
        return {entry.item: entry.label for entry in entries if entry and entry.label}

    def with_changes(self, changes: CatalogChanges) -> Catalog:
        if not changes:
            return self
        entries, categories = self._entries, self._items_by_category
        unavailable, toggled_items = self.unavailable_items, set()
        for item, entry in changes.items():
            if (previous := entries.get(item)) and previous.category:
                members = categories[previous.category].remove(item)
                categories = (
                    categories.insert(previous.category, members)
                    if members
                    else categories.remove(previous.category)
                )
            if entry and entry.category:
                members = categories.get(entry.category, _NO_ITEMS).insert(item)
                categories = categories.insert(entry.category, members)
            if (entry is None or entry.available) == (item in unavailable):
                toggled_items.add(item)
            entries = entries.insert(item, entry) if entry else entries.discard(item)
        catalog = Catalog()
        catalog._entries, catalog._items_by_category = entries, categories
        catalog.unavailable_items = unavailable ^ toggled_items if toggled_items else unavailable
        return catalog


EMPTY_CATALOG = Catalog()
