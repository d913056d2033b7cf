"""Decides whether a rebuild from the input topic can be complete, and when it has caught up."""

import time
from collections.abc import Mapping

from streamer.kafka.admin_client import AdminClient
from streamer.kafka.consumer_client import ConsumerClient, Partition
from streamer.kafka.errors import KafkaRejectedError
from streamer.kafka.output_checkpoint import read_last_checkpoint
from streamer.model.format_v1 import Offsets
from streamer.settings.kafka_settings import KafkaSettings

_MAX_TARGET_AGE_SECONDS = 5


class CatchUpTracker:
    """Targets a recent snapshot of the end offsets, as lag is never 0 under continuous input."""

    def __init__(self, end_offsets: Offsets) -> None:
        self._set_target(end_offsets)

    def is_caught_up(self, offsets: Offsets, end_offsets: Offsets) -> bool:
        """If `offsets` reach a target that has expired, make `end_offsets` the new target."""
        if any(offsets[partition] < end for partition, end in self._target.items()):
            return False
        if time.monotonic() - self._target_time <= _MAX_TARGET_AGE_SECONDS:
            return True
        self._set_target(end_offsets)
        return False

    def _set_target(self, end_offsets: Offsets) -> None:
        self._target, self._target_time = end_offsets, time.monotonic()


def validate_rebuild(
    settings: KafkaSettings,
    admin: AdminClient,
    consumer: ConsumerClient,
    start_offsets: Mapping[Partition, int],
    had_http_events: bool,
) -> None:
    """Raise KafkaRejectedError if the input topic lacks events that the previous state applied.

    `had_http_events` is that state's own flag, which the output checkpoint may not have yet.
    """
    causes = []
    if partitions := sorted(partition for partition, start in start_offsets.items() if start):
        topic, number = partitions[0]
        suffix = f", and a prefix of {len(partitions) - 1} more" if len(partitions) > 1 else ""
        causes.append(
            f"the start of {topic} was deleted (offsets 0 to "
            f"{start_offsets[partitions[0]] - 1} of partition {number}{suffix})"
        )
    if had_http_events or _read_http_events_flag(settings.progress_topic, admin, consumer):
        causes.append(
            "events may have been received over HTTP, and those are not in the topic: baskets "
            "inserted over HTTP would be missing, and baskets deleted over HTTP would be restored"
        )
    if causes:
        raise KafkaRejectedError(
            f"a rebuild from {settings.events_topic} cannot be complete: {'; '.join(causes)}. "
            "Nothing was consumed or published. Restore a backup with `streamer restore`, or "
            "start once with --confirm-change to rebuild from the retained records",
            "incomplete_rebuild",
        )


def _read_http_events_flag(topic: str, admin: AdminClient, consumer: ConsumerClient) -> bool:
    if not admin.describe_topic(topic):
        return False
    end_offset = consumer.get_end_offsets([(topic, 0)])[topic, 0]
    checkpoint = read_last_checkpoint(consumer, topic, end_offset)
    return checkpoint is not None and checkpoint.has_http_events
