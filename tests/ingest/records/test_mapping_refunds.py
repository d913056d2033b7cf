import random
import tomllib
from collections import Counter
from itertools import batched
from pathlib import Path

import pytest

from tests.support.adapter_pipeline import AdapterPipeline, make_record

MAPPINGS = Path(__file__).parents[3] / "config" / "mappings"


def create_pipeline(vendor, **miner_settings):
    settings = tomllib.loads((MAPPINGS / f"{vendor}.toml").read_text())
    return AdapterPipeline(settings, **miner_settings)


def make_segment_call(event, products, order_id="o-1", message_id=None):
    properties = {"order_id": order_id, "products": products}
    return {"event": f"Order {event}", "messageId": message_id, "properties": properties}


def make_segment_record(*arguments, **options):
    return make_record(make_segment_call(*arguments, **options))


def make_ga4_record(name, items):
    return make_record({"event": name, "ecommerce": {"transaction_id": "o-1", "items": items}})


PRODUCTS = [
    {"sku": "tea", "product_id": "p1", "quantity": 2},
    {"sku": "jam-s", "product_id": "p2"},
    {"sku": "jam-l", "product_id": "p2", "quantity": "0.3"},
]
ALL_ITEMS = {"tea", "jam-s", "jam-l"}


@pytest.mark.parametrize(
    ("refunds", "expected"),
    [
        ([[{"sku": "jam-s"}]], {"tea", "jam-l"}),
        ([[{"sku": "tea", "quantity": 1}]], ALL_ITEMS),
        ([[{"sku": "tea"}], [{"sku": "tea"}]], {"jam-s", "jam-l"}),
        ([[{"product_id": "p1", "quantity": 2}]], {"jam-s", "jam-l"}),
        ([[{"sku": "jam-s"}], [{"product_id": "p2"}]], {"tea"}),
        ([[{"sku": "jam-l", "quantity": 0.1}]] * 3, {"tea", "jam-s"}),
        ([[{"sku": "jam-s", "quantity": 0}, {"sku": "scone"}]], ALL_ITEMS),
        ([PRODUCTS], None),
        ([[]], None),
    ],
)
def test_segment_refund_removes_refunded_units_across_restarts(refunds, expected):
    pipeline = create_pipeline("segment")
    pipeline.send_records(make_segment_record("Completed", PRODUCTS))
    for products in refunds:
        pipeline.restart()
        assert not pipeline.send_records(make_segment_record("Refunded", products))
    assert pipeline.baskets.get("o-1") == expected
    assert pipeline.source_state.keys() == pipeline.baskets.keys()


def test_segment_duplicate_refund_is_subtracted_once():
    pipeline = create_pipeline("segment")
    refund = make_segment_record("Refunded", [{"sku": "tea"}], message_id="m-1")
    pipeline.send_records(make_segment_record("Completed", PRODUCTS), refund, refund)
    pipeline.restart()
    pipeline.send_records(refund)
    assert pipeline.baskets == {"o-1": ALL_ITEMS}


@pytest.mark.parametrize(
    "line",
    [
        {"product_id": "p2"},
        {"name": "Tea"},
        *({"sku": "tea", "quantity": value} for value in (-1, "NaN", "1e999", "two", True)),
    ],
)
def test_segment_uninterpretable_refund_rejects_whole_record(line):
    pipeline = create_pipeline("segment")
    valid_refund = make_segment_call("Refunded", [{"sku": "tea"}])
    rejects = pipeline.send_records(
        make_segment_record("Completed", PRODUCTS),
        make_record([valid_refund, make_segment_call("Refunded", [line])]),
        make_record(valid_refund),
    )
    assert rejects == {1: "lines"}
    assert pipeline.baskets == {"o-1": ALL_ITEMS}


def test_ga4_refund_removes_refunded_units():
    pipeline = create_pipeline("ga4")
    items = [{"item_id": "tea", "quantity": 2}, {"item_id": "jam", "item_name": "Jam"}]
    pipeline.send_records(make_ga4_record("purchase", items))
    pipeline.send_records(make_ga4_record("refund", [{"item_id": "tea"}, {"item_name": "Jam"}]))
    assert pipeline.baskets == {"o-1": {"tea"}}
    pipeline.send_records(make_ga4_record("refund", [{"item_id": "tea"}]))
    assert pipeline.baskets == pipeline.source_state == {}


def test_mapping_with_lines_rejects_add():
    pipeline = AdapterPipeline({"mapping": {"id": "id", "op": "op", "lines": "lines"}})
    record = make_record({"id": 1, "op": "add", "lines": [{"item": "tea"}]})
    assert pipeline.send_records(record) == {0: "op"}


@pytest.mark.parametrize("batch_size", [1, 7, 400])
def test_random_refunds_in_count_window_match_oracle(batch_size):
    generator, orders, records, window = random.Random(5), {}, [], 4
    for _ in range(400):
        order_id = f"o-{generator.randrange(7)}"
        event = generator.choice(["Completed", "Completed", *["Refunded"] * 5, "Cancelled"])
        units = Counter(generator.choices("abc", k=6 if event == "Completed" else 2))
        products = [{"sku": sku, "quantity": quantity} for sku, quantity in units.items()]
        if generator.random() < 0.05:  # Only the engine rejects this, after the table has changed.
            records.append(make_segment_record("Completed", [{"sku": "x" * 9999}], order_id))
        records.append(make_segment_record(event, products, order_id))
        if event == "Completed":
            orders[order_id] = units
        elif order_id in orders:
            orders[order_id] = orders[order_id] - units if event == "Refunded" else None
        orders = dict([(id, units) for id, units in orders.items() if units][-window:])
    pipeline = create_pipeline("segment", window=window)
    for batch in batched(records, batch_size, strict=False):
        pipeline.send_records(*batch)
        assert pipeline.source_state.keys() == pipeline.baskets.keys()
    assert pipeline.baskets == {id: set(units) for id, units in orders.items()} != {}


def test_refund_with_more_identifiers_than_its_purchase_matches_by_alias():
    pipeline = create_pipeline("ga4")
    pipeline.send_records(
        make_ga4_record("purchase", [{"item_name": "Tea"}, {"item_name": "Jam"}]),
        make_ga4_record("refund", [{"item_id": "t", "item_name": "Tea"}]),
    )
    assert pipeline.baskets["o-1"] == {"Jam"}


def test_redelivered_purchase_does_not_undo_refund():
    pipeline = create_pipeline("segment")
    purchase = make_segment_record("Completed", PRODUCTS, message_id="m-1")
    pipeline.send_records(purchase, make_segment_record("Refunded", PRODUCTS[:1], message_id="m-2"))
    pipeline.restart()
    pipeline.send_records(purchase)
    assert pipeline.baskets["o-1"] == {"jam-s", "jam-l"}
