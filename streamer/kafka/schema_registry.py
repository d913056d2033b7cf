"""A read-only client of the Confluent Schema Registry API."""

from typing import NamedTuple
from urllib.parse import quote

import httpx
import msgspec

from streamer.errors import StreamerError
from streamer.settings.schema_registry_settings import SchemaRegistrySettings
from streamer.tls import create_client_context

_TIMEOUT_SECONDS = 5
_SCHEMA_NOT_FOUND = 40403
_HINT_BY_STATUS_CODE = {
    401: "check its user name and password, or schema_registry_token",
    403: "check that its credentials may read schemas",
    404: "check that schema_registry is the root of a Confluent-compatible API",
}


class RegistryUnavailableError(StreamerError):
    """The registry gave no definite answer, so the request must be retried."""


class _SubjectVersion(msgspec.Struct, frozen=True):
    subject: str
    version: int


class _SchemaResponse(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_SubjectVersion] | None = None


class _ErrorResponse(msgspec.Struct):
    error_code: int


class RegisteredSchema(NamedTuple):
    format: str
    """AVRO, JSON or PROTOBUF."""
    texts: list[str]
    """The schemas that it references, each after its own references, and then the schema."""


class SchemaRegistryClient:
    """Every request raises RegistryUnavailableError on failure."""

    def __init__(self, settings: SchemaRegistrySettings) -> None:
        """Makes no request. Raises InvalidSetting if a PEM file is unreadable."""
        username, token = settings.schema_registry_username, settings.schema_registry_token
        self._client = httpx.Client(
            base_url=str(settings.schema_registry),
            auth=(username, str(settings.schema_registry_password)) if username else None,
            headers={"Authorization": f"Bearer {token}"} if token else None,
            verify=create_client_context(
                "schema_registry",
                settings.schema_registry_ca,
                settings.schema_registry_cert,
                settings.schema_registry_key,
            ),
            timeout=_TIMEOUT_SECONDS,
        )

    def fetch_schema(self, schema_id: int) -> RegisteredSchema | None:
        """Return None if the registry answers that it has no such schema."""
        response = self._find_resource(f"schemas/ids/{schema_id}", _SchemaResponse)
        if response is None:
            return None
        schema_format = response.schema_type or "AVRO"
        texts = self._fetch_references(response, set()) if schema_format == "AVRO" else []
        return RegisteredSchema(schema_format, [*texts, response.schema])

    def fetch_subjects(self, schema_id: int) -> set[str]:
        """Return the subjects under which the schema is registered."""
        path = f"schemas/ids/{schema_id}/versions"
        return {entry.subject for entry in self._find_resource(path, list[_SubjectVersion]) or ()}

    def _fetch_references(self, schema: _SchemaResponse, seen: set[_SubjectVersion]) -> list[str]:
        texts = []
        for reference in schema.references or ():
            if reference not in seen:
                seen.add(reference)
                path = f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}"
                response = _decode_response(self._send_request(path), _SchemaResponse)
                texts += [*self._fetch_references(response, seen), response.schema]
        return texts

    def _find_resource[T](self, path: str, value_type: type[T]) -> T | None:
        response = self._send_request(path)
        if response.status_code == 404 and _get_error_code(response) == _SCHEMA_NOT_FOUND:
            return None
        return _decode_response(response, value_type)

    def _send_request(self, path: str) -> httpx.Response:
        try:
            # Retained records may have been written with a schema that was since soft-deleted.
            return self._client.get(path, params={"deleted": "true"})
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise RegistryUnavailableError(f"cannot reach schema_registry: {cause}") from None


def _get_error_code(response: httpx.Response) -> int | None:
    try:
        return msgspec.json.decode(response.content, type=_ErrorResponse).error_code
    except msgspec.DecodeError:
        return None


def _decode_response[T](response: httpx.Response, value_type: type[T]) -> T:
    status_code = response.status_code
    message = f"schema_registry answered GET {response.url.path} with status {status_code}"
    if status_code != 200:
        hint = _HINT_BY_STATUS_CODE.get(status_code)
        raise RegistryUnavailableError(f"{message}; {hint}" if hint else message)
    try:
        return msgspec.json.decode(response.content, type=value_type)
    except msgspec.DecodeError:
        hint = _HINT_BY_STATUS_CODE[404]
        raise RegistryUnavailableError(f"{message} and an unexpected body; {hint}") from None
