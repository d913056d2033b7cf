"""Reads a service's catalog and related items from their compacted topics."""

import time
from collections.abc import Iterable, Iterator, Sequence

from streamer.kafka.admin_client import AdminClient, Topic
from streamer.kafka.consumer_client import ConsumerClient, Partition
from streamer.kafka.errors import KafkaRejectedError
from streamer.kafka.record_batches import Record
from streamer.kafka.table_topic import TableTopic
from streamer.model.table_records import TABLE_MESSAGE_TYPES, AnyTableMessage
from streamer.settings.kafka_settings import ClusterSettings

_TOPIC_CHECK_SECONDS = 1


class TableReader:
    """Shares `consumer` with the reader of the rules, which also polls for these topics."""

    def __init__(
        self,
        settings: ClusterSettings,
        admin: AdminClient,
        consumer: ConsumerClient,
        table_names: Sequence[str],
    ) -> None:
        self._consumer = consumer
        topics = (TableTopic(admin, name, settings.get_table_topic(name)) for name in table_names)
        self._table_topics = {topic.name: topic for topic in topics}
        self._metadata: dict[str, Topic | None] = {}
        self._next_check_time = 0.0
        self.snapshot_ends: dict[Partition, int] = {}
        """The offsets after the snapshots, of the topics that exist."""

    def __contains__(self, topic_name: str) -> bool:
        return topic_name in self._table_topics

    def read_snapshots(self) -> Iterator[AnyTableMessage]:
        """Yield the whole of each table. Replaces the consumer's assignment."""
        return map(self._read_snapshot, self._table_topics.values())

    def follow_replaced_topics(self) -> Iterator[AnyTableMessage]:
        """Yield a snapshot of each topic that was created or deleted, and update the assignment."""
        if time.monotonic() < self._next_check_time:
            return
        self._next_check_time = time.monotonic() + _TOPIC_CHECK_SECONDS
        for name, table_topic in self._table_topics.items():
            if table_topic.find_topic() != self._metadata[name]:
                positions, partition = self._consumer.get_positions(), table_topic.partition
                positions.pop(partition, None)
                yield self._read_snapshot(table_topic)
                if partition in self.snapshot_ends:
                    positions[partition] = self.snapshot_ends[partition]
                self._consumer.seek(positions)

    def decode_changes(self, records: Sequence[Record]) -> AnyTableMessage:
        return _build_message(self._table_topics[records[0].topic], records, is_snapshot=False)

    def _read_snapshot(self, table_topic: TableTopic) -> AnyTableMessage:
        consumer, partition = self._consumer, table_topic.partition
        self.snapshot_ends.pop(partition, None)
        self._metadata[table_topic.name] = topic = table_topic.find_topic()
        if topic:
            start = consumer.get_start_offsets([partition])[partition]
            end = consumer.get_end_offsets([partition])[partition]
            try:
                records = consumer.read_range(partition, start, end)
                message = _build_message(table_topic, records, is_snapshot=True)
            except KafkaRejectedError as error:
                if error.kind != "foreign_record":
                    raise
                table_topic.log_ignored(error)
            else:
                self.snapshot_ends[partition] = end
                return message
        return _build_message(table_topic, [], is_snapshot=True)


def _build_message(
    table_topic: TableTopic, records: Iterable[Record], *, is_snapshot: bool
) -> AnyTableMessage:
    values = {record.key or b"": table_topic.decode_record(record) for record in records}
    changed = [value for value in values.values() if value]
    removed = [] if is_snapshot else [key.decode() for key in values if not values[key]]
    return TABLE_MESSAGE_TYPES[table_topic.table_name](is_snapshot, changed, removed)
