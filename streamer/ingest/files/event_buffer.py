"""Buffers the events of input files in a compact form until they are read in batches."""

from collections.abc import Iterator, Sequence
from itertools import batched, chain, pairwise
from typing import Any

import msgspec
import numpy as np
import polars as pl

from streamer.ingest.files.basket_grouping import GroupedBaskets
from streamer.ingest.files.time_parsing import untag_time
from streamer.model.events import Event, Item
from streamer.model.tags import NO_TAG_FIELDS, TagFields

_CHUNK_BASKETS = 10_000


class FileEvents:
    """Validated events, in the order in which they must be applied."""

    def __init__(self, tag_fields: TagFields = NO_TAG_FIELDS) -> None:
        self.tag_fields = tag_fields
        self._parts: list[bytes | tuple[GroupedBaskets, Sequence[Item]]] = []
        self._event_count = 0
        self.lacks_time_column = False
        """Whether baskets were added without a time column."""

    def __len__(self) -> int:
        return self._event_count

    def add_events(self, events: list[Event]) -> None:
        self._parts.append(msgspec.msgpack.encode(events))
        self._event_count += len(events)

    def add_baskets(self, baskets: GroupedBaskets, items: Sequence[Item]) -> None:
        """Add a delete per refunded order, then an insert per basket by time, null times last.

        Deletes come first so that a full count window evicts nothing to keep a refunded order.
        """
        self.add_events([Event(order_id, op="delete") for order_id in baskets.refunded_ids])
        if "time" in baskets.metadata:
            rows = baskets.metadata.with_row_index()
            rows = rows.sort("time", nulls_last=True, maintain_order=True)
            baskets = baskets.select_rows(rows["index"].to_numpy().astype(np.int64))
        elif len(baskets):
            self.lacks_time_column = True
        self._parts.append((baskets, items))
        self._event_count += len(baskets)

    def iterate_batches(self, batch_size: int) -> Iterator[Sequence[Event]]:
        return batched(self.iterate_events(), batch_size, strict=False)

    def iterate_events(self) -> Iterator[Event]:
        return chain.from_iterable(self._iterate_chunks())

    def _iterate_chunks(self) -> Iterator[list[Event]]:
        event_type: Any = self.tag_fields.extend_event_type(Event)
        for part in self._parts:
            if isinstance(part, bytes):
                yield msgspec.msgpack.decode(part, type=list[event_type])
            else:
                yield from _generate_inserts(*part, self.tag_fields)


def _generate_inserts(
    baskets: GroupedBaskets, items: Sequence[Item], tag_fields: TagFields
) -> Iterator[list[Event]]:
    event_type = tag_fields.extend_event_type(Event)
    item_by_code = np.array(items, dtype=object)
    for start in range(0, len(baskets), _CHUNK_BASKETS):
        metadata = baskets.metadata[start : start + _CHUNK_BASKETS]
        if "prefix" in metadata:
            generated_id = pl.format("{}:{}", "prefix", "row")
            metadata = metadata.with_columns(id=pl.coalesce("^id$", generated_id))
        offsets = baskets.offsets[start : start + _CHUNK_BASKETS + 1]
        flat_items = item_by_code[baskets.codes[offsets[0] : offsets[-1]]].tolist()
        item_lists = [flat_items[i:j] for i, j in pairwise((offsets - offsets[0]).tolist())]
        events = list(map(event_type, metadata["id"].to_list(), item_lists, strict=True))
        if "time" in metadata:
            for event, tagged_time in zip(events, metadata["time"].to_list(), strict=True):
                event.time = untag_time(tagged_time)
        for tag, attribute in zip(tag_fields._fields, tag_fields.attributes, strict=True):
            for event, value in zip(events, metadata.get_column(tag, default=()), strict=False):
                setattr(event, attribute, value)
        yield events
