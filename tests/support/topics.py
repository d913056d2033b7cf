"""Accesses one service's topics through plain kafka-python clients, as its users do."""

import json
from fractions import Fraction
from secrets import token_hex

import msgpack
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from streamer.settings.kafka_settings import ClusterSettings
from tests.support import oracle
from tests.support.processes import wait_until
from tests.support.rule_replica import apply_update, get_rule_counts


def make_baskets(start, stop, items="ab"):
    return [{"id": f"o-{number}", "items": list(items)} for number in range(start, stop)]


def get_expected_rules(events, window=None):
    """Return the oracle's rules at min_count 2 and min_confidence 1/2, as the fixtures use."""
    expected_window = oracle.Window(window)
    expected_window.apply(events)
    return oracle.mine_rules(expected_window.baskets, 2, Fraction(1, 2))


def decode_value(data):
    return json.loads(data) if data.startswith((b"{", b"[")) else msgpack.unpackb(data)


def apply_updates(updates):
    """Return the rules by id after `updates`, asserting that no seq or part is lost or repeats."""
    rules, generation, expected = {}, None, None
    for update in updates:
        if update["generation"] != generation:
            rules, generation, expected = {}, update["generation"], (1, 1)
        seq, part = update["seq"], update.get("part", 1)
        assert (seq, part) == expected
        expected = (seq + 1, 1) if part == update.get("parts", 1) else (seq, part + 1)
        apply_update(rules, update)
    return rules


class Topics:
    def __init__(self, address):
        self.address = address
        self._brokers = address.split(",")
        self.name = f"shop-{token_hex(4)}"
        self.events_topic = f"{self.name}.events"
        self.flags = ("--kafka", address, "--name", self.name)
        self.settings = ClusterSettings(kafka=address, name=self.name)

    def open_admin(self):
        return KafkaAdminClient(bootstrap_servers=self._brokers)

    def open_producer(self, **options):
        return KafkaProducer(bootstrap_servers=self._brokers, **options)

    def create_topic(self, suffix="events", partitions=1, config=None):
        topic_spec = {
            "num_partitions": partitions,
            "replication_factor": 1,
            "configs": config or {},
        }
        with self.open_admin() as admin:
            admin.create_topics({f"{self.name}.{suffix}": topic_spec}, wait_for_metadata=True)

    def delete_topic(self, suffix):
        with self.open_admin() as admin:
            name = f"{self.name}.{suffix}"
            admin.delete_topics([name])
            wait_until(lambda: name not in admin.list_topics())

    def send_records(self, values, keys=None, partition=None, **options):
        """Send bytes and None unchanged, and any other key or value as JSON."""
        with self.open_producer(linger_ms=20, batch_size=2**18, **options) as producer:
            futures = [
                producer.send(
                    self.events_topic, _encode_value(value), _encode_value(key), partition=partition
                )
                for value, key in zip(values, keys or [None] * len(values), strict=True)
            ]
            producer.flush()
            for future in futures:
                future.get()

    def get_end_offsets(self, suffix="events"):
        topic = self.events_topic if suffix == "events" else f"{self.name}.{suffix}"
        with self._open_consumer() as consumer:
            partitions = sorted(consumer.partitions_for_topic(topic))
            end_offsets = consumer.end_offsets(
                [TopicPartition(topic, number) for number in partitions]
            )
        return [end for _, end in sorted(end_offsets.items())]

    def read_records(self, suffix, partition_index=0):
        """Yield every committed record of one partition."""
        partition = TopicPartition(f"{self.name}.{suffix}", partition_index)
        with self._open_consumer() as consumer:
            consumer.assign([partition])
            end = consumer.end_offsets([partition])[partition]
            while consumer.position(partition) < end:
                yield from consumer.poll(20).get(partition, [])

    def read_values(self, suffix):
        return (decode_value(record.value) for record in self.read_records(suffix))

    def read_rules_table(self):
        """Return the latest value of each key of the rules topic, without tombstones."""
        latest_values = {record.key.decode(): record.value for record in self.read_records("rules")}
        return {key: decode_value(value) for key, value in latest_values.items() if value}

    def wait_until_caught_up(self, service, timeout_seconds=60):
        """Wait until `service` has applied all the input and published all the output."""
        wait_until(lambda: _get_status(service)["kafka"]["connected"], timeout_seconds)
        end_offsets = self.get_end_offsets()

        def get_caught_up_status():
            status = _get_status(service)
            kafka_status = status["kafka"]
            is_applied = (
                kafka_status["offsets"] == end_offsets
                and kafka_status["published_seq"] == status["seq"]
            )
            return is_applied and not kafka_status["unpublished_bytes"] and status

        status = wait_until(get_caught_up_status, timeout_seconds)
        # A transaction becomes visible shortly after its commit is acknowledged.
        wait_until(lambda: self._get_transaction_state() == "CompleteCommit")
        return status

    def read_published_rules(self, service):
        """Return the rules in the oracle's format, asserting that topics and service agree."""
        self.wait_until_caught_up(service)
        rules = apply_updates(self.read_values("updates"))
        assert self.read_rules_table() == rules
        assert service.get_status()["rules"] == len(rules)
        return get_rule_counts(rules.values())

    def _get_transaction_state(self):
        with self.open_admin() as admin:
            return admin.describe_transactions([self.name])[self.name].state.value

    def _open_consumer(self):
        return KafkaConsumer(
            bootstrap_servers=self._brokers,
            isolation_level="read_committed",
            auto_offset_reset="earliest",
            fetch_max_wait_ms=20,
        )


def _encode_value(value):
    return value if value is None or isinstance(value, bytes) else json.dumps(value).encode()


def _get_status(service):
    try:
        return service.get_status()
    except Exception as error:
        raise AssertionError(f"the service does not respond:\n{service.read_log()}") from error
