"""The published records of the tables that are keyed by item: the catalog and related items.

As in `format_v1`, a serialized name never changes, and a new field needs a default.
"""

from typing import ClassVar

from msgspec import Struct, field

from streamer.model.format_v1 import CatalogItem, Rule


class CatalogRecord(CatalogItem, frozen=True, kw_only=True):
    """An item's entry in the catalog, as of `seq`."""

    generation: str = field(name="generation")
    seq: int = field(name="seq")

    def to_catalog_item(self) -> CatalogItem:
        return CatalogItem(self.item, self.label, self.category, self.available)


class RelatedRecord(Struct, frozen=True):
    """The rules from `item` to each of its related items, best first, and exact as of `seq`."""

    item: str = field(name="item")
    generation: str = field(name="generation")
    seq: int = field(name="seq")
    related: list[Rule] = field(name="related")


class TableMessage[Record](Struct):
    """Changes to a table. A snapshot's `changed` is the whole table."""

    record_type: ClassVar[type]

    snapshot: bool = field(name="snapshot")
    changed: list[Record] = field(name="changed")
    removed: list[str] = field(name="removed")


class CatalogMessage(TableMessage[CatalogRecord]):
    record_type = CatalogRecord


class RelatedMessage(TableMessage[RelatedRecord]):
    record_type = RelatedRecord


type AnyTableMessage = CatalogMessage | RelatedMessage
TABLE_MESSAGE_TYPES: dict[str, type[AnyTableMessage]] = {
    "catalog": CatalogMessage,
    "related": RelatedMessage,
}
"""By table name, which is also the name of its server-sent event and the suffix of its topic."""
