"""Every stored or published record of format 1 decodes to the values that it was written with.

format-1/records.json holds the output, in hex, of the encoders of commit 1099406 for the values
asserted here, none of which is a field's default. Never regenerate it. Fields may be added, so the
tests compare decoded fields and do not encode again.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from streamer.ingest.records.debezium import order_store
from streamer.model.format_v1 import (
    IdempotencyRecord,
    OutboxEntry,
    OutputCheckpoint,
    PublishedLogChunk,
    RejectedRecord,
    StateMetadata,
    StoredLine,
)
from streamer.model.messages import decode_message
from streamer.model.published_log import LOG_RECORD_DTYPE, get_published_rule_ids
from streamer.service.kafka.input_checkpoint import decode_input_checkpoint
from streamer.service.storage import high_water_mark
from streamer.service.storage.record_codec import IntegrityError, decode_record
from streamer.service.storage.state_store import StateStore

RECORDS_FILE = Path(__file__).with_name("format-1") / "records.json"
RECORDS = {name: bytes.fromhex(text) for name, text in json.loads(RECORDS_FILE.read_text()).items()}
GENERATION = "0123456789abcdef"
RULE_ID = "a594894e6dcf6e68cbd5c0e37b0060d6"
TIME_US = 1_770_000_000_000_000


def assert_fields(record, **expected):
    assert {name: getattr(record, name) for name in expected} == expected


def test_metadata_in_format_1_decodes():
    metadata = decode_record(RECORDS["head"], StateMetadata)
    assert_fields(
        metadata,
        generation=GENERATION,
        seq=41,
        live_count=7,
        threshold=(5, True),
        settings={"window": "30d", "min_count": 2},
        input_config={"input": "debezium", "basket": ["order_id"]},
        has_outbox=True,
        unerased_since=1_770_000_000.5,
    )
    assert_fields(
        metadata.miner_checkpoint,
        next_serial=19,
        watermark_us=TIME_US,
        has_event_time=1,
        threshold_floor=3,
    )


def load_block(state_directory, deletion_records):
    """Return the live baskets of a state with the golden block and `deletion_records`."""
    with StateStore(state_directory):
        pass
    with closing(sqlite3.connect(state_directory / "state.db", autocommit=True)) as connection:
        connection.execute("INSERT INTO blocks VALUES (4, ?)", [RECORDS["block"]])
        connection.executemany("INSERT INTO departures (record) VALUES (?)", zip(deletion_records))
    with StateStore(state_directory) as store:
        [block] = store.blocks.load_baskets()
    return block


def test_block_in_format_1_decodes(tmp_path):
    block = load_block(tmp_path, deletion_records=[])
    assert list(block.ids) == ["o-1", "o-2", "7"]
    assert list(block.table) == [["tea", "café"], ["café"], ["12", "tea", "café"]]
    assert block.serials.tolist() == [4, 9, 2**33]
    assert block.creation_serials.tolist() == [2, 9, 11]
    assert block.times.tolist() == [TIME_US, TIME_US + 1, -5]


def test_deletion_record_in_format_1_removes_its_baskets(tmp_path):
    block = load_block(tmp_path, deletion_records=[RECORDS["departures"]])  # Serials 9 and 2**40.
    assert list(block.ids) == ["o-1", "7"]


def test_published_log_in_format_1_decodes():
    chunk = decode_record(RECORDS["ledger"], PublishedLogChunk)
    assert_fields(chunk, rule_added_at={RULE_ID: (40, 1_770_000_000.25)}, is_complete=True)
    assert get_published_rule_ids(chunk.rules) == [RULE_ID]
    assert np.frombuffer(chunk.rules, LOG_RECORD_DTYPE)["counts"].tolist() == [[3, 4, 5, 6]]


def test_outbox_entry_in_format_1_decodes():
    assert_fields(
        decode_record(RECORDS["outbox_entry"], OutboxEntry),
        number=12,
        token="fedcba9876543210",
        seq=41,
        update=b'{"seq":41}',
        rejects=[b'{"offset":3}'],
    )


def test_idempotency_record_in_format_1_decodes():
    record = decode_record(RECORDS["answered"], IdempotencyRecord)
    assert record.digest == b"0123456789ABCDEF"
    assert_fields(record.receipt, accepted=250, seq=41)


def test_input_checkpoint_in_format_1_decodes():
    checkpoint = decode_input_checkpoint({"cursor": RECORDS["cursor"]})
    assert_fields(
        checkpoint,
        topic="shop.events",
        topic_id="topic-id",
        offsets={0: 10, 1: 2**33},
        reject_count=6,
        consecutive_rejects=2,
        consecutive_reject_offsets={0: 8},
        reported_offsets={1: 5},
        after_reset=True,
    )
    assert checkpoint.fingerprints.keys() == {0}
    assert_fields(checkpoint.fingerprints[0], offset=9, checksum=4_000_000_000)


def test_order_in_format_1_decodes():
    assert_fields(
        order_store.decode_order(RECORDS["order"]),
        creation_serial=17,
        time=TIME_US,
        item_count=1,
        rows={"1": StoredLine("tea", 1_500_000), "[2, 101]": StoredLine("jam", -2_000_000)},
        state=order_store.LIVE,
    )


@pytest.mark.parametrize("output_format", ["json", "msgpack"])
def test_output_checkpoint_in_format_1_decodes(output_format):
    assert_fields(
        decode_message(RECORDS[f"progress_{output_format}"], OutputCheckpoint),
        generation=GENERATION,
        seq=41,
        baskets=7,
        min_count=5,
        limited=True,
        rules_offset=100,
        updates_offset=90,
        entry_number=12,
        entry_token="fedcba9876543210",
        instance_id="00ff00ff00ff00ff",
        topic_ids={"shop.rules": "rules-id", "shop.updates": None},
    )


@pytest.mark.parametrize("output_format", ["json", "msgpack"])
def test_reject_in_format_1_decodes(output_format):
    assert_fields(
        decode_message(RECORDS[f"reject_{output_format}"], RejectedRecord),
        topic="shop.events",
        partition=2,
        offset=33,
        position=1,
        field_name="items",
        reason="must be a list",
    )


def test_high_water_mark_in_format_1_rejects_only_older_metadata(tmp_path):
    (tmp_path / "state.db-seq").write_bytes(RECORDS["seq_file"])
    high_water_mark.check_high_water_mark(tmp_path / "state.db", StateMetadata(GENERATION, seq=41))
    with pytest.raises(IntegrityError, match=r"seq is 40, but state\.db-seq records seq 41"):
        high_water_mark.check_high_water_mark(
            tmp_path / "state.db", StateMetadata(GENERATION, seq=40)
        )
