"""The net change that one batch made to the window."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from streamer.engine.runtime.arrays import BoolArray, Int32Array, Int64Array
from streamer.engine.window.basket_set import BasketSet
from streamer.engine.window.snapshot import WindowSnapshot
from streamer.model.basket_table import BasketBlock
from streamer.model.events import Item


class SkippedCounts(Struct, frozen=True):
    """Counts of `delete` and `remove` events with unknown ids, blank items and expired baskets."""

    unknown_ids: int = 0
    blank_items: int = 0
    expired: int = 0


class WindowDelta(Struct, frozen=True, dict=True, eq=False):
    """`changed_baskets` has the net change in counted baskets: the deleted, then the inserted."""

    snapshot: WindowSnapshot
    changed_baskets: BasketSet
    deleted_count: int
    first_new_row: int  # The first row that this batch appended.
    deleted_rows: Int32Array  # Every row that it deleted, including its own and uncounted ones.
    skipped: SkippedCounts
    is_late: BoolArray  # By event: whether it started a basket that had already expired.

    def __len__(self) -> int:
        return self.changed_baskets.rows.size

    @cached_property
    def deleted(self) -> BasketSet:
        return self.changed_baskets.select_rows(self.changed_baskets.rows[: self.deleted_count])

    @cached_property
    def inserted(self) -> BasketSet:
        return self.changed_baskets.select_rows(self.changed_baskets.rows[self.deleted_count :])

    @property
    def unchanged(self) -> BasketSet:
        baskets = self.snapshot.basket_set
        return baskets.select_rows(baskets.rows[: len(baskets) - len(self.inserted)])

    @property
    def is_window_changed(self) -> bool:
        """Whether any live basket changed, including those that are not counted."""
        new_row_count = self.snapshot.index.row_count - self.first_new_row
        return new_row_count != len(self.deleted_rows) or len(self._get_deleted_old_rows()) > 0

    def export_inserted_block(self) -> BasketBlock:
        return self.snapshot.export_block(self._get_live_new_rows(), keep_encoded=True)

    def get_deleted_serials(self) -> Int64Array:
        return self.snapshot.rows.serials[self._get_deleted_old_rows()]

    def get_deleted_ids(self) -> list[Item]:
        handles = self.snapshot.rows.handles
        is_replaced = np.isin(handles[self.deleted_rows], handles[self._get_live_new_rows()])
        rows = self.deleted_rows[~is_replaced]
        return self.snapshot.get_ids(rows[np.unique(handles[rows], return_index=True)[1]])

    def _get_live_new_rows(self) -> Int32Array:
        index, start = self.snapshot.index, self.first_new_row
        is_live = index.deletion_numbers[start : index.row_count] >= index.deletion_count
        return (np.flatnonzero(is_live) + start).astype(np.int32)

    def _get_deleted_old_rows(self) -> Int32Array:
        return self.deleted_rows[self.deleted_rows < self.first_new_row]
