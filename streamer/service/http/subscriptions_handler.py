"""GET /v1/updates: updates as server-sent events.

A subscriber is a cursor into the shared update buffer, so a slow one has no queue and delays no
other. If the buffer evicts its next update, it receives a snapshot instead.
"""

import asyncio
import re
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from weakref import WeakValueDictionary

from prometheus_client import Counter, Gauge
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from streamer.errors import InvalidInput
from streamer.model.messages import encode_message
from streamer.service.committed_view import CommittedView
from streamer.service.errors import OverloadedError, ServiceUnavailableError
from streamer.service.http.auth import AccessLevel
from streamer.service.http.bounded_executor import BoundedExecutor
from streamer.service.http.endpoint import RequestContext
from streamer.service.http.group_stream import GroupStream, RefreshThrottle
from streamer.service.http.message_index import CHUNK_BYTES, Body
from streamer.service.http.responses import ErrorResponse
from streamer.service.http.snapshot_encoding import get_encoded_snapshot
from streamer.service.http.sse import (
    EventQueue,
    Payload,
    PayloadEvictedError,
    PayloadPool,
    encode_events,
)
from streamer.service.http.table_events import TableCursor
from streamer.service.http.update_filter import IndexedMessages
from streamer.service.service import Service
from streamer.service.update_buffer import EncodedUpdate

EVENT_STREAM_TYPE = "text/event-stream"
_KEEP_ALIVE_SECONDS = 10


@dataclass
class _Cursor:
    """A subscriber's complete state. `seq` is None when it needs a snapshot."""

    generation: str
    seq: int | None
    items: frozenset[str]
    messages: IndexedMessages | None
    tables: list[TableCursor]
    # Updates up to this one were missed before resuming, so their `removed` may be unfiltered.
    resumed_at_seq: int = 0
    group_stream: GroupStream | None = None


class SubscriptionsHandler:
    def __init__(self, service: Service, max_subscribers: int) -> None:
        self._service = service
        self._max_subscribers = max_subscribers
        self._subscriber_count = 0
        self._is_closed = False
        self._wakeup = asyncio.Event()
        self._table_wakeup = asyncio.Event()  # Set with `_wakeup`, and when related items change.
        self._loop: asyncio.AbstractEventLoop | None = None
        self._snapshot_view: CommittedView | None = None
        self._pool = PayloadPool()
        # By generation. An entry lives as long as a filtered subscriber uses it.
        self._messages: WeakValueDictionary[str, IndexedMessages] = WeakValueDictionary()
        self._snapshot_executor = BoundedExecutor(thread_count=1)
        self._group_throttle = RefreshThrottle(lambda: service.committed_view)
        self._group_executor = BoundedExecutor(thread_count=2)
        self._filter_executor = BoundedExecutor(thread_count=1)
        Gauge(
            "streamer_subscribers", "Open subscriptions to /v1/updates.", registry=service.registry
        ).set_function(lambda: self._subscriber_count)
        self._snapshot_counter = Counter(
            "streamer_snapshots", "Snapshots sent to subscribers.", registry=service.registry
        )

    async def run_keep_alive(self) -> None:
        """Wake the subscribers on each update, and every _KEEP_ALIVE_SECONDS for a keep-alive."""
        self._loop = asyncio.get_running_loop()
        self._service.update_buffer.add_listener(
            partial(self._call_from_thread, self._wake_subscribers)
        )
        self._service.related_table.add_listener(
            partial(self._call_from_thread, self._wake_table_subscribers)
        )
        while True:
            await asyncio.sleep(_KEEP_ALIVE_SECONDS)
            self._snapshot_view = None  # Releases an outdated view and its snapshot.
            self._clear_caches()
            self._wake_subscribers()

    def close(self) -> None:
        """End each stream once it has sent all updates. Thread-safe."""
        self._is_closed = True
        self._call_from_thread(self._wake_subscribers)

    async def open_subscription(self, context: RequestContext) -> ASGIApp:
        async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
            self._subscriber_count += 1
            try:
                await self._create_response(context)(scope, receive, send)
            finally:
                self._subscriber_count -= 1

        return handle_request

    def _create_response(self, context: RequestContext) -> Response:
        try:
            generation = self._service.committed_view.generation
            if context.request.method == "HEAD":
                return Response(media_type=EVENT_STREAM_TYPE)
            if self._subscriber_count > self._max_subscribers:
                raise OverloadedError(
                    f"max_subscribers ({self._max_subscribers:,}) is reached; retry later"
                )
        except (OverloadedError, ServiceUnavailableError) as error:
            if not _is_event_source(context.request):
                raise
            return _create_retry_response(error)
        last_event_id = context.request.headers.get("last-event-id", "")
        match = re.fullmatch(r"(.+):([0-9]{1,18})", last_event_id)
        seq = int(match[2]) if match and match[1] == generation else None
        cursor = _Cursor(generation, seq, frozenset(context.query.item), None, [])
        if "catalog" in context.query.include:
            cursor.tables.append(TableCursor(self._service.catalog_table))
        if "related" in context.query.include:
            cursor.tables.append(TableCursor(self._service.related_table, cursor.items))
        if context.group:
            self._service.committed_view.result.get_group_version(context.group)  # Validates it.
            if "related" in context.query.include:
                raise InvalidInput("include=related cannot be used with group: lists are overall")
            hide_small = context.access is not AccessLevel.FULL
            cursor.group_stream = GroupStream(context.group, cursor.items, hide_small=hide_small)
        elif cursor.items:
            cursor.messages = self._messages.setdefault(
                generation, IndexedMessages(self._service.update_buffer, generation)
            )
        # X-Accel-Buffering disables nginx's response buffering.
        return StreamingResponse(
            self._stream_events(cursor),
            headers={"X-Accel-Buffering": "no"},
            media_type=EVENT_STREAM_TYPE,
        )

    async def _stream_events(self, cursor: _Cursor) -> AsyncIterator[bytes]:
        is_idle_wakeup = False
        # Ending the stream makes the subscriber reconnect.
        with suppress(PayloadEvictedError, ServiceUnavailableError):
            if cursor.messages and cursor.seq is not None:
                cursor.resumed_at_seq = await self._snapshot_executor.run(
                    self._start_tracking, cursor.messages
                )
            # The snapshots of tables can be large, and a rule snapshot must not wait in the pool.
            async for chunk in _stream_table_events(cursor):
                yield chunk
            while True:
                wakeup = self._table_wakeup if cursor.tables else self._wakeup
                is_closed = self._is_closed
                events = await self._get_next_events(cursor)
                # Read after `events` and sent before them, so the catalog is never behind a seq.
                async for chunk in _stream_table_events(cursor):
                    is_idle_wakeup = False
                    yield chunk
                if events:
                    is_idle_wakeup = False
                    for chunk in encode_events(events, cursor.items):
                        yield chunk
                        await asyncio.sleep(0)  # A fast reader must not block the event loop.
                elif is_closed:
                    return
                else:
                    if is_idle_wakeup:
                        yield b": keep-alive\n\n"
                    is_idle_wakeup = await wakeup.wait()

    async def _get_next_events(self, cursor: _Cursor) -> EventQueue:
        """The events that follow `cursor`, if any. Advances `cursor` past them."""
        if cursor.group_stream:
            return await self._get_group_events(cursor, cursor.group_stream)
        current_seq = self._service.committed_view.seq
        events = await self._get_update_events(cursor, current_seq)
        if events is not None:
            return events
        cursor.seq, data = await self._snapshot_executor.run(
            self._get_snapshot, cursor, current_seq
        )
        self._snapshot_counter.inc()
        fields = f"event: snapshot\nid: {cursor.generation}:{cursor.seq}"
        return deque([(fields, self._pool.add_payload(data))])

    async def _get_group_events(self, cursor: _Cursor, stream: GroupStream) -> EventQueue:
        events = stream.encode_empty_updates(self._service.committed_view)
        if events is None:
            events = await self._group_executor.run(self._group_throttle.refresh_stream, stream)
        return deque((fields, self._pool.add_payload(data)) for fields, data in events)

    async def _get_update_events(self, cursor: _Cursor, current_seq: int) -> EventQueue | None:
        """None if a snapshot must replace the updates that follow `cursor`."""
        if cursor.seq is None:
            return None
        updates = self._service.update_buffer.get_updates_since(cursor.generation, cursor.seq)
        if not updates:
            # During writer recovery, the buffer's position may be ahead of the current view.
            return None if updates is None and cursor.seq != current_seq else deque()
        updates = _take_first_chunk(updates)
        bodies: Sequence[bytes | Payload] = [update.body for update in updates]
        if cursor.messages:
            bodies = await self._filter_executor.run(cursor.messages.get_updates, updates)
        events: EventQueue = deque()
        for update, payload in zip(updates, map(self._pool.add_payload, bodies), strict=True):
            if not payload.is_exact and update.seq > cursor.resumed_at_seq:
                return None  # The update was evicted while this subscriber was waiting.
            events.append((f"event: update\nid: {cursor.generation}:{update.seq}", payload))
        cursor.seq = updates[-1].seq
        return events

    def _get_snapshot(self, cursor: _Cursor, min_seq: int) -> tuple[int, Body | Payload]:
        """Subscribers that queued while one snapshot was being encoded share the next one."""
        view = self._snapshot_view
        if view is None or view.seq < min_seq:
            view = self._snapshot_view = self._service.committed_view
        if cursor.messages:
            return view.seq, cursor.messages.get_snapshot(view, cursor.items)
        return view.seq, get_encoded_snapshot(view)

    def _start_tracking(self, messages: IndexedMessages) -> int:
        """The seq after which updates are filtered exactly."""
        view = self._service.committed_view
        messages.tracker.advance_to(view)
        return view.seq

    def _clear_caches(self) -> None:
        for messages in self._messages.values():
            messages.clear_caches()

    def _wake_subscribers(self) -> None:
        self._wakeup.set()
        self._wakeup = asyncio.Event()
        self._wake_table_subscribers()

    def _wake_table_subscribers(self) -> None:
        self._table_wakeup.set()
        self._table_wakeup = asyncio.Event()

    def _call_from_thread(self, callback: Callable[[], None]) -> None:
        if self._loop:
            with suppress(RuntimeError):  # The loop is closed, so there are no subscribers.
                self._loop.call_soon_threadsafe(callback)


async def _stream_table_events(cursor: _Cursor) -> AsyncIterator[bytes]:
    for table_cursor in cursor.tables:
        for chunk in table_cursor.encode_next_event():
            yield chunk
            await asyncio.sleep(0)


def _is_event_source(request: Request) -> bool:
    """EventSource always sends this header. Other clients can act on an error status."""
    accepted_types = request.headers.get("accept", "").lower()
    return request.method == "GET" and EVENT_STREAM_TYPE in accepted_types


def _create_retry_response(error: OverloadedError | ServiceUnavailableError) -> Response:
    """EventSource closes permanently on any status but 200, and reconnects when a stream ends.

    The body has no blank line, which would dispatch an event and could reset the last event id.
    """
    comment = encode_message(ErrorResponse(str(error)))
    body = b"retry: %d\n: %b\n" % (1000 * error.retry_after, comment)
    return Response(body, 200, {"Retry-After": str(error.retry_after)}, EVENT_STREAM_TYPE)


def _take_first_chunk(updates: list[EncodedUpdate]) -> list[EncodedUpdate]:
    """Return the prefix of `updates` that fills a chunk; a stalled subscriber would pin more."""
    size = 0
    for count, update in enumerate(updates, 1):
        size += len(update.body)
        if size >= CHUNK_BYTES:
            return updates[:count]
    return updates
