"""Record batches that kafka-python builds are decoded exactly, in bounded memory."""

import random
import tracemalloc
from functools import partial

import pytest
from kafka import TopicPartition
from kafka.codec import snappy_encode
from kafka.errors import CorruptRecordError
from kafka.record import MemoryRecords, MemoryRecordsBuilder

from streamer.kafka.compat import DecoderContext, PartitionRecordDecoder
from streamer.kafka.decompression import decompress_chunks
from streamer.kafka.record_batches import OversizedRecord, decode_batch

CODECS = {"none": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}


def get_fields(records):
    return [(record.offset, record.key, record.value) for record in records]


def decode_records(data):
    return open_fetch(data).take()


def open_fetch(data, quota=2**40, size_limit=2**40):
    partition = TopicPartition("topic", 0)
    context = DecoderContext(partial(decode_batch, size_limit), lambda _: None, {partition: quota})
    return PartitionRecordDecoder(context, 0, partition, MemoryRecords(bytes(data)))


@pytest.mark.parametrize("magic", [0, 1, 2])
def test_decode_batch_every_magic_yields_records_and_validates_crc(magic):
    builder = MemoryRecordsBuilder(magic, compression_type=0, batch_size=1000)
    builder.append(0, b"key", None)
    builder.append(0, None, b"value")
    builder.close()
    data = bytearray(builder.buffer())
    assert get_fields(decode_records(data)) == [(0, b"key", None), (1, None, b"value")]
    with pytest.raises(CorruptRecordError):
        decode_records(data.replace(b"key", b"kez"))


@pytest.mark.parametrize(
    ("magic", "expected"),
    [(0, [-1, -1, -1]), (1, [5000, 900_000, 70]), (2, [5000, 900_000, 70])],
)
def test_record_timestamp_create_time_equals_producer_timestamp(magic, expected):
    builder = MemoryRecordsBuilder(magic, 0, 2**20)
    for timestamp_ms in (5000, 900_000, 70):
        builder.append(timestamp_ms, None, b"value")
    builder.close()
    assert [record.timestamp_ms for record in decode_records(builder.buffer())] == expected


def build_batch(codec, values):
    builder = MemoryRecordsBuilder(2, CODECS[codec], 2**30)
    for index, value in enumerate(values):
        builder.append(index, b"%d" % index, value)
    builder.close()
    return builder.buffer()


@pytest.mark.parametrize("codec", CODECS)
def test_decode_batch_across_chunk_boundaries_equals_source(codec):
    generator = random.Random(5)
    sizes = generator.choices([0, 1, 30, 5000, 2**16, 300_000], [9, 9, 9, 3, 1, 1], k=400)
    values = [generator.randbytes(size // 10) * 10 for size in sizes]
    expected = [(index, b"%d" % index, value) for index, value in enumerate(values)]
    assert get_fields(decode_records(build_batch(codec, values))) == expected


def test_decompress_chunks_unframed_snappy_equals_source():
    payload = snappy_encode(b"librdkafka" * 1000, xerial_compatible=False)
    assert b"".join(decompress_chunks(CODECS["snappy"], payload)) == b"librdkafka" * 1000


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_take_highly_compressed_batch_allocates_within_quota(codec):
    batch = build_batch(codec, [b"x" * 900_000] * 60)
    tracemalloc.start()
    try:
        records = open_fetch(batch, quota=2_000_000).take()
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(records) == 3
    assert peak_bytes < 6_000_000 + 3 * len(batch)


@pytest.mark.parametrize("codec", CODECS)
def test_take_oversized_record_yields_placeholder_and_later_records(codec):
    batch = build_batch(codec, [b"first", b"x" * 500_000, b"last"])
    first, oversized, last = open_fetch(batch, size_limit=1000).take()
    assert (first.value, last.value, last.offset) == (b"first", b"last", 2)
    assert isinstance(oversized, OversizedRecord)
    assert (oversized.offset, oversized.timestamp_ms, oversized.value) == (1, 1, None)
