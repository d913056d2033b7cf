"""A producer that raises for every undelivered record, and has a timeout on every wait."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from kafka import KafkaProducer, errors

from streamer.kafka import compat
from streamer.kafka.connection import REQUEST_TIMEOUT_SECONDS, open_client, translate_kafka_errors
from streamer.kafka.errors import KafkaRejectedError, KafkaUnavailableError
from streamer.settings.kafka_settings import ClusterSettings, KafkaSettings

_DELIVERY_TIMEOUT_SECONDS = 60
_BATCH_BYTES = 2**18
_HEADER_BYTES = 1024
# KafkaProducer's own buffer is unbounded.
_MAX_PENDING_BYTES = 8 * 2**20


class ProducerClient:
    def __init__(
        self,
        settings: ClusterSettings,
        max_record_bytes: int,
        transactional_id: str | None = None,
        transaction_timeout: timedelta = KafkaSettings.transaction_timeout,
    ) -> None:
        compat.use_fastest_gzip_level()
        codec = settings.kafka_compression
        self._transaction_timeout_ms = transaction_timeout // timedelta(milliseconds=1)
        self._client = open_client(
            KafkaProducer,
            settings,
            transactional_id=transactional_id,
            transaction_timeout_ms=self._transaction_timeout_ms,
            enable_idempotence=True,
            delivery_timeout_ms=_DELIVERY_TIMEOUT_SECONDS * 1000,
            max_block_ms=REQUEST_TIMEOUT_SECONDS * 1000,
            allow_auto_create_topics=False,
            compression_type=None if codec == "none" else codec,
            linger_ms=50,
            retry_backoff_ms=20,  # A transaction that closely follows another must be retried.
            batch_size=min(_BATCH_BYTES, max_record_bytes),
            max_request_size=max(max_record_bytes + _HEADER_BYTES, 2**20),
            metrics_enabled=False,
        )
        compat.remove_exit_hook(self._client)
        self._pending_futures: list[Any] = []
        self._pending_bytes = 0
        self.end_offsets: dict[str, int] = {}
        """By topic, the offset after the last acknowledged record."""

    def close(self) -> None:
        """Close the producer, discarding unacknowledged records."""
        compat.force_close_producer(self._client, REQUEST_TIMEOUT_SECONDS)

    def send(
        self,
        topic: str,
        key: bytes | None,
        value: bytes | None,
        headers: Sequence[tuple[str, bytes]] = (),
        partition: int = 0,
        timestamp_ms: int | None = None,
    ) -> None:
        """Call within `translate_kafka_errors`, which is too slow to enter for each record."""
        future = self._client.send(topic, value, key, list(headers), partition, timestamp_ms)
        self._pending_futures.append(future)
        self._pending_bytes += len(value or key or b"")
        if self._pending_bytes > _MAX_PENDING_BYTES:
            self.flush()

    def flush(self) -> None:
        """Wait until every record is acknowledged, and raise if one failed.

        KafkaProducer's flush, and even its commit, can succeed after a record has failed.
        """
        with translate_kafka_errors():
            self._client.flush(_DELIVERY_TIMEOUT_SECONDS)
            for future in self._pending_futures:
                result = future.value if future.succeeded() else future.get(REQUEST_TIMEOUT_SECONDS)
                self.end_offsets[result.topic] = result.offset + 1
        self._pending_futures.clear()
        self._pending_bytes = 0

    def init_transactions(self) -> None:
        """Fence earlier producers with this transactional id, and end their open transaction."""
        with translate_kafka_errors():
            try:
                self._client.init_transactions()
            except errors.KafkaError as error:
                # kafka-python wraps this error code in a plain KafkaError.
                if errors.InvalidTransactionTimeoutError.__name__ not in str(error):
                    raise
                raise KafkaRejectedError(
                    f"transaction_timeout ({self._transaction_timeout_ms} ms) exceeds the "
                    "brokers' transaction.max.timeout.ms; lower it",
                    "transaction_timeout",
                ) from None

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Begin a transaction, and commit it if the block does not raise.

        After a KafkaUnavailableError, the outcome is unknown until the next `init_transactions`.
        """
        with translate_kafka_errors():
            self._client.begin_transaction()
            yield
            self.flush()
            if not compat.commit_transaction(self._client, REQUEST_TIMEOUT_SECONDS):
                message = f"the Kafka commit timed out after {REQUEST_TIMEOUT_SECONDS} s"
                raise KafkaUnavailableError(message, "commit_timeout")
