"""Header size limit and socket timeouts, which uvicorn leaves to a reverse proxy.

This is the only module that uses uvicorn's private API.
"""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

SHUTDOWN_GRACE_SECONDS = 2
_MAX_HEADER_BYTES = 2**16


class TimeoutHttpProtocol(HttpToolsProtocol):
    """Aborts a connection whose headers, or whose next read, take over `client_timeout` seconds.

    It aborts instead of closing, because a close waits for the client to read the buffered data.
    """

    def __init__(self, *, client_timeout: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._client_timeout = client_timeout
        self._header_bytes = 0
        self._header_timer: asyncio.TimerHandle | None = None
        self._write_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_header_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        _cancel_timer(self._header_timer)
        _cancel_timer(self._write_timer)
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        timer = self._header_timer
        super().data_received(data)
        if timer and timer is self._header_timer:
            self._header_bytes += len(data)
            if self._header_bytes > _MAX_HEADER_BYTES and not self.transport.is_closing():
                self.send_400_response(f"The headers exceed {_MAX_HEADER_BYTES} bytes.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._start_header_timer()

    def on_headers_complete(self) -> None:
        _cancel_timer(self._header_timer)
        self._header_timer, self._header_bytes = None, 0
        super().on_headers_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._check_write_progress(float("inf"))

    def resume_writing(self) -> None:
        _cancel_timer(self._write_timer)
        super().resume_writing()

    def shutdown(self) -> None:
        super().shutdown()
        self.loop.call_later(SHUTDOWN_GRACE_SECONDS, self.transport.abort)

    def _start_header_timer(self) -> None:
        if not self._header_timer:
            self._header_timer = self.loop.call_later(self._client_timeout, self.transport.abort)

    def _check_write_progress(self, previous_bytes: float) -> None:
        buffered_bytes = self.transport.get_write_buffer_size()
        if buffered_bytes < previous_bytes:
            self._write_timer = self.loop.call_later(
                self._client_timeout, self._check_write_progress, buffered_bytes
            )
        else:
            self.transport.abort()


def _cancel_timer(timer: asyncio.TimerHandle | None) -> None:
    if timer:
        timer.cancel()
