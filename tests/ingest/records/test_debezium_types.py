"""Logical types are decoded from the schema. Without one, ambiguous values are rejected."""

import json
from base64 import b64encode
from datetime import UTC, datetime

import pytest

from tests.support.adapter_pipeline import AdapterPipeline, make_record
from tests.support.debezium_records import DEBEZIUM_SETTINGS, make_change, make_row, make_upsert


def encode_unscaled(number):
    return b64encode(number.to_bytes(number.bit_length() // 8 + 1, signed=True)).decode()


def make_decimal(unscaled, scale):
    """Return a value and its schema, as the other typed cells here are."""
    name = "org.apache.kafka.connect.data.Decimal"
    return encode_unscaled(unscaled), {"name": name, "parameters": {"scale": str(scale)}}


def make_temporal(value, type_name):
    return value, {"name": f"io.debezium.time.{type_name}"}


def make_typed_upsert(id=1, flat=False, **cells):
    """A cell is a value, or a tuple of the value and its schema."""
    cells = make_row(id, 9, "p") | cells
    row = {name: cell[0] if type(cell) is tuple else cell for name, cell in cells.items()}
    fields = [{"field": name} | cell[1] for name, cell in cells.items() if type(cell) is tuple]
    if flat:
        return make_record({"schema": {"fields": fields}, "payload": row}, {"id": id})
    schema = {"fields": [{"field": "after", "fields": fields}]}
    return make_record({"schema": schema, "payload": {"op": "c", "after": row}}, {"id": id})


def get_reject(settings, record):
    return AdapterPipeline(DEBEZIUM_SETTINGS | settings).adapter.decode_records([record]).rejects[0]


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize(
    ("quantities", "is_live"),
    [
        ([5, make_decimal(-1000, 3)], True),  # The column was altered from integer.
        ([1, make_decimal(-1000, 3)], False),
        ([make_decimal(250, 2), make_decimal(-2500, 3)], False),
        ([80, make_decimal(-807_500, 4)], False),  # The base64 text is "8620".
        ([81, make_decimal(-807_500, 4)], True),
        ([(1.5, make_decimal(0, 3)[1]), -1], True),  # decimal.format=NUMERIC
        (["1000", -999], True),  # decimal.handling.mode=string
    ],
)
def test_decimal_quantities_with_schema_sum_exactly(quantities, is_live, flat):
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS)
    records = [make_typed_upsert(id, flat, qty=cell) for id, cell in enumerate(quantities)]
    assert pipeline.send_records(*records) == {}
    assert pipeline.baskets == ({"9": {"p"}} if is_live else {})


@pytest.mark.parametrize(
    "record",
    [
        make_typed_upsert(order_id=make_decimal(9, 0), sku=make_decimal(1001, 0)),
        make_typed_upsert(sku=make_decimal(100_100, 2)),
        make_upsert(1, 9.0, 1001.0),  # decimal.handling.mode=double
        make_upsert(1, 9, {"scale": 0, "value": "A+k="}),
    ],
)
def test_decimal_id_and_item_decode_to_integers(record):
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS)
    pipeline.send_records(record)
    assert pipeline.baskets == {"9": {"1001"}}


@pytest.mark.parametrize(
    ("where", "record", "field"),
    [
        (None, make_upsert(1, 9, "p", "8620"), "quantity"),
        (None, make_upsert(1, 9, "A+k="), "sku"),
        (None, make_upsert(1, "CQ==", "p"), "order_id"),
        ("a > b", make_upsert(1, 9, "p", a="A+g=", b="AA=="), "a"),
        ("a > b", make_upsert(1, 9, "p", a="AYag", b="8620"), "where"),
        ("a != `0`", make_upsert(1, 9, "p", a="AYag"), "where"),
        ("a > '2022-01-01'", make_upsert(1, 9, "p", a=19_000), "where"),
    ],
)
def test_ambiguous_value_without_schema_is_rejected_with_connector_property(where, record, field):
    reject = get_reject({"where": where}, record)
    assert reject.field == field
    assert "value.converter.schemas.enable=true" in reject.reason


@pytest.mark.parametrize("quantities", [(5, encode_unscaled(-1000)), (encode_unscaled(1000), -1)])
def test_refund_without_schema_across_change_to_decimal_is_rejected(quantities):
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS)
    pipeline.send_records(make_upsert(1, 9, "p", quantities[0]))
    pipeline.restart()
    records = make_upsert(2, 9, "p", quantities[1]), make_upsert(3, 9, "q", "A+g=")
    assert pipeline.send_records(*records) == {0: "quantity"}
    assert pipeline.baskets == {"9": {"p", "q"}}


def test_text_that_resembles_base64_is_accepted():
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS)
    uuid = b64encode(bytes(range(16))).decode()
    pipeline.send_records(make_upsert(1, uuid, "milk"), make_upsert(2, uuid, "a=b="))
    pipeline.send_records(make_typed_upsert(3, sku="A+k="))
    assert pipeline.baskets == {uuid: {"milk", "a=b="}, "9": {"A+k="}}


@pytest.mark.parametrize(
    ("where", "a", "b", "is_selected"),
    [
        ("a > b", make_decimal(1000, 3), make_decimal(0, 3), True),
        ("a > b", make_decimal(1000, 3), make_decimal(100, 2), False),
        ("a > b", "10.000", "9.000", True),
        ("a > b", 10, "9.5", True),
        ("a == b", "1.000", "1.00", True),
        ("a == b", "007", "7", False),
        ("a == `0.1`", make_decimal(100, 3), None, True),
        ("abs(a) > `1`", make_decimal(-1500, 3), None, True),
        ("a > '10'", "9", None, True),  # A text literal compares as text.
        ("a != 'cancelled'", "cancelled ", None, False),
        ("contains(['paid'], a)", "paid      ", None, True),
        ("a == '2022-01-08'", make_temporal(19_000, "Date"), None, True),
        ("a == '2022-01-08'", make_temporal("2022-01-08Z", "IsoDate"), None, True),
        ("a == '00:00:01'", make_temporal(10**6, "MicroTime"), None, True),
        ("a < b", make_temporal(2000, "Timestamp"), make_temporal(10**6, "MicroTimestamp"), False),
        ("a > '9000'", make_temporal(2**63 - 1, "MicroTimestamp"), None, True),  # infinity
        ("contains(values(@), `1.5`)", make_decimal(15, 1), [], True),
        ("a[0] == b", ["x"], "x", True),
    ],
)
def test_where_compares_decoded_values(where, a, b, is_selected):
    records = [make_typed_upsert(a=a, b=b)]
    if tuple not in (type(a), type(b)):
        records.append(make_upsert(1, 9, "p", a=a, b=b))
    for record in records:
        pipeline = AdapterPipeline(DEBEZIUM_SETTINGS | {"where": where})
        assert pipeline.send_records(record) == {}
        assert bool(pipeline.baskets) == is_selected


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (make_upsert(1, 9, "p"), "is not a column"),
        (make_upsert(1, 9, "p", status="__debezium_unavailable_value"), "REPLICA IDENTITY FULL"),
        (make_typed_upsert(status=("secret!", make_decimal(0, 0)[1])), "logical type"),
    ],
)
def test_where_on_unusable_column_is_rejected(record, reason):
    reject = get_reject({"where": "status != 'cancelled'"}, record)
    assert reject.field == "status"
    assert reason in reject.reason


@pytest.mark.parametrize(
    ("record", "expected_hour"),
    [
        (make_typed_upsert(at=make_temporal(1_767_258_000_000_000, "MicroTimestamp")), 0),
        (make_typed_upsert(at=make_temporal(1_767_258_000 * 10**9, "NanoTimestamp")), 0),
        (make_typed_upsert(at=make_temporal("2026-01-01T09:00:00Z", "IsoTimestamp")), 0),
        (make_typed_upsert(at=make_temporal("2026-01-01T09:00:00Z", "ZonedTimestamp")), 9),
        (make_typed_upsert(at=make_temporal(20_455, "Date")), 15),
        (make_typed_upsert(at=1_767_258_000_000), 9),  # A bigint of epoch milliseconds.
        (make_upsert(1, 9, "p", at="2026-01-02Z"), 15),
    ],
)
def test_timezone_applies_only_to_types_without_zone(record, expected_hour):
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS | {"time": "at"}, timezone="Asia/Tokyo")
    pipeline.send_records(record)
    expected = datetime(2026, 1, 1, expected_hour, tzinfo=UTC)
    assert pipeline.engine.get_view().get_time_range()[0] == expected


def test_mongodb_document_in_extended_json_is_decoded():
    document = {
        "_id": {"$oid": "65a0"},
        "order_id": {"$numberLong": "9"},
        "sku": "p",
        "qty": {"$numberDecimal": "0.5"},
        "at": {"$date": 1_767_258_000_000},
    }
    settings = DEBEZIUM_SETTINGS | {"time": "at", "where": "!deleted_at"}
    pipeline = AdapterPipeline(settings, timezone="Asia/Tokyo")
    assert pipeline.send_records(make_change("c", "65a0", json.dumps(document))) == {}
    assert pipeline.baskets == {"9": {"p"}}
    assert pipeline.engine.get_view().get_time_range()[0] == datetime(2026, 1, 1, 9, tzinfo=UTC)
    pipeline.send_records(make_change("d", "65a0"))
    assert pipeline.baskets == {}
