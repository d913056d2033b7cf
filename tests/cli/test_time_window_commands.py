"""`feed` and `status` against a service with a time window and a `timezone`."""

import re

import pytest

from tests.support.processes import ServiceProcess, run_streamer

SERVICE_FLAGS = ("--window", "30d", "--timezone", "Europe/Paris")
FEED_ARGUMENTS = ("feed", "-", "--basket", "order", "--item", "sku", "--time", "placed")
EXPORT = "order,sku,placed\n1,tea,2026-07-10 12:00\n"


@pytest.fixture
def service(tmp_path):
    with ServiceProcess(tmp_path / "state", *SERVICE_FLAGS) as process:
        yield process


@pytest.mark.parametrize(
    ("flags", "expected_watermark"),
    [
        ((), "2026-07-10 10:00:00"),
        (("--timezone", "Asia/Tokyo"), "2026-07-10 03:00:00"),
    ],
)
def test_status_after_feed_of_naive_time_shows_watermark(service, flags, expected_watermark):
    assert "watermark" not in run_streamer("status", "--url", service.url).stdout
    run_streamer(*FEED_ARGUMENTS, *flags, "--url", service.url, input=EXPORT, check=True)
    assert re.search(
        rf"^watermark  {expected_watermark} UTC, \d+ days, [\d:]+ behind the wall clock$",
        run_streamer("status", "--url", service.url).stdout,
        re.MULTILINE,
    )


def test_feed_over_kafka_with_naive_time_uses_service_timezone(topics, start_service):
    service = start_service(*SERVICE_FLAGS)
    run_streamer(*FEED_ARGUMENTS, *topics.flags, input=EXPORT, check=True)
    assert topics.wait_until_caught_up(service)["watermark"] == "2026-07-10T10:00:00+00:00"


def test_feed_of_old_orders_reports_expired_total(service):
    result = run_streamer(*FEED_ARGUMENTS, "--url", service.url, input=EXPORT, check=True)
    assert "expired" not in result.stderr
    old_export = "order,sku,placed\n" + "".join(
        f"old-{index},tea,2026-01-01\n" for index in range(3)
    )
    result = run_streamer(
        *FEED_ARGUMENTS, "--url", service.url, "--batch-size", 2, input=old_export
    )
    assert "3 baskets expired on arrival" in result.stderr


def test_feed_with_unknown_timezone_sends_nothing(service):
    result = run_streamer(
        *FEED_ARGUMENTS, "--timezone", "Paris", "--url", service.url, input=EXPORT
    )
    assert result.returncode == 1
    assert "IANA time zone name" in result.stderr
    assert service.get_status()["events"] == 0
