import tracemalloc
from collections import deque

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from streamer.model.format_v1 import Rule, SnapshotMessage, UpdateMessage
from streamer.model.messages import encode_message
from streamer.service.http.message_index import CHUNK_BYTES, MessageIndex
from streamer.service.http.sse import Payload, PayloadEvictedError, PayloadPool, encode_events

LARGE_BYTES = 3 * CHUNK_BYTES
COMMON_FIELDS = {"generation": "g", "seq": 1, "baskets": 2, "min_count": 1, "limited": False}


def start_stream(pool, data, items=frozenset()):
    """The first chunk of one event, and an iterator over the rest."""
    stream = encode_events(deque([("event: snapshot", pool.add_payload(data))]), items)
    return next(stream), stream


def create_rule(items, rule_id="0"):
    return Rule(rule_id, tuple(items[:1]), tuple(items[1:]), 1, 1, 1, 2, 0.5, 1.0, 2.0, 0.5)


@pytest.mark.parametrize("size", [1, CHUNK_BYTES, CHUNK_BYTES + 1, LARGE_BYTES])
def test_encode_events_any_size_yields_whole_event(size):
    body = (b"0123456" * size)[:size]
    first_chunk, stream = start_stream(PayloadPool(), body)
    assert first_chunk + b"".join(stream) == b"event: snapshot\ndata: " + body + b"\n\n"


def test_pool_over_max_bytes_evicts_oldest_payloads():
    pool = PayloadPool(max_bytes=6 * LARGE_BYTES)
    streams = [start_stream(pool, b"%d" % index * LARGE_BYTES)[1] for index in range(10)]
    for stream in streams[:4]:
        with pytest.raises(PayloadEvictedError):
            list(stream)
    assert all(b"".join(stream).endswith(b"\n\n") for stream in streams[4:])


def test_pool_shared_and_sent_payloads_cause_no_eviction():
    pool, shared = PayloadPool(max_bytes=6 * LARGE_BYTES), b"s" * LARGE_BYTES
    streams = [start_stream(pool, shared)[1] for _ in range(10)]
    for index in range(10):
        list(start_stream(pool, b"%d" % index * LARGE_BYTES)[1])
    assert all(b"".join(stream).endswith(b"s\n\n") for stream in streams)


def test_payload_evicted_with_suspended_filtered_reader_frees_memory():
    message = SnapshotMessage(**COMMON_FIELDS, rules=[create_rule(["a", "b"])] * 20_000)
    tracemalloc.start()
    try:
        body = encode_message(message)
        payload = Payload(body, MessageIndex(body))
        del body
        _, stream = start_stream(PayloadPool(), payload, {"a", "b"})
        assert tracemalloc.get_traced_memory()[0] > 40 * CHUNK_BYTES
        payload.evict()
        assert tracemalloc.get_traced_memory()[0] < 2 * CHUNK_BYTES
    finally:
        tracemalloc.stop()
    with pytest.raises(PayloadEvictedError):
        list(stream)


item_names = st.sampled_from(["a", "b", "é\u2028", '"],"removed":["', "},{\\"])
itemset_lists = st.lists(st.lists(item_names, min_size=2, max_size=4, unique=True), max_size=6)


@settings(derandomize=True, database=None, deadline=None)
@given(st.tuples(*[itemset_lists] * 3), st.sets(item_names, min_size=1), st.sampled_from([1, 150]))
def test_message_index_any_filter_equals_encoding_of_filtered_message(lists, items, repeat_count):
    added, changed, removed = (itemsets * repeat_count for itemsets in lists)
    update = UpdateMessage(
        **COMMON_FIELDS,
        added=list(map(create_rule, added)),
        changed=list(map(create_rule, changed)),
        removed=list(map(str, range(len(removed)))),
        work={"rules": [1]},
    )
    expected = replace(
        update,
        added=[create_rule(itemset) for itemset in added if items <= set(itemset)],
        changed=[create_rule(itemset) for itemset in changed if items <= set(itemset)],
        removed=[str(index) for index, itemset in enumerate(removed) if items <= set(itemset)],
    )
    body = encode_message(update)
    assert b"".join(MessageIndex(body, removed).select_slices(body, items)) == encode_message(
        expected
    )
