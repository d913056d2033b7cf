"""Debezium's materialized rows follow the same watermark as the window."""

import random
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from tests.support import oracle
from tests.support.adapter_pipeline import AdapterPipeline
from tests.support.debezium_records import DEBEZIUM_SETTINGS, make_change, make_upsert

NOW = 1_800_000_000


def test_future_dated_order_keeps_rows_of_current_orders():
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS | {"time": "at"}, window="30m")
    pipeline.send_records(
        make_upsert(1, 8, "p", at=NOW), make_upsert(2, 9, "p", at=NOW + 59 * 60), now=NOW
    )
    pipeline.restart()
    pipeline.send_records(make_upsert(3, 7, "p", at=NOW), now=NOW)
    assert pipeline.baskets.keys() == pipeline.source_state.keys() == {"7", "8", "9"}
    pipeline.send_records(make_change("d", 1), now=NOW)
    assert pipeline.baskets.keys() == {"7", "9"}


@pytest.mark.parametrize(
    ("time", "expected_hour"),
    [
        (1_767_258_000_000_000, 0),  # TIMESTAMP 2026-01-01 09:00, as a MicroTimestamp
        (1_767_258_000_000, 0),
        ("2026-01-01T09:00:00", 0),
        ("2026-01-01T09:00:00Z", 9),
        (1_767_258_000, 9),
        (20_455, 15),  # DATE 2026-01-02
    ],
)
def test_timezone_applies_to_columns_without_zone(time, expected_hour):
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS | {"time": "at"}, timezone="Asia/Tokyo")
    pipeline.send_records(make_upsert(1, 9, "p", at=time))
    expected = datetime(2026, 1, 1, expected_hour, tzinfo=UTC)
    assert pipeline.engine.get_view().get_time_range()[0] == expected


@pytest.mark.parametrize("clock", ["event", "wall"])
@pytest.mark.parametrize("seed", range(15))
def test_orders_with_skewed_times_equal_oracle(seed, clock):
    rng, now = random.Random(seed), NOW
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS | {"time": "at"}, window="30s", clock=clock)
    expected = oracle.Window(timedelta(seconds=30), clock)
    order_count = 0
    for _ in range(40):
        now += rng.choice([0, 5, 40])
        records, events = [], []
        for _ in range(rng.choice([1, 2, 8])):
            timestamp = now + rng.choice([-100, -3, 0, 20])
            if rng.random() < 0.5:
                order_count += 1
                time = rng.choice([None, now - 400, now - 20, now, now + 3000])
                row_change = make_upsert(order_count, order_count, "p", at=time)
                events.append({"id": order_count, "items": ["p"], "time": time})
            else:
                order_id = order_count - rng.randrange(4)
                row_change = make_change("d", order_id)
                events.append({"op": "delete", "id": order_id})
            events[-1]["timestamp"] = timestamp
            records.append(replace(row_change, timestamp_ms=timestamp * 1000))
        assert pipeline.send_records(*records, now=now) == {}
        expected.apply(events, now)
        assert pipeline.baskets == expected.baskets
        assert pipeline.source_state.keys() == expected.baskets.keys()
        if rng.random() < 0.2:
            pipeline.restart()
