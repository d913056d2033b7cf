"""Reads a row's group and owner. With two tables, each column may be in either of them."""

from streamer.ingest.records.debezium.column_reader import ColumnReader
from streamer.ingest.records.debezium.column_values import (
    UNAVAILABLE_VALUE,
    make_unavailable_error,
)
from streamer.ingest.records.debezium.logical_types import Row
from streamer.model.format_v1 import StoredTags
from streamer.model.tags import NO_TAG, TagFields, hash_owner, normalize_tag


class RowTagReader:
    def __init__(self, tag_fields: TagFields, is_joined: bool) -> None:
        self._tag_fields = tag_fields
        self.columns = set(filter(None, tag_fields))
        # For the lines table, then the orders table: the columns that its last row lacked.
        self._missing_columns = [set(), set() if is_joined else self.columns]

    def read_tags(
        self, reader: ColumnReader, row: Row, has_schema: bool, is_order: bool, owner_key: bytes
    ) -> StoredTags:
        """Raises KeyError for a column that is in neither table."""
        missing_columns = self._missing_columns[is_order] = self.columns - row.keys()
        for column in sorted(missing_columns & self._missing_columns[not is_order]):
            raise KeyError(column)

        def read_column(column: str | None) -> str | None:
            if column is None or column in missing_columns:
                return None
            if (text := reader.read_name(row, column, has_schema)) == UNAVAILABLE_VALUE:
                raise make_unavailable_error(column)
            return normalize_tag(text) or ""

        group, owner = map(read_column, self._tag_fields)
        if owner is None:
            return group, None
        return group, hash_owner(owner, owner_key) if owner else NO_TAG
