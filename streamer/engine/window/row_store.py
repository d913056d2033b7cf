"""The arrays of a window: their growth, and the removal of deleted rows.

Baskets usually leave in arrival order, so the deleted rows form a prefix, which is dropped without
copying or indexing the items again. Scattered deletions need a compaction. Neither mutates an array
that a snapshot reads.
"""

import numpy as np

from streamer.engine.runtime.arrays import (
    Array,
    Int32Array,
    allocate_zeros,
    drop_prefix,
    drop_ragged_prefix,
    ensure_capacity,
    get_append_capacity,
    shift_values,
    take_rows,
    trim_heap,
)
from streamer.engine.runtime.thread_pool import run_in_parallel
from streamer.engine.window.expiry_queue import build_expiry_queue
from streamer.engine.window.interner import Interner
from streamer.engine.window.inverted_index import BLOCK_ROWS, EMPTY_SLICES, extend_slices
from streamer.engine.window.pair_count_cache import PairCountCache
from streamer.engine.window.row_kernels import (
    COUNTER_COUNT,
    DELETED_CODE_COUNT,
    DELETION_COUNT,
    LIVE_COUNT,
    NOT_DELETED,
    ROW_COUNT,
    RetentionPolicy,
    WriterState,
    make_empty_rows,
)
from streamer.model.tags import TagFields

MIN_GARBAGE = 4096  # Fewer unused rows or entries than this never trigger a rebuild.
_MIN_TRIMMED_ROWS = 2**18  # The arrays of a smaller window soon reuse the heap's free pages.
# A drop renumbers the live rows, so it waits for this share of them to be deleted. A small window
# waits for a larger share, because it wastes little memory.
_DROP_DIVISOR, _SMALL_DROP_DIVISOR, _SMALL_DROP_ROWS = 16, 4, 32768


class RowStore:
    def __init__(self, tag_fields: TagFields, policy: RetentionPolicy) -> None:
        self.rows, self.ids, self.slices = make_empty_rows(tag_fields), Interner(), EMPTY_SLICES
        self.counters = np.zeros(COUNTER_COUNT, np.int64)
        no_rows, no_values = np.empty(0, np.int32), np.empty(0, np.int64)
        queue = build_expiry_queue(no_values, 0)
        self.writer = WriterState(self.counters, no_rows, no_rows, queue, no_values)
        self.pair_count_cache = PairCountCache()
        self._policy = policy
        self._checked_deletion_count = 0

    def reserve_handles(self) -> None:
        """Extend `row_by_handle` to every interned id."""
        if (id_count := len(self.ids)) > len(self.writer.row_by_handle):
            row_by_handle = ensure_capacity(self.writer.row_by_handle, id_count, -1)
            self.writer = self.writer._replace(row_by_handle=row_by_handle)

    def reserve_rows(self, row_count: int) -> None:
        if row_count <= len(self.rows.deletion_numbers):
            return
        capacity = get_append_capacity(self.rows.serials, row_count)
        rows = self.rows.map_columns(lambda column: ensure_capacity(column, capacity))
        capacity = len(rows.deletion_numbers)
        self.rows = rows._replace(offsets=ensure_capacity(rows.offsets, capacity + 1))
        self.writer = self.writer._replace(
            deleted_rows=ensure_capacity(self.writer.deleted_rows, capacity),
            expiry_queue=self.writer.expiry_queue.with_capacity(capacity),
        )

    def rebuild_expiry_queue(self) -> None:
        keys = self._get_expiry_keys()
        can_expire = self._policy.max_baskets or self._policy.max_age_us
        queue = build_expiry_queue(keys[: self.counters[ROW_COUNT] if can_expire else 0], len(keys))
        self.writer = self.writer._replace(expiry_queue=queue)

    def collect_garbage(self) -> None:
        """Drop a long deleted prefix, or compact once a quarter of the rows or ids are deleted."""
        counters = self.counters.tolist()
        row_count, live_count = counters[ROW_COUNT], counters[LIVE_COUNT]
        if (new_count := counters[DELETION_COUNT] - self._checked_deletion_count) > MIN_GARBAGE:
            small_window_rows = min(live_count // _SMALL_DROP_DIVISOR, _SMALL_DROP_ROWS)
            if new_count > max(live_count // _DROP_DIVISOR, small_window_rows):
                self._checked_deletion_count = counters[DELETION_COUNT]
                first_live_row = int(np.argmax(self._get_live_mask()))
                if first_live_row > new_count // 2:
                    self._drop_rows(first_live_row - first_live_row % BLOCK_ROWS)
                    return
        garbage_count = max(row_count, len(self.ids)) - live_count
        max_deleted_codes = self.rows.offsets.item(row_count) // 3 + 64 * MIN_GARBAGE
        has_few_deleted = garbage_count <= live_count // 3 + 2 * MIN_GARBAGE
        if not has_few_deleted or counters[DELETED_CODE_COUNT] > max_deleted_codes:
            self._compact_rows()

    def _drop_rows(self, dropped_count: int) -> None:
        """Remove the first `dropped_count` rows, all deleted, and the ids before any live one."""
        old, row_count, id_count = self.rows, int(self.counters[ROW_COUNT]), len(self.ids)
        row_by_handle = self.writer.row_by_handle
        first_handle = int(np.argmax(row_by_handle[:id_count] >= 0))

        def drop_from_rows() -> None:
            offsets, codes = drop_ragged_prefix(old.offsets, old.codes, dropped_count, row_count)
            numbers = shift_values(old.deletion_numbers, dropped_count, row_count, 0)
            kept = numbers[: row_count - dropped_count]
            kept[kept != NOT_DELETED] = -1  # Before the first deletion of the new log.
            rows = old.map_columns(lambda column: drop_prefix(column, dropped_count))
            self.rows = rows._replace(offsets=offsets, codes=codes, deletion_numbers=numbers)
            self.slices = drop_prefix(self.slices, dropped_count // BLOCK_ROWS)
            self.writer.expiry_queue.drop_rows(dropped_count, self._get_expiry_keys())

        def drop_from_ids() -> Array:
            self.ids.drop_prefix(first_handle)
            kept = row_by_handle[first_handle:id_count]
            np.maximum(np.subtract(kept, dropped_count, out=kept), -1, out=kept)
            return shift_values(old.handles, dropped_count, row_count, first_handle)

        _, handles = run_in_parallel(drop_from_rows, drop_from_ids)
        self.rows = self.rows._replace(handles=handles)
        self.writer = self.writer._replace(row_by_handle=drop_prefix(row_by_handle, first_handle))
        self.counters[DELETED_CODE_COUNT] -= old.offsets[dropped_count]
        self._restart_deletion_log(row_count - dropped_count)

    def _compact_rows(self) -> None:
        """Copy the live rows and ids to new arrays, and index them."""
        rows, live_rows = self.rows, np.flatnonzero(self._get_live_mask()).astype(np.int32)
        live_count = len(live_rows)
        capacity = live_count + live_count // 3 + 2 * MIN_GARBAGE
        code_count = rows.offsets[self.counters[ROW_COUNT]] - self.counters[DELETED_CODE_COUNT]
        padding = int(code_count) // 2 + 64 * MIN_GARBAGE

        def compact_ids() -> None:
            self.ids = self.ids.copy_subset(rows.handles[live_rows], capacity)

        def compact_rows() -> None:
            offsets, codes = take_rows(rows.offsets, rows.codes, live_rows, padding)
            kept = rows.map_columns(lambda column: _take_with_capacity(column, live_rows, capacity))
            self.rows = kept._replace(offsets=ensure_capacity(offsets, capacity + 1), codes=codes)
            self.slices = extend_slices(EMPTY_SLICES, self.rows, 0, live_count)

        run_in_parallel(compact_rows, compact_ids)
        self.rows.handles[:live_count] = np.arange(live_count)
        row_by_handle = ensure_capacity(np.arange(live_count, dtype=np.int32), capacity, -1)
        self.writer = self.writer._replace(row_by_handle=row_by_handle)
        self.counters[DELETED_CODE_COUNT] = 0
        self._restart_deletion_log(live_count)
        self.rebuild_expiry_queue()

    def _restart_deletion_log(self, row_count: int) -> None:
        deleted_rows = allocate_zeros(len(self.rows.deletion_numbers), np.int32)
        self.writer = self.writer._replace(deleted_rows=deleted_rows)
        self.counters[[ROW_COUNT, DELETION_COUNT]] = row_count, 0
        self.pair_count_cache, self._checked_deletion_count = PairCountCache(), 0
        if row_count > _MIN_TRIMMED_ROWS:
            trim_heap()

    def _get_live_mask(self) -> Array:
        mask: Array = self.rows.deletion_numbers[: self.counters[ROW_COUNT]] == NOT_DELETED
        return mask

    def _get_expiry_keys(self) -> Array:
        return self.rows.times if self._policy.max_age_us else self.rows.creation_serials


def _take_with_capacity(column: Array, rows: Int32Array, capacity: int) -> Array:
    output = allocate_zeros(capacity, column.dtype)
    column.take(rows, out=output[: len(rows)], mode="clip")
    return output
