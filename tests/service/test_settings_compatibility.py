import json

import pytest

from streamer.errors import StreamerError
from tests.support.stepped_service import (
    StubSource,
    get_baskets,
    make_orders,
    open_service,
    read_state_files,
)


@pytest.fixture
def populated_directory(state_directory):
    """A state with a 30-day window and 50 baskets: 10 on each of 5 consecutive days."""
    with open_service(state_directory, window="30d", input_config={"input": "events"}) as service:
        for day in range(5):
            service.post_events(make_orders(10, start=10 * day, time=f"2027-01-0{day + 1}"))
    return state_directory


@pytest.mark.parametrize(
    ("window", "input_format", "expected_message"),
    [
        ("30", "events", "window from 30d to 30 would drop 20 of the 50 stored baskets"),
        ("3d", "events", "window from 30d to 3d would drop 20 of the 50 stored baskets"),
        ("90", "events", "would make the 50 stored baskets expire by count"),
        ("30d", "debezium", "input from events to debezium would change the meaning of the 50"),
    ],
)
def test_start_with_incompatible_settings_is_rejected_and_modifies_no_file(
    populated_directory, window, input_format, expected_message
):
    original_files = read_state_files(populated_directory)
    expect_rejection = pytest.raises(StreamerError, match=f"{expected_message}.*--confirm-change")
    with (
        expect_rejection,
        open_service(populated_directory, window=window, input_config={"input": input_format}),
    ):
        pass
    assert read_state_files(populated_directory) == original_files


def test_confirmed_change_publishes_update_and_needs_no_second_confirmation(populated_directory):
    with open_service(populated_directory, window="30", confirmed=True) as service:
        [update] = service.update_buffer.get_updates_since(service.committed_view.generation, 5)
        assert json.loads(update.body)["baskets"] == 30
    with open_service(populated_directory, window="30") as service:
        assert get_baskets(service).keys() == {f"o-{index}" for index in range(20, 50)}
        assert service.committed_view.seq == 6


def test_wider_window_does_not_restore_dropped_baskets(populated_directory):
    with open_service(populated_directory, window="3d", confirmed=True):
        pass
    with open_service(populated_directory, window="60d") as service:
        assert len(get_baskets(service)) == 30


def test_threshold_change_needs_no_confirmation_and_publishes_update(populated_directory):
    with open_service(
        populated_directory, window="60d", min_count=51, input_config={"input": "events"}
    ) as service:
        [update] = service.update_buffer.get_updates_since(service.committed_view.generation, 5)
    assert len(json.loads(update.body)["removed"]) == 2


def test_ignored_baskets_are_counted_after_limit_is_removed(state_directory):
    with open_service(state_directory, ignore_baskets_over=2) as service:
        service.post_events(make_orders(5) + make_orders(3, "pqr", start=5))
        assert (service.get_status()["baskets"], service.get_status()["held"]) == (5, 8)
    with open_service(state_directory) as service:
        assert service.get_status()["baskets"] == 8


def test_empty_state_accepts_any_settings(state_directory):
    with open_service(state_directory, window="30d", input_config={"input": "events"}):
        pass
    with open_service(state_directory, window="30", input_config={"input": "debezium"}) as service:
        assert service.problem is None


def test_start_without_kafka_after_kafka_needs_confirmation(state_directory):
    with open_service(state_directory, source=StubSource(), max_outbox=1) as service:
        service.post_events(make_orders(5))
    with pytest.raises(StreamerError, match="without --kafka"), open_service(state_directory):
        pass
    with open_service(state_directory, max_outbox=1, confirmed=True) as service:
        assert service.post_events(make_orders(1, start=5)).accepted == 1
