"""Buffers fetched records, in merge order, until they are submitted to the writer thread."""

import time
from typing import NamedTuple

from streamer.kafka.consumer_client import ConsumerClient
from streamer.kafka.record_batches import OversizedRecord, Record
from streamer.model.format_v1 import InputCheckpoint, Offsets
from streamer.service.kafka.input_checkpoint import compute_fingerprint, make_truncation_error
from streamer.service.kafka.input_topics import InputTopics
from streamer.service.kafka.partition_merger import PartitionMerger

_MAX_BATCH_BYTES = 8 * 2**20
_MAX_BATCH_RECORDS = 100_000
# Decompressed bytes that await the merge, divided equally among the partitions.
_MAX_QUEUED_BYTES = 8 * 2**20
# Long enough for a commit's markers to reach every partition, and for a short transaction to end.
OPEN_TRANSACTION_TIMEOUT_SECONDS = 2.0
_LAG_POLL_TIMEOUT_SECONDS = 0.005


class RecordBatch(NamedTuple):
    """One job's input. `positions` are past any trailing markers and aborted records."""

    records: list[Record]
    positions: Offsets


class PrefetchBuffer:
    def __init__(
        self,
        consumer: ConsumerClient,
        offset_consumer: ConsumerClient,
        topics: InputTopics,
        checkpoint: InputCheckpoint,
        start_offsets: Offsets,
    ) -> None:
        """Seek to each fingerprinted record that the topic still has, to detect truncation.

        `offset_consumer` is a read_uncommitted client that never fetches, so that its requests do
        not queue behind a long poll.
        """
        self._consumer = consumer
        self._offset_consumer = offset_consumer
        self._topics = topics
        self._checkpoint = checkpoint
        self._merger = PartitionMerger(sorted(checkpoint.offsets, key=topics.get_partition))
        self._queue_limit_bytes = _MAX_QUEUED_BYTES // len(checkpoint.offsets)
        self._records: list[Record] = []
        self._size_bytes = 0
        self._taken_offsets = self._next_offsets = checkpoint.offsets
        # By partition with lag and an empty queue: its position, and the time it was first seen.
        self._stalls: dict[int, tuple[int, float]] = {}
        # By partition: the offset of an open transaction that is no longer waited for.
        self._open_transactions: Offsets = {}
        self._merge_ends: Offsets = {}
        self.end_offsets: Offsets = {}
        """The high watermarks, as of the last `refresh_end_offsets`."""
        offsets = dict(checkpoint.offsets)
        for partition, fingerprint in checkpoint.fingerprints.items():
            if fingerprint.offset >= start_offsets[partition]:
                offsets[partition] = fingerprint.offset
        consumer.seek(topics.index_by_partition(offsets))
        self.refresh_end_offsets()

    @property
    def has_batch(self) -> bool:
        return bool(self._records) or self._next_offsets != self._taken_offsets

    @property
    def is_full(self) -> bool:
        return self._size_bytes >= _MAX_BATCH_BYTES or len(self._records) >= _MAX_BATCH_RECORDS

    @property
    def oversized_record(self) -> OversizedRecord | None:
        """The record that blocks the merge, once `take_batch` has returned all before it."""
        return None if self.has_batch else self._merger.oversized_record

    def refresh_end_offsets(self) -> None:
        end_offsets = self._offset_consumer.get_end_offsets(self._topics.list_partitions())
        self.end_offsets = self._topics.index_by_id(end_offsets)
        self._merge_records()

    def fetch_records(self, timeout_seconds: float) -> None:
        """Fetch for up to `timeout_seconds`. A partition whose queue is full is paused."""
        quotas = {
            self._topics.get_partition(partition): self._queue_limit_bytes - queued_bytes
            for partition, queued_bytes in self._merger.queued_bytes.items()
        }
        if any(self._merger.queued_bytes.values()):
            # The lag may consist of transaction markers, which do not end a poll.
            timeout_seconds = min(timeout_seconds, _LAG_POLL_TIMEOUT_SECONDS)
        for records in self._consumer.poll(timeout_seconds, quotas):
            partition = self._topics.get_partition_id((records[0].topic, records[0].partition))
            self._drop_consumed_records(partition, records)
            self._merger.add_records(partition, records)
        self._merge_records()
        if max(self._merger.queued_bytes.values()) >= self._queue_limit_bytes:
            self.merge_new_records()

    def merge_new_records(self) -> None:
        """Extend the merge to records past `end_offsets`, if all before those are merged."""
        if any(self._next_offsets[partition] < end for partition, end in self._merge_ends.items()):
            return
        if not self.is_full and any(self._merger.queued_bytes.values()):
            self.refresh_end_offsets()

    def take_batch(self) -> RecordBatch:
        """Remove and return the merged records, which are the input of one job."""
        batch = RecordBatch(self._records, self._next_offsets)
        self._records, self._size_bytes, self._taken_offsets = [], 0, self._next_offsets
        self._merge_records()
        return batch

    def _drop_consumed_records(self, partition: int, records: list[Record]) -> None:
        """Remove the records before the checkpoint, raising if their fingerprint differs."""
        while records and records[0].offset < self._checkpoint.offsets[partition]:
            record = records.pop(0)
            # An oversized record has no content to compare: the limit was lowered since its commit.
            if isinstance(record, OversizedRecord):
                continue
            if compute_fingerprint(record) != self._checkpoint.fingerprints[partition]:
                raise make_truncation_error(self._checkpoint, partition)

    def _merge_records(self) -> None:
        if self.is_full:
            return
        positions = self._topics.index_by_id(self._consumer.get_positions())
        self._merge_ends = self._get_merge_ends(positions)
        records, byte_count = self._records, self._size_bytes
        for record in self._merger.pop_records(positions, self._merge_ends):
            records.append(record)
            byte_count += record.size
            if byte_count >= _MAX_BATCH_BYTES or len(records) >= _MAX_BATCH_RECORDS:
                break
        self._size_bytes = byte_count
        self._next_offsets = {
            partition: max(offset, self._checkpoint.offsets[partition])
            for partition, offset in self._merger.get_next_offsets(positions).items()
        }

    def _get_merge_ends(self, positions: Offsets) -> Offsets:
        """Return the offsets to wait for: `end_offsets`, or the start of a long transaction."""
        if len(positions) == 1:
            return positions
        now = time.monotonic()
        stalls = {}
        for partition, position in positions.items():
            if position < self.end_offsets[partition] and not self._merger.queued_bytes[partition]:
                stall = self._stalls.get(partition)
                stalls[partition] = stall if stall and stall[0] == position else (position, now)
        self._stalls = stalls
        self._open_transactions = dict(self._open_transactions.items() & positions.items())
        timed_out = [
            self._topics.get_partition(partition)
            for partition, (_, start_time) in stalls.items()
            if now - start_time > OPEN_TRANSACTION_TIMEOUT_SECONDS
            and partition not in self._open_transactions
        ]
        if timed_out:
            # Only the last stable offset distinguishes an open transaction from a slow fetch.
            stable_offsets = self._topics.index_by_id(self._consumer.get_end_offsets(timed_out))
            for partition, stable_offset in stable_offsets.items():
                stalls[partition] = (positions[partition], now)
                if stable_offset <= positions[partition]:
                    self._open_transactions[partition] = positions[partition]
        return self.end_offsets | self._open_transactions
