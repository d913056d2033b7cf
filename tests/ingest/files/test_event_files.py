import gzip
import json

import msgpack
import pytest

from streamer.model.events import Event

EVENTS = [
    {"id": "a", "items": ["tea", 7], "time": "2026-01-02T09:30:00Z"},
    {"op": "add", "id": 2, "items": ["jam"]},
    {"op": "insert", "id": "deleted", "items": ["rye"]},
    {"op": "delete", "id": "deleted"},
]
JSON_LINES = "".join(json.dumps(event) + "\n" for event in EVENTS)


@pytest.mark.parametrize(
    "content",
    [
        JSON_LINES,
        "\ufeff\n" + JSON_LINES.replace("\n", "\r\n \r\n"),
        gzip.compress(JSON_LINES.encode()),
        json.dumps(EVENTS),
        json.dumps(EVENTS, indent="\t"),
        json.dumps(EVENTS[:2]) + "\n" + json.dumps(EVENTS[2:]),
        msgpack.packb(EVENTS),
        b"".join(map(msgpack.packb, EVENTS)),
    ],
)
def test_read_events_from_any_encoding_returns_same_events(load_events, content):
    assert load_events(content) == [Event(**event) for event in EVENTS]


def test_read_baskets_from_event_file_returns_live_baskets(load_baskets, write_file):
    assert load_baskets(JSON_LINES) == [{"tea", "7"}, {"jam"}]
    orders = write_file("order,item\n1,rye\n2,egg\n", "orders.csv")
    changes = write_file(
        '{"op":"delete","id":1}\n{"op":"add","id":2,"items":["ham"]}\n', "more.jsonl"
    )
    assert load_baskets(orders, changes, basket="order", item="item") == [{"egg", "ham"}]


def test_json_objects_with_requested_column_are_read_as_table(load_events):
    [event] = load_events('{"ref":7,"items":["a"]}\n{"ref":7,"items":["b"]}', basket="ref")
    assert (event.id, event.items) == ("7", ["a", "b"])


def test_insert_without_id_gets_prefix_and_line_number(load_events):
    content = '{"items":["a"]}\n\n[{"items":["b"]},{"items":["c"]}]\n'
    assert [event.id for event in load_events(content, id_prefix="p")] == ["p:1", "p:3.1", "p:3.2"]


@pytest.mark.parametrize(
    ("last_line", "expected_message"),
    [
        ('{"id":"o-1","status":"shipped"}', "line 6: items must be an array"),
        ('{"id":"o-1","items":"tea"}', "line 6: items must be an array"),
        ('{"op":"delete"}', "line 6: id must be"),
        ('{"id":1,"items":[],"time":"soon"}', "line 6: time must be"),
        ('{"id":1,"items":[', "line 6: event is not valid JSON"),
        ('{"id":1,"items":[],"x":' + "[" * 100_000, "line 6: event is not valid JSON"),
    ],
    ids=["no_items", "string_items", "no_id", "invalid_time", "truncated", "deep_nesting"],
)
def test_invalid_event_is_reported_by_line(get_error, last_line, expected_message):
    assert expected_message in get_error(f"{JSON_LINES}\n{last_line}")


def test_truncated_messagepack_is_rejected(get_error):
    assert "message 4 is not valid" in get_error(b"".join(map(msgpack.packb, EVENTS))[:-2])
