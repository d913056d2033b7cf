"""ConsumerClient returns the same records from a real broker as kafka-python does."""

import random
import tracemalloc
from contextlib import ExitStack, closing

import pytest

from streamer.kafka.consumer_client import ConsumerClient
from tests.support.processes import wait_until


def get_fields(records):
    return [(record.offset, record.key, record.value) for record in records]


def test_read_range_interleaved_transactions_equals_kafka_python(topics):
    generator = random.Random(3)
    topics.create_topic()
    committed_count = 0
    with ExitStack() as stack:
        pending_counts = {}
        for codec in [None, "gzip", "snappy", "lz4", "zstd"]:
            options = {"compression_type": codec, "linger_ms": 100, "retry_backoff_ms": 5}
            producer = topics.open_producer(transactional_id=f"{topics.name}-{codec}", **options)
            stack.enter_context(producer).init_transactions()
            pending_counts[producer] = 0
        for producer in generator.choices(list(pending_counts), k=40):
            if not pending_counts[producer]:
                producer.begin_transaction()
            for _ in range(generator.choice([1, 3, 100])):
                key = generator.choice([None, b"", b"k" * 70])
                value = generator.choice(
                    [b"", b"v", b"value" * generator.randrange(40), b"x" * 9000]
                )
                headers = [("trace", b"t" * 70)] * generator.randrange(3)
                timestamp_ms = generator.choice([0, 10**6, 10**12])
                is_tombstone = key and generator.random() < 0.3
                producer.send(
                    topics.events_topic,
                    None if is_tombstone else value,
                    key,
                    headers,
                    0,
                    timestamp_ms,
                )
                pending_counts[producer] += 1
            producer.flush()
            if (draw := generator.random()) < 0.3:
                producer.commit_transaction()
                committed_count += pending_counts[producer]
            elif draw < 0.6:
                producer.abort_transaction()
            if draw < 0.6:
                pending_counts[producer] = 0
        for producer, count in pending_counts.items():
            if count:
                producer.abort_transaction()

    wait_until(lambda: len(list(topics.read_records("events"))) == committed_count)
    expected_records, [end] = get_fields(topics.read_records("events")), topics.get_end_offsets()
    assert 100 < committed_count < end - 100
    with closing(ConsumerClient(topics.settings)) as consumer:
        for start in [0, *generator.sample(range(end), 5)]:
            actual_records = get_fields(consumer.read_range((topics.events_topic, 0), start, end))
            assert actual_records == [record for record in expected_records if record[0] >= start]


def test_record_timestamp_log_append_time_equals_broker_timestamp(topics):
    topics.create_topic(config={"message.timestamp.type": "LogAppendTime"})
    with topics.open_producer(linger_ms=50) as producer:
        futures = [
            producer.send(topics.events_topic, b"value", timestamp_ms=ms) for ms in (5000, 9000)
        ]
        expected = [future.get().timestamp for future in futures]
    with closing(ConsumerClient(topics.settings)) as consumer:
        records = list(consumer.read_range((topics.events_topic, 0), 0, 2))
    assert [record.timestamp_ms for record in records] == expected
    assert min(expected) > 9000


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_read_range_many_compressed_batches_allocates_bounded_memory(topics, codec):
    topics.create_topic()
    topics.send_records([b"x" * 900_000] * 100, compression_type=codec)
    with closing(ConsumerClient(topics.settings)) as consumer:
        tracemalloc.start()
        try:
            sizes = [
                len(record.value)
                for record in consumer.read_range((topics.events_topic, 0), 0, 100)
            ]
            peak_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert sizes == [900_000] * 100
    assert peak_bytes < 30_000_000
