"""Hashes the subsets of baskets into buckets, whose counts are upper bounds on itemset counts.

Each item has a random key, and an itemset's hash is the sum of its keys. A basket with too many
subsets is not hashed: it adds one to every bound, the most that it can add to any itemset.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from streamer.engine.runtime.arrays import (
    MAX_INT32,
    Float64Array,
    Int32Array,
    Int64Array,
    Int64Matrix,
    UInt8Matrix,
    UInt32Array,
    UInt32Matrix,
    round_up_to_power_of_two,
)
from streamer.engine.runtime.jit import inline_kernel, kernel, uint64
from streamer.engine.window.basket_set import BasketSet

_MIN_BUCKETS, _MAX_BUCKETS = 2**10, 2**22
_MAX_SUBSETS = 2**12  # Per basket, for lengths above 2: hashing more costs more than it saves.
_NEXT_OFFSET, _PREFIX_HASH = range(2)  # Columns of the traversal stack.


@dataclass(frozen=True)
class BucketCounts:
    keys: UInt32Array  # By code.
    counts: Int32Array
    unhashed_basket_count: int

    def get_upper_bounds(self, itemsets: Int32Array) -> Int64Array:
        """Return an upper bound on the count of each row of item codes."""
        hashes = self.keys[itemsets].sum(axis=1, dtype=np.uint32).astype(np.int64)
        bucket_counts = self.counts[hashes * len(self.counts) >> 32]
        return np.asarray(bucket_counts, np.int64) + self.unhashed_basket_count


class BucketBitmap(NamedTuple):
    """Hash tables of equal size, reduced to one bit per bucket. A candidate has its bit in all."""

    keys: UInt32Matrix  # By item and table.
    bits: UInt8Matrix  # By table and byte.
    bucket_count: int


NO_FILTER = BucketBitmap(np.empty((0, 0), np.uint32), np.empty((0, 0), np.uint8), 0)


def build_bucket_bitmap(tables: Sequence[BucketCounts], min_count: int) -> BucketBitmap:
    """Set the bit of each bucket whose pairs may have a count of at least `min_count`."""
    bits = [
        np.packbits(table.counts >= min_count - table.unhashed_basket_count, bitorder="little")
        for table in tables
    ]
    keys = np.stack([table.keys for table in tables], axis=1)
    return BucketBitmap(keys, np.stack(bits), len(tables[0].counts))


def choose_bucket_count(baskets: BasketSet, length: int, min_count: int) -> int:
    """Return a table size at which the mean bucket count is far below `min_count`."""
    subset_counts = _estimate_subset_counts(baskets, length)
    hashed_count = subset_counts[subset_counts <= _get_subset_limit(length, _MAX_BUCKETS)].sum()
    return int(np.clip(4 * hashed_count // max(min_count, 1), _MIN_BUCKETS, _MAX_BUCKETS))


def count_unhashed_baskets(baskets: BasketSet, length: int) -> int:
    """Return how many baskets have too many subsets for any table, and count for every bucket."""
    limit = _get_subset_limit(length, _MAX_BUCKETS)
    return int(np.count_nonzero(_estimate_subset_counts(baskets, length) > limit))


def hash_subsets(baskets: BasketSet, length: int, bucket_count: int, seed: int = 0) -> BucketCounts:
    """Count every basket's subsets of `length` items. Each `seed` gives an independent hash."""
    table, rows = _make_table(baskets, length, bucket_count, seed)
    stack = np.empty((length, 2), np.int64)
    _hash_subsets(baskets.offsets, baskets.codes, rows, table.keys, stack, table.counts)
    return table


def rehash_pairs(baskets: BasketSet, bitmap: BucketBitmap, seed: int) -> BucketCounts:
    """Count only the pairs that pass `bitmap`, in a table of the same size."""
    table, rows = _make_table(baskets, 2, bitmap.bucket_count, seed)
    _rehash_pairs(baskets.offsets, baskets.codes, rows, bitmap, table.keys, table.counts)
    return table


def _make_table(
    baskets: BasketSet, length: int, bucket_count: int, seed: int
) -> tuple[BucketCounts, Int32Array]:
    """Return an empty table and the rows to hash into it."""
    item_count = len(baskets.vocabulary)
    keys = _generate_keys(seed, round_up_to_power_of_two(item_count))[:item_count]
    limit = _get_subset_limit(length, bucket_count)
    rows = baskets.rows[_estimate_subset_counts(baskets, length) <= limit]
    return BucketCounts(keys, np.zeros(bucket_count, np.int32), len(baskets) - len(rows)), rows


@lru_cache(maxsize=2)
def _generate_keys(seed: int, key_count: int) -> UInt32Array:
    return np.random.default_rng(seed).integers(2**32, size=key_count, dtype=np.uint32)


def _get_subset_limit(length: int, bucket_count: int) -> int:
    return bucket_count if length == 2 else min(bucket_count, _MAX_SUBSETS)


def _estimate_subset_counts(baskets: BasketSet, length: int) -> Float64Array:
    """Return each basket's approximate number of subsets with `length` items."""
    sizes = np.arange(baskets.lengths.max(initial=0) + 1)
    binomials = np.ones(len(sizes))
    for k in range(length):
        binomials *= (sizes - k) / (k + 1)
    return binomials.take(baskets.lengths)


@inline_kernel
def _get_bucket(hash_value: int, bucket_count: int) -> Any:
    return (uint64(hash_value) & uint64(0xFFFFFFFF)) * uint64(bucket_count) >> uint64(32)


@inline_kernel
def _increment_bucket(counts: Int32Array, hash_value: int) -> None:
    bucket = _get_bucket(hash_value, len(counts))
    counts[bucket] += counts[bucket] < MAX_INT32


@inline_kernel
def is_candidate_pair(bitmap: BucketBitmap, item: int, other_item: int) -> bool:
    is_set = 1
    for table in range(len(bitmap.bits)):
        hash_value = bitmap.keys[uint64(item), table] + bitmap.keys[uint64(other_item), table]
        bucket = _get_bucket(hash_value, bitmap.bucket_count)
        is_set &= bitmap.bits[table, bucket >> uint64(3)] >> np.int64(bucket & uint64(7))
    return is_set == 1


@kernel
def _hash_subsets(
    offsets: Int64Array, codes: Int32Array, rows: Int32Array, keys: UInt32Array, stack: Int64Matrix,
    counts: Int32Array,
) -> None:  # fmt: skip
    """Increment `counts` for each subset of `len(stack)` items of each row.

    `stack` has, by depth, the offset of the next item and the prefix's hash.
    """
    last_depth = len(stack) - 1
    for row in rows:
        depth, stop = 0, offsets[row + 1]
        stack[0, _NEXT_OFFSET], stack[0, _PREFIX_HASH] = offsets[row], 0
        while depth >= 0:
            offset, hash_value = stack[depth, _NEXT_OFFSET], stack[depth, _PREFIX_HASH]
            if depth == last_depth:
                for last_offset in range(offset, stop):
                    _increment_bucket(counts, hash_value + keys[uint64(codes[uint64(last_offset)])])
                depth -= 1
            elif offset + last_depth - depth >= stop:
                depth -= 1
            else:
                stack[depth, _NEXT_OFFSET] = stack[depth + 1, _NEXT_OFFSET] = offset + 1
                stack[depth + 1, _PREFIX_HASH] = hash_value + keys[uint64(codes[uint64(offset)])]
                depth += 1


@kernel
def _rehash_pairs(
    offsets: Int64Array, codes: Int32Array, rows: Int32Array, bitmap: BucketBitmap,
    keys: UInt32Array, counts: Int32Array,
) -> None:  # fmt: skip
    """Increment `counts` for each pair of each row that passes `bitmap`."""
    for row in rows:
        for offset in range(offsets[row], offsets[row + 1]):
            for other_offset in range(offsets[row], offset):
                code, other_code = codes[uint64(offset)], codes[uint64(other_offset)]
                if is_candidate_pair(bitmap, code, other_code):
                    _increment_bucket(counts, keys[uint64(code)] + keys[uint64(other_code)])
