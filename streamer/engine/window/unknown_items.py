"""Reports the items that settings name but no basket contains, which are usually misspelt."""

from collections.abc import Iterator

import numpy as np

from streamer.engine.window.basket_set import BasketSet
from streamer.model.events import Item
from streamer.settings.mining_settings import ItemsetSettings

_ITEM_SETTINGS = ("antecedents", "consequents", "exclude", "absent")

type UnknownItems = set[tuple[str, Item]]
"""Pairs of a setting's name and one of its items."""


def find_unknown_items(baskets: BasketSet, settings: ItemsetSettings) -> UnknownItems:
    pairs = [(name, item) for name in _ITEM_SETTINGS for item in getattr(settings, name) or ()]
    if not pairs:
        return set()
    # One extra element, which the code of an item outside the vocabulary (-1) selects.
    is_used = np.zeros(len(baskets.vocabulary) + 1, np.bool_)
    is_used[baskets.codes[: baskets.offsets[-1]]] = True
    return {pair for pair in pairs if not is_used[baskets.vocabulary.find_codes(pair[1:])[0]]}


def format_unknown_items(unknown_items: UnknownItems) -> Iterator[str]:
    for setting_name in _ITEM_SETTINGS:
        if items := sorted(repr(item) for name, item in unknown_items if name == setting_name):
            yield f"{setting_name} names {', '.join(items)}, which no basket contains"
