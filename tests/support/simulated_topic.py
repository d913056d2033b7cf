"""An in-memory topic with the `ConsumerClient` methods that `PrefetchBuffer` calls."""

from streamer.kafka.admin_client import Topic
from streamer.kafka.record_batches import Record


class SimulatedTopic:
    """Each poll returns a random number of records from each partition, often none."""

    def __init__(self, random, partition_count):
        self.metadata = Topic("events", "topic-id", partition_count)
        self._random = random
        self._logs = {key: [] for key in self.metadata.list_partitions()}
        self._positions = {}

    def append_record(self, partition, timestamp, key, value):
        """Return the offset of the new record. `timestamp` is in epoch seconds."""
        name = self.metadata.name
        log = self._logs[name, partition]
        offset, size = len(log), len(value or key)
        log.append(Record(name, partition, offset, key, value, size, timestamp * 1000))
        return offset

    def append_transaction_marker(self, partition):
        """A marker takes an offset and is never delivered."""
        self._logs[self.metadata.name, partition].append(None)

    def get_end_offsets(self, partitions):
        return {key: len(self._logs[key]) for key in partitions}

    def seek(self, offsets):
        self._positions = dict(offsets)

    def get_positions(self):
        return dict(self._positions)

    def poll(self, _timeout_seconds, quotas):
        batches = []
        for key, start in self._positions.items():
            count = self._random.choice([0, 0, 1, 2, 20]) if quotas[key] > 0 else 0
            entries = self._logs[key][start : start + count]
            self._positions[key] += len(entries)
            if records := [entry for entry in entries if entry is not None]:
                batches.append(records)
        return batches
