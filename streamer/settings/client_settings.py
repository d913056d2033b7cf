"""Settings that give a client the address and credentials of a service."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from streamer.errors import InvalidSetting
from streamer.settings.address import ENDPOINT_URL, split_address
from streamer.settings.fields import TEXT, SettingGroup, SettingType, declare_setting
from streamer.settings.http_settings import TOKEN, HttpSettings
from streamer.settings.kafka_settings import ClusterSettings
from streamer.settings.loader import build_settings


def _parse_url(value: Any) -> str:
    text = TEXT.parse(value).strip()
    return str(ENDPOINT_URL.parse(text if "://" in text else f"http://{text}").rstrip("/"))


_URL = SettingType(
    "a URL such as http://127.0.0.1:8765, with no password or query", _parse_url, "URL"
)


@dataclass(frozen=True, kw_only=True)
class ClientSettings(SettingGroup):
    """Settings of the HTTP client."""

    # Marked secret so that an error does not quote a URL that contains a password.
    url: str = declare_setting(
        f"http://{HttpSettings.listen}", _URL, "Base URL of the service.", secret=True
    )
    token: str | None = declare_setting(
        None, TOKEN, "Bearer token: the service's token or read_token.", secret=True
    )
    tls_ca: str | None = declare_setting(
        None, TEXT, "PEM file of CA certificates for HTTPS. Default: the system trust store."
    )


def resolve_http_target(values: Mapping[str, Any]) -> ClientSettings:
    """Return the client settings in `values`, which may be the service's own config."""
    defaults = {"token": values.get("read_token")}
    if "url" not in values and values.keys() & {"listen", "tls_cert"}:
        # The placeholder token passes validation; only `listen` and `tls_cert` are used.
        server = build_settings(HttpSettings, {**values, "token": "-", "read_token": None})
        host, port = split_address(server.listen)
        host = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        defaults["url"] = f"{'https' if server.tls_cert else 'http'}://{host}:{port}"
    return build_settings(ClientSettings, defaults | dict(values))


def resolve_target(
    values: Mapping[str, Any], flags: Mapping[str, Any]
) -> ClientSettings | ClusterSettings:
    """Select HTTP or Kafka by `flags`; otherwise Kafka if `values` has kafka but no url."""
    if flags.get("url") and flags.get("kafka"):
        raise InvalidSetting("set url or kafka, not both")
    if flags.get("kafka") or (values.get("kafka") and "url" not in values):
        return build_settings(ClusterSettings, values)
    return resolve_http_target(values)
