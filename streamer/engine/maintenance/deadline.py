"""The time limit of an incremental update, after which the planner re-mines instead."""

import math
from collections.abc import Callable

from streamer.engine.runtime.jit import get_time_excluding_jit

type Clock = Callable[[], float]
"""Returns monotonic time in seconds."""

_MIN_CHUNK_SIZE = 2**14
_CHUNK_SIZE_PER_SECOND = 500_000  # A chunk then takes roughly a tenth of the timeout.
# Multiples of the timeout: the shortest measurement to extrapolate, and the longest projection.
_MIN_SAMPLE_RATIO, _MAX_PROJECTION_RATIO = 0.05, 3


class DeadlineExceededError(Exception):
    """An incremental update did not finish within its timeout."""


class Deadline:
    """Kernels cannot be interrupted, so callers check the deadline every `chunk_size` values."""

    def __init__(self, timeout: float = math.inf, clock: Clock = get_time_excluding_jit) -> None:
        self.clock, self._timeout, self._start_time = clock, timeout, clock()
        self.chunk_size = int(min(max(timeout * _CHUNK_SIZE_PER_SECOND, _MIN_CHUNK_SIZE), 2**31))

    def raise_if_expired(self, fraction: float = 1) -> None:
        """Raise DeadlineExceededError if more than `fraction` of the timeout has elapsed."""
        if self.clock() - self._start_time > fraction * self._timeout:
            raise DeadlineExceededError

    def raise_if_unreachable(self, start_time: float, done_count: int, pending_count: int) -> None:
        """Also raise if `pending_count` steps would far exceed the timeout at the rate so far."""
        self.raise_if_expired()
        elapsed = self.clock() - start_time
        is_measured = done_count > 0 and elapsed > _MIN_SAMPLE_RATIO * self._timeout
        if (
            is_measured
            and elapsed / done_count * pending_count > _MAX_PROJECTION_RATIO * self._timeout
        ):
            raise DeadlineExceededError
