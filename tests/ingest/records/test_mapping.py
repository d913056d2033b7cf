import tomllib
from pathlib import Path

import pytest

from streamer import InvalidSetting
from streamer.ingest.records.adapter_factory import create_adapter
from streamer.ingest.records.native import batch_to_dicts
from streamer.settings.input_settings import InputSettings
from streamer.settings.mining_settings import IncrementalSettings
from tests.support.adapter_pipeline import make_record

MAPPINGS = Path(__file__).parents[3] / "config" / "mappings"
NOON = "2024-05-01T12:00:00Z"
DELETE = {"op": "delete", "id": "o-1"}
REMOVE = {"op": "remove", "id": "o-1", "items": ["tea", "7"]}
INSERT = {"op": "insert", "id": "o-1", "items": ["tea", "7"], "time": NOON}


def map_message(settings, message):
    """Return the events of `message`, or the invalid field if it is rejected."""
    if isinstance(settings, str):
        settings = tomllib.loads((MAPPINGS / f"{settings}.toml").read_text())
    adapter = create_adapter(InputSettings(**settings), IncrementalSettings())
    decoded = adapter.decode_records([make_record(message)])
    assert "secret" not in str(decoded.rejects)
    return decoded.rejects[0].field if decoded.rejects else batch_to_dicts(decoded.batch)


def make_track_call(event, **properties):
    return {"type": "track", "event": event, "timestamp": NOON, "properties": properties}


PRODUCTS = [{"sku": "tea", "product_id": "1"}, {"sku": "", "product_id": 7}]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (make_track_call("Order Completed", order_id="o-1", products=PRODUCTS), [INSERT]),
        (make_track_call("Order Updated", order_id="o-1", products=PRODUCTS), [INSERT]),
        (make_track_call("Order Refunded", order_id="o-1"), [DELETE]),
        (make_track_call("Order Cancelled", order_id="o-1", products=PRODUCTS), [DELETE]),
        (make_track_call("Checkout Started", order_id="o-1", products=PRODUCTS), []),
        ({"type": "identify", "userId": "u"}, []),
        (make_track_call("Order Completed", products=PRODUCTS), "id"),
        (make_track_call("Order Completed", order_id="o-1"), "lines"),
        (
            make_track_call("Order Completed", order_id="o-1", products=[{"code": "secret"}]),
            "lines",
        ),
    ],
)
def test_segment_mapping_returns_events_or_rejects(message, expected):
    assert map_message("segment", message) == expected


PURCHASE = {"transaction_id": "o-1", "items": [{"item_id": "tea"}, {"item_name": "7"}]}
FULL_REFUND = {"name": "refund", "params": {"transaction_id": "o-1"}}
GA4_EVENTS = [{"name": "page_view"}, {"name": "purchase", "params": PURCHASE}, FULL_REFUND]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ({"timestamp_micros": 1714564800000000, "events": GA4_EVENTS}, [INSERT, DELETE]),
        ({"timestamp_micros": "1714564800000000", "events": GA4_EVENTS[:2]}, [INSERT]),
        (
            {"event": "purchase", "ecommerce": PURCHASE},
            [{"op": "insert", "id": "o-1", "items": ["tea", "7"]}],
        ),
        ({"event": "refund", "ecommerce": {"transaction_id": "o-1", "items": []}}, [DELETE]),
        ({"event": "refund", "ecommerce": PURCHASE}, [REMOVE]),
        ({"ecommerce": None}, []),
        ({"event": "purchase", "ecommerce": {"transaction_id": "o-1"}}, "lines"),
    ],
)
def test_ga4_mapping_returns_events_or_rejects(message, expected):
    assert map_message("ga4", message) == expected


REMOVED_LINE = {"sku": "jam", "quantity": 1, "current_quantity": 0}
ORDER = {
    "id": "o-1",
    "created_at": "2024-05-01T08:00:00-04:00",
    "cancelled_at": None,
    "financial_status": "partially_refunded",
    "test": False,
    "line_items": [
        {"sku": "tea", "current_quantity": 2},
        REMOVED_LINE,
        {"sku": "", "variant_id": 7},
    ],
}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (ORDER, [INSERT]),
        (ORDER | {"id": 820982911946154508}, [INSERT | {"id": "820982911946154508"}]),
        (ORDER | {"cancelled_at": NOON}, [DELETE]),
        (ORDER | {"financial_status": "refunded"}, [DELETE]),
        (ORDER | {"line_items": [REMOVED_LINE]}, [DELETE]),
        ({"id": "o-1"}, [DELETE]),
        (ORDER | {"test": True}, []),
        ({"id": 5, "order_id": "o-1", "refund_line_items": []}, []),
        ({"order_edit": {"order_id": "o-1"}}, []),
        ({"id": "o-1", "email": "secret"}, "items"),
    ],
)
def test_shopify_mapping_returns_events_or_rejects(message, expected):
    assert map_message("shopify", message) == expected


CUSTOM_SETTINGS = {
    "mapping": {"id": "ref", "items": "skus", "op": "kind"},
    "where": "length(ref) > `1`",
}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ([{"ref": "o-1", "kind": "delete"}, {"ref": "x"}], [DELETE]),
        ({"ref": "o-1", "kind": "add", "skus": "p"}, [{"op": "add", "id": "o-1", "items": ["p"]}]),
        ({"ref": "o-1", "skus": "secret"}, "items"),
        ({"ref": "o-1", "skus": [{"sku": "secret"}]}, "items"),
        ({"ref": "o-1", "skus": ["p"], "kind": "secret"}, "op"),
        ({"skus": ["secret"]}, "where"),
        ("secret", "event"),
        (None, "event"),
        (b"{secret", "event"),
    ],
)
def test_custom_mapping_returns_events_or_rejects(message, expected):
    assert map_message(CUSTOM_SETTINGS, message) == expected


def test_mapping_as_inline_table_is_parsed():
    settings = InputSettings(mapping='{id = "ref", items = "skus"}', item="only for files")
    assert settings.get_input_config() == {
        "input": "mapping",
        "mapping": {"id": "ref", "items": "skus"},
    }


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mapping": {"id": "ref"}}, "expressions for id and for one of items"),
        ({"mapping": {"id": "ref", "items": "a", "attributes": "b"}}, "one of items"),
        ({"mapping": {"id": "ref", "items": "a", "event_id": "b"}}, "event_id requires lines"),
        ({"mapping": {"id": "ref", "item": "skus"}}, "did you mean items"),
        ({"mapping": {"id": "ref", "items": "skus", "window": 5}}, "must precede"),
        ({"mapping": {"id": "ref", "items": "skus["}}, "items is not a JMESPath"),
        (CUSTOM_SETTINGS | {"input": "events"}, "where requires"),
    ],
)
def test_mapping_with_invalid_settings_raises(settings, message):
    with pytest.raises(InvalidSetting, match=message):
        map_message(settings, {})
