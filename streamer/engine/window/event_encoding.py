"""Validates events and encodes their ids and items as integers, before the window changes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, tzinfo
from typing import Any

import msgspec
import numpy as np

from streamer.engine.runtime.arrays import BoolArray, Int32Array, Int64Array, UInt8Array, map_values
from streamer.engine.window.basket_set import UNLIMITED
from streamer.engine.window.basket_size import find_oversize_events
from streamer.engine.window.basket_window import BasketWindow
from streamer.engine.window.group_table import KEEP_TAG
from streamer.engine.window.interner import InvalidValueError
from streamer.engine.window.raw_items import convert_raw_items
from streamer.engine.window.row_kernels import EncodedEvents
from streamer.engine.window.vocabulary import RESERVED_ITEM_REASON
from streamer.errors import InvalidEvent, InvalidInput
from streamer.model.basket_table import BasketTable
from streamer.model.events import (
    ADD,
    DELETE,
    DELETE_OWNER,
    Event,
    EventBatch,
    convert_validation_error,
    make_basket_size_error,
    make_future_time_error,
)
from streamer.model.tags import NO_TAG_FIELDS, TagFields, hash_owner
from streamer.model.timestamps import MICROSECOND, NO_TIME

_NO_VALUES = np.empty(0, np.int64)
_NO_TAGS = np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0, np.int32)


class _PythonEvent(Event):
    """An event whose id and items are validated during interning, so numpy types are accepted."""

    id: Any = None
    items: Any = None
    attributes: Any = None


def to_event_batch(
    events: Iterable[Any] | EventBatch | None,
    insert: Mapping[Any, Any] | None,
    delete: Iterable[Any] | None,
    default_zone: tzinfo = UTC,
    tag_fields: TagFields = NO_TAG_FIELDS,
) -> EventBatch:
    """Return one batch of `events`, then the deletes, then the inserts."""
    batches = []
    if isinstance(events, EventBatch):
        batches.append(events)
    elif events is not None:
        event_list = [events] if isinstance(events, Mapping | Event) else list(events)
        event_type: Any = tag_fields.extend_event_type(_PythonEvent)
        try:
            parsed = msgspec.convert(event_list, list[event_type], from_attributes=True)
        except msgspec.ValidationError as error:
            raise convert_validation_error(error) from None
        batches.append(EventBatch.from_events(parsed, default_zone, tag_fields))
    if delete is not None:
        if isinstance(delete, str):
            raise InvalidInput(f"delete must be a list of ids, not a string: write [{delete!r}]")
        ids = list(delete)
        ops = bytes([DELETE]) * len(ids)
        batches.append(EventBatch(ops, ids, [()] * len(ids), [NO_TIME] * len(ids)))
    if insert is not None:
        if not isinstance(insert, Mapping):
            raise InvalidInput("insert must be a mapping from basket id to items")
        batches.append(EventBatch.from_inserts(list(insert), list(insert.values())))
    return EventBatch.concatenate(batches)


def encode_event_batch(window: BasketWindow, batch: EventBatch, now_us: int) -> EncodedEvents:
    """Encode `batch`, or raise InvalidEvent and retain none of its ids and items."""
    roll_back = window.make_rollback()
    try:
        encoded = _encode_events(window, batch, now_us)
        if ADD in batch.ops:
            for position in find_oversize_events(window, encoded, [len(batch)]):
                raise make_basket_size_error(position, window.settings.max_basket_items)
        for error in _find_group_errors(window, encoded, [len(batch)]):
            raise error
    except InvalidEvent:
        roll_back()
        raise
    return encoded


def find_invalid_records(
    window: BasketWindow, batch: EventBatch, record_ends: Sequence[int], now_us: int
) -> list[InvalidEvent]:
    """Return one error for each invalid record; its position is an index into `batch`.

    `record_ends` lists the end index of each record's events. Basket sizes and the number of groups
    depend on which earlier records are accepted, so they are checked only if no record is invalid
    in itself.
    """
    roll_back = window.make_rollback()
    try:
        encoded = _encode_events(window, batch, now_us)
    except InvalidEvent:
        return list(_bisect_records(window, batch, sorted({0, *record_ends}), now_us))
    else:
        positions = find_oversize_events(window, encoded, record_ends)
        max_items = window.settings.max_basket_items
        errors = [make_basket_size_error(position, max_items) for position in positions]
        return errors or list(_find_group_errors(window, encoded, record_ends))
    finally:
        roll_back()


def _bisect_records(
    window: BasketWindow, batch: EventBatch, boundaries: list[int], now_us: int
) -> Iterator[InvalidEvent]:
    """Yield the errors of the records between consecutive `boundaries`."""
    start, middle = boundaries[0], len(boundaries) // 2
    try:
        _encode_events(window, batch[start : boundaries[-1]], now_us)
        return
    except InvalidEvent as error:
        located_error = InvalidEvent(start + error.position, error.field, error.reason)
    if len(boundaries) == 2:
        yield located_error
    else:
        yield from _bisect_records(window, batch, boundaries[: middle + 1], now_us)
        yield from _bisect_records(window, batch, boundaries[middle:], now_us)


def _encode_events(window: BasketWindow, batch: EventBatch, now_us: int) -> EncodedEvents:
    """Intern the ids and items, and apply each check that needs no other event."""
    settings, vocabulary = window.settings, window.vocabulary
    max_bytes = settings.max_name_bytes
    handles, has_integer_id = window.encode_ids(batch.ids, max_bytes)
    offsets, codes = _encode_items(window, batch.items)
    event_count = len(batch.ops)
    if batch.times.count(NO_TIME) == event_count:
        times = _NO_VALUES
    else:
        times = np.array(batch.times, np.int64)
        is_future = times > now_us + settings.max_skew // MICROSECOND
        if window.policy.max_age_us and is_future.any():
            raise make_future_time_error(int(is_future.argmax()), settings.max_skew)
    ops = np.frombuffer(bytearray(batch.ops), np.uint8)
    arrival_times, literal_handles = _NO_VALUES, handles
    if len(batch.arrival_times):
        timestamps = np.asarray(batch.arrival_times, np.int64)
        arrival_times = np.where(timestamps == NO_TIME, now_us, np.minimum(timestamps, now_us))
    if batch.literal_ids:
        ids = [literal or id for literal, id in zip(batch.literal_ids, batch.ids, strict=True)]
        literal_handles, _ = window.encode_ids(ids, UNLIMITED)
    is_late = np.zeros(event_count, np.bool_)
    if vocabulary.absent.size and (is_reserved := vocabulary.get_reserved_mask(codes)).any():
        raise InvalidEvent(_find_first_event(offsets, is_reserved), "items", RESERVED_ITEM_REASON)
    if codes.size > settings.max_basket_items:
        is_too_long = np.diff(offsets) > settings.max_basket_items
        if is_too_long.any():
            raise make_basket_size_error(int(is_too_long.argmax()), settings.max_basket_items)
    columns = ops, handles, has_integer_id, times, offsets, codes, arrival_times, literal_handles
    if not (len(batch.groups) or len(batch.owners)):
        return EncodedEvents(*columns, is_late, *_NO_TAGS)
    groups, owners = _encode_groups(window, batch.groups), _hash_owners(window, batch.owners)
    deleted_owners = owners[ops == DELETE_OWNER] if DELETE_OWNER in batch.ops else owners[:0]
    return EncodedEvents(*columns, is_late, groups, owners, window.find_owned_rows(deleted_owners))


def _encode_items(window: BasketWindow, items: Any) -> tuple[Int64Array, Int32Array]:
    """Return the offsets and codes of `EventBatch.items`."""
    max_bytes, table = window.settings.max_name_bytes, isinstance(items, BasketTable) and items
    if table and isinstance(table.items, range):
        return table.offsets, window.vocabulary.encode_integers(table.codes, len(table.items))
    baskets: list[Any] | UInt8Array = [table.items] if table else list(items)
    if window.as_text and msgspec.Raw in map(type, baskets):
        baskets = convert_raw_items(items)
    try:
        offsets, codes, code_map = window.vocabulary.encode_items(baskets, max_bytes)
    except InvalidValueError as error:
        position = error.position
        if table:
            position = _find_first_event(table.offsets, table.codes == error.index)
        raise error.to_invalid_event(position, "items", max_bytes) from None
    map_values(codes, code_map)
    return (table.offsets, codes.take(table.codes)) if table else (offsets, codes)


def _find_first_event(offsets: Int64Array, item_mask: BoolArray) -> int:
    """Return the position of the first event that has an item in `item_mask`."""
    return int(offsets.searchsorted(item_mask.argmax(), "right")) - 1


def _encode_groups(window: BasketWindow, groups: Sequence[str | None]) -> Int32Array:
    max_bytes = window.settings.max_name_bytes
    for name in dict.fromkeys(groups):
        if name and len(name.encode()) > max_bytes:
            reason = f"is longer than max_name_bytes ({max_bytes:,})"
            raise InvalidEvent(groups.index(name), str(window.settings.group_by), reason)
    return window.groups.encode_groups(groups)


def _hash_owners(window: BasketWindow, owners: Sequence[str | int | None]) -> Int64Array:
    hashes = {
        owner: hash_owner(owner, window.owner_key) if isinstance(owner, str) else owner
        for owner in set(owners)
    }
    hashes[None] = KEEP_TAG
    return np.fromiter(map(hashes.__getitem__, owners), np.int64, len(owners))


def _find_group_errors(
    window: BasketWindow, events: EncodedEvents, record_ends: Sequence[int]
) -> Iterator[InvalidEvent]:
    if len(events.groups):
        max_groups = window.settings.max_groups
        reason = f"would give more than max_groups ({max_groups:,}) groups; is the field an id?"
        for position in window.groups.find_excess_events(events.groups, record_ends, max_groups):
            yield InvalidEvent(position, str(window.settings.group_by), reason)
