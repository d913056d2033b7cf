"""Reads JSON or MessagePack files of native events, or of another system's sample messages."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, tzinfo
from itertools import compress, count
from typing import Any

import msgspec

from streamer.errors import InvalidEvent, InvalidInput
from streamer.ingest.files.formats.json_table import JsonLines
from streamer.ingest.files.input_file import InputFile
from streamer.ingest.files.time_parsing import encode_time
from streamer.ingest.records.adapter import FileRecord
from streamer.ingest.records.decoder import DECODE_ERRORS, make_decode_error, split_values
from streamer.model.events import Event, EventBatch, convert_validation_error
from streamer.model.tags import TagFields

type Location = int | str


def is_event(value: object) -> bool:
    element = value[0] if isinstance(value, list) and value else value
    return isinstance(element, dict) and (
        "op" in element or "items" in element or isinstance(element.get("attributes"), dict)
    )


class EventFile:
    """One JSON message per line of `lines`; if `lines` is None, concatenated MessagePack values."""

    def __init__(self, file: InputFile, lines: JsonLines | None) -> None:
        self._file, self._lines = file, lines
        self.location_unit = "line" if lines else "message"

    def read_messages(self) -> Iterator[tuple[list[int], list[bytes]]]:
        """Yield blocks of (1-based line or message numbers, encoded messages)."""
        if self._lines:
            for first_line, block in self._lines.read_blocks():
                lines = list(map(bytes.strip, block.encode().split(b"\n")))
                yield list(compress(count(first_line), lines)), list(filter(None, lines))
            return
        messages: list[bytes] = []
        try:
            messages.extend(split_values(self._file.read_bytes()))
        except DECODE_ERRORS:
            raise InvalidInput(f"message {len(messages) + 1} is not valid MessagePack") from None
        yield list(range(1, len(messages) + 1)), messages

    def read_events(
        self, get_id_prefix: Callable[[], str], default_zone: tzinfo | None, tag_fields: TagFields
    ) -> Iterator[list[Event]]:
        """Yield blocks of validated events. An insert without an id gets `PREFIX:LOCATION`.

        Naive times are resolved in `default_zone`, or stay naive if it is None.
        """
        event_type: Any = tag_fields.extend_event_type(Event)
        codec = msgspec.json if self._lines else msgspec.msgpack
        decode = codec.Decoder(event_type | list[event_type]).decode
        for numbers, messages in self.read_messages():
            values: list[Any] = []
            try:
                values.extend(map(decode, messages))
            except msgspec.ValidationError as error:
                cause = convert_validation_error(error)
                raise self._make_error(numbers[len(values)], cause) from None
            except (*DECODE_ERRORS, RecursionError) as error:
                cause = make_decode_error(messages[len(values)], error)
                raise self._make_error(numbers[len(values)], cause) from None
            events, locations = _flatten_events(values, numbers)
            for event, location in zip(events, locations, strict=True):
                if event.id is None and event.op == "insert":
                    event.id = f"{get_id_prefix()}:{location}"
            try:
                batch = EventBatch.from_events(events, default_zone or UTC, tag_fields)
            except InvalidEvent as error:
                raise self._make_error(locations[error.position], error) from None
            if default_zone:
                for event, microseconds in zip(events, batch.times, strict=True):
                    if event.time is not None:
                        event.time = encode_time(microseconds)
            yield events

    def parse_record(self, message: bytes) -> FileRecord:
        """Parse a bare value, or `KEY<tab>VALUE` as printed by Kafka's console consumer."""
        key, tab, value = message.partition(b"\t")
        if not (self._lines and tab and _has_balanced_brackets(key)):
            return FileRecord(None, message)
        return FileRecord(*(None if part == b"null" else part for part in (key, value)))

    def _make_error(self, location: Location, cause: InvalidEvent) -> InvalidInput:
        return InvalidInput(f"{self.location_unit} {location}: {cause.field} {cause.reason}")

    def __str__(self) -> str:
        return f"{'JSON' if self._lines else 'MessagePack'}, events"


def _has_balanced_brackets(text: bytes) -> bool:
    return text.count(b"{") + text.count(b"[") == text.count(b"}") + text.count(b"]")


def _flatten_events(
    values: list[Any], numbers: list[int]
) -> tuple[list[Event], Sequence[Location]]:
    """Return the events and their locations: `7.2` is the second element of the array on line 7."""
    if list not in map(type, values):
        return values, numbers
    pairs = [
        (event, f"{number}.{position}" if type(value) is list else number)
        for number, value in zip(numbers, values, strict=True)
        for position, event in enumerate(value if type(value) is list else [value], 1)
    ]
    return [event for event, _ in pairs], [location for _, location in pairs]
