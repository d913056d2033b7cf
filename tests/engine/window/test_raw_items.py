"""Items that are left as JSON give the same window, or the same error, as decoded items."""

import pytest

from streamer.engine.incremental_engine import IncrementalEngine
from streamer.errors import InvalidEvent
from streamer.ingest.records.native import decode_events
from streamer.settings.mining_settings import IncrementalSettings


def apply_items(items, raw_items):
    engine = IncrementalEngine(IncrementalSettings(max_name_bytes=300), as_text=True)
    body = b'[{"id":1,"items":["a"]},{"id":2,"op":"delete"},{"id":3,"items":%s}]' % items
    try:
        engine.apply_batch(decode_events(body, raw_items=raw_items))
    except InvalidEvent as error:
        return error.position, error.field
    return list(engine.get_view().get_live_baskets().table)


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        (b"[]", []),
        (b'[ "a" ,\n\t7, "7" , 0,"" ]', ["a", "7", "0"]),
        (b'["[b],{"," b "]', ["[b],{", "b"]),
        ('["cre\u0300me","\u00e9"]'.encode(), ["cr\u00e8me", "\u00e9"]),
        (rb'["\u00e9","\"",null,-5,-0]', ["\u00e9", '"', "-5", "0"]),
        (b'["%s",%s]' % (b"x" * 300, b"9" * 40), ["x" * 300, "9" * 40]),
    ],
)
def test_raw_items_give_decoded_items(items, expected):
    assert apply_items(items, raw_items=True) == [["a"], expected]
    assert apply_items(items, raw_items=False) == [["a"], expected]


@pytest.mark.parametrize(
    "items",
    [
        b"null",
        b'"a"',
        b"7",
        b"{}",
        b"[1.5]",
        b"[1e3]",
        b"[true]",
        b"[[]]",
        b'["%s"]' % (b"x" * 301),
    ],
)
def test_raw_items_that_are_invalid_name_their_event(items):
    assert apply_items(items, raw_items=True) == apply_items(items, raw_items=False) == (2, "items")


@pytest.mark.parametrize(
    "body", [b'{"id":3,"items":["caf\xe9"]}', b'{"id":1,"op":"delete","items":5}']
)
def test_decode_events_with_raw_items_raises_same_error(body):
    errors = []
    for raw_items in (True, False):
        with pytest.raises(InvalidEvent) as error:
            decode_events(body, raw_items=raw_items)
        errors.append(str(error.value))
    assert errors[0] == errors[1]
