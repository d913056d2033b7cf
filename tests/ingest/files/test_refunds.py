"""Conversion of orders with returns to events."""

import polars as pl
import pytest

from tests.support.file_fixtures import invoke_cli, parse_jsonl

COLUMNS = {"basket": "order", "item": "sku", "quantity": "qty"}
LINES = pl.DataFrame(
    [
        ("partial", "tea", 2.0),
        ("refunded", "tea", 1.0),
        ("refunded", "jam", 2.0),
        ("credit", "tea", -1.0),
        ("partial", "jam", 1.0),
        ("fractions", "tea", 0.1),
        ("fractions", "tea", 0.2),
        ("zeroed", "tea", 0.0),
        ("credit", "fee", 0.0),
        ("partial", "jam", -1.0),
        ("refunded", "tea", -1.0),
        ("refunded", "jam", -3.0),
        ("fractions", "tea", -0.3),
    ],
    schema=["order", "sku", "qty"],
    orient="row",
)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "ndjson", "xlsx"])
def test_read_events_deletes_refunded_orders_and_skips_credit_notes(
    load_events, report_lines, tmp_path, suffix
):
    path = tmp_path / f"lines.{suffix}"
    getattr(LINES, "write_excel" if suffix == "xlsx" else f"write_{suffix}")(path)
    assert [(event.op, event.id, event.items) for event in load_events(path, **COLUMNS)] == [
        ("delete", "refunded", None),
        ("delete", "fractions", None),
        ("delete", "zeroed", None),
        ("insert", "partial", ["tea"]),
    ]
    assert report_lines[1:] == [
        "3 orders with no positive net quantity, to be deleted: refunded, fractions, zeroed",
        "1 order with returns and no purchase, skipped: credit",
    ]


def test_read_events_with_refund_in_another_file_deletes_the_order(load_events, write_file):
    purchases = write_file("shop,order,sku,qty,day\nA,1,tea,1,2026-01-01\n", "purchases.csv")
    refunds = write_file("shop,order,sku,qty,day\nA,1,tea,-1,2026-01-05\n", "refunds.csv")
    [event] = load_events(purchases, refunds, **COLUMNS | {"basket": "shop,order", "time": "day"})
    assert (event.op, event.id) == ("delete", "A|1")


def test_replay_with_full_count_window_deletes_before_it_inserts(write_file):
    events_path = write_file(
        '{"id": 1, "items": ["tea"]}\n{"id": 2, "items": ["tea"]}\n', "earlier.jsonl"
    )
    export_path = write_file("order,sku,qty\n3,tea,1\n2,tea,1\n2,tea,-1\n")
    flags = [f"--{name}={column}" for name, column in COLUMNS.items()]
    result = invoke_cli(
        "replay", events_path, export_path, *flags, "--window", 2, "--batch-size", 1
    )
    assert [update["baskets"] for update in parse_jsonl(result)] == [1, 2, 1, 2]
