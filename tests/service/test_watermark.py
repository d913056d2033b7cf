"""Time windows in the service: receipts, status, metrics, the wall clock and restarts."""

import json

import pytest

from streamer.errors import InvalidSetting, StreamerError
from tests.support.stepped_service import (
    SteppedService,
    get_baskets,
    make_batch,
    make_orders,
    open_service,
)

NOW = SteppedService.now


def test_receipt_counts_own_expired_baskets_only(state_directory):
    with open_service(state_directory, window="1h") as service:
        late_orders = make_orders(3, start=10, time=NOW - 7200)
        requests = [
            make_orders(2, time=NOW),
            late_orders + late_orders,
            make_orders(1, start=20, time=NOW),
        ]
        futures = [
            service.submit_events(make_batch(events), 1, f"key {index}")
            for index, events in enumerate(requests)
        ]
        service.process_next_batch(wait=False)
        assert [future.result(0).expired for future in futures] == [0, 3, 0]
        assert service.post_events(requests[1], "key 1").expired == 3


def test_status_and_metrics_of_idle_stream_show_watermark_age(state_directory):
    with open_service(state_directory, window="15m") as service:
        get_metric = service.registry.get_sample_value
        assert service.get_status()["watermark"] is None
        assert get_metric("streamer_watermark_age_seconds") is None
        service.post_events(make_orders(5))
        service.now += 3600
        service.process_next_batch(wait=False)
        status = service.get_status()
        assert (status["baskets"], status["watermark"]) == (5, "2027-01-15T08:00:00+00:00")
        assert status["watermark_age_seconds"] == 3600
        assert get_metric("streamer_watermark_age_seconds") == 3600
        assert get_metric("streamer_watermark_timestamp_seconds") == NOW


def test_wall_clock_on_idle_stream_publishes_expiry_once(state_directory):
    with open_service(state_directory, window="15s", clock="wall") as service:
        service.post_events(make_orders(5))
        service.advance_clock(14)
        assert len(get_baskets(service)) == 5
        service.advance_clock(10)
        [update] = service.update_buffer.get_updates_since(service.committed_view.generation, 1)
        assert len(json.loads(update.body)["removed"]) == 2
        assert get_baskets(service) == {}


def test_wall_clock_restart_after_downtime_needs_no_confirmation(state_directory, monkeypatch):
    with open_service(state_directory, window="15m", clock="wall") as service:
        service.post_events(make_orders(5) + make_orders(2, start=5, time=NOW + 1800))
    monkeypatch.setattr(SteppedService, "now", NOW + 1800)
    with open_service(state_directory, window="15m", clock="wall") as service:
        assert get_baskets(service).keys() == {"o-5", "o-6"}


def test_change_to_wall_clock_that_drops_baskets_needs_confirmation(state_directory):
    with open_service(state_directory, window="15m") as service:
        service.post_events(make_orders(5, time=NOW - 3600))
    message = "clock from event to wall would drop 5 of the 5"
    with (
        pytest.raises(StreamerError, match=message),
        open_service(state_directory, window="15m", clock="wall"),
    ):
        pass


def test_restart_with_time_window_after_far_future_basket_keeps_baskets(state_directory):
    with open_service(state_directory) as service:
        service.post_events(make_orders(5) + make_orders(1, start=5, time="2072-01-01"))
        service.post_events([{"op": "delete", "id": "o-5"}])
    with open_service(state_directory, window="30d") as service:
        service.post_events(make_orders(1, start=6, time=NOW))
        assert len(get_baskets(service)) == 6


def test_configure_job_with_invalid_setting_leaves_service_running(state_directory):
    with open_service(state_directory) as service:
        service.post_events(make_orders(5, ["not:x", "p"]))
        settings = service.settings
        future = service.submit_job(
            lambda context: context.apply_settings(settings.with_changes({"absent": ["x"]}))
        )
        service.process_next_batch(wait=False)
        assert isinstance(future.exception(0), InvalidSetting)
        assert service.settings == settings
        assert service.post_events(make_orders(1, start=5)).seq == 2
