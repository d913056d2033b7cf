"""Consumption of the input topic by a real service."""

import json
from pathlib import Path

import msgpack

from streamer.client.kafka_event_producer import EventProducer
from streamer.model.events import Event
from streamer.service.source_protocol import LINES_NAMESPACE
from streamer.service.storage.state_store import StateStore
from tests.support.processes import wait_until
from tests.support.topics import get_expected_rules, make_baskets

VALID_EVENT = {"id": "o-good", "items": ["a", "b"]}


def test_input_every_codec_and_record_format_is_applied_with_zero_lag(topics, start_service):
    topics.create_topic()
    events = []
    for number, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        # A producer sends a batch uncompressed unless compression reduces its size.
        batch = make_baskets(number * 50, number * 50 + 50, ["a", codec])
        topics.send_records(batch, compression_type=codec)
        events += batch
    msgpack_events, array_events = make_baskets(200, 202, "ab"), make_baskets(202, 205, "bc")
    topics.send_records([*map(msgpack.packb, msgpack_events), array_events])
    topics.send_records([{"items": ["b", "c"]}, None], keys=[b"keyed", b"o-0"])
    events += [
        *msgpack_events,
        *array_events,
        {"id": "keyed", "items": ["b", "c"]},
        {"op": "delete", "id": "o-0"},
    ]

    with topics.open_producer(transactional_id=f"{topics.name}-upstream") as producer:
        producer.init_transactions()
        for number, end_transaction in enumerate(
            [producer.commit_transaction, producer.abort_transaction]
        ):
            producer.begin_transaction()
            producer.send(topics.events_topic, b'{"id": %d, "items": ["a", "b"]}' % number).get()
            end_transaction()
    events.append({"id": 0, "items": ["a", "b"]})

    service = start_service()
    assert topics.read_published_rules(service) == get_expected_rules(events)
    assert service.get_status()["kafka"]["lag"] == 0
    metrics = service.http.get("/metrics").text
    assert "streamer_kafka_lag 0.0" in metrics
    assert "streamer_kafka_connected 1.0" in metrics
    assert service.stop() == 0, service.read_log()
    assert get_group_offsets(topics) == topics.get_end_offsets()


def test_input_late_topic_and_added_partitions_are_consumed(topics, start_service):
    service = start_service("--topic", topics.events_topic)
    wait_until(lambda: "does not exist" in service.get_status()["kafka"]["problem"])
    topics.create_topic()
    topics.send_records(make_baskets(0, 3))
    topics.wait_until_caught_up(service)
    with topics.open_admin() as admin:
        admin.create_partitions({topics.events_topic: 3})
    wait_until(lambda: len(topics.get_end_offsets()) == 3)
    topics.send_records(make_baskets(3, 6, "bc"), partition=2)
    assert topics.read_published_rules(service) == get_expected_rules(
        make_baskets(0, 3) + make_baskets(3, 6, "bc")
    )


def test_input_invalid_record_is_rejected_atomically_once_without_content(topics, start_service):
    service = start_service("--max-basket-items", "3")
    topics.wait_until_caught_up(service)
    oversized_add = {"op": "add", "id": "o-0", "items": ["private", "x"]}
    partly_invalid = [VALID_EVENT, {"id": "o-8", "items": "private"}]
    topics.send_records(
        [
            *make_baskets(0, 2),
            b"private",
            partly_invalid,
            oversized_add,
            *make_baskets(2, 3),
            {"id": "o-1"},
        ]
    )
    topics.wait_until_caught_up(service)
    service.kill()
    service.start()

    assert topics.read_published_rules(service) == get_expected_rules(make_baskets(0, 3))
    rejects = list(topics.read_values("rejects"))
    assert [(reject["offset"], reject["position"], reject["field"]) for reject in rejects] == [
        (2, 0, "event"),
        (3, 1, "items"),
        (4, 0, "items"),
        (6, 0, "items"),
    ]
    assert "private" not in str(rejects) + service.read_log()
    assert "streamer_kafka_rejects_total 4.0" in service.http.get("/metrics").text


def test_input_max_consecutive_rejects_pauses_before_first_reject(topics, start_service):
    service = start_service()
    topics.wait_until_caught_up(service)
    invalid_events = [{"order": number, "items": ["a", "c"]} for number in range(1000)]
    topics.send_records([*invalid_events[:999], *make_baskets(0, 2), *invalid_events[:400]])
    assert topics.wait_until_caught_up(service)["kafka"]["paused"] is None

    topics.send_records([*invalid_events[400:], *make_baskets(2, 4)])
    for restart_flags in ([], ["--max-rejects", "1001"]):
        assert "field id" in wait_until(lambda: service.get_status()["kafka"]["paused"])
        wait_until(lambda: service.get_status()["kafka"]["lag"] == 1002)
        wait_until(lambda: get_group_offsets(topics) == [1001])
        assert service.get_status()["baskets"] == 2
        service.kill()
        service.start(*service.flags, *restart_flags)

    assert topics.read_published_rules(service) == get_expected_rules(make_baskets(0, 4))
    offsets = [reject["offset"] for reject in topics.read_values("rejects")]
    assert offsets == [*range(999), *range(1001, 2001)]


def test_input_debezium_rows_after_crash_are_restored(topics, start_service):
    def make_change(op, row, order=None, sku=None):
        after = {"id": row, "order_id": order, "sku": sku} if order else None
        return {"id": row}, {"op": op, "before": None, "after": after, "source": {}}

    def send_changes(*changes):
        keys, values = zip(*changes, strict=True)
        topics.send_records(values, keys)

    topics.create_topic(partitions=2)
    lines = [(7, "p"), (7, "q"), (8, "p"), (8, "q"), (9, "p"), (9, "p"), (9, "r"), (10, "p")]
    send_changes(*(make_change("r", row, *line) for row, line in enumerate(lines)))
    service = start_service("--input", "debezium", "--basket", "order_id", "--item", "sku")
    topics.wait_until_caught_up(service)
    service.kill()

    send_changes(
        make_change("u", 6, 9, "q"), make_change("d", 4), make_change("d", 7), ({"id": 7}, None)
    )
    send_changes(make_change("u", 6, 9, "q"))
    service.start()
    assert topics.read_published_rules(service) == get_expected_rules(make_baskets(0, 3, "pq"))


def test_input_mapped_messages_after_crash_are_applied_once(topics, start_service, tmp_path):
    def make_order(number, kind="placed"):
        return {"kind": kind, "order": {"number": number, "lines": [{"sku": "p"}, {"sku": "q"}]}}

    config = tmp_path / "mapping.toml"
    config.write_text(
        """
        where = "kind != 'viewed'"
        [mapping]
        id = "order.number"
        items = "order.lines[].sku"
        op = "kind == 'cancelled' && 'delete' || 'insert'"
        """
    )
    service = start_service("--config", config)
    topics.wait_until_caught_up(service)
    topics.send_records([make_order(1), make_order(2), make_order(3), make_order(4, "viewed")])
    topics.wait_until_caught_up(service)
    service.kill()
    topics.send_records([make_order(1, "cancelled"), {"kind": "placed"}])
    service.start()
    assert topics.read_published_rules(service) == get_expected_rules(make_baskets(0, 2, "pq"))
    assert [reject["offset"] for reject in topics.read_values("rejects")] == [5]


def test_input_refund_after_crash_uses_stored_quantities_until_erased(topics, start_service):
    def make_call(event, order_id, **quantities):
        products = [{"sku": sku, "quantity": quantity} for sku, quantity in quantities.items()]
        return {"event": event, "properties": {"order_id": order_id, "products": products}}

    service = start_service("--config", Path(__file__).parents[3] / "config/mappings/segment.toml")
    topics.wait_until_caught_up(service)
    topics.send_records([make_call("Order Completed", id, p=2, q=1, r=1) for id in "ab"])
    topics.wait_until_caught_up(service)
    service.kill()
    topics.send_records([make_call("Order Refunded", id, p=1, r=1) for id in "ab"])
    service.start()
    assert topics.read_published_rules(service) == get_expected_rules(make_baskets(0, 2, "pq"))

    service.stop()
    service.start("--confirm-change").post_events({"op": "delete", "id": "a"})
    service.stop()
    with StateStore(service.state) as store:
        assert store.read_source_state(LINES_NAMESPACE).keys() == {"b"}


def test_event_producer_unkeyed_arrays_use_partition_of_basket_key(topics):
    topics.create_topic(partitions=3)
    long_items = ["x" * 1000] * 100
    with EventProducer(topics.settings) as event_producer:
        event_producer.send_events([Event(number, long_items) for number in range(60)])
    topics.send_records([None] * 60, keys=[b"%d" % number for number in range(60)])

    for partition in range(3):
        records = list(topics.read_records("events", partition))
        event_arrays = [json.loads(record.value) for record in records if record.value]
        keyed_ids = [int(record.key) for record in records if record.key]
        assert len(event_arrays) > 1
        assert [event["id"] for event_array in event_arrays for event in event_array] == keyed_ids


def get_group_offsets(topics):
    with topics.open_admin() as admin:
        offsets = admin.list_group_offsets(topics.name)[topics.name]
    return [position.offset for _, position in sorted(offsets.items())]


def test_input_records_behind_open_transaction_count_as_lag(topics, start_service):
    topics.create_topic()
    with topics.open_producer(transactional_id=f"{topics.name}-other") as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(topics.events_topic, b'{"id": "open", "items": ["a"]}').get()
        topics.send_records(make_baskets(0, 1000))
        service = start_service()
        wait_until(lambda: service.get_status()["kafka"]["lag"] == 1001)
        assert service.get_status()["baskets"] == 0
        producer.abort_transaction()
    assert topics.wait_until_caught_up(service)["baskets"] == 1000
