"""Outages are retried. A log mismatch stops the service, which prints the recovery commands."""

import re
import resource
import shlex
import shutil
from contextlib import closing

import pytest
from kafka import TopicPartition

from streamer.kafka.admin_client import Topic
from streamer.kafka.consumer_client import ConsumerClient
from streamer.kafka.errors import LogMismatchError
from streamer.model.format_v1 import InputCheckpoint
from streamer.service.kafka.input_checkpoint import align_checkpoint, compute_fingerprint
from streamer.service.kafka.input_topics import InputTopics
from streamer.service.kafka.prefetch_buffer import PrefetchBuffer
from tests.support.processes import run_streamer, wait_until
from tests.support.topics import get_expected_rules, make_baskets

KEEP_BASKETS, REBUILD = 0, 1


def run_recovery(service, cause, command_index, *flags):
    """Wait for the service to exit, run a command from its error message, and restart it."""
    assert service.wait() == 1, service.read_log()
    message = service.read_log().rpartition("Error: ")[2]
    assert cause in message
    assert "Traceback" not in service.read_log()
    command = re.findall(r"^ +streamer (reset .*)$", message, re.MULTILINE)[command_index]
    result = run_streamer(*shlex.split(command))
    assert result.returncode == 0, result.stderr
    service.start(*service.flags, *flags)


@pytest.fixture
def service(topics, start_service):
    """A service that has read three baskets, and published their rules."""
    topics.create_topic()
    topics.send_records(make_baskets(0, 3))
    service = start_service(state="my state")
    topics.wait_until_caught_up(service)
    return service


def test_service_broker_down_at_startup_publishes_after_reconnect(broker, topics, start_service):
    topics.create_topic()
    topics.send_records(make_baskets(0, 3))
    broker.kill()
    try:
        service = start_service("--max-outbox", "100")
        wait_until(lambda: "cannot connect to Kafka" in service.get_status()["kafka"]["problem"])
        service.post_events(make_baskets(3, 5, "bc"))
        assert "max_outbox" in service.get_status()["kafka"]["paused"]
        assert service.http.post("/v1/events", json=make_baskets(5, 6)).status_code == 429
        assert service.stop() == 0, service.read_log()
        service.start()
    finally:
        broker.start()
    assert topics.read_published_rules(service) == get_expected_rules(
        make_baskets(0, 3) + make_baskets(3, 5, "bc")
    )


def test_service_failed_commit_consumes_records_again(topics, service):
    def set_file_size_limit(size_bytes):
        resource.prlimit(
            service.process.pid, resource.RLIMIT_FSIZE, (size_bytes, resource.RLIM_INFINITY)
        )

    set_file_size_limit(1)
    topics.send_records([*make_baskets(3, 5, "bc"), b"invalid"])
    wait_until(lambda: service.get_status()["problem"])
    assert service.get_status()["kafka"]["offsets"] == [3]
    set_file_size_limit(resource.RLIM_INFINITY)
    assert topics.read_published_rules(service) == get_expected_rules(
        make_baskets(0, 3) + make_baskets(3, 5, "bc")
    )
    assert [reject["offset"] for reject in topics.read_values("rejects")] == [5]


def test_service_second_instance_is_rejected_until_reset_fences_first(
    topics, start_service, service
):
    second = start_service(state="second", wait=False)
    assert second.wait() == 1, second.read_log()
    service.post_events(make_baskets(3, 5, "xy"))
    assert topics.read_published_rules(service) == get_expected_rules(
        make_baskets(0, 3) + make_baskets(3, 5, "xy")
    )
    assert "is retrying" not in service.read_log()

    run_recovery(second, "give this one another --name", REBUILD, "--confirm-change")
    assert service.wait() == 1, service.read_log()
    assert "fenced" in service.read_log()
    assert topics.read_published_rules(second) == get_expected_rules(make_baskets(0, 3))

    service.start(wait=False)
    assert service.wait() == 1, service.read_log()


def test_service_two_copies_of_state_fences_one(topics, start_service, service, tmp_path):
    service.stop()
    shutil.copytree(service.state, tmp_path / "copy")
    services = [service.start(wait=False), start_service(state="copy", wait=False)]
    [fenced_service] = wait_until(
        lambda: [process for process in services if process.process.poll() == 1], 90
    )
    [active_service] = set(services) - {fenced_service}
    topics.send_records(make_baskets(3, 5, "bc"))
    assert topics.read_published_rules(active_service) == get_expected_rules(
        make_baskets(0, 3) + make_baskets(3, 5, "bc")
    )

    fenced_service.start(wait=False)
    assert fenced_service.wait() == 1, fenced_service.read_log()
    assert "it is a stale copy" in fenced_service.read_log()


def test_service_deleted_input_offsets_resumes_after_reset(topics, service):
    service.stop()
    topics.send_records(make_baskets(3, 8, "bc"))
    with topics.open_admin() as admin:
        admin.delete_records({TopicPartition(topics.events_topic, 0): 5})
    run_recovery(service.start(wait=False), "offsets 3 to 4", KEEP_BASKETS)
    assert topics.read_published_rules(service) == get_expected_rules(
        make_baskets(0, 3) + make_baskets(5, 8, "bc")
    )


def test_service_input_topic_recreated_while_running_rebuilds_after_reset(topics, service):
    topics.delete_topic("events")
    topics.create_topic()
    topics.send_records(make_baskets(10, 20, "xy"))
    run_recovery(service, "was recreated", REBUILD)
    assert topics.read_published_rules(service) == get_expected_rules(make_baskets(10, 20, "xy"))


@pytest.mark.parametrize(("suffix", "cause"), [("rules", "recreated"), ("progress", "have lost")])
def test_service_deleted_output_topic_republishes_after_reset(topics, service, suffix, cause):
    service.stop()
    topics.delete_topic(suffix)
    run_recovery(service.start(wait=False), cause, KEEP_BASKETS)
    assert topics.read_published_rules(service) == get_expected_rules(make_baskets(0, 3))


@pytest.mark.parametrize(
    "values", [make_baskets(0, 3), [b"not an event"]], ids=["updates", "rejects"]
)
def test_service_new_state_with_deleted_progress_topic_exits_without_publishing(
    topics, start_service, values
):
    topics.create_topic()
    topics.send_records(values)
    first = start_service()
    topics.wait_until_caught_up(first)
    first.stop()
    topics.delete_topic("progress")
    end_offsets = topics.get_end_offsets("updates"), topics.get_end_offsets("rejects")
    second = start_service(state="new", wait=False)
    assert second.wait(30) == 1, second.read_log()
    assert "have lost" in second.read_log()
    assert (topics.get_end_offsets("updates"), topics.get_end_offsets("rejects")) == end_offsets


def test_service_restored_backup_catches_up_after_reset(topics, start_service, service, tmp_path):
    backup = tmp_path / "backup"
    result = run_streamer("backup", "--state", service.state, backup)
    assert result.returncode == 0, result.stderr
    service.post_events(make_baskets(10, 12, "xy"))
    topics.send_records(make_baskets(3, 6, "bc"))
    topics.wait_until_caught_up(service)
    service.stop()

    result = run_streamer("restore", "--state", tmp_path / "restored", backup)
    assert result.returncode == 0, result.stderr
    restored = start_service(state="restored", wait=False)
    run_recovery(restored, "restored from a backup", KEEP_BASKETS)
    assert topics.read_published_rules(restored) == get_expected_rules(
        make_baskets(0, 3) + make_baskets(3, 6, "bc")
    )


def test_reset_running_service_or_http_only_baskets_is_rejected(start_service):
    service = start_service()
    service.post_events(make_baskets(0, 3))
    result = run_streamer("reset", "--state", service.state, "--keep-baskets")
    assert result.returncode == 1, result.stderr
    service.stop()
    result = run_streamer("reset", "--state", service.state)
    assert result.returncode == 1
    assert "3 baskets" in result.stderr


def test_input_checkpoint_truncated_or_overwritten_log_raises_mismatch(topics):
    topics.create_topic()
    topics.send_records(make_baskets(0, 5))
    records = list(topics.read_records("events"))
    topic = Topic(topics.events_topic, "id", 1)
    with pytest.raises(LogMismatchError, match="was truncated"):
        align_checkpoint(
            InputCheckpoint(topic.name, topic.id, {0: 6}), InputTopics(topic), {0: 0}, {0: 5}
        )

    def resume_after(last_record):
        checkpoint = InputCheckpoint(
            topic.name, topic.id, {0: 3}, {0: compute_fingerprint(last_record)}
        )
        with (
            closing(ConsumerClient(topics.settings)) as consumer,
            closing(ConsumerClient(topics.settings, read_committed=False)) as offset_consumer,
        ):
            buffer = PrefetchBuffer(
                consumer, offset_consumer, InputTopics(topic), checkpoint, {0: 0}
            )
            wait_until(lambda: buffer.fetch_records(0.1) or buffer.has_batch)
            return [record.offset for record in buffer.take_batch().records]

    assert resume_after(records[2]) == [3, 4]
    with pytest.raises(LogMismatchError, match="was truncated"):
        resume_after(records[2]._replace(value=b"another event"))
