"""The baskets that support is counted in: a window, a batch, a sample or a partition."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from streamer.engine.runtime.arrays import Int32Array, Int64Array, allocate_empty
from streamer.engine.runtime.jit import inline_kernel, kernel, uint64
from streamer.engine.window.vocabulary import Vocabulary
from streamer.settings.mining_settings import ItemsetSettings

UNLIMITED = 2**62


class BasketSet(Struct, frozen=True, dict=True, eq=False):
    """The selected `rows` of a ragged array of item codes. The codes of a row are distinct."""

    offsets: Int64Array
    codes: Int32Array
    rows: Int32Array
    vocabulary: Vocabulary

    def __len__(self) -> int:
        return self.rows.size

    def select_rows(self, rows: Int32Array | Int64Array) -> BasketSet:
        selected = np.ascontiguousarray(rows, np.int32)
        return BasketSet(self.offsets, self.codes, selected, self.vocabulary)

    @cached_property
    def lengths(self) -> Int64Array:
        return self.offsets[1:][self.rows] - self.offsets[self.rows]

    @cached_property
    def item_counts(self) -> Int32Array:
        """The support count of each code: 0 for an excluded item, so that no itemset has it."""
        counts = np.zeros(len(self.vocabulary), np.int32)
        count_items(self.offsets, self.codes, self.rows, 1, counts)
        counts[self.vocabulary.excluded] = 0
        return counts


def normalize_baskets(
    offsets: Int64Array,
    values: Int32Array,
    code_map: Int32Array,
    vocabulary: Vocabulary,
    settings: ItemsetSettings,
) -> BasketSet:
    """Build a `BasketSet` from raw rows, in which the code of an item is `code_map[value]`.

    Drops blank and duplicate items, appends `not:x` items, and applies `ignore_baskets_over`.
    """
    basket_count = len(offsets) - 1
    new_offsets = np.zeros(basket_count + 1, np.int64)
    codes = allocate_empty(len(values) + basket_count * len(vocabulary.absent) + 1, np.int32)
    rows = np.empty(basket_count, np.int32)
    seen_epoch = np.full(len(vocabulary) + 1, -1, np.int64)
    absent, max_items = vocabulary.absent, settings.ignore_baskets_over or UNLIMITED
    kept_count = _normalize_rows(
        offsets, values, code_map, absent, max_items, seen_epoch, new_offsets, codes, rows
    )
    return BasketSet(new_offsets, codes, rows[:kept_count], vocabulary)


@inline_kernel
def append_unseen_code(
    code: int, min_code: int, seen_epoch: Int64Array, epoch: int, codes: Int32Array, end: int
) -> int:
    """Write `code` to `codes[end]`, mark it as seen, and return the new end.

    The end does not advance if `code < min_code` or it was already seen in `epoch`, but
    `codes[end]` must exist. `seen_epoch` is indexed by code + 1, because BLANK is -1.
    """
    codes[uint64(end)] = code
    end += int((seen_epoch[uint64(code + 1)] != epoch) & (code >= min_code))
    seen_epoch[uint64(code + 1)] = epoch
    return end


@inline_kernel
def append_absent_codes(
    absent: Int32Array, seen_epoch: Int64Array, epoch: int, codes: Int32Array, end: int
) -> int:
    """Append to `codes` each `not:x` whose `x` was not seen in `epoch`. Return the new end."""
    for code in range(len(absent)):
        if seen_epoch[absent[code] + 1] != epoch:
            codes[end] = code
            end += 1
    return end


@kernel
def _normalize_rows(
    offsets: Int64Array,
    values: Int32Array,
    code_map: Int32Array,
    absent: Int32Array,
    max_items: int,
    seen_epoch: Int64Array,
    new_offsets: Int64Array,
    codes: Int32Array,
    rows: Int32Array,
) -> int:
    """Fill `new_offsets` and `codes`, preserving item order, and overwrite `seen_epoch`.

    Lists the rows with at most `max_items` items in `rows`, ascending, and returns their count.
    """
    kept_count = 0
    for row in range(len(rows)):
        end = start = new_offsets[row]
        for index in range(offsets[row], offsets[row + 1]):
            code = code_map[uint64(values[uint64(index)])]
            end = append_unseen_code(code, len(absent), seen_epoch, row, codes, end)
        rows[kept_count] = row
        kept_count += end - start <= max_items
        new_offsets[row + 1] = append_absent_codes(absent, seen_epoch, row, codes, end)
    return kept_count


@kernel
def count_items(
    offsets: Int64Array, codes: Int32Array, rows: Int32Array, sign: int, counts: Int32Array
) -> None:
    """Add `sign` to `counts[code]` for each code of each of `rows`."""
    for row in rows:
        for index in range(offsets[row], offsets[row + 1]):
            counts[uint64(codes[uint64(index)])] += sign
