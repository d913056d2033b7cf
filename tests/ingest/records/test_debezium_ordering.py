"""One table whose records arrive out of log order, or whose keys do not identify a row."""

import random

import pytest

from streamer.ingest.records.debezium.expired_orders import ExpiredOrderSet
from tests.support.adapter_pipeline import AdapterPipeline, make_record
from tests.support.debezium_records import DEBEZIUM_SETTINGS, make_row, make_upsert


def make_insert(source, *cells):
    return make_record({"op": "c", "after": make_row(*cells), "source": source}, {"id": cells[0]})


@pytest.mark.parametrize(
    "sources",
    [
        [{"lsn": lsn, "ts_ms": 9 - lsn} for lsn in (1, 2, 3)],
        [{"file": f"log.{file}", "pos": pos} for file, pos in [(9, 800), (10, 4), (10, 5)]],
        [{"ts_ms": time_ms} for time_ms in (1, 2, 3)],
        [{"lsn": 8, "ts_ms": 0}, {"lsn": 9, "ts_ms": 1}, {"lsn": 1, "ts_ms": 10**7}],
    ],
    ids=["postgresql", "mysql", "timestamps", "restored database"],
)
@pytest.mark.parametrize("seed", range(6))
def test_truncate_in_any_arrival_order_deletes_only_earlier_rows(sources, seed):
    before, truncate, after = sources
    records = [
        *(make_insert(before, id, id % 2, "old") for id in range(4)),
        *[make_record({"op": "t", "source": truncate})] * 2,
        *(make_insert(after, id, id % 3, "new") for id in range(4, 8)),
    ]
    random.Random(seed).shuffle(records)
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS)
    for record in records:
        assert pipeline.send_records(record) == {}
        pipeline.restart()
    assert pipeline.baskets == {order_id: {"new"} for order_id in "012"}


def test_late_truncate_releases_expired_ids_to_later_rows():
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS, window=1)
    pipeline.send_records(make_insert({"lsn": 1}, 1, 1, "p"), make_insert({"lsn": 2}, 2, 2, "p"))
    pipeline.send_records(make_insert({"lsn": 4}, 1, 1, "q"))
    pipeline.send_records(make_record({"op": "t", "source": {"lsn": 3}}))
    assert pipeline.baskets == {"1": {"q"}}


def test_count_window_with_late_rows_contains_only_whole_baskets():
    rng = random.Random(0)
    rows = [
        (3 * order + index, order, item) for order in range(500) for index, item in enumerate("pqr")
    ]
    rows.sort(key=lambda row: row[0] + rng.choice([0, 0, 0, 200]))
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS, window=20)
    pipeline.send_records(*(make_upsert(*row) for row in rows))
    assert list(pipeline.baskets.values()) == [{"p", "q", "r"}] * 20


def test_update_of_row_of_expired_order_starts_no_basket():
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS, window=1)
    pipeline.send_records(make_upsert(1, 8, "p"), make_upsert(2, 8, "q"), make_upsert(3, 9, "p"))
    pipeline.restart()
    pipeline.send_records(make_upsert(1, 8, "p", 2, op="u"))
    assert pipeline.baskets == {"9": {"p"}}


def test_expired_order_set_after_commits_and_reload_contains_only_committed_ids():
    stored, expired_ids = {}, ExpiredOrderSet({})
    for start, stop in [(0, 1), (1, 512), (512, 70_000), (70_000, 70_003)]:
        expired_ids.add("uncommitted")
        expired_ids.roll_back()
        for number in range(start, stop):
            expired_ids.add(str(number))
        stored |= expired_ids.commit_batch()
    assert sum(map(len, stored.values())) == 8 * 70_003
    for candidate in (expired_ids, ExpiredOrderSet(stored)):
        assert all(str(number) in candidate for number in range(70_003))
        assert not any(id in candidate for id in ["uncommitted", *map(str, range(-999, 0))])
        candidate.clear()
        assert candidate.commit_batch() == dict.fromkeys(stored)
        assert "1" not in candidate


def test_changed_line_time_redates_basket():
    pipeline = AdapterPipeline(DEBEZIUM_SETTINGS | {"time": "at"}, window="5d")
    pipeline.send_records(*(make_upsert(id, id // 2, "p", at="2024-05-09") for id in range(4)))
    pipeline.send_records(make_upsert(0, 0, "p", op="u", at="2024-05-01"))
    assert pipeline.baskets == {"1": {"p"}}


def test_order_id_as_key_without_row_key_is_rejected():
    adapter = AdapterPipeline(DEBEZIUM_SETTINGS).adapter
    reject = adapter.decode_records([make_record(make_row(1, 9, "p"), {"order_id": 9})]).rejects[0]
    assert reject.field == "key"
    assert "message.key.columns" in reject.reason


def test_tombstones_keyed_by_order_delete_it_only_when_all_rows_are_deleted():
    settings = DEBEZIUM_SETTINGS | {"row_key": "id", "where": "sku != 'bag'"}
    pipeline = AdapterPipeline(settings, max_basket_items=2)
    rows = [make_row(1, 8, "p"), make_row(2, 8, "bag"), make_row(3, 9, "p"), make_row(4, 9, "q")]
    pipeline.send_records(*(make_record(row, {"order_id": row["order_id"]}) for row in rows))
    tombstones = [make_record(None, {"order_id": order_id}) for order_id in (8, 9)]
    assert pipeline.send_records(*tombstones) == {0: "tombstone", 1: "tombstone"}
    assert pipeline.baskets == {"8": {"p"}, "9": {"p", "q"}}
    pipeline.restart()
    assert pipeline.send_records(tombstones[0]) == {}
    assert pipeline.baskets == {"9": {"p", "q"}}
