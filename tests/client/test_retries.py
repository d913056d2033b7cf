from threading import Event
from types import SimpleNamespace

import pytest

from streamer import StreamerError
from streamer.client import retries
from streamer.client.http_client import RetryableError
from streamer.client.retries import RetryPolicy
from streamer.kafka.errors import KafkaUnavailableError


@pytest.fixture
def delays(monkeypatch):
    """The delays slept so far, without jitter. Their sum is the policy's clock."""
    delays = []
    monkeypatch.setattr(RetryPolicy, "_sleep", lambda self, seconds: delays.append(seconds))
    monkeypatch.setattr(retries, "time", SimpleNamespace(monotonic=lambda: sum(delays)))
    monkeypatch.setattr(retries, "random", SimpleNamespace(uniform=max))
    return delays


def run_attempts(policy, errors, success_index=None):
    """Raise each of `errors` in one attempt; attempt `success_index` first records a success."""
    for index, attempt in enumerate(policy):
        with attempt:
            if index == success_index:
                policy.record_success()
            if index < len(errors):
                raise errors[index]


def test_retry_policy_after_success_restarts_backoff_and_timeout(delays):
    run_attempts(RetryPolicy(10), [RetryableError("busy", has_response=True)] * 14, success_index=7)
    assert delays == pytest.approx([0.1, 0.2, 0.4, 0.8, 1.6, 3, 3] * 2)


@pytest.mark.parametrize(("has_response", "expected_seconds"), [(False, 5), (True, 60)])
def test_retry_policy_during_long_outage_times_out(delays, has_response, expected_seconds):
    with pytest.raises(StreamerError, match=f"down .*after {expected_seconds} s"):
        run_attempts(RetryPolicy(60), [RetryableError("down", has_response=has_response)] * 99)
    assert sum(delays) == pytest.approx(expected_seconds)


def test_retry_policy_with_kafka_error_retries_only_after_a_success(delays):
    errors = [KafkaUnavailableError("down")] * 3
    with pytest.raises(KafkaUnavailableError):
        run_attempts(RetryPolicy(), errors)
    assert delays == []
    run_attempts(RetryPolicy(), errors, success_index=0)
    assert len(delays) == 3


def test_retry_policy_when_stopped_ends_without_error():
    stop_event = Event()
    policy = RetryPolicy(0, stop_event)
    for attempt in policy:
        assert not stop_event.is_set()
        with attempt:
            stop_event.set()
            raise RetryableError("interrupted")
    assert policy.last_error is None
