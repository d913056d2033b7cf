"""`Miner`, the public interface of the incremental engine. Adds thread and interrupt safety."""

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from streamer.engine.incremental_engine import CommittedState, IncrementalEngine
from streamer.engine.results.border_view import NegativeBorder
from streamer.engine.results.item_search import CountedItem
from streamer.engine.results.itemsets import Itemsets
from streamer.engine.results.result import Result
from streamer.engine.results.rule_list import Rules
from streamer.engine.results.update import Update
from streamer.engine.runtime.write_lock import WriteLock
from streamer.engine.window.basket_conversion import convert_sparse_matrix, get_library_name
from streamer.engine.window.event_encoding import to_event_batch
from streamer.errors import InvalidEvent, InvalidInput, InvalidSetting
from streamer.ingest.containers import is_frame
from streamer.miner_file import encode_settings, read_miner_file, write_miner_file
from streamer.model.basket_table import BasketBlock
from streamer.model.catalog import EMPTY_CATALOG, Catalog
from streamer.model.events import Item
from streamer.model.format_v1 import SavedMiner
from streamer.model.recommendation import Recommendations
from streamer.settings.mining_settings import IncrementalSettings


class Miner:
    """A window of baskets whose frequent itemsets and rules stay exact.

    Any thread may call it. Writes run one at a time, and reads see the last committed state. A
    write that is interrupted, as by Ctrl-C, is rolled back.

    Args:
        settings: Base settings, such as another miner's `settings`. Keywords override them.
        **keywords: Any mining or window setting, such as `min_support` or `window`.

    Raises:
        InvalidSetting: A setting is unknown or out of range.
    """

    def __init__(self, settings: IncrementalSettings | None = None, /, **keywords: Any) -> None:
        self._engine = IncrementalEngine((settings or IncrementalSettings()).with_changes(keywords))
        self._lock = WriteLock()
        self._cached_view: tuple[CommittedState, Result] | None = None
        self._has_concurrent_readers = False
        self._write_in_progress = False

    def __len__(self) -> int:
        """Return N, the number of live baskets that `ignore_baskets_over` does not exclude."""
        return self._engine.committed.basket_count

    def __repr__(self) -> str:
        state = self._engine.committed
        return f"<Miner: {state.basket_count:,} baskets, min_count {state.min_count:,}>"

    @property
    def settings(self) -> IncrementalSettings:
        """The settings in effect."""
        return self._engine.committed.settings

    @property
    def catalog(self) -> Catalog:
        """An immutable mapping from an item to its `CatalogItem`."""
        return self._engine.committed.catalog

    def apply(
        self,
        events: Any = None,
        *,
        insert: Mapping[Any, Any] | None = None,
        delete: Iterable[Any] | None = None,
        ids: Iterable[Any] | None = None,
        now: float | None = None,
        **keywords: Any,
    ) -> Update:
        """Apply `events` in order, then `delete`, then `insert`: all of them, or none.

        Args:
            events: Mappings with the keys `op`, `id`, `items` and `time`, and those that
                `group_by` and `owner_field` name; with `op` and `owner`; or, for the catalog, with
                `op`, `item`, `label`, `category` and `available`. Or a pandas, Polars or Arrow
                table, whose baskets are inserted in time order. Or a SciPy sparse matrix, whose
                rows are inserted with the indexes of their positive columns as items.
            insert: The items of each basket to insert or replace, by id.
            delete: The ids of the baskets to delete.
            ids: With a matrix, each row's id. By default each row gets a new one.
            now: The wall clock in epoch seconds. Defaults to the system time.
            **keywords: With a table, the file settings that select its columns, such as `basket`,
                `item`, `quantity` and `time`.

        Returns:
            The rules that were added, changed and removed.

        Raises:
            InvalidEvent: An event is invalid; its `position` and `field` identify it. No event
                has been applied.
            InvalidInput: `insert` is not a mapping, `delete` is a string, `ids` does not match
                a matrix, or a table cannot be read with certainty.
            InvalidSetting: A keyword is unknown, or is given without a table.
        """
        if events is not None and get_library_name(events) == "scipy":
            events = convert_sparse_matrix(events, ids)
        elif isinstance(events, np.ndarray) and events.dtype != object:
            raise InvalidInput("apply takes no dense array: pass scipy.sparse.csr_array(array)")
        elif ids is not None:
            raise InvalidInput("apply takes ids only with a sparse matrix")
        if events is not None and is_frame(events):
            from streamer.ingest.files.dataframes import read_frame_events

            events = read_frame_events(events, keywords, self.settings)
        elif keywords:
            raise InvalidSetting(
                f"apply takes {min(keywords)} only as a file setting, with a data frame"
            )
        settings = self.settings
        batch = to_event_batch(events, insert, delete, settings.default_zone, settings.tag_fields)
        return self._lock.run_exclusively(
            self._run_write, lambda: self._engine.apply_batch(batch, now)
        )

    def configure(
        self,
        settings: IncrementalSettings | None = None,
        /,
        *,
        now: float | None = None,
        **changes: Any,
    ) -> Update:
        """Change any settings.

        Args:
            settings: The base settings. Defaults to the current ones.
            now: As in `apply`.
            **changes: The new values, by setting name.

        Returns:
            The rules that were added, changed and removed.

        Raises:
            InvalidSetting: A setting is unknown or out of range. Nothing has changed.
        """

        def apply_settings() -> Update:
            return self._engine.apply_settings(
                (settings or self.settings).with_changes(changes), now
            )

        return self._lock.run_exclusively(self._run_write, apply_settings)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the settings, baskets and catalog to a file, which later releases can load.

        Args:
            path: The file to create, or to replace atomically. Only its owner can read it.

        Raises:
            OSError: The file cannot be written.
        """
        view, state = self._lock.run_exclusively(
            lambda: (self._refresh_view(), self._engine.committed)
        )
        saved = SavedMiner(
            encode_settings(state.settings),
            view.get_live_baskets().to_packed(),
            state.checkpoint,
            view.encode_published_log(),
            state.catalog.list_entries(),
            state.now_us,
        )
        write_miner_file(Path(path), saved)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Return the miner that `save` wrote. Its updates continue from the saved rules.

        Args:
            path: The file to read. Unlike a pickle, it cannot run code.

        Raises:
            InvalidInput: The file is corrupt, is not a saved miner, or has a newer format.
            OSError: The file cannot be read.
        """
        saved = read_miner_file(Path(path))
        miner, block = cls(**saved.settings), BasketBlock.from_packed(saved.block)
        miner._engine.restore_state(
            [block] if len(block) else [],
            saved.checkpoint,
            saved.published_log,
            saved.now_us / 1_000_000,
            EMPTY_CATALOG.with_changes({entry.item: entry for entry in saved.catalog}),
        )
        return miner

    def view(self, group: Item | None = None) -> Result:
        """Return an immutable view of the last committed state, or of one `group` in it."""
        if group is not None:
            return self.view().select_group(group)
        # During a write, the previous view stays valid until the write has built the next one.
        cached = self._cached_view
        if cached and (cached[0] is self._engine.committed or self._lock.is_locked()):
            return cached[1]
        # A view costs a copy of the counts, so writes build one only after a reader had to wait.
        self._has_concurrent_readers |= self._lock.is_locked()
        return self._lock.run_exclusively(self._refresh_view)

    def groups(self) -> dict[str, int]:
        """Return the number of counted baskets by group. See `Result.groups`."""
        return self.view().groups()

    def itemsets(self, kind: str = "frequent", *, group: Item | None = None) -> Itemsets:
        """Return the itemsets of the last committed state. See `Result.itemsets`."""
        return self.view(group).itemsets(kind)

    def border(self, *, group: Item | None = None) -> NegativeBorder:
        """Return the negative border of the last committed state. See `Result.border`."""
        return self.view(group).border()

    def rules(self, *, group: Item | None = None, **changes: Any) -> Rules:
        """Return the rules of the last committed state. See `Result.rules`."""
        return self.view(group).rules(**changes)

    def count(self, items: Iterable[Item], *, group: Item | None = None) -> int:
        """Return the number of baskets that contain all of `items`. See `Result.count`."""
        return self.view(group).count(items)

    def items(
        self, search: str = "", category: Item | None = None, *, group: Item | None = None
    ) -> list[CountedItem]:
        """List the items with their counts and labels. See `Result.items`."""
        return self.view(group).items(search, category)

    def related(
        self,
        item: Item,
        k: int = 10,
        *,
        exclude: Iterable[Item] = (),
        category: Item | None = None,
        fallback: bool = False,
        group: Item | None = None,
    ) -> Recommendations:
        """Return up to `k` items that go with `item`. See `Result.related`."""
        return self.view(group).related(
            item, k, exclude=exclude, category=category, fallback=fallback
        )

    def recommend(
        self,
        cart: Iterable[Item],
        k: int = 5,
        fill: bool = True,
        *,
        exclude: Iterable[Item] = (),
        category: Item | None = None,
        fallback: bool = False,
        group: Item | None = None,
    ) -> Recommendations:
        """Return up to `k` recommendations for `cart`. See `Result.recommend`."""
        return self.view(group).recommend(
            cart, k, fill, exclude=exclude, category=category, fallback=fallback
        )

    def _run_write(self, write: Callable[[], Update]) -> Update:
        self._roll_back_interrupted_write()
        self._write_in_progress = True
        try:
            update = write()
        except InvalidEvent, InvalidSetting:
            self._write_in_progress = False
            raise
        self._write_in_progress = False
        if self._has_concurrent_readers:
            self._refresh_view()
        else:
            self._cached_view = None
        return update

    def _refresh_view(self) -> Result:
        self._roll_back_interrupted_write()
        self._cached_view = self._engine.committed, self._engine.get_view()
        return self._cached_view[1]

    def _roll_back_interrupted_write(self) -> None:
        if self._write_in_progress:
            self._engine.roll_back()
            self._write_in_progress = False
