"""Avro records through the transcoder, each adapter and the engine, with a loopback registry."""

import random
import time
from base64 import b64encode
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from streamer import InvalidSetting
from streamer.ingest.records.native import batch_to_dicts
from streamer.kafka.schema_registry import RegistryUnavailableError
from streamer.service.kafka.record_transcoder import RecordTranscoder
from streamer.settings.input_settings import InputSettings
from streamer.settings.schema_registry_settings import SchemaRegistrySettings
from tests.support.adapter_pipeline import AdapterPipeline, make_record
from tests.support.avro_records import make_envelope_schema, make_record_schema, serve_registry
from tests.support.certificates import create_server_context
from tests.support.debezium_records import DEBEZIUM_SETTINGS
from tests.support.processes import find_free_port

STRINGS = {"type": "array", "items": "string"}
EVENT_SCHEMA = make_record_schema("Event", id=["null", "string"], items=["null", STRINGS])
NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)


@pytest.fixture
def registry():
    with serve_registry() as registry:
        yield registry


def create_transcoder(url, input_settings=None, **values):
    settings = SchemaRegistrySettings(schema_registry=url, **values)
    return RecordTranscoder(settings, input_settings or InputSettings())


def apply_records(registry, records, input_settings=None):
    """Return the baskets, and the invalid field by index of rejected record."""
    pipeline = AdapterPipeline(input_settings or {})
    transcoded = create_transcoder(registry.url, pipeline.settings).transcode_records(records)
    decoded = pipeline.adapter.decode_records(*transcoded)
    pipeline.commit_update(pipeline.engine.apply_batch(decoded.batch, now=time.time()))
    assert "secret" not in str(decoded.rejects)
    return pipeline.baskets, {index: error.field for index, error in decoded.rejects.items()}


def test_native_events_of_each_schema_version_are_decoded(registry):
    encode_first = registry.register_schema(EVENT_SCHEMA)
    encode_second = registry.register_schema(
        make_record_schema(
            "Event",
            note="bytes",
            op=["null", {"type": "enum", "name": "Op", "symbols": ["add", "remove"]}],
            attributes={"type": "map", "values": ["null", "double", "boolean"]},
            id="long",
            time={"type": "long", "logicalType": "timestamp-millis"},
        )
    )
    fields = {"note": b"\xff", "attributes": {"status": 200.0, "user": None}, "time": NOON}
    records = [
        make_record(encode_first({"id": "a", "items": ["tea"]})),
        make_record(encode_second(fields | {"id": 7, "op": None})),
        make_record(encode_second(fields | {"id": 8, "op": "add"})),
        make_record({"id": "json", "items": ["jam"]}),
    ]
    transcoded = create_transcoder(registry.url).transcode_records(records * 2)
    assert len(registry.requests) == 2
    event = {"items": ["status=200"], "time": "2024-05-01T12:00:00Z"}
    assert batch_to_dicts(AdapterPipeline({}).adapter.decode_records(*transcoded).batch)[:4] == [
        {"op": "insert", "id": "a", "items": ["tea"]},
        {"op": "insert", "id": "7", **event},
        {"op": "add", "id": "8", **event},
        {"op": "insert", "id": "json", "items": ["jam"]},
    ]


def test_native_keys_in_avro_or_as_integers_give_ids(registry):
    registry.register_schema("long", "other-key")
    encode_event = registry.register_schema(EVENT_SCHEMA)
    encode_text = registry.register_schema("string", "events-key")
    encode_object = registry.register_schema(make_record_schema("Key", id="long"), "Key")
    long_like_avro = b"\x00\x00\x00\x00\x01\x80\x80\x01"  # Valid for schema 1, of another topic.
    keys = {
        "order-1": encode_text("order-1"),
        "ab": encode_text("ab"),
        "10000": encode_object({"id": 10_000}),
        "5": (5).to_bytes(8),
        str(2**40): (2**40).to_bytes(8),
        str(int.from_bytes(long_like_avro)): long_like_avro,
    }
    assert len(keys["ab"]) == len(keys["10000"]) == 8
    value = encode_event({"id": None, "items": ["tea"]})
    records = [make_record(value, key) for key in keys.values()]
    assert apply_records(registry, records) == ({id: {"tea"} for id in keys}, {})
    tombstones = [make_record(None, key) for key in keys.values()]
    invalid_record = make_record(value, encode_text("secret") + b"\x00")
    assert apply_records(registry, [*records, *tombstones, invalid_record]) == ({}, {12: "id"})


def test_mapping_compares_decoded_logical_types(registry):
    total = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    day = {"type": "int", "logicalType": "date"}
    encode = registry.register_schema(
        make_record_schema("Order", ref="string", skus=STRINGS, total=total, day=day)
    )
    settings = {
        "mapping": {"id": "ref", "items": "skus"},
        "where": "total > `9.5` && day == '2024-05-01'",
    }
    order = {"skus": ["tea"], "day": date(2024, 5, 1)}
    records = [
        make_record(encode(order | {"ref": total, "total": Decimal(total)}), b"\x00\x00\x00\x00c")
        for total in ("9.50", "9.51")
    ]
    assert apply_records(registry, records, settings) == ({"9.51": {"tea"}}, {})


@pytest.mark.parametrize("is_flattened", [False, True])
def test_debezium_rows_with_connect_types_are_applied(registry, is_flattened):
    decimal_type = {
        "type": "bytes",
        "logicalType": "decimal",
        "precision": 9,
        "scale": 2,
        "connect.name": "org.apache.kafka.connect.data.Decimal",
        "connect.parameters": {"scale": "2"},
    }
    day_type = {"type": "int", "connect.name": "io.debezium.time.Date"}
    row_schema = make_record_schema(
        "Value", id="long", order_id=decimal_type, sku="string", qty=decimal_type, day=day_type
    )
    envelope_schema = make_envelope_schema(row_schema, make_record_schema("Source", lsn="long"))
    encode_value = registry.register_schema(row_schema if is_flattened else envelope_schema)
    encode_key = registry.register_schema(make_record_schema("Key", id="long"), "events-key")

    def make_upsert(id, sku, quantity, day=19844):
        row = {"id": id, "order_id": Decimal(7), "sku": sku, "qty": Decimal(quantity), "day": day}
        envelope = {"before": None, "after": row, "source": {"lsn": id}, "op": "c"}
        return make_record(encode_value(row if is_flattened else envelope), encode_key(row))

    records = [
        make_upsert(1, "tea", "0.25"),
        make_upsert(2, "jam", "1.50"),
        make_upsert(3, "jam", "-1.50"),
        make_upsert(4, "milk", "1", day=19845),
        make_upsert(5, "scone", "1"),
        make_record(None, encode_key({"id": 5})),
        make_record(None, encode_key({"id": 1}) + b"\x00"),
        make_upsert(6, "bread", "1"),
        make_record(None, {"id": 6}),  # The key as the connector's JsonConverter writes it.
    ]
    settings = DEBEZIUM_SETTINGS | {"where": "day == '2024-05-01'"}
    assert apply_records(registry, records, settings) == ({"7": {"tea"}}, {6: "key"})


def test_invalid_data_or_schema_rejects_only_its_record(registry):
    encode = registry.register_schema(EVENT_SCHEMA)
    registry.register_schema("message Event {}", schemaType="PROTOBUF")
    registry.register_schema({"type": "record"}, schemaType="AVRO")
    registry.register_schema({}, schemaType="JSON")
    valid = encode({"id": "secret", "items": ["tea"]})
    values = [valid[:-2], valid + b"\x00", *(id.to_bytes(5) + b"secret" for id in (2, 3, 99, 99))]
    values += [(4).to_bytes(5) + b'{"id": "json", "items": ["jam"]}', valid]
    baskets, rejects = apply_records(registry, list(map(make_record, values)))
    assert baskets == {"json": {"jam"}, "secret": {"tea"}}
    assert list(rejects.values()) == ["event"] * 2 + ["schema"] * 4
    assert registry.requests.count("/schemas/ids/99") == 1


def test_schema_with_mistyped_default_is_accepted(registry):
    schema = {
        "type": "record",
        "name": "R",
        "fields": [{"name": "a", "type": "int", "default": ""}],
    }
    registry.register_schema(schema, schemaType="AVRO")
    records = [make_record((1).to_bytes(5) + b"\x02")]
    assert create_transcoder(registry.url).transcode_records(records).records[0].value == b'{"a":1}'


def test_recursive_or_zero_width_data_beyond_limits_is_rejected(registry):
    encode = registry.register_schema(
        make_record_schema(
            "Node",
            nulls={"type": "array", "items": "null"},
            parent=["null", "Node"],
            id="long",
            items=STRINGS,
        )
    )
    node = {"nulls": [], "parent": None, "id": 1, "items": ["tea"]}
    header = encode(node)[:5]
    values = [
        encode(node | {"parent": node | {"parent": node}}),
        header + b"\x00\x02" * 400_000,
        header + b"\xfe" + b"\xff" * 7 + b"\x7f",
    ]
    result = apply_records(registry, list(map(make_record, values)))
    assert result == ({"1": {"tea"}}, {1: "event", 2: "event"})


def test_corrupted_data_raises_no_error(registry):
    schema = make_record_schema(
        "Event",
        time={"type": "long", "logicalType": "timestamp-micros"},
        id={"type": "string", "logicalType": "uuid"},
        total={"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 1},
        extra={"type": "map", "values": ["null", "double", STRINGS]},
    )
    event = {"time": NOON, "id": "0" * 32, "total": Decimal(1), "extra": {"a": ["b"], "c": 0.5}}
    valid, generator, records = registry.register_schema(schema)(event), random.Random(1), []
    for _ in range(3000):
        index = generator.randrange(5, len(valid))
        inserted = generator.choice([generator.randbytes(2), b"\xff" * generator.randrange(12)])
        records.append(make_record(valid[:index] + inserted + valid[index + 2 :]))
    assert 0 < len(create_transcoder(registry.url).transcode_records(records).rejects) < 3000


def test_unknown_schema_of_recent_record_is_waited_for(registry):
    transcoder = create_transcoder(registry.url)
    record = make_record((1).to_bytes(5) + b"\x00\x00", timestamp_ms=int(time.time() * 1000))
    with pytest.raises(RegistryUnavailableError, match="id 1 is not in schema_registry yet"):
        transcoder.transcode_records([record])
    registry.register_schema(EVENT_SCHEMA)
    assert transcoder.transcode_records([record]).records[0].value == b'{"id":null,"items":null}'


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        ((503, {}), "status 503"),
        ((403, {"error_code": 40301}), "may read schemas"),
        ((404, {"error_code": 404}), "Confluent-compatible"),
        ((200, "<html>"), "unexpected body"),
        (None, "cannot reach"),
    ],
)
def test_registry_failure_raises_instead_of_rejecting(registry, failure, cause):
    record = make_record(registry.register_schema("long")(1))
    registry.failure = failure
    url = registry.url if failure else f"http://127.0.0.1:{find_free_port()}"
    with pytest.raises(RegistryUnavailableError, match=cause):
        create_transcoder(url).transcode_records([record])


@pytest.mark.parametrize(
    ("credentials", "authorization"),
    [
        ({"username": "app", "password": "pw"}, f"Basic {b64encode(b'app:pw').decode()}"),
        ({"token": "pw"}, "Bearer pw"),
    ],
)
def test_registry_with_mutual_tls_and_authentication_needs_each_setting(
    security_config, credentials, authorization
):
    with serve_registry(create_server_context(security_config, True)) as registry:
        registry.authorization = authorization
        record = make_record(registry.register_schema("long")(7))

        def transcode_with(**values):
            values = {f"schema_registry_{name}": value for name, value in values.items()}
            transcoder = create_transcoder(registry.url, **values)
            return transcoder.transcode_records([record]).records[0].value

        files = {"ca": security_config.ca, "cert": security_config.cert, "key": security_config.key}
        assert transcode_with(**files, **credentials) == b"7"
        for values, cause in [
            (files, "status 401"),
            (credentials, "CERTIFICATE_VERIFY_FAILED"),
            (credentials | {"ca": security_config.ca}, "cannot reach"),
        ]:
            with pytest.raises(RegistryUnavailableError, match=cause):
                transcode_with(**values)


@pytest.mark.parametrize(
    ("url", "values", "message"),
    [
        (None, {"schema_registry_token": "a"}, "schema_registry_token needs schema_registry"),
        ("https://app:pw@a", {}, "cannot be the given value"),
        ("https://a", {"schema_registry_username": "a"}, "set both"),
        ("http://a", {"schema_registry_ca": "ca.pem"}, "https URL"),
        ("https://a", {"schema_registry_ca": "missing.pem"}, "cannot read schema_registry_ca"),
    ],
)
def test_invalid_registry_settings_are_rejected(url, values, message):
    with pytest.raises(InvalidSetting, match=message):
        create_transcoder(url, **values)
