"""Numbers the partitions of the input topic and of the orders topic in one id space.

Partition `n` of the input topic has id `n`, and that of the orders topic has id `~n`, which is
negative. The ids are the keys of the stored offsets.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from streamer.model.format_v1 import InputCheckpoint, Offsets

if TYPE_CHECKING:
    from streamer.kafka.admin_client import Topic
    from streamer.kafka.consumer_client import Partition
    from streamer.kafka.record_batches import Record


class InputTopics(NamedTuple):
    main: Topic
    orders: Topic | None = None

    def list_topics(self) -> list[Topic]:
        return [self.main, self.orders] if self.orders else [self.main]

    def list_partitions(self) -> list[Partition]:
        return [key for topic in self.list_topics() for key in topic.list_partitions()]

    def get_partition(self, partition_id: int) -> Partition:
        if self.orders and partition_id < 0:
            return self.orders.name, ~partition_id
        return self.main.name, partition_id

    def get_partition_id(self, partition: Partition) -> int:
        name, number = partition
        return number if name == self.main.name else ~number

    def index_by_id(self, offsets: Mapping[Partition, int]) -> Offsets:
        return {self.get_partition_id(partition): offsets[partition] for partition in offsets}

    def index_by_partition(self, offsets: Offsets) -> dict[Partition, int]:
        return {self.get_partition(key): offset for key, offset in offsets.items()}


def get_record_partition_id(checkpoint: InputCheckpoint, record: Record) -> int:
    return ~record.partition if record.topic == checkpoint.orders_topic else record.partition


def format_partition(checkpoint: InputCheckpoint, partition_id: int) -> str:
    if partition_id < 0:
        return f"{checkpoint.orders_topic} partition {~partition_id}"
    return f"{checkpoint.topic} partition {partition_id}"
