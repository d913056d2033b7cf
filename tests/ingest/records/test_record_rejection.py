"""Records that the engine rejects are all found in a bounded number of passes."""

import random

import pytest

from tests.support import oracle
from tests.support.adapter_pipeline import AdapterPipeline, make_record
from tests.support.debezium_records import DEBEZIUM_SETTINGS, make_upsert


def test_records_over_max_basket_items_are_rejected_in_one_pass():
    pipeline = AdapterPipeline({}, max_basket_items=100, max_length=1)
    records = [make_record({"op": "add", "id": "a", "items": [n]}) for n in range(400)]
    assert pipeline.send_records(*records) == dict.fromkeys(range(100, 400), "items")
    assert pipeline.attempt_count == 2
    assert pipeline.baskets == {"a": set(map(str, range(100)))}


@pytest.mark.parametrize("extra_items", [range(100, 400), [100] * 300], ids=["distinct", "equal"])
def test_debezium_rows_over_max_basket_items_are_rejected_in_one_pass(extra_items):
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS, max_basket_items=100, max_length=1)
    records = [make_upsert(n, 9, item) for n, item in enumerate([*range(100), *extra_items])]
    assert pipeline.send_records(*records) == dict.fromkeys(range(100, 400), "items")
    assert pipeline.attempt_count == 1


@pytest.mark.parametrize("seed", range(30))
def test_rejects_in_one_batch_equal_rejects_one_by_one(seed):
    rng = random.Random(seed)
    pipeline, expected = AdapterPipeline({}, max_basket_items=3, max_name_bytes=8), oracle.Window()
    records, expected_rejects = [], []
    for index in range(60):
        events = [
            {
                "op": rng.choice(["add", "add", "add", "insert", "remove", "delete"]),
                "id": rng.choice("ab"),
                "items": rng.choices([*"pqrstu" * 5, "much too long"], k=2),
            }
            for _ in range(rng.randint(0, 3))
        ]
        records.append(make_record(events))
        baskets_before, is_valid = dict(expected.baskets), True
        for event in events:
            expected.apply([event])
            is_valid &= event["op"] == "delete" or "much too long" not in event["items"]
            is_valid &= all(len(basket) <= 3 for basket in expected.baskets.values())
        if not is_valid:
            expected.baskets = baskets_before
            expected_rejects.append(index)
    assert list(pipeline.send_records(*records)) == expected_rejects
    assert pipeline.baskets == expected.baskets
    assert pipeline.attempt_count <= 3
