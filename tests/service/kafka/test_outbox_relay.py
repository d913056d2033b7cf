"""Publication to the output topics, as subscribers observe it."""

import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import confluent_kafka
import msgspec
import pytest
from kafka import TopicPartition
from kafka.admin import ConfigResource
from kafka.record import MemoryRecords

from streamer.client import kafka_update_consumer
from streamer.client.kafka_update_consumer import consume_updates
from streamer.kafka import admin_client
from streamer.model.format_v1 import OutputCheckpoint, SnapshotMessage
from tests.support.processes import find_free_port, run_streamer, wait_until
from tests.support.rule_replica import get_rule_counts
from tests.support.topics import decode_value, get_expected_rules, make_baskets


@contextmanager
def subscribe_in_thread(topics):
    """Yield a function that waits for the next message. Re-raises the thread's exception."""
    messages, stop_event = queue.Queue(), threading.Event()

    def enqueue_messages():
        for message in consume_updates(topics.settings, stop_event):
            messages.put(message)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(enqueue_messages)
        try:
            yield lambda: messages.get(timeout=60)
        finally:
            stop_event.set()
            future.result()


@pytest.mark.parametrize("output_format", ["json", "msgpack"])
def test_output_late_subscriber_receives_snapshot_then_joined_updates(
    topics, start_service, output_format
):
    service = start_service("--output-format", output_format, "--max-record-bytes", "2000")
    events = [*make_baskets(0, 3, "abc"), *make_baskets(3, 5, "xy")]
    service.post_events(events)
    events.append({"op": "delete", "id": "o-4"})
    service.post_events(events[-1:])
    status = topics.wait_until_caught_up(service)

    with subscribe_in_thread(topics) as receive_message:
        snapshot = receive_message()
        assert (snapshot.generation, snapshot.seq) == (status["generation"], status["seq"])
        assert (snapshot.baskets, snapshot.min_count) == (4, 2)
        assert get_rule_counts(msgspec.to_builtins(snapshot.rules)) == get_expected_rules(events)

        service.post_events(make_baskets(5, 7, "defg"))
        update = receive_message()
        assert (update.seq, update.parts, len(update.added)) == (snapshot.seq + 1, None, 50)

    assert topics.read_published_rules(service) == get_expected_rules(
        events + make_baskets(5, 7, "defg")
    )
    records = list(topics.read_records("updates"))
    assert max(len(record.value) for record in records) <= 2000
    assert decode_value(records[-1].value)["parts"] > 1
    assert records[-1].value.startswith(b"{") == (output_format == "json")
    assert dict([*topics.read_records("rules")][-1].headers) == {
        "generation": status["generation"].encode(),
        "seq": b"%d" % update.seq,
    }


def test_output_compacted_log_and_reset_each_yield_snapshot(topics, start_service):
    eager_compaction = {
        "cleanup.policy": "compact",
        "segment.ms": "50",
        "min.cleanable.dirty.ratio": "0",
    }
    topics.create_topic("rules", config=eager_compaction)
    service = start_service()
    basket_ids = iter(range(10_000))

    def post_and_check_compacted():
        service.post_events([{"id": next(basket_ids), "items": ["a", "b"]}])
        topics.wait_until_caught_up(service)
        return any(record.offset for record in [*topics.read_records("rules")][:1])

    topics.send_records(make_baskets(0, 2))
    wait_until(post_and_check_compacted, 60)
    with subscribe_in_thread(topics) as receive_message:
        first_snapshot = receive_message()
        assert {rule.count for rule in first_snapshot.rules} == {service.get_status()["baskets"]}

        service.stop()
        topics.delete_topic("events")
        result = run_streamer("reset", "--state", service.state)
        assert result.returncode == 0, result.stderr
        service.start(*service.flags, "--confirm-change")
        second_snapshot = receive_message()
        assert isinstance(second_snapshot, SnapshotMessage)
        assert (second_snapshot.rules, second_snapshot.baskets) == ([], 0)
        assert second_snapshot.generation != first_snapshot.generation


def test_output_rules_topic_with_delete_policy_is_rejected(topics, start_service):
    topics.create_topic("rules")
    service = start_service(wait=False)
    assert service.wait() == 1, service.read_log()
    assert "cleanup.policy=delete" in service.read_log()


def delete_updates(topics):
    """Delete every record and commit marker of the updates topic, as retention does."""
    [end_offset] = topics.get_end_offsets("updates")
    with topics.open_admin() as admin:
        admin.delete_records({TopicPartition(topics.settings.updates_topic, 0): end_offset})
    return end_offset


def read_checkpoint(topics):
    return msgspec.convert([*topics.read_values("progress")][-1], OutputCheckpoint)


def test_output_deleted_commit_marker_yields_one_snapshot(topics, start_service):
    service = start_service()
    service.post_events(make_baskets(0, 2))
    topics.wait_until_caught_up(service)
    start_offset = delete_updates(topics)
    wait_until(lambda: read_checkpoint(topics).updates_offset == start_offset)

    service.post_events(make_baskets(2, 3))
    topics.wait_until_caught_up(service)
    service.stop()
    assert delete_updates(topics) > read_checkpoint(topics).updates_offset
    with subscribe_in_thread(topics) as receive_message:
        assert receive_message().baskets == 3
        service.start().post_events(make_baskets(3, 4))
        update = receive_message()
        assert not isinstance(update, SnapshotMessage)
        assert update.baskets == 4


@pytest.mark.parametrize("are_updates_deleted", [False, True])
def test_output_rules_compacted_during_snapshot_yields_all_rules(
    topics, start_service, monkeypatch, are_updates_deleted
):
    service = start_service()
    service.post_events(make_baskets(0, 2))
    topics.wait_until_caught_up(service)
    read_rules, events = kafka_update_consumer._OutputReader._read_rules, make_baskets(2, 3)

    def supersede_then_read_rules(reader, end_offset):
        if events:
            service.post_events(events.pop())
            topics.wait_until_caught_up(service)
            if are_updates_deleted:
                delete_updates(topics)
            return {}  # Compaction may now delete every record before `end_offset`.
        return read_rules(reader, end_offset)

    monkeypatch.setattr(
        kafka_update_consumer._OutputReader, "_read_rules", supersede_then_read_rules
    )
    with subscribe_in_thread(topics) as receive_message:
        snapshot = receive_message()
    assert snapshot.baskets == 3
    rules = get_rule_counts(msgspec.to_builtins(snapshot.rules))
    assert rules == get_expected_rules(make_baskets(0, 3))


def test_compacted_topic_with_forbidden_config_is_created_without_it(topics, monkeypatch):
    monkeypatch.setitem(admin_client._TUNING_CONFIG, "unsupported.config", "1")
    name = topics.settings.rules_topic
    with closing(admin_client.AdminClient(topics.settings)) as admin:
        admin.ensure_compacted_topic(name)
    with topics.open_admin() as admin:
        configs = admin.describe_configs([ConfigResource("topic", name)])["topic"][name]
    assert configs["cleanup.policy"]["value"] == "compact"
    assert "segment.ms" not in configs


def test_output_transaction_timeout_above_broker_limit_exits_with_cause(start_service):
    service = start_service("--transaction-timeout", "6m", wait=False)
    assert service.wait() == 1
    assert "transaction_timeout (360000 ms) exceeds" in service.read_log()


@pytest.mark.parametrize(("flags", "codec"), [((), 1), (("--kafka-compression", "none"), 0)])
def test_output_codec_is_as_set_and_readable_by_librdkafka(
    broker, topics, start_service, flags, codec
):
    service = start_service(*flags)
    service.post_events(make_baskets(0, 2, "abc"))
    topics.wait_until_caught_up(service)
    topic = topics.settings.updates_topic
    [segment_path] = (broker.data_directory / f"{topic}-0").glob("*.log")
    assert MemoryRecords(segment_path.read_bytes()).next_batch().compression_type == codec
    config = {"bootstrap.servers": broker.address, "group.id": "reader"}
    with closing(confluent_kafka.Consumer(config)) as consumer:
        consumer.assign([confluent_kafka.TopicPartition(topic, 0, 0)])
        assert len(decode_value(consumer.poll(30).value())["added"]) == 12


def test_output_backlog_past_deadline_is_split_into_transactions(
    topics, start_service, monkeypatch
):
    service = start_service("--kafka", f"127.0.0.1:{find_free_port()}")
    for event in make_baskets(0, 3):
        service.post_events(event)
    service.stop()
    program = (
        "import runpy; from streamer.service.kafka import outbox_relay; "
        "outbox_relay._ENTRY_TIME_FRACTION = -1; runpy.run_module('streamer', run_name='__main__')"
    )
    monkeypatch.setattr("tests.support.processes.STREAMER_COMMAND", [sys.executable, "-c", program])
    assert topics.read_published_rules(start_service()) == get_expected_rules(make_baskets(0, 3))
    assert {checkpoint["seq"] for checkpoint in topics.read_values("progress")} == {1, 2, 3}
