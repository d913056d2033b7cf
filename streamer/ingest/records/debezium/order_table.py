"""A materialized join of the order-lines table and the optional orders table.

Invariant: an order is LIVE while some item's quantities sum above zero and, with an orders table,
its row exists and satisfies `orders_where`. The window then contains a basket of exactly those
items. Other orders are also retained, because rows arrive in any order across partitions.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from streamer.errors import InvalidEvent
from streamer.ingest.records.debezium.column_values import make_ambiguous_decimal_error
from streamer.ingest.records.debezium.order_retention import OrderRetention
from streamer.ingest.records.debezium.order_store import (
    EXPIRED,
    INACTIVE,
    LIVE,
    WAITING,
    Order,
    OrderStore,
)
from streamer.ingest.records.debezium.source_position import is_before
from streamer.model.events import ADD, DELETE, INSERT, REMOVE, make_basket_size_error
from streamer.model.format_v1 import SourcePosition, StoredLine, StoredOrderRow, StoredTags
from streamer.model.timestamps import NO_TIME
from streamer.model.watermark import Watermark
from streamer.settings.mining_settings import IncrementalSettings

type EventTuple = tuple[int, str, tuple[str, ...], int, *tuple[StoredTags, ...]]
"""(op, basket id, items, time in microseconds), then the basket's tags if the event sets them."""
type _ItemDeltas = Sequence[tuple[str, int]]


class OrderTable:
    """Each mutation returns the basket events that it causes, and can be rolled back."""

    def __init__(
        self,
        settings: IncrementalSettings,
        source_state: Iterable[tuple[str, bytes]],
        is_joined: bool,
    ) -> None:
        self.store = OrderStore(source_state)
        self.retention = OrderRetention(self.store, settings, is_joined)
        self._is_joined = is_joined
        self._max_basket_items = settings.max_basket_items

    def roll_back(self, settings: IncrementalSettings, watermark: Watermark) -> None:
        """Restore the last committed state, and adopt the miner's `settings` and `watermark`."""
        self._max_basket_items = settings.max_basket_items
        self.retention.roll_back(watermark)

    def commit_batch(self, deleted_ids: Iterable[str]) -> dict[str, bytes | None]:
        """Delete the orders in `deleted_ids`. Returns the changes to the source state."""
        self.retention.delete_baskets(deleted_ids)
        return self.store.commit_batch()

    def get_line(self, row_key: str) -> tuple[str, str] | None:
        """Return the order id and item of the line, or None if it is not stored."""
        if (order_id := self.store.order_id_by_line_key.get(row_key)) is None:
            return None
        return order_id, self.store.orders[order_id].rows[row_key].item

    def upsert_line(
        self, row_key: str, order_id: str, line: StoredLine, is_insert: bool
    ) -> list[EventTuple]:
        store, item, quantity = self.store, line.item, line.quantity
        if (truncate := store.tables.lines_truncate) and is_before(line.position, truncate):
            return []
        order = store.get_mutable_order(order_id)
        if order and order.item_count >= self._max_basket_items:
            self._validate_full_order(order, row_key, line)
        quantity_kind = 1 << bool(line.is_unscaled)
        if order:
            if order.quantity_kinds & ~quantity_kind:
                _validate_quantity_scale(order, row_key, line)
            order.quantity_kinds |= quantity_kind
        old_order_id = store.order_id_by_line_key.get(row_key)
        is_new_item = order and old_order_id is None and quantity > 0 and item not in order.totals
        if order and is_new_item and order.state == LIVE:  # Fast path for the common case.
            order.rows[row_key], order.totals[item] = line, quantity
            store.order_id_by_line_key[row_key] = order_id
            order.item_count += 1
            return [(ADD, order_id, (item,), order.time)]
        events = []
        if old_order_id not in (None, order_id):
            events = self.delete_line(row_key)
            order = store.get_mutable_order(order_id)
        if order is None:
            is_expired = order_id in store.expired_ids
            if is_expired and not is_insert:
                return events
            order = self._create_order(order_id, is_expired)
            order.quantity_kinds = quantity_kind
        old_line = order.rows.get(row_key)
        order.rows[row_key] = line
        store.order_id_by_line_key[row_key] = order_id
        deltas = [(item, quantity - (old_line.quantity if old_line else 0))]
        if old_line and old_line.item != item:
            deltas = [(item, quantity), (old_line.item, -old_line.quantity)]
        # Lines may have different times, so only a changed one re-dates a basket.
        is_redated = old_line and old_line.time not in (NO_TIME, line.time)
        time = line.time if is_redated or order.state != LIVE else NO_TIME
        return events + self._update_order(order_id, order, deltas, time)

    def delete_line(self, row_key: str) -> list[EventTuple]:
        order_id = self.store.order_id_by_line_key.get(row_key)
        if order_id is None or not (order := self.store.get_mutable_order(order_id)):
            return []
        return self._update_order(order_id, order, self._pop_lines(order, [row_key]))

    def count_line_tombstone(self, order_id: str) -> list[EventTuple] | None:
        """Count the delete of an unidentified line. Returns None until all lines are deleted."""
        if not (order := self.store.get_mutable_order(order_id)):
            return []
        order.tombstone_count += 1
        if order.tombstone_count < len(order.rows):
            return None
        order.tombstone_count = 0
        return self._update_order(order_id, order, self._pop_lines(order, list(order.rows)))

    def upsert_order_row(
        self, order_id: str, row: StoredOrderRow, is_insert: bool
    ) -> list[EventTuple]:
        store = self.store
        if is_before(row.position, store.tables.orders_truncate):
            return []
        order = store.orders.get(order_id)
        is_expired = order.state == EXPIRED if order else order_id in store.expired_ids
        is_ignored = is_expired and not is_insert
        if is_ignored and row.is_selected and self.retention.is_within_window(row.time):
            reason = (
                "is within the window, but the order's lines were erased when its basket expired "
                "or was deleted over HTTP"
            )
            raise InvalidEvent(0, "orders_time", reason)
        events = []
        if store.order_id_by_order_key.get(row.row_key, order_id) != order_id:
            events = self.delete_order_row(row.row_key)
        if is_ignored:
            return events
        order = store.get_mutable_order(order_id) or self._create_order(order_id, False)
        if order.state == EXPIRED:
            store.set_state(order, WAITING)
        self._set_order_row(order_id, order, row)
        return events + self._update_order(order_id, order, ())

    def delete_order_row(
        self, row_key: str, cascade_position: SourcePosition | None = None
    ) -> list[EventTuple]:
        """`cascade_position` is that of a delete whose cascade to the lines is not logged."""
        store = self.store
        order_id = store.order_id_by_order_key.get(row_key)
        if order_id is None or not (order := store.get_mutable_order(order_id)):
            return []
        self._set_order_row(order_id, order, None)
        if cascade_position is None:
            return self._update_order(order_id, order, ())
        store.expired_ids.add(order_id)  # Its earlier lines may still be in other partitions.
        deltas = self._pop_lines(order, _find_earlier_lines(order, cascade_position))
        return self._update_order(order_id, order, deltas, state=EXPIRED)

    def truncate_table(self, is_orders: bool, position: SourcePosition | None) -> list[EventTuple]:
        """Delete the rows before `position`. Later ones may have arrived from other partitions."""
        store = self.store
        field = "orders_truncate" if is_orders else "lines_truncate"
        previous = getattr(store.tables, field)
        if position and previous and not is_before(previous, position):
            return []  # A redelivery.
        store.tables = replace(store.tables, **{field: position})
        releases_ids = is_orders or not self._is_joined
        events = []
        for order_id in list(store.orders):
            if not (order := store.get_mutable_order(order_id)):
                continue
            if releases_ids and order.state == EXPIRED:
                store.set_state(order, WAITING)
            deltas: _ItemDeltas = ()
            if not is_orders:
                deltas = self._pop_lines(order, _find_earlier_lines(order, position))
            elif order.order_row and not is_before(position, order.order_row.position):
                self._set_order_row(order_id, order, None)
            time = next((line.time for line in order.rows.values()), NO_TIME)
            events += self._update_order(order_id, order, deltas, time)
        if releases_ids:
            store.expired_ids.clear()
        return events

    def _create_order(self, order_id: str, is_expired: bool) -> Order:
        order = self.store.insert_order(order_id, Order(0, NO_TIME, 0, {}, WAITING, None, 0, {}))
        if is_expired:
            self.retention.set_state(order_id, order, EXPIRED)
        return order

    def _set_order_row(self, order_id: str, order: Order, row: StoredOrderRow | None) -> None:
        if order.order_row:
            del self.store.order_id_by_order_key[order.order_row.row_key]
        if row:
            self.store.order_id_by_order_key[row.row_key] = order_id
        order.order_row = row

    def _pop_lines(self, order: Order, row_keys: Sequence[str]) -> _ItemDeltas:
        """Return one delta per item, so that no total crosses zero transiently."""
        deltas: dict[str, int] = {}
        for row_key in row_keys:
            del self.store.order_id_by_line_key[row_key]
            line = order.rows.pop(row_key)
            deltas[line.item] = deltas.get(line.item, 0) - line.quantity
        return list(deltas.items())

    def _validate_full_order(self, order: Order, row_key: str, line: StoredLine) -> None:
        """Reject a line that adds an item. The engine would need one pass per rejected line."""
        old_line, total = order.rows.get(row_key), order.totals.get(line.item, 0)
        old_quantity = old_line.quantity if old_line and old_line.item == line.item else 0
        if total <= 0 < total + line.quantity - old_quantity:
            raise make_basket_size_error(0, self._max_basket_items)

    def _get_state(self, order: Order) -> int:
        if order.state == EXPIRED:
            return EXPIRED
        if self._is_joined:
            if not order.order_row:  # The lines of a deleted order keep aging.
                return WAITING if order.state == WAITING else INACTIVE
            can_expire_by_time = self.retention.max_age_us and order.order_row.time != NO_TIME
            if not (order.rows or can_expire_by_time):
                return WAITING
            if not order.order_row.is_selected:
                return INACTIVE
        return LIVE if order.item_count else INACTIVE

    def _update_order(
        self,
        order_id: str,
        order: Order,
        deltas: _ItemDeltas,
        time: int = NO_TIME,
        state: int | None = None,
    ) -> list[EventTuple]:
        """Apply `deltas` and a new `time`, if any, and move `order` to the state of its rows."""
        retention, was_live = self.retention, order.state == LIVE
        events = _update_totals(order_id, order, deltas)
        is_empty = not (order.rows or order.order_row)
        if state is None:
            state = WAITING if is_empty else self._get_state(order)
        if order.order_row and order.order_row.time != NO_TIME:
            time = order.order_row.time
        # Re-dating replaces the basket, which would change its position in a count window.
        is_time_fixed = state == EXPIRED or (was_live and state == LIVE and retention.max_baskets)
        is_redated = time not in (NO_TIME, order.time) and not is_time_fixed
        if is_redated:
            order.time = time
        if state == order.state and not is_empty:
            if not (is_redated and (was_live or retention.max_age_us)):
                if was_live and order.get_tags() != order.basket_tags:
                    events.append(_make_basket_event(INSERT, order_id, order))
                return events if was_live else []
            if was_live:  # An empty window has no watermark, even between these two events.
                retention.set_state(order_id, order, WAITING)
        if not was_live:
            events = []
        elif order.item_count or len(events) != 1:
            events = [(DELETE, order_id, (), NO_TIME)]
        retention.set_state(order_id, order, state)
        if state == LIVE:
            events.append(_make_basket_event(ADD, order_id, order))
        if is_empty:
            self.store.delete_order(order_id)
        return events


def _make_basket_event(op: int, order_id: str, order: Order) -> EventTuple:
    """Return an event with all of the order's items and its tags, and record the latter."""
    items = tuple(item for item, total in order.totals.items() if total > 0)
    order.basket_tags = tags = order.get_tags()
    return (op, order_id, items, order.time, tags) if tags else (op, order_id, items, order.time)


def _validate_quantity_scale(order: Order, row_key: str, line: StoredLine) -> None:
    """Reject a line that nets against another if only one of their scales is known."""
    for other_key, other in order.rows.items():
        is_opposite = other.item == line.item and other.quantity * line.quantity < 0
        if is_opposite and other_key != row_key and other.is_unscaled is (not line.is_unscaled):
            raise make_ambiguous_decimal_error("quantity")


def _find_earlier_lines(order: Order, position: SourcePosition | None) -> list[str]:
    """Return the keys of the lines that are not known to follow `position`."""
    return [key for key, line in order.rows.items() if not is_before(position, line.position)]


def _update_totals(order_id: str, order: Order, deltas: _ItemDeltas) -> list[EventTuple]:
    """Add `deltas` to the item totals, and return an event for each that crosses zero."""
    events: list[EventTuple] = []
    for item, quantity in deltas:
        old_total = order.totals.pop(item, 0)
        if new_total := old_total + quantity:
            order.totals[item] = new_total
        if old_total <= 0 < new_total:
            order.item_count += 1
            # ADD precedes REMOVE, so the basket is not emptied and keeps its creation serial.
            events.insert(0, (ADD, order_id, (item,), order.time))
        elif new_total <= 0 < old_total:
            order.item_count -= 1
            events.append((REMOVE, order_id, (item,), NO_TIME))
    return events
