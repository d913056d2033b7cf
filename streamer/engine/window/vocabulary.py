"""Maps items to dense integer codes."""

from bisect import bisect
from collections.abc import Callable, Iterable, Sequence, Set
from functools import cached_property
from itertools import count, repeat
from numbers import Integral
from operator import add
from typing import Any

import msgspec
import numpy as np

from streamer.engine.runtime.arrays import (
    BoolArray,
    Int32Array,
    Int64Array,
    UInt8Array,
    ensure_capacity,
    join_byte_strings,
    take_rows,
)
from streamer.engine.window.interner import Interner, InvalidValueError
from streamer.engine.window.string_table import INVALID_TYPE
from streamer.errors import InvalidInput
from streamer.model.encoded_values import EncodedValues
from streamer.model.events import Item
from streamer.model.missing_values import map_basket, normalize_scalar, replace_missing
from streamer.model.text import ABSENT_PREFIX, normalize_item
from streamer.settings.mining_settings import ItemsetSettings

BLANK = -1
_UNSEEN = -2
_NO_CODES = np.empty(0, np.int32)
RESERVED_ITEM_REASON = f"contains a {ABSENT_PREFIX} name that the setting absent reserves"


class Vocabulary:
    """Append-only, so readers can share it. Several raw items (7, "7", " 7") may have one code.

    A code below `len(absent)` is the item `not:x`, where `absent[code]` is the code of `x`.
    """

    def __init__(
        self, settings: ItemsetSettings, as_text: bool = False, *, is_lazy: bool = False
    ) -> None:
        """`is_lazy` defers indexing integer items. It forbids adding items while others read."""
        self._is_lazy = is_lazy
        self.labels: list[Item] = []
        self.as_text = as_text
        self._raw_items = Interner(has_cache=True)
        self._raw_item_codes = self._code_by_integer = _NO_CODES
        self._label_offsets, self._label_pool = np.zeros(1, np.int64), np.empty(0, np.uint8)
        self._encoded_label_count = 0
        self._text_order = np.empty(0, np.int32)
        self._cached_set: tuple[Set[str], int, Int32Array] | None = None
        absent = {normalize_item(item): item for item in settings.absent}
        self.add_items([ABSENT_PREFIX + text for text in absent])
        self.absent = self.add_items(list(absent.values()))
        self.excluded = self.add_items(settings.exclude)

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def _code_by_text(self) -> dict[str, int]:
        return dict(zip(["", *map(str, self.labels)], count(BLANK), strict=False))

    @property
    def raw_item_count(self) -> int:
        return len(self._raw_items)

    def add_items(self, items: Sequence[Item | None]) -> Int32Array:
        """Return the code of each item, adding new ones. None and whitespace map to BLANK."""
        is_integer = isinstance(items, range) or set(map(type, items)) == {int}
        if is_integer and self._is_lazy and not self.labels and len(set(items)) == len(items):
            self.labels += items  # type: ignore[arg-type]
            vars(self).pop("_code_by_text", None)  # A one-off mine may never need their texts.
            return np.arange(len(items), dtype=np.int32)
        if is_integer:
            texts = list(map(str, items))
        else:
            texts = ["" if item is None else normalize_item(item) for item in items]
        codes_by_text, labels = self._code_by_text, self.labels
        # A new text's code follows from the dict's size at insertion, so the loop runs in C.
        next_codes = map(add, map(len, repeat(codes_by_text)), repeat(BLANK))
        codes = list(map(codes_by_text.setdefault, texts, next_codes, strict=False))
        new_count = len(codes_by_text) + BLANK - len(labels)
        if new_count == len(texts) and (is_integer or self.as_text):
            labels += texts if self.as_text else items  # type: ignore[arg-type]
        elif new_count:
            for code, item, text in zip(codes, items, texts, strict=True):
                if code == len(labels):
                    labels.append(text if self.as_text or type(item) is not int else item)
        return np.array(codes, np.int32)

    def encode_items(
        self,
        baskets: list[Any] | UInt8Array,
        max_bytes: int = 2**31,
        *,
        accept_floats: bool = False,
    ) -> tuple[Int64Array, Int32Array, Int32Array]:
        """Return the offsets and raw item handles of `baskets`, and the code of each handle."""
        old_count = len(self._raw_items)
        try:
            offsets, raw_items = self._intern_items(baskets, max_bytes, accept_floats)
        finally:
            if (new_count := len(self._raw_items)) > old_count:
                handles = np.arange(old_count, new_count, dtype=np.int32)
                new_items = self._raw_items.table.get_values(handles).decoded
                self._raw_item_codes = ensure_capacity(self._raw_item_codes, new_count)
                self._raw_item_codes[old_count:new_count] = self.add_items(new_items)
        return offsets, raw_items, self._raw_item_codes

    def encode_integers(self, values: Int32Array, stop: int) -> Int32Array:
        """Return the code of each of `values`, which are integer items in `[0, stop)`."""
        self._code_by_integer = code_map = ensure_capacity(self._code_by_integer, stop, _UNSEEN)
        codes = code_map.take(values)
        if len(unseen := np.flatnonzero(codes == _UNSEEN)):
            new_values = np.unique(values[unseen])
            code_map[new_values] = self.add_items(new_values.tolist())
            codes[unseen] = code_map[values[unseen]]
        return codes

    def _intern_items(
        self, baskets: list[Any] | UInt8Array, max_bytes: int, accept_floats: bool
    ) -> tuple[Int64Array, Int32Array]:
        """Convert NaN, and whole floats, on a second attempt, so that other input pays nothing."""
        try:
            return self._raw_items.intern_arrays(baskets, max_bytes)
        except InvalidValueError as error:
            if error.error_code != INVALID_TYPE:
                raise
        convert = normalize_scalar if accept_floats else replace_missing
        return self._raw_items.intern_arrays([map_basket(convert, b) for b in baskets], max_bytes)

    def make_rollback(self) -> Callable[[], None]:
        """Return a function that removes the items added from now on, which no row may use."""
        table, raw_item_count = self._raw_items.table, len(self._raw_items)
        raw_item_codes, item_count = self._raw_item_codes, len(self.labels)

        def roll_back() -> None:
            self._raw_items.roll_back(table, raw_item_count)
            self._raw_item_codes, self._code_by_integer = raw_item_codes, _NO_CODES
            removed_count = len(self.labels) - item_count
            for _ in range(removed_count):
                self._code_by_text.popitem()
            del self.labels[item_count:]
            if removed_count > item_count:  # Only a copy shrinks a dict's table.
                self._code_by_text = dict(self._code_by_text.items())

        return roll_back

    def encode_labels(self, codes: Int32Array) -> EncodedValues:
        """Return the labels of the ascending `codes`. Only the writer may call it."""
        offsets, pool = self._label_offsets, self._label_pool
        start, stop = self._encoded_label_count, int(codes[-1]) + 1 if len(codes) else 0
        if stop > start:
            labels = list(map(msgspec.msgpack.encode, self.labels[start:stop]))
            new_offsets, data = join_byte_strings(labels)
            end = offsets[start]
            self._label_offsets = offsets = ensure_capacity(offsets, stop + 1)
            self._label_pool = pool = ensure_capacity(pool, end + len(data))
            offsets[start : stop + 1], pool[end : end + len(data)] = new_offsets + end, data
            self._encoded_label_count = stop
        return EncodedValues(take_rows(offsets, pool, codes)[1].tobytes(), len(codes))

    def get_reserved_mask(self, codes: Int32Array) -> BoolArray:
        """Return which `codes` are `not:x` items, which the input may not contain."""
        return (codes >= 0) & (codes < len(self.absent))

    def get_text_order(self, item_counts: Int32Array) -> Int32Array:
        """Return by code a key that sorts by text, for every code whose count is not zero.

        Any thread may call it with the counts of a snapshot: no rollback removes a counted item.
        """
        order, labels = self._text_order, self.labels
        old_count = len(order)
        if not len(counted := np.flatnonzero(item_counts[old_count:])):
            return order

        def get_text(code: int) -> str:
            return str(labels[code])

        item_count = old_count + int(counted[-1]) + 1
        if item_count > old_count + old_count // 16:
            sorted_codes = np.array(sorted(range(item_count), key=get_text))
        else:  # Inserting a few items is cheaper than sorting all of them again.
            new_codes = sorted(range(old_count, item_count), key=get_text)
            old_codes = _invert_permutation(order)
            indexes = [bisect(old_codes.data, get_text(code), key=get_text) for code in new_codes]
            sorted_codes = np.insert(old_codes, indexes, new_codes)
        self._text_order = order = _invert_permutation(sorted_codes)
        return order

    def find_set_codes(self, texts: Set[str], item_counts: Int32Array) -> Int32Array:
        """Return the codes of the immutable `texts`, among them all whose count is not zero.

        The last result is updated by the difference in `texts`, so that a view after each batch
        need not look up all of them. Any thread may call it, as with `get_text_order`.
        """
        item_count = len(np.trim_zeros(item_counts, "b"))
        old_texts, old_count, codes = self._cached_set or (frozenset(), item_count, _NO_CODES)
        if old_texts is not texts:
            toggled = np.array(list(map(self.find_code, old_texts ^ texts)), np.int32)
            toggled = toggled[(toggled >= 0) & (toggled < old_count)]
            codes = np.setxor1d(codes, toggled, assume_unique=True)
        new_codes = [
            code for code in range(old_count, item_count) if str(self.labels[code]) in texts
        ]
        codes = np.concatenate([codes[codes < item_count], np.array(new_codes, np.int32)])
        self._cached_set = texts, item_count, codes
        return codes

    def find_code(self, text: str) -> int:
        """Return the code of an item's normalized `text`, or BLANK if it is unknown."""
        return self._code_by_text.get(text, BLANK)

    def find_codes(self, items: Iterable[Item]) -> list[int]:
        """Return the codes of the distinct `items`, with BLANK for an unknown item."""
        return list(map(self.find_code, normalize_query_items(items)))


def _invert_permutation(permutation: Int32Array | Int64Array) -> Int32Array:
    inverse = np.empty(len(permutation), np.int32)
    inverse[permutation] = np.arange(len(permutation))
    return inverse


def normalize_query_items(items: Iterable[Item]) -> set[str]:
    if isinstance(items, str):
        raise InvalidInput(f"expected a list of items, not a string: write [{items!r}]")
    texts = set()
    for item in items:
        if not isinstance(item, str) and (not isinstance(item, Integral) or type(item) is bool):
            raise InvalidInput(f"an item must be text or an integer, not {type(item).__name__}")
        texts.add(normalize_item(item))
    return texts
