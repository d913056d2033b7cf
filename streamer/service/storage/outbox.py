"""Output that is committed with its batch and waits to be published."""

import sqlite3
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from secrets import token_hex

from streamer.model.format_v1 import OutboxEntry
from streamer.service.storage.database import Database
from streamer.service.storage.record_codec import decode_record, encode_record

_EMPTY_RECORD = encode_record(None)


class Outbox:
    """The writer thread appends and drops; the relay thread reads and acknowledges.

    The last entry dropped remains as an empty row, which keeps its number and token.
    """

    def __init__(self, database: Database, max_bytes: int) -> None:
        self._database = database
        self._max_bytes = max_bytes
        self._condition = threading.Condition()
        self._entry_sizes: deque[tuple[int, int]] = deque()
        self._uncommitted_sizes: list[tuple[int, int]] = []
        self._acknowledged_number = 0
        self.last_dropped_number = 0
        self.size_bytes = 0

    @property
    def is_full(self) -> bool:
        return self.size_bytes > self._max_bytes

    def wait_for_entry(self, after_number: int, timeout: float) -> bool:
        """Return whether an entry follows `after_number` within `timeout` seconds."""
        with self._condition:
            return self._condition.wait_for(lambda: self._last_number > after_number, timeout)

    def read_entries(self, after_number: int) -> Iterator[OutboxEntry]:
        """Yield the committed entries after `after_number`, one per query, as they can be large."""
        with self._condition:
            last_number = self._last_number
        for number in range(after_number + 1, last_number + 1):
            [[record]] = self._database.fetch_rows(
                "SELECT record FROM outbox WHERE number = ?", number
            )
            yield decode_record(record, OutboxEntry)

    def acknowledge(self, number: int) -> None:
        """Mark the entries up to `number` as published, so that they can be dropped."""
        with self._condition:
            self._acknowledged_number = max(self._acknowledged_number, number)
            while self._entry_sizes and self._entry_sizes[0][0] <= number:
                self.size_bytes -= self._entry_sizes.popleft()[1]

    def get_token(self, number: int) -> str | None:
        rows = self._database.fetch_rows("SELECT token FROM outbox WHERE number = ?", number)
        return rows[0][0] if rows else None

    def load_entries(self) -> None:
        rows = self._database.fetch_rows("SELECT number, length(record) FROM outbox ORDER BY 1")
        with self._condition:
            self.last_dropped_number = (
                rows.pop(0)[0] if rows and rows[0][1] == len(_EMPTY_RECORD) else 0
            )
            self._acknowledged_number = max(self._acknowledged_number, self.last_dropped_number)
            self._entry_sizes.clear()
            self.size_bytes = 0
            self._uncommitted_sizes = [row for row in rows if row[0] > self._acknowledged_number]
            self.notify_committed()

    def append_entry(
        self,
        connection: sqlite3.Connection,
        seq: int,
        update: bytes | None,
        rejects: Sequence[bytes],
    ) -> None:
        with self._condition:
            entry = OutboxEntry(self._last_number + 1, token_hex(8), seq, update, rejects)
        record = encode_record(entry)
        connection.execute(
            "INSERT INTO outbox VALUES (?, ?, ?)", (entry.number, entry.token, record)
        )
        self._uncommitted_sizes.append((entry.number, len(record)))

    def notify_committed(self) -> None:
        """Make the appended entries visible to the relay. Call after their commit."""
        with self._condition:
            self._entry_sizes.extend(self._uncommitted_sizes)
            self.size_bytes += sum(size for _, size in self._uncommitted_sizes)
            self._uncommitted_sizes = []
            self._condition.notify_all()

    def clear(self, connection: sqlite3.Connection) -> None:
        """Delete all entries for a new generation, with no relay running. Then `load_entries`."""
        connection.execute("DELETE FROM outbox")
        self._acknowledged_number = 0

    def drop_published(self) -> None:
        number = self._acknowledged_number
        if number > self.last_dropped_number:
            with self._database.open_transaction() as connection:
                connection.execute("DELETE FROM outbox WHERE number < ?", [number])
                connection.execute(
                    "UPDATE outbox SET record = ? WHERE number = ?", (_EMPTY_RECORD, number)
                )
            self.last_dropped_number = number

    @property
    def _last_number(self) -> int:
        return self._entry_sizes[-1][0] if self._entry_sizes else self._acknowledged_number
