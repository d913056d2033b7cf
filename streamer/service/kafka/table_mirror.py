"""Keeps a compacted topic equal to a published table.

The topic itself records what was published. A session reads it, then sends only the differences,
so the same steps recover from a restart, an outage, a restore and a deleted topic.
"""

import time
from collections import deque
from collections.abc import Generator
from contextlib import closing

import msgspec

from streamer.kafka.admin_client import AdminClient, Topic
from streamer.kafka.consumer_client import ConsumerClient
from streamer.kafka.errors import KafkaRejectedError
from streamer.kafka.producer_client import ProducerClient
from streamer.kafka.table_topic import TableTopic
from streamer.model.messages import decode_message, encode_message
from streamer.model.table_records import TABLE_MESSAGE_TYPES
from streamer.service.tables.published_table import PublishedTable
from streamer.settings.kafka_settings import KafkaSettings

# The relay also publishes the rules, so each call does a bounded amount of work.
_MAX_STEP_SECONDS = 0.1
_MAX_TRANSACTION_RECORDS = 2000


class TableMirror:
    """Create one per producer session, after fencing. A failure must end the session."""

    def __init__(self, table: PublishedTable, settings: KafkaSettings, admin: AdminClient) -> None:
        self._table, self._settings, self._admin = table, settings, admin
        self._table_topic = TableTopic(admin, table.name, settings.get_table_topic(table.name))
        self._record_type = TABLE_MESSAGE_TYPES[table.name].record_type
        self._topic: Topic | None = None
        self._pending_items: deque[str] = deque()
        self._version: int | None = None
        self._comparison: Generator[None] | None = None
        self._lacks_own_topic = False
        self._uncommitted_count = 0

    def close(self) -> None:
        if self._comparison:
            self._comparison.close()

    @property
    def is_busy(self) -> bool:
        """Whether `poll_changes` should be called again without waiting."""
        return bool(self._comparison or self._pending_items)

    def count_unpublished_items(self) -> int | None:
        """Return an upper bound, or None until the topic is read. Any thread may call it."""
        if self._lacks_own_topic and not self._table.is_in_use:
            return 0
        if (version := self._version) is None:
            return None
        return self._uncommitted_count + len(self._table.get_changed_items(version).items)

    def is_topic_replaced(self) -> bool:
        return self._topic is not None and self._table_topic.find_topic() != self._topic

    def poll_changes(self) -> bool:
        """Look for changes, and return whether `send_changes` has any to send."""
        table = self._table
        if not table.is_complete or (self._lacks_own_topic and not table.is_in_use):
            return False
        if self._version is None:
            self._comparison = self._comparison or self._compare_topic()
            deadline = time.monotonic() + _MAX_STEP_SECONDS
            for _ in self._comparison:
                if time.monotonic() > deadline:
                    return False
            self._comparison = None
        elif not self._pending_items and self._version != table.version:
            items, version, is_snapshot = table.get_changed_items(self._version)
            # A snapshot does not name the deleted items; only the topic still has them.
            if is_snapshot:
                self._version = None
            else:
                self._queue_items(items, version)
        return bool(self._pending_items)

    def send_changes(self, producer: ProducerClient) -> None:
        output_format = self._settings.output_format
        for _ in range(min(len(self._pending_items), _MAX_TRANSACTION_RECORDS)):
            item = self._pending_items.popleft()
            value = self._table.get_record(item)
            if value and output_format != "json":
                value = encode_message(msgspec.json.decode(value), output_format)
            producer.send(self._table_topic.name, item.encode(), value)

    def acknowledge_changes(self) -> None:
        """Record that the transaction of the last `send_changes` has committed."""
        self._uncommitted_count = len(self._pending_items)

    def _queue_items(self, items: list[str], version: int) -> None:
        self._pending_items.extend(items)
        self._uncommitted_count, self._version = len(items), version

    def _compare_topic(self) -> Generator[None]:
        """Queue the items whose record in the topic is outdated. Yields after each unit of work."""
        table, table_topic = self._table, self._table_topic
        # The topic of an unused table is still emptied, as it may have an earlier run's records.
        self._lacks_own_topic = not (table.is_in_use or table_topic.find_topic())
        if self._lacks_own_topic:
            return
        published: dict[str, bytes] = {}
        try:
            topic = self._admin.ensure_compacted_topic(table_topic.name)
            yield from self._read_topic(published)
        except KafkaRejectedError as error:
            if table.is_in_use:
                raise
            table_topic.log_ignored(error)  # It may belong to another application.
            self._lacks_own_topic = True
            return
        items, version, _ = table.get_changed_items(None)
        outdated_items = []
        for item in dict.fromkeys([*items, *published]):
            if not self._is_equivalent(published.get(item), table.get_record(item)):
                outdated_items.append(item)
            yield
        self._topic = topic
        self._queue_items(outdated_items, version)

    def _read_topic(self, published: dict[str, bytes]) -> Generator[None]:
        partition = self._table_topic.partition
        # The last stable offset can precede the records of a transaction that has just committed.
        with closing(ConsumerClient(self._settings, read_committed=False)) as consumer:
            start = consumer.get_start_offsets([partition])[partition]
            end = consumer.get_end_offsets([partition])[partition]
        with closing(ConsumerClient(self._settings)) as consumer:
            for record in consumer.read_range(partition, start, end):
                item = (record.key or b"").decode(errors="replace")
                if self._table_topic.decode_record(record):
                    published[item] = record.value or b""
                else:
                    published.pop(item, None)
                yield

    def _is_equivalent(self, old: bytes | None, new: bytes | None) -> bool:
        if old is None or new is None:
            return old is new
        record_type = self._record_type
        return self._table.is_equivalent(
            decode_message(old, record_type), decode_message(new, record_type)
        )
