"""Lists the items of the window and of the catalog, with their counts."""

from operator import attrgetter

import numpy as np

from streamer.engine.window.snapshot import WindowSnapshot
from streamer.model.catalog import Catalog
from streamer.model.events import Item
from streamer.model.format_v1 import CatalogItem
from streamer.model.text import fold_text, normalize_item


class CountedItem(CatalogItem, frozen=True):
    """An item with its `label`, `category` and `available` from the catalog.

    Attributes:
        count: The number of baskets that contain it. Over HTTP, null if the token may not see it.
    """

    count: int | None = None


def search_items(
    window: WindowSnapshot, catalog: Catalog, search: str, category: Item | None, min_count: int
) -> list[CountedItem]:
    """Return the matches by descending count, then by text.

    A count below `min_count` is None and sorts as 0. Unless it is in `catalog`, an item with such
    a count or with a count of 0 is omitted.
    """
    vocabulary, query = window.vocabulary, fold_text(normalize_item(search))
    codes = np.flatnonzero(window.item_counts >= max(min_count, 1))
    codes = codes[codes >= len(vocabulary.absent)]
    texts = [str(vocabulary.labels[code]) for code in codes.tolist()]
    counts = dict(zip(texts, window.item_counts[codes].tolist(), strict=True))
    if category is None:
        entries = catalog.list_entries()
        entries += [CatalogItem(text) for text in texts if not catalog.find_entry(text)]
    else:
        entries = [catalog[item] for item in catalog.get_category_items(category)]
    default_count = None if min_count else 0
    matches = [
        CountedItem(
            entry.item,
            entry.label,
            entry.category,
            entry.available,
            counts.get(entry.item, default_count),
        )
        for entry in entries
        if query in fold_text(entry.item) or query in fold_text(entry.label or "")
    ]
    matches.sort(key=attrgetter("item"))  # Two stable sorts are faster than one by tuples.
    return sorted(matches, key=lambda match: match.count or 0, reverse=True)
