"""The writer thread's bounded input queue. The queued requests form the next batch."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from streamer.model.events import DELETE, DELETE_OWNER, EventBatch
from streamer.model.format_v1 import Receipt
from streamer.service.errors import OverloadedError, ServiceUnavailableError
from streamer.service.source_protocol import BatchContext

_REQUEST_OVERHEAD_BYTES = 1024  # Memory of a queued request, excluding its body.


def _create_future() -> Future[Any]:
    """Return a running future, which a client's disconnect cannot cancel."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


@dataclass(frozen=True, slots=True)
class WriteRequest:
    """Events that are applied atomically. `key` and `digest` identify a retry."""

    batch: EventBatch
    size_bytes: int
    key: bytes | None
    digest: bytes
    future: Future[Receipt] = field(default_factory=_create_future)

    def get_deleted_ids(self) -> list[str]:
        ops, ids = self.batch.ops, self.batch.ids
        if DELETE not in ops:
            return []
        return [str(id) for op, id in zip(ops, ids, strict=True) if op == DELETE]

    def get_deleted_owners(self) -> list[str]:
        ops, owners = self.batch.ops, self.batch.owners
        if DELETE_OWNER not in ops:
            return []
        return [str(owner) for op, owner in zip(ops, owners, strict=True) if op == DELETE_OWNER]


@dataclass(frozen=True, slots=True)
class WriterJob:
    """A function that gets its own commit. Not bounded: a sender keeps only one in flight."""

    run: Callable[[BatchContext], Any]
    future: Future[Any] = field(default_factory=_create_future)


class WriteQueue:
    """`problem` is the reason why `put` currently rejects items, or None."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._condition = threading.Condition()
        self._items: deque[WriteRequest | WriterJob] = deque()
        self._size_bytes = 0
        self.event_count = 0
        self.is_closed = False
        self.problem: str | None = "the service is starting"

    def put(self, item: WriteRequest | WriterJob) -> None:
        with self._condition:
            if self.problem:
                raise ServiceUnavailableError(self.problem)
            if isinstance(item, WriteRequest):
                if self._size_bytes and self._size_bytes + item.size_bytes > self._max_bytes:
                    raise OverloadedError("requests waiting to be applied exceed max_queued")
                self._size_bytes += item.size_bytes + _REQUEST_OVERHEAD_BYTES
                self.event_count += len(item.batch)
            self._items.append(item)
            self._condition.notify()

    def take_batch(self, timeout_seconds: float) -> list[WriteRequest] | WriterJob:
        """Return the next job, or the requests up to it or to a repeated idempotency key."""
        with self._condition:
            self._condition.wait_for(lambda: self._items or self.is_closed, timeout_seconds)
            requests: list[WriteRequest] = []
            keys: set[bytes | None] = set()
            while self._items:
                item = self._items[0]
                if isinstance(item, WriterJob):
                    if requests:
                        break
                    self._items.popleft()
                    return item
                if item.key and item.key in keys:
                    break
                self._items.popleft()
                self._size_bytes -= item.size_bytes + _REQUEST_OVERHEAD_BYTES
                self.event_count -= len(item.batch)
                keys.add(item.key)
                requests.append(item)
            return requests

    @property
    def is_drained(self) -> bool:
        return self.is_closed and not self._items

    def open(self) -> None:
        with self._condition:
            if not self.is_closed:
                self.problem = None

    def suspend(self, problem: str) -> None:
        """Reject new items until `open`, and fail the queued ones with `problem`."""
        with self._condition:
            self.problem = problem
            items, self._items = self._items, deque()
            self._size_bytes = self.event_count = 0
        for item in items:
            item.future.set_exception(ServiceUnavailableError(problem))

    def close(self) -> None:
        """Reject new items permanently. Queued ones can still be taken."""
        with self._condition:
            self.problem, self.is_closed = "the service is stopping", True
            self._condition.notify()
