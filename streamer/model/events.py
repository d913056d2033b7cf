"""The event schema, and the validated columnar batch that the engine accepts."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, timedelta, tzinfo
from itertools import chain, repeat
from numbers import Integral
from operator import attrgetter, is_
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np
from msgspec import UNSET, Meta

from streamer.errors import InvalidEvent
from streamer.model.attributes import attributes_to_items
from streamer.model.tags import NO_TAG_FIELDS, TagFields, normalize_tags
from streamer.model.text import normalize_item
from streamer.model.timestamps import NO_TIME, to_microseconds

Item = str | int
type ItemFields = dict[str, str | bool | None]
"""The catalog fields that an event sets, by name."""

INSERT, DELETE, ADD, REMOVE, UPSERT_ITEM, DELETE_ITEM, DELETE_OWNER = range(7)
CATALOG_OP_NAMES = ("upsert_item", "delete_item")
OP_NAMES = ("insert", "delete", "add", "remove", *CATALOG_OP_NAMES, "delete_owner")
BASKET_OP_NAMES = OP_NAMES[:UPSERT_ITEM]
"""The ops whose events need an id."""
_PLACEHOLDER_ID = "-"  # In the id column of a delete_owner, which never reads it.
_RAW_NULL = msgspec.Raw(b"null")
_OPS_WITH_ITEMS = bytes([INSERT, ADD, REMOVE])
_OP_CODES = {name: code for code, name in enumerate(OP_NAMES)}
_REASON_BY_FIELD = {
    "event": "must be an object",
    "op": "must be insert, delete, add, remove, upsert_item, delete_item or delete_owner",
    "id": "must be text that is not empty, or an integer",
    "items": "must be an array of text or integers",
    "attributes": "must be an object whose values are text, numbers, booleans or null",
    "time": "must be ISO 8601, or epoch seconds, milliseconds or microseconds",
    "item": "must be text that is not blank, or an integer",
    "label": "must be text, an integer or null",
    "category": "must be text, an integer or null",
    "available": "must be true or false",
    "owner": "must be text that is not blank, or a number",
}


class Event(msgspec.Struct, omit_defaults=True, gc=False):
    """One change to one basket, to the baskets of one owner, or to one item of the catalog.

    `id` is optional because a Kafka record key can supply it.
    """

    id: Annotated[str, Meta(min_length=1)] | int | None = None
    items: list[str | int | None] | None = None
    op: Literal[
        "insert", "delete", "add", "remove", "upsert_item", "delete_item", "delete_owner"
    ] = "insert"
    time: Any = None
    attributes: dict[str, str | int | float | bool | None] | None = None
    """Gives the items `column=value`, in place of `items`."""
    # Validated only in catalog events, as a basket event may use these names for any other value.
    item: Annotated[Any, Meta(description="The item of upsert_item or delete_item.")] = None
    label: Annotated[Any, Meta(description="In upsert_item: text, or null to clear it.")] = UNSET
    category: Annotated[Any, Meta(description="In upsert_item: text, or null to clear it.")] = UNSET
    available: Annotated[Any, Meta(description="In upsert_item: true or false.")] = UNSET
    owner: Annotated[Any, Meta(description="The owner of delete_owner.")] = None

    def get_key(self) -> str:
        """Return the item of a catalog event, else the id. Events of one key must stay in order."""
        return normalize_item(self.item) if self.op in CATALOG_OP_NAMES else str(self.id)


decode_raw_items = msgspec.json.Decoder(list[str | int | None] | None).decode


def make_field_error(position: int, field: str) -> InvalidEvent:
    return InvalidEvent(position, field, _REASON_BY_FIELD[field])


def make_basket_size_error(position: int, max_basket_items: int) -> InvalidEvent:
    reason = f"would give a basket more than max_basket_items ({max_basket_items:,})"
    return InvalidEvent(position, "items", reason)


def make_future_time_error(position: int, max_skew: timedelta) -> InvalidEvent:
    reason = f"is more than max_skew ({max_skew}) in the future; for a local time, set timezone"
    return InvalidEvent(position, "time", reason)


def convert_validation_error(error: msgspec.ValidationError) -> InvalidEvent:
    """Convert msgspec's error for an event, or for a list of events, to `InvalidEvent`."""
    path = re.search(r"`\$(?:\[(\d+)\])?(?:\.(op|id|items|attributes|time))?[^`]*`$", str(error))
    position, field = path.groups() if path else (None, None)
    return make_field_error(int(position or 0), field or "event")


@dataclass(frozen=True, slots=True)
class EventBatch:
    """Well-formed events, one sequence per field. `times` are epoch microseconds, or NO_TIME."""

    ops: bytes
    ids: Sequence[Item]
    items: Sequence[Sequence[Item | None]]
    """The service may leave an event's items as `msgspec.Raw` JSON, which the engine validates."""
    times: Sequence[int]
    arrival_times: Sequence[int] = ()
    """Each event's record timestamp in microseconds, or NO_TIME. Empty if no event has one."""
    literal_ids: Sequence[str | None] = ()
    """For each event, an id that replaces the one in `ids` while it is live. Empty if none has."""
    item_fields: Sequence[ItemFields | None] = ()
    """None for a basket event. A catalog event has its item in `ids`. Empty if there is none."""
    groups: Sequence[str | None] = ()
    """None keeps a basket's group, and "" removes it. Empty without `group_by`."""
    owners: Sequence[str | int | None] = ()
    """Each owner's text, or its hash as an integer. None keeps a basket's owner."""

    def __len__(self) -> int:
        return len(self.ops)

    def __getitem__(self, indexes: slice) -> Self:
        return type(self)(*(getattr(self, name)[indexes] for name in self.__slots__))

    def select_events(self, positions: Sequence[int]) -> Self:
        columns = (getattr(self, name) for name in self.__slots__)
        ops, *others = ([column[i] for i in positions] if len(column) else [] for column in columns)
        return type(self)(bytes(ops), *others)

    @classmethod
    def from_inserts(cls, ids: Sequence[Item], items: Any) -> Self:
        """`items` has each basket's items, as a list or as a `BasketTable`."""
        return cls(bytes([INSERT]) * len(ids), ids, items, [NO_TIME] * len(ids))

    @classmethod
    def from_events(
        cls,
        events: Sequence[Event],
        default_zone: tzinfo = UTC,
        tag_fields: TagFields = NO_TAG_FIELDS,
    ) -> Self:
        """Build a batch. Raises InvalidEvent for a missing field, or invalid time or attributes."""
        ops = bytes(map(_OP_CODES.__getitem__, map(attrgetter("op"), events)))
        ids: list[Any] = [event.id for event in events]
        items: list[Any] = [() if event.op == "delete" else event.items for event in events]
        if ops.translate(None, _OPS_WITH_ITEMS):
            _validate_unused_items(events, ops)
        item_fields: list[ItemFields | None] = []
        if UPSERT_ITEM in ops or DELETE_ITEM in ops:
            item_fields = [None] * len(events)
            for position, event in enumerate(events):
                if event.op in CATALOG_OP_NAMES:
                    ids[position], item_fields[position] = _parse_catalog_event(position, event)
                    items[position] = ()
        groups, owners = _parse_tags(events, ops, tag_fields)
        for position in range(len(ops)) if DELETE_OWNER in ops else ():
            if ops[position] == DELETE_OWNER:
                ids[position], items[position] = _PLACEHOLDER_ID, ()
        if [event for event in events if event.attributes is not None]:
            for position, event in enumerate(events):
                if event.attributes is not None and ops[position] in _OPS_WITH_ITEMS:
                    items[position] = _convert_attributes(position, event, tag_fields)
        for field, column in (("id", ids), ("items", items)):
            if True in (is_missing := list(map(is_, column, repeat(None)))):
                raise make_field_error(is_missing.index(True), field)
        times = [
            NO_TIME if event.time is None else _parse_event_time(position, event.time, default_zone)
            for position, event in enumerate(events)
        ]
        return cls(ops, ids, items, times, item_fields=item_fields, groups=groups, owners=owners)

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        if len(batches) == 1:
            return batches[0]

        def join_column(field: Callable[[Self], Iterable[Any]]) -> list[Any]:
            return list(chain.from_iterable(map(field, batches)))

        def join_optional_column(field: Callable[[Self], Sequence[Any]], default: Any) -> list[Any]:
            if not any(map(field, batches)):
                return []
            return [value for batch in batches for value in field(batch) or [default] * len(batch)]

        return cls(
            b"".join(batch.ops for batch in batches),
            join_column(attrgetter("ids")),
            join_column(attrgetter("items")),
            join_column(attrgetter("times")),
            join_optional_column(attrgetter("arrival_times"), NO_TIME),
            join_optional_column(attrgetter("literal_ids"), None),
            join_optional_column(attrgetter("item_fields"), None),
            join_optional_column(attrgetter("groups"), None),
            join_optional_column(attrgetter("owners"), None),
        )


def _validate_unused_items(events: Sequence[Any], ops: bytes) -> None:
    """Reject invalid raw items that the engine, which validates the others, never sees."""
    for position, event in enumerate(events):
        if type(event.items) is msgspec.Raw and ops[position] not in _OPS_WITH_ITEMS:
            try:
                decode_raw_items(event.items)
            except msgspec.DecodeError:
                raise make_field_error(position, "items") from None


def _parse_tags(
    events: Sequence[Event], ops: bytes, tag_fields: TagFields
) -> tuple[list[str | None], list[str | None]]:
    """Return the groups and the owners of the events that use them, or empty lists if unset."""
    if not any(tag_fields) and DELETE_OWNER not in ops:
        return [], []
    groups, owners = (
        [value if op in (INSERT, ADD) else None for op, value in zip(ops, values, strict=False)]
        for values in tag_fields.get_values(events)
    )
    groups = normalize_tags(groups, str(tag_fields.group))
    owners = normalize_tags(owners, str(tag_fields.owner))
    for position in range(len(ops)) if DELETE_OWNER in ops else ():
        if ops[position] == DELETE_OWNER:
            owners[position] = _parse_deleted_owner(position, events[position], tag_fields)
    return groups, owners


def _parse_deleted_owner(position: int, event: Event, tag_fields: TagFields) -> str:
    if not tag_fields.owner:
        raise InvalidEvent(position, "op", "cannot be delete_owner, as owner_field is not set")
    if event.id is not None:
        raise InvalidEvent(position, "id", "cannot be given with delete_owner")
    with suppress(InvalidEvent):
        if owner := normalize_tags([event.owner], "owner")[0]:
            return owner
    raise make_field_error(position, "owner")


def _parse_catalog_event(position: int, event: Event) -> tuple[str, ItemFields]:
    """Return the normalized item, and the fields that are given. Blank text is null."""

    def parse_text(field: str) -> str | None:
        value = getattr(event, field)
        if value is None:
            return None
        if not isinstance(value, str | Integral) or isinstance(value, bool):
            raise make_field_error(position, field)
        try:
            return normalize_item(str(value)).encode().decode() or None
        except ValueError:  # A lone surrogate, or an integer with too many digits.
            raise make_field_error(position, field) from None

    if (item := parse_text("item")) is None:
        raise make_field_error(position, "item")
    if event.op == "delete_item":
        return item, {}
    names = (name for name in ("label", "category") if getattr(event, name) is not UNSET)
    fields: ItemFields = {name: parse_text(name) for name in names}
    if event.available is not UNSET:
        if not isinstance(event.available, bool | np.bool_):
            raise make_field_error(position, "available")
        fields["available"] = bool(event.available)
    return item, fields


def _convert_attributes(position: int, event: Event, tag_fields: TagFields) -> list[str]:
    items: Any = event.items
    if items is not None and not (type(items) is msgspec.Raw and items == _RAW_NULL):
        raise InvalidEvent(position, "attributes", "cannot be given together with items")
    if not isinstance(event.attributes, Mapping):
        raise make_field_error(position, "attributes")
    try:
        # An owner must never become an item, which would be published.
        return attributes_to_items(
            {k: v for k, v in event.attributes.items() if not (k and k in tag_fields)}
        )
    except TypeError:
        raise make_field_error(position, "attributes") from None


def _parse_event_time(position: int, time: object, default_zone: tzinfo) -> int:
    try:
        return to_microseconds(time, default_zone)
    except ValueError, TypeError, OverflowError:
        raise make_field_error(position, "time") from None
