"""Throughput of Debezium input in Avro, against the same changes in JSON with schemas."""

from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from scripts.benchmarks import data
from scripts.benchmarks.report import format_ratio, print_row, print_table_header
from scripts.benchmarks.serving import iterate_order_lines, produce_records, time_service
from tests.support.avro_records import make_record_schema, serve_registry
from tests.support.broker import Broker

BASKET_COUNT = 15_000
PREFIX = "shop.public.order_lines"
TIME_MS = 1_800_000_000_000
LONG, STRING = ["null", "long"], ["null", "string"]
TIMES = {"ts_ms": TIME_MS, "ts_us": TIME_MS * 10**3, "ts_ns": TIME_MS * 10**6}
# The fields that Debezium's PostgreSQL connector writes.
KEY_SCHEMA = make_record_schema(f"{PREFIX}.Key", id="long")
ROW_SCHEMA = make_record_schema(
    f"{PREFIX}.Value", id="long", order_id="long", sku="string", qty="int"
)
SOURCE_SCHEMA = make_record_schema(
    "io.debezium.connector.postgresql.Source",
    **dict.fromkeys(("version", "connector", "name"), "string"),
    ts_ms="long",
    snapshot=STRING,
    db="string",
    sequence=STRING,
    ts_us=LONG,
    ts_ns=LONG,
    schema="string",
    table="string",
    **dict.fromkeys(("txId", "lsn", "xmin"), LONG),
    origin=STRING,
    origin_lsn=LONG,
)
BLOCK_SCHEMA = make_record_schema(
    "event.block", id="string", total_order="long", data_collection_order="long"
)
VALUE_SCHEMA = make_record_schema(
    f"{PREFIX}.Envelope",
    before=["null", ROW_SCHEMA],
    after=["null", ROW_SCHEMA["name"]],
    source=SOURCE_SCHEMA,
    transaction=["null", BLOCK_SCHEMA],
    op="string",
    **dict.fromkeys(TIMES, LONG),
)


def _to_connect_schema(schema):
    is_optional = isinstance(schema, list)
    schema = schema[1] if is_optional else schema
    schema = ROW_SCHEMA if schema == ROW_SCHEMA["name"] else schema
    if isinstance(schema, str):
        return {
            "type": {"long": "int64", "int": "int32"}.get(schema, schema),
            "optional": is_optional,
        }
    fields = [
        _to_connect_schema(field["type"]) | {"field": field["name"]} for field in schema["fields"]
    ]
    return {"type": "struct", "fields": fields, "optional": is_optional, "name": schema["name"]}


def _make_json_encoder(schema):
    connect_schema = msgspec.Raw(msgspec.json.encode(_to_connect_schema(schema)))
    return lambda value: msgspec.json.encode({"schema": connect_schema, "payload": value})


def _encode_changes(matrix, encode_key, encode_value):
    source = {"version": "3.7.1.Final", "connector": "postgresql", "name": "shop", "db": "shop"}
    source |= {"snapshot": "false", "schema": "public", "table": "order_lines", **TIMES}
    source |= dict.fromkeys(("xmin", "origin", "origin_lsn"))
    for row_id, (order, item) in enumerate(iterate_order_lines(matrix, BASKET_COUNT)):
        lsn = 30_000_000 + 200 * row_id
        change = {
            "before": None,
            "after": {"id": row_id, "order_id": order, "sku": str(item), "qty": 1},
            "source": source | {"sequence": f'["{lsn - 200}","{lsn}"]', "txId": order, "lsn": lsn},
            "transaction": None,
            "op": "c",
            **TIMES,
        }
        yield encode_key({"id": row_id}), encode_value(change)


def report_avro():
    title = "Debezium in Avro, window 100,000 at 0.1%, in records/s"
    print_table_header(title, "Data", "JSON with schemas", "Avro", "Ratio")
    flags = "--input", "debezium", "--basket", "order_id", "--item", "sku", "--quantity", "qty"
    with (
        TemporaryDirectory() as directory,
        Broker(Path(directory)) as broker,
        serve_registry() as registry,
    ):
        for name, matrix in data.load_available([("shop",)]):
            rates = []
            for service_name, make_encoder, extra_flags in (
                ("json", _make_json_encoder, ()),
                ("avro", registry.register_schema, ("--schema-registry", registry.url)),
            ):
                records = _encode_changes(matrix, *map(make_encoder, (KEY_SCHEMA, VALUE_SCHEMA)))
                record_count = produce_records(broker, f"{service_name}.events", records)
                seconds = time_service(broker, service_name, record_count, flags + extra_flags)
                rates.append(record_count / seconds)
            rounded_rates = (int(round(rate, -2)) for rate in rates)
            print_row(name, *rounded_rates, format_ratio(rates[1] / rates[0]))
