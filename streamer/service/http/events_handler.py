"""POST /v1/events: limits, decompresses and decodes the body, then submits it to the writer."""

import asyncio
import gzip
import hashlib
import io
import zlib

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from streamer.errors import InvalidInput
from streamer.ingest.records.native import decode_events
from streamer.model.events import EventBatch
from streamer.model.format_v1 import Receipt
from streamer.service.http.bounded_executor import BoundedExecutor
from streamer.service.http.byte_budget import ByteBudget, Reservation
from streamer.service.http.upload_spool import UploadSpool
from streamer.service.service import Service
from streamer.settings.http_settings import HttpSettings

MAX_KEY_LENGTH = 255
# Decoding this size takes a few milliseconds, less than waiting for a thread can take.
_MAX_INLINE_DECODE_BYTES = 2**18
_MAX_PENDING_BYTES = 2**26


class EventsHandler:
    """Complete bodies share one memory budget until their response is ready.

    Incomplete bodies use the spool's budgets, so a slow client cannot block other writes.
    """

    def __init__(self, service: Service, settings: HttpSettings, max_depth: int) -> None:
        self._service = service
        self._max_bytes = settings.max_request_bytes
        self._max_depth = max_depth
        self._client_timeout = settings.client_timeout.total_seconds()
        self._budget = ByteBudget(max(_MAX_PENDING_BYTES, 2 * self._max_bytes))
        self._spool = UploadSpool(service.store.directory, self._max_bytes)
        self._executor = BoundedExecutor(thread_count=1)

    async def handle_request(self, request: Request) -> Receipt:
        key = _get_idempotency_key(request.headers)
        is_compressed = _is_compressed(request.headers)
        self._check_size(int(request.headers.get("content-length", 0)))
        with self._budget.create_reservation() as reservation:
            body = await self._read_body(request, reservation)
            if is_compressed:
                body = await self._executor.run(self._decompress_body, body)
                reservation.acquire(len(body))
            if len(body) <= _MAX_INLINE_DECODE_BYTES:
                batch, digest = self._decode_body(body, key)
            else:
                batch, digest = await self._executor.run(self._decode_body, body, key)
            return await asyncio.wrap_future(
                self._service.submit_events(batch, len(body), key, digest)
            )

    async def _read_body(self, request: Request, reservation: Reservation) -> bytes:
        with self._spool.open_upload() as upload:
            while True:
                chunk, is_last = await self._receive_chunk(request)
                self._check_size(upload.size + len(chunk))
                if is_last:
                    reservation.acquire(upload.size + len(chunk))
                    return await upload.read_body(chunk)
                await upload.append_chunk(chunk)
                del chunk  # It would stay in memory, outside any budget, while the client stalls.

    async def _receive_chunk(self, request: Request) -> tuple[bytes, bool]:
        """The next chunk of the body, and whether it is the last."""
        try:
            async with asyncio.timeout(self._client_timeout):
                message = await request.receive()
        except TimeoutError:
            raise HTTPException(
                408,
                f"no body data received within client_timeout ({self._client_timeout:g} s)",
                {"Connection": "close"},
            ) from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        return message["body"], not message["more_body"]

    def _decompress_body(self, body: bytes) -> bytes:
        try:
            decompressed = gzip.GzipFile(fileobj=io.BytesIO(body)).read(self._max_bytes + 1)
        except OSError, EOFError, zlib.error:
            raise InvalidInput(
                "Content-Encoding is gzip, but the body is invalid or truncated"
            ) from None
        self._check_size(len(decompressed), "the decompressed body")
        return decompressed

    def _decode_body(self, body: bytes, key: str | None) -> tuple[EventBatch, bytes]:
        digest = hashlib.sha256(body).digest()[:16] if key else b""
        settings = self._service.settings
        batch = decode_events(
            body, self._max_depth, settings.default_zone, settings.tag_fields, raw_items=True
        )
        return batch, digest

    def _check_size(self, size: int, subject: str = "the body") -> None:
        if size > self._max_bytes:
            raise HTTPException(
                413,
                f"{subject} exceeds max_request_bytes ({self._max_bytes:,}); "
                "send the events in several requests",
            )


def _get_idempotency_key(headers: Headers) -> str | None:
    key = headers.get("idempotency-key")
    if key is not None and not 0 < len(key) <= MAX_KEY_LENGTH:
        raise InvalidInput(f"Idempotency-Key must have 1 to {MAX_KEY_LENGTH} characters")
    return key


def _is_compressed(headers: Headers) -> bool:
    encoding = headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip"):
        raise HTTPException(
            415, "Content-Encoding must be gzip or identity", {"Accept-Encoding": "gzip"}
        )
    return encoding == "gzip"
