"""Sends events to a service's input topic."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import batched, groupby
from typing import Self

from kafka.partitioner import murmur2

from streamer.errors import InvalidInput
from streamer.kafka.admin_client import AdminClient
from streamer.kafka.connection import translate_kafka_errors
from streamer.kafka.producer_client import ProducerClient
from streamer.model.events import Event
from streamer.model.messages import encode_message
from streamer.settings.kafka_settings import DEFAULT_MAX_RECORD_BYTES, ClusterSettings

# The records of one slice overlap in file order, so the merged order is exact only between slices.
_MIN_SLICE_EVENTS = 500
_SLICE_EVENTS_PER_PARTITION = 32


class EventProducer:
    """Leaving its `with` block waits until Kafka has acknowledged every event sent."""

    def __init__(self, settings: ClusterSettings) -> None:
        with closing(AdminClient(settings)) as admin:
            self._topic = admin.ensure_topic(settings.events_topic)
        self._producer = ProducerClient(settings, DEFAULT_MAX_RECORD_BYTES)
        self._last_timestamp_ms = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with closing(self._producer):
            if not error_type:
                self.flush()

    def send_events(self, events: Sequence[Event]) -> None:
        if self._topic.partition_count == 1:
            self._send_slice(events)
            return
        slice_size = max(
            _MIN_SLICE_EVENTS, _SLICE_EVENTS_PER_PARTITION * self._topic.partition_count
        )
        # A delete_owner affects baskets in every partition, so it shares no timestamp with them.
        for _, run in groupby(events, lambda event: event.op == "delete_owner"):
            for event_slice in batched(run, slice_size, strict=False):
                self._send_slice(event_slice)
            # LogAppendTime gives a whole producer batch one timestamp, so none may span two runs.
            self._producer.flush()

    def flush(self) -> None:
        self._producer.flush()
        # A record that any producer creates from now on must sort after the last slice.
        self._advance_timestamp()

    def _send_slice(self, events: Sequence[Event]) -> None:
        timestamp_ms = self._advance_timestamp()
        with translate_kafka_errors():
            for partition, partition_events in self._partition_events(events).items():
                for record in _encode_records(partition_events):
                    self._producer.send(self._topic.name, None, record, (), partition, timestamp_ms)

    def _advance_timestamp(self) -> int:
        """Return a timestamp above the previous one, sleeping until the clock reaches it."""
        if time.time_ns() // 10**6 == self._last_timestamp_ms:
            time.sleep(0.001)
        self._last_timestamp_ms = max(self._last_timestamp_ms + 1, time.time_ns() // 10**6)
        return self._last_timestamp_ms

    def _partition_events(self, events: Sequence[Event]) -> dict[int, Sequence[Event]]:
        """Assign each event the partition of a record with its key, to keep the order per key."""
        partition_count = self._topic.partition_count
        if partition_count == 1:
            return {0: events}
        events_by_partition = defaultdict(list)
        for event in events:
            key_hash = murmur2(event.get_key().encode()) & 0x7FFFFFFF
            events_by_partition[key_hash % partition_count].append(event)
        return dict(events_by_partition)


def _encode_records(events: Sequence[Event]) -> Iterator[bytes]:
    """Encode `events` as record values of at most DEFAULT_MAX_RECORD_BYTES each."""
    record = encode_message(events)
    if len(record) <= DEFAULT_MAX_RECORD_BYTES:
        yield record
    elif len(events) == 1:
        raise InvalidInput(
            f"an event of {len(record):,} bytes is too large for a Kafka record "
            f"({DEFAULT_MAX_RECORD_BYTES:,}); send it over HTTP"
        )
    else:
        yield from _encode_records(events[: len(events) // 2])
        yield from _encode_records(events[len(events) // 2 :])
