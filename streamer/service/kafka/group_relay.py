"""Keeps the compacted topic NAME.groups equal to each group's rules.

A pass mines and sends the groups that changed in one committed view, and then a progress record.
It has its own thread and producer, so that a slow group delays neither the writer nor the overall
rules. The topic is derived data: each session sends every group again.
"""

import time
from collections import deque
from collections.abc import Callable
from contextlib import closing

from streamer.errors import InvalidSetting
from streamer.kafka.admin_client import AdminClient
from streamer.kafka.consumer_client import ConsumerClient
from streamer.kafka.group_keys import PROGRESS_KEY, decode_group_key, encode_group_key
from streamer.kafka.output_checkpoint import decode_output_record
from streamer.kafka.producer_client import ProducerClient
from streamer.model.format_v1 import OutputCheckpoint, SnapshotMessage
from streamer.model.messages import encode_message, encode_parts
from streamer.service.committed_view import CommittedView
from streamer.service.kafka.reconnecting_worker import ReconnectingWorker
from streamer.service.service import Service
from streamer.settings.kafka_settings import KafkaSettings

_POLL_SECONDS = 0.1
_HEARTBEAT_SECONDS = 10
_TRANSACTION_SECONDS = 0.25
# While batches arrive, the relay uses at most 20% of a core, and sends at most this rate.
_THROTTLE_RATIO, _THROTTLED_BYTES_PER_SECOND = 4, 2**21
_IDLE_SECONDS = 0.5


class GroupRelay(ReconnectingWorker):
    def __init__(
        self,
        service: Service,
        settings: KafkaSettings,
        get_checkpoint: Callable[[], OutputCheckpoint | None],
    ) -> None:
        """`get_checkpoint` returns the overall output's, or None unless this service owns it."""
        if settings.events_topic == settings.groups_topic:
            raise InvalidSetting(f"topic cannot be {settings.topic!r}: group_by writes to it")
        super().__init__("group relay", service, settings)
        self._get_checkpoint = get_checkpoint
        self._part_counts: dict[str, int] = {}  # By group in the topic: its highest part number.
        self._versions: dict[str, int] = {}  # By group that this session has sent.

    def _run_session(self) -> None:
        settings = self._settings
        if not self._wait_for_view():
            return
        producer = ProducerClient(
            settings, settings.max_record_bytes, settings.groups_topic, settings.transaction_timeout
        )
        with closing(producer), closing(AdminClient(settings)) as admin:
            topic = admin.ensure_compacted_topic(settings.groups_topic)
            producer.init_transactions()
            self._part_counts, self._versions = self._read_part_counts(), {}
            self._mark_connected(f"publishing the groups to {topic.name}")
            published_seq, miner_settings, next_heartbeat_time = None, None, 0.0
            while view := self._wait_for_view():
                # A heartbeat also detects that another producer has fenced this one.
                if is_heartbeat_due := time.monotonic() >= next_heartbeat_time:
                    if admin.describe_topic(topic.name) != topic:
                        return
                    next_heartbeat_time = time.monotonic() + _HEARTBEAT_SECONDS
                if view.result.settings != miner_settings:
                    miner_settings, self._versions = view.result.settings, {}
                if is_heartbeat_due or view.seq != published_seq:
                    self._publish_view(producer, view)
                    published_seq = view.seq
                self._stop_event.wait(_POLL_SECONDS)

    def _wait_for_view(self) -> CommittedView | None:
        """Return the current view once the overall output has reached it; None when stopping."""
        view = self._service.committed_view
        while not self._stop_event.is_set():
            checkpoint = self._get_checkpoint()
            if not checkpoint or checkpoint.generation != view.generation:
                view = self._service.committed_view
            elif checkpoint.seq >= view.seq:
                return view
            self._stop_event.wait(_POLL_SECONDS)
        return None

    def _read_part_counts(self) -> dict[str, int]:
        """Raises KafkaRejectedError if the topic has another application's records."""
        partition, counts = (self._settings.groups_topic, 0), dict[str, int]()
        # The last stable offset can precede the records of a transaction that has just committed.
        with closing(ConsumerClient(self._settings, read_committed=False)) as consumer:
            start = consumer.get_start_offsets([partition])[partition]
            end = consumer.get_end_offsets([partition])[partition]
            for record in consumer.read_range(partition, start, end):
                if record.value and (key := decode_group_key(record.key or b"")):
                    if not counts:
                        decode_output_record(record, SnapshotMessage)
                    counts[key[0]] = max(counts.get(key[0], 0), key[1])
        return counts

    def _publish_view(self, producer: ProducerClient, view: CommittedView) -> None:
        start_time = time.thread_time()
        versions = {name: view.result.get_group_version(name) for name in view.result.groups()}
        pending = deque(name for name in versions if versions[name] != self._versions.get(name))
        pending += self._part_counts.keys() - versions.keys()
        while not self._stop_event.is_set():
            # Mining precedes the transaction, which a slow group could otherwise time out.
            records, deadline = [], time.monotonic() + _TRANSACTION_SECONDS
            while pending and time.monotonic() < deadline:
                name = pending.popleft()
                records += self._encode_group(view, name, is_live=name in versions)
            if not pending:
                records.append((PROGRESS_KEY, self._encode_progress(view)))
            with producer.open_transaction():
                for key, value in records:
                    producer.send(self._settings.groups_topic, key, value)
            if not pending:
                self._versions = versions
            byte_count = sum(len(value or b"") for _, value in records)
            pause_seconds = _THROTTLE_RATIO * (time.thread_time() - start_time)
            self._sleep_while_busy(max(pause_seconds, byte_count / _THROTTLED_BYTES_PER_SECOND))
            if not pending:
                return
            start_time = time.thread_time()

    def _encode_group(
        self, view: CommittedView, name: str, *, is_live: bool
    ) -> list[tuple[bytes, bytes | None]]:
        """Return the group's parts, and a tombstone for each other part that the topic has."""
        values: list[bytes | None] = []
        old_count = self._part_counts.pop(name, 0)
        if is_live:
            result, settings = view.result.select_group(name), self._settings
            message = SnapshotMessage(
                generation=view.generation,
                seq=view.seq,
                baskets=result.baskets,
                min_count=result.min_count,
                limited=result.limited,
                rules=list(result.rules()),
            )
            max_bytes = settings.max_record_bytes - len(encode_group_key(name, 2**31))
            values += encode_parts(message, max_bytes, settings.output_format)
            self._part_counts[name] = len(values)
        values += [None] * (old_count - len(values))
        return [(encode_group_key(name, part), value) for part, value in enumerate(values, 1)]

    def _encode_progress(self, view: CommittedView) -> bytes:
        message = SnapshotMessage(
            generation=view.generation,
            seq=view.seq,
            baskets=0,
            min_count=view.result.settings.get_threshold(0),
            limited=False,
            rules=[],
        )
        return encode_message(message, self._settings.output_format)

    def _sleep_while_busy(self, seconds: float) -> None:
        """Sleep for `seconds`, or until the writer has committed nothing for _IDLE_SECONDS."""
        deadline = time.monotonic() + seconds
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            seq = self._service.last_committed_view.seq
            is_stopping = self._stop_event.wait(min(remaining_seconds, _IDLE_SECONDS))
            if is_stopping or seq == self._service.last_committed_view.seq:
                return
