"""Settings for Kafka: brokers, authentication, topic names and limits."""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from streamer.errors import InvalidSetting
from streamer.model.table_records import TABLE_MESSAGE_TYPES
from streamer.settings.address import ENDPOINT_URL, split_address
from streamer.settings.fields import (
    BOOLEAN,
    DURATION,
    NAMES,
    SIZE,
    TEXT,
    SettingGroup,
    SettingType,
    declare_setting,
    make_choice_type,
    make_integer_type,
)
from streamer.settings.schema_registry_settings import SchemaRegistrySettings

# Below the brokers' default message size limit of about 1 MB.
DEFAULT_MAX_RECORD_BYTES = 900_000
# Above the brokers' default request size limit of 100 MiB.
MAX_DECOMPRESSED_BYTES = 128 * 2**20


def _parse_brokers(value: Any) -> tuple[str, ...]:
    brokers = tuple(map(str.strip, value.split(",") if isinstance(value, str) else value))
    if not brokers or any(port == 0 for _, port in map(split_address, brokers)):
        raise ValueError
    return brokers


def _parse_topic(value: Any) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,238}", value):
        raise ValueError
    return str(value)


def _parse_extensions(value: Any) -> tuple[str, ...]:
    pairs = tuple(map(str, NAMES.parse(value)))
    if not all(re.fullmatch(r"(?!auth=)[A-Za-z]+=[ -~]+", pair) for pair in pairs):  # RFC 7628.
        raise ValueError
    return pairs


_EXTENSIONS = SettingType("comma-separated KEY=VALUE pairs", _parse_extensions, "KEY=VALUE")
_MECHANISM = make_choice_type(
    "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"
)
_BROKERS = SettingType("comma-separated HOST:PORT addresses", _parse_brokers, "HOST:PORT")
_TOPIC = SettingType(
    "up to 239 letters, digits, dots, dashes and underscores", _parse_topic, "TEXT"
)


@dataclass(frozen=True, kw_only=True)
class ClusterSettings(SettingGroup):
    """Settings shared by the service and the clients of its topics."""

    kafka: tuple[str, ...] | None = declare_setting(None, _BROKERS, "Kafka bootstrap brokers.")
    name: str = declare_setting(
        "streamer", _TOPIC, "Prefix of the topics, the consumer group and the transactional id."
    )
    topic: str | None = declare_setting(None, _TOPIC, "Input topic. Default: NAME.events.")
    kafka_tls: bool = declare_setting(
        False, BOOLEAN, "Connect to the brokers with TLS. Implied by kafka_ca, kafka_cert or IAM."
    )
    kafka_ca: str | None = declare_setting(
        None, TEXT, "PEM file of CA certificates for Kafka. Default: the system trust store."
    )
    kafka_cert: str | None = declare_setting(None, TEXT, "PEM client certificate file.")
    kafka_key: str | None = declare_setting(None, TEXT, "PEM key file, if not in kafka_cert.")
    kafka_username: str | None = declare_setting(None, TEXT, "SASL user name, or OAuth client id.")
    kafka_password: str | None = declare_setting(
        None, TEXT, "SASL password, or OAuth client secret.", secret=True
    )
    kafka_mechanism: str = declare_setting("PLAIN", _MECHANISM, "SASL mechanism.")
    # Marked secret so that an error does not quote a URL that contains a password.
    kafka_token_url: str | None = declare_setting(
        None, ENDPOINT_URL, "OAuth token endpoint, for OAUTHBEARER.", secret=True
    )
    kafka_token_scope: str | None = declare_setting(
        None, TEXT, "OAuth scope to request from kafka_token_url."
    )
    kafka_token_file: str | None = declare_setting(
        None, TEXT, "File that contains the OAUTHBEARER token, in place of kafka_token_url."
    )
    kafka_token_extensions: tuple[str, ...] = declare_setting(
        (), _EXTENSIONS, "SASL extensions to send with the OAUTHBEARER token."
    )
    kafka_compression: str = declare_setting(
        "gzip",
        make_choice_type("gzip", "lz4", "snappy", "zstd", "none"),
        "Codec of the records that are produced. Every Kafka client reads gzip.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._validate_sasl()
        if self.kafka_key and not self.kafka_cert:
            raise InvalidSetting("kafka_key needs kafka_cert, the matching certificate")
        outputs = (self.updates_topic, self.rules_topic, self.progress_topic, self.rejects_topic)
        if self.topic in (*outputs, *map(self.get_table_topic, TABLE_MESSAGE_TYPES)):
            raise InvalidSetting(f"topic cannot be {self.topic!r}: the service writes to it")

    def _validate_sasl(self) -> None:
        mechanism, token_url = self.kafka_mechanism, self.kafka_token_url
        if (self.kafka_username is None) != (self.kafka_password is None):
            raise InvalidSetting("only one of kafka_username and kafka_password is set: set both")
        if self.kafka_token_scope and not token_url:
            raise InvalidSetting("kafka_token_scope needs kafka_token_url")
        if mechanism == "OAUTHBEARER":
            if bool(token_url) == bool(self.kafka_token_file):
                raise InvalidSetting("OAUTHBEARER needs either kafka_token_url or kafka_token_file")
            if bool(token_url) != bool(self.kafka_username):
                raise InvalidSetting(
                    "with OAUTHBEARER, kafka_username and kafka_password are the client id and "
                    "secret for kafka_token_url: set all three or none"
                )
        elif token_url or self.kafka_token_file or self.kafka_token_extensions:
            raise InvalidSetting('the kafka_token_* settings need kafka_mechanism = "OAUTHBEARER"')
        elif mechanism == "AWS_MSK_IAM" and self.kafka_username:
            raise InvalidSetting("AWS_MSK_IAM uses AWS credentials: unset kafka_username")
        elif mechanism.startswith("SCRAM") and not self.kafka_username:
            raise InvalidSetting(f"{mechanism} needs kafka_username and kafka_password")

    @property
    def events_topic(self) -> str:
        return self.topic or f"{self.name}.events"

    @property
    def updates_topic(self) -> str:
        return f"{self.name}.updates"

    @property
    def rules_topic(self) -> str:
        return f"{self.name}.rules"

    @property
    def progress_topic(self) -> str:
        return f"{self.name}.progress"

    @property
    def rejects_topic(self) -> str:
        return f"{self.name}.rejects"

    @property
    def groups_topic(self) -> str:
        return f"{self.name}.groups"

    def get_table_topic(self, table_name: str) -> str:
        return f"{self.name}.{table_name}"


@dataclass(frozen=True, kw_only=True)
class KafkaSettings(SchemaRegistrySettings, ClusterSettings):
    """Additional settings that only the service uses."""

    output_format: str = declare_setting(
        "json", make_choice_type("json", "msgpack"), "Encoding of Kafka output records."
    )
    max_record_bytes: int = declare_setting(
        DEFAULT_MAX_RECORD_BYTES, SIZE, "Maximum output record size. Larger updates are split."
    )
    max_decompressed_bytes: int = declare_setting(
        MAX_DECOMPRESSED_BYTES,
        SIZE,
        "Maximum decompressed size of an input record. Consumption pauses before a larger one.",
    )
    transaction_timeout: timedelta = declare_setting(
        timedelta(minutes=5),
        DURATION,
        "Timeout of output transactions, at most the brokers' transaction.max.timeout.ms.",
    )
    max_rejects: int = declare_setting(
        1000,
        make_integer_type(1),
        "Pause consumption before this many consecutive invalid records.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.schema_registry and not self.kafka:
            raise InvalidSetting("schema_registry needs kafka: HTTP accepts no Avro")
        if not timedelta(seconds=1) <= self.transaction_timeout <= timedelta(days=1):
            raise InvalidSetting("transaction_timeout must be from 1s to 1d")
        if not 1000 <= self.max_record_bytes <= 50_000_000:
            raise InvalidSetting(
                f"max_record_bytes cannot be {self.max_record_bytes}: it must be from 1KB to 50MB"
            )
