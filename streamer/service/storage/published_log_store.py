"""The stored log of published rules, which is rewritten in steps so that no batch waits for it.

A rewrite reserves row numbers at the end of the log, and fills them with the rules as of that
moment. Later commits append after them, so a replay gives the same rules after every step. The
earlier rows are then deleted, oldest first.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from streamer.model.format_v1 import PublishedLogChunk, RuleAddedAt
from streamer.model.published_log import LOG_RECORD_DTYPE
from streamer.service.storage.database import Database
from streamer.service.storage.record_codec import decode_record, encode_record

_RULES_PER_STEP = 2048
_MIN_REWRITE_BYTES = 2**18
_MAX_SIZE_RATIO = 4  # Of the log, over the current rules.
_DELETED_BYTES_PER_STEP = 2**20


class PublishedLogStore:
    """After a failed transaction, `load_log` must run before anything else."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._size_bytes = self._appended_count = 0
        self._next_number: int | None = None  # Set while a rewrite has reserved earlier numbers.
        self._rewrite: Iterator[None] | None = None

    def load_log(self) -> PublishedLogChunk:
        rows = self._database.fetch_rows("SELECT record FROM ledger ORDER BY number")
        chunks = [decode_record(record, PublishedLogChunk) for [record] in rows]
        rule_added_at: RuleAddedAt = {}
        for chunk in chunks:
            rule_added_at |= chunk.rule_added_at
        log = PublishedLogChunk(b"".join(chunk.rules for chunk in chunks), rule_added_at)
        self._size_bytes, self._next_number, self._rewrite = len(log.rules), None, None
        return log

    def append_chunk(self, connection: sqlite3.Connection, chunk: PublishedLogChunk) -> None:
        _insert_chunk(connection, self._next_number, chunk)
        self._size_bytes, self._next_number = self._size_bytes + len(chunk.rules), None
        self._appended_count += len(chunk.rules) // LOG_RECORD_DTYPE.itemsize

    def is_rewrite_due(self, rule_count: int) -> bool:
        max_bytes = _MAX_SIZE_RATIO * rule_count * LOG_RECORD_DTYPE.itemsize
        return self._rewrite is None and self._size_bytes > max(_MIN_REWRITE_BYTES, max_bytes)

    def start_rewrite(
        self, make_chunk: Callable[[slice], PublishedLogChunk], rule_count: int
    ) -> None:
        """`make_chunk` returns a slice of the `rule_count` rules that are published now."""
        [[last_number]] = self._database.fetch_rows("SELECT max(number) FROM ledger")
        starts = range(0, rule_count, _RULES_PER_STEP)
        chunks = (make_chunk(slice(start, start + _RULES_PER_STEP)) for start in starts)
        self._next_number = last_number + len(starts) + 1
        self._size_bytes = rule_count * LOG_RECORD_DTYPE.itemsize
        self._rewrite = self._iterate_rewrite_steps(chunks, last_number)

    def continue_rewrite(self) -> bool:
        """Run one step, and more in proportion to the appends since. Return whether any remain."""
        step_count, self._appended_count = self._appended_count // (2 * _RULES_PER_STEP) + 1, 0
        if self._rewrite and len(list(islice(self._rewrite, step_count))) < step_count:
            self._rewrite = None
        return self._rewrite is not None

    def _iterate_rewrite_steps(
        self, chunks: Iterable[PublishedLogChunk], last_number: int
    ) -> Iterator[None]:
        for number, chunk in enumerate(chunks, last_number + 1):
            with self._database.open_transaction() as connection:
                _insert_chunk(connection, number, chunk)
            yield
        query = "SELECT number, length(record) FROM ledger WHERE number <= ? ORDER BY 1"
        byte_count = 0
        for number, size in self._database.fetch_rows(query, last_number):
            byte_count += size
            if byte_count > _DELETED_BYTES_PER_STEP or number == last_number:
                with self._database.open_transaction() as connection:
                    connection.execute("DELETE FROM ledger WHERE number <= ?", [number])
                byte_count = 0
                yield


def _insert_chunk(
    connection: sqlite3.Connection, number: int | None, chunk: PublishedLogChunk
) -> None:
    connection.execute("INSERT INTO ledger VALUES (?, ?)", (number, encode_record(chunk)))
