import json
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest
from prometheus_client import generate_latest

from streamer.errors import InvalidEvent
from streamer.service.errors import (
    IdempotencyKeyReusedError,
    OverloadedError,
    ServiceUnavailableError,
)
from streamer.settings.service_settings import build_miner_settings
from tests.support.stepped_service import (
    StubSource,
    get_baskets,
    make_batch,
    make_orders,
    open_service,
)


@pytest.mark.parametrize(
    ("values", "expected_thresholds"),
    [({}, (5, 100)), ({"min_count": 2}, (2, 2)), ({"min_support": "0.001"}, (5, 10))],
)
def test_miner_settings_without_min_count_default_to_five(values, expected_thresholds):
    settings = build_miner_settings(values)
    assert (settings.get_threshold(10), settings.get_threshold(10_000)) == expected_thresholds
    assert settings.max_rules == 200_000


def test_miner_settings_with_min_count_accept_zero_support():
    assert build_miner_settings({"min_support": 0, "min_count": 3}).min_support == Fraction(0)


def test_queued_requests_share_one_update(state_directory):
    with open_service(state_directory) as service:
        futures = [
            service.submit_events(make_batch(make_orders(2, start=index)), 1) for index in (0, 2, 4)
        ]
        assert service.committed_view.result.baskets == 0
        assert not any(future.done() or future.cancel() for future in futures)
        service.process_next_batch(wait=False)
        receipts = [future.result() for future in futures]
        assert [(receipt.accepted, receipt.seq) for receipt in receipts] == [(2, 1)] * 3
        assert service.committed_view.result.baskets == 6


def test_readers_during_batch_see_last_commit(state_directory):
    def query_during_batch(context):
        context.apply_batch(make_batch(make_orders(600, "rs", start=5)))
        with ThreadPoolExecutor() as pool:
            status = pool.submit(service.get_status).result(30)
        return status, service.committed_view.result.count(["p"])

    with open_service(state_directory) as service:
        service.post_events(make_orders(5))
        future = service.submit_job(query_during_batch)
        service.process_next_batch(wait=False)
        status, count = future.result(0)
        assert (status["seq"], status["baskets"], status["rules"], count) == (1, 5, 2, 5)
        assert service.get_status()["baskets"] == 605


def test_batch_without_changes_publishes_no_update(state_directory):
    with open_service(state_directory) as service:
        assert service.post_events(make_orders(5)).seq == 1
        assert service.post_events([{"op": "delete", "id": "unknown"}]).seq == 1
        assert service.post_events([]).seq == 1
        assert service.get_status()["skipped"]["unknown_ids"] == 1
    with open_service(state_directory) as service:
        assert service.committed_view.seq == 1


def test_request_in_shared_batch_is_validated_after_its_predecessors(state_directory):
    def make_add_event(*items):
        return {"op": "add", "id": "a", "items": items}

    requests = [
        [make_add_event("p", "q")],
        [*make_orders(1), make_add_event("r")],
        [{"op": "delete", "id": "a"}],
        [make_add_event("s")],
    ]
    with open_service(state_directory, max_basket_items=2) as service:
        futures = [service.submit_events(make_batch(events), 1) for events in requests]
        service.process_next_batch(wait=False)
        error = futures.pop(1).exception()
        assert isinstance(error, InvalidEvent)
        assert (error.position, error.field) == (1, "items")
        assert [future.exception() for future in futures] == [None] * 3
        assert get_baskets(service) == {"a": {"s"}}


def test_idempotency_key_after_restart_returns_receipt_only_for_same_digest(state_directory):
    with open_service(state_directory) as service:
        first_receipt = service.post_events(make_orders(1), "order o-0", b"one")
        service.post_events([{"op": "delete", "id": "o-0"}])
    with open_service(state_directory) as service:
        assert service.post_events(make_orders(1), "order o-0", b"one") == first_receipt
        with pytest.raises(IdempotencyKeyReusedError):
            service.post_events(make_orders(2), "order o-0", b"two")
        assert get_baskets(service) == {}


def test_idempotency_keys_over_limit_evict_oldest(state_directory):
    with open_service(state_directory, idempotency_keys=2) as service:
        for index, key in enumerate("abc"):
            service.post_events(make_orders(1, start=index), key)
        assert service.post_events(make_orders(1, start=3), "b").seq == 2
        assert service.post_events(make_orders(1, start=4), "a").seq == 4


def test_write_queue_when_full_rejects_until_drained(state_directory):
    with open_service(state_directory, max_queued="10kB") as service:
        oversized_future = service.submit_events(make_batch(make_orders(3)), 20_000)
        with pytest.raises(OverloadedError):
            service.submit_events(make_batch(make_orders(1, start=3)), 100)
        assert service.get_status()["queued_events"] == 3
        service.process_next_batch(wait=False)
        assert oversized_future.result().accepted == 3
        assert service.post_events(make_orders(1, start=3)).seq == 2


def test_outbox_when_full_rejects_until_acknowledged(state_directory):
    with open_service(state_directory, max_outbox=100, source=StubSource()) as service:
        service.post_events(make_orders(5))
    with open_service(state_directory, max_outbox=100, source=StubSource()) as service:
        with pytest.raises(OverloadedError, match="Kafka"):
            service.post_events(make_orders(1, start=5))
        [entry] = service.outbox.read_entries(0)
        assert len(json.loads(entry.update)["added"]) == 2
        service.outbox.acknowledge(entry.number)
        assert service.post_events(make_orders(1, start=5)).seq == 2


def test_write_queue_when_closed_applies_queued_and_rejects_new_requests(state_directory):
    with open_service(state_directory) as service:
        queued_future = service.submit_events(make_batch(make_orders(2)), 1)
        service.write_queue.close()
        with pytest.raises(ServiceUnavailableError, match="stopping"):
            service.submit_events(make_batch(make_orders(3)), 1)
        service.run_writer()
        assert queued_future.result(0).accepted == 2


def test_job_that_raises_stops_service_and_fails_pending_futures(state_directory):
    with open_service(state_directory) as service:
        futures = [
            service.submit_job(lambda context: 1 / 0),
            service.submit_events(make_batch(make_orders(1)), 1),
        ]
        service.run_writer()
        assert service.stopping.is_set()
        assert isinstance(service.failure, ZeroDivisionError)
        assert all(isinstance(future.exception(0), ServiceUnavailableError) for future in futures)


def test_update_buffer_resumes_only_from_buffered_seq(state_directory):
    with open_service(state_directory, resume_buffer=1500) as service:
        for index in range(20):
            service.post_events(make_orders(1, items=[f"item {index}"], start=index))
        generation = service.committed_view.generation
        get_updates_since = service.update_buffer.get_updates_since
        assert [update.seq for update in get_updates_since(generation, 18)] == [19, 20]
        assert get_updates_since(generation, 20) == []
        assert get_updates_since(generation, 1) is None
        assert get_updates_since(generation, 21) is None
        assert get_updates_since("another", 20) is None


def test_rule_history_lists_changes_and_keeps_added_at_across_restart(state_directory):
    with open_service(state_directory, min_count=2) as service:
        service.post_events(make_orders(2))
        rule_id = service.committed_view.result.rules()[0].id
        service.post_events([{"op": "delete", "id": "o-1"}])
        service.post_events(make_orders(2))
        service.post_events([*make_orders(2, items=[rule_id], start=2)])
        history = service.update_buffer.get_rule_history(rule_id, 4)
        assert [
            (entry.seq, entry.change, entry.rule and entry.rule.baskets)
            for entry in history.changes
        ] == [
            (1, "added", 2),
            (2, "removed", None),
            (3, "added", 2),
            (4, "changed", 4),
        ]
        earlier_history = service.update_buffer.get_rule_history(rule_id, 1)
        assert [entry.seq for entry in earlier_history.changes] == [1]
        assert (history.appeared.seq, history.appeared.time.timestamp()) == (3, service.now)
    with open_service(state_directory, min_count=2) as service:
        assert service.update_buffer.get_rule_history(rule_id, 4).appeared == history.appeared


def test_status_and_metrics_report_same_values(state_directory):
    with open_service(state_directory, window="30d") as service:
        service.post_events(
            make_orders(3, time="2027-01-01") + make_orders(3, start=3, time="2027-01-03")
        )
        status = json.loads(json.dumps(service.get_status()))
        metrics = generate_latest(service.registry).decode().splitlines()
    expected = {"seq": 1, "baskets": 6, "rules": 2, "itemsets": 3, "ready": True}
    assert status.items() >= expected.items()
    assert {f"streamer_{name} {float(value)}" for name, value in expected.items()} <= set(metrics)
    assert {"streamer_events_total 6.0", "streamer_threshold 5.0"} <= set(metrics)
    assert status["window"] == "30d"
    assert status["span"] == ["2027-01-01T00:00:00+00:00", "2027-01-03T00:00:00+00:00"]


def test_attaching_source_publishes_all_rules_in_new_generation(state_directory):
    with open_service(state_directory) as service:
        service.post_events(make_orders(5))
        old_generation = service.committed_view.generation
    with open_service(state_directory, source=StubSource()) as service:
        [entry] = service.outbox.read_entries(0)
    update = json.loads(entry.update)
    assert update["generation"] != old_generation
    assert (entry.number, update["seq"], len(update["added"])) == (1, 1, 2)
