import json
from datetime import date
from decimal import Decimal

import msgpack
import numpy as np
import pandas as pd
import pytest

import streamer
from streamer import InvalidEvent
from streamer.ingest.files.formats.event_file import is_event
from streamer.ingest.records.native import decode_events
from tests.support.adapter_pipeline import AdapterPipeline, make_record

RECORD = {
    " method ": " GET ",
    "status": 200.0,
    "port": 443,
    "ratio": 0.25,
    "cached": True,
    "failed": False,
    "retries": 0,
    "user": None,
    "note": " ",
}
EXPECTED_ITEMS = {
    *("method=GET", "status=200", "port=443", "ratio=0.25"),
    *("cached=true", "failed=false", "retries=0"),
}


@pytest.mark.parametrize("encode", [msgpack.packb, lambda value: json.dumps(value).encode()])
def test_request_body_with_attributes_gives_items(encode):
    batch = decode_events(encode([{"id": 1, "items": ["tea"]}, {"id": 2, "attributes": RECORD}]))
    assert list(map(set, batch.items)) == [{"tea"}, EXPECTED_ITEMS]


def test_kafka_records_with_attributes_are_applied_or_rejected_individually():
    pipeline = AdapterPipeline({})
    rejects = pipeline.send_records(
        make_record({"attributes": RECORD}, key={"id": 7}),
        make_record({"id": "both", "attributes": RECORD, "items": []}),
        make_record({"id": "nested", "attributes": {"tags": ["a"]}}),
        make_record(msgpack.packb({"id": "nan", "attributes": {"a": float("nan"), "b": 1e20}})),
        make_record({"op": "remove", "id": 7, "attributes": {"status": 200}}),
    )
    assert rejects == {1: "attributes", 2: "attributes"}
    assert pipeline.baskets == {"7": EXPECTED_ITEMS - {"status=200"}, "nan": {"b=1e+20"}}


def test_mapping_with_attributes_gives_items():
    pipeline = AdapterPipeline({"mapping": {"id": "ref", "attributes": "request"}})
    rejects = pipeline.send_records(
        make_record({"ref": "a", "request": RECORD}),
        make_record({"ref": "b"}),
        make_record({"ref": "c", "request": "GET"}),
    )
    assert rejects == {1: "attributes", 2: "attributes"}
    assert pipeline.baskets == {"a": EXPECTED_ITEMS}


def test_miner_accepts_python_scalars_as_attributes():
    values = [np.int64(3), np.float32(0.1), np.True_, Decimal("2.0"), date(2027, 1, 4), np.inf]
    missing_values = [np.nan, pd.NA, pd.NaT, np.datetime64("NaT", "s"), Decimal("NaN")]
    miner = streamer.Miner(min_count=1, max_length=1)
    miner.apply({"id": 1, "attributes": dict(enumerate(values + missing_values))})
    items = {item for itemset in miner.itemsets() for item in itemset}
    assert items == {"0=3", "1=0.1", "2=true", "3=2", "4=2027-01-04", "5=inf"}


@pytest.mark.parametrize(
    "fields",
    [
        {"attributes": {"a": "secret"}, "items": ["tea"]},
        {"attributes": ["secret"]},
        {"attributes": {"a": {"b": "secret"}}},
        {"attributes": {"a": np.array([1, 2])}},
        {"attributes": {None: "secret"}},
    ],
)
def test_miner_rejects_invalid_attributes(fields):
    with pytest.raises(InvalidEvent) as error_info:
        streamer.Miner(min_count=1).apply([{"id": 1, "items": ["tea"]}, {"id": 2} | fields])
    assert (error_info.value.position, error_info.value.field) == (1, "attributes")
    assert "secret" not in str(error_info.value)


def test_file_row_is_event_only_if_attributes_is_object():
    assert is_event({"id": 1, "attributes": RECORD})
    assert not is_event({"id": 1, "attributes": "red"})
