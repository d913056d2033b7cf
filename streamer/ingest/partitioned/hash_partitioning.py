"""Hashes chunks of baskets into buckets, and assembles ranges of buckets into partitions.

A bucketed chunk is one int32 array: the offset of each bucket, then the baskets in bucket order,
each terminated by END_OF_BASKET. It can be sliced into any number of partitions, so that number
need not be known while reading.
"""

from collections.abc import Sequence

import numpy as np

from streamer.engine.counting.basket_trimming import make_basket_set
from streamer.engine.counting.ranked_baskets import END_OF_BASKET, rank_frequent_items
from streamer.engine.mining.son import BUCKET_COUNT, assign_buckets
from streamer.engine.runtime.arrays import (
    Int32Array,
    ensure_capacity,
    lengths_to_offsets,
    take_rows,
)
from streamer.engine.window.basket_set import BasketSet
from streamer.engine.window.vocabulary import Vocabulary
from streamer.errors import InvalidInput
from streamer.settings.mining_settings import BatchSettings

_MAX_BASKETS = 2**31 - 1  # Counts are int32.


class GlobalItemCounts:
    """The item and basket counts over all chunks."""

    def __init__(self, settings: BatchSettings) -> None:
        self.settings = settings
        self.vocabulary = Vocabulary(settings)
        self.item_counts = np.zeros(len(self.vocabulary), np.int32)
        self.basket_count = 0

    @property
    def threshold(self) -> int:
        return self.settings.get_threshold(self.basket_count)

    def add_counts(self, codes: Int32Array, counts: Int32Array, basket_count: int) -> None:
        """Add one chunk's `counts` of the items `codes`."""
        self.basket_count += basket_count
        if self.basket_count > _MAX_BASKETS:
            raise InvalidInput(f"the input exceeds the limit of {_MAX_BASKETS:,} baskets")
        self.item_counts = ensure_capacity(self.item_counts, len(self.vocabulary))
        self.item_counts[codes] += counts

    def get_frequent_codes(self) -> Int32Array:
        """Return the codes of the frequent items, by rank."""
        return rank_frequent_items(self.item_counts, self.threshold)


def hash_partition_chunk(chunk: BasketSet, chunk_index: int) -> Int32Array:
    buckets = assign_buckets(len(chunk), salt=chunk_index)
    rows = chunk.rows[np.argsort(buckets, kind="stable")]
    offsets, codes = take_rows(chunk.offsets, chunk.codes, rows)
    bucket_offsets = lengths_to_offsets(np.bincount(buckets, minlength=BUCKET_COUNT))
    starts = BUCKET_COUNT + 1 + offsets[bucket_offsets] + bucket_offsets
    return np.concatenate((starts, np.insert(codes, offsets[1:], END_OF_BASKET)), dtype=np.int32)


def get_partition_slice(chunk: Int32Array, index: int, partition_count: int) -> Int32Array:
    """Return a copy of the baskets of a bucketed `chunk` that belong to partition `index`."""
    start, stop = (chunk[bound * BUCKET_COUNT // partition_count] for bound in (index, index + 1))
    return np.array(chunk[start:stop])


def assemble_partition(slices: Sequence[Int32Array], rank_by_code: Int32Array) -> BasketSet:
    """Concatenate `slices` into a partition whose codes are ranks. Unranked items are dropped."""
    codes = np.concatenate([np.empty(0, np.int32), *slices])
    codes = codes[np.append(rank_by_code >= 0, True)[codes]]
    is_item = codes != END_OF_BASKET
    ends = np.flatnonzero(~is_item)
    vocabulary = Vocabulary(BatchSettings())
    vocabulary.add_items(range(rank_by_code.max(initial=-1) + 1))
    offsets = np.append(0, ends - np.arange(len(ends)))
    return make_basket_set(offsets, rank_by_code[codes[is_item]], vocabulary)
