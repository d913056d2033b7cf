"""Groups and owners from native records, mappings and Debezium."""

import random

import pytest
from msgspec.structs import replace

from streamer import InvalidSetting
from streamer.model.tags import hash_owner
from tests.support.adapter_pipeline import AdapterPipeline, make_record
from tests.support.debezium_records import DEBEZIUM_SETTINGS, make_change, make_row, make_upsert
from tests.support.group_oracle import TAG_SETTINGS

JOIN_SETTINGS = DEBEZIUM_SETTINGS | {
    "orders_topic": "orders",
    "orders_id": "id",
    "orders_where": "status != 'cancelled'",
}


def get_tags(pipeline):
    block = pipeline.engine.get_view().get_live_baskets()
    return dict(
        zip(block.ids, zip(block.table.groups, block.owners.tolist(), strict=True), strict=True)
    )


def get_hash(pipeline, owner):
    key = pipeline.engine.committed.checkpoint.owner_key
    return 0 if owner is None else hash_owner(owner, key)


def test_native_records_over_max_groups_are_rejected_singly():
    pipeline = AdapterPipeline({}, max_groups=2, **TAG_SETTINGS)
    records = [
        make_record([{"id": f"{n}{s}", "items": ["x"], "store": s} for s in stores])
        for n, stores in enumerate(["a", "bc", "d", "e", "ad"])
    ]
    assert pipeline.send_records(*records) == {1: "store", 3: "store"}
    assert pipeline.attempt_count == 2
    assert pipeline.engine.get_view().groups() == {"a": 2, "d": 2}


def test_native_delete_owner_ignores_record_key():
    pipeline = AdapterPipeline({}, **TAG_SETTINGS)
    assert not pipeline.send_records(
        make_record({"items": ["x"], "customer": "ann"}, b'"o1"'),
        make_record({"items": ["x"], "customer": "bob", "store": 7}, b'"o2"'),
        make_record({"op": "delete_owner", "owner": "ann"}, b'"o2"'),
    )
    assert get_tags(pipeline) == {"o2": ("7", get_hash(pipeline, "bob"))}


def test_mapping_reads_tags_from_fields_or_expressions():
    mapping = {"each": "orders", "op": "op", "id": "ref", "items": "skus", "owner": "user.id"}
    pipeline = AdapterPipeline({"mapping": mapping}, **TAG_SETTINGS)
    orders = [
        {"ref": 1, "skus": ["x"], "user": {"id": "ann"}},
        {"ref": 2, "skus": ["x"], "user": {"id": "bob"}, "store": "own"},
        {"ref": 3, "skus": ["x"], "user": {"id": "cyd"}},
        {"op": "delete_owner", "user": {"id": "cyd"}},
    ]
    assert not pipeline.send_records(make_record({"store": "outer", "orders": orders}))
    assert get_tags(pipeline) == {
        "1": ("outer", get_hash(pipeline, "ann")),
        "2": ("own", get_hash(pipeline, "bob")),
    }
    with pytest.raises(InvalidSetting, match="owner requires the setting owner_field"):
        AdapterPipeline({"mapping": mapping})


def test_debezium_one_table_update_moves_order_without_renewing_it():
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS, window=2, **TAG_SETTINGS)
    pipeline.send_records(*(make_upsert(n, n, "x", store="a", customer=None) for n in (1, 2)))
    pipeline.send_records(make_upsert(1, 1, "x", op="u", store="b", customer=None))
    assert get_tags(pipeline) == {"1": ("b", 0), "2": ("a", 0)}
    records = make_upsert(3, 3, "x", store=None, customer=None), make_upsert(4, 4, "x", store="a")
    assert pipeline.send_records(*records) == {1: "customer"}
    assert get_tags(pipeline) == {"2": ("a", 0), "3": ("", 0)}


@pytest.mark.parametrize("order_columns", [{"store", "customer"}, {"store"}, {"customer"}])
def test_debezium_join_random_changes_give_tags_of_either_table(order_columns):
    def select_tags(order_id, is_order):
        row = tags[order_id]
        return {name: row[name] for name in row if (name in order_columns) == is_order}

    def make_order(order_id):
        row = {"id": order_id, "status": statuses[order_id], **select_tags(order_id, True)}
        return replace(make_change("u", order_id, row), topic="orders")

    def make_line(line_id):
        row = make_row(line_id, lines[line_id], f"s{line_id % 3}")
        return make_change("u", line_id, row | select_tags(lines[line_id], False))

    rng, pipeline = random.Random(1), AdapterPipeline(JOIN_SETTINGS, **TAG_SETTINGS)
    tags, statuses, lines = {}, {}, {}
    for _ in range(300):
        order_id, line_id = rng.randint(1, 6), rng.randint(1, 15)
        statuses[order_id] = rng.choice(["paid", "paid", "cancelled"])
        tags[order_id] = {
            "store": rng.choice(["north", "south", None]),
            "customer": rng.choice(["owner-ann", "owner-bob", None]),
        }
        lines[line_id] = order_id
        records = [make_order(order_id), *(make_line(n) for n in lines if lines[n] == order_id)]
        rng.shuffle(records)
        assert not pipeline.send_records(*records)
        if rng.random() < 0.2:
            pipeline.restart()
        assert get_tags(pipeline) == {
            str(n): (tags[n]["store"] or "", get_hash(pipeline, tags[n]["customer"]))
            for n in lines.values()
            if statuses[n] == "paid"
        }
        assert b"owner-" not in b"".join(pipeline.source_state.values())
        cancelled_ids = {
            str(n)
            for n in lines.values()
            if (statuses[n], tags[n]["customer"]) == ("cancelled", "owner-ann")
        }
        owned_ids = pipeline.adapter.find_owned_ids({get_hash(pipeline, "owner-ann")})
        assert set(owned_ids) & set(map(str, lines.values())) == cancelled_ids


def test_debezium_join_column_in_neither_table_is_rejected():
    pipeline = AdapterPipeline(JOIN_SETTINGS, group_by="store")
    order = replace(make_change("c", 1, {"id": 1, "status": "paid"}), topic="orders")
    assert "store" in pipeline.send_records(order, make_upsert(1, 1, "x")).values()
    assert not pipeline.baskets
