"""A backlog on several partitions is applied in timestamp order, in bounded memory."""

import json
import random
import time
import tracemalloc
import zlib
from contextlib import ExitStack, closing, contextmanager

import pytest

from streamer.client.kafka_event_producer import EventProducer
from streamer.kafka.admin_client import Topic
from streamer.kafka.consumer_client import ConsumerClient
from streamer.model.events import Event
from streamer.model.format_v1 import InputCheckpoint
from streamer.service.kafka import prefetch_buffer
from streamer.service.kafka.input_topics import InputTopics
from streamer.service.kafka.prefetch_buffer import PrefetchBuffer
from tests.support.processes import run_streamer, wait_until
from tests.support.topics import get_expected_rules, make_baskets

BASE_TIMESTAMP_MS = 1_700_000_000_000


def produce_records(producer, topics, rows):
    """Send (partition, milliseconds after BASE_TIMESTAMP_MS, value) rows."""
    futures = [
        producer.send(
            topics.events_topic, value, None, None, partition, BASE_TIMESTAMP_MS + delta_ms
        )
        for partition, delta_ms, value in rows
    ]
    producer.flush()
    for future in futures:
        future.get()


def send_records(topics, rows, **options):
    with topics.open_producer(linger_ms=20, batch_size=2**16, **options) as producer:
        produce_records(producer, topics, rows)


@contextmanager
def open_buffer(topics, partition_count, offsets=None):
    topic = Topic(topics.events_topic, None, partition_count)
    start_offsets = dict.fromkeys(range(partition_count), 0)
    with (
        closing(ConsumerClient(topics.settings)) as consumer,
        closing(ConsumerClient(topics.settings, read_committed=False)) as offset_consumer,
    ):
        checkpoint = InputCheckpoint(topic.name, None, offsets or start_offsets)
        yield PrefetchBuffer(
            consumer, offset_consumer, InputTopics(topic), checkpoint, start_offsets
        )


def poll_batch(buffer):
    buffer.fetch_records(0.05)
    buffer.merge_new_records()
    return buffer.take_batch()


def read_records(buffer, record_count):
    deadline = time.monotonic() + 60
    while record_count > 0:
        assert time.monotonic() < deadline, f"{record_count} records were not delivered"
        records = poll_batch(buffer).records
        record_count -= len(records)
        yield from records


def read_values(buffer, record_count):
    return [record.value for record in read_records(buffer, record_count)]


def test_buffer_restart_with_skewed_partitions_keeps_timestamp_order(topics, monkeypatch):
    monkeypatch.setattr(prefetch_buffer, "_MAX_QUEUED_BYTES", 20_000)
    monkeypatch.setattr(prefetch_buffer, "_MAX_BATCH_RECORDS", 500)
    topics.create_topic(partitions=4)
    partitions = random.Random(1).choices(range(3), [100, 20, 1], k=6000)
    rows = [(partition, index, b"%090d" % index) for index, partition in enumerate(partitions)]
    send_records(topics, rows, compression_type="lz4")
    values, offsets = [], None
    for record_count in (1000, 3000, 6000):
        with open_buffer(topics, 4, offsets) as buffer:
            while len(values) < record_count:
                records, offsets = poll_batch(buffer)
                values += [record.value for record in records]
    assert values == [value for _, _, value in rows]


def test_buffer_markers_and_aborted_records_are_not_waited_for(topics, monkeypatch):
    monkeypatch.setattr(prefetch_buffer, "OPEN_TRANSACTION_TIMEOUT_SECONDS", 600)
    topics.create_topic(partitions=3)
    with topics.open_producer(transactional_id=topics.name) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        produce_records(producer, topics, [(0, 2, b"2"), (1, 1, b"1")])
        producer.commit_transaction()
        producer.begin_transaction()
        produce_records(producer, topics, [(1, 3, b"aborted"), (2, 0, b"aborted")])
        producer.abort_transaction()
    send_records(topics, [(0, 4, b"4")])
    with open_buffer(topics, 3) as buffer:
        assert read_values(buffer, 3) == [b"1", b"2", b"4"]
        send_records(topics, [(2, 5, b"5"), (0, 6, b"6")])
        buffer.refresh_end_offsets()
        assert read_values(buffer, 2) == [b"5", b"6"]


@pytest.mark.parametrize("timeout_seconds", [600, 0.2])
def test_buffer_open_transaction_is_waited_for_until_timeout(topics, monkeypatch, timeout_seconds):
    monkeypatch.setattr(prefetch_buffer, "OPEN_TRANSACTION_TIMEOUT_SECONDS", timeout_seconds)
    topics.create_topic(partitions=2)
    with ExitStack() as stack:
        producer = stack.enter_context(topics.open_producer(transactional_id=topics.name))
        producer.init_transactions()
        producer.begin_transaction()
        produce_records(producer, topics, [(0, 1, b"1")])
        send_records(topics, [(0, 2, b"2"), (1, 3, b"3")])
        buffer = stack.enter_context(open_buffer(topics, 2))
        assert buffer.end_offsets == {0: 2, 1: 1}
        if timeout_seconds < 1:
            assert read_values(buffer, 1) == [b"3"]
            expected_values = [b"1", b"2"]
        else:
            for _ in range(100):
                assert poll_batch(buffer).records == []
            expected_values = [b"1", b"2", b"3"]
        producer.commit_transaction()
        assert read_values(buffer, len(expected_values)) == expected_values


def test_buffer_idle_partition_that_receives_records_rejoins_merge(topics, monkeypatch):
    monkeypatch.setattr(prefetch_buffer, "_MAX_BATCH_RECORDS", 10)
    topics.create_topic(partitions=2)
    send_records(topics, [(0, 2 * index, b"%d" % (2 * index)) for index in range(100)])
    with open_buffer(topics, 2) as buffer:
        values = read_values(buffer, 10)
        send_records(topics, [(1, 101, b"101")])
        buffer.refresh_end_offsets()
        values += read_values(buffer, 91)
    assert list(map(int, values)) == sorted([*range(0, 200, 2), 101])


def test_buffer_compacted_partitions_keep_timestamp_order(topics):
    config = {"cleanup.policy": "compact", "segment.ms": "50", "min.cleanable.dirty.ratio": "0"}
    topics.create_topic(partitions=2, config=config)

    def send_until_compacted():
        for partition in (0, 1):
            topics.send_records([b"value"] * 5, keys=[b"key"] * 5, partition=partition)
        return all(next(topics.read_records("events", partition)).offset for partition in (0, 1))

    wait_until(send_until_compacted, 60)
    end_offsets, records = dict(enumerate(topics.get_end_offsets())), []
    with open_buffer(topics, 2) as buffer:

        def read_to_end():
            batch = poll_batch(buffer)
            records.extend(batch.records)
            return batch.positions == end_offsets

        wait_until(read_to_end)
    assert 2 <= len(records) < sum(end_offsets.values())
    assert records == sorted(records, key=lambda record: (record.timestamp_ms, record.partition))


def test_buffer_compressed_partitions_far_ahead_allocate_bounded_memory(topics):
    topics.create_topic(partitions=3)
    value = b"x" * 900_000
    rows = [(2 - index // 100, index, value) for index in range(300)]
    send_records(topics, rows, compression_type="zstd")
    with open_buffer(topics, 3) as buffer:
        tracemalloc.start()
        try:
            timestamps = [record.timestamp_ms for record in read_records(buffer, 300)]
            peak_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert timestamps == list(range(BASE_TIMESTAMP_MS, BASE_TIMESTAMP_MS + 300))
    assert peak_bytes < 45_000_000


def test_feed_retail_backlog_keeps_latest_baskets_in_window(topics, get_data_path):
    topics.create_topic(partitions=3)
    path = get_data_path("retail.dat")
    result = run_streamer("feed", path, *topics.flags)
    assert result.returncode == 0, result.stderr
    with open_buffer(topics, 3) as buffer:
        records = read_records(buffer, sum(topics.get_end_offsets()))
        events = [event for record in records for event in json.loads(record.value)]
    line_numbers = [int(str(event["id"]).rpartition(":")[2]) for event in events]
    assert len(line_numbers) == len(path.read_text().splitlines())
    assert len(set(line_numbers[-10_000:]) & set(sorted(line_numbers)[-10_000:])) >= 9_850


def test_service_tombstones_partitioned_by_crc32_delete_fed_baskets(topics, start_service):
    topics.create_topic(partitions=3)
    keys = [f"o-{index}".encode() for index in range(300)]
    with topics.open_producer() as producer:
        producer.partitions_for(topics.events_topic)
        with EventProducer(topics.settings) as event_producer:
            event_producer.send_events([Event(key.decode(), ["a", "b"]) for key in keys])
        for key in keys:
            producer.send(topics.events_topic, None, key, partition=zlib.crc32(key) % 3)
    status = topics.wait_until_caught_up(start_service())
    assert sum(status["kafka"]["offsets"]) == 303
    assert status["baskets"] == 0


def test_service_debezium_backlog_after_restart_keeps_complete_orders(topics, start_service):
    topics.create_topic(partitions=3)
    flags = ("--input", "debezium", "--basket", "order_id", "--item", "sku", "--window", "2000")
    service = start_service(*flags)
    topics.wait_until_caught_up(service)
    assert service.stop() == 0, service.read_log()
    rows = [
        {"id": index, "order_id": index // 3, "sku": "pqr"[index % 3]} for index in range(30_000)
    ]
    topics.send_records(
        [{"op": "c", "before": None, "after": row, "source": {}} for row in rows],
        keys=[{"id": row["id"]} for row in rows],
    )
    service.start()
    assert topics.read_published_rules(service) == get_expected_rules(make_baskets(0, 2000, "pqr"))


def test_service_rejects_across_partitions_rewind_to_first_reject(topics, start_service):
    topics.create_topic(partitions=3)
    values = [json.dumps(event).encode() for event in make_baskets(0, 6)]
    values[3:3] = [b"invalid"] * 10
    rows = [(index % 3, index, value) for index, value in enumerate(values)]
    send_records(topics, rows[:8])
    service = start_service("--max-rejects", "10")
    topics.wait_until_caught_up(service)
    send_records(topics, rows[8:13])
    wait_until(lambda: service.get_status()["kafka"]["paused"])
    assert service.get_status()["kafka"]["offsets"] == [1, 1, 1]
    send_records(topics, rows[13:])
    service.kill()
    service.start(*service.flags, "--max-rejects", "11")
    assert topics.read_published_rules(service) == get_expected_rules(make_baskets(0, 6))
    rejects = [
        reject["offset"] * 3 + reject["partition"] for reject in topics.read_values("rejects")
    ]
    assert sorted(rejects) == list(range(3, 13))


def test_service_oversized_record_pauses_until_limit_is_raised(topics, start_service):
    topics.create_topic(partitions=2)
    events = make_baskets(0, 5)
    events[3]["ignored"] = "x" * 200_000
    rows = [(index % 2, index, json.dumps(event).encode()) for index, event in enumerate(events)]
    send_records(topics, rows, compression_type="zstd")
    service = start_service("--max-decompressed-bytes", "100000")
    pause_reason = wait_until(lambda: service.get_status()["kafka"]["paused"])
    assert "offset 1 of partition 1" in pause_reason
    assert "--max-decompressed-bytes" in pause_reason
    assert service.get_status()["baskets"] == 3
    service.kill()
    service.start(*service.flags, "--max-decompressed-bytes", "300000")
    assert topics.read_published_rules(service) == get_expected_rules(make_baskets(0, 5))
