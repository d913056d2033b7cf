"""Complete states of format 1 open with nothing lost. Never regenerate the files.

The service of commit 1099406 wrote the directories in format-1/ from synthetic data, with
`min_count` 2 and `tolerance` 0. The last two read from an Apache Kafka 4.4 broker.

- http: `--window 30d`. Four requests with timed and untimed baskets, an expiry, a delete, an add
  and an idempotency key; then SIGKILL and a WAL checkpoint.
- kafka: `--window 6`, three partitions. The outbox relay was stopped at seq 3; three inserts, a
  tombstone and an invalid record followed.
- debezium: `--window 30d`, two partitions, rows keyed by (order_id, line). Order 102 has two rows
  of tea, order 103 returned its milk, and order 104 has only a return.
"""

import hashlib
import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import msgspec
import pytest

from streamer.ingest.records.adapter_factory import create_adapter
from streamer.model.format_v1 import UpdateMessage
from streamer.model.messages import decode_message
from streamer.service.errors import IdempotencyKeyReusedError
from streamer.service.kafka.connector import KafkaConnector
from streamer.service.kafka.input_checkpoint import decode_input_checkpoint
from streamer.service.storage.state_store import StateStore
from streamer.settings.input_settings import InputSettings
from streamer.settings.kafka_settings import KafkaSettings
from streamer.settings.service_settings import ServiceSettings, build_miner_settings
from tests.support.adapter_pipeline import make_record
from tests.support.stepped_service import SteppedService, get_baskets

FIXTURE_DIRECTORY = Path(__file__).with_name("format-1")
DEBEZIUM_INPUT = InputSettings(
    input="debezium", basket="order_id", item="sku", quantity="qty", time="placed"
)
RULE_IDS = {
    "tea → jam": "a594894e6dcf6e68cbd5c0e37b0060d6",
    "jam → tea": "eb5bd5d511f6b0a15e7e852a98b0508d",
    "tea → milk": "8f0cebe929ec4f6d218f4fcda03de93a",
    "milk → tea": "ef26aeea2080b13c7d3f86184032c512",
}
MARCH_1_NOON_US = 1_772_366_400_000_000
DAY_US = 86_400_000_000


@pytest.fixture
def open_state(tmp_path):
    """Load a copy of a fixture with its original settings. Kafka is attached, but not started."""

    @contextmanager
    def open_copy(name, window, input_settings=None):
        input_settings = input_settings or InputSettings()
        settings = build_miner_settings({"window": window, "min_count": 2, "tolerance": 0})
        state_directory = shutil.copytree(FIXTURE_DIRECTORY / name, tmp_path / name)
        with StateStore(state_directory, max_outbox=2**20, max_idempotency_keys=10) as store:
            service = SteppedService(
                store,
                ServiceSettings(),
                settings,
                input_settings.get_input_config(),
                lambda: service.now,
            )
            if name != "http":
                KafkaConnector(
                    service, KafkaSettings(kafka="127.0.0.1:9", name="shop"), input_settings
                )
            service.seq_before_load = store.metadata.seq
            service.load_state()
            yield service

    return open_copy


def assert_state(service, generation, seq, rule_counts):
    """`rule_counts` maps each rule to its count and its antecedent's count."""
    assert (service.committed_view.generation, service.seq_before_load) == (generation, seq)
    # A setting that was added since may publish one update, which must change no rule.
    assert service.committed_view.seq in (seq, seq + 1)
    rules = list(service.committed_view.result.get_published_rules())
    assert {str(rule): (rule.count, rule.antecedent_count) for rule in rules} == rule_counts
    assert all(rule.id == RULE_IDS[str(rule)] for rule in rules)
    assert service.update_buffer.rule_added_at.keys() == {rule.id for rule in rules}
    assert all(added_at <= seq for added_at, _ in service.update_buffer.rule_added_at.values())


def test_http_state_in_format_1_opens_complete(open_state):
    with open_state("http", "30d") as service:
        assert get_baskets(service) == {
            "h-1": {"tea", "jam", "café"},
            "h-2": {"tea", "jam", "milk"},
            "7": {"tea", "12"},
            "untimed": {"tea", "jam"},
            "empty": set(),
        }
        assert_state(service, "1f2ccfd6cb87b25d", 4, {"tea → jam": (3, 4), "jam → tea": (3, 3)})


def test_http_state_in_format_1_keeps_basket_times(open_state):
    """h-1 is dated January 20, basket 7 February 5, and the other three February 10."""
    with open_state("http", "30d") as service:
        service.post_events([{"id": "new", "items": [], "time": "2026-02-19T00:00:00Z"}])
        assert get_baskets(service).keys() == {"7", "h-2", "untimed", "empty", "new"}
        service.post_events([{"id": "newer", "items": [], "time": "2026-03-11T23:59:59Z"}])
        assert get_baskets(service).keys() == {"h-2", "untimed", "empty", "new", "newer"}
        service.post_events([{"id": "newest", "items": [], "time": "2026-03-12T00:00:00Z"}])
        assert get_baskets(service).keys() == {"new", "newer", "newest"}


def test_http_state_in_format_1_keeps_idempotency_key(open_state):
    body = (
        b'[{"id":"h-2","items":["tea","jam","milk"],"time":"2026-02-10T00:00:00Z"},'
        b'{"id":7,"items":["tea",12],"time":"2026-02-05T00:00:00Z"}]'
    )
    with open_state("http", "30d") as service:
        receipt = service.post_events(
            json.loads(body), "export-1", hashlib.sha256(body).digest()[:16]
        )
        assert (receipt.accepted, receipt.seq) == (2, 2)
        with pytest.raises(IdempotencyKeyReusedError):
            service.post_events([], "export-1", b"another digest")


def test_kafka_state_in_format_1_opens_complete(open_state):
    with open_state("kafka", 6) as service:
        assert get_baskets(service) == {
            "k-4": {"tea", "jam", "milk"},
            "k-5": {"bread"},
            "k-6": {"tea", "jam"},
            "k-7": {"tea", "milk"},
            "k-8": {"bread", "butter"},
        }
        rule_counts = {
            "tea → jam": (2, 3),
            "jam → tea": (2, 2),
            "tea → milk": (2, 3),
            "milk → tea": (2, 2),
        }
        assert_state(service, "c9d4e21b6eb9c98c", 5, rule_counts)

        service.post_events([{"id": "n-1", "items": []}, {"id": "n-2", "items": []}])
        assert get_baskets(service).keys() == {"k-5", "k-6", "k-7", "k-8", "n-1", "n-2"}


def test_kafka_state_in_format_1_keeps_input_checkpoint(open_state):
    with open_state("kafka", 6) as service:
        assert service.source.get_status()["offsets"] == [3, 3, 4]
        checkpoint = decode_input_checkpoint(service.store.read_source_state("kafka"))
    assert checkpoint.topic == "shop.events"
    assert checkpoint.topic_id == "65aebc6f-48fa-4752-a97e-0bed13f9e6aa"
    assert checkpoint.reject_count == 1
    assert checkpoint.consecutive_rejects == 1
    assert checkpoint.consecutive_reject_offsets == {0: 2}
    assert {
        partition: (fingerprint.offset, fingerprint.checksum)
        for partition, fingerprint in checkpoint.fingerprints.items()
    } == {0: (2, 3669495296), 1: (2, 607766058), 2: (3, 1625740226)}


def test_kafka_state_in_format_1_keeps_unpublished_entries(open_state):
    with open_state("kafka", 6) as service:
        assert service.outbox.last_dropped_number == 3
        assert service.outbox.get_token(3) == "71e77fb62ccd42f2"
        inserts, tombstone, invalid, *_ = service.outbox.read_entries(3)
    updates = [decode_message(entry.update, UpdateMessage) for entry in (inserts, tombstone)]
    assert [(update.seq, update.baskets) for update in updates] == [(4, 6), (5, 5)]
    assert (invalid.number, invalid.token, invalid.update) == (6, "ddfc0493e29508a7", None)
    [reject] = map(json.loads, invalid.rejects)
    assert (reject["partition"], reject["offset"], reject["field"]) == (0, 2, "items")


def test_debezium_state_in_format_1_opens_complete(open_state):
    with open_state("debezium", "30d", DEBEZIUM_INPUT) as service:
        assert get_baskets(service) == {order: {"tea", "jam"} for order in ("101", "102", "103")}
        assert_state(service, "469feff8087dafdd", 2, {"tea → jam": (3, 3), "jam → tea": (3, 3)})
        assert service.source.get_status()["offsets"] == [5, 5]
        source_state = service.store.read_source_state("adapter")
    orders = {order_id: msgspec.msgpack.decode(data) for order_id, data in source_state.items()}
    assert orders.keys() == {"101", "102", "103", "104"}
    assert orders["102"][:4] == [
        2,
        MARCH_1_NOON_US + DAY_US,
        2,
        {"[1, 102]": ["tea", 10**6], "[2, 102]": ["jam", 10**6], "[3, 102]": ["tea", 500_000]},
    ]
    assert orders["104"][:4] == [
        4,
        MARCH_1_NOON_US + 3 * DAY_US,
        0,
        {"[1, 104]": ["tea", -2 * 10**6]},
    ]


def make_delete(order_id, line):
    value = {"before": None, "after": None, "source": {}, "op": "d"}
    return make_record(value, {"order_id": order_id, "line": line})


def make_tea_insert(order_id, line, quantity):
    key = {"order_id": order_id, "line": line}
    row = key | {"sku": "tea", "qty": quantity, "placed": MARCH_1_NOON_US}
    return make_record({"before": None, "after": row, "source": {}, "op": "c"}, key)


@pytest.mark.parametrize(
    ("change", "order_id", "expected_items"),
    [
        pytest.param(make_delete(101, 1), "101", {"jam"}, id="delete the only row of an item"),
        pytest.param(make_delete(102, 1), "102", {"tea", "jam"}, id="delete one of two rows"),
        pytest.param(make_delete(103, 4), "103", {"tea", "jam", "milk"}, id="delete a return"),
        pytest.param(make_tea_insert(104, 2, 2), "104", None, id="purchase equals the return"),
        pytest.param(make_tea_insert(104, 2, 3), "104", {"tea"}, id="purchase exceeds the return"),
    ],
)
def test_debezium_state_in_format_1_applies_change_to_stored_rows(
    open_state, change, order_id, expected_items
):
    with open_state("debezium", "30d", DEBEZIUM_INPUT) as service:
        adapter = create_adapter(
            DEBEZIUM_INPUT, service.settings, service.store.read_source_state("adapter").items()
        )
        decoded = adapter.decode_records([change])
        assert not decoded.rejects
        service.submit_events(decoded.batch, 1)
        service.process_next_batch(wait=False)
        assert get_baskets(service).get(order_id) == expected_items
