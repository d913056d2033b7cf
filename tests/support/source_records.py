"""Records as a test produced them, and the order in which the service must apply them."""

from collections import defaultdict, deque
from typing import NamedTuple


class SourceRecord(NamedTuple):
    """`timestamp` is in epoch seconds. `events` is None for a record that must be rejected."""

    partition: int
    offset: int
    timestamp: int
    events: list[dict] | None

    def apply_to(self, window, now):
        """Apply the record to an `oracle.Window`, with the wall clock at `now`."""
        window.apply([event | {"timestamp": self.timestamp} for event in self.events or ()], now)


def merge_partitions(records):
    """Yield a backlog in (timestamp, partition) order, keeping each partition's own order."""
    queues = defaultdict(deque)
    for record in records:
        queues[record.partition].append(record)
    while heads := [queue[0] for queue in queues.values() if queue]:
        first = min(heads, key=lambda record: (record.timestamp, record.partition))
        yield queues[first.partition].popleft()
