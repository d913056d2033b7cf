import json
from random import Random

import numpy as np
import pytest

from streamer import InvalidEvent
from streamer.engine.incremental_engine import IncrementalEngine
from streamer.engine.window.event_encoding import to_event_batch
from streamer.ingest.records.native import batch_to_dicts, decode_events
from streamer.model.format_v1 import CatalogItem
from streamer.settings.mining_settings import IncrementalSettings
from tests.support import oracle
from tests.support.adapter_pipeline import AdapterPipeline, make_record
from tests.support.catalog_oracle import (
    apply_catalog_events,
    catalog_to_dicts,
    generate_catalog_event,
    make_upsert,
)


def create_engine(**settings):
    return IncrementalEngine(IncrementalSettings(min_count=2, **settings))


def apply_events(engine, *events, now=None):
    return engine.apply_batch(to_event_batch(events, None, None), now)


@pytest.mark.parametrize("seed", range(10))
def test_catalog_mixed_batches_match_oracle(seed):
    random, engine = Random(seed), create_engine(window=6)
    expected, expected_window, history = {}, oracle.Window(6), []
    for _ in range(25):
        events = [
            generate_catalog_event(random, "pqrs")
            if random.random() < 0.6
            else {"id": f"o-{random.randrange(9)}", "items": random.sample("pqrs", 2)}
            for _ in range(random.randint(1, 6))
        ]
        previous = dict(expected)
        update = apply_events(engine, *events)
        expected_window.apply(apply_catalog_events(expected, events))
        catalog, window = engine.committed.catalog, engine.get_view().get_live_baskets()
        history.append((catalog, dict(expected)))
        assert dict(zip(window.ids, map(set, window.table), strict=True)) == expected_window.baskets
        assert set(update.catalog_changes) == {
            item for item in "pqrs" if previous.get(item) != expected.get(item)
        }
    for catalog, expected in history:
        assert catalog_to_dicts(catalog) == expected
        assert set(catalog.unavailable_items) == {
            item for item, entry in expected.items() if not entry["available"]
        }
        assert set(catalog.get_category_items("Bakery")) == {
            item for item, entry in expected.items() if entry["category"] == "Bakery"
        }


def test_upsert_item_normalizes_text_and_accepts_numpy_values():
    engine = create_engine()
    apply_events(engine, make_upsert(np.int64(7), label=" Cafe\u0301 ", category=12))
    apply_events(engine, make_upsert(" 7", category=" ", available=np.False_))
    assert engine.committed.catalog[7] == CatalogItem("7", "Café", None, False)


@pytest.mark.parametrize(
    ("event", "expected_field"),
    [
        ({"op": "upsert_item", "id": "tea"}, "item"),
        ({"op": "delete_item", "item": " "}, "item"),
        (make_upsert(True), "item"),
        (make_upsert("x" * 1025), "item"),
        (make_upsert("tea", label=["Tea"]), "label"),
        (make_upsert("tea", label="\ud800"), "label"),
        (make_upsert("tea", category="é" * 513), "category"),
        (make_upsert("tea", available="false"), "available"),
        (make_upsert("tea", available=None), "available"),
        ({"id": "o-2", "items": ["x" * 1025]}, "items"),
    ],
)
def test_invalid_event_in_mixed_batch_is_located_and_changes_nothing(event, expected_field):
    engine = create_engine()
    with pytest.raises(InvalidEvent) as error:
        apply_events(engine, make_upsert("jam"), {"id": "o-1", "items": ["jam"]}, event)
    assert (error.value.position, error.value.field) == (2, expected_field)
    assert apply_events(engine).baskets == len(engine.committed.catalog) == 0


def test_full_catalog_rejects_only_new_items():
    engine = create_engine(max_catalog_items=2)
    apply_events(engine, make_upsert("a"), make_upsert("b"), make_upsert("a", label="A"))
    with pytest.raises(InvalidEvent, match=r"event 1, field item: .* max_catalog_items \(2\)"):
        apply_events(engine, make_upsert("b", available=False), make_upsert("c"))
    apply_events(engine, {"op": "delete_item", "item": "a"}, make_upsert("c"))
    assert dict(engine.committed.catalog) == {"b": CatalogItem("b"), "c": CatalogItem("c")}


def test_late_event_indexes_count_catalog_events():
    engine, now = create_engine(window="1h"), 1_800_000_000
    baskets = [{"id": age, "items": ["a"], "time": now - age} for age in (0, 7200)]
    assert apply_events(engine, make_upsert("a"), *baskets, now=now).late_event_indexes == [2]


def test_decode_events_requires_id_only_in_basket_events():
    events = [make_upsert("7", label=None), {"op": "delete", "id": "o-1"}]
    assert batch_to_dicts(decode_events(json.dumps(events).encode())) == events
    with pytest.raises(InvalidEvent, match="event 2, field id"):
        decode_events(json.dumps([*events, {"items": []}]).encode())


def test_basket_event_ignores_catalog_fields():
    batch = decode_events(b'{"id": 1, "items": ["a"], "item": [], "category": {}, "available": 3}')
    assert batch_to_dicts(batch) == [{"op": "insert", "id": "1", "items": ["a"]}]


def test_kafka_records_are_rejected_whole_and_keys_are_ignored():
    pipeline = AdapterPipeline({}, max_catalog_items=2)
    rejects = pipeline.send_records(
        make_record(make_upsert("a"), key=b"\xff"),
        make_record([make_upsert("lost"), {"id": "o-1", "items": ["x" * 1025]}]),
        make_record([{"id": "o-2", "items": ["a"]}, make_upsert("b"), make_upsert("c")]),
        make_record([make_upsert("d"), {"id": "o-3", "items": ["d"]}]),
        make_record(make_upsert("a", available=0)),
    )
    assert rejects == {1: "items", 2: "item", 4: "available"}
    assert set(pipeline.engine.committed.catalog) == {"a", "d"}
    assert pipeline.baskets == {"o-3": {"d"}}
