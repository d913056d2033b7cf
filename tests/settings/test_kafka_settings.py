"""Validation and display of the Kafka settings."""

import pytest

from streamer.errors import InvalidSetting
from streamer.settings.kafka_settings import ClusterSettings, KafkaSettings


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"kafka": "localhost"}, "HOST:PORT"),
        ({"kafka": "http://localhost:9092"}, "HOST:PORT"),
        ({"kafka": "localhost:99999"}, "HOST:PORT"),
        ({"name": "my shop"}, "letters, digits"),
        ({"topic": "streamer.updates"}, "writes to it"),
        ({"kafka_password": "hunter2"}, "set both"),
        ({"kafka_key": "key.pem"}, "needs kafka_cert"),
        ({"transaction_timeout": "10ms"}, "from 1s to 1d"),
        ({"kafka_mechanism": "SCRAM-SHA-256"}, "needs kafka_username"),
        ({"kafka_mechanism": "OAUTHBEARER"}, "either kafka_token_url or kafka_token_file"),
        ({"kafka_mechanism": "OAUTHBEARER", "kafka_token_url": "https://a"}, "client id"),
        ({"kafka_token_url": "https://app:hunter2@a"}, "cannot be the given value"),
        ({"kafka_token_file": "token"}, "need kafka_mechanism"),
        ({"kafka_token_scope": "kafka"}, "needs kafka_token_url"),
        ({"kafka_token_extensions": "a=b\x01auth=c"}, "KEY=VALUE"),
        (
            {"kafka_mechanism": "AWS_MSK_IAM", "kafka_username": "a", "kafka_password": "b"},
            "unset kafka_username",
        ),
        ({"max_record_bytes": "10"}, "max_record_bytes"),
    ],
)
def test_kafka_settings_invalid_value_is_rejected(values, message):
    with pytest.raises(InvalidSetting, match=message):
        KafkaSettings(**values)


def test_cluster_settings_repr_omits_password():
    assert "hunter2" not in repr(ClusterSettings(kafka_username="app", kafka_password="hunter2"))
