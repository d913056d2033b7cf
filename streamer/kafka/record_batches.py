"""Decodes fetched record batches into only the fields that streamer reads.

With one event per record, kafka-python spends more time constructing records than the engine
spends mining them, so this module replaces that step. Records are decompressed on demand, so that
memory depends on the caller's quota and not on the compression ratio.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from kafka.errors import CorruptRecordError

from streamer.kafka.compat import decode_varint, get_batch_payload
from streamer.kafka.decompression import decompress_chunks

NO_TIMESTAMP = -1
_LOG_APPEND_TIME = 1
# The longest encoding of a record's size, attributes, timestamp delta and offset delta.
_PREFIX_BYTES = 21
_RETAINED_BYTES = 2**16


class Record(msgspec.Struct, gc=False):
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    size: int
    timestamp_ms: int = NO_TIMESTAMP
    """Epoch milliseconds: the broker's time in a LogAppendTime batch, else the producer's."""


class OversizedRecord(Record, gc=False):
    """A record whose `size` exceeds `max_decompressed_bytes`. Its key and value are not read."""


def decode_batch(size_limit: int, batch: Any, topic: str, partition: int) -> Iterator[Record]:
    """Yield the records of `batch`, with an OversizedRecord for each above `size_limit` bytes.

    A magic 2 record is: size, attributes, timestamp delta, offset delta, key, value, headers.
    """
    if batch.magic < 2:  # The formats before Kafka 0.11 have no fast path and no size limit.
        for legacy in batch:
            timestamp_ms = NO_TIMESTAMP if legacy.timestamp is None else legacy.timestamp
            offset, size = legacy.offset, legacy.size_in_bytes
            yield Record(topic, partition, offset, legacy.key, legacy.value, size, timestamp_ms)
        return
    chunks = decompress_chunks(batch.compression_type, get_batch_payload(batch))
    base_offset = batch.base_offset
    is_append_time = batch.timestamp_type == _LOG_APPEND_TIME
    base_timestamp_ms = batch.max_timestamp if is_append_time else batch.first_timestamp
    data, end = b"", 0
    for _ in range(batch.records_count):
        if len(data) - end < _PREFIX_BYTES:
            data, end = _read_at_least(data[end:], chunks, _PREFIX_BYTES), 0
        size, start = decode_varint(data, end)
        end = start + size
        delta_ms, index = decode_varint(data, start + 1)
        timestamp_ms = base_timestamp_ms if is_append_time else base_timestamp_ms + delta_ms
        offset, index = decode_varint(data, index)
        offset += base_offset
        if size > size_limit:
            yield OversizedRecord(topic, partition, offset, None, None, size, timestamp_ms)
            while end > len(data) and (chunk := next(chunks, None)):
                data, end = chunk, end - len(data)
            continue
        if end > len(data):
            data, index, end = _read_at_least(data[index:], chunks, end - index), 0, end - index
            if end > len(data):
                raise CorruptRecordError(f"the record at offset {offset} of {topic} is truncated")
        length, index = decode_varint(data, index)
        key = None if length < 0 else data[index : (index := index + length)]
        length, index = decode_varint(data, index)
        value = None if length < 0 else data[index : index + length]
        if end > len(data) // 2 > _RETAINED_BYTES:
            # A paused partition must not retain a second copy of a large record.
            data, end = data[end:], 0
        yield Record(topic, partition, offset, key, value, size, timestamp_ms)


def _read_at_least(prefix: bytes, chunks: Iterator[bytes], byte_count: int) -> bytes:
    """Extend `prefix` with `chunks` until it has `byte_count` bytes or they are exhausted."""
    parts = [prefix] if prefix else []
    byte_count -= len(prefix)
    while byte_count > 0 and (chunk := next(chunks, None)):
        parts.append(chunk)
        byte_count -= len(chunk)
    return b"".join(parts)
