"""Mappings from itemsets to their counts."""

from abc import abstractmethod
from collections.abc import ItemsView, Iterable, Iterator, Mapping, Sequence, ValuesView
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from streamer.engine.results.display import MAX_DISPLAY_ROWS, Tabular, format_caption
from streamer.engine.results.top_k import select_top_k_with_ties
from streamer.engine.rules.itemset_index import ItemsetIndex
from streamer.engine.rules.subset_links import SUBSET, SUPERSET
from streamer.engine.runtime.arrays import Int32Array
from streamer.engine.window.vocabulary import normalize_query_items
from streamer.errors import InvalidInput
from streamer.model.events import Item

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

_KINDS = ("frequent", "closed", "maximal")
_CHUNK_SIZE = 16384


class Itemset(msgspec.Struct, frozen=True, gc=False):
    """An itemset, the number of baskets that contain it, and that number as a fraction of all."""

    items: tuple[Item, ...]
    count: int
    support: float


class CountMapping(Tabular, Mapping[frozenset[Item], int]):
    """Base mapping whose views use `iterate_records`, which avoids a lookup per key."""

    @abstractmethod
    def iterate_records(self) -> Iterator[Itemset]: ...

    @abstractmethod
    def _get_count(self, items: set[str]) -> int | None: ...

    def __getitem__(self, items: Iterable[Item]) -> int:
        try:
            count = self._get_count(normalize_query_items(items))
        except InvalidInput, TypeError:
            count = None
        if count is None:
            raise KeyError(items)
        return count

    def __iter__(self) -> Iterator[frozenset[Item]]:
        return (frozenset(record.items) for record in self.iterate_records())

    def items(self) -> ItemsView[frozenset[Item], int]:
        return _CountItemsView(self)

    def values(self) -> ValuesView[int]:
        return _CountValuesView(self)

    def to_pandas(self) -> pd.DataFrame:
        """Return a DataFrame with mlxtend's columns, `support` and `itemsets`.

        Raises:
            ImportError: The `pandas` extra is not installed.
        """
        import pandas as pd

        rows = [(record.support, frozenset(record.items)) for record in self.iterate_records()]
        return pd.DataFrame(rows, columns=["support", "itemsets"]).astype({"support": float})

    def to_polars(self) -> pl.DataFrame:
        """Return a DataFrame with the columns `items` (a list), `length`, `count` and `support`."""
        from streamer.engine.results.polars_frames import build_itemset_frame

        return build_itemset_frame(self.iterate_records())

    def _get_display_records(self) -> tuple[str, Iterable[Itemset]]:
        return "found", islice(self.iterate_records(), MAX_DISPLAY_ROWS)

    def _get_display_table(self) -> tuple[str, Sequence[str], Sequence[Sequence[object]]]:
        order, records = self._get_display_records()
        rows = list(map(msgspec.structs.astuple, records))
        return format_caption(len(self), "itemset", order), Itemset.__struct_fields__, rows


class _CountItemsView(ItemsView[Any, int]):
    _mapping: CountMapping

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        records = self._mapping.iterate_records()
        return ((frozenset(record.items), record.count) for record in records)


class _CountValuesView(ValuesView[int]):
    _mapping: CountMapping

    def __iter__(self) -> Iterator[int]:
        return (record.count for record in self._mapping.iterate_records())


class Itemsets(CountMapping):
    """A read-only mapping from a `frozenset` of items to the number of baskets that contain it.

    Returned by `Result.itemsets`. Any iterable of items is accepted as a key, and a missing itemset
    raises `KeyError`. `len()` takes constant time; Python objects are created during iteration.
    """

    def __init__(self, index: ItemsetIndex, nodes: Int32Array) -> None:
        """Wrap `nodes` of `index`. They must be ascending."""
        self._index, self._nodes = index, nodes
        self._lookup_count = 0

    @classmethod
    def from_index(cls, index: ItemsetIndex, threshold: int, kind: str) -> Itemsets:
        if kind not in _KINDS:
            raise InvalidInput(f"kind must be one of {', '.join(_KINDS)}, got {kind!r}")
        tree, nodes = index.tree, index.tree.get_frequent_nodes(threshold)
        if kind != "frequent":
            links = index.subset_links.table[: index.subset_links.subset_offsets[len(tree)]]
            subsets, superset_counts = links[:, SUBSET], tree.count[links[:, SUPERSET]]
            min_counts = tree.count[subsets] if kind == "closed" else threshold
            is_subsumed = np.zeros(len(tree), np.bool_)
            is_subsumed[subsets[superset_counts >= min_counts]] = True
            nodes = nodes[~is_subsumed[nodes]]
        return cls(index, nodes)

    def __len__(self) -> int:
        return len(self._nodes)

    def __getitem__(self, items: Iterable[Item]) -> int:
        self._lookup_count += 1  # After many lookups, as in `dict(self)`, a dict is faster.
        use_dict = self._lookup_count > 100 + len(self) // 10 and isinstance(items, frozenset)
        return (use_dict and self._count_by_itemset.get(items)) or super().__getitem__(items)  # type: ignore[call-overload]

    @cached_property
    def _count_by_itemset(self) -> dict[frozenset[Item], int]:
        return dict(self.items())

    def iterate_records(self) -> Iterator[Itemset]:
        for start in range(0, len(self), _CHUNK_SIZE):
            yield from self._build_records(self._nodes[start : start + _CHUNK_SIZE])

    def containing(self, items: Iterable[Item]) -> Itemsets:
        """Return the itemsets that contain all of `items`.

        Args:
            items: The required items. An unknown item gives an empty result.

        Raises:
            InvalidInput: `items` is not a collection of valid items.
        """
        query = normalize_query_items(items)
        match_counts = self._index.tree.count_masked_items(
            self._index.item_labels.get_item_mask(query)
        )
        return Itemsets(self._index, self._nodes[match_counts[self._nodes] == len(query)])

    def _sort_nodes(self, sort: str, ascending: bool, limit: int | None) -> Int32Array:
        if sort not in ("count", "support", "length"):
            raise InvalidInput(f"sort must be count, support or length, got {sort!r}")
        tree = self._index.tree
        count = tree.count[self._nodes].astype(np.int64)
        length = tree.length[self._nodes].astype(np.int64)
        primary, secondary = (length, -count) if sort == "length" else (count, length)
        values = ((primary if ascending else -primary) << 32) + secondary
        candidates = select_top_k_with_ties(values, limit)
        offsets, ranks = self._index.decode_itemsets(self._nodes[candidates])
        order = self._index.item_labels.text_order
        name_keys = np.zeros((len(candidates), length[candidates].max(initial=0)), np.int32)
        name_keys[np.arange(name_keys.shape[1]) < np.diff(offsets)[:, None]] = order[ranks]
        sort_keys = *name_keys.T[::-1], values[candidates]
        return self._nodes.take(candidates[np.lexsort(sort_keys)[:limit]])

    def get_page(
        self,
        sort: str = "count",
        offset: int = 0,
        limit: int | None = None,
        ascending: bool = False,
    ) -> list[Itemset]:
        """Return a sorted range of the itemsets.

        Args:
            sort: "count", "support" or "length". Ties are ordered by ascending length (by
                descending count for "length"), then by item names.
            offset: The number of itemsets to skip.
            limit: The maximum number of itemsets to return, or None for all.
            ascending: Whether the lowest value of `sort` comes first.

        Raises:
            InvalidInput: `sort` is unknown.
        """
        stop = None if limit is None else offset + limit
        return self._build_records(self._sort_nodes(sort, ascending, stop)[offset:])

    def _get_count(self, items: set[str]) -> int | None:
        node = self._index.find_node(self._index.item_labels.vocabulary.find_codes(items))
        start = self._nodes.searchsorted(np.int32(node))
        is_member = node in self._nodes[start : start + 1]
        return int(self._index.tree.count[node]) if is_member else None

    def _build_records(self, nodes: Int32Array) -> list[Itemset]:
        counts = self._index.tree.count[nodes]
        supports = counts / max(self._index.tree.basket_count, 1)
        items = self._index.get_items(nodes)
        return list(map(Itemset, items, counts.tolist(), supports.tolist(), strict=True))

    def _get_display_records(self) -> tuple[str, Iterable[Itemset]]:
        return "by count", self.get_page(limit=MAX_DISPLAY_ROWS)
