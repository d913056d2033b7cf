"""The SASL options of kafka-python's clients, and the credentials of each mechanism."""

import logging
import os
import ssl
import threading
import time
from functools import cache
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote_plus

import httpx
import msgspec

from streamer.errors import InvalidSetting
from streamer.kafka.compat import AbstractTokenProvider
from streamer.kafka.errors import KafkaRejectedError, KafkaUnavailableError
from streamer.settings.kafka_settings import ClusterSettings
from streamer.tls import create_client_context

log = logging.getLogger(__name__)

# A token is requested during the SASL handshake, so this is below the connection timeout.
_TOKEN_TIMEOUT_SECONDS = 4
_REJECTED_STATUS_CODES = (400, 401, 403, 404, 405)


class _TokenResponse(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"\A[!-~]+\Z")]
    expires_in: float = 60


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Supplies the OAUTHBEARER token, from a file or by the client credentials grant."""

    def __init__(self, settings: ClusterSettings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._token = ""
        self._refresh_time = self._expiry_time = 0.0

    def token(self) -> str:
        if path := self._settings.kafka_token_file:
            return _read_token_file(Path(path))
        with self._lock:
            if (now := time.monotonic()) >= self._refresh_time:
                try:
                    response = self._request_token()
                except KafkaUnavailableError as error:
                    if time.monotonic() >= self._expiry_time:
                        raise
                    log.warning("%s; using the previous token", error)
                    self._refresh_time = (now + self._expiry_time) / 2
                else:
                    self._token = response.access_token
                    self._refresh_time = now + response.expires_in / 2
                    self._expiry_time = now + response.expires_in
            return self._token

    def extensions(self) -> dict[str, str]:
        return dict(pair.split("=", 1) for pair in self._settings.kafka_token_extensions)

    def _request_token(self) -> _TokenResponse:
        settings = self._settings
        form = {"grant_type": "client_credentials", "scope": settings.kafka_token_scope}
        # RFC 6749, section 2.3.1, form-encodes both parts of the Basic credentials.
        auth = quote_plus(settings.kafka_username or ""), quote_plus(settings.kafka_password or "")
        try:
            response = httpx.post(
                str(settings.kafka_token_url),
                data={name: value for name, value in form.items() if value},
                auth=auth,
                verify=_create_token_context(settings.kafka_ca),
                timeout=_TOKEN_TIMEOUT_SECONDS,
            )
        except httpx.HTTPError as error:
            message = f"cannot get a token from kafka_token_url: {error}"
            raise KafkaUnavailableError(message, "token_request") from None
        message = f"kafka_token_url responded with status {response.status_code}"
        if response.status_code in _REJECTED_STATUS_CODES:
            hint = "check it, kafka_username, kafka_password and kafka_token_scope"
            raise KafkaRejectedError(f"{message}; {hint}", "token_rejected")
        try:
            return msgspec.json.decode(response.content, type=_TokenResponse, strict=False)
        except msgspec.DecodeError:
            raise KafkaUnavailableError(f"{message} and no token", "token_response") from None


def get_sasl_options(settings: ClusterSettings) -> dict[str, Any]:
    """Return the client options, which are empty without SASL.

    Credentials are obtained here first, because kafka-python reports a failure to get them as a
    bootstrap timeout.
    """
    options: dict[str, Any] = {"sasl_mechanism": settings.kafka_mechanism}
    if settings.kafka_mechanism == "OAUTHBEARER":
        provider = _get_token_provider(settings)
        provider.token()
        return options | {"sasl_oauth_token_provider": provider}
    if settings.kafka_mechanism == "AWS_MSK_IAM":
        _check_aws_credentials()
        return options
    if not settings.kafka_username:
        return {}
    return options | {
        "sasl_plain_username": settings.kafka_username,
        "sasl_plain_password": settings.kafka_password,
    }


def validate_sasl_environment(settings: ClusterSettings) -> None:
    """Raise InvalidSetting if the mechanism lacks its library or region. Makes no request."""
    if settings.kafka_mechanism == "AWS_MSK_IAM":
        _create_aws_session()


def get_sasl_hint(settings: ClusterSettings) -> str:
    """Return what to check after a failed authentication."""
    if settings.kafka_mechanism == "OAUTHBEARER":
        return "check the token's issuer, audience and expiry, and kafka_token_extensions"
    if settings.kafka_mechanism == "AWS_MSK_IAM":
        return "check the AWS credentials and region, and that they allow kafka-cluster:Connect"
    if settings.kafka_username:
        return "check kafka_username, kafka_password and kafka_mechanism"
    return "check whether it requires kafka_username"


@cache
def _get_token_provider(settings: ClusterSettings) -> TokenProvider:
    """Clients with equal settings share a token."""
    return TokenProvider(settings)


@cache
def _create_token_context(ca_path: str | None) -> ssl.SSLContext:
    """The identity provider may have a public certificate while the brokers have a private CA."""
    context = create_client_context("kafka", ca_path)
    context.load_default_certs()
    return context


def _read_token_file(path: Path) -> str:
    """Read on every handshake, since the platform rotates the file."""
    try:
        token = path.read_bytes().strip().decode("ascii", "replace")
    except OSError as error:
        raise KafkaRejectedError(f"cannot read kafka_token_file: {error}", "token_file") from None
    if not (token and token.isascii() and token.isprintable()):
        raise KafkaRejectedError("kafka_token_file must contain one token", "token_file")
    return token


def _create_aws_session() -> Any:
    try:
        from botocore.exceptions import BotoCoreError
        from botocore.session import Session
    except ImportError:
        raise InvalidSetting("AWS_MSK_IAM needs botocore: pip install 'streamer[aws]'") from None
    if region := os.environ.get("AWS_REGION"):  # Set by ECS, but not read by botocore.
        os.environ.setdefault("AWS_DEFAULT_REGION", region)
    session = Session()
    try:
        region = session.get_config_variable("region")
    except BotoCoreError as error:
        raise InvalidSetting(f"cannot read the AWS configuration: {error}") from None
    if not region:
        raise InvalidSetting("AWS_MSK_IAM needs the cluster's region: set AWS_REGION")
    return session


def _check_aws_credentials() -> None:
    session = _create_aws_session()
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        if credentials := session.get_credentials():
            credentials.get_frozen_credentials()
            return
        cause = "none are configured"
    except (BotoCoreError, ClientError) as error:
        cause = str(error)
    raise KafkaUnavailableError(f"cannot get AWS credentials: {cause}", "aws_credentials")
