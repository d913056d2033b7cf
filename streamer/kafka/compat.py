"""Every use of kafka-python's private API. None has a public equivalent.

pyproject.toml pins the minor version, and tests/kafka/test_compat.py fails if a name is removed.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.codec import gzip_encode
from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError, KafkaConnectionError, for_code
from kafka.net.compat import KafkaNetClient
from kafka.net.sasl.oauth import AbstractTokenProvider as AbstractTokenProvider
from kafka.protocol.consumer import IsolationLevel
from kafka.record import default_records
from kafka.record.util import decode_varint as decode_varint


@dataclass
class DecoderContext:
    """State shared by all the fetches of one consumer."""

    decode_batch: Callable[[Any, str, int], Iterator[Any]]
    """Takes (batch, topic, partition), and yields records that have an `offset` and a `size`."""
    pause_partition: Callable[[TopicPartition], object]
    """Called when a partition's quota is exhausted."""
    quotas: dict[tuple[str, int], int] = field(default_factory=dict)
    """By partition, the decompressed bytes that the current poll may still return."""


class PartitionRecordDecoder(Fetcher.PartitionRecords):  # type: ignore[misc]
    """Decodes one partition of a fetch response on demand, with `context.decode_batch`.

    Fetching, checksums and the tracking of aborted transactions remain kafka-python's.
    """

    def __init__(self, context: DecoderContext, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._context = context

    def take(self, n: int | None = None) -> list[Any]:
        """Return up to `n` records. The last one may exceed the partition's quota."""
        self._maybe_raise_next_inline_exception()
        records = []
        quota = self._context.quotas[self.topic_partition]
        try:
            for record in islice(self.record_iterator, n):
                records.append(record)
                quota -= record.size
                if quota <= 0:
                    self._context.pause_partition(self.topic_partition)
                    break
        except Exception as error:
            if not records:
                raise
            self._next_inline_exception = error
        self._context.quotas[self.topic_partition] = quota
        return records

    def _unpack_records(self, source: TopicPartition, batches: Any, *_: None) -> Iterator[Any]:
        for batch in batches:
            if not batch.validate_crc():
                raise CorruptRecordError(f"CRC mismatch in a record batch of topic {source.topic}")
            # The formats before Kafka 0.11 have no leader epochs and no transactions.
            if not (is_legacy := batch.magic < 2):
                self.leader_epoch = batch.leader_epoch
            if is_legacy or not (self._is_aborted(batch) or batch.is_control_batch):
                for record in self._context.decode_batch(batch, *source):
                    self.next_fetch_offset = record.offset + 1
                    yield record
            if not is_legacy:
                self.next_fetch_offset = batch.next_offset
        self.drain()

    def _is_aborted(self, batch: Any) -> bool:
        if self.isolation_level != IsolationLevel.READ_COMMITTED or not batch.is_transactional:
            return False
        self._consume_aborted_transactions_up_to(batch.last_offset)
        # Compaction can leave a control batch empty.
        if batch.records_count and self._contains_abort_marker(batch):
            self.aborted_producer_ids.discard(batch.producer_id)
        return batch.producer_id in self.aborted_producer_ids


class NetworkClient(KafkaNetClient):  # type: ignore[misc]
    def await_ready(self, node_id: Any, timeout_ms: float = 30_000) -> bool:
        """Return False if the node is down, so that the producer retries its request.

        The base method raises, and the producer then drops the transactional request: a failed
        transaction coordinator would stall it until the delivery timeout.
        """
        try:
            return bool(super().await_ready(node_id, timeout_ms))
        except KafkaConnectionError:
            return False


class CheckedAdminClient(KafkaAdminClient):  # type: ignore[misc]
    """Raises the errors of `describe_configs`, for which kafka-python returns no configs."""

    @classmethod
    def _describe_configs_process_responses(cls, responses: list[Any], *args: Any) -> Any:
        for response in responses:
            for result in response.results:
                if result.error_code:
                    raise for_code(result.error_code)(result.resource_name)
        return super()._describe_configs_process_responses(responses, *args)


def use_fastest_gzip_level() -> None:
    """Applies to the whole process. The fixed level 9 takes 6 times as long, to save 12%."""
    default_records.gzip_encode = partial(gzip_encode, compresslevel=1)


def get_batch_payload(batch: Any) -> bytes:
    """Return the bytes after the header of a magic 2 batch, without decompressing them."""
    return bytes(batch._buffer[batch._pos :])


def install_record_decoder(consumer: KafkaConsumer, context: DecoderContext) -> None:
    consumer._fetcher.PartitionRecords = partial(PartitionRecordDecoder, context)


def set_partition_fetch_bytes(consumer: KafkaConsumer, byte_count: int) -> None:
    """Change `max_partition_fetch_bytes`, which is otherwise fixed at construction."""
    consumer._fetcher.config["max_partition_fetch_bytes"] = byte_count


def get_fetch_positions(consumer: KafkaConsumer) -> dict[tuple[str, int], int]:
    """Return every position at once. The public `position` scans all partitions on each call."""
    return {key: state.position.offset for key, state in consumer._subscription.assignment.items()}


def remove_exit_hook(producer: KafkaProducer) -> None:
    """Unregister the producer's atexit hook, which raises if the broker is unreachable."""
    producer._unregister_cleanup()


def force_close_producer(producer: KafkaProducer, timeout_seconds: float) -> None:
    """Discard unsent records. The public `close` flushes, and raises if they are undeliverable."""
    producer._sender.force_close()
    producer._sender.join(timeout_seconds)
    producer._closed = True


def commit_transaction(producer: KafkaProducer, timeout_seconds: float) -> bool:
    """Return False on timeout. The public `commit_transaction` waits indefinitely."""
    result = producer._transaction_manager.begin_commit()
    producer._sender.wakeup()
    return bool(result.wait(timeout_seconds * 1000))
