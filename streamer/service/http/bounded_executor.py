"""Runs blocking functions off the event loop, with a bounded wait queue."""

from collections.abc import Callable

import anyio.to_thread
from starlette.exceptions import HTTPException


def make_busy_error(reason: str) -> HTTPException:
    return HTTPException(429, f"{reason}; retry later", {"Retry-After": "1"})


class BoundedExecutor:
    """Threads for one kind of work, so that a slow kind cannot block a fast one."""

    def __init__(self, thread_count: int, max_waiting: int | None = None) -> None:
        self._limiter = anyio.CapacityLimiter(thread_count)
        self._capacity = None if max_waiting is None else thread_count + max_waiting
        self._call_count = 0

    async def run[*Arguments, Result](
        self, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        if self._call_count == self._capacity:
            raise make_busy_error(f"the request queue is full ({self._capacity} pending)")
        self._call_count += 1
        try:
            return await anyio.to_thread.run_sync(function, *arguments, limiter=self._limiter)
        finally:
            self._call_count -= 1
