"""The writer's interface to the state: load it, commit a batch, or start a new generation."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import msgspec

from streamer.model.basket_table import BasketBlock
from streamer.model.catalog import EMPTY_CATALOG, Catalog, CatalogChanges
from streamer.model.format_v1 import (
    CatalogItem,
    IdempotencyRecord,
    PublishedLogChunk,
    StateMetadata,
)
from streamer.service.storage import high_water_mark
from streamer.service.storage.basket_blocks import BasketBlocks, Serials
from streamer.service.storage.database import Database, create_generation_id, list_state_files
from streamer.service.storage.outbox import Outbox
from streamer.service.storage.published_log_store import PublishedLogStore
from streamer.service.storage.record_codec import (
    SourceStateChanges,
    SourceStateKey,
    decode_record,
    encode_record,
)

_CATALOG_NAMESPACE = "catalog"


@dataclass
class Commit:
    """Everything that one transaction writes."""

    metadata: StateMetadata
    baskets: tuple[BasketBlock, Serials] | None = None
    published_log: PublishedLogChunk | None = None
    update: bytes | None = None
    rejects: Sequence[bytes] = ()
    source_state: SourceStateChanges = field(default_factory=dict)
    idempotency_records: Mapping[bytes, IdempotencyRecord] = field(default_factory=dict)
    catalog_changes: CatalogChanges = field(default_factory=dict)

    @property
    def has_deletes(self) -> bool:
        if self.baskets and len(self.baskets[1]):
            return True
        return any(None in changes.values() for changes in self.source_state.values())


class StateStore:
    """After a StorageError the cached state may be ahead of the disk, so call `load_state`."""

    def __init__(
        self,
        directory: Path,
        *,
        create: bool = True,
        max_outbox: int = 0,
        max_idempotency_keys: int = 0,
    ) -> None:
        self.directory = directory
        self.database = Database(directory, create=create)
        self.blocks = BasketBlocks(self.database)
        self.published_log = PublishedLogStore(self.database)
        self.outbox = Outbox(self.database, max_outbox)
        self.metadata = self._read_metadata()
        self.write_count = 0  # Commits, plus the baskets that they inserted and deleted.
        self._max_idempotency_keys = max_idempotency_keys

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def get_size_bytes(self) -> int:
        total_bytes = 0
        for file in list_state_files(self.directory):
            with suppress(FileNotFoundError):
                total_bytes += file.stat().st_size
        return total_bytes

    def load_state(self) -> tuple[Iterator[BasketBlock], PublishedLogChunk]:
        """Reload the metadata and the outbox; return the live baskets and the published log."""
        self.metadata = self._read_metadata()
        self.outbox.load_entries()
        return self.blocks.load_baskets(), self.published_log.load_log()

    def read_source_state(self, namespace: str) -> dict[SourceStateKey, bytes]:
        rows = self.database.fetch_rows("SELECT key, record FROM saved WHERE space = ?", namespace)
        return {key: decode_record(record, bytes) for key, record in rows}

    def load_catalog(self) -> Catalog:
        decode = msgspec.msgpack.Decoder(CatalogItem).decode
        entries = map(decode, self.read_source_state(_CATALOG_NAMESPACE).values())
        return EMPTY_CATALOG.with_changes({entry.item: entry for entry in entries})

    def find_idempotency_record(self, key: bytes) -> IdempotencyRecord | None:
        rows = self.database.fetch_rows("SELECT record FROM receipts WHERE key = ?", key)
        return decode_record(rows[0][0], IdempotencyRecord) if rows else None

    def commit(self, commit: Commit) -> None:
        """Store `commit` atomically and durably."""
        if commit == Commit(self.metadata):
            return  # A start that changes nothing must succeed on a full disk.
        with self.database.open_transaction() as connection:
            connection.execute("UPDATE head SET record = ?", [encode_record(commit.metadata)])
            if commit.baskets:
                self.blocks.append_batch(connection, *commit.baskets)
            if commit.published_log:
                self.published_log.append_chunk(connection, commit.published_log)
            if commit.metadata.has_outbox and (commit.update or commit.rejects):
                self.outbox.append_entry(
                    connection, commit.metadata.seq, commit.update, commit.rejects
                )
            if commit.idempotency_records:
                self._write_idempotency_records(connection, commit.idempotency_records)
            _write_source_state(connection, commit.source_state)
            if commit.catalog_changes:
                _write_catalog_changes(connection, commit.catalog_changes)
        high_water_mark.write_high_water_mark(self.database.file, commit.metadata)
        self.metadata = commit.metadata
        self.write_count += 1 + (
            len(commit.baskets[0]) + len(commit.baskets[1]) if commit.baskets else 0
        )
        self.outbox.notify_committed()

    def start_generation(
        self,
        keep_baskets: bool,
        source_state: SourceStateChanges | None = None,
        *,
        rebuild: bool = False,
    ) -> None:
        """Start a generation with the catalog and no published rules, and store `source_state`."""
        metadata = StateMetadata(
            create_generation_id(),
            has_outbox=self.metadata.has_outbox,
            has_http_events=self.metadata.may_have_http_events,
        )
        tables = ["ledger"]
        if keep_baskets:
            metadata = msgspec.structs.replace(
                self.metadata, generation=metadata.generation, seq=0, threshold=None
            )
        else:
            tables += ["blocks", "departures", "receipts"]
        if rebuild:
            metadata = msgspec.structs.replace(metadata, is_rebuilding=True)
        with self.database.open_transaction() as connection:
            connection.execute("UPDATE head SET record = ?", [encode_record(metadata)])
            self.outbox.clear(connection)
            for table in tables:
                connection.execute(f"DELETE FROM {table}")
            if not keep_baskets:
                connection.execute("DELETE FROM saved WHERE space != ?", [_CATALOG_NAMESPACE])
            _write_source_state(connection, source_state or {})
        self.metadata = metadata
        if not keep_baskets:
            self.database.vacuum()

    def _read_metadata(self) -> StateMetadata:
        [[record]] = self.database.fetch_rows("SELECT record FROM head")
        return decode_record(record, StateMetadata)

    def _write_idempotency_records(
        self, connection: sqlite3.Connection, records: Mapping[bytes, IdempotencyRecord]
    ) -> None:
        connection.executemany(
            "INSERT INTO receipts (key, record) VALUES (?, ?)",
            [(key, encode_record(record)) for key, record in records.items()],
        )
        connection.execute(
            "DELETE FROM receipts WHERE number <= (SELECT max(number) FROM receipts) - ?",
            [self._max_idempotency_keys],
        )


def _write_catalog_changes(connection: sqlite3.Connection, changes: CatalogChanges) -> None:
    rows: dict[SourceStateKey, bytes | None] = {
        item: msgspec.msgpack.encode(entry) if entry else None for item, entry in changes.items()
    }
    _write_source_state(connection, {_CATALOG_NAMESPACE: rows})


def _write_source_state(connection: sqlite3.Connection, source_state: SourceStateChanges) -> None:
    for namespace, changes in source_state.items():
        connection.executemany(
            "INSERT INTO saved VALUES (?, ?, ?) "
            "ON CONFLICT (space, key) DO UPDATE SET record = excluded.record",
            [
                (namespace, key, encode_record(value))
                for key, value in changes.items()
                if value is not None
            ],
        )
        connection.executemany(
            "DELETE FROM saved WHERE space = ? AND key = ?",
            [(namespace, key) for key, value in changes.items() if value is None],
        )
