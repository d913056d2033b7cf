"""Separates a batch's catalog events from its basket events, and validates them."""

from bisect import bisect_left
from collections import ChainMap
from collections.abc import Iterator, MutableMapping, Sequence
from itertools import pairwise

from msgspec.structs import replace

from streamer.errors import InvalidEvent
from streamer.model.catalog import Catalog, CatalogChanges
from streamer.model.events import DELETE_ITEM, EventBatch
from streamer.model.format_v1 import CatalogItem
from streamer.settings.mining_settings import IncrementalSettings

type _PendingChanges = MutableMapping[str, CatalogItem | None]


class SplitBatch:
    """The two kinds of event never affect each other, so each kind keeps only its own order."""

    def __init__(self, batch: EventBatch) -> None:
        self._batch = self.basket_events = batch
        self._catalog_positions = [
            position for position, fields in enumerate(batch.item_fields) if fields is not None
        ]
        self.basket_positions: Sequence[int] = range(len(batch))
        """By index in `basket_events`, the event's position in the whole batch."""
        if self._catalog_positions:
            self.basket_positions = [
                position for position, fields in enumerate(batch.item_fields) if fields is None
            ]
            self.basket_events = batch.select_events(self.basket_positions)

    def to_batch_error(self, error: InvalidEvent) -> InvalidEvent:
        """Convert an error about `basket_events` to one about the whole batch."""
        return InvalidEvent(self.basket_positions[error.position], error.field, error.reason)

    def to_basket_record_ends(self, record_ends: Sequence[int]) -> list[int]:
        return [bisect_left(self.basket_positions, end) for end in record_ends]

    def get_catalog_changes(
        self, catalog: Catalog, settings: IncrementalSettings
    ) -> CatalogChanges:
        """Return the net changes to `catalog`, or raise InvalidEvent."""
        changes: _PendingChanges = {}
        if not self._catalog_positions:
            return changes
        self._apply_events(self._catalog_positions, catalog, changes, len(catalog), settings)
        return {item: entry for item, entry in changes.items() if entry != catalog.find_entry(item)}

    def find_catalog_errors(
        self, catalog: Catalog, settings: IncrementalSettings, record_ends: Sequence[int]
    ) -> Iterator[InvalidEvent]:
        """Yield one error per invalid record, given that only the valid records are applied."""
        positions, item_count = self._catalog_positions, len(catalog)
        accepted: _PendingChanges = {}
        boundaries = sorted({0, *(bisect_left(positions, end) for end in record_ends)})
        for start, end in pairwise(boundaries):
            changes = ChainMap({}, accepted)
            try:
                item_count = self._apply_events(
                    positions[start:end], catalog, changes, item_count, settings
                )
            except InvalidEvent as error:
                yield InvalidEvent(*error.args)
            else:
                accepted.update(changes.maps[0])

    def _apply_events(
        self,
        positions: Sequence[int],
        catalog: Catalog,
        changes: _PendingChanges,
        item_count: int,
        settings: IncrementalSettings,
    ) -> int:
        """Add the events at `positions` to `changes`, and return the new `item_count`."""
        batch, max_bytes = self._batch, settings.max_name_bytes
        for position in positions:
            item, fields = str(batch.ids[position]), batch.item_fields[position] or {}
            for name, value in {"item": item, **fields}.items():
                if isinstance(value, str) and len(value.encode()) > max_bytes:
                    reason = f"is longer than max_name_bytes ({max_bytes:,})"
                    raise InvalidEvent(position, name, reason)
            entry = changes[item] if item in changes else catalog.find_entry(item)
            if batch.ops[position] == DELETE_ITEM:
                changes[item] = None
                item_count -= entry is not None
                continue
            if entry is None:
                if item_count >= (max_items := settings.max_catalog_items):
                    reason = f"would give the catalog more than max_catalog_items ({max_items:,})"
                    raise InvalidEvent(position, "item", reason)
                item_count += 1
            changes[item] = replace(entry or CatalogItem(item), **fields)
        return item_count
