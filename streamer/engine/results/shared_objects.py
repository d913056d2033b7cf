"""Converts arrays to Python objects that rules share, as allocation dominates their iteration."""

from typing import Any

import numpy as np

from streamer.engine.rules.itemset_index import ItemsetIndex
from streamer.engine.runtime.arrays import Array, Int32Array, Int64Array
from streamer.model.events import Item

_MIN_SHARED_VALUES = 1024


class SideDecoder:
    """Decodes each antecedent or consequent once."""

    def __init__(self, index: ItemsetIndex) -> None:
        self._index = index
        self._items, self._item_count = np.empty(1, object), 1
        self._positions = np.zeros(len(index.tree), np.int32)  # By node: in `_items`, or 0.

    def get_items(self, nodes: Int32Array) -> list[tuple[Item, ...]]:
        new_nodes = np.unique(nodes[self._positions.take(nodes) == 0])
        start, stop = self._item_count, self._item_count + len(new_nodes)
        if stop > len(self._items):
            self._items = np.concatenate([self._items, np.empty(stop, object)])
        self._items[start:stop] = np.fromiter(self._index.get_items(new_nodes), object)
        self._positions[new_nodes], self._item_count = np.arange(start, stop), stop
        items: list[tuple[Item, ...]] = self._items.take(self._positions.take(nodes)).tolist()
        return items


def to_shared_objects(values: Array, keys: Int64Array) -> list[Any]:
    """Return `values.tolist()`, with one object for the values that have equal `keys`."""
    if len(keys) >= _MIN_SHARED_VALUES and 2 * (spread := np.ptp(keys)) < len(keys):
        indexes, distinct = keys - keys.min(), np.zeros(spread + 1, values.dtype)
        distinct[indexes] = values
        values = distinct.astype(object).take(indexes)
    objects: list[Any] = values.tolist()
    return objects
