"""The mutable window of live baskets."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from streamer.engine.runtime.arrays import (
    BoolArray,
    Int32Array,
    Int64Array,
    ensure_capacity,
    reserve_appends,
)
from streamer.engine.window.basket_set import UNLIMITED
from streamer.engine.window.expiry_queue import try_peek
from streamer.engine.window.group_table import GroupTable
from streamer.engine.window.interner import InvalidValueError
from streamer.engine.window.inverted_index import IndexSnapshot, extend_slices
from streamer.engine.window.row_kernels import (
    ADVANCED_AT,
    DELETION_COUNT,
    LIVE_COUNT,
    NEXT_SERIAL,
    ROW_COUNT,
    UNKNOWN_ID_COUNT,
    WATERMARK,
    EncodedEvents,
    RetentionPolicy,
    apply_encoded_events,
    compact_uncommitted_rows,
    compute_net_change,
    expire_rows,
)
from streamer.engine.window.row_store import MIN_GARBAGE, RowStore
from streamer.engine.window.snapshot import WindowSnapshot
from streamer.engine.window.vocabulary import Vocabulary
from streamer.engine.window.window_delta import SkippedCounts, WindowDelta
from streamer.errors import InvalidSetting
from streamer.model.basket_table import BasketBlock
from streamer.model.events import INSERT, make_field_error
from streamer.model.format_v1 import MinerCheckpoint
from streamer.model.timestamps import NO_TIME
from streamer.model.watermark import Watermark
from streamer.settings.mining_settings import IncrementalSettings

_OWNER_KEY_BYTES = 16
_NO_EVENTS = np.empty(0, np.bool_)


class BasketWindow:
    """The live baskets. Only one thread may use it; readers use `take_snapshot`."""

    def __init__(self, settings: IncrementalSettings, as_text: bool = False) -> None:
        self.settings, self.as_text = settings, as_text
        self.vocabulary = Vocabulary(settings, as_text)
        self.basket_count = 0  # N: the live baskets whose `is_counted` is set.
        self.item_counts = np.zeros(0, np.int32)
        self.policy = RetentionPolicy(
            max_baskets=settings.window if isinstance(settings.window, int) else 0,
            max_age_us=settings.max_age_us,
            max_counted_items=settings.ignore_baskets_over or UNLIMITED,
            absent=self.vocabulary.absent,
            uses_wall_clock=settings.clock == "wall",
        )
        self.groups = GroupTable()
        self.owner_key = secrets.token_bytes(_OWNER_KEY_BYTES) if settings.tag_fields.owner else b""
        self.store = RowStore(settings.tag_fields, self.policy)
        self._counters = self.store.counters
        self._checked_vocabulary_size = 0

    def get_checkpoint(self, threshold_floor: int) -> MinerCheckpoint:
        counters = self._counters.tolist()
        watermark = Watermark(counters[WATERMARK], counters[ADVANCED_AT])
        if self.policy.uses_wall_clock or not counters[LIVE_COUNT]:
            watermark = Watermark()
        return MinerCheckpoint(
            next_serial=counters[NEXT_SERIAL],
            watermark_us=watermark.time_us,
            threshold_floor=threshold_floor,
            advanced_at_us=watermark.advanced_at_us,
            max_age_us=self.policy.max_age_us,
            owner_key=self.owner_key,
        )

    def take_snapshot(self) -> WindowSnapshot:
        store, counters = self.store, self._counters.tolist()
        rows, size = store.rows, (counters[ROW_COUNT], counters[DELETION_COUNT])
        return WindowSnapshot(
            rows,
            IndexSnapshot(rows.offsets, rows.codes, rows.deletion_numbers, store.slices, *size),
            store.ids.table,
            self.vocabulary,
            self.item_counts,
            counters[LIVE_COUNT],
            store.writer.deleted_rows,
            store.pair_count_cache,
            self.groups.snapshot if rows.groups.size else None,
        )

    def encode_ids(self, ids: Sequence[Any], max_bytes: int) -> tuple[Int32Array, BoolArray]:
        """Intern `ids`. Return each one's handle, and whether to return it as an integer.

        Raises InvalidEvent for an id that is empty, of the wrong type or longer than `max_bytes`.
        """
        has_integer_id, id_types = np.zeros(len(ids), np.bool_), set(map(type, ids))
        if id_types - {str}:
            for id_type in id_types:
                if id_type is bool or not issubclass(id_type, str | Integral):
                    raise make_field_error(list(map(type, ids)).index(id_type), "id")
            if not self.as_text:
                has_integer_id[:] = id_types == {int} or [not isinstance(id, str) for id in ids]
            ids = list(map(str, ids))
        if not all(ids):
            raise make_field_error(ids.index(""), "id")
        try:
            _, handles = self.store.ids.intern_arrays([ids], max_bytes)
        except InvalidValueError as error:
            raise error.to_invalid_event(error.index, "id", max_bytes) from None
        self.store.reserve_handles()
        return handles, has_integer_id

    def make_rollback(self) -> Callable[[], None]:
        """Return a function that removes the ids, items and groups interned from now on.

        It must be called before the next `apply_events`, if at all.
        """
        table, id_count, writer = self.store.ids.table, len(self.store.ids), self.store.writer
        roll_back_vocabulary = self.vocabulary.make_rollback()
        roll_back_groups = self.groups.make_rollback()

        def roll_back() -> None:
            self.store.ids.roll_back(table, id_count)
            self.store.writer = writer
            roll_back_vocabulary()
            roll_back_groups()

        return roll_back

    def get_basket_lengths(self, handles: Int32Array) -> Int64Array:
        rows = self.store.writer.row_by_handle[handles]
        return np.where(
            rows < 0, 0, self.store.rows.offsets[rows + 1] - self.store.rows.offsets[rows]
        )

    def get_basket_codes(self, handle: int) -> set[int] | None:
        """Return the item codes of a basket, or None if its id is not live."""
        row = self.store.writer.row_by_handle[handle]
        if row < 0:
            return None
        start, stop = self.store.rows.offsets[row : row + 2]
        codes = self.store.rows.codes[start:stop]
        return set(codes[codes >= len(self.policy.absent)].tolist())

    def find_owned_rows(self, owners: Int64Array) -> Int32Array:
        """Return the rows, live or not, whose owner hash is in `owners`."""
        row_count = self._counters[ROW_COUNT] if len(owners) else 0
        return np.flatnonzero(np.isin(self.store.rows.owners[:row_count], owners)).astype(np.int32)

    def apply_events(self, events: EncodedEvents, now_us: int) -> WindowDelta:
        counters = self._counters.tolist()
        first_new_row, first_deletion = counters[ROW_COUNT], counters[DELETION_COUNT]
        if self.policy.uses_wall_clock:
            self._counters[WATERMARK] = now_us
            expire_rows(self.store.rows, self.store.writer, self.policy)
        self._write_rows(events, self.policy, now_us)
        return self._finalize_batch(first_new_row, first_deletion, events.is_late)

    def restore_baskets(
        self, blocks: Iterable[BasketBlock], checkpoint: MinerCheckpoint, now_us: int
    ) -> WindowDelta:
        """Load `blocks` into an empty window, then expire the baskets outside `settings.window`."""
        self.owner_key = checkpoint.owner_key or self.owner_key
        for block in blocks:
            self._append_block(block)
        self._counters[NEXT_SERIAL] = checkpoint.next_serial
        self._counters[[WATERMARK, ADVANCED_AT]] = self._restore_watermark(checkpoint, now_us)
        self._reserve_items()
        self._finalize_batch(0, 0)
        self.store.rebuild_expiry_queue()
        expire_rows(self.store.rows, self.store.writer, self.policy)
        return self._finalize_batch(int(self._counters[ROW_COUNT]), 0)

    def _restore_watermark(self, checkpoint: MinerCheckpoint, now_us: int) -> Watermark:
        """Return the stored watermark, or derive one if it was stored with another `window`."""
        times = self.store.rows.times[: self._counters[ROW_COUNT]]
        if self.policy.uses_wall_clock or not len(times):
            return Watermark(now_us, now_us)
        if checkpoint.max_age_us == self.policy.max_age_us and checkpoint.watermark_us != NO_TIME:
            return Watermark(checkpoint.watermark_us, checkpoint.advanced_at_us)
        time_us = min(int(times.max()), now_us)
        if checkpoint.max_age_us is None:
            return Watermark(time_us, now_us if checkpoint.has_event_time else time_us)
        is_unchanged = time_us == checkpoint.watermark_us
        return Watermark(time_us, checkpoint.advanced_at_us if is_unchanged else now_us)

    def get_expiry_lower_bound(self) -> int | None:
        """Return a watermark below which no basket expires, or None if none can."""
        times, max_age_us = self.store.rows.times, self.policy.max_age_us
        row = try_peek(self.store.writer.expiry_queue, times) if max_age_us else -1
        return int(times[row]) + max_age_us if row >= 0 else None

    def is_vocabulary_stale(self) -> bool:
        """Return whether most items or groups are unused, so that a rebuild would free memory.

        Records the vocabulary size, and returns False until that has grown by an eighth.
        """
        if len(self.groups) > MIN_GARBAGE + self.basket_count // 4:
            unused_count = len(self.groups) - self.groups.snapshot.get_group_count()
            if unused_count > max(MIN_GARBAGE, len(self.groups) // 2):
                return True
        entry_count = self.vocabulary.raw_item_count + len(self.vocabulary)
        if entry_count < self._checked_vocabulary_size * 9 // 8 + MIN_GARBAGE:
            return False
        self._checked_vocabulary_size = entry_count
        live_item_count = int(np.count_nonzero(self.item_counts))
        return entry_count > 4 * live_item_count + 2 * MIN_GARBAGE + self.basket_count // 4

    def _append_block(self, block: BasketBlock) -> None:
        first_row, table = int(self._counters[ROW_COUNT]), block.table
        code_map = self.vocabulary.add_items(table.items)
        if (is_reserved := self.vocabulary.get_reserved_mask(code_map)).any():
            name = table.items[int(is_reserved.argmax())]
            raise InvalidSetting(
                f"absent reserves the name {name!r}, but a live basket contains it"
            )
        handles, has_integer_id = self.encode_ids(block.ids, UNLIMITED)
        ops = np.full(len(block), INSERT, np.uint8)
        times, offsets = np.array(block.times, np.int64), np.array(table.offsets, np.int64)
        codes, is_late = code_map[table.codes], np.zeros(len(block), np.bool_)
        groups = self.groups.encode_groups((len(self.store.rows.groups) and table.groups) or ())
        tags = groups, times[:0] if block.owners is None else block.owners, handles[:0]
        events = EncodedEvents(
            ops, handles, has_integer_id, times, offsets, codes, times[:0], handles, is_late, *tags
        )
        self._write_rows(events, self.policy._replace(max_baskets=0, max_age_us=0), 0)
        self.store.rows.serials[first_row : self._counters[ROW_COUNT]] = block.serials
        self.store.rows.creation_serials[first_row : self._counters[ROW_COUNT]] = (
            block.creation_serials
        )

    def _write_rows(self, events: EncodedEvents, policy: RetentionPolicy, now_us: int) -> None:
        """Apply `events` to the rows, and grow `codes` whenever the kernel reports it full."""
        first_new_row, event = int(self._counters[ROW_COUNT]), 0
        self.store.reserve_rows(first_new_row + len(events.ops) + 1)
        self._reserve_items()
        while True:
            rows = self.store.rows
            next_event = apply_encoded_events(
                rows, self.store.writer, policy, events, event, first_new_row, now_us
            )
            if next_event == len(events.ops):
                return
            row_count = int(self._counters[ROW_COUNT])
            compact_uncommitted_rows(rows, first_new_row, row_count)
            code_count = rows.offsets[row_count] + 4 * (row_count - first_new_row)
            capacity = (len(rows.codes) if next_event == event else code_count) + len(events.codes)
            self.store.rows = rows._replace(codes=reserve_appends(rows.codes, capacity + 1))
            event = next_event

    def _reserve_items(self) -> None:
        writer, item_count = self.store.writer, len(self.vocabulary.labels)
        if item_count >= len(writer.seen_epoch):
            seen_epoch = ensure_capacity(writer.seen_epoch, item_count + 1)
            self.store.writer = writer._replace(seen_epoch=seen_epoch)
            self.item_counts = ensure_capacity(self.item_counts, len(seen_epoch))

    def _finalize_batch(
        self, first_new_row: int, first_deletion: int, is_late: BoolArray = _NO_EVENTS
    ) -> WindowDelta:
        """Update the index and the item counts with the batch's new rows and deletions."""
        store, counters = self.store, self._counters.tolist()
        rows, row_count = store.rows, counters[ROW_COUNT]
        store.slices = extend_slices(store.slices, rows, first_new_row, row_count)
        deleted_rows = store.writer.deleted_rows[first_deletion : counters[DELETION_COUNT]]
        changed_rows = np.empty(row_count - first_new_row + deleted_rows.size, np.int32)
        deleted_count, changed_count = compute_net_change(
            rows, self._counters, first_new_row, deleted_rows, changed_rows, self.item_counts
        )
        if rows.groups.size:
            touched = np.concatenate([np.arange(first_new_row, row_count), deleted_rows])
            inserted_count = row_count - first_new_row
            self.groups.count_rows(rows.groups[touched], rows.is_counted[touched], inserted_count)
        self.basket_count += changed_count - 2 * deleted_count
        if self.vocabulary.excluded.size:
            self.item_counts[self.vocabulary.excluded] = 0
        snapshot = self.take_snapshot()
        changed = snapshot.select_rows(changed_rows[:changed_count])
        skipped = SkippedCounts(*counters[UNKNOWN_ID_COUNT:])
        return WindowDelta(
            snapshot, changed, deleted_count, first_new_row, deleted_rows, skipped, is_late
        )
