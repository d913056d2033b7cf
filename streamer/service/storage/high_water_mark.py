"""Stores the last committed (generation, seq) in `state.db-seq`, to detect lost commits.

SQLite treats a corrupt or missing WAL as an incomplete transaction and opens an earlier state with
no error, which would lose acknowledged events and reuse their seqs. The file is written after each
commit and never synced, so its seq can be lower than the database's, but never higher.
"""

import os
from contextlib import suppress
from pathlib import Path

from streamer.model.format_v1 import StateMetadata
from streamer.service.storage.record_codec import (
    IntegrityError,
    decode_record,
    encode_record,
    has_valid_checksum,
)

HIGH_WATER_MARK_SUFFIX = "-seq"


def write_high_water_mark(database_file: Path, metadata: StateMetadata) -> None:
    """The record has a fixed length, so overwriting it succeeds on a full disk."""
    record = encode_record((metadata.generation, metadata.seq.to_bytes(8)))
    with suppress(OSError):  # The commit is durable regardless.
        descriptor = os.open(
            f"{database_file}{HIGH_WATER_MARK_SUFFIX}", os.O_WRONLY | os.O_CREAT, 0o600
        )
        try:
            os.write(descriptor, record)
        finally:
            os.close(descriptor)


def check_high_water_mark(database_file: Path, metadata: StateMetadata) -> None:
    """Raise IntegrityError if `metadata` is older than the mark. A torn mark is ignored."""
    file = Path(f"{database_file}{HIGH_WATER_MARK_SUFFIX}")
    if file.exists() and has_valid_checksum(record := file.read_bytes()):
        generation, seq = decode_record(record, tuple[str, bytes])
        if generation == metadata.generation and int.from_bytes(seq) > metadata.seq:
            raise IntegrityError(
                f"its last seq is {metadata.seq:,}, but {file.name} records seq "
                f"{int.from_bytes(seq):,}, so commits were lost"
            )
