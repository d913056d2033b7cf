"""Copies the committed catalog to its published table."""

from msgspec.structs import astuple

from streamer.model.catalog import EMPTY_CATALOG, Catalog, CatalogChanges
from streamer.model.messages import encode_message
from streamer.model.table_records import CatalogRecord
from streamer.service.tables.published_table import PublishedTable


class CatalogPublisher:
    """Used by the writer thread, after each commit."""

    def __init__(self) -> None:
        self.table = PublishedTable("catalog", _is_equivalent)
        self._catalog = EMPTY_CATALOG

    def publish_catalog(
        self, catalog: Catalog, changes: CatalogChanges, generation: str, seq: int
    ) -> None:
        """A `catalog` that was loaded from the store has no `changes`, so they are computed."""
        if not changes and catalog is not self._catalog:
            previous = self._catalog
            changes = {item: None for item in previous if not catalog.find_entry(item)} | {
                entry.item: entry
                for entry in catalog.list_entries()
                if entry != previous.find_entry(entry.item)
            }
        self._catalog = catalog
        self.table.set_records(
            {
                item: encode_message(CatalogRecord(*astuple(entry), generation=generation, seq=seq))
                if entry
                else None
                for item, entry in changes.items()
            }
        )
        self.table.mark_complete()


def _is_equivalent(old: CatalogRecord, new: CatalogRecord) -> bool:
    return old.generation == new.generation and old.to_catalog_item() == new.to_catalog_item()
