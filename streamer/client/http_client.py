"""HTTP requests to a service. Every failure is raised as a StreamerError."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any, Self
from urllib.parse import urlsplit

import httpx
import msgspec
from httpx_sse import EventSource

from streamer.errors import StreamerError
from streamer.model.messages import decode_message
from streamer.settings.client_settings import ClientSettings
from streamer.settings.http_settings import is_loopback
from streamer.tls import create_client_context

# A request may be queued behind a re-mine, whereas an idle event stream receives keep-alives.
_REQUEST_TIMEOUT = httpx.Timeout(300, connect=5)
_STREAM_TIMEOUT = httpx.Timeout(45, connect=5)


class RetryableError(StreamerError):
    """The service is unreachable or overloaded, so the same request may succeed later."""

    def __init__(
        self, message: str, *, has_response: bool = False, retry_after_seconds: float = 0
    ) -> None:
        super().__init__(message)
        self.has_response = has_response
        self.retry_after_seconds = retry_after_seconds


class HttpStatusError(StreamerError):
    """A response that a retry would not change. `body` is its JSON error object, or empty."""

    def __init__(self, message: str, status_code: int, body: dict[str, Any]) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.body = body


class HttpClient:
    def __init__(self, settings: ClientSettings) -> None:
        self.url = settings.url
        self._has_token = settings.token is not None
        self._stream_socket: socket.socket | None = None
        self._client = httpx.Client(
            base_url=settings.url,
            headers={"Authorization": f"Bearer {settings.token}"} if settings.token else {},
            verify=_create_tls_context(settings),
            timeout=_REQUEST_TIMEOUT,
            trust_env=not is_loopback(str(urlsplit(settings.url).hostname)),  # Proxy variables.
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def send_request(self, method: str, path: str, **options: Any) -> bytes:
        with self._open_response(method, path, **options) as response:
            return response.read()

    def request_json(self, method: str, path: str, **options: Any) -> dict[str, Any]:
        try:
            return decode_message(self.send_request(method, path, **options), dict)
        except msgspec.DecodeError:
            raise StreamerError(
                f"{self.url} is not a streamer service: {path} did not return a JSON object"
            ) from None

    @contextmanager
    def open_event_stream(self, path: str, **options: Any) -> Iterator[EventSource]:
        """Request server-sent events, and enter the block once the response headers arrive."""
        with self._open_response("GET", path, timeout=_STREAM_TIMEOUT, **options) as response:
            self._stream_socket = response.extensions["network_stream"].get_extra_info("socket")
            yield EventSource(response)

    def interrupt_stream(self) -> None:
        """Unblock another thread that is reading from `open_event_stream`."""
        if self._stream_socket:
            with suppress(OSError):
                self._stream_socket.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def _open_response(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._client.stream(method, path, **options) as response:
                if response.status_code != HTTPStatus.OK:
                    raise self._make_status_error(response)
                yield response
        except httpx.RequestError as error:
            # httpx exposes OpenSSL's reason codes only in the text of its error.
            cause = str(error) or type(error).__name__
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                raise StreamerError(
                    f"cannot verify the certificate of {self.url}: {cause}; set tls_ca to the "
                    "PEM file of its certificate authority"
                ) from None
            if isinstance(error, httpx.ConnectError) and "SSL" not in cause:
                cause += "; check that `streamer run` is listening on that address"
            elif "WRONG_VERSION" in cause or "RECORD_LAYER" in cause:
                raise StreamerError(f"{self.url} does not use TLS: try http://") from None
            raise RetryableError(f"cannot reach {self.url}: {cause}") from None

    def _make_status_error(self, response: httpx.Response) -> StreamerError:
        status_code = response.status_code
        response.read()
        try:
            body = dict(response.json())
            reason = str(body["error"])
        except ValueError, TypeError, KeyError:  # The response may come from a proxy.
            body, reason = {}, response.reason_phrase
        message = f"{self.url} returned HTTP {status_code}: {reason}"
        if status_code in (408, 429) or status_code >= 500:
            retry_after = response.headers.get("Retry-After", "")
            delay_seconds = int(retry_after) if retry_after.isdecimal() else 0
            return RetryableError(message, has_response=True, retry_after_seconds=delay_seconds)
        if status_code == HTTPStatus.UNAUTHORIZED and not self._has_token:
            message += " (set STREAMER_TOKEN)"
        return HttpStatusError(message, status_code, body)


def _create_tls_context(settings: ClientSettings) -> ssl.SSLContext:
    if not settings.url.startswith("https"):
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Unused, so skip loading the CA bundle.
    return create_client_context("tls", settings.tls_ca)
