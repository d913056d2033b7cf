"""The retry policy of the HTTP and Kafka clients."""

import logging
import random
import time
from collections.abc import Iterator
from math import inf
from threading import Event

from tenacity import AttemptManager, RetryCallState, Retrying, retry_if_exception, wait_exponential

from streamer.client.http_client import RetryableError
from streamer.errors import StreamerError
from streamer.kafka.errors import KafkaUnavailableError

log = logging.getLogger(__name__)

# Long enough for a starting service to listen, and short enough to report a wrong URL early.
_FIRST_RESPONSE_TIMEOUT_SECONDS = 5
_BACKOFF = wait_exponential(multiplier=0.1, max=3)


class RetryPolicy:
    """Exponential backoff from 0.1 s to 3 s, with jitter so that clients do not retry together.

    Use as `for attempt in policy: with attempt: ...`. The loop ends when the block completes or
    `stop_event` is set. It raises StreamerError once an outage has lasted `timeout_seconds`.
    """

    def __init__(self, timeout_seconds: float = inf, stop_event: Event | None = None) -> None:
        self._timeout_seconds = timeout_seconds
        self._stop_event = stop_event or Event()
        self._has_connected = False
        self._outage_start_time = 0.0
        self.last_error: str | None = None

    def __iter__(self) -> Iterator[AttemptManager]:
        for attempt in Retrying(
            retry=retry_if_exception(self._is_retryable),
            wait=self._get_delay_seconds,
            sleep=self._sleep,
        ):
            if self._stop_event.is_set():
                return
            self._retry_state = attempt.retry_state
            yield attempt

    def record_success(self) -> None:
        """End the outage, if any: a later failure restarts the backoff and the timeout."""
        if self.last_error:
            log.info("reconnected")
        self._has_connected, self.last_error = True, None
        self._retry_state.attempt_number = 1

    def _is_retryable(self, error: BaseException) -> bool:
        # The Kafka client has its own bootstrap timeout, so its first failure is final.
        return isinstance(error, RetryableError) or (
            isinstance(error, KafkaUnavailableError) and self._has_connected
        )

    def _get_delay_seconds(self, state: RetryCallState) -> float:
        """Record the failure in `state` and return the delay, or raise if the timeout expired."""
        if self._stop_event.is_set():  # The failure was caused by stopping, not by an outage.
            return 0
        error = state.outcome.exception() if state.outcome else None
        min_delay_seconds = 0.0
        if isinstance(error, RetryableError):
            self._has_connected |= error.has_response
            min_delay_seconds = error.retry_after_seconds
        if state.attempt_number == 1:
            self._outage_start_time = time.monotonic()
        timeout_seconds = self._timeout_seconds
        if not self._has_connected:
            timeout_seconds = min(timeout_seconds, _FIRST_RESPONSE_TIMEOUT_SECONDS)
        remaining_seconds = self._outage_start_time + timeout_seconds - time.monotonic()
        if remaining_seconds <= 0:
            raise StreamerError(f"{error} (retries timed out after {timeout_seconds:g} s)")
        if self.last_error is None:
            log.warning("%s (retrying)", error)
        self.last_error = str(error)
        delay_seconds = _BACKOFF(state) * random.uniform(0.5, 1)
        return max(min(delay_seconds, remaining_seconds), min_delay_seconds)

    def _sleep(self, seconds: float) -> None:
        self._stop_event.wait(seconds)
