"""Applies the window's retention policy to the stored orders.

Rows expire with their basket. The engine reports expiry only after a batch, so the policy is also
applied here after each row. Otherwise the result would depend on batch boundaries.
"""

from collections.abc import Iterable
from heapq import heappop, heappush

from streamer.ingest.records.debezium.order_store import EXPIRED, INACTIVE, LIVE, Order, OrderStore
from streamer.model.timestamps import NO_TIME
from streamer.model.watermark import Watermark, advance_watermark, get_basket_time, is_expired
from streamer.settings.mining_settings import IncrementalSettings

# In arrival time. It exceeds the skew between the partitions that one connector writes.
_EXPIRED_LINE_RETENTION_US = 60_000_000

type _HeapEntry = tuple[int, int, str]
"""(time, or 0 in a count window; creation serial; order id)."""


class OrderRetention:
    def __init__(self, store: OrderStore, settings: IncrementalSettings, is_joined: bool) -> None:
        self._store = store
        self._uses_wall_clock = settings.clock == "wall"
        self.max_age_us = settings.max_age_us
        self.max_baskets = settings.window if isinstance(settings.window, int) else 0
        # With one table and a time window, each row has the time that expires it again.
        self._records_expired_ids = bool(self.max_baskets or (self.max_age_us and is_joined))
        self._watermark = Watermark()
        self.arrival_us = NO_TIME
        """The arrival time of the record being applied."""
        orders = store.orders.values()
        self._last_serial = max((order.creation_serial for order in orders), default=0)
        self._rebuild_heaps()

    def roll_back(self, watermark: Watermark) -> None:
        """Restore the last committed state of the store, and adopt the miner's `watermark`."""
        for order_id, order in self._store.roll_back().items():
            self._schedule_expiry(order_id, order)
        self._watermark = watermark
        if self._uses_wall_clock:
            self._expire_by_time()

    def delete_baskets(self, deleted_ids: Iterable[str]) -> None:
        """Discard the orders that the engine has expired, or that an HTTP request has deleted."""
        store = self._store
        for order_id in sorted(store.orders.keys() & deleted_ids):
            # An order that this batch made inactive is in `deleted_ids` but keeps its rows.
            if store.orders[order_id].state == LIVE or order_id not in store.undo_log:
                self._expire_order(order_id)
        # Orders deleted before they expire leave stale entries, including ids, in the heaps.
        if sum(map(len, self._heaps.values())) > 2 * len(store.orders):
            self._rebuild_heaps()
        self._expire_by_time()

    def is_within_window(self, time_us: int) -> bool:
        """Return whether there is a time window with a watermark, and it includes `time_us`."""
        watermark_us = self._watermark.time_us
        if not self.max_age_us or NO_TIME in (time_us, watermark_us):
            return False
        return not is_expired(time_us, watermark_us, self.max_age_us)

    def set_state(self, order_id: str, order: Order, state: int) -> None:
        """Restart the retention of `order` in `state`. It may expire this order, or others."""
        store = self._store
        if state == EXPIRED:
            order.time = self.arrival_us
        elif self.max_age_us and state in (LIVE, INACTIVE):
            self._assign_time(order, is_new_basket=state == LIVE)
        was_live = order.state == LIVE
        store.set_state(order, state)
        if was_live and not (store.state_counts[LIVE] or self._uses_wall_clock):
            self._watermark = Watermark()
        order.creation_serial = self._last_serial = self._last_serial + 1
        self._schedule_expiry(order_id, order)
        if self.max_baskets:
            self._expire_by_count()
        self._expire_by_time()

    def _assign_time(self, order: Order, is_new_basket: bool) -> None:
        """Give `order` a time if it has none, and advance the watermark if `is_new_basket`."""
        has_watermark = self._store.state_counts[LIVE] and not self._uses_wall_clock
        watermark = self._watermark if has_watermark else Watermark()
        order.time = get_basket_time(watermark, order.time, self.arrival_us)
        if is_new_basket and not self._uses_wall_clock:
            self._watermark = advance_watermark(watermark, order.time, self.arrival_us)

    def _expire_by_count(self) -> None:
        """An inactive order must also be older than an expired basket, as it may become live."""
        counts, live_heap = self._store.state_counts, self._heaps[LIVE]
        inactive_heap = self._heaps[INACTIVE]
        while counts[LIVE] > self.max_baskets:
            entry = heappop(live_heap)
            if self._expire_entry(entry):
                while counts[INACTIVE] > self.max_baskets and inactive_heap[0] < entry:
                    self._expire_entry(heappop(inactive_heap))

    def _expire_by_time(self) -> None:
        if self.max_age_us:
            for state in (LIVE, INACTIVE):
                self._expire_heap(self._heaps[state], self._watermark.time_us, self.max_age_us)
        if heap := self._heaps[EXPIRED]:
            self._expire_heap(heap, self.arrival_us, _EXPIRED_LINE_RETENTION_US)

    def _expire_heap(self, heap: list[_HeapEntry], now_us: int, max_age_us: int) -> None:
        while heap and is_expired(heap[0][0], now_us, max_age_us):
            self._expire_entry(heappop(heap))

    def _expire_entry(self, entry: _HeapEntry) -> bool:
        """Return False if `entry` is stale."""
        _, serial, order_id = entry
        order = self._store.orders.get(order_id)
        if order is None or order.creation_serial != serial:
            return False
        self._expire_order(order_id)
        return True

    def _expire_order(self, order_id: str) -> None:
        if self._records_expired_ids and self._store.orders[order_id].state != EXPIRED:
            self._store.expired_ids.add(order_id)
        self._store.delete_order(order_id)

    def _schedule_expiry(self, order_id: str, order: Order) -> None:
        if (heap := self._heaps.get(order.state)) is None:
            return
        if order.state == EXPIRED or (self.max_age_us and order.time != NO_TIME):
            heappush(heap, (order.time, order.creation_serial, order_id))
        elif self.max_baskets:
            heappush(heap, (0, order.creation_serial, order_id))

    def _rebuild_heaps(self) -> None:
        self._heaps: dict[int, list[_HeapEntry]] = {LIVE: [], INACTIVE: [], EXPIRED: []}
        for order_id, order in self._store.orders.items():
            self._schedule_expiry(order_id, order)
