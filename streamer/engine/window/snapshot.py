"""An immutable snapshot of the window, which any thread may read."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from msgspec import Struct, structs

from streamer.engine.runtime.arrays import Int32Array, lengths_to_offsets, take_rows
from streamer.engine.window.basket_set import BasketSet, count_items
from streamer.engine.window.group_table import GroupSnapshot, GroupTable
from streamer.engine.window.inverted_index import (
    EMPTY_SLICES,
    IndexSnapshot,
    extend_slices,
    find_matching_rows,
)
from streamer.engine.window.pair_count_cache import PairCountCache
from streamer.engine.window.row_kernels import BasketRows, make_empty_rows
from streamer.engine.window.string_table import StringTable
from streamer.engine.window.vocabulary import Vocabulary
from streamer.model.basket_table import BasketBlock, BasketTable, make_compact_table, renumber_codes
from streamer.model.events import Item
from streamer.model.timestamps import NO_TIME


class WindowSnapshot(Struct, frozen=True, dict=True, eq=False):
    rows: BasketRows
    index: IndexSnapshot
    ids: StringTable | Sequence[Item]  # Indexed by handle, or by serial if it is a sequence.
    vocabulary: Vocabulary
    item_counts: Int32Array  # Shared with the writer until `copy_for_readers`.
    live_count: int
    deleted_rows: Int32Array  # By deletion number.
    pair_count_cache: PairCountCache
    groups: GroupSnapshot | None = None  # None without `group_by`, and in a subset.

    @classmethod
    def from_basket_set(
        cls, baskets: BasketSet, ids: Sequence[Item], groups: Sequence[str] | None = None
    ) -> WindowSnapshot:
        """Index a fixed set of baskets as a window without deletions. `ids` is indexed by row."""
        row_count = len(baskets.offsets) - 1
        is_counted, serials = np.zeros(row_count, np.bool_), np.arange(row_count)
        is_counted[baskets.rows] = True
        rows = make_empty_rows()._replace(
            offsets=baskets.offsets,
            codes=baskets.codes,
            is_counted=is_counted,
            serials=serials,
            creation_serials=serials,
            times=np.full(row_count, NO_TIME),
            deletion_numbers=np.zeros(row_count, np.int32),
        )
        if groups is None:
            return cls._from_live_rows(rows, ids, baskets.vocabulary, baskets.item_counts)
        table = GroupTable()
        rows = rows._replace(groups=table.encode_groups(groups))
        table.count_rows(rows.groups, is_counted, row_count)
        snapshot = cls._from_live_rows(rows, ids, baskets.vocabulary, baskets.item_counts)
        return structs.replace(snapshot, groups=table.snapshot)

    @classmethod
    def _from_live_rows(
        cls,
        rows: BasketRows,
        ids: StringTable | Sequence[Item],
        vocabulary: Vocabulary,
        item_counts: Int32Array,
    ) -> WindowSnapshot:
        row_count, no_rows = len(rows.offsets) - 1, np.empty(0, np.int32)
        slices = extend_slices(EMPTY_SLICES, rows, 0, row_count)
        index = IndexSnapshot(rows.offsets, rows.codes, rows.deletion_numbers, slices, row_count, 0)
        return cls(rows, index, ids, vocabulary, item_counts, row_count, no_rows, PairCountCache())

    def copy_subset(self, rows: Int32Array) -> WindowSnapshot:
        """Return a snapshot of only the live `rows`, which shares none of their arrays."""
        offsets, codes = take_rows(self.rows.offsets, self.rows.codes, rows, padding=1)
        subset = self.rows.map_columns(lambda column: column[rows] if len(column) else column)
        item_counts = np.zeros_like(self.item_counts)
        counted_rows = np.flatnonzero(subset.is_counted).astype(np.int32)
        count_items(offsets, codes, counted_rows, 1, item_counts)
        if len(item_counts):
            item_counts[self.vocabulary.excluded] = 0
        subset = subset._replace(offsets=offsets, codes=codes)
        return self._from_live_rows(subset, self.ids, self.vocabulary, item_counts)

    def find_group_rows(self, code: int) -> Int32Array:
        """Return the live rows of a group, in ascending order."""
        rows = np.flatnonzero(self.rows.groups[: self.index.row_count] == code).astype(np.int32)
        return rows[self.rows.deletion_numbers[rows] >= self.index.deletion_count]

    def copy_for_readers(self) -> WindowSnapshot:
        return structs.replace(self, item_counts=self.item_counts.copy())

    @cached_property
    def live_rows(self) -> Int32Array:
        is_live = self.rows.deletion_numbers[: self.index.row_count] >= self.index.deletion_count
        return np.flatnonzero(is_live).astype(np.int32)

    @cached_property
    def basket_set(self) -> BasketSet:
        return self.select_rows(self.live_rows[self.rows.is_counted[self.live_rows]])

    def select_rows(self, rows: Int32Array) -> BasketSet:
        return BasketSet(self.rows.offsets, self.rows.codes, rows, self.vocabulary)

    def get_matching_rows(self, codes: Sequence[int]) -> Int32Array:
        """Return the live, counted rows that contain all of `codes`, in ascending order."""
        if not codes:
            return self.basket_set.rows
        is_unknown = min(codes) < 0 or max(codes) >= len(self.item_counts)
        if is_unknown or not set(codes).isdisjoint(self.vocabulary.excluded.tolist()):
            return np.empty(0, np.int32)
        matches = np.empty(self.index.row_count + 1, np.int32)
        itemset = np.array(codes, np.int32)
        return matches[: find_matching_rows(self.index, itemset, matches)]

    def get_cached_pair_counts(self, code: int) -> Int32Array | None:
        """Return by code the number of baskets that also contain `code`, if that is popular."""
        return self.pair_count_cache.get_pair_counts(
            self.index, self.rows.is_counted, self.deleted_rows, self.item_counts, code
        )

    def get_ids(self, rows: Int32Array) -> list[Item]:
        if not isinstance(self.ids, StringTable):
            return [self.ids[serial] for serial in self.rows.serials[rows].tolist()]
        ids = self.ids.get_values(self.rows.handles[rows]).decoded
        for index in np.flatnonzero(self.rows.has_integer_id[rows]).tolist():
            ids[index] = int(ids[index])
        return ids

    def export_block(self, rows: Int32Array, *, keep_encoded: bool = False) -> BasketBlock:
        """Return the baskets of `rows`, without their `not:x` items.

        With `keep_encoded`, which only the writer may set, ids and items are `EncodedValues`.
        """
        offsets, codes = take_rows(self.rows.offsets, self.rows.codes, rows)
        if len(self.vocabulary.absent):
            is_explicit = codes >= len(self.vocabulary.absent)
            offsets, codes = lengths_to_offsets(is_explicit)[offsets], codes[is_explicit]
        ids: Sequence[Item]
        if keep_encoded and isinstance(self.ids, StringTable) and self.vocabulary.as_text:
            used_codes, codes = renumber_codes(codes, len(self.vocabulary))
            table = BasketTable(offsets, codes, self.vocabulary.encode_labels(used_codes))
            ids = self.ids.get_values(self.rows.handles[rows])
        else:
            table = make_compact_table(offsets, codes, self.vocabulary.labels)
            ids = self.get_ids(rows)
        serials, creation_serials = self.rows.serials[rows], self.rows.creation_serials[rows]
        if self.groups:
            groups = map(self.groups.names.__getitem__, self.rows.groups[rows].tolist())
            table = replace(table, groups=list(groups))
        owners = self.rows.owners[rows] if len(self.rows.owners) else None
        return BasketBlock(table, ids, serials, creation_serials, self.rows.times[rows], owners)
