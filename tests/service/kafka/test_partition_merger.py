"""The merge order does not depend on the order of fetches."""

import random

import pytest

from streamer.kafka.record_batches import Record
from streamer.service.kafka.partition_merger import PartitionMerger


@pytest.mark.parametrize("seed", range(30))
def test_merger_any_fetch_order_equals_reference_merge(seed):
    generator = random.Random(seed)
    logs = {
        partition: [
            Record("topic", partition, offset, None, b"", 1, offset // 4 + generator.randrange(3))
            for offset in sorted(generator.sample(range(100), generator.choice([0, 5, 60])))
        ]
        for partition in range(4)
    }
    remaining, expected_records = [list(log) for log in logs.values()], []
    while any(remaining):
        log = min(filter(None, remaining), key=lambda log: (log[0].timestamp_ms, log[0].partition))
        expected_records.append(log.pop(0))

    merger, merged = PartitionMerger(logs), []
    positions, end_offsets = dict.fromkeys(logs, 0), dict.fromkeys(logs, 100)
    while positions != end_offsets:
        partition = generator.randrange(4)
        start = positions[partition]
        positions[partition] = end = min(100, start + generator.randrange(30))
        merger.add_records(
            partition, [record for record in logs[partition] if start <= record.offset < end]
        )
        merged += merger.pop_records(positions, end_offsets)
    assert merged == expected_records
    assert not any(merger.queued_bytes.values())


def test_merger_future_timestamp_is_not_delayed_by_later_input():
    merger = PartitionMerger([0, 1])
    future_record = Record("topic", 0, 0, None, b"", 1, 10**13)
    current = [Record("topic", 1, offset, None, b"", 1, offset) for offset in range(2)]
    merger.add_records(future_record.partition, [future_record])
    merger.add_records(current[0].partition, current)
    assert list(merger.pop_records({0: 1, 1: 2}, {0: 1, 1: 1})) == [current[0], future_record]
