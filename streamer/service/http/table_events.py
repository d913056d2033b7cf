"""Encodes the changes to a published table as server-sent events."""

from collections.abc import Iterator, Set

from streamer.model.messages import encode_message
from streamer.service.http.message_index import CHUNK_BYTES
from streamer.service.tables.published_table import PublishedTable


class TableCursor:
    """One subscriber's position in `table`. Unless `items` is empty, other items are omitted."""

    def __init__(self, table: PublishedTable, items: Set[str] = frozenset()) -> None:
        self._table, self._items = table, items
        self._version: int | None = None

    def encode_next_event(self) -> Iterator[bytes]:
        """Yield the chunks of one `TableMessage`, or nothing if the subscriber is up to date.

        Each record is read only when its chunk is due, so a stalled subscriber pins none.
        """
        table = self._table
        if not table.is_complete or self._version == table.version:
            return
        items, self._version, is_snapshot = table.get_changed_items(self._version)
        if self._items:
            items = [item for item in items if item in self._items]
        if not (items or is_snapshot):
            return
        chunk = bytearray(
            b'event: %b\ndata: {"snapshot":%b,"changed":['
            % (table.name.encode(), encode_message(is_snapshot))
        )
        separator, removed_items = b"", []
        for item in items:
            if record := table.get_record(item):
                chunk += separator + record
                separator = b","
            elif not is_snapshot:
                removed_items.append(item)
            if len(chunk) >= CHUNK_BYTES:
                yield bytes(chunk)
                chunk.clear()
        yield bytes(chunk) + b'],"removed":%b}\n\n' % encode_message(removed_items)
