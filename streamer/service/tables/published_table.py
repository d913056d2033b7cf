"""The latest published record of each item, in the order of their last change.

A reader keeps only a version, so a slow one has no queue: it skips the intermediate values.
"""

import threading
from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import Any, NamedTuple

_MIN_PURGED_TOMBSTONES = 1000


class ChangedItems(NamedTuple):
    """The items that changed up to `version`. In a snapshot, every other item has no record."""

    items: list[str]
    version: int
    is_snapshot: bool


class PublishedTable:
    """Thread-safe. Records are JSON, and are held only in memory, as they are derived data."""

    def __init__(
        self, name: str, is_equivalent: Callable[[Any, Any], bool], is_enabled: bool = False
    ) -> None:
        """`is_equivalent` tells whether a decoded record need not be replaced by a newer one."""
        self.name, self.is_equivalent, self._is_enabled = name, is_equivalent, is_enabled
        self.is_complete = False
        """False until the records of the loaded state have all been added."""
        self.version = 0
        self._lock = threading.Lock()
        self._entries: dict[str, tuple[int, bytes | None]] = {}
        self._tombstone_count = self._purged_version = 0
        self._listeners: list[Callable[[], None]] = []

    @property
    def is_in_use(self) -> bool:
        """Whether a setting enables the table, or it has had a record."""
        return self._is_enabled or self.version > 0

    def add_listener(self, callback: Callable[[], None]) -> None:
        """Call `callback` after each change, on the thread that made it. It must not block."""
        self._listeners.append(callback)

    def get_record(self, item: str) -> bytes | None:
        with self._lock:
            return self._entries.get(item, (0, None))[1]

    def get_changed_items(self, version: int | None) -> ChangedItems:
        """Return the changes after `version`, or a snapshot if it is None or too old."""
        with self._lock:
            if version is None or version < self._purged_version:
                return ChangedItems(list(self._entries), self.version, True)
            entries = self._entries
            items = list(takewhile(lambda item: entries[item][0] > version, reversed(entries)))
            return ChangedItems(items[::-1], self.version, False)

    def set_records(self, records: Mapping[str, bytes | None]) -> None:
        """Replace each item's record. None deletes it."""
        if not records:
            return
        with self._lock:
            self.version += 1
            for item, record in records.items():
                was_tombstone = self._entries.pop(item, (0, b""))[1] is None
                self._entries[item] = self.version, record
                self._tombstone_count += (record is None) - was_tombstone
            if self._tombstone_count > max(_MIN_PURGED_TOMBSTONES, len(self._entries) // 2):
                self._entries = {item: entry for item, entry in self._entries.items() if entry[1]}
                self._tombstone_count, self._purged_version = 0, self.version
        self._notify_listeners()

    def mark_complete(self) -> None:
        if not self.is_complete:
            self.is_complete = True
            self._notify_listeners()

    def _notify_listeners(self) -> None:
        for callback in self._listeners:
            callback()
