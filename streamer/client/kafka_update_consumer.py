"""Reads a snapshot and the updates after it from a service's output topics."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from threading import Event

from streamer.client.kafka_group_reader import GroupReader
from streamer.client.kafka_table_reader import TableReader
from streamer.client.retries import RetryPolicy
from streamer.kafka.admin_client import AdminClient
from streamer.kafka.consumer_client import ConsumerClient
from streamer.kafka.output_checkpoint import decode_output_record, read_last_checkpoint
from streamer.kafka.record_batches import Record
from streamer.model.format_v1 import OutputCheckpoint, Rule, SnapshotMessage, UpdateMessage
from streamer.model.messages import join_parts
from streamer.model.table_records import AnyTableMessage
from streamer.settings.kafka_settings import ClusterSettings

log = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.5


def consume_updates(
    settings: ClusterSettings,
    stop_event: Event,
    tables: Sequence[str] = (),
    group: str | None = None,
) -> Iterator[SnapshotMessage | UpdateMessage | AnyTableMessage]:
    """Yield a snapshot, then complete updates in order, until `stop_event` is set.

    A gap or a new generation yields another snapshot. KafkaUnavailableError is raised before the
    first message, and retried indefinitely after it. Each of `tables` has its own snapshot, which
    precedes that of the rules, and its own changes. The updates of a `group` may skip a seq.
    """
    topic = settings.progress_topic if group is None else settings.groups_topic
    with closing(AdminClient(settings)) as admin:
        if not admin.describe_topic(topic):
            log.warning("waiting for a service to create topic %s", topic)
            while not admin.describe_topic(topic) and not stop_event.wait(_POLL_INTERVAL_SECONDS):
                pass
    retry_policy = RetryPolicy(stop_event=stop_event)
    while not stop_event.is_set():
        for attempt in retry_policy:
            with (
                attempt,
                closing(ConsumerClient(settings)) as consumer,
                closing(AdminClient(settings)) as admin,
            ):
                table_reader = TableReader(settings, admin, consumer, tables)
                arguments = settings, consumer, table_reader, stop_event
                reader = (
                    _OutputReader(*arguments) if group is None else GroupReader(*arguments, group)
                )
                for message in reader.read_messages():
                    retry_policy.record_success()
                    yield message
        stop_event.wait(_POLL_INTERVAL_SECONDS)


class _OutputReader:
    def __init__(
        self,
        settings: ClusterSettings,
        consumer: ConsumerClient,
        table_reader: TableReader,
        stop_event: Event,
    ) -> None:
        self._table_reader = table_reader
        self._consumer = consumer
        self._stop_event = stop_event
        self._progress_partition = (settings.progress_topic, 0)
        self._rules_partition = (settings.rules_topic, 0)
        self._updates_partition = (settings.updates_topic, 0)

    def read_messages(self) -> Iterator[SnapshotMessage | UpdateMessage | AnyTableMessage]:
        """Yield the snapshot at the last checkpoint, if there is one, and the updates after it.

        While the rules topic is read, log compaction can delete a rule's record in favour of one
        beyond the checkpoint. The updates up to a checkpoint from after the read contain every
        such rule, so they are merged into the snapshot.
        """
        first, _ = self._read_checkpoint()
        if not first:
            return
        rules = self._read_rules(first.rules_offset)
        yield from self._table_reader.read_snapshots()
        last, progress_offset = self._read_checkpoint()
        if self._stop_event.is_set() or not last or last.generation != first.generation:
            return
        updates = self._read_updates(first, progress_offset)
        seq = first.seq
        while seq < last.seq:
            if not (update := next(updates, None)):
                return
            if not isinstance(update, UpdateMessage):
                yield update
                continue
            seq = update.seq
            for rule_id in update.removed:
                rules.pop(rule_id, None)
            rules |= {rule.id: rule for rule in update.added + update.changed}
        yield SnapshotMessage(
            generation=last.generation,
            seq=last.seq,
            baskets=last.baskets,
            min_count=last.min_count,
            limited=last.limited,
            rules=list(rules.values()),
        )
        rules.clear()
        yield from updates

    def _read_checkpoint(self) -> tuple[OutputCheckpoint | None, int]:
        """Return the last checkpoint, and the end offset of the progress topic."""
        progress = self._progress_partition
        end_offset = self._consumer.get_end_offsets([progress])[progress]
        return read_last_checkpoint(self._consumer, progress[0], end_offset), end_offset

    def _read_rules(self, end_offset: int) -> dict[str, Rule]:
        """Return the rules before `end_offset` by id, or only some if `stop_event` is set."""
        partition = self._rules_partition
        start_offset = self._consumer.get_start_offsets([partition])[partition]
        record_by_key: dict[bytes | None, Record] = {}
        for record in self._consumer.read_range(partition, start_offset, end_offset):
            if self._stop_event.is_set():
                break
            if record.value:
                record_by_key[record.key] = record
            else:
                record_by_key.pop(record.key, None)
        rules = (decode_output_record(record, Rule) for record in record_by_key.values())
        return {rule.id: rule for rule in rules}

    def _read_updates(
        self, checkpoint: OutputCheckpoint, progress_offset: int
    ) -> Iterator[UpdateMessage | AnyTableMessage]:
        """Yield the updates after `checkpoint`, until a gap in seq or a new generation.

        The progress topic is read too, to detect a generation that has no update yet.
        """
        progress, updates = self._progress_partition, self._updates_partition
        tables = self._table_reader
        # Retention may have deleted the commit marker at `updates_offset`.
        start_offset = self._consumer.get_start_offsets([updates])[updates]
        offset = max(checkpoint.updates_offset, start_offset)
        self._consumer.seek({updates: offset, progress: progress_offset} | tables.snapshot_ends)
        generation, seq = checkpoint.generation, checkpoint.seq + 1
        parts: list[UpdateMessage] = []
        while not self._stop_event.is_set():
            yield from tables.follow_replaced_topics()
            # The tables come first, so that an update's callback sees their changes in this poll.
            for records in sorted(
                self._consumer.poll(0.2), key=lambda records: records[0].topic not in tables
            ):
                if records[0].topic in tables:
                    yield tables.decode_changes(records)
                    continue
                if records[-1].topic == progress[0]:
                    checkpoint = decode_output_record(records[-1], OutputCheckpoint)
                    if checkpoint.generation != generation:
                        return
                    continue
                for record in records:
                    part = decode_output_record(record, UpdateMessage)
                    if (part.generation, part.seq) != (generation, seq):
                        return
                    parts.append(part)
                    if len(parts) == (part.parts or 1):
                        yield join_parts(parts)
                        seq, parts = seq + 1, []
            if checkpoint.seq >= seq and checkpoint.updates_offset <= start_offset:
                return  # Retention deleted the next update.
