import json
import random
from contextlib import ExitStack
from itertools import combinations, islice
from urllib.parse import urlencode

import pytest

from tests.support.http_service import (
    apply_message,
    get_json,
    make_insert_events,
    make_pair_events,
    open_socket,
    read_response,
    stream_updates,
)
from tests.support.process_memory import MIB, get_peak_rss_bytes, requires_procfs
from tests.support.processes import ServiceProcess

FLAGS = "--min-count", "2", "--min-support", "0.0001", "--tolerance", "0"
ITEMS = [f"a{index}" for index in range(10)]
# 57,002 + 18,660 + 2 * 1,932 = 79,526 rules.
ITEM_COUNTS = {"a": 10, "b": 9, "c": 7, "d": 7}
DISTINCT_FILTERS = [items for size in (1, 2, 3) for items in combinations(ITEMS, size)][:60]


def open_subscription(service, items):
    """A response that is read only on demand, once its first event has started to arrive."""
    connection = open_socket(service, receive_buffer_bytes=2**16)
    query = urlencode({"item": items}, doseq=True)
    connection.sendall(f"GET /v1/updates?{query} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    with connection:
        response = read_response(connection)
    response.peek(1)
    return response


def read_event_data(response):
    return next(line for line in response if line.startswith(b"data: ")).removeprefix(b"data: ")


def count_matching_rules(item_count):
    """The rules over ITEMS that contain `item_count` given items."""
    return 2**item_count * 3 ** (10 - item_count) - 2 * 2 ** (10 - item_count)


@pytest.fixture
def large_service(tmp_path):
    with ServiceProcess(tmp_path / "state", *FLAGS, "--client-timeout", "5m") as service:
        baskets = {
            f"{prefix}-{copy}": [f"{prefix}{index}" for index in range(item_count)]
            for prefix, item_count in ITEM_COUNTS.items()
            for copy in range(2)
        }
        service.post_events(make_insert_events(baskets | {"other": ["other"]}))
        assert service.get_status()["rules"] == 79_526
        yield service


@requires_procfs
@pytest.mark.parametrize("filters", [[("a0",)] * 60, DISTINCT_FILTERS], ids=["equal", "distinct"])
def test_updates_60_slow_filtered_subscribers_stay_within_memory_bound(large_service, filters):
    baseline_bytes = get_peak_rss_bytes(large_service)
    with ExitStack() as stack:
        responses = [
            stack.enter_context(open_subscription(large_service, items)) for items in filters
        ]
        large_service.post_events(make_insert_events({"a-2": ITEMS}))
        for _ in "snapshot", "update":
            for response, items in zip(responses, filters, strict=True):
                assert read_event_data(response).count(b'{"id":') == count_matching_rules(
                    len(items)
                )
    assert get_peak_rss_bytes(large_service) - baseline_bytes < 256 * MIB


@requires_procfs
def test_updates_subscribers_joining_at_different_seqs_stay_within_memory_bound(large_service):
    baseline_bytes = get_peak_rss_bytes(large_service)
    with ExitStack() as stack:
        for index, items in enumerate(DISTINCT_FILTERS[:16]):
            response = stack.enter_context(open_subscription(large_service, items))
            if index % 4 == 0:
                read_event_data(response)
            # The basket count stays the same, so the update is small.
            large_service.post_events(make_insert_events({"other": [f"other-{index}"]}))
        assert len(json.loads(read_event_data(response))["rules"]) == count_matching_rules(2)
    assert get_peak_rss_bytes(large_service) - baseline_bytes < 256 * MIB


def test_updates_filters_joining_and_lagging_match_current_rules(tmp_path):
    """`rare-a` is selective enough for its own snapshot. Integer items are filtered as text."""
    rng = random.Random(1)
    filters = [["rare-a"], ["1"], ["2", "3"], ["1"], ["4", "1", "5"], ["unknown"]]
    with ServiceProcess(tmp_path / "state", *FLAGS) as service, ExitStack() as stack:
        service.post_events(
            make_pair_events("rare")
            + make_insert_events({f"all-{copy}": list(range(6)) for copy in range(2)})
        )
        subscribers, removed_count = [], 0
        for items in filters:
            events = stack.enter_context(stream_updates(service, item=items))
            snapshot = next(events)[2]
            subscribers.append((items, events, snapshot["seq"], apply_message({}, snapshot)))
            for _ in range(5):
                service.post_events(make_insert_events({rng.randrange(4): rng.sample(range(8), 6)}))
        last_seq = service.post_events(
            [{"op": "delete", "id": basket_id} for basket_id in ("rare-0", "all-0")]
        )["seq"]
        for items, events, seq, rules in subscribers:
            for event, _, update in islice(events, last_seq - seq):
                assert event == "update"
                apply_message(rules, update)
                removed_count += len(update["removed"])
            expected = get_json(service, "/v1/rules", limit=10_000, item=items)["rules"]
            assert rules == {rule["id"]: rule for rule in expected}
        assert removed_count > 100
