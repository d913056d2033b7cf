"""The private kafka-python names that streamer uses exist, and only `compat` uses them."""

import ast
import inspect
import socket
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.producer.sender import Sender
from kafka.record import MemoryRecords, MemoryRecordsBuilder

import streamer
from streamer.kafka import compat

PUBLIC_MODULES = {"kafka", "kafka.admin", "kafka.errors", "kafka.partitioner"}


@pytest.fixture
def client_options():
    """Options for a socket that never responds. With `api_version`, clients skip the bootstrap."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield {"bootstrap_servers": f"127.0.0.1:{server.getsockname()[1]}", "api_version": (3, 0)}


@pytest.fixture
def consumer(client_options):
    with closing(KafkaConsumer(**client_options)) as consumer:
        yield consumer


@pytest.fixture
def producer(client_options):
    producer = KafkaProducer(transactional_id="compat", **client_options)
    yield producer
    compat.remove_exit_hook(producer)
    compat.force_close_producer(producer, 10)


def test_get_fetch_positions_after_seek_returns_offset(consumer):
    partition = TopicPartition("topic", 0)
    consumer.assign([partition])
    consumer.seek(partition, 7)
    assert compat.get_fetch_positions(consumer) == {("topic", 0): 7}


def test_set_partition_fetch_bytes_replaces_value_that_fetcher_reads(consumer):
    compat.set_partition_fetch_bytes(consumer, 123)
    assert consumer._fetcher.config["max_partition_fetch_bytes"] == 123
    assert "=self.config['max_partition_fetch_bytes']" in inspect.getsource(Fetcher)


def test_install_record_decoder_replaces_class_that_fetcher_instantiates(consumer):
    builder = MemoryRecordsBuilder(2, 0, 1000)
    builder.append(0, None, b"value")
    builder.close()
    payloads = []

    def decode_batch(batch, _topic, _partition):
        payloads.append(compat.get_batch_payload(batch))
        return iter(())

    partition = TopicPartition("topic", 0)
    context = compat.DecoderContext(decode_batch, consumer.pause, {partition: 1000})
    compat.install_record_decoder(consumer, context)
    decoder = consumer._fetcher.PartitionRecords(0, partition, MemoryRecords(builder.buffer()))
    assert decoder.take() == []
    assert decoder.next_fetch_offset == 1
    assert payloads == [bytes(builder.buffer()[61:])]  # The batch header has 61 bytes.
    assert "self.PartitionRecords(" in inspect.getsource(Fetcher)


@pytest.mark.parametrize(
    "name",
    [
        "_consume_aborted_transactions_up_to",
        "_contains_abort_marker",
        "_maybe_raise_next_inline_exception",
        "_next_inline_exception",
        "_unpack_records",
        "aborted_producer_ids",
        "drain",
        "isolation_level",
        "leader_epoch",
        "next_fetch_offset",
        "record_iterator",
        "take",
        "topic_partition",
    ],
)
def test_partition_records_base_class_has_member_that_decoder_uses(name):
    assert name in dir(Fetcher.PartitionRecords(0, TopicPartition("topic", 0), MemoryRecords(b"")))


def test_remove_exit_hook_clears_registered_hook(producer):
    assert producer._cleanup is not None
    compat.remove_exit_hook(producer)
    assert producer._cleanup is None


def test_force_close_producer_without_broker_stops_sender_thread(producer):
    assert producer._closed is False
    compat.force_close_producer(producer, 10)
    assert not producer._sender.is_alive()


def test_commit_transaction_without_broker_returns_false_on_timeout(producer, monkeypatch):
    manager = producer._transaction_manager
    # Only a broker can start a transaction, so simulate that state.
    monkeypatch.setattr(manager, "_transaction_started", True)
    monkeypatch.setattr(manager, "_transition_to", lambda *_, **__: None)
    assert compat.commit_transaction(producer, 0.01) is False


def test_network_client_with_unreachable_coordinator_keeps_transactional_request(
    client_options, monkeypatch
):
    monkeypatch.setattr(compat.NetworkClient, "maybe_connect", lambda *_, **__: None)
    manager = Mock(**{"is_completing.return_value": False})
    with closing(compat.NetworkClient(**client_options)) as client:
        sender = Mock(_client=client, _transaction_manager=manager, _force_close=False)
        sender.config = {"request_timeout_ms": 1}
        Sender._maybe_send_pending_request(sender)
    manager.retry.assert_called_once_with(manager.next_request_handler.return_value)


def test_use_fastest_gzip_level_changes_level_of_record_batches():
    compat.use_fastest_gzip_level()
    builder = compat.default_records.DefaultRecordBatchBuilder(2, 1, False, -1, -1, -1, 10_000)
    builder.append(0, 0, None, b"a" * 1000, [])
    gzip_header = bytes(builder.build())[builder.HEADER_STRUCT.size :]
    assert gzip_header[8] == 4  # RFC 1952: XFL is 4 for the fastest algorithm.


def test_modules_other_than_compat_use_only_public_api():
    violations = []
    for path in Path(streamer.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
        modules |= {node.name for node in nodes if isinstance(node, ast.alias)}
        kafka_modules = {name for name in modules if name and name.split(".")[0] == "kafka"}
        if not kafka_modules or path == Path(compat.__file__):
            continue
        violations += [f"{path.name}: {name}" for name in kafka_modules - PUBLIC_MODULES]
        violations += [
            f"{path.name}: {ast.unparse(node)}"
            for node in nodes
            if isinstance(node, ast.Attribute)
            and node.attr.startswith("_")
            and not node.attr.endswith("__")
            and ast.unparse(node.value) != "self"
        ]
    assert violations == []
