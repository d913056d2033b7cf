"""Reads pandas, Polars and Arrow tables with the same layouts as files."""

import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import tzinfo
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from streamer.errors import InvalidInput, InvalidSetting
from streamer.ingest.files.basket_builder import BasketBuilder
from streamer.ingest.files.basket_grouping import GroupedBaskets
from streamer.ingest.files.errors import FileInputError, format_message, prefix_errors
from streamer.ingest.files.event_buffer import FileEvents
from streamer.ingest.files.formats.table import FrameTable, cast_to_text
from streamer.ingest.files.input_file import BLOCK_BYTES
from streamer.ingest.files.layouts.base import Layout
from streamer.ingest.files.layouts.basket_rows import BasketRowLayout, ListColumnLayout
from streamer.ingest.files.layouts.layout_choice import choose_layout
from streamer.ingest.files.layouts.onehot import OneHotLayout, is_id_name
from streamer.ingest.files.layouts.order_lines import OrderLineLayout
from streamer.ingest.files.pandas_conversion import ConvertedFrame, convert_pandas_frame
from streamer.ingest.files.plain_order_lines import read_plain_order_lines
from streamer.ingest.files.suggestions import add_advice
from streamer.model.basket_table import BasketTable
from streamer.model.events import EventBatch, Item
from streamer.settings.fields import reject_unknown_names
from streamer.settings.file_settings import EVENT_FLAGS, FileSettings
from streamer.settings.mining_settings import IncrementalSettings


def read_frame(frame: Any, keywords: Mapping[str, Any]) -> tuple[BasketTable, Sequence[Any]]:
    """Return the baskets in `frame`, and the id of each. `keywords` are `FileSettings` fields.

    An id is the value of the basket's key or id column, a tuple of several, or its row's position.
    """
    reader = _FrameReader(frame, keywords)
    baskets, items = reader.read_baskets(None)
    if not len(baskets):
        reader.reject_empty_result()
    ids = reader.get_id_values(baskets)
    table = baskets.to_table(items)
    return table, ids.rows() if ids.width > 1 else ids.to_series()  # type: ignore[return-value]


def read_frame_events(
    frame: Any, keywords: Mapping[str, Any], settings: IncrementalSettings
) -> EventBatch:
    """Return an event per basket of `frame`, as `read_events` does for a file."""
    reject_unknown_names(keywords, EVENT_FLAGS)
    if not any(settings.tag_fields) and (batch := read_plain_order_lines(frame, keywords)):
        return batch
    columns = {}
    for name, field in zip(("group_by", "owner_field"), settings.tag_fields, strict=True):
        if keywords.get(name) and not field:
            raise InvalidSetting(f"apply takes the column {name} only if the miner has {name} set")
        columns[name] = keywords.get(name) or field
    reader = _FrameReader(frame, {**keywords, **columns})
    file_events = FileEvents(settings.tag_fields)
    baskets, items = reader.read_baskets(settings.default_zone)
    metadata, id_values = baskets.metadata, reader.get_id_values(baskets)
    has_ids = reader.has_key or bool(reader.id_columns and id_values.is_unique().all())
    has_integer_ids = has_ids and id_values.width == 1 and id_values.dtypes[0].is_numeric()
    if not reader.has_key:
        texts = [cast_to_text(pl.nth(i), dtype, "id") for i, dtype in enumerate(id_values.dtypes)]
        id_texts = id_values.select(id=pl.concat_str(texts, separator="|") if has_ids else None)
        # A random prefix, so that a later frame adds its rows instead of replacing these.
        prefix = pl.lit(reader.settings.id_prefix or secrets.token_hex(6))
        metadata = metadata.with_columns(id=id_texts["id"] if has_ids else None, prefix=prefix)
    file_events.add_baskets(replace(baskets, metadata=metadata), items)
    if not len(file_events) and not baskets.return_only_ids:
        reader.reject_empty_result()
    events = list(file_events.iterate_events())
    for event in events if has_integer_ids else ():
        event.id = _parse_integer(str(event.id))
    return EventBatch.from_events(events, tag_fields=settings.tag_fields)


class _FrameReader:
    def __init__(self, frame: Any, keywords: Mapping[str, Any]) -> None:
        changes = {k: str(v) if type(v) is int else v for k, v in keywords.items() if v is not None}
        self.settings = FileSettings().with_changes(changes)
        may_be_onehot = not self.settings.item and self.settings.layout in ("auto", "onehot")
        if hasattr(frame, "iloc"):
            self._source = convert_pandas_frame(frame, may_be_pivoted=may_be_onehot)
        else:
            rows = frame if isinstance(frame, pl.LazyFrame) else pl.DataFrame(frame).lazy()
            self._source = ConvertedFrame(rows, rows.collect_schema().names())
        self._dtypes = self._source.frame.collect_schema().dtypes()
        self._layout: Layout | None = None
        self.id_columns: Sequence[int] = range(self._source.index_count)
        is_boolean = set(self._dtypes[self._source.index_count :]) == {pl.Boolean}
        self._is_matrix = is_boolean and may_be_onehot and changes.keys() <= {"layout", "id_prefix"}

    @property
    def has_key(self) -> bool:
        return bool(self._layout and self._layout.key_columns)

    def read_baskets(self, default_zone: tzinfo | None) -> tuple[GroupedBaskets, Sequence[Item]]:
        """Return the baskets and the items by code. Times are read if there is a `default_zone`."""
        if self._is_matrix:
            return self._read_boolean_matrix()
        builder = BasketBuilder(keep_rows=True)
        with self._explain_errors():
            if layout := choose_layout(self._create_table(), self.settings):
                self._layout, layout.default_zone = layout, default_zone
                self.id_columns = layout.key_columns or self._find_id_columns(layout)
                for block in layout.read_blocks(with_times=default_zone is not None):
                    builder.add_block(block)
            baskets, texts = builder.build_baskets()
        labels: Mapping[str, Item] = builder.get_labels() or self._get_integer_items(texts)
        return baskets, [labels.get(text, text) for text in texts]

    def get_id_values(self, baskets: GroupedBaskets) -> pl.DataFrame:
        """Return `id_columns` at the first row of each basket, or else that row's position."""
        positions = baskets.metadata.get_column("row", default=pl.Series([], dtype=pl.Int64)) - 1
        if not self.id_columns:
            return positions.to_frame()
        return self._source.frame.select(pl.nth(self.id_columns).gather(positions)).collect()

    def reject_empty_result(self) -> None:
        if self._layout:
            with self._explain_errors():
                self._layout.reject_empty_result()

    def _create_table(self) -> FrameTable:
        table = FrameTable(self._source.frame, "frame", 16 * BLOCK_BYTES)
        table.index_columns = range(self._source.index_count)
        return table

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        create_layout = partial(choose_layout, self._create_table())
        try:
            with prefix_errors("data frame"), add_advice(create_layout, self.settings):
                yield
        except FileInputError as error:
            raise InvalidInput(format_message(error, as_keywords=True)) from None

    def _find_id_columns(self, layout: Layout) -> Sequence[int]:
        if isinstance(layout, ListColumnLayout):
            if "op" in layout.header.names:
                raise InvalidInput("has the column op, but a frame cannot contain events")
            ids = [index for index, name in enumerate(layout.header.names) if is_id_name(name)]
            return [index for index in ids if index != layout.item_column][:1] or self.id_columns
        return (layout.id_columns if isinstance(layout, OneHotLayout) else []) or self.id_columns

    def _read_boolean_matrix(self) -> tuple[GroupedBaskets, Sequence[Item]]:
        """Skip the conversion to text for all-boolean frames, other libraries' usual input."""
        indexes = range(self._source.index_count, len(self._dtypes))
        frame = self._source.frame.select(pl.nth(indexes).fill_null(False)).collect()
        matrix, labels = frame.to_numpy(order="c"), self._source.labels[indexes.start :]
        offsets = np.concatenate(([0], np.cumsum(np.count_nonzero(matrix, axis=1))))
        codes = (np.flatnonzero(matrix) % len(labels)).astype(np.int32)
        metadata = pl.DataFrame({"row": np.arange(1, len(frame) + 1)})
        items = [label if type(label) is int else str(label) for label in labels]
        return GroupedBaskets(offsets, codes, metadata), items

    def _get_integer_items(self, texts: Sequence[str]) -> dict[str, Item]:
        """Map the text of each item that was an integer in the frame to that integer."""
        match layout := self._layout:
            case OneHotLayout():
                return {str(label): label for label in self._source.labels if type(label) is int}
            case OrderLineLayout() | ListColumnLayout():
                dtype = self._dtypes[layout.item_column]
                dtypes = [getattr(dtype, "inner", dtype)]
            case BasketRowLayout():
                dtypes = [t for i, t in enumerate(self._dtypes) if i not in layout.non_item_columns]
            case _:
                return {}
        is_numeric = all(dtype.is_numeric() or dtype == pl.Null for dtype in dtypes)
        return {text: _parse_integer(text) for text in texts} if is_numeric else {}


def _parse_integer(text: str) -> Item:
    return int(text) if re.fullmatch(r"-?\d+", text) else text
