import json
from random import Random

import pytest

from streamer.service.http import table_events
from streamer.service.http.table_events import TableCursor
from streamer.service.tables import published_table
from streamer.service.tables.published_table import PublishedTable
from tests.support.stepped_service import make_orders, open_service
from tests.support.table_replica import apply_table_events


@pytest.mark.parametrize("seed", range(20))
def test_table_cursor_interrupted_by_writes_converges_to_table(seed, monkeypatch):
    monkeypatch.setattr(published_table, "_MIN_PURGED_TOMBSTONES", 2)
    monkeypatch.setattr(table_events, "CHUNK_BYTES", 30)
    random, table, expected = Random(seed), PublishedTable("related", lambda *_: False), {}
    cursor, replica = TableCursor(table), {}
    assert not list(cursor.encode_next_event()), "an incomplete table must not be sent"
    table.mark_complete()

    def write_records():
        values = {
            item: random.choice([None, {"item": item, "value": random.random()}])
            for item in random.sample("abcdefgh", random.randint(1, 5))
        }
        expected.update(values)
        table.set_records(
            {key: value and json.dumps(value).encode() for key, value in values.items()}
        )

    for _ in range(30):
        for _ in range(random.randrange(3)):
            write_records()
        chunks = []
        for chunk in cursor.encode_next_event():
            chunks.append(chunk)
            if random.random() < 0.3:
                write_records()
        apply_table_events(replica, [*chunks, *cursor.encode_next_event()])
        assert replica == {item: value for item, value in expected.items() if value}
        assert not list(cursor.encode_next_event())


def test_related_list_is_sent_once_a_count_exceeds_tolerance(tmp_path):
    with open_service(tmp_path / "state", publish_related=5, tolerance=0.1) as service:

        def post_and_get_count(events):
            service.post_events(events)
            while service.related_refresher.refresh_chunk():
                pass
            return json.loads(service.related_table.get_record("p"))["related"][0]["count"]

        assert post_and_get_count(make_orders(20)) == 20
        assert post_and_get_count(make_orders(2, start=20)) == 20
        assert post_and_get_count(make_orders(1, start=22)) == 23
