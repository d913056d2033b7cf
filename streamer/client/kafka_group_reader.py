"""Reads one group's rules from the compacted topic NAME.groups."""

from collections.abc import Iterable, Iterator
from threading import Event

from msgspec.structs import replace

from streamer.client.kafka_table_reader import TableReader
from streamer.kafka.consumer_client import ConsumerClient
from streamer.kafka.group_keys import PROGRESS_KEY, decode_group_key
from streamer.kafka.output_checkpoint import decode_output_record
from streamer.kafka.record_batches import Record
from streamer.model.format_v1 import SnapshotMessage, UpdateMessage
from streamer.model.messages import join_parts
from streamer.model.table_records import AnyTableMessage
from streamer.settings.kafka_settings import ClusterSettings


class GroupReader:
    """Yields a snapshot whenever the group is published, and an empty update when only seq is."""

    def __init__(
        self,
        settings: ClusterSettings,
        consumer: ConsumerClient,
        table_reader: TableReader,
        stop_event: Event,
        group: str,
    ) -> None:
        self._consumer, self._table_reader, self._stop_event = consumer, table_reader, stop_event
        self._partition, self._group = (settings.groups_topic, 0), group
        self._records: dict[int, Record] = {}  # The group's, by part number.
        self._progress: Record | None = None  # The last one, if it follows the group's records.
        self._is_changed = True
        self._last_message: SnapshotMessage | None = None

    def read_messages(self) -> Iterator[SnapshotMessage | UpdateMessage | AnyTableMessage]:
        consumer, partition, tables = self._consumer, self._partition, self._table_reader
        offset = consumer.get_start_offsets([partition])[partition]
        # During the first read, compaction can delete a record in favour of one beyond its end.
        for _ in range(2):
            end_offset = consumer.get_end_offsets([partition])[partition]
            self._add_records(consumer.read_range(partition, offset, end_offset))
            offset = end_offset
        yield from tables.read_snapshots()
        consumer.seek({partition: offset} | tables.snapshot_ends)
        while not self._stop_event.is_set():
            if message := self._take_message():
                yield message
            yield from tables.follow_replaced_topics()
            for records in consumer.poll(0.2):
                if records[0].topic in tables:
                    yield tables.decode_changes(records)
                else:
                    self._add_records(records)

    def _add_records(self, records: Iterable[Record]) -> None:
        for record in records:
            if self._stop_event.is_set():
                return
            if record.key == PROGRESS_KEY:
                self._progress = record
            elif (key := decode_group_key(record.key or b"")) and key[0] == self._group:
                self._progress, self._is_changed = None, True
                if record.value:
                    self._records[key[1]] = record
                else:
                    self._records.pop(key[1], None)

    def _take_message(self) -> SnapshotMessage | UpdateMessage | None:
        progress = decode_output_record(self._progress, SnapshotMessage) if self._progress else None
        last = self._last_message
        if (
            not self._is_changed
            and last
            and (not progress or progress.generation == last.generation)
        ):
            if not progress or progress.seq == last.seq:
                return None
            self._last_message = replace(last, seq=progress.seq)
            names = "generation", "seq", "baskets", "min_count", "limited"
            fields = {name: getattr(self._last_message, name) for name in names}
            return UpdateMessage(**fields, added=[], changed=[], removed=[])
        if message := self._join_records() if self._records else progress:
            message = replace(message, seq=progress.seq) if progress else message
            self._is_changed, self._last_message = False, replace(message, rules=[])
        return message

    def _join_records(self) -> SnapshotMessage | None:
        """Return None while a poll has delivered only some parts of the latest message."""
        records = (self._records[number] for number in sorted(self._records))
        parts = [decode_output_record(record, SnapshotMessage) for record in records]
        positions = {(part.generation, part.seq) for part in parts}
        is_complete = len(positions) == 1 and len(parts) == (parts[0].parts or 1)
        return join_parts(parts) if is_complete else None
