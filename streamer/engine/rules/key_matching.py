"""Matches the rules of a new tree to the published rules by their 128-bit keys."""

import secrets

import numpy as np

from streamer.engine.rules.diff import BASKET_COUNT_COLUMN, COUNT_COLUMNS
from streamer.engine.rules.itemset_index import HIGH_WORD, LOW_WORD
from streamer.engine.runtime.arrays import (
    BoolArray,
    Int32Array,
    Int32Matrix,
    UInt64Array,
    UInt64Matrix,
    allocate_zeros,
    round_up_to_power_of_two,
)
from streamer.engine.runtime.intrinsics import hash_word, prefetch
from streamer.engine.runtime.jit import inline_kernel, kernel, uint64

_PREFETCH_DISTANCE = 16


def match_rules(
    old_keys: UInt64Array, old_counts: Int32Array, new_keys: UInt64Array
) -> tuple[Int32Array, UInt64Array]:
    """Return the old counts of each new rule (zeros if unmatched), and the keys of removed rules.

    As in a published log, the last row for a key applies, and a basket count of 0 is a removal.
    """
    slots = allocate_zeros(round_up_to_power_of_two(len(old_keys) * 3 // 2 + 2), np.int32)
    counts = allocate_zeros((len(new_keys), COUNT_COLUMNS), np.int32)
    is_removed = old_counts[:, BASKET_COUNT_COLUMN] > 0
    seed = secrets.randbits(63)  # Item names determine the keys; the seed prevents hash flooding.
    _match_keys(old_keys, old_counts, new_keys, seed, slots, counts, is_removed)
    return counts, old_keys[is_removed]


@inline_kernel
def _hash_key(keys: UInt64Array, row: int, seed: int, slots: Int32Array) -> int:
    return np.int64(hash_word(keys[uint64(row), LOW_WORD] ^ uint64(seed)) & uint64(len(slots) - 1))  # type: ignore[return-value]


@inline_kernel
def _find_slot(old: UInt64Array, keys: UInt64Array, row: int, seed: int, slots: Int32Array) -> int:
    """Return the slot whose row of `old` equals `keys[row]`, or else the first empty one probed."""
    prefetch(slots, _hash_key(keys, min(row + _PREFETCH_DISTANCE, len(keys) - 1), seed, slots))
    slot = _hash_key(keys, row, seed, slots)
    low, high = keys[uint64(row), LOW_WORD], keys[uint64(row), HIGH_WORD]
    while slots[uint64(slot)]:
        old_row = uint64(slots[uint64(slot)] - 1)
        if old[old_row, LOW_WORD] == low and old[old_row, HIGH_WORD] == high:
            break
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@kernel
def _match_keys(
    old_keys: UInt64Matrix, old_counts: Int32Matrix, new_keys: UInt64Matrix, seed: int,
    slots: Int32Array, counts: Int32Matrix, is_removed: BoolArray,
) -> None:  # fmt: skip
    """Copy matched rows of `old_counts` to `counts`, and clear `is_removed` for old rows that are
    matched or superseded. `slots`, initially zero, is an open-addressing table of old row + 1."""
    for row in range(len(old_keys)):
        slot = _find_slot(old_keys, old_keys, row, seed, slots)
        if slots[slot]:
            is_removed[slots[slot] - 1] = False
        slots[slot] = row + 1
    for row in range(len(new_keys)):
        old_row = slots[_find_slot(old_keys, new_keys, row, seed, slots)] - 1
        if old_row >= 0:
            is_removed[old_row] = False
            for column in range(COUNT_COLUMNS):
                counts[row, column] = old_counts[old_row, column]
