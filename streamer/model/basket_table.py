"""Baskets as arrays, the format that file readers, the engine and the state store exchange."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from streamer.model.encoded_values import to_encodable
from streamer.model.events import Item
from streamer.model.format_v1 import PackedBlock


@dataclass(frozen=True)
class BasketTable:
    """Basket `b` contains `items[code]` for each code in `codes[offsets[b]:offsets[b + 1]]`.

    The engine trims, normalizes and merges `items`, and counts a repeated item once.
    """

    offsets: NDArray[np.int64]
    codes: NDArray[np.int32]
    items: Sequence[Item | None]
    groups: Sequence[str] | None = field(default=None, kw_only=True)
    """With `group_by`, each basket's group, or "" for none."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[list[Item | None]]:
        values = np.array(self.items, dtype=object)[self.codes].tolist()
        return (values[start:stop] for start, stop in pairwise(self.offsets.tolist()))


@dataclass(frozen=True)
class BasketBlock:
    """Live baskets, ordered by `serials`, with the metadata needed to restore a window.

    A serial is the number of the event that gave a basket its current items, so it permanently
    identifies one version of one basket. A creation serial is that of the event that created the
    basket. `times` are epoch microseconds.
    """

    table: BasketTable
    ids: Sequence[Item]
    serials: NDArray[np.int64]
    creation_serials: NDArray[np.int64]
    times: NDArray[np.int64]
    owners: NDArray[np.int64] | None = None
    """With `owner_field`, each basket's owner hash, or 0 for none."""

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def from_packed(cls, packed: PackedBlock) -> BasketBlock:
        lengths = np.frombuffer(packed.lengths, "<i4")
        offsets = np.cumulative_sum(lengths, dtype=np.int64, include_initial=True)
        codes = np.frombuffer(packed.codes, "<i4").astype(np.int32)
        columns = (packed.serials, packed.creation_serials, packed.times)
        serials, creation_serials, times = map(_unpack_integers, columns)
        table = BasketTable(offsets, codes, packed.items, groups=packed.groups)
        owners = None if packed.owners is None else _unpack_integers(packed.owners)
        return cls(table, packed.ids, serials, creation_serials, times, owners)

    def to_packed(self) -> PackedBlock:
        return PackedBlock(
            serials=self.serials.astype("<i8", copy=False).tobytes(),
            creation_serials=self.creation_serials.astype("<i8", copy=False).tobytes(),
            times=self.times.astype("<i8", copy=False).tobytes(),
            lengths=np.diff(self.table.offsets).astype("<i4").tobytes(),
            codes=self.table.codes.astype("<i4", copy=False).tobytes(),
            items=to_encodable(self.table.items),
            ids=to_encodable(self.ids),
            groups=self.table.groups,
            owners=None if self.owners is None else self.owners.astype("<i8").tobytes(),
        )

    def select_baskets(self, mask: NDArray[np.bool_]) -> BasketBlock:
        """Return the baskets where `mask` is true, retaining no id or item of the others."""
        rows = np.flatnonzero(mask)
        lengths = np.diff(self.table.offsets)
        offsets = np.concatenate(([0], np.cumsum(lengths[rows])))
        codes = self.table.codes[np.repeat(mask, lengths)]
        table = make_compact_table(offsets, codes, self.table.items)
        ids = list(map(self.ids.__getitem__, rows.tolist()))
        if table_groups := self.table.groups:
            table = replace(table, groups=list(map(table_groups.__getitem__, rows.tolist())))
        owners = None if self.owners is None else self.owners[rows]
        return BasketBlock(
            table, ids, self.serials[rows], self.creation_serials[rows], self.times[rows], owners
        )


def _unpack_integers(data: bytes) -> NDArray[np.int64]:
    return np.frombuffer(data, "<i8").astype(np.int64)


def make_compact_table(
    offsets: NDArray[np.int64], codes: NDArray[np.int32], items: Sequence[Item | None]
) -> BasketTable:
    """Return a table with only the `items` that `codes` references, and renumbered codes."""
    used_codes, new_codes = renumber_codes(codes, len(items))
    return BasketTable(offsets, new_codes, list(map(items.__getitem__, used_codes.tolist())))


def renumber_codes(
    codes: NDArray[np.int32], item_count: int
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return the distinct `codes`, ascending, and each code's index among those."""
    is_used, indexes = np.zeros(item_count, np.bool_), codes.astype(np.intp)
    is_used[indexes] = True
    used_codes, code_map = np.flatnonzero(is_used), np.empty(item_count, np.int32)
    code_map[used_codes] = np.arange(len(used_codes))
    return used_codes.astype(np.int32), code_map.take(indexes)
