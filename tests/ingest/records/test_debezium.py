import json
import random
from collections import Counter
from itertools import count

import pytest

from streamer import InvalidSetting
from streamer.engine.window.event_encoding import to_event_batch
from streamer.ingest.records.debezium.column_values import UNAVAILABLE_VALUE
from tests.support.adapter_pipeline import AdapterPipeline, make_record
from tests.support.debezium_records import (
    DEBEZIUM_SETTINGS,
    get_stored_order_ids,
    make_change,
    make_row,
    make_upsert,
)
from tests.support.processes import run_streamer

DAY_US = 86_400_000_000
START_US = 19_000 * DAY_US


def test_update_without_before_replaces_item():
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS)
    pipeline.send_records(make_upsert(1, 9, "p"), make_upsert(1, 9, "q", op="u"))
    assert pipeline.baskets == {"9": {"q"}}


def test_key_only_delete_with_duplicate_row_keeps_item():
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS)
    pipeline.send_records(make_upsert(1, 9, "p"), make_upsert(2, 9, "p"))
    pipeline.restart()
    pipeline.send_records(make_change("d", 1), make_change("tombstone", 1))
    assert pipeline.baskets == {"9": {"p"}}
    pipeline.send_records(make_change("tombstone", 2))
    assert pipeline.baskets == {}
    assert pipeline.source_state == {}


class ReferenceTable:
    """An oracle that recomputes every basket from all rows after each change."""

    def __init__(self, window):
        self.window, self.rows, self.watermark_us = window, {}, 0
        self.live, self.non_live = {}, {}  # Time by order id, oldest first.
        self.expired_ids, self.serials, self.serial_counter = set(), {}, count()

    def get_baskets(self):
        totals = Counter()
        for row in self.rows.values():
            totals[str(row["order_id"]), row["sku"]] += row["qty"]
        baskets = {}
        for (order, item), total in totals.items():
            if total > 0:
                baskets.setdefault(order, set()).add(item)
        return baskets

    def set_row(self, id, row):
        row = row if row and row["status"] != "cancelled" else None
        if not row or self.rows.get(id, row)["order_id"] != row["order_id"]:
            self.rows.pop(id, None)
            self._expire_orders()
        if row and str(row["order_id"]) not in self.expired_ids:
            self.rows[id] = row
            self._expire_orders()

    def _expire_orders(self):
        baskets, had_live_orders = self.get_baskets(), bool(self.live)
        times = {str(row["order_id"]): row["at"] for row in self.rows.values()}
        for order in times:
            if order not in (self.live if order in baskets else self.non_live):
                self.serials[order] = next(self.serial_counter)
        oldest_first = sorted(times, key=self.serials.get)
        live = [order for order in oldest_first if order in baskets]
        non_live = [order for order in oldest_first if order not in baskets]
        expired = []
        if isinstance(self.window, int) and len(live) > self.window:
            older = oldest_first[: oldest_first.index(live[0])]
            expired = [live[0], *set(non_live[: -self.window]) & set(older)]
            self.expired_ids.update(expired)
        elif isinstance(self.window, str) and live:
            self.watermark_us = max([self.watermark_us * had_live_orders, *map(times.get, live)])
            expired = [order for order in times if times[order] <= self.watermark_us - 4 * DAY_US]
        self.rows = {k: v for k, v in self.rows.items() if str(v["order_id"]) not in expired}
        self.live = {order: times[order] for order in live if order not in expired}
        self.non_live = {order: times[order] for order in non_live if order not in expired}


@pytest.mark.parametrize("window", [None, 3, "4d"])
@pytest.mark.parametrize("seed", range(15))
def test_baskets_with_redelivery_and_restarts_equal_reference_table(seed, window):
    rng = random.Random(seed)
    encoding = {"wrapped": bool(seed & 1), "flat": bool(seed & 2)}
    pipeline = AdapterPipeline(
        DEBEZIUM_SETTINGS | {"time": "at", "where": "status != 'cancelled'"}, window=window
    )
    table, log = ReferenceTable(window), []
    for step in range(50):
        changes = log[-rng.randint(1, 6) :] if rng.random() < 0.2 else []
        for _ in range(rng.choice([1, 2, 5, 30])):
            id, order = rng.randrange(25), step // 5 + rng.randrange(6)
            status = rng.choice(["paid"] * 6 + ["cancelled"])
            cells = (id, order, rng.choice("pqr"), rng.choice([1, 1, 1, 2, 0, -1]))
            op = rng.choice(["c", "r", "u", "u", "d", "tombstone"])
            row = make_row(*cells, at=START_US + order * DAY_US, status=status)
            changes.append((op, id, row if op in "cru" else None))
        log += changes
        records = [make_change(*change, **encoding) for change in changes]
        if rng.random() < 0.3:  # A batch that was decoded but never applied.
            pipeline.adapter.decode_records(rng.sample(records, len(records)))
        assert pipeline.send_records(*records) == {}
        for _, id, row in changes:
            table.set_row(id, row)
        assert pipeline.baskets == table.get_baskets()
        stored_ids = get_stored_order_ids(pipeline) - table.expired_ids
        assert stored_ids == table.live.keys() | table.non_live.keys()
        if rng.random() < 0.2:
            pipeline.restart()


def test_row_rejected_by_engine_is_rolled_back():
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS | {"time": "at"}, window="30d", max_basket_items=2)
    now, future = {"at": "2024-05-01T10:00:00Z"}, {"at": "2999-01-01T00:00:00Z"}
    pipeline.send_records(make_upsert(1, 8, "p", **now))
    rejects = pipeline.send_records(
        make_upsert(2, 7, "p", **future),
        *(make_upsert(id, 9, sku, **now) for id, sku in [(3, "p"), (4, "q"), (5, "r")]),
        make_upsert(6, 9, "x" * 2000, -1, **now),
    )
    assert rejects == {0: "time", 3: "items", 4: "sku"}
    pipeline.send_records(make_change("d", 3), make_upsert(5, 9, "r", **now), make_change("d", 1))
    assert pipeline.baskets == {"9": {"q", "r"}}
    assert pipeline.source_state.keys() == {"9"}


def test_rows_of_externally_deleted_or_expired_basket_are_deleted():
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS, window=2)
    pipeline.send_records(make_upsert(1, 7, "p"), make_upsert(2, 8, "p"))
    batch = to_event_batch(None, {"a": ["p"], "b": ["p"]}, ["8"])
    pipeline.commit_update(pipeline.engine.apply_batch(batch))
    assert get_stored_order_ids(pipeline) == set()


def test_return_without_purchase_expires():
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS | {"time": "at"}, window="4d")
    pipeline.send_records(
        make_upsert(1, 1, "p", -1, at=START_US), make_upsert(2, 2, "p", at=START_US + DAY_US)
    )
    assert pipeline.source_state.keys() == {"1", "2"}
    pipeline.send_records(make_upsert(3, 3, "p", at=START_US + 4 * DAY_US))
    assert pipeline.source_state.keys() == {"2", "3"}


@pytest.mark.parametrize(
    ("quantities", "is_live"),
    [
        ([0.1, 0.2, -0.3], False),
        (["2.50", "-2.49"], True),
        (["APo=", "/wY="], False),  # 2.50 and -2.50 in a NUMERIC(p, 2) column
        ([{"scale": 1, "value": "GQ=="}, {"scale": 2, "value": "/wY="}], False),
        ([None], True),
    ],
)
def test_quantities_in_any_encoding_sum_exactly(quantities, is_live):
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS)
    assert (
        pipeline.send_records(*(make_upsert(id, 9, "p", qty) for id, qty in enumerate(quantities)))
        == {}
    )
    assert pipeline.baskets == ({"9": {"p"}} if is_live else {})


@pytest.mark.parametrize(
    "at", [19_000, "2022-01-08", *(START_US * 1000 // 1000**n for n in range(4))]
)
def test_time_in_any_unit_decodes_to_microseconds(at):
    adapter = AdapterPipeline(DEBEZIUM_SETTINGS | {"time": "at"}).adapter
    assert adapter.decode_records([make_upsert(1, 9, "p", at=at)]).batch.times[0] == START_US


def test_negative_quantity_with_quantity_unset_is_rejected():
    record = make_upsert(1, 9, "p", -1)
    assert AdapterPipeline(DEBEZIUM_SETTINGS | {"quantity": None}).send_records(record) == {
        0: "qty"
    }
    assert AdapterPipeline(DEBEZIUM_SETTINGS | {"quantity": "none"}).send_records(record) == {}


def test_raw_items_with_equal_normalization_share_total():
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS)
    pipeline.send_records(
        make_upsert(1, 9, 7),
        make_upsert(2, "9", " 7 "),
        make_upsert(3, 9, None),
        make_upsert(4, None, "p"),
    )
    pipeline.send_records(make_change("d", 1))
    assert pipeline.baskets == {"9": {"7"}}


def test_unavailable_value_uses_stored_item_or_is_rejected():
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS)
    assert pipeline.send_records(
        make_upsert(1, 9, "p"),
        make_upsert(1, 8, UNAVAILABLE_VALUE),
        make_upsert(2, 8, UNAVAILABLE_VALUE),
    ) == {2: "sku"}
    assert pipeline.baskets == {"8": {"p"}}


def test_truncate_empties_table_and_logical_message_is_ignored():
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS)
    pipeline.send_records(
        make_upsert(1, 9, "p"),
        make_record({"op": "m", "source": {}, "message": {}}, {"prefix": "x"}),
    )
    assert pipeline.baskets == {"9": {"p"}}
    pipeline.send_records(
        make_record({"op": "t", "source": {}, "before": None}), make_upsert(2, 9, "q")
    )
    assert pipeline.baskets == {"9": {"q"}}


def test_flattened_row_with_envelope_column_names_is_accepted():
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS)
    pipeline.send_records(make_record(make_row(1, 9, "p", op="t", source="web", payload="x"), b"1"))
    assert pipeline.baskets == {"9": {"p"}}


def test_row_key_with_non_unique_record_key_identifies_rows():
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS | {"basket": "shop,order_id", "row_key": "id"})
    key = {"order_id": 9}
    rows = [
        make_row(1, 9, "p", shop="a"),
        make_row(2, 9, "q", shop="a"),
        make_row(3, 9, "r", shop="b|"),
    ]
    pipeline.send_records(*(make_record({"op": "c", "after": row}, key) for row in rows))
    assert (
        pipeline.send_records(make_record({"op": "d", "before": {"id": 1}}), make_record(None, key))
        == {}
    )
    assert pipeline.baskets == {"a|9": {"q"}, r"b\||9": {"r"}}


@pytest.mark.parametrize(
    ("invalid_record", "field", "message"),
    [
        (make_record(b"\x00\x00\x00\x00\x01secret", b"\x00\x01"), "event", "set schema_registry"),
        (make_record(["secret"], {"id": 1}), "event", "wrong type"),
        (make_record({"op": "c", "after": make_row(1, 9, "secret")}), "key", "row_key"),
        (make_change("secret", 1, make_row(1, 9, "q")), "op", "must be c"),
        (make_change("u", 1), "after", "must be the row"),
        (make_change("u", 1, {"order_id": 9, "product": "secret"}), "sku", "not a column"),
        (make_upsert(1, 9.5, "q"), "order_id", "text or an integer"),
        *(
            (make_upsert(1, 9, "q", qty), "quantity", "number")
            for qty in ["secret", "NaN", "1e9999", True, {}]
        ),
    ],
)
def test_invalid_record_reports_field_and_changes_no_state(invalid_record, field, message):
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS)
    pipeline.send_records(make_upsert(1, 9, "p"))
    decoded = pipeline.adapter.decode_records([invalid_record])
    assert decoded.rejects[0].field == field
    assert len(decoded.batch) == 0
    assert message in decoded.rejects[0].reason
    assert "secret" not in str(decoded.rejects[0])
    assert pipeline.adapter.commit_batch([]) == {}


@pytest.mark.parametrize(
    ("input_settings", "miner_settings", "message"),
    [
        (DEBEZIUM_SETTINGS, {"window": "30d"}, "requires time"),
        ({"input": "debezium", "item": "sku"}, {}, "requires the basket and item"),
        (DEBEZIUM_SETTINGS | {"where": "status = 'paid'"}, {}, "where is not a JMESPath"),
        (DEBEZIUM_SETTINGS | {"where": "lower(status)"}, {}, r"lower\(\)"),
        (DEBEZIUM_SETTINGS | {"where": 'status != "void"'}, {}, "write 'void'"),
        (DEBEZIUM_SETTINGS | {"where": "deleted == false"}, {}, "write `false`"),
    ],
)
def test_adapter_with_invalid_settings_raises(input_settings, miner_settings, message):
    with pytest.raises(InvalidSetting, match=message):
        AdapterPipeline(input_settings, **miner_settings)


@pytest.mark.parametrize("sign", [1, -1])
def test_quantity_total_over_64_bits_survives_restart(sign):
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS)
    assert (
        pipeline.send_records(*(make_upsert(n, 9, "p", sign * 8_712_345_678_906) for n in range(3)))
        == {}
    )
    pipeline.restart()
    assert pipeline.baskets == ({"9": {"p"}} if sign > 0 else {})
    pipeline.send_records(*(make_upsert(n, 9, "p", -sign * 8_712_345_678_907) for n in range(3, 6)))
    assert pipeline.baskets == ({} if sign > 0 else {"9": {"p"}})


def test_binary_key_decoded_as_map_with_mixed_key_types_identifies_row():
    pipeline, key = AdapterPipeline(DEBEZIUM_SETTINGS), b"\x82\x01\x02\xa1a\x03"
    assert (
        pipeline.send_records(
            make_record(make_row(1, 9, "p"), key), make_record(make_row(1, 9, "q"), key)
        )
        == {}
    )
    assert pipeline.baskets == {"9": {"q"}}


def test_composite_basket_ids_equal_file_ids(tmp_path):
    keys = [("a|b", "c"), ("a", "b|c"), ("a\\", "|c"), (" a ", "b")]
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS | {"basket": "shop,order_id"})
    pipeline.send_records(
        *(make_upsert(n, order, "p", shop=shop) for n, (shop, order) in enumerate(keys))
    )
    file = tmp_path / "lines.csv"
    file.write_text("shop,order,sku\n" + "".join(f"{shop},{order},p\n" for shop, order in keys))
    result = run_streamer(
        "replay", file, "--basket", "shop,order", "--item", "sku", "--show", "events"
    )
    assert len(pipeline.baskets) == len(keys)
    assert pipeline.baskets.keys() == {
        json.loads(line)["id"] for line in result.stdout.splitlines()
    }
