import gzip
import json
import random
import tracemalloc

import msgpack
import pytest

from streamer import InvalidEvent
from streamer.ingest.records.native import batch_to_dicts, decode_events
from tests.support.adapter_pipeline import AdapterPipeline, make_record

EVENTS = [
    {"op": "insert", "id": "o-1", "items": ["tea", "jam"], "time": "2027-01-04T09:30:00Z"},
    {"op": "delete", "id": "900719925474099301"},
    {"op": "add", "id": "o-2", "items": ["crème"]},
]
LINES = [json.dumps(event, ensure_ascii=False).encode() for event in EVENTS]
ENCODERS = {
    "array": lambda events: json.dumps(events).encode(),
    "lines": lambda events: b"\n".join(json.dumps(event).encode() for event in events),
    "msgpack": msgpack.packb,
    "msgpack stream": lambda events: b"".join(map(msgpack.packb, events)),
}


def get_decode_error(body, **options):
    with pytest.raises(InvalidEvent) as error_info:
        decode_events(body, **options)
    return error_info.value


@pytest.mark.parametrize(
    "body",
    [
        *(encode(EVENTS) for encode in ENCODERS.values()),
        b"\xef\xbb\xbf" + b"\r\n\r\n".join(LINES) + b"\r\n",
        json.dumps(EVENTS[:2], indent=2).encode() + b"\n" + LINES[2],
        json.dumps([event | {"note": {"a": [1.5]}} for event in EVENTS]).encode(),
    ],
)
def test_decode_events_in_any_encoding_returns_same_events(body):
    assert batch_to_dicts(decode_events(body)) == EVENTS


@pytest.mark.parametrize("encode", ENCODERS.values(), ids=ENCODERS)
@pytest.mark.parametrize(
    ("event", "field"),
    [
        ({"id": "secret", "status": "shipped"}, "items"),
        ({"items": ["secret"]}, "id"),
        ({"id": "", "items": []}, "id"),
        ({"id": 1.5, "items": []}, "id"),
        ({"id": True, "items": []}, "id"),
        ({"id": 1, "items": "secret"}, "items"),
        ({"id": 1, "items": [["secret"]]}, "items"),
        ({"id": 1, "items": [2.0]}, "items"),
        ({"id": 1, "items": [], "op": "secret"}, "op"),
        ({"id": 1, "items": [], "time": "secret"}, "time"),
        ("secret", "event"),
    ],
)
def test_invalid_event_error_has_position_and_field_but_no_content(encode, event, field):
    error = get_decode_error(encode([*EVENTS, event, *EVENTS]))
    assert (error.position, error.field) == (3, field)
    assert "secret" not in str(error)


@pytest.mark.parametrize(
    ("body", "position", "expected_reason"),
    [
        (b" \n", 0, "empty"),
        (b"\n".join([*LINES, b'{"id": "secret']), 3, "not valid JSON"),
        (b'{"id": "\xe9", "items": []}', 0, "UTF-8"),
        (msgpack.packb(EVENTS[0]) + msgpack.packb(EVENTS[0])[:-3], 1, "not valid MessagePack"),
        (json.dumps(EVENTS).encode("utf-16"), 0, "UTF-16"),
        (b"\x00\x00\x00\x00\x07secret", 0, "set schema_registry"),
        (gzip.compress(LINES[0], mtime=0), 0, "gzip"),
    ],
)
def test_undecodable_body_error_has_position_and_cause(body, position, expected_reason):
    error = get_decode_error(body)
    assert error.position == position
    assert expected_reason in error.reason
    assert "secret" not in error.reason


@pytest.mark.parametrize("encode", ENCODERS.values(), ids=ENCODERS)
def test_max_depth_in_ignored_field_is_enforced(encode):
    def make_nested_body(depth):
        note = 1
        for level in range(depth - 1 - (encode in (ENCODERS["array"], ENCODERS["msgpack"]))):
            note = [note] if level % 2 else {'\\"]': note}
        return encode([*EVENTS * 20, {"id": "[[[[" * 9, "items": ["\\"], "note": note}])

    assert len(decode_events(make_nested_body(10), max_depth=10)) == 61
    assert "max_depth (10)" in get_decode_error(make_nested_body(11), max_depth=10).reason


@pytest.mark.parametrize(
    "body", [b"[" * 10**6, b'{"a":' * 10**6, b"\x91" * 10**6, b'{"a":[[]' + b",[" * 10**6]
)
def test_body_with_million_nesting_levels_is_rejected(body):
    assert "max_depth" in get_decode_error(body).reason


def test_corrupt_body_is_decoded_or_raises_invalid_event():
    rng = random.Random(1)
    rejected_count = 0
    for _ in range(5000):
        body = bytearray(rng.choice(list(ENCODERS.values()))(EVENTS * rng.choice([1, 20])))
        for _ in range(rng.randint(1, 3)):
            offset = rng.randrange(len(body))
            body[offset : offset + rng.randrange(3)] = rng.randbytes(rng.randrange(3))
        try:
            decode_events(bytes(body))
        except InvalidEvent:
            rejected_count += 1
    assert 1000 < rejected_count < 5000


def test_record_key_supplies_id_and_tombstone_deletes():
    pipeline = AdapterPipeline({})
    rejects = pipeline.send_records(
        make_record({"items": ["p"]}, b"a"),
        make_record({"id": "b", "items": ["q"]}, b"\xff"),
        make_record(msgpack.packb([{"items": ["r"]}, {"id": "d", "items": []}]), b"c"),
        make_record(None, b"a"),
        make_record(None),
        make_record({"items": []}, b"\xff"),
    )
    assert rejects == {4: "id", 5: "id"}
    assert pipeline.baskets == {"b": {"q"}, "c": {"r"}, "d": set()}


def test_record_with_invalid_event_is_rejected_atomically():
    pipeline = AdapterPipeline({}, max_basket_items=2)
    rejects = pipeline.send_records(
        make_record({"id": "a", "items": ["p", "q"]}),
        make_record([{"id": "b", "items": ["p"]}, {"id": "c"}]),
        make_record([{"id": "d", "items": ["p"]}, {"op": "add", "id": "a", "items": ["r"]}]),
        make_record({"id": "e", "items": ["p", "q", "r"]}),
        make_record({"id": "f", "items": ["p"]}),
    )
    assert rejects == {1: "items", 2: "items", 3: "items"}
    assert pipeline.baskets == {"a": {"p", "q"}, "f": {"p"}}


def test_reject_records_reports_position_within_record():
    adapter = AdapterPipeline({}).adapter
    decoded = adapter.decode_records([make_record(EVENTS), make_record([]), make_record(EVENTS)])
    decoded = adapter.reject_records(decoded, InvalidEvent(4, "id", "no"), lambda *_: [])
    assert {index: error.position for index, error in decoded.rejects.items()} == {2: 1}
    assert (len(decoded.batch), decoded.ignored_count) == (3, 1)


def test_body_without_ids_is_rejected_with_bounded_memory():
    body = b"\xdd" + (2**20).to_bytes(4) + b"\x80" * 2**20
    tracemalloc.start()
    try:
        with pytest.raises(InvalidEvent, match="event 0, field id"):
            decode_events(body)
        assert tracemalloc.get_traced_memory()[1] < 8 * len(body)
    finally:
        tracemalloc.stop()
