"""The names of the groups in a window, and how many live baskets each has."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from streamer.engine.runtime.arrays import BoolArray, Int32Array, Int64Array
from streamer.model.tags import NO_TAG

KEEP_TAG = -1
"""In an encoded event: it gives no group, or no owner."""
_versions = count(1)  # Shared by all tables, so that a rebuilt window repeats no version.


class GroupSnapshot(NamedTuple):
    """The arrays are by code, and never mutated. `names` and `code_by_name` may have later ones."""

    names: list[str]
    code_by_name: dict[str, int]
    live_counts: Int64Array
    basket_counts: Int64Array  # The live baskets that are counted.
    versions: Int64Array  # Differs between two snapshots if the group's baskets do.

    def find_code(self, name: str) -> int | None:
        """Return the code of a group that has a live basket, or else None."""
        code = self.code_by_name.get(name, NO_TAG)
        return code if NO_TAG < code < len(self.live_counts) and self.live_counts[code] else None

    def get_identity(self, code: int | None) -> tuple[str, int]:
        """Return a group's name and version. All groups without baskets share one pair."""
        return ("", 0) if code is None else (self.names[code], int(self.versions[code]))

    def get_group_count(self) -> int:
        return int(np.count_nonzero(self.live_counts[NO_TAG + 1 :]))

    def list_basket_counts(self) -> dict[str, int]:
        """Return the counted baskets by group, by descending count and then by name."""
        codes = np.flatnonzero(self.live_counts).tolist()
        counts = self.basket_counts.tolist()
        pairs = sorted((-counts[code], self.names[code]) for code in codes if code != NO_TAG)
        return {name: -negated_count for negated_count, name in pairs}


class GroupTable:
    """Append-only, so readers share the names. Only one thread may call its methods."""

    def __init__(self) -> None:
        zeros = np.zeros(1, np.int64)
        self.snapshot = GroupSnapshot([""], {"": NO_TAG}, zeros, zeros, zeros)

    def __len__(self) -> int:
        return len(self.snapshot.names)

    def encode_groups(self, groups: Sequence[str | None]) -> Int32Array:
        """Return each group's code, adding new ones: NO_TAG for "", and KEEP_TAG for None."""
        names, code_by_name = self.snapshot.names, self.snapshot.code_by_name
        codes: dict[str | None, int] = {None: KEEP_TAG}
        for name in dict.fromkeys(groups):
            if name is not None:
                codes[name] = code_by_name.setdefault(name, len(names))
                if codes[name] == len(names):
                    names.append(name)
        return np.fromiter(map(codes.__getitem__, groups), np.int32, len(groups))

    def make_rollback(self) -> Callable[[], None]:
        """Return a function that removes the groups added from now on, which no row may use."""
        names, code_by_name, name_count = self.snapshot.names, self.snapshot.code_by_name, len(self)

        def roll_back() -> None:
            while len(names) > name_count:
                del code_by_name[names.pop()]

        return roll_back

    def find_excess_events(
        self, codes: Int32Array, record_ends: Sequence[int], max_groups: int
    ) -> Iterator[int]:
        """Yield the first event of each record that would raise the groups above `max_groups`.

        Such a record is rejected whole. A group whose last basket the batch deletes still counts.
        """
        if len(self) - 1 <= max_groups:
            return
        is_new = np.ones(len(self), np.bool_)
        is_new[: len(self.snapshot.live_counts)] = self.snapshot.live_counts == 0
        events = np.flatnonzero((codes > NO_TAG) & is_new[codes])
        capacity = max(max_groups - self.snapshot.get_group_count(), 0)
        accepted_codes: set[int] = set()
        boundaries = np.unique(events.searchsorted([0, *record_ends])).tolist()
        for start, stop in pairwise(boundaries):
            new_codes = set()
            for event in events[start:stop].tolist():
                if (code := int(codes[event])) not in accepted_codes:
                    new_codes.add(code)
                if len(accepted_codes) + len(new_codes) > capacity:
                    yield event
                    break
            else:
                accepted_codes |= new_codes

    def count_rows(self, codes: Int32Array, is_counted: BoolArray, inserted_count: int) -> None:
        """Record a batch's rows: the first `inserted_count` were appended, the others deleted."""
        if not len(codes):
            return
        old = self.snapshot
        columns = np.zeros((3, len(self)), np.int64)
        columns[:, : len(old.versions)] = old.live_counts, old.basket_counts, old.versions
        live_counts, basket_counts, versions = columns
        signs = np.where(np.arange(len(codes)) < inserted_count, 1, -1)
        np.add.at(live_counts, codes, signs)
        np.add.at(basket_counts, codes, signs * is_counted)
        versions[codes] = next(_versions)
        self.snapshot = GroupSnapshot(old.names, old.code_by_name, *columns)
