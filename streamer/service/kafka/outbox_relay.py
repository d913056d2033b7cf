"""Publishes the outbox exactly once.

Each transaction contains the pending entries and ends with an OutputCheckpoint on the progress
topic. A session first fences earlier producers, which ends any transaction that they left open.
The last checkpoint then identifies the committed entries, after any crash or outage.
The catalog and related items bypass the outbox, but their `TableMirror`s use these transactions.
"""

import time
from contextlib import ExitStack, closing
from itertools import repeat
from secrets import token_hex

from msgspec import Raw
from msgspec.structs import replace

from streamer.kafka.admin_client import AdminClient, Topic
from streamer.kafka.consumer_client import ConsumerClient
from streamer.kafka.errors import LogMismatchError
from streamer.kafka.output_checkpoint import CHECKPOINT_KEY, read_last_checkpoint
from streamer.kafka.producer_client import ProducerClient
from streamer.model.format_v1 import OutboxEntry, OutputCheckpoint, UpdateMessage
from streamer.model.messages import decode_message, encode_message, encode_parts
from streamer.service.kafka.reconnecting_worker import ReconnectingWorker
from streamer.service.kafka.record_processor import RecordProcessor
from streamer.service.kafka.table_mirror import TableMirror
from streamer.service.service import Service
from streamer.settings.kafka_settings import KafkaSettings

_POLL_SECONDS = 0.1
# An idle producer does not detect that it was fenced, and its transactional id expires.
_HEARTBEAT_SECONDS = 3
# A transaction takes no further entry after this fraction of `transaction_timeout`.
_ENTRY_TIME_FRACTION = 0.1
_ID_BYTES = slice(7, 39)  # Of a rule as JSON, which starts with `{"id":"`.
_THROTTLE_RATIO = 20
_MAX_THROTTLE_SECONDS = 2
_MAX_THROTTLED_OUTBOX_BYTES = 64 * 2**20

type PendingRules = dict[bytes, tuple[bytes | None, int]]
"""By rule id, its latest encoded value (None if it was removed) and the seq of that change."""


class _RawUpdateMessage(UpdateMessage, kw_only=True):
    added: list[Raw]  # type: ignore[assignment]
    changed: list[Raw]  # type: ignore[assignment]


class OutboxRelay(ReconnectingWorker):
    def __init__(
        self, service: Service, settings: KafkaSettings, processor: RecordProcessor
    ) -> None:
        super().__init__("outbox relay", service, settings)
        self._processor = processor
        self._instance_id = token_hex(8)
        self.published_checkpoint: OutputCheckpoint | None = None
        """The last checkpoint that this process committed."""
        self._mirrors: list[TableMirror] = []

    @property
    def unpublished_item_count(self) -> int | None:
        """The catalog entries and related lists not yet in their topics, or None if unknown."""
        counts = [mirror.count_unpublished_items() for mirror in self._mirrors]
        return None if not counts or None in counts else sum(filter(None, counts))

    def _run_session(self) -> None:
        settings = self._settings
        with closing(AdminClient(settings)) as admin:
            topics = self._ensure_topics(admin)
            if self._service.is_rebuilding:
                self._wait_for_rebuild()
                return
            producer = ProducerClient(
                settings, settings.max_record_bytes, settings.name, settings.transaction_timeout
            )
            with closing(producer), ExitStack() as stack:
                self._mirrors = [
                    stack.enter_context(closing(TableMirror(table, settings, admin)))
                    for table in (self._service.catalog_table, self._service.related_table)
                ]
                self._relay_entries(admin, producer, topics)

    def _relay_entries(
        self, admin: AdminClient, producer: ProducerClient, topics: dict[str, Topic]
    ) -> None:
        """Return once stopped with the outbox drained, or if the metadata of `topics` changes."""
        checkpoint, stale_rules = self._claim_topics(producer, topics)
        next_heartbeat_time = 0.0
        while True:
            is_stopping = self._stop_event.is_set()
            is_busy = is_stopping or any(mirror.is_busy for mirror in self._mirrors)
            timeout = 0 if is_busy else _POLL_SECONDS
            has_output = self._service.outbox.wait_for_entry(checkpoint.entry_number, timeout)
            has_output |= checkpoint.has_http_events != self._has_http_events
            for mirror in self._mirrors:
                has_output |= mirror.poll_changes()
            if is_stopping and not has_output:
                return
            if is_heartbeat_due := time.monotonic() >= next_heartbeat_time:
                if any(admin.describe_topic(name) != topic for name, topic in topics.items()):
                    return
                if any(mirror.is_topic_replaced() for mirror in self._mirrors):
                    return
                self._skip_deleted_updates(admin, producer)
                next_heartbeat_time = time.monotonic() + _HEARTBEAT_SECONDS
            if has_output or is_heartbeat_due:
                checkpoint = self._publish_entries(producer, checkpoint, stale_rules)
                stale_rules = {}

    def _skip_deleted_updates(self, admin: AdminClient, producer: ProducerClient) -> None:
        """Keep `updates_offset` in range once retention deletes the commit marker at it."""
        topic = self._settings.updates_topic
        start_offset = admin.get_start_offset((topic, 0))
        producer.end_offsets[topic] = max(producer.end_offsets[topic], start_offset)

    @property
    def _has_http_events(self) -> bool:
        return self._service.store.metadata.may_have_http_events

    @property
    def _may_take_over(self) -> bool:
        checkpoint = self._processor.checkpoint
        return checkpoint.after_reset or checkpoint.is_takeover_pending

    def _wait_for_rebuild(self) -> None:
        """Leave the previous generation in the output topics, so that subscribers keep it."""
        self.problem = self._error_kind = None
        while self._service.is_rebuilding and not self._stop_event.wait(_POLL_SECONDS):
            pass
        self.problem = "connecting"

    def _ensure_topics(self, admin: AdminClient) -> dict[str, Topic]:
        settings = self._settings
        names = (settings.updates_topic, settings.rejects_topic)
        topics = {name: admin.ensure_topic(name, 1) for name in names}
        for name in (settings.rules_topic, settings.progress_topic):
            topics[name] = admin.ensure_compacted_topic(name)
        return topics

    def _claim_topics(
        self, producer: ProducerClient, topics: dict[str, Topic]
    ) -> tuple[OutputCheckpoint, PendingRules]:
        """Fence other producers. Return the checkpoint, and removals of any older generation."""
        settings = self._settings
        progress_partition = (settings.progress_topic, 0)
        topic_ids = {
            name: topics[name].id for name in (settings.rules_topic, settings.updates_topic)
        }
        with closing(ConsumerClient(settings, read_committed=False)) as consumer:
            # Validate before fencing, so that a misconfigured start does not fence the owner.
            end = consumer.get_end_offsets([progress_partition])[progress_partition]
            self._read_owned_checkpoint(consumer, end, topic_ids)
            producer.init_transactions()
            end_offsets = consumer.get_end_offsets((name, 0) for name in topics)
        producer.end_offsets |= {name: end for (name, _), end in end_offsets.items()}
        with closing(ConsumerClient(settings)) as consumer:
            end = end_offsets[progress_partition]
            if checkpoint := self._read_owned_checkpoint(consumer, end, topic_ids):
                return replace(checkpoint, instance_id=self._instance_id), {}
            # These generators are lazy, and the check below either raises or finds them all empty.
            logs = {
                partition[0]: consumer.read_range(partition, start, end_offsets[partition])
                for partition, start in consumer.get_start_offsets(end_offsets).items()
            }
            # The state records a publication after its commit, so only the topics can exclude one.
            if not self._may_take_over and any(next(log, None) for log in logs.values()):
                raise LogMismatchError(
                    f"the topics of {settings.name} contain output, but have lost its checkpoint"
                )
            is_live = {
                record.key: record.value is not None for record in logs[settings.rules_topic]
            }
        rule_ids = [key for key in is_live if key and is_live[key]]
        return self._make_initial_checkpoint(topic_ids), dict.fromkeys(rule_ids, (None, 0))

    def _read_owned_checkpoint(
        self, consumer: ConsumerClient, end_offset: int, topic_ids: dict[str, str | None]
    ) -> OutputCheckpoint | None:
        """Return the last checkpoint if this state wrote it, or None to publish from entry 0.

        Raise LogMismatchError if publishing would lose or duplicate output.
        """
        outbox, name = self._service.outbox, self._settings.name
        published = self.published_checkpoint
        checkpoint = read_last_checkpoint(consumer, self._settings.progress_topic, end_offset)
        if checkpoint and published and checkpoint.instance_id != self._instance_id:
            raise LogMismatchError(
                f"this service was fenced by another with name={name}. "
                "Stop one of them, or give it another --name"
            )
        if checkpoint and checkpoint.generation != self._service.last_committed_view.generation:
            if not self._may_take_over:
                raise LogMismatchError(
                    f"the topics of {name} were written from another state. If another service "
                    "uses them, give this one another --name. Otherwise this state is new, or "
                    "was restored from a backup, or last ran without Kafka"
                )
            checkpoint = None
        entry_number = checkpoint.entry_number if checkpoint else 0
        published_number = published.entry_number if published else 0
        if entry_number < max(outbox.last_dropped_number, published_number):
            raise LogMismatchError(f"the topics of {name} have lost updates that were published")
        if checkpoint and entry_number and checkpoint.entry_token != outbox.get_token(entry_number):
            raise LogMismatchError(
                f"the topics of {name} contain updates, up to seq {checkpoint.seq}, that this "
                "state did not produce: it is a stale copy, or a copy of it is running"
            )
        if checkpoint and checkpoint.topic_ids != topic_ids:
            raise LogMismatchError(f"topic {' or '.join(topic_ids)} was recreated")
        return checkpoint

    def _make_initial_checkpoint(self, topic_ids: dict[str, str | None]) -> OutputCheckpoint:
        return OutputCheckpoint(
            generation=self._service.last_committed_view.generation,
            seq=0,
            baskets=0,
            min_count=self._service.settings.get_threshold(0),
            limited=False,
            rules_offset=0,
            updates_offset=0,
            entry_number=0,
            entry_token=None,
            instance_id=self._instance_id,
            topic_ids=topic_ids,
        )

    def _publish_entries(
        self, producer: ProducerClient, checkpoint: OutputCheckpoint, rules: PendingRules
    ) -> OutputCheckpoint:
        """Commit `rules` and the entries after `checkpoint`, and return the new checkpoint."""
        settings = self._settings
        entry_seconds = settings.transaction_timeout.total_seconds() * _ENTRY_TIME_FRACTION
        deadline = time.monotonic() + entry_seconds
        with producer.open_transaction():
            for entry in self._service.outbox.read_entries(checkpoint.entry_number):
                checkpoint = self._send_entry(producer, checkpoint, entry, rules)
                # A rebuild's rejects must commit with its first update, which replaces every rule.
                if entry.update and time.monotonic() > deadline:
                    break
            start_time = time.thread_time()
            self._send_rules(producer, checkpoint.generation, rules)
            cpu_seconds = time.thread_time() - start_time
            for mirror in self._mirrors:
                mirror.send_changes(producer)
            producer.flush()
            checkpoint = replace(
                checkpoint,
                rules_offset=producer.end_offsets[settings.rules_topic],
                updates_offset=producer.end_offsets[settings.updates_topic],
                has_http_events=self._has_http_events,
            )
            value = encode_message(checkpoint, settings.output_format)
            producer.send(settings.progress_topic, CHECKPOINT_KEY, value)
        self._service.outbox.acknowledge(checkpoint.entry_number)
        for mirror in self._mirrors:
            mirror.acknowledge_changes()
        self.published_checkpoint = checkpoint
        self._mark_connected(f"publishing to {settings.updates_topic} after seq {checkpoint.seq}")
        # Producing one record per rule dominates CPU time. Sleeping lets the next transaction
        # coalesce changes to the same rule, and yields the CPU to the writer thread.
        if self._service.outbox.size_bytes < _MAX_THROTTLED_OUTBOX_BYTES:
            self._stop_event.wait(min(cpu_seconds * _THROTTLE_RATIO, _MAX_THROTTLE_SECONDS))
        return checkpoint

    def _send_entry(
        self,
        producer: ProducerClient,
        checkpoint: OutputCheckpoint,
        entry: OutboxEntry,
        rules: PendingRules,
    ) -> OutputCheckpoint:
        """Send the rejects and the update of `entry`, and merge its rule changes into `rules`."""
        settings = self._settings
        for reject in entry.rejects:
            producer.send(settings.rejects_topic, None, reject)
        checkpoint = replace(checkpoint, entry_number=entry.number, entry_token=entry.token)
        if entry.update is None:
            return checkpoint
        update: UpdateMessage
        if settings.output_format == "json":  # The stored format, so the rules stay encoded.
            update = decode_message(entry.update, _RawUpdateMessage)
            values = list(map(bytes, update.added + update.changed))
            keys = [value[_ID_BYTES] for value in values]
        else:
            update = decode_message(entry.update, UpdateMessage)
            new_rules = update.added + update.changed
            values = [encode_message(rule, settings.output_format) for rule in new_rules]
            keys = [rule.id.encode() for rule in new_rules]
        for part in encode_parts(update, settings.max_record_bytes, settings.output_format):
            producer.send(settings.updates_topic, None, part)
        rules |= dict.fromkeys(map(str.encode, update.removed), (None, update.seq))
        rules |= zip(keys, zip(values, repeat(update.seq)), strict=True)
        return replace(
            checkpoint,
            seq=update.seq,
            baskets=update.baskets,
            min_count=update.min_count,
            limited=update.limited,
        )

    def _send_rules(self, producer: ProducerClient, generation: str, rules: PendingRules) -> None:
        topic, generation_header = self._settings.rules_topic, ("generation", generation.encode())
        for rule_id, (value, seq) in rules.items():
            producer.send(topic, rule_id, value, [generation_header, ("seq", b"%d" % seq)])
