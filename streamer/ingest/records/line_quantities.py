"""The quantities of mapped order lines, which decide when a partial refund removes an item.

The engine reports expiry only after a batch. An insert replaces a basket's lines and a remove has
no effect on an expired basket, so lines that outlive their basket until the commit cannot change
the window. That would not hold for an add, which is why mappings with `lines` have none.
"""

from collections.abc import Iterable
from decimal import Decimal
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec

from streamer.errors import InvalidEvent
from streamer.model.format_v1 import StoredLines
from streamer.model.text import normalize_item

MAX_QUANTITY = 10**12
MAX_EVENT_IDS = 100
"""Per basket. Duplicates of older messages are not detected."""

_encode_lines = msgspec.msgpack.Encoder().encode
_decode_lines = msgspec.msgpack.Decoder(StoredLines).decode


class OrderLine(NamedTuple):
    item: str
    quantity: Decimal
    alias: str


class _MappedLine(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    item: str | int | None
    quantity: Decimal | None = None
    alias: str | int | None = None


def parse_lines(value: Any) -> list[OrderLine]:
    """Validate the result of `mapping.lines`. A missing item or alias becomes ""."""
    try:
        mapped_lines = msgspec.convert(value, list[_MappedLine])
    except msgspec.ValidationError:
        reason = "must be an array of objects with an item, and optionally a quantity and an alias"
        raise InvalidEvent(0, "lines", reason) from None
    lines = []
    for line in mapped_lines:
        quantity = Decimal(1) if line.quantity is None else line.quantity
        if not (quantity.is_finite() and 0 <= quantity <= MAX_QUANTITY):
            raise InvalidEvent(0, "lines", f"has a quantity outside 0 to {MAX_QUANTITY:,}")
        lines.append(OrderLine(_normalize_name(line.item), quantity, _normalize_name(line.alias)))
    return lines


def _normalize_name(name: str | int | None) -> str:
    return "" if name is None else normalize_item(name)


class LineQuantityTable:
    """Encoded `StoredLines` by basket id, with uncommitted changes per record and per batch."""

    def __init__(self, source_state: Iterable[tuple[str, bytes]]) -> None:
        self._committed = dict(source_state)
        self._batch_changes: dict[str, StoredLines | None] = {}
        self._record_changes: dict[str, StoredLines | None] = {}

    def replace_lines(
        self, basket_id: str, lines: Iterable[OrderLine], event_id: str | None
    ) -> list[str]:
        """Store `lines` as the whole basket, and return its items.

        If `event_id` was applied, return the remaining items, so that no refund is undone.
        """
        old = self._get_mutable_lines(basket_id)
        remaining = [item for item, quantity in old.quantities.items() if quantity] if old else []
        stored = StoredLines({}, {}, old.event_ids if old and remaining else [])
        if not _record_event_id(stored, event_id):
            return remaining
        for item, quantity, alias in lines:
            if item and quantity:
                stored.quantities[item] = stored.quantities.get(item, 0) + quantity
                if alias and alias != item:
                    stored.aliases.setdefault(alias, set()).add(item)
        self._record_changes[basket_id] = stored if stored.quantities else None
        return list(stored.quantities)

    def subtract_lines(
        self, basket_id: str, lines: Iterable[OrderLine], event_id: str | None
    ) -> list[str]:
        """Subtract `lines` unless `event_id` was applied. Returns the items with no unit left."""
        stored = self._get_mutable_lines(basket_id)
        if stored is None:  # The basket is unknown, or was inserted without quantities.
            return [line.item for line in lines if line.quantity]
        if not _record_event_id(stored, event_id):
            return []
        removed_items = []
        for line in lines:
            item = _resolve_item(stored, line)
            if (remainder := stored.quantities.get(item, 0) - line.quantity) > 0:
                stored.quantities[item] = remainder
            elif line.quantity:
                removed_items.append(item)
                if item in stored.quantities:
                    stored.quantities[item] = Decimal(0)
        return removed_items

    def begin_record(self) -> None:
        """Discard the changes of a record that was rejected before `commit_record`."""
        self._record_changes.clear()

    def commit_record(self) -> None:
        self._batch_changes |= self._record_changes

    def roll_back(self) -> None:
        self._batch_changes = {}

    def commit_batch(self, deleted_ids: Iterable[str]) -> dict[str, bytes | None]:
        """Delete the lines of `deleted_ids`. Returns each changed value, or None if deleted."""
        changes: dict[str, bytes | None] = {}
        for basket_id, stored in (self._batch_changes | dict.fromkeys(deleted_ids)).items():
            if stored:
                changes[basket_id] = self._committed[basket_id] = _encode_lines(stored)
            elif self._committed.pop(basket_id, None):
                changes[basket_id] = None
        self._batch_changes = {}
        return changes

    def _get_mutable_lines(self, basket_id: str) -> StoredLines | None:
        """Return the current record's own copy of the basket's lines."""
        if basket_id not in self._record_changes:
            if basket_id in self._batch_changes:
                stored = self._batch_changes[basket_id]
            else:
                data = self._committed.get(basket_id)
                stored = _decode_lines(data) if data else None
            if stored is None:
                return None
            self._record_changes[basket_id] = msgspec.structs.replace(
                stored, quantities=stored.quantities.copy()
            )
        return self._record_changes[basket_id]


def _record_event_id(stored: StoredLines, event_id: str | None) -> bool:
    """Add `event_id` to `stored`, or return False if it is there already."""
    if event_id:
        digest = blake2b(event_id.encode(), digest_size=8).digest()
        if digest in stored.event_ids:
            return False
        stored.event_ids = [*stored.event_ids, digest][-MAX_EVENT_IDS:]
    return True


def _resolve_item(stored: StoredLines, line: OrderLine) -> str:
    """Return the item that `line` identifies. Either the purchase or `line` may use an alias."""
    if (name := line.item) in stored.quantities:
        return name
    if name not in stored.aliases and line.alias in stored.quantities:
        return line.alias
    items = {item for item in stored.aliases.get(name, ()) if stored.quantities[item]}
    if len(items) > 1:
        raise InvalidEvent(0, "lines", "has an alias that several items of the basket share")
    return items.pop() if items else name
