"""Kernels that apply encoded events to the window's rows, in order.

Rows are append-only (MVCC): a change to a basket deletes its row and appends another, and deletions
are numbered consecutively. A row count and a deletion count therefore identify an immutable
snapshot.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamer.engine.runtime.arrays import Array, BoolArray, Int32Array, Int64Array, UInt8Array
from streamer.engine.runtime.jit import inline_kernel, kernel, monomorphic_kernel, uint64
from streamer.engine.window.basket_set import append_absent_codes, append_unseen_code, count_items
from streamer.engine.window.expiry_queue import ExpiryQueue, dequeue, enqueue, is_empty, peek
from streamer.engine.window.group_table import KEEP_TAG
from streamer.engine.window.vocabulary import BLANK
from streamer.model.events import ADD, DELETE, DELETE_OWNER, INSERT, REMOVE
from streamer.model.tags import NO_TAG, NO_TAG_FIELDS, TagFields
from streamer.model.timestamps import NO_TIME
from streamer.model.watermark import Watermark, advance_watermark, get_basket_time, is_expired

NOT_DELETED = 2**31 - 1
# Indexes into `WriterState.counters`. The last three cover only the current batch.
COUNTER_COUNT = 11
ROW_COUNT, DELETION_COUNT, DELETED_CODE_COUNT, LIVE_COUNT, NEXT_SERIAL, EPOCH = range(6)
WATERMARK, ADVANCED_AT, UNKNOWN_ID_COUNT, BLANK_COUNT, EXPIRED_COUNT = range(6, COUNTER_COUNT)

for _function in (advance_watermark, get_basket_time, is_expired):
    inline_kernel(_function)


class BasketRows(NamedTuple):
    """One row per version of a basket. `BasketBlock` defines the serials."""

    offsets: Int64Array
    codes: Int32Array  # The basket's items in input order, then its not:x items.
    handles: Int32Array  # The interned id of the basket.
    has_integer_id: BoolArray  # Whether that id was given as an integer.
    is_counted: BoolArray  # False for a basket that `ignore_baskets_over` excludes.
    serials: Int64Array
    creation_serials: Int64Array
    times: Int64Array
    deletion_numbers: Int32Array  # An index of `deleted_rows`, -1 if earlier, or NOT_DELETED.
    groups: Int32Array  # Codes of the `GroupTable`. Empty without `group_by`.
    owners: Int64Array  # Keyed hashes. Empty without `owner_field`.

    def map_columns(self, transform: Callable[[Array], Array]) -> BasketRows:
        """Return a copy with `transform` applied to each array that has one element per row."""
        names = [*_COLUMN_DTYPES, *(name for name in _TAG_COLUMNS if len(getattr(self, name)))]
        return self._replace(**{name: transform(getattr(self, name)) for name in names})


_COLUMN_DTYPES = (
    dict.fromkeys(("handles", "deletion_numbers"), np.int32)
    | dict.fromkeys(("has_integer_id", "is_counted"), np.bool_)
    | dict.fromkeys(("serials", "creation_serials", "times"), np.int64)
)
_TAG_COLUMNS = ("groups", "owners")


def make_empty_rows(tag_fields: TagFields = NO_TAG_FIELDS) -> BasketRows:
    columns: dict[str, Array] = {name: np.empty(0, dtype) for name, dtype in _COLUMN_DTYPES.items()}
    # A tag column is in use if it is not empty.
    columns["groups"] = np.zeros(int(bool(tag_fields.group)), np.int32)
    columns["owners"] = np.zeros(int(bool(tag_fields.owner)), np.int64)
    return BasketRows(np.zeros(1, np.int64), np.empty(0, np.int32), **columns)


class WriterState(NamedTuple):
    """The mutable state that only the writer reads."""

    counters: Int64Array
    row_by_handle: Int32Array  # By handle: the live row, or -1.
    deleted_rows: Int32Array  # By deletion number.
    expiry_queue: ExpiryQueue  # Deleted rows are removed lazily.
    seen_epoch: Int64Array  # By code + 1: the last EPOCH in which the code was seen.


class EncodedEvents(NamedTuple):
    """Events with ids as handles and items as codes. `offsets` and `codes` are a ragged array."""

    ops: UInt8Array
    handles: Int32Array
    has_integer_id: BoolArray
    times: Int64Array  # Empty if all are NO_TIME.
    offsets: Int64Array
    codes: Int32Array
    arrival_times: Int64Array  # Capped at the wall clock. Empty if all are the wall clock.
    literal_handles: Int32Array  # Replaces the event's handle while it is live.
    is_late: BoolArray  # Output: the event started a basket that had already expired.
    groups: Int32Array  # A code or KEEP_TAG. Empty if no event has one.
    owners: Int64Array  # A hash or KEEP_TAG. Empty if no event has one.
    owned_rows: Int32Array  # The existing rows of every owner that a delete_owner names.


class RetentionPolicy(NamedTuple):
    max_baskets: int  # 0 unless it is a count window.
    max_age_us: int  # 0 unless it is a time window.
    max_counted_items: int  # A longer basket is not counted.
    absent: Int32Array  # `Vocabulary.absent`.
    uses_wall_clock: bool


@inline_kernel
def _delete_row(rows: BasketRows, writer: WriterState, row: int) -> None:
    counters = writer.counters
    rows.deletion_numbers[row] = counters[DELETION_COUNT]
    writer.deleted_rows[counters[DELETION_COUNT]] = row
    writer.row_by_handle[rows.handles[row]] = -1
    counters[DELETION_COUNT] += 1
    counters[LIVE_COUNT] -= 1


@inline_kernel
def _expire_rows(rows: BasketRows, writer: WriterState, policy: RetentionPolicy) -> None:
    counters = writer.counters
    keys = rows.times if policy.max_age_us else rows.creation_serials
    while not is_empty(writer.expiry_queue):
        row = peek(writer.expiry_queue, keys)
        if rows.deletion_numbers[row] == NOT_DELETED:
            if policy.max_age_us:
                if not is_expired(keys[row], counters[WATERMARK], policy.max_age_us):
                    return
            elif counters[LIVE_COUNT] <= policy.max_baskets:
                return
            _delete_row(rows, writer, row)
            counters[EXPIRED_COUNT] += 1
        dequeue(writer.expiry_queue, keys, row)


@kernel
def expire_rows(rows: BasketRows, writer: WriterState, policy: RetentionPolicy) -> None:
    """Delete the rows outside the window, in expiry order. Mutates `rows` and `writer`."""
    _expire_rows(rows, writer, policy)


@inline_kernel
def _start_basket(
    counters: Int64Array, policy: RetentionPolicy, event_time_us: int, arrival_us: int
) -> int:
    """Return the time of a new basket, and advance the watermark in `counters`."""
    watermark = Watermark(NO_TIME, NO_TIME)
    if counters[LIVE_COUNT] and not policy.uses_wall_clock:
        watermark = Watermark(counters[WATERMARK], counters[ADVANCED_AT])
    time_us = get_basket_time(watermark, event_time_us, arrival_us)
    if not policy.uses_wall_clock:
        watermark = advance_watermark(watermark, time_us, arrival_us)
        counters[WATERMARK], counters[ADVANCED_AT] = watermark.time_us, watermark.advanced_at_us
    return time_us


@inline_kernel
def _merge_items(
    rows: BasketRows,
    writer: WriterState,
    events: EncodedEvents,
    event: int,
    old_row: int,
    start: int,
    min_code: int,
) -> tuple[int, bool]:
    """Write to `rows.codes[start:]` the items of `old_row` (-1 for none) after `event`.

    Returns their end, and whether they differ from the old items. Omits codes below `min_code`, and
    marks the written ones in `writer.seen_epoch` under a new epoch.
    """
    codes, seen_epoch, op = rows.codes, writer.seen_epoch, events.ops[event]
    writer.counters[EPOCH] += 1
    epoch, end = writer.counters[EPOCH], start
    event_start, event_stop = events.offsets[event], events.offsets[event + 1]
    if op == REMOVE:
        for index in range(event_start, event_stop):
            seen_epoch[events.codes[index] + 1] = epoch
    old_length = 0
    old_start = rows.offsets[old_row] if old_row >= 0 else 0
    old_stop = rows.offsets[old_row + 1] if old_row >= 0 else 0
    for index in range(old_start, old_stop):
        old_length += codes[index] >= min_code
        if op != INSERT:
            end = append_unseen_code(codes[index], min_code, seen_epoch, epoch, codes, end)
    for index in range(event_start, event_stop):
        if op == REMOVE:
            seen_epoch[events.codes[index] + 1] = 0
        else:
            code = events.codes[uint64(index)]
            end = append_unseen_code(code, min_code, seen_epoch, epoch, codes, end)
    is_changed = old_row < 0 or end - start != old_length
    if op == INSERT:
        for index in range(old_start, old_start + old_length):
            is_changed |= seen_epoch[codes[index] + 1] != epoch
    return end, is_changed


@inline_kernel
def _delete_owner(
    rows: BasketRows, writer: WriterState, owner: int, owned_rows: Int32Array, first_new_row: int
) -> None:
    live_count = writer.counters[LIVE_COUNT]
    for index in range(len(owned_rows) + writer.counters[ROW_COUNT] - first_new_row):
        new_index = index - len(owned_rows)
        row = owned_rows[index] if new_index < 0 else first_new_row + new_index
        if rows.owners[row] == owner and rows.deletion_numbers[row] == NOT_DELETED:
            _delete_row(rows, writer, row)
    writer.counters[UNKNOWN_ID_COUNT] += writer.counters[LIVE_COUNT] == live_count


@inline_kernel
def _write_tag(column: Array, tags: Array, event: int, op: int, old_row: int, row: int) -> bool:
    """Set `column[row]` to the basket's tag after `event`. Return whether that changed it."""
    old_tag = column[old_row] if old_row >= 0 else NO_TAG
    is_given = len(tags) > 0 and tags[event] != KEEP_TAG and (old_row < 0 or op == INSERT)
    column[row] = tags[event] if is_given else old_tag
    return bool(column[row] != old_tag)


@monomorphic_kernel
def apply_encoded_events(
    rows: BasketRows,
    writer: WriterState,
    policy: RetentionPolicy,
    events: EncodedEvents,
    first_event: int,
    first_new_row: int,
    now_us: int,
) -> int:
    """Apply the events from `first_event` on, until `rows.codes` is full. Return the next event.

    Mutates `rows`, `writer` and `events.is_late`. The per-row arrays need capacity for one row per
    event. No snapshot may include a row at or after `first_new_row`.
    """
    counters, absent, blank_count = writer.counters, policy.absent, 0
    for position in range(len(events.codes)):
        blank_count += events.codes[position] == BLANK
    counters[BLANK_COUNT] = blank_count
    for event in range(first_event, len(events.ops)):
        op, handle, row = events.ops[event], events.handles[event], counters[ROW_COUNT]
        if writer.row_by_handle[events.literal_handles[event]] >= 0:
            handle = events.literal_handles[event]
        old_row = writer.row_by_handle[handle]
        max_length = events.offsets[event + 1] - events.offsets[event] + len(absent) + 1
        if old_row >= 0:
            max_length += rows.offsets[old_row + 1] - rows.offsets[old_row]
        if rows.offsets[row] + max_length > len(rows.codes):
            return event
        counters[NEXT_SERIAL] += 1
        if op == DELETE_OWNER:
            _delete_owner(rows, writer, events.owners[event], events.owned_rows, first_new_row)
            continue
        if old_row < 0 and op not in (INSERT, ADD):
            counters[UNKNOWN_ID_COUNT] += 1
            continue
        if op == DELETE:
            _delete_row(rows, writer, old_row)
            continue
        if op == ADD and old_row == row - 1 and old_row >= first_new_row:
            row = old_row  # Extend in place, so that consecutive adds do not copy the basket.
        start = rows.offsets[row]
        end, is_changed = _merge_items(rows, writer, events, event, old_row, start, len(absent))
        rows.offsets[row + 1] = append_absent_codes(
            absent, writer.seen_epoch, counters[EPOCH], rows.codes, end
        )
        if len(rows.groups):
            is_changed |= _write_tag(rows.groups, events.groups, event, op, old_row, row)
        if len(rows.owners):
            is_changed |= _write_tag(rows.owners, events.owners, event, op, old_row, row)
        if not is_changed:
            continue
        rows.is_counted[row] = end - start <= policy.max_counted_items
        rows.serials[row] = counters[NEXT_SERIAL] - 1
        if row == old_row:
            continue
        if old_row < 0:
            rows.creation_serials[row] = counters[NEXT_SERIAL] - 1
            arrival_us = events.arrival_times[event] if len(events.arrival_times) else now_us
            time_us = events.times[event] if len(events.times) else NO_TIME
            rows.times[row] = _start_basket(counters, policy, time_us, arrival_us)
            rows.has_integer_id[row] = events.has_integer_id[event]
        else:
            _delete_row(rows, writer, old_row)
            if op == REMOVE and end == start:
                continue
            rows.creation_serials[row] = rows.creation_serials[old_row]
            rows.times[row] = rows.times[old_row]
            rows.has_integer_id[row] = rows.has_integer_id[old_row]
        rows.handles[row], rows.deletion_numbers[row] = handle, NOT_DELETED
        writer.row_by_handle[handle] = row
        counters[ROW_COUNT] += 1
        counters[LIVE_COUNT] += 1
        if policy.max_baskets or policy.max_age_us:
            keys = rows.times if policy.max_age_us else rows.creation_serials
            enqueue(writer.expiry_queue, keys, row)
            _expire_rows(rows, writer, policy)
            events.is_late[event] = rows.deletion_numbers[row] != NOT_DELETED
    return len(events.ops)


@kernel
def compact_uncommitted_rows(rows: BasketRows, first_new_row: int, row_count: int) -> None:
    """Remove the codes of the deleted rows in `[first_new_row, row_count)`.

    This bounds the memory that repeated edits use. Mutates `rows.codes` and `rows.offsets`; row
    indexes do not change. No snapshot may include a row at or after `first_new_row`.
    """
    start = end = rows.offsets[first_new_row]
    for row in range(first_new_row, row_count):
        stop = rows.offsets[row + 1]
        for index in range(start, stop if rows.deletion_numbers[row] == NOT_DELETED else start):
            rows.codes[uint64(end)] = rows.codes[uint64(index)]
            end += 1
        rows.offsets[row + 1], start = end, stop


@monomorphic_kernel
def compute_net_change(
    rows: BasketRows,
    counters: Int64Array,
    first_new_row: int,
    deleted_rows: Int32Array,
    changed_rows: Int32Array,
    item_counts: Int32Array,
) -> tuple[int, int]:
    """Write a batch's deleted, then inserted, rows to `changed_rows`, and update `item_counts`.

    Omits rows that are not counted, or were both inserted and deleted. Returns the number of
    deleted rows written and the total written. Resets the batch's `counters`.
    """
    changed_count = counters[UNKNOWN_ID_COUNT] = counters[BLANK_COUNT] = counters[EXPIRED_COUNT] = 0
    for row in deleted_rows:
        counters[DELETED_CODE_COUNT] += rows.offsets[row + 1] - rows.offsets[row]
        if rows.is_counted[row] and row < first_new_row:
            changed_rows[changed_count] = row
            changed_count += 1
    deleted_count = changed_count
    for row in range(first_new_row, counters[ROW_COUNT]):
        if rows.is_counted[row] and rows.deletion_numbers[row] == NOT_DELETED:
            changed_rows[changed_count] = row
            changed_count += 1
    count_items(rows.offsets, rows.codes, changed_rows[:deleted_count], -1, item_counts)
    count_items(rows.offsets, rows.codes, changed_rows[deleted_count:changed_count], 1, item_counts)
    return deleted_count, changed_count
