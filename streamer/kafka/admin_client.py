"""Describes and creates topics."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from kafka import TopicPartition, errors
from kafka.admin import ConfigResource, OffsetSpec

from streamer.kafka.compat import CheckedAdminClient
from streamer.kafka.connection import open_client, translate_kafka_errors
from streamer.kafka.consumer_client import Partition
from streamer.kafka.errors import KafkaRejectedError
from streamer.settings.kafka_settings import ClusterSettings

_CLUSTER_DEFAULT = -1
_COMPACTED_CONFIG = {"cleanup.policy": "compact"}
# Small segments are compacted sooner, so a new subscriber reads fewer records. The compaction lag
# gives a reader time for a consistent snapshot. Some managed clusters forbid all three.
_TUNING_CONFIG = {
    "segment.bytes": str(50 * 2**20),
    "segment.ms": "600000",
    "min.compaction.lag.ms": "60000",
}
_CREATION_ERRORS = (
    errors.PolicyViolationError,
    errors.InvalidConfigurationError,
    errors.InvalidRequestError,
    errors.InvalidReplicationFactorError,
)


class Topic(NamedTuple):
    """Topic metadata. `id` changes if the topic is recreated, and is None before Kafka 2.8."""

    name: str
    id: str | None
    partition_count: int

    def list_partitions(self) -> list[Partition]:
        return [(self.name, index) for index in range(self.partition_count)]


class AdminClient:
    def __init__(self, settings: ClusterSettings) -> None:
        self._client = open_client(CheckedAdminClient, settings)

    def close(self) -> None:
        self._client.close()

    def describe_topic(self, name: str) -> Topic | None:
        """Return None if the topic does not exist."""
        with translate_kafka_errors():
            [metadata] = self._client.describe_topics([name])
            if metadata["error_code"] == errors.UnknownTopicOrPartitionError.errno:
                return None
            if metadata["error_code"]:
                raise errors.for_code(metadata["error_code"])(name)
        return Topic(name, metadata.get("topic_id"), len(metadata["partitions"]))

    def ensure_topic(self, name: str, partition_count: int = _CLUSTER_DEFAULT) -> Topic:
        """Return the topic, creating it with `partition_count` if it is missing."""
        return self._ensure_topic(name, partition_count, [{}])

    def ensure_compacted_topic(self, name: str) -> Topic:
        """Return the topic, creating it with one partition if it is missing.

        Raises KafkaRejectedError unless its `cleanup.policy` is known to be `compact`.
        """
        topic = self._ensure_topic(name, 1, [_COMPACTED_CONFIG | _TUNING_CONFIG, _COMPACTED_CONFIG])
        resource = ConfigResource("topic", name, ["cleanup.policy"])
        with translate_kafka_errors():
            try:
                configs = self._client.describe_configs([resource], config_filter="all")
            except errors.AuthorizationError:
                message = f"cannot verify that topic {name} is compacted; allow DescribeConfigs"
                raise KafkaRejectedError(f"{message} on it", "describe_configs") from None
        policy = configs["topic"][name].get("cleanup.policy", {}).get("value")
        if policy != "compact":
            message = f"topic {name} has cleanup.policy={policy}, which deletes live records"
            raise KafkaRejectedError(f"{message}; set it to compact", "cleanup_policy")
        return topic

    def get_start_offset(self, partition: Partition) -> int:
        key = TopicPartition(*partition)
        with translate_kafka_errors():
            return int(self._client.list_partition_offsets({key: OffsetSpec.EARLIEST})[key].offset)

    def _ensure_topic(
        self, name: str, partition_count: int, configs: Sequence[Mapping[str, str]]
    ) -> Topic:
        while not (topic := self.describe_topic(name)):
            with translate_kafka_errors():
                self._create_topic(name, partition_count, configs)
        return topic

    def _create_topic(
        self, name: str, partition_count: int, configs: Sequence[Mapping[str, str]]
    ) -> None:
        """Create the topic with the first of `configs` that the cluster accepts."""
        topic_spec = {"num_partitions": partition_count, "replication_factor": _CLUSTER_DEFAULT}
        for config in configs:
            try:
                with suppress(errors.TopicAlreadyExistsError):
                    self._client.create_topics({name: topic_spec | {"configs": dict(config)}})
                self._client.wait_for_topics([name])
                return
            except errors.AuthorizationError:
                hint = "allow Create on it, or create it manually"
            except _CREATION_ERRORS as error:
                hint = f"create it manually ({error.message})"
        raise KafkaRejectedError(f"cannot create topic {name}; {hint}", "topic_creation")
