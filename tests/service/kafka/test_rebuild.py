"""A rebuild is rejected if it cannot be complete, and publishes nothing until it catches up."""

import json
import shutil
from contextlib import ExitStack

import msgspec
import pytest
from kafka import TopicPartition

from streamer import subscribe
from streamer.model.format_v1 import StateMetadata
from streamer.service.kafka import rebuild
from tests.support.processes import run_streamer, wait_until
from tests.support.rule_replica import get_rule_counts
from tests.support.topics import get_expected_rules, make_baskets


@pytest.fixture
def service(topics, start_service):
    """A service that has read six baskets from two partitions, and published their rules."""
    topics.create_topic(partitions=2)
    topics.send_records(make_baskets(0, 3), partition=0)
    topics.send_records(make_baskets(3, 6, "bc"), partition=1)
    service = start_service()
    topics.wait_until_caught_up(service)
    return service


def reset_state(service, *flags):
    result = run_streamer("reset", "--state", service.state, *flags)
    assert result.returncode == 0, result.stderr
    return result.stderr


def replace_lost_state(service, *reset_flags):
    assert service.stop() == 0, service.read_log()
    shutil.rmtree(service.state)
    assert service.start(wait=False).wait() == 1, service.read_log()
    reset_state(service, *reset_flags)


def assert_rebuild_rejected(topics, service, cause):
    rules, end_offsets = topics.read_rules_table(), topics.get_end_offsets("progress")
    assert service.start(wait=False).wait() == 1, service.read_log()
    message = service.read_log().rpartition("Error: ")[2]
    assert cause in message
    assert "--confirm-change" in message
    assert (topics.read_rules_table(), topics.get_end_offsets("progress")) == (rules, end_offsets)


def wait_for_basket_count(service, basket_count):
    def has_basket_count():
        assert service.process.poll() is None, service.read_log()
        result = run_streamer("status", "--url", service.url, "--format", "json")
        status = json.loads(result.stdout or "null")
        return status and status["baskets"] == basket_count and status["kafka"]["lag"] and status

    return wait_until(has_basket_count, 120)


def test_rebuild_deleted_topic_start_is_rejected_until_confirmed(topics, service):
    with topics.open_admin() as admin:
        admin.delete_records({TopicPartition(topics.events_topic, 1): 2})
    replace_lost_state(service)
    assert_rebuild_rejected(topics, service, "was deleted (offsets 0 to 1 of partition 1)")
    service.start(*service.flags, "--confirm-change")
    assert topics.read_published_rules(service) == get_expected_rules(
        make_baskets(0, 3) + make_baskets(5, 6, "bc")
    )


@pytest.mark.parametrize("basket_id", ["o-0", "not-yet-read"])
def test_rebuild_lost_state_after_http_delete_is_rejected(topics, service, basket_id):
    service.post_events([{"op": "delete", "id": basket_id}])
    replace_lost_state(service)
    assert_rebuild_rejected(topics, service, "over HTTP")


def test_rebuild_http_events_known_only_to_state_is_rejected_until_confirmed(topics, service):
    service.post_events(make_baskets(6, 8, "xy"))
    service.stop()
    topics.delete_topic("progress")
    topics.create_topic("progress", config={"cleanup.policy": "compact"})
    reset_state(service)
    assert "--confirm-change" in reset_state(service)
    assert_rebuild_rejected(topics, service, "over HTTP")
    service.start(*service.flags, "--confirm-change")
    assert topics.read_published_rules(service) == get_expected_rules(
        make_baskets(0, 3) + make_baskets(3, 6, "bc")
    )
    assert list(topics.read_values("progress"))[-1]["has_http_events"] is False


def test_rebuild_output_checkpoint_without_http_field_is_rejected(topics, service):
    service.stop()
    checkpoint = list(topics.read_values("progress"))[-1]
    assert checkpoint.pop("has_http_events") is False
    with topics.open_producer() as producer:
        record = json.dumps(checkpoint).encode()
        producer.send(topics.settings.progress_topic, record, b"progress").get()
    reset_state(service)
    assert_rebuild_rejected(topics, service, "over HTTP")


def test_metadata_without_http_field_after_first_start_may_have_http_events():
    assert StateMetadata("generation", settings={"window": None}).may_have_http_events
    assert not StateMetadata("generation").may_have_http_events


@pytest.mark.parametrize("reset_flags", [(), ("--keep-baskets",)], ids=["drop", "keep"])
def test_rebuild_killed_before_catching_up_preserves_subscriber_rules(topics, service, reset_flags):
    old_events = make_baskets(0, 3) + make_baskets(3, 6, "bc")
    new_events = [*make_baskets(6, 9, "xy"), *make_baskets(0, 3, "pq")]
    old_generation = service.get_status()["generation"]
    with ExitStack() as stack:
        http_changes, kafka_changes = [], []
        subscriptions = [
            stack.enter_context(subscribe(service.url, on_change=http_changes.append)),
            stack.enter_context(
                subscribe(kafka=topics.address, name=topics.name, on_change=kafka_changes.append)
            ),
        ]
        replace_lost_state(service, *reset_flags)
        old_rules, end_offsets = topics.read_rules_table(), topics.get_end_offsets("progress")
        topics.send_records([*new_events[:3], b"invalid"], partition=1)
        # The open transaction keeps the rebuild from reaching the end of partition 0.
        producer = stack.enter_context(
            topics.open_producer(transactional_id=f"{topics.name}-upstream")
        )
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(topics.events_topic, json.dumps(new_events[3:]).encode(), partition=0).get()

        for _ in range(2):
            service.start(*service.flags, "--max-outbox", "1", wait=False)
            status = wait_for_basket_count(service, 9)
            assert (status["ready"], status["seq"]) == (False, 0)
            assert "rebuilt" in status["problem"]
            for path in ("/readyz", "/v1/rules"):
                assert service.http.get(path).status_code == 503
            assert service.http.post("/v1/events", json=make_baskets(20, 21)).status_code == 503
            assert "streamer_ready 0.0" in service.http.get("/metrics").text
            service.kill()
        assert (topics.read_rules_table(), topics.get_end_offsets("progress")) == (
            old_rules,
            end_offsets,
        )
        assert [subscription.generation for subscription in subscriptions] == [old_generation] * 2

        producer.commit_transaction()
        service.start()
        expected_rules = get_expected_rules(old_events + new_events)
        assert topics.read_published_rules(service) == expected_rules
        assert [reject["offset"] for reject in topics.read_values("rejects")] == [6]
        wait_until(lambda: len(http_changes) > 1 and len(kafka_changes) > 1, 60)
        for changes in (http_changes, kafka_changes):
            snapshots = [
                get_rule_counts(msgspec.to_builtins(change.message.rules)) for change in changes
            ]
            assert snapshots == [get_expected_rules(old_events), expected_rules]

    service.post_events(make_baskets(20, 22, "mn"))
    service.kill()
    service.start()
    assert topics.read_published_rules(service) == get_expected_rules(
        old_events + new_events + make_baskets(20, 22, "mn")
    )


def test_catch_up_tracker_old_target_is_replaced_by_current_end_offsets(monkeypatch):
    now = 0
    monkeypatch.setattr(rebuild, "time", type("Clock", (), {"monotonic": lambda: now}))
    tracker = rebuild.CatchUpTracker({0: 100, 1: 5})
    assert not tracker.is_caught_up({0: 100, 1: 4}, {0: 100, 1: 5})
    now = 60
    assert not tracker.is_caught_up({0: 100, 1: 5}, {0: 150, 1: 5})
    now = 61
    assert not tracker.is_caught_up({0: 149, 1: 5}, {0: 155, 1: 5})
    assert tracker.is_caught_up({0: 150, 1: 5}, {0: 155, 1: 5})
