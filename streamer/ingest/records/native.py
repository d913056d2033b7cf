"""Decodes events in the native format, from a request body or from Kafka records."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, tzinfo
from functools import cache
from itertools import accumulate, chain, zip_longest
from typing import Annotated, Any

import msgspec
from msgspec.structs import asdict

from streamer.errors import InvalidEvent
from streamer.ingest.records.adapter import Adapter, KeyValueRecord
from streamer.ingest.records.decoder import (
    DECODE_ERRORS,
    DepthLimitedDecoder,
    make_decode_error,
    split_values,
)
from streamer.ingest.records.record_keys import decode_key
from streamer.model.events import (
    BASKET_OP_NAMES,
    DELETE,
    DELETE_OWNER,
    OP_NAMES,
    Event,
    EventBatch,
    convert_validation_error,
    make_field_error,
)
from streamer.model.messages import decode_message
from streamer.model.tags import NO_TAG_FIELDS, TagFields
from streamer.model.timestamps import NO_TIME, to_datetime
from streamer.settings.input_settings import InputSettings
from streamer.settings.mining_settings import IncrementalSettings

_MISSING_ID_MESSAGE = "Object missing required field `id`"  # As msgspec words it.


class _EventWithId(Event):
    """An event in a request body, where no record key can supply the id.

    Decoding stops at the first missing id. Otherwise a body of repeated `{}` would be fully
    decoded, taking 80 times its size in memory.
    """

    id: Annotated[str, msgspec.Meta(min_length=1)] | int


class _EventWithIdIfNeeded(Event):
    """A slower `_EventWithId` that also accepts the events that have no id."""

    def __post_init__(self) -> None:
        if self.id is None and self.op in BASKET_OP_NAMES:
            raise ValueError(_MISSING_ID_MESSAGE)


class _AmbiguousIdEvent(Event):
    """An event whose id was decoded from a record key that is also valid as literal text."""

    literal_id: str | None = None


def decode_events(
    body: bytes,
    max_depth: int = InputSettings.max_depth,
    default_zone: tzinfo = UTC,
    tag_fields: TagFields = NO_TAG_FIELDS,
    *,
    raw_items: bool = False,
) -> EventBatch:
    """Decode an event, an array of events, or a sequence of either, from JSON or MessagePack.

    With `raw_items`, JSON items are not decoded; see `EventBatch.items`.
    """
    options = tag_fields, max_depth, raw_items
    try:
        events = _decode_event_list(body, _get_decoder(_EventWithId, *options))
    except InvalidEvent as error:
        if error.field != "id":
            raise
        events = _decode_event_list(body, _get_decoder(_EventWithIdIfNeeded, *options))
    return EventBatch.from_events(events, default_zone, tag_fields)


class NativeAdapter(Adapter):
    """Uses the record key as the id of events that have none. A tombstone is a delete."""

    def __init__(
        self, settings: InputSettings, miner_settings: IncrementalSettings, raw_items: bool = False
    ) -> None:
        super().__init__(miner_settings)
        options = miner_settings.tag_fields, settings.max_depth, raw_items
        self._decoder = _get_decoder(Event, *options)
        self._bulk_decoder = _get_decoder(_EventWithId, *options)
        self._ambiguous_type = miner_settings.tag_fields.extend_event_type(_AmbiguousIdEvent)

    def _decode_events(
        self, records: Sequence[KeyValueRecord], rejects: dict[int, InvalidEvent]
    ) -> tuple[list[Any], list[int]]:
        """Avoid the Python calls for each record if all are JSON, and every event has its id."""
        messages = [] if rejects else [record.value for record in records]
        if not (values := self._bulk_decoder.decode_messages(messages)):
            return super()._decode_events(records, rejects)
        if tuple not in map(type, values):
            return values, list(range(1, len(values) + 1))
        groups = [value if type(value) is tuple else (value,) for value in values]
        return list(chain.from_iterable(groups)), list(accumulate(map(len, groups)))

    def _decode_record(self, record: KeyValueRecord) -> list[Event]:
        value = record.value
        events = [Event(op="delete")] if value is None else _decode_event_list(value, self._decoder)
        if record.key:
            for index, event in enumerate(events):
                if event.id is None and event.op in BASKET_OP_NAMES:
                    event.id, literal_id = decode_key(record.key)
                    if literal_id:
                        events[index] = self._ambiguous_type(**asdict(event), literal_id=literal_id)
        return events

    def _build_batch(self, events: Sequence[Event]) -> EventBatch:
        batch = super()._build_batch(events)
        if self._ambiguous_type in map(type, events):
            return replace(batch, literal_ids=[getattr(e, "literal_id", None) for e in events])
        return batch


def batch_to_dicts(
    batch: EventBatch, tag_fields: TagFields = NO_TAG_FIELDS
) -> list[dict[str, Any]]:
    """Return the events of `batch` as JSON-compatible dicts in the native format."""
    events: list[dict[str, Any]] = []
    columns: tuple[Any, ...] = batch.ops, batch.ids, batch.items, batch.times
    optional_columns: tuple[Any, ...] = batch.item_fields, batch.groups, batch.owners
    for op, id, items, time, fields, group, owner in zip_longest(*columns, *optional_columns):
        if op == DELETE_OWNER:
            events.append({"op": OP_NAMES[op], "owner": owner})
            continue
        if fields is not None:
            events.append({"op": OP_NAMES[op], "item": id, **fields})
            continue
        event: dict[str, Any] = {"op": OP_NAMES[op], "id": str(id)}
        if op != DELETE:
            event["items"] = [item if item is None else str(item) for item in items]
        if time != NO_TIME:
            event["time"] = to_datetime(time).isoformat().replace("+00:00", "Z")
        tags = zip(tag_fields, (group, owner), strict=True)
        event |= {name: value for name, value in tags if name and value and type(value) is str}
        events.append(event)
    return events


@cache
def _get_decoder(
    base_type: Any, tag_fields: TagFields, max_depth: int, raw_items: bool
) -> DepthLimitedDecoder:
    event_type: Any = tag_fields.extend_event_type(base_type)
    json_type: Any = event_type
    if raw_items:
        fields = [("items", msgspec.Raw, None)]
        json_type = msgspec.defstruct(event_type.__name__, fields, bases=(event_type,))
    # The empty tuple is a singleton, so a body of repeated `[]` takes little memory.
    return DepthLimitedDecoder(
        event_type | tuple[event_type, ...], max_depth, json_type | tuple[json_type, ...]
    )


def _decode_event_list(data: bytes, decoder: DepthLimitedDecoder) -> list[Event]:
    try:
        values = decoder.decode_values(data)
    except InvalidEvent:
        raise
    except DECODE_ERRORS as error:
        raise _locate_error(data, decoder.value_type, error) from None
    if len(values) == 1:
        return list(values[0]) if type(values[0]) is tuple else values
    if not values:
        raise InvalidEvent(0, "event", "is missing: the message is empty")
    if tuple in map(type, values):
        return [event for value in values for event in (value if type(value) is tuple else [value])]
    return values


def _locate_error(data: bytes, value_type: Any, error: Exception) -> InvalidEvent:
    """Decode `data` again one value at a time, to find the position of the invalid event."""
    position = 0
    try:
        for raw in split_values(data):
            value = decode_message(raw, value_type)
            position += len(value) if isinstance(value, tuple) else 1
    except msgspec.ValidationError as validation_error:
        converted = convert_validation_error(validation_error)
        is_id_missing = str(validation_error).startswith(_MISSING_ID_MESSAGE)
        field = "id" if is_id_missing else converted.field
        return make_field_error(position + converted.position, field)
    except DECODE_ERRORS as decode_error:
        error = decode_error
    return make_decode_error(data, error, position)
