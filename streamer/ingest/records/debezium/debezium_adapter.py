"""Converts Debezium change events for order lines, and optionally orders, to basket events."""

from collections.abc import Iterable, Sequence, Set
from datetime import timedelta
from typing import Any

from msgspec.structs import replace

from streamer.errors import InvalidEvent, InvalidSetting
from streamer.ingest.records.adapter import Adapter, DecodedBatch, KeyValueRecord
from streamer.ingest.records.debezium.column_reader import ColumnReader
from streamer.ingest.records.debezium.column_values import (
    UNAVAILABLE_VALUE,
    make_unavailable_error,
)
from streamer.ingest.records.debezium.envelope import FLATTENED_OP, ChangeEvent, EnvelopeDecoder
from streamer.ingest.records.debezium.logical_types import (
    Row,
    build_column_decoders,
    decode_columns,
)
from streamer.ingest.records.debezium.order_table import EventTuple, OrderTable
from streamer.ingest.records.debezium.row_keys import format_row_key, has_columns
from streamer.ingest.records.debezium.row_tags import RowTagReader
from streamer.ingest.records.debezium.where_filter import WhereFilter
from streamer.model.events import EventBatch, Item, make_future_time_error
from streamer.model.format_v1 import StoredLine, StoredOrderRow, StoredTags
from streamer.model.timestamps import MICROSECOND, NO_TIME
from streamer.settings.input_settings import InputSettings
from streamer.settings.mining_settings import IncrementalSettings

_UNLOGGED_CASCADE_CONNECTORS = ("mysql", "mariadb")
_TOMBSTONE_FIELD = "tombstone"


class DebeziumAdapter(Adapter):
    """Relies on the record key and the new row, because `before` may be null or zero-filled."""

    def __init__(
        self,
        settings: InputSettings,
        miner_settings: IncrementalSettings,
        source_state: Iterable[tuple[str, bytes]],
    ) -> None:
        time_column = settings.orders_time or settings.time
        if isinstance(miner_settings.window, timedelta) and time_column is None:
            name = "orders_time" if settings.orders_topic else "time"
            raise InvalidSetting(
                f'a time window with input = "debezium" requires {name}, the column of the order '
                "time; otherwise every row of the initial snapshot would get the current time"
            )
        super().__init__(miner_settings)
        self._settings = settings
        self._table = OrderTable(miner_settings, source_state, bool(settings.orders_topic))
        where, orders_where = settings.where, settings.orders_where
        self._line_filter = WhereFilter("where", where) if where else None
        self._order_filter = WhereFilter("orders_where", orders_where) if orders_where else None
        self._key_columns = sorted(settings.row_key or ())
        self._basket_columns = settings.basket or ()
        self._basket_column_set = frozenset(self._basket_columns)
        self._item_column = str(settings.item)
        self._reader = ColumnReader(settings, miner_settings)
        self._tag_reader = RowTagReader(miner_settings.tag_fields, bool(settings.orders_topic))
        self._decoder = EnvelopeDecoder(settings.max_depth, self._get_used_columns())

    @property
    def waiting_row_count(self) -> int:
        return self._table.store.unmatched_line_count if self._settings.orders_topic else 0

    def commit_batch(self, deleted_ids: Iterable[Item]) -> dict[str, bytes | None]:
        return self._table.commit_batch(map(str, deleted_ids))

    def find_owned_ids(self, owners: Set[int]) -> list[str]:
        return self._table.store.find_owned_ids(owners)

    def _read_tags(self, row: Row, has_schema: bool, *, is_order: bool) -> StoredTags:
        return self._tag_reader.read_tags(self._reader, row, has_schema, is_order, self.owner_key)

    def _get_used_columns(self) -> set[str] | None:
        """Return the columns that are read from either table, or None for all."""
        filters = [
            row_filter for row_filter in (self._line_filter, self._order_filter) if row_filter
        ]
        if any(row_filter.reads_whole_row for row_filter in filters):
            return None
        return self._reader.columns.union(
            self._tag_reader.columns, *(row_filter.columns for row_filter in filters)
        )

    def _roll_back(self) -> None:
        self._table.roll_back(self.miner_settings, self._watermark)
        self._reader = ColumnReader(self._settings, self.miner_settings)

    def _decode_batch(
        self, records: Sequence[KeyValueRecord], rejects: dict[int, InvalidEvent]
    ) -> DecodedBatch:
        # A rejected tombstone is counted, so each pass must decode it again.
        rejects = {key: error for key, error in rejects.items() if error.field != _TOMBSTONE_FIELD}
        return super()._decode_batch(records, rejects)

    def _build_batch(self, events: Sequence[EventTuple]) -> EventBatch:
        ops, ids, items, times, *_ = zip(*events, strict=False) if events else ((),) * 4
        if not (events and self._tag_reader.columns):
            return EventBatch(bytes(ops), ids, items, times)
        tags = (next(iter(event[4:]), (None, None)) for event in events)
        groups, owners = (
            column if name else ()
            for name, column in zip(
                self.miner_settings.tag_fields, zip(*tags, strict=True), strict=True
            )
        )
        return EventBatch(bytes(ops), ids, items, times, groups=groups, owners=owners)

    def _decode_record(self, record: KeyValueRecord) -> list[EventTuple]:
        change = self._decoder.decode_value(record.value)
        if change and change.op == "m":
            return []
        self._table.retention.arrival_us = self._get_arrival_time(record)
        is_order = False
        if orders_topic := self._settings.orders_topic:
            if record.topic:
                is_order = record.topic == orders_topic
            elif change:
                is_order = _is_from_table(change, orders_topic)
            else:  # In a file, only the preceding delete event names the table.
                return []
        if change and change.op == "t":
            return self._table.truncate_table(is_order, change.source.get_position())
        key, key_schema = self._decoder.decode_key(record.key)
        try:
            if is_order:
                return self._apply_order_change(key, change)
            if change:
                return self._apply_line_change(key, change)
            return self._apply_line_tombstone(key, key_schema)
        except KeyError as error:
            raise InvalidEvent(0, error.args[0], "is not a column of the row") from None

    def _apply_order_change(self, key: Any, change: ChangeEvent | None) -> list[EventTuple]:
        id_columns = self._settings.orders_id or ()
        if key is None:  # A record of a file.
            row = change.row if change and change.row else {}
            key = {column: row[column] for column in id_columns}
        row_key = format_row_key(key, None, ())
        if change is None:
            return self._table.delete_order_row(row_key)
        position = change.source.get_position()
        if change.op == "d" or change.row is None:
            is_cascade_unlogged = change.source.connector in _UNLOGGED_CASCADE_CONNECTORS
            return self._table.delete_order_row(row_key, position if is_cascade_unlogged else None)
        row, decoders = change.row, change.column_decoders
        row, has_schema = decode_columns(row, decoders) if decoders else row, decoders is not None
        if not (order_id := self._reader.read_order_id(row, id_columns, has_schema)):
            return self._table.delete_order_row(row_key)
        if UNAVAILABLE_VALUE in order_id:
            raise make_unavailable_error(id_columns[0])
        is_selected = not self._order_filter or self._order_filter.is_selected(row, has_schema)
        time = self._reader.read_time(row, self._settings.orders_time, has_schema)
        settings = self.miner_settings
        # Otherwise the engine would reject the order's lines, which are valid.
        if settings.max_age_us and time > self._now_us + settings.max_skew // MICROSECOND:
            if is_selected:
                raise make_future_time_error(0, settings.max_skew)
            time = NO_TIME
        tags = self._read_tags(row, has_schema, is_order=True) if self._tag_reader.columns else None
        order_row = StoredOrderRow(row_key, is_selected, time, position, tags)
        return self._table.upsert_order_row(order_id, order_row, change.op == "c")

    def _apply_line_change(self, key: Any, change: ChangeEvent) -> list[EventTuple]:
        table, row, decoders = self._table, change.row, change.column_decoders
        row_key = self._get_line_key(key, row)
        if change.op == "d" or row is None:
            return table.delete_line(row_key)
        row, has_schema = decode_columns(row, decoders) if decoders else row, decoders is not None
        counts_tombstones = False
        if self._key_columns and key is not None and not has_columns(key, self._key_columns):
            counts_tombstones = change.op == FLATTENED_OP
            if counts_tombstones != table.store.tables.has_only_tombstones:
                tables = replace(table.store.tables, has_only_tombstones=counts_tombstones)
                table.store.tables = tables
        is_selected = not self._line_filter or self._line_filter.is_selected(row, has_schema)
        if not (is_selected or counts_tombstones):
            return table.delete_line(row_key)
        order_id = self._reader.read_order_id(row, self._basket_columns, has_schema)
        item = self._reader.read_name(row, self._item_column, has_schema) if is_selected else ""
        if UNAVAILABLE_VALUE in order_id or item == UNAVAILABLE_VALUE:
            order_id, item = self._replace_unavailable_values(row_key, order_id, item)
        if not (order_id and (item or counts_tombstones)):
            return table.delete_line(row_key)
        quantity, is_unscaled = self._reader.read_quantity(row, has_schema) if item else (0, False)
        time = self._reader.read_time(row, self._settings.time, has_schema)
        tags = (
            self._read_tags(row, has_schema, is_order=False) if self._tag_reader.columns else None
        )
        line = StoredLine(item, quantity, time, change.source.get_position(), is_unscaled, tags)
        return table.upsert_line(row_key, order_id, line, change.op == "c")

    def _apply_line_tombstone(self, key: Any, key_schema: Any) -> list[EventTuple]:
        if not self._key_columns or has_columns(key, self._key_columns):
            return self._table.delete_line(self._get_line_key(key, None))
        if not self._table.store.tables.has_only_tombstones:
            return []  # The preceding delete event identified the row.
        if type(key) is dict and key.keys() == self._basket_column_set:
            if key_schema:
                key = decode_columns(key, build_column_decoders(key_schema, False, None))
            order_id = self._reader.read_order_id(key, self._basket_columns, bool(key_schema))
            if (events := self._table.count_line_tombstone(order_id)) is not None:
                return events
        reason = (
            "does not identify one row, as its key lacks row_key: set the connector property "
            "transforms.unwrap.delete.tombstone.handling.mode=rewrite"
        )
        raise InvalidEvent(0, _TOMBSTONE_FIELD, reason)

    def _get_line_key(self, key: Any, row: Row | None) -> str:
        if not self._key_columns and type(key) is dict and self._basket_column_set >= key.keys():
            reason = (
                "identifies the order, not the row: set row_key to the table's primary key, or "
                "remove the connector property message.key.columns"
            )
            raise InvalidEvent(0, "key", reason)
        return format_row_key(key, row, self._key_columns)

    def _replace_unavailable_values(
        self, row_key: str, order_id: str, item: str
    ) -> tuple[str, str]:
        stored = self._table.get_line(row_key)
        if stored is None:
            is_item = item == UNAVAILABLE_VALUE
            raise make_unavailable_error(self._item_column if is_item else self._basket_columns[0])
        return (
            stored[0] if UNAVAILABLE_VALUE in order_id else order_id,
            stored[1] if item == UNAVAILABLE_VALUE else item,
        )


def _is_from_table(change: ChangeEvent, topic: str) -> bool:
    """Debezium's topic names end in the table name."""
    table = change.source.table or change.source.collection
    if table is None:
        raise InvalidEvent(0, "source.table", "is missing: with orders_topic, a file needs it")
    if change.op == FLATTENED_OP:
        raise InvalidEvent(0, "__deleted", "is missing: with orders_topic, a file needs it")
    return bool(table == topic.rpartition(".")[2])
