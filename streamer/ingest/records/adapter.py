"""The interface between input records of any format and the engine.

For each batch, call `decode_records`, then `reject_records` for as long as the engine raises
InvalidEvent. Once the engine has applied the batch, call `commit_batch` and store its result in
the same transaction as the batch.
"""

import time
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamer.errors import InvalidEvent
from streamer.model.events import EventBatch, Item
from streamer.model.timestamps import NO_TIME
from streamer.model.watermark import Watermark
from streamer.settings.mining_settings import IncrementalSettings

type RecordValidator = Callable[[EventBatch, Sequence[int]], Sequence[InvalidEvent]]
"""Takes a batch and the end index of each record in it, and returns errors for invalid records."""


class KeyValueRecord(Protocol):
    @property
    def topic(self) -> str | None: ...

    @property
    def key(self) -> bytes | None: ...

    @property
    def value(self) -> bytes | None: ...

    @property
    def timestamp_ms(self) -> int:
        """Epoch milliseconds, or a negative number if the record has no timestamp."""


class FileRecord(NamedTuple):
    key: bytes | None
    value: bytes | None

    @property
    def topic(self) -> None:
        return None

    @property
    def timestamp_ms(self) -> int:
        return -1


@dataclass(frozen=True)
class DecodedBatch:
    """The events of `records`. Each record is in `batch` entirely, or in `rejects` by index."""

    records: Sequence[KeyValueRecord]
    batch: EventBatch
    record_ends: list[int]
    """By record: the exclusive end index of its events in `batch`."""
    rejects: dict[int, InvalidEvent]

    @property
    def ignored_count(self) -> int:
        """The number of valid records that produced no event."""
        return len(self.record_ends) - len(set(self.record_ends) - {0}) - len(self.rejects)


class Adapter(ABC):
    owner_key = b""
    """The miner's key of owner hashes. Set it before `decode_records`."""

    def __init__(self, miner_settings: IncrementalSettings) -> None:
        self.miner_settings = miner_settings
        self._watermark = Watermark()
        self._now_us = time.time_ns() // 1000

    @property
    def waiting_row_count(self) -> int:
        """The number of committed order lines that have no row of the orders table."""
        return 0

    def set_miner_state(
        self, settings: IncrementalSettings, watermark: Watermark, now: float
    ) -> None:
        """Set the miner's state and `now`, in epoch seconds, for the next `decode_records`."""
        self.miner_settings, self._watermark = settings, watermark
        self._now_us = round(now * 1_000_000)

    def decode_records(
        self, records: Sequence[KeyValueRecord], rejects: Mapping[int, InvalidEvent] | None = None
    ) -> DecodedBatch:
        """Roll back any uncommitted batch, then decode the `records` that are not in `rejects`."""
        return self._decode_batch(records, dict(rejects or {}))

    def reject_records(
        self, decoded: DecodedBatch, error: InvalidEvent, validate: RecordValidator
    ) -> DecodedBatch:
        """Return `decoded` without the records that `validate` rejects, or else that of `error`.

        Rejecting them together avoids one decoding pass per invalid record.
        """
        rejects = dict(decoded.rejects)
        for failure in validate(decoded.batch, decoded.record_ends) or [error]:
            index = bisect_right(decoded.record_ends, failure.position)
            position = failure.position - (decoded.record_ends[index - 1] if index else 0)
            rejects[index] = InvalidEvent(position, failure.field, failure.reason)
        return self._decode_batch(decoded.records, rejects)

    def commit_batch(self, deleted_ids: Iterable[Item]) -> dict[str, bytes | None]:
        """Commit the last decoded batch, and discard the state of the baskets in `deleted_ids`.

        Returns the changes to the adapter's durable state; None deletes a key.
        """
        return {}

    def find_owned_ids(self, owners: Set[int]) -> list[str]:
        """Return the ids that are not live baskets, but have state with a hash in `owners`."""
        return []

    @abstractmethod
    def _decode_record(self, record: KeyValueRecord) -> Sequence[Any]:
        """Return the events for `_build_batch`, or raise InvalidEvent without changing state."""

    def _build_batch(self, events: Sequence[Any]) -> EventBatch:
        settings = self.miner_settings
        return EventBatch.from_events(events, settings.default_zone, settings.tag_fields)

    def _roll_back(self) -> None:  # noqa: B027
        """Restore the state of the last `commit_batch`."""

    def _get_arrival_time(self, record: KeyValueRecord) -> int:
        """Return the timestamp of `record` in microseconds, or now if it is missing or later."""
        timestamp_us = record.timestamp_ms * 1000
        return timestamp_us if 0 <= timestamp_us < self._now_us else self._now_us

    def _decode_events(
        self, records: Sequence[KeyValueRecord], rejects: dict[int, InvalidEvent]
    ) -> tuple[list[Any], list[int]]:
        """Return the events and each record's end index in them. Adds to `rejects`."""
        events: list[Any] = []
        record_ends = []
        decode_record = self._decode_record
        for index, record in enumerate(records):
            if index not in rejects:
                try:
                    events += decode_record(record)
                except InvalidEvent as error:
                    rejects[index] = InvalidEvent(*error.args)  # Retains no traceback.
            record_ends.append(len(events))
        return events, record_ends

    def _decode_batch(
        self, records: Sequence[KeyValueRecord], rejects: dict[int, InvalidEvent]
    ) -> DecodedBatch:
        self._roll_back()
        events, record_ends = self._decode_events(records, rejects)
        try:
            batch = self._build_batch(events)
        except InvalidEvent:
            # Build one batch per record to find every malformed record in one pass.
            for index, (start, end) in enumerate(pairwise([0, *record_ends])):
                try:
                    self._build_batch(events[start:end])
                except InvalidEvent as error:
                    rejects[index] = InvalidEvent(*error.args)
            return self._decode_batch(records, rejects)
        batch = replace(batch, arrival_times=_repeat_timestamps(records, record_ends))
        return DecodedBatch(records, batch, record_ends, dict(sorted(rejects.items())))


def _repeat_timestamps(records: Sequence[KeyValueRecord], ends: Sequence[int]) -> list[int]:
    """Return each event's record timestamp in microseconds, or NO_TIME."""
    timestamps_ms = np.array([record.timestamp_ms for record in records], np.int64)
    timestamps_us = np.where(timestamps_ms < 0, NO_TIME, timestamps_ms.clip(0, 2**53) * 1000)
    repeated: list[int] = timestamps_us.repeat(np.diff([0, *ends]).astype(np.int64)).tolist()
    return repeated
