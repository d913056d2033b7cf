"""Compacts the state between batches, and erases deleted baskets from its files.

An erasure starts `erase_after / 2` after the earliest deletion still on disk. It rewrites the
blocks with deleted baskets, a few per step, then runs VACUUM and truncates the WAL.
"""

import logging
import sys

from msgspec.structs import replace

from streamer.service.storage.database import StorageError
from streamer.service.storage.state_store import Commit, StateStore

log = logging.getLogger(__name__)

COMPACTION_INTERVAL_SECONDS = 0.25
_BASKETS_PER_STEP, _BASKETS_PER_PAGE = 64, 16
_BLOCKED_BY_READER = "another process, such as a backup, is reading the state"


class Compactor:
    def __init__(self, store: StateStore, erase_after_seconds: float) -> None:
        self._store = store
        self._erase_after_seconds = erase_after_seconds
        self._last_step_time = 0.0
        self._retry_at = 0.0
        self._erasure_start_time: float | None = None
        self._seen_write_count = store.write_count
        self._has_block_work = True
        self._max_write_count = 0  # Of one batch since the last step.
        self._is_rewriting_log = self._is_releasing_pages = False

    @property
    def has_pending_work(self) -> bool:
        return self._has_block_work or self._is_rewriting_log or self._is_releasing_pages

    def run_step(self, now: float) -> None:
        """Do a bounded amount of work. While `has_pending_work`, call again without waiting."""
        self._is_rewriting_log = self._store.published_log.continue_rewrite()
        batch_write_count = self._store.write_count - self._seen_write_count
        self._seen_write_count += batch_write_count
        self._max_write_count = max(self._max_write_count, batch_write_count)
        elapsed_seconds = abs(now - self._last_step_time)
        has_work = self._has_block_work or self._is_releasing_pages
        if not has_work and elapsed_seconds < COMPACTION_INTERVAL_SECONDS:
            return
        self._last_step_time = now
        store, unerased_since = self._store, self._store.metadata.unerased_since
        store.outbox.drop_published()
        is_due = unerased_since is not None and now >= max(
            unerased_since + self._erase_after_seconds / 2, self._retry_at
        )
        if is_due and self._erasure_start_time is None:
            self._start_erasure(now)
        # In proportion to the largest batch, so that compaction keeps up without a long pause.
        basket_budget = _BASKETS_PER_STEP + 2 * self._max_write_count
        if self._max_write_count or self._has_block_work:
            self._has_block_work = store.blocks.compact_blocks(basket_budget)
        self._max_write_count = 0
        self._is_releasing_pages = store.database.release_free_pages(
            basket_budget // _BASKETS_PER_PAGE, self._is_releasing_pages
        )
        if self._erasure_start_time is not None and not store.blocks.needs_rewrite:
            self._finish_erasure(self._erasure_start_time, now)

    def erase_deleted(self, now: float) -> None:
        """Erase all deleted baskets in one call, with no bound on the work."""
        if self._store.metadata.unerased_since is not None:
            self._start_erasure(now)
            self._store.blocks.compact_blocks(sys.maxsize)
            self._finish_erasure(now, now)

    def _start_erasure(self, now: float) -> None:
        self._erasure_start_time, self._has_block_work = now, True
        self._store.blocks.mark_for_rewrite()

    def _finish_erasure(self, start_time: float, now: float) -> None:
        store, self._erasure_start_time = self._store, None
        # Unpublished updates contain item names, so they need another erasure once published.
        is_incomplete = store.blocks.contains_deleted or store.outbox.size_bytes > 0
        store.outbox.drop_published()
        if reason := self._vacuum_files():
            log.warning("erasure is postponed: %s", reason)
            self._retry_at = now + self._erase_after_seconds / 10
        else:
            unerased_since = start_time if is_incomplete else None
            store.commit(Commit(replace(store.metadata, unerased_since=unerased_since)))

    def _vacuum_files(self) -> str | None:
        """Remove all but the current rows from the files. Return the reason if that fails."""
        database = self._store.database
        try:
            if not database.checkpoint_wal():
                return _BLOCKED_BY_READER
            database.vacuum()
        except StorageError as error:
            # VACUUM needs space for two more copies of the file. Commits may still fit.
            database.checkpoint_wal()
            return str(error)
        return None if database.checkpoint_wal() else _BLOCKED_BY_READER
