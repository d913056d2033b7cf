"""Baskets in chronological order, and their split into a training window and trials."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from random import Random
from typing import NamedTuple

import numpy as np

from streamer.engine.incremental_engine import IncrementalEngine
from streamer.engine.results.result import Result
from streamer.engine.runtime.arrays import Int64Array, take_rows
from streamer.errors import InvalidInput, InvalidSetting
from streamer.model.basket_table import BasketBlock, BasketTable, make_compact_table
from streamer.model.events import EventBatch
from streamer.model.format_v1 import MinerCheckpoint
from streamer.model.text import normalize_item
from streamer.settings.mining_settings import IncrementalSettings

ITEM_COUNTS_ONLY = {"min_count": 2**31 - 1, "max_length": 1}
"""Settings under which the engine normalizes baskets and mines nothing."""


class Trial(NamedTuple):
    cart: list[str]
    hidden_item: str


@dataclass(frozen=True)
class History:
    """Normalized baskets, oldest first. `times` are epoch microseconds, or None if unknown."""

    table: BasketTable
    times: Int64Array | None = None

    @classmethod
    def from_events(cls, batches: Iterable[EventBatch], settings: IncrementalSettings) -> History:
        """Return the baskets that are live after `batches`, by time and then by first event."""
        names = "max_basket_items", "max_name_bytes", "owner_field"
        limits = {name: getattr(settings, name) for name in names}
        engine = IncrementalEngine(IncrementalSettings().with_changes(limits | ITEM_COUNTS_ONLY))
        for batch in batches:
            engine.apply_batch(batch, now=0)  # A basket with no time then gets the time 0.
        block = engine.get_view().get_live_baskets()
        order = np.lexsort((block.creation_serials, block.times)).astype(np.int32)
        offsets, codes = take_rows(block.table.offsets, block.table.codes, order)
        times = block.times[order] if block.times.any() else None
        return cls(BasketTable(offsets, codes, block.table.items), times)

    def get_training_count(self, holdout: Fraction) -> int:
        """Return the number of baskets before the last `holdout` of them."""
        training_count = len(self.table) - math.ceil(len(self.table) * holdout)
        if not training_count:
            raise InvalidInput(
                f"holdout = {float(holdout):g} leaves none of the {len(self.table):,} baskets "
                "to train on"
            )
        return training_count

    def validate_window(self, settings: IncrementalSettings) -> None:
        if settings.max_age_us and self.times is None:
            raise InvalidSetting(
                "window is a duration, but the baskets have no times: "
                "name the time column with the setting time, or use a basket count"
            )

    def mine_window(self, basket_count: int, settings: IncrementalSettings) -> Result:
        """Return what a miner has just after the first `basket_count` baskets."""
        self.validate_window(settings)
        offsets, serials = self.table.offsets[: basket_count + 1], np.arange(basket_count)
        table = make_compact_table(offsets, self.table.codes[: offsets[-1]], self.table.items)
        times = np.zeros_like(serials) if self.times is None else self.times[:basket_count]
        block = BasketBlock(table, range(basket_count), serials, serials, times)
        engine = IncrementalEngine(settings, as_text=True)
        checkpoint = MinerCheckpoint(next_serial=basket_count)
        engine.restore_state([block], checkpoint, b"", now=int(times[-1]) / 10**6)
        return engine.get_view()

    def iterate_trials(self, start: int, settings: IncrementalSettings) -> Iterator[Trial]:
        """Hide one item of each basket from index `start` that has two items not in `exclude`.

        The choice depends only on `seed` and the baskets' items, not on their order in a basket.
        """
        random, excluded = Random(settings.seed), set(map(normalize_item, settings.exclude))
        offsets = self.table.offsets[start:]
        later = BasketTable(offsets - offsets[0], self.table.codes[offsets[0] :], self.table.items)
        for basket in later:
            cart = sorted(set(map(str, basket)) - excluded)
            if len(cart) > 1:
                yield Trial(cart, cart.pop(random.randrange(len(cart))))
