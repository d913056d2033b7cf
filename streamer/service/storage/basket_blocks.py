"""The stored baskets.

A batch appends one block of inserted baskets to `blocks` and one array of deleted serials to
`departures`, so a commit's cost is proportional to the batch's size. A basket is live if it is in a
block and its serial is not deleted. Serials are never reused, so a deleted serial whose block no
longer exists has no effect.
"""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from streamer.model.basket_table import BasketBlock, BasketTable
from streamer.model.format_v1 import PackedBlock
from streamer.service.storage.database import Database
from streamer.service.storage.record_codec import decode_record, encode_record

type Serials = NDArray[np.int64]

MIN_BLOCK_BASKETS = 512  # Blocks with fewer baskets are merged with their neighbours.
MAX_MERGED_BLOCKS = 32
_MAX_EXPIRING_BASKETS = 4096
_NO_SERIALS: Serials = np.empty(0, np.int64)


@dataclass(slots=True)
class _BlockInfo:
    """The in-memory summary of a stored block."""

    serials: Serials
    is_live: NDArray[np.bool_]
    live_count: int
    needs_rewrite: bool = False

    @classmethod
    def from_block(cls, block: BasketBlock) -> _BlockInfo:
        return cls(block.serials.copy(), np.ones(len(block), np.bool_), len(block))

    @property
    def first_serial(self) -> int:
        return int(self.serials[0])

    @property
    def deleted_count(self) -> int:
        return len(self.serials) - self.live_count


class BasketBlocks:
    """After a failed transaction, `load_baskets` must run before anything else."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._infos: list[_BlockInfo] = []
        self._pending_deletions: list[Serials] = []
        self._logged_count = 0

    def load_baskets(self) -> Iterator[BasketBlock]:
        """Yield the live baskets, in serial order."""
        records = self._database.fetch_rows("SELECT record FROM departures")
        data = b"".join(decode_record(record, bytes) for [record] in records)
        deleted = np.sort(np.frombuffer(data, "<i8"))
        self._infos, self._pending_deletions, self._logged_count = [], [], len(deleted)
        keys = self._database.fetch_rows("SELECT first_serial FROM blocks ORDER BY 1")
        for [first_serial] in keys:
            block = self._read_block(first_serial)
            info = _BlockInfo.from_block(block)
            start, stop = np.searchsorted(deleted, (info.first_serial, info.serials[-1] + 1))
            _mark_deleted(info, deleted[start:stop])
            self._infos.append(info)
            if info.live_count:
                yield block.select_baskets(info.is_live) if info.deleted_count else block

    def append_batch(
        self, connection: sqlite3.Connection, inserted: BasketBlock, deleted: Serials
    ) -> None:
        if len(inserted):
            self._infos.append(_write_block(connection, inserted))
        if len(deleted):
            self._log_deletions(connection, deleted)
            self._pending_deletions.append(deleted.copy())

    def mark_for_rewrite(self) -> None:
        """Make `compact_blocks` rewrite every block that contains a deleted basket."""
        self._apply_pending_deletions()
        for info in self._infos:
            info.needs_rewrite = info.deleted_count > 0

    @property
    def needs_rewrite(self) -> bool:
        return any(info.needs_rewrite for info in self._infos)

    @property
    def contains_deleted(self) -> bool:
        return bool(self._pending_deletions) or any(info.deleted_count for info in self._infos)

    def compact_blocks(self, basket_budget: int) -> bool:
        """Drop empty blocks, rewrite about `basket_budget` baskets; return whether work remains."""
        self._apply_pending_deletions()
        empty_keys = [(info.first_serial,) for info in self._infos if not info.live_count]
        self._infos = [info for info in self._infos if info.live_count]
        ranges, has_more = [], False
        for block_range in self._find_rewrite_ranges():
            if has_more := basket_budget <= 0:
                break
            ranges.append(block_range)
            basket_budget -= sum(len(info.serials) for info in self._infos[block_range])
        if empty_keys or ranges:
            with self._database.open_transaction() as connection:
                connection.executemany("DELETE FROM blocks WHERE first_serial = ?", empty_keys)
                for block_range in reversed(ranges):
                    merged = self._rewrite_blocks(connection, self._infos[block_range])
                    self._infos[block_range] = [merged]
                if self._logged_count > 2 * sum(info.deleted_count for info in self._infos):
                    self._rewrite_deletion_log(connection)
        return has_more

    def _find_rewrite_ranges(self) -> Iterator[slice]:
        """Yield the ranges of consecutive blocks that should each be rewritten as one block."""
        start = basket_count = 0
        for index, info in enumerate(self._infos):
            # The oldest block usually expires whole, so shrinking a small one would be wasted work.
            is_expiring = index == 0 and len(info.serials) <= _MAX_EXPIRING_BASKETS
            if info.needs_rewrite or (info.deleted_count > info.live_count and not is_expiring):
                yield slice(start, index + 1)
            elif info.live_count < MIN_BLOCK_BASKETS:
                basket_count += info.live_count
                if basket_count < MIN_BLOCK_BASKETS and index + 1 - start < MAX_MERGED_BLOCKS:
                    continue
                yield slice(start, index + 1)
            start, basket_count = index + 1, 0

    def _rewrite_blocks(
        self, connection: sqlite3.Connection, infos: list[_BlockInfo]
    ) -> _BlockInfo:
        blocks = [self._read_block(info.first_serial) for info in infos]
        connection.execute(
            "DELETE FROM blocks WHERE first_serial BETWEEN ? AND ?",
            (infos[0].first_serial, infos[-1].first_serial),
        )
        is_live = np.concatenate([info.is_live for info in infos])
        return _write_block(connection, _concatenate_blocks(blocks).select_baskets(is_live))

    def _apply_pending_deletions(self) -> None:
        if not self._pending_deletions:
            return
        deleted = np.sort(np.concatenate(self._pending_deletions))
        self._pending_deletions = []
        boundaries = np.append(
            np.searchsorted(deleted, [info.first_serial for info in self._infos]), len(deleted)
        )
        for index in np.flatnonzero(np.diff(boundaries)):
            _mark_deleted(self._infos[index], deleted[boundaries[index] : boundaries[index + 1]])

    def _log_deletions(self, connection: sqlite3.Connection, deleted: Serials) -> None:
        record = encode_record(deleted.astype("<i8", copy=False).tobytes())
        connection.execute("INSERT INTO departures (record) VALUES (?)", [record])
        self._logged_count += len(deleted)

    def _rewrite_deletion_log(self, connection: sqlite3.Connection) -> None:
        connection.execute("DELETE FROM departures")
        self._logged_count = 0
        deleted_serials = [
            info.serials[~info.is_live] for info in self._infos if info.deleted_count
        ]
        self._log_deletions(connection, np.concatenate([_NO_SERIALS, *deleted_serials]))

    def _read_block(self, first_serial: int) -> BasketBlock:
        [[record]] = self._database.fetch_rows(
            "SELECT record FROM blocks WHERE first_serial = ?", first_serial
        )
        return BasketBlock.from_packed(decode_record(record, PackedBlock))


def _mark_deleted(info: _BlockInfo, deleted: Serials) -> None:
    if len(deleted):
        # Both arrays are sorted.
        info.is_live &= (
            deleted.take(deleted.searchsorted(info.serials), mode="clip") != info.serials
        )
        info.live_count = int(np.count_nonzero(info.is_live))


def _write_block(connection: sqlite3.Connection, block: BasketBlock) -> _BlockInfo:
    info = _BlockInfo.from_block(block)
    connection.execute(
        "INSERT INTO blocks VALUES (?, ?)", (info.first_serial, encode_record(block.to_packed()))
    )
    return info


def _concatenate_blocks(blocks: list[BasketBlock]) -> BasketBlock:
    """Return one block, whose table lists each item once."""
    tables = [block.table for block in blocks]
    items = list(dict.fromkeys(chain.from_iterable(table.items for table in tables)))
    get_code = {item: code for code, item in enumerate(items)}.__getitem__
    codes = [np.fromiter(map(get_code, table.items), np.int32)[table.codes] for table in tables]
    lengths = np.concatenate([np.diff(table.offsets) for table in tables])
    offsets, groups, owners = np.cumulative_sum(lengths, include_initial=True), None, None
    if any(table.groups for table in tables):
        groups = list(chain.from_iterable(table.groups or [""] * len(table) for table in tables))
    if any(block.owners is not None for block in blocks):
        owners = np.concatenate(
            [np.zeros_like(b.serials) if b.owners is None else b.owners for b in blocks]
        )
    return BasketBlock(
        BasketTable(offsets, np.concatenate(codes), items, groups=groups),
        list(chain.from_iterable(block.ids for block in blocks)),
        np.concatenate([block.serials for block in blocks]),
        np.concatenate([block.creation_serials for block in blocks]),
        np.concatenate([block.times for block in blocks]),
        owners,
    )
