"""An inverted index over an encoded message, so that filtering it needs no copy per subscriber."""

import sys
from array import array
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence, Set
from functools import partial
from mmap import mmap

import msgspec
import numpy as np

CHUNK_BYTES = 2**16
_BLOCK_ROWS = 256
_LIST_FIELDS = ("rules", "added", "changed", "removed")

type Body = bytes | mmap
type Itemset = tuple[str, ...]


class RuleItems(msgspec.Struct, gc=False):
    """The fields of an encoded rule that a filter needs."""

    id: str
    antecedent: Itemset
    consequent: Itemset


decode_rule_items = msgspec.json.Decoder(RuleItems).decode


class MessageIndex:
    """For each list of a JSON snapshot or update: its entries' offsets, and their rows by item.

    An update identifies removed rules by id only, so `removed_itemsets` gives their items, in
    order. If it is None, `removed` is not filtered and `is_exact` is false unless that is empty.
    """

    def __init__(self, body: Body, removed_itemsets: Sequence[Itemset] | None = None) -> None:
        self.is_exact = True
        self._lists: list[_ListIndex] = []
        offset = 0
        # The encoder writes no whitespace, so the lengths determine the offsets.
        for name, value in msgspec.json.decode(body, type=dict[str, msgspec.Raw]).items():
            offset += len(f',"{name}":')
            if name in _LIST_FIELDS and (entries := _split_list(value)):
                if name != "removed":
                    self._lists.append(_ListIndex(offset, entries, map(_decode_itemset, entries)))
                elif removed_itemsets is None:
                    self.is_exact = False
                else:
                    self._lists.append(_ListIndex(offset, entries, removed_itemsets))
            offset += len(value)
        self.size = sum(index.size for index in self._lists)

    def select_slices(self, body: Body, items: Set[str]) -> Generator[bytes]:
        """Slices that join to `body` with only the entries that contain all of `items`."""
        position = 0
        for index in self._lists:
            offsets = index.offsets
            yield from slice_range(body, position, offsets[0])
            is_first = True
            for row in index.find_rows(items):
                # Every entry but the list's first is preceded by its comma.
                yield body[offsets[row] - (not is_first) : offsets[row + 1] - 1]
                is_first = False
            position = offsets[-1] - 1
        yield from slice_range(body, position, len(body))


class _ListIndex:
    """Entry `row` is `body[offsets[row] : offsets[row + 1] - 1]`."""

    def __init__(
        self, list_offset: int, entries: list[msgspec.Raw], itemsets: Iterable[Itemset]
    ) -> None:
        self.offsets = array("q", [list_offset + 1])
        self._postings: dict[str, array[int]] = defaultdict(partial(array, "i"))
        for row, (entry, itemset) in enumerate(zip(entries, itemsets, strict=True)):
            self.offsets.append(self.offsets[-1] + len(entry) + 1)
            for item in itemset:
                self._postings[item].append(row)
        parts = self.offsets, self._postings, *self._postings, *self._postings.values()
        self.size = sum(map(sys.getsizeof, parts))

    def find_rows(self, items: Set[str]) -> Iterator[int]:
        """The rows that contain all of `items`, ascending, in constant memory."""
        if not self._postings.keys() >= items:
            return
        shortest, *others = sorted((np.asarray(self._postings[item]) for item in items), key=len)
        for start in range(0, len(shortest), _BLOCK_ROWS):
            rows = shortest[start : start + _BLOCK_ROWS]
            for postings in others:
                rows = rows[postings.take(postings.searchsorted(rows), mode="clip") == rows]
            yield from rows.tolist()


def _split_list(value: msgspec.Raw) -> list[msgspec.Raw]:
    return msgspec.json.decode(value, type=list[msgspec.Raw])


def _decode_itemset(entry: msgspec.Raw) -> Itemset:
    rule = decode_rule_items(entry)
    return rule.antecedent + rule.consequent


def slice_range(body: Body, start: int, stop: int) -> Generator[bytes]:
    """`body[start:stop]` in slices of at most CHUNK_BYTES."""
    for offset in range(start, stop, CHUNK_BYTES):
        yield body[offset : min(offset + CHUNK_BYTES, stop)]
