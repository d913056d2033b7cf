"""Loads, stores and validates the position in the input topic, which commits with the baskets."""

import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from streamer.kafka.errors import LogMismatchError
from streamer.model.format_v1 import InputCheckpoint, Offsets, RecordFingerprint
from streamer.service.kafka.input_topics import InputTopics, format_partition
from streamer.service.storage.record_codec import SourceStateChanges, SourceStateKey

if TYPE_CHECKING:
    from streamer.kafka.admin_client import Topic
    from streamer.kafka.record_batches import Record

KAFKA_NAMESPACE = "kafka"
_CHECKPOINT_KEY = "cursor"


def compute_fingerprint(record: Record) -> RecordFingerprint:
    return RecordFingerprint(record.offset, zlib.crc32(record.value or record.key or b""))


def decode_input_checkpoint(source_state: Mapping[SourceStateKey, bytes]) -> InputCheckpoint:
    if _CHECKPOINT_KEY not in source_state:
        return InputCheckpoint()
    return msgspec.msgpack.decode(source_state[_CHECKPOINT_KEY], type=InputCheckpoint)


def encode_input_checkpoint(checkpoint: InputCheckpoint) -> SourceStateChanges:
    return {KAFKA_NAMESPACE: {_CHECKPOINT_KEY: msgspec.msgpack.encode(checkpoint)}}


def align_checkpoint(
    checkpoint: InputCheckpoint, topics: InputTopics, start_offsets: Offsets, end_offsets: Offsets
) -> InputCheckpoint:
    """Return `checkpoint` for the current partitions of `topics`, or raise LogMismatchError."""
    orders_name, orders_id = topics.orders[:2] if topics.orders else (None, None)
    initial = InputCheckpoint(
        topics.main.name,
        topics.main.id,
        reject_count=checkpoint.reject_count,
        orders_topic=orders_name,
        orders_topic_id=orders_id,
    )
    mismatch = _describe_mismatch(checkpoint.topic, checkpoint.topic_id, topics.main)
    if topics.orders and not mismatch:
        mismatch = _describe_mismatch(
            checkpoint.orders_topic, checkpoint.orders_topic_id, topics.orders
        )
    if checkpoint.topic is None or (checkpoint.after_reset and mismatch):
        return replace(initial, offsets=start_offsets)
    if mismatch:
        raise LogMismatchError(mismatch)

    offsets = {}
    for partition, start in start_offsets.items():
        offset, end = checkpoint.offsets.get(partition, 0), end_offsets[partition]
        if checkpoint.after_reset or (partition < 0 and not checkpoint.orders_topic):
            offset = min(max(offset, start), end)
        elif offset < start:
            raise LogMismatchError(
                f"offsets {offset} to {start - 1} of {format_partition(initial, partition)} were "
                "deleted before they were consumed"
            )
        elif offset > end:
            raise make_truncation_error(checkpoint, partition)
        offsets[partition] = offset
    if checkpoint.after_reset:
        return replace(initial, offsets=offsets)
    if checkpoint.orders_topic != orders_name:  # The setting was added or removed.
        fingerprints = {key: value for key, value in checkpoint.fingerprints.items() if key >= 0}
        return replace(initial, offsets=offsets, fingerprints=fingerprints)
    return replace(checkpoint, offsets=offsets)


def _describe_mismatch(stored_name: str | None, stored_id: str | None, topic: Topic) -> str | None:
    if stored_name is None or (stored_name, stored_id) == (topic.name, topic.id):
        return None
    if stored_name != topic.name:
        return f"the state has offsets of {stored_name}, not of {topic.name}"
    return f"topic {topic.name} was recreated, or this is another cluster"


def make_truncation_error(checkpoint: InputCheckpoint, partition: int) -> LogMismatchError:
    return LogMismatchError(
        f"{format_partition(checkpoint, partition)} was truncated: it no longer contains the "
        f"records that were consumed before offset {checkpoint.offsets[partition]}"
    )
