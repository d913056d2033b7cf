"""Runs the application under uvicorn on its own thread."""

import resource
import socket
import ssl
import threading
from functools import partial
from typing import Any

import uvicorn

from streamer.errors import StreamerError
from streamer.service.http.app import HttpApi
from streamer.service.http.timeout_protocol import SHUTDOWN_GRACE_SECONDS, TimeoutHttpProtocol
from streamer.service.service import Service
from streamer.settings.address import split_address
from streamer.settings.http_settings import HttpSettings
from streamer.settings.input_settings import InputSettings

_RESERVED_FILE_DESCRIPTORS = 4096


class HttpServer:
    """Binds in the constructor, so that a port in use or an invalid certificate fails startup."""

    def __init__(
        self, service: Service, settings: HttpSettings, max_depth: int = InputSettings.max_depth
    ) -> None:
        tls_context = (
            _create_tls_context(settings.tls_cert, settings.tls_key) if settings.tls_cert else None
        )
        self._socket = _bind_socket(settings.listen)
        host, port = settings.listen.rpartition(":")[0], self._socket.getsockname()[1]
        self.url = f"{'https' if tls_context else 'http'}://{host}:{port}"
        _raise_file_limit(settings.max_subscribers + _RESERVED_FILE_DESCRIPTORS)

        self._api = HttpApi(service, settings, max_depth)
        protocol: Any = partial(
            TimeoutHttpProtocol, client_timeout=settings.client_timeout.total_seconds()
        )
        config = uvicorn.Config(
            self._api.create_application(),
            http=protocol,
            ws="none",
            lifespan="on",
            ssl_context_factory=(lambda config, default: tls_context) if tls_context else None,
            # A request line is untrusted and may contain a token, so it is never logged.
            access_log=False,
            log_config=None,
            log_level="error",
            proxy_headers=False,
            server_header=False,
            # Longer than clients' idle timeouts, so the server never closes a connection in reuse.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=SHUTDOWN_GRACE_SECONDS + 1,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=([self._socket],), name="http", daemon=True
        )

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """End the subscriptions, and allow SHUTDOWN_GRACE_SECONDS for responses in progress."""
        self._api.subscriptions.close()
        self._server.should_exit = True
        if self._thread.is_alive():
            self._thread.join(SHUTDOWN_GRACE_SECONDS + 2)
        else:
            self._socket.close()


def _bind_socket(address: str) -> socket.socket:
    host, port = split_address(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # TypeError: a host name that cannot be encoded.
        raise StreamerError(
            f"cannot listen on {address}: {error}; choose another address with --listen"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # With autotuning, the kernel would buffer megabytes for each stalled subscriber.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**18)
    return listener


def _create_tls_context(certificate: str, key: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # Without a password argument, OpenSSL would prompt for one on the terminal.
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise StreamerError(
            f"cannot use tls_cert {certificate} with the key in {key or certificate}: {error}; "
            "both must be readable PEM, and the key unencrypted"
        ) from None
    return context


def _raise_file_limit(required_count: int) -> None:
    """Subscribers could exhaust the default 1,024 descriptors and leave none for the store."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft_limit < required_count:
        is_unlimited = hard_limit == resource.RLIM_INFINITY
        limit = required_count if is_unlimited else min(required_count, hard_limit)
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard_limit))
