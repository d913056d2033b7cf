"""Reads the columns that the settings name from a row whose logical types are decoded."""

from collections.abc import Sequence
from typing import Any

from streamer.errors import InvalidEvent
from streamer.ingest.records.debezium.column_values import (
    QUANTITY_SCALE,
    decode_name,
    decode_quantity,
    decode_time,
)
from streamer.ingest.records.debezium.logical_types import Row
from streamer.model.text import join_key
from streamer.model.timestamps import NO_TIME
from streamer.settings.input_settings import InputSettings
from streamer.settings.mining_settings import IncrementalSettings

_COMMON_QUANTITY_COLUMNS = ("quantity", "qty", "Quantity", "Qty", "QUANTITY", "QTY")


class ColumnReader:
    """Each method raises KeyError for a missing column, and InvalidEvent for an invalid value."""

    def __init__(self, settings: InputSettings, miner_settings: IncrementalSettings) -> None:
        self._max_name_bytes = miner_settings.max_name_bytes
        self._default_zone = miner_settings.default_zone
        self._quantity_column = None if settings.quantity == "none" else settings.quantity
        # Checked for negative values, so that an unset `quantity` cannot make a return a purchase.
        self._unconfigured_columns = () if settings.quantity else _COMMON_QUANTITY_COLUMNS
        self._cached_time: tuple[Any, bool, int] = (None, False, NO_TIME)
        columns = (settings.item, self._quantity_column, settings.time, settings.orders_time)
        self.columns = {*filter(None, columns), *self._unconfigured_columns}.union(
            settings.basket or (), settings.orders_id or ()
        )

    def read_order_id(self, row: Row, columns: Sequence[str], has_schema: bool) -> str:
        if len(columns) > 1:
            return join_key([self.read_name(row, column, has_schema) for column in columns])
        value = row[columns[0]]
        return str(value) if type(value) is int else self.read_name(row, columns[0], has_schema)

    def read_name(self, row: Row, column: str, has_schema: bool) -> str:
        name = decode_name(column, row[column], has_schema)
        # The engine also checks this, but only for rows that change a basket.
        limit = self._max_name_bytes
        if len(name) > limit // 4 and len(name.encode()) > limit:
            raise InvalidEvent(0, column, f"is longer than max_name_bytes ({limit:,})")
        return name

    def read_quantity(self, row: Row, has_schema: bool) -> tuple[int, bool]:
        """Return the result of `decode_quantity`."""
        if self._quantity_column:
            return decode_quantity(row[self._quantity_column], has_schema)
        for column in self._unconfigured_columns:
            if column in row and decode_quantity(row[column], has_schema)[0] < 0:
                reason = f'is negative: set quantity = "{column}", or "none" to ignore quantities'
                raise InvalidEvent(0, column, reason)
        return QUANTITY_SCALE, False

    def read_time(self, row: Row, column: str | None, has_schema: bool) -> int:
        """The rows of an order are usually consecutive, so the last result is cached."""
        value = row[column] if column else None
        cached_value, had_schema, time = self._cached_time
        if value != cached_value or has_schema != had_schema:
            time = decode_time(value, has_schema, self._default_zone)
            self._cached_time = (value, has_schema, time)
        return time
