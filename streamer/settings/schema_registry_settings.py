"""Settings for the schema registry of Avro input."""

from dataclasses import dataclass

from streamer.errors import InvalidSetting
from streamer.settings.address import ENDPOINT_URL
from streamer.settings.fields import TEXT, SettingGroup, declare_setting
from streamer.settings.http_settings import TOKEN


@dataclass(frozen=True, kw_only=True)
class SchemaRegistrySettings(SettingGroup):
    # Marked secret so that an error does not quote a URL that contains a password.
    schema_registry: str | None = declare_setting(
        None, ENDPOINT_URL, "Schema registry URL. Enables Avro keys and values.", secret=True
    )
    schema_registry_username: str | None = declare_setting(
        None, TEXT, "User name or API key for the schema registry."
    )
    schema_registry_password: str | None = declare_setting(
        None, TEXT, "Password or API secret for the schema registry.", secret=True
    )
    schema_registry_token: str | None = declare_setting(
        None, TOKEN, "Bearer token for the schema registry, in place of a password.", secret=True
    )
    schema_registry_ca: str | None = declare_setting(
        None, TEXT, "PEM file of the schema registry's CAs. Default: the system trust store."
    )
    schema_registry_cert: str | None = declare_setting(
        None, TEXT, "PEM client certificate file for the schema registry."
    )
    schema_registry_key: str | None = declare_setting(
        None, TEXT, "PEM key file, if not in schema_registry_cert."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        url = self.schema_registry
        if not url and (names := list(filter(vars(self).get, SchemaRegistrySettings.get_names()))):
            raise InvalidSetting(f"{names[0]} needs schema_registry")
        if (self.schema_registry_username is None) != (self.schema_registry_password is None):
            raise InvalidSetting("set both schema_registry_username and schema_registry_password")
        if self.schema_registry_username and self.schema_registry_token:
            raise InvalidSetting("set schema_registry_username or schema_registry_token, not both")
        if self.schema_registry_key and not self.schema_registry_cert:
            raise InvalidSetting("schema_registry_key needs schema_registry_cert")
        if (self.schema_registry_ca or self.schema_registry_cert) and url and url[:6] != "https:":
            raise InvalidSetting("schema_registry_ca and schema_registry_cert need an https URL")
