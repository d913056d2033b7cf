"""Merges the records of several partitions in (timestamp, topic, partition) order."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence

from streamer.kafka.record_batches import OversizedRecord, Record


class PartitionMerger:
    """Queues fetched records by partition, and releases each once no other can precede it."""

    def __init__(self, partitions: Iterable[int]) -> None:
        """`partitions` has their ids, in the order that breaks ties between timestamps."""
        self._queues: dict[int, deque[Record]] = {partition: deque() for partition in partitions}
        self.queued_bytes = dict.fromkeys(self._queues, 0)
        self.oversized_record: OversizedRecord | None = None
        """Set when such a record is next in order. The merge stops before it."""

    def add_records(self, partition: int, records: Sequence[Record]) -> None:
        """Queue consecutive records of one partition."""
        self._queues[partition].extend(records)
        self.queued_bytes[partition] += sum([record.size for record in records])

    def get_next_offsets(self, positions: Mapping[int, int]) -> dict[int, int]:
        """Return each partition's first unreleased offset, given the fetch `positions`."""
        return {
            partition: queue[0].offset if queue else positions[partition]
            for partition, queue in self._queues.items()
        }

    def pop_records(
        self, positions: Mapping[int, int], end_offsets: Mapping[int, int]
    ) -> Iterator[Record]:
        """Yield records below `end_offsets`, until a partition with lag has none queued.

        Records at or above `end_offsets` stay queued. Otherwise continuous input on other
        partitions would delay a future-dated record, and its whole partition, indefinitely.
        """
        queues, queued_bytes = self._queues, self.queued_bytes
        heap = []
        for rank, (partition, offset) in enumerate(self.get_next_offsets(positions).items()):
            if offset < end_offsets[partition]:
                if not queues[partition]:
                    return
                heap.append((queues[partition][0].timestamp_ms, rank, partition))
        heapq.heapify(heap)
        while heap:
            _, rank, partition = heap[0]
            queue = queues[partition]
            record = queue[0]
            if type(record) is OversizedRecord:
                self.oversized_record = record
                return
            queued_bytes[partition] -= record.size
            yield queue.popleft()
            if queue and queue[0].offset < end_offsets[partition]:
                heapq.heapreplace(heap, (queue[0].timestamp_ms, rank, partition))
            elif queue or positions[partition] >= end_offsets[partition]:
                heapq.heappop(heap)
            else:
                return
