"""SON over a Dask bag. Baskets stay on the workers, which return only counts and itemsets."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from streamer.engine.counting.basket_trimming import filter_items, make_basket_set
from streamer.engine.results.result import Result
from streamer.engine.runtime.arrays import Int32Array
from streamer.engine.runtime.jit import get_time_excluding_jit
from streamer.engine.window.basket_conversion import to_basket_set
from streamer.engine.window.basket_set import BasketSet
from streamer.engine.window.vocabulary import Vocabulary
from streamer.errors import InvalidSetting
from streamer.ingest.partitioned.dask_cluster import compute, delayed, make_dask_mapper, persist
from streamer.ingest.partitioned.hash_partitioning import (
    GlobalItemCounts,
    assemble_partition,
    get_partition_slice,
    hash_partition_chunk,
)
from streamer.ingest.partitioned.partitioned_mining import mine_partitions
from streamer.model.events import Item
from streamer.settings.mining_settings import BatchSettings


def mine_bag(bag: Any, settings: BatchSettings) -> Result:
    if settings.algorithm not in ("auto", "son"):
        raise InvalidSetting(
            f"algorithm cannot be {settings.algorithm!r} for a Dask bag: it must be son or auto"
        )
    start_time, totals = get_time_excluding_jit(), GlobalItemCounts(settings)
    chunks = persist(*(delayed(_read_chunk)(part, settings) for part in bag.to_delayed()))
    for labels, counts, basket_count in compute(*map(delayed(_summarize_chunk), chunks)):
        totals.add_counts(totals.vocabulary.add_items(labels), counts, basket_count)
    frequent_items = [totals.vocabulary.labels[code] for code in totals.get_frequent_codes()]
    items = delayed(frequent_items, traverse=False)
    tasks = (delayed(_partition_chunk)(chunk, index, items) for index, chunk in enumerate(chunks))
    chunks = persist(*tasks)  # Rebinding releases the workers' copies of the original chunks.

    def load_partition(index: int, partition_count: int) -> Any:
        slices = [delayed(get_partition_slice)(chunk, index, partition_count) for chunk in chunks]
        return delayed(_assemble_slices)(slices, len(frequent_items))

    return mine_partitions(totals, make_dask_mapper(load_partition), start_time)


def _read_chunk(part: Iterable[Any], settings: BatchSettings) -> BasketSet:
    return to_basket_set(list(part), settings)


def _summarize_chunk(chunk: BasketSet) -> tuple[list[Item], Int32Array, int]:
    return chunk.vocabulary.labels, chunk.item_counts, len(chunk)


def _partition_chunk(chunk: BasketSet, index: int, frequent_items: list[Item]) -> Int32Array:
    """Recode `chunk` to ranks and hash-partition it, independently of its order.

    A bag partition that is recomputed after a worker failure may list its baskets or their items in
    another order, and each bucket must still get the same baskets.
    """
    vocabulary = Vocabulary(BatchSettings())
    vocabulary.add_items(frequent_items)
    rank_by_code = vocabulary.add_items(chunk.vocabulary.labels)
    chunk = filter_items(chunk, np.flatnonzero(rank_by_code < len(frequent_items)))
    chunk = make_basket_set(chunk.offsets, rank_by_code[chunk.codes], vocabulary)
    keys = np.random.default_rng(0).integers(2**64, size=len(frequent_items), dtype=np.uint64)
    sums = np.append(np.uint64(0), np.cumsum(keys[chunk.codes]))
    return hash_partition_chunk(chunk.select_rows(np.argsort(np.diff(sums[chunk.offsets]))), index)


def _assemble_slices(slices: list[Int32Array], rank_count: int) -> BasketSet:
    return assemble_partition(slices, np.arange(rank_count, dtype=np.int32))
