"""A ring buffer of the latest encoded updates. A subscriber needs only a position in it."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from itertools import islice
from typing import Literal

import msgspec

from streamer.model.format_v1 import Rule, RuleAddedAt

_UPDATE_OVERHEAD_BYTES = 200  # Memory of a buffered update, excluding its body.
_MAX_HISTORY_ENTRIES = 50


class EncodedUpdate(msgspec.Struct, frozen=True, gc=False):
    """`body` is the complete update message as one line of JSON."""

    seq: int
    time: float
    body: bytes


class UpdatePosition(msgspec.Struct, frozen=True):
    seq: int
    time: datetime


class RuleHistoryEntry(UpdatePosition, frozen=True):
    change: Literal["added", "changed", "removed"]
    rule: Rule | None


class RuleHistory(msgspec.Struct, frozen=True):
    """When a current rule was last added, and its changes in the buffer, oldest first."""

    appeared: UpdatePosition | None
    changes: list[RuleHistoryEntry]


class _RawRuleLists(msgspec.Struct):
    added: list[msgspec.Raw]
    changed: list[msgspec.Raw]
    removed: list[str]


class UpdateBuffer:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._updates: deque[EncodedUpdate] = deque()
        self._size_bytes = 0
        self._position = ("", 0)
        self._listeners: list[Callable[[], None]] = []
        self.rule_added_at: RuleAddedAt = {}

    def get_updates_since(self, generation: str, seq: int) -> list[EncodedUpdate] | None:
        """Return the updates after `seq`, or None if some were evicted and a snapshot is needed."""
        with self._lock:
            missed_count = self._position[1] - seq
            if generation != self._position[0] or not 0 <= missed_count <= len(self._updates):
                return None
            return list(islice(reversed(self._updates), missed_count))[::-1]

    def add_listener(self, callback: Callable[[], None]) -> None:
        """Call `callback` on the writer thread after each update. It must not block."""
        self._listeners.append(callback)

    def get_rule_history(self, rule_id: str, seq: int) -> RuleHistory:
        """Return the history as of `seq`, ignoring later updates."""
        with self._lock:
            updates = [update for update in self._updates if update.seq <= seq]
        changes = filter(
            None, (_find_history_entry(update, rule_id) for update in reversed(updates))
        )
        added_at = self.rule_added_at.get(rule_id)
        appeared = (
            UpdatePosition(added_at[0], _to_datetime(added_at[1]))
            if added_at and added_at[0] <= seq
            else None
        )
        return RuleHistory(appeared, list(islice(changes, _MAX_HISTORY_ENTRIES))[::-1])

    def reset_position(self, generation: str, seq: int, rule_added_at: RuleAddedAt) -> None:
        """Move to `seq`, and clear the buffer unless it already ends there."""
        with self._lock:
            if self._position != (generation, seq):
                self._position, self._size_bytes = (generation, seq), 0
                self._updates.clear()
            self.rule_added_at = rule_added_at

    def append_update(
        self, update: EncodedUpdate, added_ids: Iterable[str], removed_ids: Iterable[str]
    ) -> None:
        """Evict the oldest updates past `max_bytes`, but never the newest."""
        for rule_id in removed_ids:
            self.rule_added_at.pop(rule_id, None)
        self.rule_added_at |= dict.fromkeys(added_ids, (update.seq, update.time))
        with self._lock:
            self._position = (self._position[0], update.seq)
            self._updates.append(update)
            self._size_bytes += len(update.body) + _UPDATE_OVERHEAD_BYTES
            while self._size_bytes > self._max_bytes and len(self._updates) > 1:
                self._size_bytes -= len(self._updates.popleft().body) + _UPDATE_OVERHEAD_BYTES

    def notify_listeners(self) -> None:
        for callback in self._listeners:
            callback()


def _find_history_entry(update: EncodedUpdate, rule_id: str) -> RuleHistoryEntry | None:
    quoted_id = msgspec.json.encode(rule_id)
    if quoted_id not in update.body:
        return None
    position = update.seq, _to_datetime(update.time)
    rules = msgspec.json.decode(update.body, type=_RawRuleLists)
    prefix = b'{"id":' + quoted_id
    for change in ("added", "changed"):
        for rule in map(bytes, getattr(rules, change)):
            if rule.startswith(prefix):
                return RuleHistoryEntry(*position, change, msgspec.json.decode(rule, type=Rule))
    return RuleHistoryEntry(*position, "removed", None) if rule_id in rules.removed else None


def _to_datetime(time: float) -> datetime:
    return datetime.fromtimestamp(time, UTC)
