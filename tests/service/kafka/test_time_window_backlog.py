"""A time window over a backlog takes arrival times from the records, not from the wall clock."""

import json
import time

import pytest

from tests.support.topics import get_expected_rules, make_baskets

DEBEZIUM_FLAGS = ("--input", "debezium", "--basket", "id", "--item", "sku", "--time", "time")


def encode_order(input_kind, order_id, event_time):
    """Return the (key, value) records of an order with the items p and q."""
    if input_kind == "events":
        return [(None, {"id": order_id, "items": ["p", "q"], "time": event_time})]
    rows = [{"id": order_id, "sku": sku, "time": event_time} for sku in "pq"]
    return [(f"{order_id}{row['sku']}".encode(), {"op": "c", "after": row}) for row in rows]


@pytest.mark.parametrize("input_kind", ["events", "debezium"])
def test_service_day_old_backlog_with_skewed_and_untimed_orders_keeps_last_window(
    topics, start_service, input_kind
):
    topics.create_topic(partitions=3)
    start_time = int(time.time()) - 86_400
    with topics.open_producer() as producer:
        for minute in range(100):
            timestamp = start_time + 60 * minute
            event_time = {95: timestamp + 3500, 98: None}.get(minute, timestamp)
            for key, value in encode_order(input_kind, minute, event_time):
                payload = json.dumps(value).encode()
                producer.send(topics.events_topic, payload, key, None, minute % 3, timestamp * 1000)
    service = start_service("--window", "30m", *DEBEZIUM_FLAGS * (input_kind == "debezium"))
    assert topics.read_published_rules(service) == get_expected_rules(make_baskets(0, 30, "pq"))
    assert service.get_status()["watermark_age_seconds"] > 86_400 - 6000
