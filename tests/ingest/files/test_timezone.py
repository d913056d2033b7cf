"""Naive times are resolved in `timezone`, or stay naive if it is unset."""

import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from streamer.ingest.files.reader import read_events
from streamer.model.timestamps import to_datetime, to_microseconds
from streamer.settings.file_settings import FileSettings
from tests.support.file_fixtures import invoke_cli

PARIS = ZoneInfo("Europe/Paris")
COLUMNS = {"basket": "order", "item": "sku", "time": "placed"}


def read_utc_times(path, reader_zone, service_zone, **settings):
    """Return each event's id and the UTC time that a service in `service_zone` gives it."""
    [events] = read_events(
        [path], FileSettings(**settings), default_zone=reader_zone
    ).iterate_batches(99)
    return [
        (event.id, f"{to_datetime(to_microseconds(event.time, service_zone)):%F %R}")
        for event in events
    ]


@pytest.fixture(params=["set on the reader", "set on the service"])
def zones(request):
    """The reader's and the service's zone, such that naive times are in Paris."""
    return (
        (PARIS, ZoneInfo("Asia/Tokyo")) if request.param == "set on the reader" else (None, PARIS)
    )


@pytest.mark.parametrize(
    ("text", "time_format", "expected"),
    [
        ("2026-01-10 12:00", None, "2026-01-10 11:00"),
        ("2026-07-10T12:00:00", None, "2026-07-10 10:00"),
        ("20260710", None, "2026-07-09 22:00"),
        ("1960-01-10 12:00", None, "1960-01-10 11:00"),
        ("2026-07-10T12:00:00Z", None, "2026-07-10 12:00"),
        ("2026-07-10 12:00:00 UTC", None, "2026-07-10 12:00"),
        ("2026-07-10T12:00:00-04:00", None, "2026-07-10 16:00"),
        ("1767312000", None, "2026-01-02 00:00"),
        ("10/07/2026 12:00", "%d/%m/%Y %H:%M", "2026-07-10 10:00"),
        ("29/03/2026 02:30", "%d/%m/%Y %H:%M", "2026-03-29 01:30"),  # Skipped by daylight saving.
        ("25/10/2026 02:30", "%d/%m/%Y %H:%M", "2026-10-25 00:30"),  # Repeated by it.
        ("10/07/2026 12:00 -0400", "%d/%m/%Y %H:%M %z", "2026-07-10 16:00"),
        ("10/07/2026 12:00 UTC", "%d/%m/%Y %H:%M UTC", "2026-07-10 12:00"),
        ("1767312000", "%s", "2026-01-02 00:00"),
    ],
)
def test_table_time_uses_timezone_only_if_naive(write_file, zones, text, time_format, expected):
    path = write_file(f"order,sku,placed\n1,tea,{text}\n1,jam,\n")
    assert read_utc_times(path, *zones, **COLUMNS, time_format=time_format) == [("1", expected)]


@pytest.mark.parametrize(
    ("column_zone", "expected"), [(None, "2026-07-10 10:00"), (UTC, "2026-07-10 12:00")]
)
def test_parquet_time_uses_timezone_only_if_naive(tmp_path, zones, column_zone, expected):
    order_time = datetime(2026, 7, 10, 12, tzinfo=column_zone)
    path = tmp_path / "lines.parquet"
    pl.DataFrame({"order": ["1"], "sku": ["tea"], "placed": [order_time]}).write_parquet(path)
    assert read_utc_times(path, *zones, **COLUMNS) == [("1", expected)]


def test_event_file_time_uses_timezone_only_if_naive(write_file, zones):
    path = write_file(
        '{"id": 1, "items": [], "time": "2026-07-10T12:00"}\n'
        '{"id": 2, "items": [], "time": "2026-07-10T12:00Z"}\n'
    )
    assert read_utc_times(path, *zones) == [(1, "2026-07-10 10:00"), (2, "2026-07-10 12:00")]


def test_orders_with_naive_and_zoned_times_sort_by_resolved_time(write_file):
    path = write_file("order,sku,placed\nzoned,tea,2026-07-10T11:00Z\nnaive,tea,2026-07-10T12:00\n")
    assert read_utc_times(path, PARIS, UTC, **COLUMNS) == [
        ("naive", "2026-07-10 10:00"),
        ("zoned", "2026-07-10 11:00"),
    ]


@pytest.mark.parametrize(
    ("flags", "expected_hour"), [((), 12), (("--timezone", "Europe/Paris"), 10)]
)
def test_replay_resolves_naive_times_in_timezone(write_file, flags, expected_hour):
    path = write_file("order,sku,placed\n1,tea,2026-07-10 12:00\n")
    column_flags = [f"--{name}={column}" for name, column in COLUMNS.items()]
    event = json.loads(invoke_cli("replay", path, *column_flags, *flags, "--show", "events").stdout)
    expected = datetime(2026, 7, 10, expected_hour, tzinfo=UTC)
    assert datetime.fromisoformat(event["time"]) == expected
