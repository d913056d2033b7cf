"""Maps arbitrary JSON or MessagePack messages to events with JMESPath expressions."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from streamer.errors import InvalidEvent, InvalidSetting
from streamer.ingest.records.adapter import Adapter, KeyValueRecord
from streamer.ingest.records.decoder import DECODE_ERRORS, DepthLimitedDecoder, make_decode_error
from streamer.ingest.records.expressions import Expression
from streamer.ingest.records.line_quantities import LineQuantityTable, parse_lines
from streamer.model.events import Event, Item, convert_validation_error
from streamer.settings.input_settings import InputSettings
from streamer.settings.mining_settings import IncrementalSettings


class MappingAdapter(Adapter):
    """A record contains one message or an array of them.

    The `each` expression splits a message into elements. JMESPath has no parent reference, so
    each element gets the enclosing message as its `parent` field.
    """

    def __init__(
        self,
        settings: InputSettings,
        miner_settings: IncrementalSettings,
        source_state: Iterable[tuple[str, bytes]],
    ) -> None:
        super().__init__(miner_settings)
        texts = {"where": settings.where, **(settings.mapping or {})}
        self._expressions = {name: Expression(name, text) for name, text in texts.items() if text}
        self._each = self._expressions.pop("each", None)
        self._where = self._expressions.pop("where", None)
        self._op = self._expressions.pop("op", None)
        self._tag_fields = tag_fields = miner_settings.tag_fields
        self._event_type = tag_fields.extend_event_type(Event)
        self._get_group = self._make_tag_getter("group", "group_by", tag_fields.group)
        self._get_owner = self._make_tag_getter("owner", "owner_field", tag_fields.owner)
        self._decoder = DepthLimitedDecoder(Any, settings.max_depth)
        self._has_lines = "lines" in self._expressions
        self._table = LineQuantityTable(source_state)

    def commit_batch(self, deleted_ids: Iterable[Item]) -> dict[str, bytes | None]:
        return self._table.commit_batch(map(str, deleted_ids)) if self._has_lines else {}

    def _make_tag_getter(
        self, name: str, setting: str, field: str | None
    ) -> Callable[[dict[str, Any]], Any]:
        """Return the expression `name`; by default, `field` of the element or of its message."""
        if expression := self._expressions.pop(name, None):
            if field is None:
                raise InvalidSetting(f"in [mapping]: {name} requires the setting {setting}")
            return expression
        if field is None:
            return lambda _message: None

        def get_field(message: dict[str, Any]) -> Any:
            parent = message.get("parent") if self._each else None
            return (message if field in message or type(parent) is not dict else parent).get(field)

        return get_field

    def _roll_back(self) -> None:
        self._table.roll_back()

    def _decode_record(self, record: KeyValueRecord) -> list[Event]:
        value = record.value
        if value is None:
            raise InvalidEvent(0, "event", "is a tombstone, which has no value to map to an id")
        try:
            messages = _flatten_lists(self._decoder.decode_values(value))
        except DECODE_ERRORS as error:
            raise make_decode_error(value, error) from None
        if self._each:
            messages = [
                {"parent": message} | element if isinstance(element, dict) else element
                for message in messages
                for element in _flatten_lists([self._each(message)])
            ]
        events = []
        self._table.begin_record()
        for position, message in enumerate(messages):
            try:
                if not isinstance(message, dict):
                    name = "each" if self._each else "event"
                    raise InvalidEvent(0, name, "must be an object or an array of objects")
                if self._where is None or self._where.is_true(message):
                    events.append(self._map_event(message))
            except InvalidEvent as error:
                raise InvalidEvent(position, error.field, error.reason) from None
        self._table.commit_record()
        return events

    def _map_event(self, message: dict[str, Any]) -> Event:
        op = self._op(message) if self._op else None
        if op == "delete_owner":
            return Event(op=op, owner=self._get_owner(message))
        names = ("id",) if op == "delete" else self._expressions
        fields = {name: self._expressions[name](message) for name in names}
        for name in ("id", "items", "attributes", "lines"):
            # A projection such as products[].sku returns [] when the field has been renamed.
            if fields.get(name, ()) in (None, []):
                raise InvalidEvent(0, name, f"is missing: mapping.{name} returned null or []")
        if op in ("add", "remove") and type(fields.get("items")) in (str, int):
            fields["items"] = [fields["items"]]  # Cart events often have a scalar item.
        try:
            event = msgspec.convert(
                fields | {"op": "insert" if op is None else op}, self._event_type
            )
        except msgspec.ValidationError as error:
            raise convert_validation_error(error) from None
        if any(self._tag_fields) and op != "delete":
            self._tag_fields.set_values(event, self._get_group(message), self._get_owner(message))
        if self._has_lines:
            self._apply_lines(event, fields.get("lines", []), fields.get("event_id"))
        return event

    def _apply_lines(self, event: Event, value: Any, event_id: Any) -> None:
        """Update the stored quantities, and set `event.items` to the items that change."""
        basket_id, lines = str(event.id), parse_lines(value)
        if event_id is not None and type(event_id) not in (str, int):
            raise InvalidEvent(0, "event_id", "must be text or an integer")
        event_id = None if event_id is None else str(event_id)
        if event.op == "add":
            raise InvalidEvent(0, "op", "must be insert, delete or remove with mapping.lines")
        if event.op == "remove":
            if not all(line.item for line in lines):
                raise InvalidEvent(0, "lines", "has a line with no item")
            event.items = [*self._table.subtract_lines(basket_id, lines, event_id)]
        elif event.op == "insert" and not any(line.item for line in lines):
            raise InvalidEvent(0, "lines", "has no line with an item")
        elif items := self._table.replace_lines(basket_id, lines, event_id):
            event.items = [*items]
        else:
            event.op = "delete"


def _flatten_lists(values: list[Any]) -> list[Any]:
    return [element for value in values for element in (value if type(value) is list else [value])]
