"""Orders and order lines from two topics, in any interleaving of their partitions."""

import json
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from streamer import InvalidSetting
from streamer.engine.window.event_encoding import to_event_batch
from tests.support.adapter_pipeline import AdapterPipeline, make_record
from tests.support.debezium_records import DEBEZIUM_SETTINGS, get_stored_order_ids, make_row
from tests.support.processes import run_streamer

JOIN_SETTINGS = DEBEZIUM_SETTINGS | {
    "orders_topic": "shop.orders",
    "orders_id": "id",
    "orders_time": "at",
    "orders_where": "status != 'cancelled'",
}
DAY_US = 86_400_000_000
START_US = 19_000 * DAY_US


def make_table_record(table, op, id=None, after=None, position=1, connector="postgresql"):
    source = {"connector": connector, "table": table, "ts_ms": 1}
    if connector == "mysql":
        source |= {"file": f"binlog.{position // 10:06}", "pos": position % 10}
    else:
        source["lsn"] = position
    value = {"op": op, "before": None, "after": after, "source": source}
    return replace(make_record(value, id and {"id": id}), topic=f"shop.{table}")


def make_order(id, status="paid", day=0, op="c", **source):
    row = {"id": id, "status": status, "at": START_US + day * DAY_US}
    return make_table_record("orders", op, id, row, **source)


def make_line(*cells, op="c", **source):
    return make_table_record("lines", op, cells[0], make_row(*cells), **source)


def get_basket_times(pipeline):
    window = pipeline.engine.get_view().get_live_baskets()
    return dict(zip(window.ids, window.times.tolist(), strict=True))


def generate_history(rng):
    """Return the records of random changes by partition, and the final rows of both tables."""
    tables, partitions = {"orders": {}, "lines": {}}, {}
    for position in range(300):
        table = rng.choice(["orders", "lines", "lines"])
        rows, id = tables[table], rng.randint(1, 12 if table == "orders" else 40)
        op = rng.choices(["u" if id in rows else "c", "d", "t"], [80, 19, 1])[0]
        row = None
        if op == "t":
            rows.clear()
            id = None
        elif op == "d":
            rows.pop(id, None)
        elif table == "orders":
            status = rng.choice(["paid", "paid", "cancelled"])
            row = rows[id] = {
                "id": id,
                "status": status,
                "at": START_US + rng.randrange(9) * DAY_US,
            }
        else:
            quantity = rng.choice([1, 1, 2, -1])
            row = rows[id] = make_row(id, rng.randint(1, 12), rng.choice("pqr"), quantity)
        record = make_table_record(table, op, id, row, position)
        partitions.setdefault((table, (id or position) % 3), []).append(record)
    return list(partitions.values()), tables["orders"], tables["lines"]


@pytest.mark.parametrize("window", [None, 12, "30d"])
@pytest.mark.parametrize("seed", range(15))
def test_join_in_any_partition_order_equals_final_tables(seed, window):
    rng = random.Random(seed)
    partitions, orders, lines = generate_history(rng)
    pipeline = AdapterPipeline(JOIN_SETTINGS, window=window)
    while partitions := [records for records in partitions if records]:
        batch = []
        for records in rng.choices(partitions, k=3):
            size = rng.choice([1, 3, 40])
            batch += records[:size]
            del records[:size]
        if rng.random() < 0.3:  # A batch that was decoded but never applied.
            pipeline.adapter.decode_records(rng.sample(batch, len(batch)))
        assert pipeline.send_records(*batch) == {}
        if rng.random() < 0.3:
            pipeline.restart()

    totals, expected = Counter(), {}
    for line in lines.values():
        totals[line["order_id"], line["sku"]] += line["qty"]
    for (order_id, item), total in totals.items():
        if total > 0 and orders.get(order_id, {}).get("status") == "paid":
            expected.setdefault(str(order_id), set()).add(item)
    assert pipeline.baskets == expected
    unmatched_lines = [line for line in lines.values() if line["order_id"] not in orders]
    assert pipeline.adapter.waiting_row_count == len(unmatched_lines)
    if not isinstance(window, int):
        assert get_basket_times(pipeline) == {id: orders[int(id)]["at"] for id in expected}


@pytest.mark.parametrize("window", [5, "5d"])
@pytest.mark.parametrize("lines_first", [True, False])
def test_snapshot_of_one_table_before_the_other_keeps_newest_orders(window, lines_first):
    orders = [make_order(id, day=id, op="r") for id in range(1, 51)]
    lines = [make_line(id, id // 2, "pq"[id % 2], op="r") for id in range(2, 102)]
    pipeline = AdapterPipeline(JOIN_SETTINGS, window=window)
    pipeline.send_records(*(lines if lines_first else orders))
    pipeline.restart()
    assert pipeline.adapter.waiting_row_count == 100 * lines_first
    pipeline.send_records(*(orders if lines_first else lines))
    assert pipeline.baskets == {str(id): {"p", "q"} for id in range(46, 51)}
    assert get_stored_order_ids(pipeline) == pipeline.baskets.keys()
    assert pipeline.adapter.waiting_row_count == 0


@pytest.mark.parametrize("window", [1, "5d"])
def test_changes_to_expired_order_start_no_basket_and_are_erased(window):
    pipeline = AdapterPipeline(JOIN_SETTINGS, window=window)
    now = 1_800_000_000
    pipeline.send_records(
        make_order(1), make_line(1, 1, "p"), make_order(2, day=9), make_line(2, 2, "p"), now=now
    )
    pipeline.restart()
    changes = make_order(1, "shipped", op="u"), make_line(1, 1, "q", op="u"), make_line(3, 1, "r")
    assert pipeline.send_records(*changes, now=now) == {}
    assert pipeline.baskets == {"2": {"p"}}
    assert pipeline.adapter.waiting_row_count == 0
    pipeline.send_records(make_line(4, 2, "q"), now=now + 61)
    assert get_stored_order_ids(pipeline) == {"2"}


@pytest.mark.parametrize("line_first", [True, False])
def test_insert_of_expired_order_id_starts_whole_basket(line_first):
    pipeline = AdapterPipeline(JOIN_SETTINGS, window=1)
    pipeline.send_records(make_order(1), make_line(1, 1, "p"), make_order(2), make_line(2, 2, "p"))
    records = [make_line(3, 1, "q"), make_order(1)][:: 1 if line_first else -1]
    pipeline.send_records(*records, make_line(4, 1, "r"))
    assert pipeline.baskets == {"1": {"q", "r"}}


def test_redating_out_of_window_expires_basket_and_redating_back_is_rejected():
    pipeline = AdapterPipeline(JOIN_SETTINGS, window="5d")
    for id in (1, 2):
        pipeline.send_records(make_order(id, day=9), make_line(id, id, "p"))
    pipeline.send_records(make_order(1, day=0, op="u"))
    assert pipeline.baskets.keys() == get_stored_order_ids(pipeline) == {"2"}
    assert pipeline.send_records(make_order(1, day=9, op="u")) == {0: "orders_time"}


def test_order_without_own_time_waits_for_lines_while_watermark_advances():
    pipeline = AdapterPipeline(JOIN_SETTINGS | {"orders_time": None, "time": "at"}, window="5d")

    def make_dated_line(id, day):
        row = make_row(id, id, "p", at=START_US + day * DAY_US)
        return make_table_record("lines", "r", id, row)

    pipeline.send_records(make_order(1), make_dated_line(1, 0), make_order(2), make_order(3))
    pipeline.send_records(make_dated_line(2, 9), make_dated_line(3, 9))
    assert pipeline.baskets.keys() == {"2", "3"}


def test_future_dated_order_is_rejected_and_keeps_its_lines_waiting():
    pipeline = AdapterPipeline(JOIN_SETTINGS, window="5d")
    assert pipeline.send_records(make_order(1, day=99_999), make_line(1, 1, "p")) == {0: "time"}
    pipeline.send_records(make_order(1, op="u"))
    assert pipeline.baskets == {"1": {"p"}}


def test_mysql_order_delete_erases_lines_without_their_deletes():
    pipeline, mysql = AdapterPipeline(JOIN_SETTINGS), {"connector": "mysql"}
    pipeline.send_records(make_order(1, **mysql), make_line(1, 1, "p", position=9, **mysql))
    pipeline.send_records(make_table_record("orders", "d", 1, position=11, **mysql))
    assert (pipeline.baskets, get_stored_order_ids(pipeline)) == ({}, set())
    pipeline.send_records(make_line(2, 1, "q", op="u", position=10, **mysql))
    assert (pipeline.baskets, get_stored_order_ids(pipeline)) == ({}, set())


def test_http_delete_erases_waiting_lines():
    pipeline = AdapterPipeline(JOIN_SETTINGS)
    pipeline.send_records(make_line(1, 7, "p"), make_line(2, 8, "p"))
    pipeline.engine.apply_batch(to_event_batch(None, None, ["7"]))
    assert pipeline.adapter.commit_batch(["7"]) == {"7": None}
    assert pipeline.adapter.waiting_row_count == 1


def test_orders_id_other_than_primary_key_follows_updates_and_tombstones():
    pipeline = AdapterPipeline(
        DEBEZIUM_SETTINGS | {"orders_topic": "shop.orders", "orders_id": "n"}
    )
    pipeline.send_records(make_line(1, "A", "p"), make_line(2, "B", "q"))
    pipeline.send_records(make_table_record("orders", "c", 1, {"id": 1, "n": "A"}))
    assert pipeline.baskets == {"A": {"p"}}
    pipeline.send_records(make_table_record("orders", "u", 1, {"id": 1, "n": "B"}))
    assert pipeline.baskets == {"B": {"q"}}
    pipeline.send_records(replace(make_record(None, {"id": 1}), topic="shop.orders"))
    assert pipeline.baskets == {}


def test_replay_with_orders_topic_joins_by_source_table(tmp_path):
    records = make_line(1, 7, "p"), make_line(2, 7, "q"), make_order(7), make_order(7, "cancelled")
    file = tmp_path / "changes.tsv"
    file.write_bytes(b"".join(b"%b\t%b\n" % (record.key, record.value) for record in records))
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in JOIN_SETTINGS.items()]
    output = run_streamer("replay", file, *flags, "--show", "events").stdout
    assert list(map(json.loads, output.splitlines())) == [
        {"op": "add", "id": "7", "items": ["p", "q"], "time": "2022-01-08T00:00:00Z"},
        {"op": "delete", "id": "7"},
    ]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"orders_topic": None}, "orders_id requires orders_topic"),
        ({"orders_id": None}, "requires orders_id"),
        ({"orders_id": "shop,id"}, "as many columns as basket"),
        ({"input": "events"}, 'requires input = "debezium"'),
        ({"time": "at"}, "both set"),
        ({"orders_time": None}, "requires orders_time"),
        ({"orders_where": "a = 1"}, "orders_where is not a JMESPath"),
    ],
)
def test_join_with_invalid_settings_raises(overrides, message):
    with pytest.raises(InvalidSetting, match=message):
        AdapterPipeline(JOIN_SETTINGS | overrides, window="5d")
