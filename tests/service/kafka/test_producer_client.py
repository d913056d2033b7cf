"""ProducerClient's transactions against a real broker."""

from contextlib import closing

import pytest

from streamer.kafka.errors import KafkaRejectedError, KafkaUnavailableError
from streamer.kafka.producer_client import ProducerClient
from tests.support.processes import wait_until


def test_transaction_with_failed_record_is_not_committed(topics):
    topics.create_topic("updates")
    topics.create_topic("rules", config={"max.message.bytes": "100"})
    with closing(ProducerClient(topics.settings, 1000, topics.name)) as producer:
        producer.init_transactions()
        with (
            pytest.raises(KafkaRejectedError, match="max_record_bytes"),
            producer.open_transaction(),
        ):
            producer.send(topics.settings.updates_topic, None, b"{}")
            producer.send(topics.settings.rules_topic, b"key", bytes(range(256)))
    with closing(ProducerClient(topics.settings, 1000, topics.name)) as producer:
        producer.init_transactions()
        with producer.open_transaction():
            producer.send(topics.settings.updates_topic, None, b"[]")
    assert wait_until(lambda: list(topics.read_values("updates"))) == [[]]


def test_transaction_of_fenced_producer_is_not_committed(topics):
    topics.create_topic("updates")
    with (
        closing(ProducerClient(topics.settings, 1000, topics.name)) as old_producer,
        closing(ProducerClient(topics.settings, 1000, topics.name)) as new_producer,
    ):
        old_producer.init_transactions()
        with pytest.raises(KafkaUnavailableError), old_producer.open_transaction():
            old_producer.send(topics.settings.updates_topic, None, b"{}")
            old_producer.flush()
            new_producer.init_transactions()
    assert list(topics.read_values("updates")) == []
