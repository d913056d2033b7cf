"""A consumer with manual partition assignment and explicit offsets."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition

from streamer.kafka import compat
from streamer.kafka.connection import REQUEST_TIMEOUT_SECONDS, open_client, translate_kafka_errors
from streamer.kafka.errors import KafkaUnavailableError
from streamer.kafka.record_batches import Record, decode_batch
from streamer.settings.kafka_settings import MAX_DECOMPRESSED_BYTES, ClusterSettings

_REQUEST_TIMEOUT_MS = REQUEST_TIMEOUT_SECONDS * 1000
_FETCH_BYTES = 4 * 2**20
# Each paused partition retains its last fetch, so the partitions share this many compressed bytes.
_RETAINED_FETCH_BYTES = 32 * 2**20
_DEFAULT_QUOTA_BYTES = 4 * 2**20

type Partition = tuple[str, int]


class ConsumerClient:
    """Never joins a group or resets an offset. `group_id` is used only by `commit_offsets`."""

    def __init__(
        self,
        settings: ClusterSettings,
        *,
        read_committed: bool = True,
        group_id: str | None = None,
        max_decompressed_bytes: int = MAX_DECOMPRESSED_BYTES,
    ) -> None:
        self._client = open_client(
            KafkaConsumer,
            settings,
            group_id=group_id,
            isolation_level="read_committed" if read_committed else "read_uncommitted",
            auto_offset_reset="none",
            enable_auto_commit=False,
            allow_auto_create_topics=False,
            max_poll_records=5000,
            fetch_max_bytes=_FETCH_BYTES,
            # A broker serves each connection in order, so any request may queue behind a fetch.
            fetch_max_wait_ms=100,
            metrics_enabled=False,
        )
        decode_records = partial(decode_batch, max_decompressed_bytes)
        self._decoder_context = compat.DecoderContext(decode_records, self._client.pause)
        compat.install_record_decoder(self._client, self._decoder_context)

    def close(self) -> None:
        self._client.close(autocommit=False, timeout_ms=1000)

    def get_start_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return _list_offsets(self._client.beginning_offsets, partitions)

    def get_end_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """Return the last stable offsets if `read_committed`, else the high watermarks."""
        return _list_offsets(self._client.end_offsets, partitions)

    def seek(self, offsets: Mapping[Partition, int]) -> None:
        """Replace the assignment with the partitions of `offsets`, and seek to each offset."""
        partitions = [TopicPartition(*partition) for partition in offsets]
        self._client.assign(partitions)
        fetch_bytes = min(_FETCH_BYTES, _RETAINED_FETCH_BYTES // len(partitions))
        compat.set_partition_fetch_bytes(self._client, fetch_bytes)
        for partition in partitions:
            self._client.seek(partition, offsets[partition])

    def poll(
        self, timeout_seconds: float, quotas: Mapping[Partition, int] | None = None
    ) -> list[list[Record]]:
        """Return the fetched records, in one non-empty list per partition.

        A list ends at the record that exhausts its partition's quota of decompressed bytes. A
        partition with no remaining quota is not fetched.
        """
        if quotas is None:
            quotas = dict.fromkeys(self._client.assignment(), _DEFAULT_QUOTA_BYTES)
        self._decoder_context.quotas = dict(quotas)
        self._client.resume(*(key for key in self._client.paused() if quotas[key] > 0))
        with translate_kafka_errors():
            return list(self._client.poll(timeout_ms=timeout_seconds * 1000).values())

    def get_positions(self) -> dict[Partition, int]:
        """Return the next offsets to read, past any transaction markers and aborted records."""
        return compat.get_fetch_positions(self._client)

    def read_range(self, partition: Partition, start: int, end: int) -> Iterator[Record]:
        """Yield the records with offsets in `[start, end)`. Replaces the assignment."""
        self.seek({partition: start})
        last_advance_time = time.monotonic()
        while start < end:
            for records in self.poll(0.02):
                yield from (record for record in records if record.offset < end)
            if (position := self.get_positions()[partition]) > start:
                start, last_advance_time = position, time.monotonic()
            elif time.monotonic() - last_advance_time > REQUEST_TIMEOUT_SECONDS:
                message = f"the Kafka fetch at offset {start} of topic {partition[0]} timed out"
                raise KafkaUnavailableError(message, "fetch_timeout")

    def commit_offsets(self, offsets: Mapping[Partition, int]) -> None:
        """Commit `offsets` asynchronously, for lag monitoring. streamer never reads them back."""
        with translate_kafka_errors():
            self._client.commit_async(
                {TopicPartition(*key): OffsetAndMetadata(offsets[key], "", -1) for key in offsets}
            )


def _list_offsets(
    request_offsets: Callable[..., Any], partitions: Iterable[Partition]
) -> dict[Partition, int]:
    keys = [TopicPartition(*partition) for partition in partitions]
    with translate_kafka_errors():
        try:
            return dict(request_offsets(keys, _REQUEST_TIMEOUT_MS))
        except KeyError:
            # kafka-python waits for leader metadata only if no requested partition has a leader.
            return {key: request_offsets([key], _REQUEST_TIMEOUT_MS)[key] for key in keys}
