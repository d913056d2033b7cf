"""The watermark, the wall clock and time zones, through `Miner`."""

import random
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import msgspec
import pytest

from streamer import InvalidSetting, Miner
from streamer.model import timestamps
from streamer.model.events import Event, EventBatch
from streamer.model.format_v1 import MinerCheckpoint
from streamer.model.timestamps import NO_TIME
from tests.support import oracle

NOW = 1_800_000_000
MINUTE, DAY = 60, 86_400
YEAR_2072 = 3_220_000_000


def make_pair_inserts(prefix, count, time=None):
    return [{"id": f"{prefix}-{n}", "items": ["p", "q"], "time": time} for n in range(count)]


def make_batch(events):
    """Return `events` as a batch in which `timestamp` is the record timestamp."""
    batch = EventBatch.from_events(msgspec.convert(events, list[Event]))
    arrival_times = [
        event["timestamp"] * 10**6 if "timestamp" in event else NO_TIME for event in events
    ]
    return replace(batch, arrival_times=arrival_times)


def restart_miner(miner, now, checkpoint=None, **changes):
    restarted = Miner(miner.settings.with_changes(changes))
    restarted._engine.restore_state(
        [miner.view().get_live_baskets()],
        checkpoint or miner._engine.committed.checkpoint,
        b"",
        now,
    )
    return restarted


def get_basket_times(miner):
    window = miner.view().get_live_baskets()
    return dict(zip(map(str, window.ids), (window.times / 10**6).tolist(), strict=True))


def test_apply_future_dated_basket_keeps_current_baskets():
    miner = Miner(window="30m")
    miner.apply(make_pair_inserts("current", 1000, NOW), now=NOW)
    miner.apply(make_pair_inserts("future", 1, NOW + 59 * MINUTE), now=NOW)
    assert len(miner) == 1001
    miner = restart_miner(miner, NOW + 1)
    miner.apply(make_pair_inserts("later", 1, NOW + 2), delete=["future-0"], now=NOW + 2)
    assert len(miner) == 1001


@pytest.mark.parametrize(("deleted_ids", "expected_count"), [(["future-0"], 10), ([], 11)])
def test_restore_with_new_time_window_ignores_far_future_basket(deleted_ids, expected_count):
    miner = Miner()
    miner.apply(
        make_pair_inserts("current", 10, NOW) + make_pair_inserts("future", 1, YEAR_2072), now=NOW
    )
    miner.apply(delete=deleted_ids, now=NOW)
    assert len(restart_miner(miner, NOW + 5, window="30d")) == expected_count
    assert miner.configure(window="30d", now=NOW + 5).baskets == expected_count


def test_apply_backfill_into_emptied_window_is_kept():
    miner = Miner(window="30d")
    miner.apply(insert={"trial": ["p"]}, now=NOW)
    miner.apply(delete=["trial"], now=NOW)
    update = miner.apply(make_pair_inserts("old", 50, NOW - 90 * DAY), now=NOW)
    assert (update.baskets, update.skipped.expired) == (50, 0)


def test_apply_untimed_baskets_after_timed_event_keep_expiring():
    miner = Miner(window="2s")
    miner.apply(make_pair_inserts("first", 3), now=NOW)
    miner.apply(make_pair_inserts("timed", 1, NOW), now=NOW)
    miner.apply(make_pair_inserts("second", 2), now=NOW + 3)
    assert get_basket_times(miner) == {"second-0": NOW + 3, "second-1": NOW + 3}


def test_apply_untimed_basket_during_backfill_is_dated_from_watermark():
    miner = Miner(window="30d")
    miner.apply(make_pair_inserts("old", 1, NOW - 90 * DAY), now=NOW)
    miner.apply(make_pair_inserts("untimed", 1), now=NOW + 7)
    assert get_basket_times(miner) == {"old-0": NOW - 90 * DAY, "untimed-0": NOW - 90 * DAY + 7}


@pytest.mark.parametrize(("clock", "expected_count"), [("event", 5), ("wall", 0)])
def test_apply_without_events_expires_only_under_wall_clock(clock, expected_count):
    miner = Miner(window="15m", clock=clock)
    miner.apply(make_pair_inserts("order", 5), now=NOW)
    assert not miner._engine.is_expiry_due(NOW + 15 * MINUTE - 1)
    assert miner._engine.is_expiry_due(NOW + 15 * MINUTE) == (clock == "wall")
    assert miner.apply(now=NOW + 15 * MINUTE).baskets == expected_count


@pytest.mark.parametrize(
    ("has_event_time", "expected_ids"),
    [(1, {"old-0", "new-0"}), (0, {"new-0"})],
    ids=["timed", "untimed"],
)
def test_restore_release_0_1_checkpoint_derives_watermark(has_event_time, expected_ids):
    miner = Miner(window="1d")
    miner.apply(make_pair_inserts("old", 1, NOW - 2 * DAY), now=NOW)
    old_checkpoint = MinerCheckpoint(
        next_serial=1, watermark_us=YEAR_2072 * 10**6, has_event_time=has_event_time
    )
    miner = restart_miner(miner, NOW, old_checkpoint)
    assert miner._engine.get_watermark().time_us == (NOW - 2 * DAY) * 10**6
    miner.apply(make_pair_inserts("new", 1), now=NOW)
    assert get_basket_times(miner).keys() == expected_ids


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        ("2026-07-01T09:00:00", "2026-07-01T07:00:00"),
        ("2026-01-01 09:00", "2026-01-01T08:00:00"),
        (datetime(2026, 7, 1, 9), "2026-07-01T07:00:00"),
        (date(2026, 7, 1), "2026-06-30T22:00:00"),
        ("2026-07-01T09:00:00Z", "2026-07-01T09:00:00"),
        ("2026-07-01T09:00:00-04:00", "2026-07-01T13:00:00"),
        (1_782_896_400, "2026-07-01T09:00:00"),
    ],
)
def test_timezone_applies_only_to_times_without_zone(time, expected):
    miner = Miner(timezone="Europe/Paris")
    miner.apply(make_pair_inserts("order", 1, time))
    assert miner.view().get_time_range()[0] == datetime.fromisoformat(expected).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("wall_time", "expected"), [("00:11", "00:10"), ("01:11", "01:10"), ("09:00", "00:10")]
)
def test_timezone_repeated_local_time_is_second_occurrence_only_when_live(
    monkeypatch, wall_time, expected
):
    wall_seconds = datetime.fromisoformat(f"2026-10-25T{wall_time}Z").timestamp()
    monkeypatch.setattr(timestamps, "get_wall_time", lambda: wall_seconds)
    miner = Miner(timezone="Europe/Paris")
    miner.apply(make_pair_inserts("order", 1, "2026-10-25T02:10"))
    assert miner.view().get_time_range()[0] == datetime.fromisoformat(f"2026-10-25T{expected}Z")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"clock": "wall"}, "needs a time window"),
        ({"clock": "wall", "window": 100}, "window is 100"),
        *(({"timezone": name}, "IANA") for name in ("Mars/Base", "Europe", "../x", "+02:00")),
    ],
)
def test_settings_unusable_clock_or_timezone_rejected(settings, message):
    with pytest.raises(InvalidSetting, match=message):
        Miner(**settings)


def make_skewed_event(rng, now):
    event = {"op": rng.choice(["insert", "insert", "add", "delete"]), "id": rng.randrange(8)}
    event["items"] = rng.sample("pqr", 2)
    if rng.random() < 0.6:
        event["time"] = now + rng.choice([-500, -40, -10, 0, 0, 10, 3000])
    if rng.random() < 0.6:
        event["timestamp"] = now + rng.choice([-200, -5, 0, 50])
    return event


@pytest.mark.parametrize("clock", ["event", "wall"])
@pytest.mark.parametrize("seed", range(25))
def test_window_with_skewed_clocks_and_restarts_equals_oracle(seed, clock):
    rng, now = random.Random(seed), NOW
    miner = Miner(window="30s", clock=clock)
    expected = oracle.Window(timedelta(seconds=30), clock)
    for _ in range(40):
        now += rng.choice([0, 1, 10, 45])
        if rng.random() < 0.2:
            window = timedelta(seconds=rng.choice([30, 30, 100]))
            miner = restart_miner(miner, now, window=window)
            expected.change_window(window, now)
        events = [make_skewed_event(rng, now) for _ in range(rng.choice([0, 1, 3, 12]))]
        update = miner.apply(make_batch(events), now=now)
        expected.apply(events, now)
        assert get_basket_times(miner) == {key: expected.times[key] for key in expected.baskets}
        assert {str(events[i]["id"]) for i in update.late_event_indexes} == expected.late_ids


@pytest.mark.parametrize("seed", range(10))
def test_window_from_backlog_equals_window_read_live(seed):
    rng = random.Random(seed)
    arrival_times = sorted(NOW + rng.randrange(600) for _ in range(200))
    events = [make_skewed_event(rng, time) | {"timestamp": time} for time in arrival_times]
    live, backlog = Miner(window="30s"), Miner(window="30s")
    for event in events:
        live.apply(make_batch([event]), now=event["timestamp"])
    backlog.apply(make_batch(events), now=NOW + DAY)
    assert get_basket_times(backlog) == get_basket_times(live)
    assert backlog._engine.committed.checkpoint == live._engine.committed.checkpoint
