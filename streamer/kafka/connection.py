"""Opens kafka-python clients, and translates their errors into ones that name streamer settings."""

import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kafka import errors

from streamer.kafka.compat import NetworkClient
from streamer.kafka.errors import KafkaRejectedError, KafkaUnavailableError
from streamer.kafka.sasl import get_sasl_hint, get_sasl_options
from streamer.settings.kafka_settings import ClusterSettings
from streamer.tls import create_client_context

CONNECT_TIMEOUT_SECONDS = 5
REQUEST_TIMEOUT_SECONDS = 15

_HINT_BY_ERROR_TYPE = {
    errors.SaslAuthenticationFailedError: "check kafka_mechanism and its credentials",
    errors.AuthorizationError: "check the cluster's ACLs",
    errors.UnsupportedCompressionTypeError: "change kafka_compression",
    errors.MessageSizeTooLargeError: "lower max_record_bytes or raise max.message.bytes",
}


@contextmanager
def translate_kafka_errors() -> Iterator[None]:
    """Re-raise kafka-python's errors as KafkaUnavailableError or KafkaRejectedError."""
    try:
        yield
    except errors.NodeNotReadyError, errors.KafkaConnectionError:
        raise KafkaUnavailableError("the connection to Kafka was lost", "disconnected") from None
    except errors.KafkaError as error:
        kind = type(error).__name__
        for error_type, hint in _HINT_BY_ERROR_TYPE.items():
            if isinstance(error, error_type):
                message = f"Kafka rejected a request ({error}); {hint}"
                raise KafkaRejectedError(message, kind) from None
        raise KafkaUnavailableError(f"a Kafka request failed: {error}", kind) from None


def open_client(client_type: Callable[..., Any], settings: ClusterSettings, **options: Any) -> Any:
    """Return a connected KafkaConsumer, KafkaProducer or KafkaAdminClient."""
    tls_context = create_tls_context(settings)
    sasl_options = get_sasl_options(settings)
    _probe_brokers(settings.kafka or (), tls_context)
    protocol = "SSL" if tls_context else "PLAINTEXT"
    protocol = f"SASL_{protocol}" if sasl_options else protocol
    network_clients = []

    def create_network_client(**config: Any) -> Any:
        network_clients.append(NetworkClient(**config))
        return network_clients[0]

    with translate_kafka_errors():
        try:
            return client_type(
                bootstrap_servers=list(settings.kafka or ()),
                client_id=settings.name,
                bootstrap_timeout_ms=CONNECT_TIMEOUT_SECONDS * 1000,
                request_timeout_ms=REQUEST_TIMEOUT_SECONDS * 1000,
                reconnect_backoff_max_ms=1000,
                security_protocol=protocol,
                ssl_context=tls_context,
                kafka_client=create_network_client,
                **sasl_options,
                **options,
            )
        except errors.KafkaError as error:
            # A failed constructor leaks its thread and sockets.
            network_clients[0].close()
            if isinstance(error, errors.KafkaTimeoutError):
                raise _make_bootstrap_timeout_error(settings, protocol) from None
            raise


def create_tls_context(settings: ClusterSettings) -> ssl.SSLContext | None:
    """Return None if TLS is disabled. Raise InvalidSetting if a PEM file is unreadable."""
    is_implied = (
        settings.kafka_ca or settings.kafka_cert or settings.kafka_mechanism == "AWS_MSK_IAM"
    )
    if not (settings.kafka_tls or is_implied):
        return None
    return create_client_context(
        "kafka", settings.kafka_ca, settings.kafka_cert, settings.kafka_key
    )


def _make_bootstrap_timeout_error(settings: ClusterSettings, protocol: str) -> Exception:
    """kafka-python reports both failed authentication and a starting broker as a timeout."""
    hint = get_sasl_hint(settings)
    return KafkaUnavailableError(
        f"Kafka bootstrap timed out after {CONNECT_TIMEOUT_SECONDS} s "
        f"(kafka={','.join(settings.kafka or ())}, security.protocol={protocol}). The broker is "
        f"starting or authentication failed; {hint}, and whether it requires kafka_tls or "
        "kafka_cert",
        "bootstrap_timeout",
    )


def _probe_brokers(brokers: tuple[str, ...], tls_context: ssl.SSLContext | None) -> None:
    """Raise if no broker accepts a connection. kafka-python only logs the cause, then times out."""
    failure = KafkaUnavailableError("kafka is not set; set it to HOST:PORT", "no_brokers")
    for broker in brokers:
        host, _, port = broker.rpartition(":")
        host = host.strip("[]")
        try:
            with socket.create_connection((host, int(port)), CONNECT_TIMEOUT_SECONDS) as connection:
                if tls_context:
                    tls_context.wrap_socket(connection, server_hostname=host).close()
                return
        except ssl.SSLCertVerificationError as error:
            message = f"cannot verify the certificate of Kafka at {broker} ({error.verify_message})"
            failure = KafkaRejectedError(f"{message}; check kafka_ca", "certificate")
        except (OSError, UnicodeError) as error:
            message = f"cannot connect to Kafka at {broker}{' over TLS' if tls_context else ''}"
            failure = KafkaUnavailableError(f"{message}: {error}", type(error).__name__)
    raise failure
