"""Kafka record keys as basket ids."""

import pytest

from tests.support.adapter_pipeline import AdapterPipeline, make_record


@pytest.mark.parametrize(
    ("key", "basket_id"),
    [
        (b"o-1", "o-1"),
        (b'"o-1"', "o-1"),
        (b"1042", "1042"),
        (b"12345678", "12345678"),
        ("café-17".encode(), "café-17"),
        ((1042).to_bytes(8), "1042"),
        ((1042).to_bytes(4), "1042"),
        ((200).to_bytes(8), "200"),
        ((-7).to_bytes(4, signed=True), "-7"),
        (b'{"order_id": 1042}', "1042"),
        (b'{"id":"o-1"}', "o-1"),
        (b'{"schema": {"type": "struct"}, "payload": {"id": 7}}', "7"),
        (b'{"a":1,"b":2}', '{"a":1,"b":2}'),
        (b'"unclosed', '"unclosed'),
    ],
)
def test_key_in_tombstone_or_event_without_id_identifies_basket(key, basket_id):
    pipeline = AdapterPipeline({})
    assert pipeline.send_records(make_record({"id": basket_id, "items": ["p"]})) == {}
    assert pipeline.send_records(make_record({"op": "add", "items": ["q"]}, key)) == {}
    assert pipeline.baskets == {basket_id: {"p", "q"}}
    assert pipeline.send_records(make_record(None, key)) == {}
    assert pipeline.baskets == {}


@pytest.mark.parametrize("batch_size", [1, 2, 4])
def test_key_equal_to_live_id_takes_precedence_in_any_batching(batch_size):
    pipeline = AdapterPipeline({})
    records = [
        make_record({"id": "o-1", "items": ["plain"]}),
        make_record({"id": '"o-1"', "items": ["quoted"]}),
        make_record(None, b'"o-1"'),
        make_record({"op": "add", "items": ["added"]}, b'"o-1"'),
    ]
    for start in range(0, len(records), batch_size):
        pipeline.send_records(*records[start : start + batch_size])
    assert pipeline.baskets == {"o-1": {"plain", "added"}}


def test_key_with_two_ids_obeys_max_basket_items():
    pipeline = AdapterPipeline({}, max_basket_items=2)
    add = make_record({"op": "add", "items": ["r"]}, b'"a"')
    rejects = pipeline.send_records(
        make_record({"id": '"a"', "items": ["p", "q"]}), add, make_record(None, b'"a"'), add
    )
    assert rejects == {1: "items"}
    assert pipeline.baskets == {"a": {"r"}}


@pytest.mark.parametrize("key", [b"\xff\xfe\x01", bytes(range(128, 144)), b"\0\0\0\0\x07\x06o-1"])
def test_key_that_cannot_be_decoded_is_rejected(key):
    assert AdapterPipeline({}).send_records(make_record(None, key)) == {0: "id"}
