"""The rows of both tables, grouped by order, with an undo log for the uncommitted batch."""

from collections.abc import Iterable, Set

import msgspec

from streamer.ingest.records.debezium.expired_orders import EXPIRED_KEY_PREFIX, ExpiredOrderSet
from streamer.model.format_v1 import StoredOrder, StoredTables, StoredTags
from streamer.model.tags import NO_TAG

INACTIVE, LIVE, WAITING, EXPIRED = range(4)
"""The values of `Order.state`, which are part of the stored format.

LIVE: a basket in the window. INACTIVE: not a basket, and subject to the window's retention.
WAITING: has rows of only one of two tables, and never expires. EXPIRED: has only lines that were
inserted after it expired, which are retained briefly in case they belong to a reused id.
"""
_TABLES_KEY = " tables"  # No order id starts with a space.


class Order(StoredOrder, array_like=True, gc=False):
    """Adds the values that are derived from `rows`, and not stored."""

    totals: dict[str, int] = {}  # noqa: RUF012
    """Each item's total quantity, unless it is 0. It may not fit in 64 bits."""
    quantity_kinds: int = 0
    """A bit mask: `1 << line.is_unscaled` for each line, including deleted ones."""
    basket_tags: StoredTags | None = None
    """The result of `get_tags` that the order's basket was last given."""

    def get_tags(self) -> StoredTags | None:
        """Return each tag of the order's row, or of its first line if that table lacks it."""
        row_tags = self.order_row.tags if self.order_row else None
        line_tags = next(iter(self.rows.values())).tags if self.rows else None
        if not (row_tags or line_tags):
            return None
        group, owner = row_tags or (None, None)
        line_group, line_owner = line_tags or (None, None)
        return (
            line_group or "" if group is None else group,
            line_owner or NO_TAG if owner is None else owner,
        )


_encode_msgpack = msgspec.msgpack.Encoder().encode
_decode_msgpack = msgspec.msgpack.Decoder(Order).decode


def _encode_order(order: Order) -> bytes:
    return _encode_msgpack(msgspec.structs.astuple(order)[: len(StoredOrder.__struct_fields__)])


def decode_order(data: bytes) -> Order:
    order = _decode_msgpack(data)
    totals: dict[str, int] = {}
    for line in order.rows.values():
        if total := totals.pop(line.item, 0) + line.quantity:
            totals[line.item] = total
        order.quantity_kinds |= 1 << bool(line.is_unscaled)
    order.totals, order.basket_tags = totals, order.get_tags()
    if order.state < 0:
        order.state = LIVE if order.item_count else INACTIVE
    return order


def _count_unmatched_lines(order: Order | None) -> int:
    return len(order.rows) if order and not order.order_row and order.state != EXPIRED else 0


class OrderStore:
    """An order may be mutated only after `get_mutable_order`. Lines and order rows are frozen."""

    def __init__(self, source_state: Iterable[tuple[str, bytes]]) -> None:
        self.orders: dict[str, Order] = {}
        self.order_id_by_line_key: dict[str, str] = {}
        self.order_id_by_order_key: dict[str, str] = {}
        self.state_counts = [0] * 4
        self.tables = StoredTables()
        self.undo_log: dict[str, Order | None] = {}
        """The committed version of each modified order."""
        expired_chunks = {}
        for key, data in source_state:
            if key == _TABLES_KEY:
                self.tables = msgspec.msgpack.decode(data, type=StoredTables)
            elif key.startswith(EXPIRED_KEY_PREFIX):
                expired_chunks[key] = data
            else:
                self._index_order(key, decode_order(data))
        self.expired_ids = ExpiredOrderSet(expired_chunks)
        self.unmatched_line_count = sum(map(_count_unmatched_lines, self.orders.values()))
        """The committed lines that have no row of the orders table."""
        self._committed_tables = self.tables

    def get_mutable_order(self, order_id: str) -> Order | None:
        order = self.orders.get(order_id)
        if order and order_id not in self.undo_log:
            self.undo_log[order_id] = order
            order = self.orders[order_id] = msgspec.structs.replace(
                order, rows=order.rows.copy(), totals=order.totals.copy()
            )
        return order

    def insert_order(self, order_id: str, order: Order) -> Order:
        self.undo_log.setdefault(order_id, None)
        return self._index_order(order_id, order)

    def delete_order(self, order_id: str) -> None:
        self.undo_log.setdefault(order_id, self._unindex_order(order_id))

    def find_owned_ids(self, owners: Set[int]) -> list[str]:
        """Return the orders that are not baskets, and have a row with a hash in `owners`."""
        return [
            order_id
            for order_id, order in self.orders.items()
            if order.state != LIVE and (tags := order.get_tags()) and tags[1] in owners
        ]

    def set_state(self, order: Order, state: int) -> None:
        self.state_counts[order.state] -= 1
        self.state_counts[state] += 1
        order.state = state

    def roll_back(self) -> dict[str, Order]:
        """Restore the last committed state, and return the orders that this replaces or adds."""
        for order_id in self.undo_log.keys() & self.orders.keys():
            self._unindex_order(order_id)
        restored = {
            order_id: self._index_order(order_id, order)
            for order_id, order in self.undo_log.items()
            if order
        }
        self.undo_log, self.tables = {}, self._committed_tables
        self.expired_ids.roll_back()
        return restored

    def commit_batch(self) -> dict[str, bytes | None]:
        """Return each changed value of the source state, or None if deleted."""
        changes = self.expired_ids.commit_batch()
        for order_id, committed in self.undo_log.items():
            if (order := self.orders.get(order_id)) != committed:
                changes[order_id] = _encode_order(order) if order else None
                self.unmatched_line_count += _count_unmatched_lines(order)
                self.unmatched_line_count -= _count_unmatched_lines(committed)
        if self.tables != self._committed_tables:
            changes[_TABLES_KEY] = _encode_msgpack(self.tables)
        self.undo_log, self._committed_tables = {}, self.tables
        return changes

    def _index_order(self, order_id: str, order: Order) -> Order:
        self.orders[order_id] = order
        self.state_counts[order.state] += 1
        for row_key in order.rows:
            self.order_id_by_line_key[row_key] = order_id
        if order.order_row:
            self.order_id_by_order_key[order.order_row.row_key] = order_id
        return order

    def _unindex_order(self, order_id: str) -> Order:
        order = self.orders.pop(order_id)
        self.state_counts[order.state] -= 1
        for row_key in order.rows:
            del self.order_id_by_line_key[row_key]
        if order.order_row:
            del self.order_id_by_order_key[order.order_row.row_key]
        return order
