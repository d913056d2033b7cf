"""The checkpoint of an input topic together with an orders topic."""

import pytest
from msgspec.structs import replace

from streamer.kafka.admin_client import Topic
from streamer.kafka.errors import LogMismatchError
from streamer.model.format_v1 import InputCheckpoint, RecordFingerprint
from streamer.service.kafka.input_checkpoint import align_checkpoint
from streamer.service.kafka.input_topics import InputTopics

LINES, ORDERS = Topic("lines", "id-1", 1), Topic("orders", "id-2", 2)
END_OFFSETS = {0: 9, ~0: 9, ~1: 9}
CHECKPOINT = InputCheckpoint(
    "lines",
    "id-1",
    {0: 5, ~0: 3, ~1: 4},
    {0: RecordFingerprint(4, 0), ~0: RecordFingerprint(2, 0)},
    orders_topic="orders",
    orders_topic_id="id-2",
)


@pytest.mark.parametrize(
    ("orders", "start_offsets", "message"),
    [
        (ORDERS._replace(id="id-3"), {}, "topic orders was recreated"),
        (ORDERS._replace(name="sales"), {}, "offsets of orders, not of sales"),
        (ORDERS, {~1: 6}, "offsets 4 to 5 of orders partition 1 were deleted"),
    ],
)
def test_align_checkpoint_with_changed_orders_topic_raises(orders, start_offsets, message):
    start_offsets = dict.fromkeys(END_OFFSETS, 0) | start_offsets
    with pytest.raises(LogMismatchError, match=message):
        align_checkpoint(CHECKPOINT, InputTopics(LINES, orders), start_offsets, END_OFFSETS)


def test_align_checkpoint_after_removing_and_adding_orders_topic_keeps_line_offsets():
    removed = align_checkpoint(CHECKPOINT, InputTopics(LINES), {0: 0}, {0: 9})
    assert removed == InputCheckpoint("lines", "id-1", {0: 5}, {0: RecordFingerprint(4, 0)})
    start_offsets = {0: 0, ~0: 2, ~1: 0}
    added = align_checkpoint(removed, InputTopics(LINES, ORDERS), start_offsets, END_OFFSETS)
    expected_offsets = {0: 5, ~0: 2, ~1: 0}
    assert added == replace(CHECKPOINT, offsets=expected_offsets, fingerprints=removed.fingerprints)
