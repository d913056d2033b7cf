"""TLS and SASL, against the broker's secured listeners."""

import threading
from contextlib import closing

import pytest
from kafka.admin import UserScramCredentialUpsertion

from streamer.client.kafka_event_producer import EventProducer
from streamer.client.kafka_update_consumer import consume_updates
from streamer.errors import InvalidSetting
from streamer.kafka.admin_client import AdminClient
from streamer.kafka.errors import KafkaRejectedError, KafkaUnavailableError
from streamer.model.events import Event
from tests.support.topics import get_expected_rules, make_baskets


def test_service_scram_over_tls_publishes_without_logging_password(
    topics, start_service, security_config, make_settings
):
    with topics.open_admin() as admin:
        user = UserScramCredentialUpsertion("app", "SCRAM-SHA-512", security_config.password)
        admin.alter_user_scram_credentials([user])
    credentials = {
        "kafka_ca": security_config.ca,
        "kafka_username": "app",
        "kafka_mechanism": "SCRAM-SHA-512",
    }
    settings = make_settings("SASL_SSL", kafka_password=security_config.password, **credentials)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in credentials.items()]
    flags += ["--kafka", *settings.kafka, "--log-level", "debug"]

    service = start_service(*flags, env={"STREAMER_KAFKA_PASSWORD": security_config.password})
    with EventProducer(settings) as event_producer:
        event_producer.send_events([Event(**event) for event in make_baskets(0, 3)])
    assert topics.read_published_rules(service) == get_expected_rules(make_baskets(0, 3))
    with closing(consume_updates(settings, threading.Event())) as messages:
        assert len(next(messages).rules) == 2
    assert security_config.password not in service.read_log() + str(service.get_status())


def test_event_producer_sasl_plain_or_client_certificate_delivers_events(
    topics, security_config, make_settings
):
    for settings in (
        make_settings(
            "SASL_PLAINTEXT", kafka_username="app", kafka_password=security_config.password
        ),
        make_settings(
            "SSL",
            kafka_ca=security_config.ca,
            kafka_cert=security_config.cert,
            kafka_key=security_config.key,
        ),
        make_settings("SSL", kafka_ca=security_config.ca, kafka_cert=security_config.key_and_cert),
    ):
        with EventProducer(settings) as event_producer:
            event_producer.send_events([Event(1, ["a"])])
    assert topics.get_end_offsets() == [3]


def test_open_client_connection_failure_names_cause_and_leaks_no_thread(
    security_config, make_settings, monkeypatch
):
    monkeypatch.setattr("streamer.kafka.connection.CONNECT_TIMEOUT_SECONDS", 1)
    initial_threads = set(threading.enumerate())
    for settings, error_type, cause in [
        (make_settings("SSL", kafka_tls=True), KafkaRejectedError, "check kafka_ca"),
        (make_settings("SSL", kafka_ca=security_config.ca), KafkaUnavailableError, "kafka_cert"),
        (
            make_settings("SSL", kafka_ca=security_config.key),
            InvalidSetting,
            "cannot read kafka_ca",
        ),
        (
            make_settings("PLAINTEXT", kafka_ca=security_config.ca),
            KafkaUnavailableError,
            "over TLS",
        ),
        (make_settings("SASL_PLAINTEXT"), KafkaUnavailableError, "requires kafka_username"),
        (
            make_settings("SASL_PLAINTEXT", kafka_username="app", kafka_password="no"),
            KafkaUnavailableError,
            "kafka_password",
        ),
    ]:
        with pytest.raises(error_type, match=cause):
            AdminClient(settings)
    assert set(threading.enumerate()) <= initial_threads
