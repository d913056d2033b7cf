"""Attaches Kafka to the service, and owns the input worker and the outbox relay."""

import logging
from collections.abc import Iterator, Sequence, Set
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from streamer.kafka.connection import create_tls_context
from streamer.kafka.sasl import validate_sasl_environment
from streamer.model.events import Item
from streamer.model.format_v1 import OutputCheckpoint
from streamer.service.kafka.group_relay import GroupRelay
from streamer.service.kafka.input_worker import InputWorker
from streamer.service.kafka.outbox_relay import OutboxRelay
from streamer.service.kafka.record_processor import RecordProcessor
from streamer.service.service import Service
from streamer.service.source_protocol import NamespaceReader, PendingSourceState
from streamer.settings.input_settings import InputSettings
from streamer.settings.kafka_settings import KafkaSettings

# Their sum is below the 10 s that supervisors commonly allow between SIGTERM and SIGKILL.
_INPUT_STOP_TIMEOUT_SECONDS = 2
_RELAY_STOP_TIMEOUT_SECONDS = 4
_GROUP_RELAY_STOP_TIMEOUT_SECONDS = 1
_GAUGE_DESCRIPTIONS = {
    "connected": "1 while both the consumer and the producer are connected.",
    "paused": "1 while consumption of the input topic is paused.",
    "lag": "Offsets of the input topic that are not applied yet.",
    "waiting_rows": "Stored order lines that have no row of the orders table.",
    "unpublished_bytes": "Bytes of unpublished output in the outbox.",
}


class KafkaConnector:
    """A CheckpointedSource, and a Prometheus collector of its own status."""

    def __init__(
        self,
        service: Service,
        settings: KafkaSettings,
        input_settings: InputSettings,
        allow_incomplete_rebuild: bool = False,
    ) -> None:
        # Reject an unreadable PEM file or a missing extra at startup, not on each connection.
        create_tls_context(settings)
        validate_sasl_environment(settings)
        # kafka-python logs every retry during an outage, and the password at DEBUG level.
        logging.getLogger("kafka").setLevel(logging.CRITICAL)
        self._service = service
        self._settings = settings
        self._processor = RecordProcessor(settings, input_settings, lambda: service.settings)
        self._relay = OutboxRelay(service, settings, self._processor)
        self._input_worker = InputWorker(
            service, settings, self._processor, self._relay.has_connected, allow_incomplete_rebuild
        )
        self._group_relay = None
        if service.settings.tag_fields.group:
            self._group_relay = GroupRelay(service, settings, self._get_owned_checkpoint)
        service.get_startup_problem = self._get_startup_problem
        service.attach_source(self)
        service.registry.register(self)

    def start(self) -> None:
        self._relay.start()
        self._input_worker.start()
        if self._group_relay:
            self._group_relay.start()

    def stop(self) -> None:
        self._input_worker.stop(_INPUT_STOP_TIMEOUT_SECONDS)
        self._relay.stop(_RELAY_STOP_TIMEOUT_SECONDS)
        if self._group_relay:
            self._group_relay.stop(_GROUP_RELAY_STOP_TIMEOUT_SECONDS)

    def load_state(self, read_namespace: NamespaceReader) -> None:
        self._processor.load_state(read_namespace)
        self._input_worker.committed_checkpoint = self._processor.checkpoint

    def take_pending_state(self, deleted_ids: Sequence[Item]) -> PendingSourceState:
        return self._processor.take_pending_state(deleted_ids)

    def find_owned_ids(self, owners: Set[int]) -> list[str]:
        return self._processor.find_owned_ids(owners)

    def _get_owned_checkpoint(self) -> OutputCheckpoint | None:
        return None if self._relay.problem else self._relay.published_checkpoint

    def _get_startup_problem(self) -> str | None:
        """A new state may replace a lost one, whose subscribers must not receive 0 rules."""
        checkpoint = self._input_worker.committed_checkpoint
        is_new = checkpoint.topic is None and not self._service.store.metadata.seq
        if is_new and not self._relay.has_tried_to_connect:
            return "the service is starting"
        return None

    def get_status(self) -> dict[str, Any]:
        problem = self._relay.problem or self._input_worker.problem
        group_relay = self._group_relay
        if group_relay and group_relay.has_tried_to_connect:
            problem = problem or group_relay.problem
        input_checkpoint = self._input_worker.committed_checkpoint
        output_checkpoint = self._relay.published_checkpoint
        offsets, orders_topic = input_checkpoint.offsets, self._processor.orders_topic
        orders_offsets = [offsets[key] for key in sorted(offsets, reverse=True) if key < 0]
        return {
            "connected": problem is None,
            "problem": problem,
            "paused": self._input_worker.pause_reason,
            "topic": self._settings.events_topic,
            "offsets": [offsets[key] for key in sorted(offsets) if key >= 0],
            "orders_topic": orders_topic,
            "orders_offsets": orders_offsets if orders_topic else None,
            "waiting_rows": self._processor.waiting_row_count if orders_topic else None,
            "lag": self._input_worker.lag,
            "rejects": input_checkpoint.reject_count,
            "published_seq": output_checkpoint.seq if output_checkpoint else None,
            "unpublished_bytes": self._service.outbox.size_bytes,
            "unpublished_items": self._relay.unpublished_item_count,
        }

    def collect(self) -> Iterator[Metric]:
        status = self.get_status()
        status["paused"] = status["paused"] is not None
        for name, description in _GAUGE_DESCRIPTIONS.items():
            if status[name] is not None:
                yield GaugeMetricFamily(f"streamer_kafka_{name}", description, status[name])
        yield CounterMetricFamily("streamer_kafka_rejects", "Invalid records.", status["rejects"])
