"""Keeps the pair counts of popular items from one snapshot to the next.

Counting an item's pairs scans every basket that contains it, which for a best seller is much of the
window. A reader instead updates earlier counts with the rows appended and deleted since. The
writer does no work for this, except to replace the cache when it renumbers the rows.
"""

from operator import attrgetter
from threading import Lock
from typing import NamedTuple

import numpy as np

from streamer.engine.runtime.arrays import BoolArray, Int32Array
from streamer.engine.runtime.jit import kernel, uint64
from streamer.engine.window.basket_set import count_items
from streamer.engine.window.inverted_index import IndexSnapshot, find_matching_rows

# A scan of fewer codes than this fraction of the vocabulary is faster than reading an entry.
_MIN_SCAN_RATIO = 0.25
_MAX_SIZE_RATIO = 2  # The counts' total size, relative to that of the window's codes.
_LOCK = Lock()  # Not an attribute, which would make a result impossible to pickle.


class _Entry(NamedTuple):
    row_count: int
    deletion_count: int
    source: int
    source_count: int
    counts: Int32Array  # Never modified. By code: the counted baskets with it and the source.


class PairCountCache:
    """Thread-safe. All snapshots that use it must number rows and deletions alike."""

    def __init__(self) -> None:
        self._entries: dict[int, _Entry] = {}

    def get_pair_counts(
        self,
        index: IndexSnapshot,
        is_counted: BoolArray,
        deleted_rows: Int32Array,
        item_counts: Int32Array,
        source: int,
    ) -> Int32Array | None:
        """Return by code the number of baskets that contain it and `source`.

        Returns None if `source` is too rare to cache, or if the cache is ahead of the snapshot.
        """
        row_count, deletion_count = index.row_count, index.deletion_count
        code_count, source_count = int(index.offsets[row_count]), int(item_counts[source])
        if source_count * code_count <= _MIN_SCAN_RATIO * len(item_counts) * row_count:
            return None
        entry = self._entries.get(source)
        if entry and (entry.row_count > row_count or entry.deletion_count > deletion_count):
            return None
        max_entries = _MAX_SIZE_RATIO * code_count // len(item_counts)
        if not entry and not self._reserve_entry(source_count, max_entries):
            return None
        counts = np.zeros(len(item_counts), np.int32)
        if entry and row_count - entry.row_count + deletion_count - entry.deletion_count < (
            8 * source_count  # Testing consecutive rows is much faster than searching the index.
        ):
            counts[: len(entry.counts)] = entry.counts[: len(counts)]
            inserted = np.arange(entry.row_count, row_count, dtype=np.int32)
            deleted = deleted_rows[entry.deletion_count : deletion_count]
            _add_rows(index, is_counted, inserted, source, 1, counts)
            _add_rows(index, is_counted, deleted, source, -1, counts)
        else:
            rows, itemset = np.empty(row_count + 1, np.int32), np.array([source], np.int32)
            rows = rows[: find_matching_rows(index, itemset, rows)]
            count_items(index.offsets, index.codes, rows, 1, counts)
        with _LOCK:
            self._entries[source] = _Entry(row_count, deletion_count, source, source_count, counts)
        return counts

    def _reserve_entry(self, source_count: int, max_entries: int) -> bool:
        """Evict the rarest items to fit one with `source_count` baskets, unless it is rarer."""
        with _LOCK:
            entries = self._entries
            while entries and len(entries) >= max_entries:
                rarest = min(entries.values(), key=attrgetter("source_count"))
                if rarest.source_count >= source_count:
                    return False
                del entries[rarest.source]
            return max_entries > 0


@kernel
def _add_rows(
    index: IndexSnapshot, is_counted: BoolArray, rows: Int32Array, source: int, sign: int,
    counts: Int32Array,
) -> None:  # fmt: skip
    """Add `sign` to `counts` for each code of each counted row in `rows` that has `source`."""
    offsets, codes = index.offsets, index.codes
    for row in rows:
        has_source = False
        for position in range(offsets[row], offsets[row + 1]):
            has_source |= codes[uint64(position)] == source
        if has_source and is_counted[row]:
            for position in range(offsets[row], offsets[row + 1]):
                counts[uint64(codes[uint64(position)])] += sign
