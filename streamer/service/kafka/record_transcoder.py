"""Converts records in a schema registry's wire format to JSON. Runs on the input worker's thread.

The format is a zero byte, the schema id as 4 big-endian bytes, and the data. Other keys and values
are left unchanged.
"""

import time
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from importlib.util import find_spec
from typing import NamedTuple

from streamer.errors import InvalidEvent, InvalidSetting
from streamer.kafka.record_batches import Record
from streamer.kafka.schema_registry import RegistryUnavailableError, SchemaRegistryClient
from streamer.settings.input_settings import InputSettings
from streamer.settings.schema_registry_settings import SchemaRegistrySettings

_HEADER_BYTES = 5
_LONG_KEY_BYTES = 8
_CACHED_SCHEMAS = 1000
REGISTRY_LAG_SECONDS = 10
"""The time that a new schema may take to reach every replica of the registry."""


class TranscodedRecords(NamedTuple):
    """One record for each original. Those in `rejects`, by index, are not converted."""

    records: list[Record]
    rejects: dict[int, InvalidEvent]


class _Schema(NamedTuple):
    transcode: Callable[[bytes, int], bytes]
    record_name: str | None = None


class _UnknownSchemaError(Exception):
    """An exception, so that `lru_cache` does not retain it: the id may be registered later."""


class RecordTranscoder:
    def __init__(self, settings: SchemaRegistrySettings, input_settings: InputSettings) -> None:
        if not find_spec("fastavro"):
            raise InvalidSetting("schema_registry needs fastavro: pip install 'streamer[avro]'")
        self._registry = SchemaRegistryClient(settings)
        self._input_format, self._max_depth = str(input_settings.input), input_settings.max_depth
        self._get_schema = lru_cache(_CACHED_SCHEMAS)(self._fetch_schema)
        self._is_key_schema = lru_cache(_CACHED_SCHEMAS)(self._check_key_subject)
        self._unknown_headers: set[bytes] = set()  # In the current batch.

    def transcode_records(self, records: Sequence[Record]) -> TranscodedRecords:
        """Raises RegistryUnavailableError if a needed schema is neither cached nor available."""
        result = TranscodedRecords([], {})
        self._unknown_headers.clear()
        for index, record in enumerate(records):
            key, value = record.key, record.value
            try:
                if value and not value[0] and len(value) >= _HEADER_BYTES:
                    value = self._transcode_data(value, record)
                    value = None if value == b"null" else value
                if key and not key[0] and len(key) >= _HEADER_BYTES:
                    key = self._transcode_key(key, record)
            except InvalidEvent as error:
                result.rejects[index] = InvalidEvent(*error.args)  # Retains no traceback.
            location = record.topic, record.partition, record.offset
            result.records.append(Record(*location, key, value, record.size, record.timestamp_ms))
        return result

    def _transcode_key(self, key: bytes, record: Record) -> bytes:
        if self._input_format == "mapping":  # Mappings do not read keys.
            return key
        is_native = self._input_format == "events"
        # A key from Kafka's LongSerializer also starts with a zero byte.
        may_be_integer = is_native and len(key) == _LONG_KEY_BYTES
        try:
            if may_be_integer and not self._is_key_schema(key[:_HEADER_BYTES], record.topic):
                return key
            return self._transcode_data(key, record)
        except _UnknownSchemaError:
            return key
        except InvalidEvent as error:
            if is_native:  # The adapter rejects the key if an event has no id of its own.
                return key
            raise InvalidEvent(0, "key", f"is invalid: {error.field} {error.reason}") from None

    def _transcode_data(self, data: bytes, record: Record) -> bytes:
        header = data[:_HEADER_BYTES]
        try:
            return self._get_schema(header).transcode(data, _HEADER_BYTES)
        except _UnknownSchemaError:
            reason = f"id {int.from_bytes(header)} is not in schema_registry"
        if abs(time.time() - record.timestamp_ms / 1000) < REGISTRY_LAG_SECONDS:
            raise RegistryUnavailableError(f"schema {reason} yet")
        raise InvalidEvent(0, "schema", reason)

    def _fetch_schema(self, header: bytes) -> _Schema:
        from streamer.ingest.records.avro import AvroTranscoder

        schema_id = int.from_bytes(header)
        may_exist = 0 < schema_id < 2**31 and header not in self._unknown_headers
        if not (may_exist and (schema := self._registry.fetch_schema(schema_id))):
            self._unknown_headers.add(header)
            raise _UnknownSchemaError
        if schema.format == "JSON":
            return _Schema(lambda data, start: data[start:])
        if schema.format != "AVRO":
            return _Schema(partial(_reject_data, f"id {schema_id} is not Avro or JSON Schema"))
        try:
            transcoder = AvroTranscoder(schema.texts, self._input_format, self._max_depth)
        except InvalidEvent as error:
            return _Schema(partial(_reject_data, f"id {schema_id} {error.reason}"))
        return _Schema(transcoder.transcode, transcoder.record_name)

    def _check_key_subject(self, header: bytes, topic: str) -> bool:
        """Return whether the schema is registered for keys of `topic`, by any naming strategy."""
        name = self._get_schema(header).record_name
        subjects = {f"{topic}-key", *((name, f"{topic}-{name}") if name else ())}
        return not subjects.isdisjoint(self._registry.fetch_subjects(int.from_bytes(header)))


def _reject_data(reason: str, data: bytes, start: int) -> bytes:
    raise InvalidEvent(0, "schema", reason)
