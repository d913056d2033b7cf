"""Chooses the layout of a table from the settings, or from the evidence in its sample."""

import copy
from string.templatelib import Template

from streamer.errors import InvalidInput
from streamer.ingest.files.column_names import get_named_columns, get_requested_columns
from streamer.ingest.files.errors import AmbiguousInput, FileInputError, Hint
from streamer.ingest.files.formats.table import SAMPLE_ROWS, Table
from streamer.ingest.files.layouts.base import Layout
from streamer.ingest.files.layouts.basket_evidence import RowSample
from streamer.ingest.files.layouts.basket_rows import (
    AttributeLayout,
    BasketRowLayout,
    ListColumnLayout,
)
from streamer.ingest.files.layouts.candidates import list_candidates
from streamer.ingest.files.layouts.header import Header, find_header, number_rows
from streamer.ingest.files.layouts.line_roles import rank_line_roles
from streamer.ingest.files.layouts.onehot import OneHotLayout
from streamer.ingest.files.layouts.order_lines import OrderLineLayout
from streamer.settings.file_settings import FileSettings

_REQUIRED_LINE_SETTINGS = t"{Hint(basket=None)} and {Hint(item=None)}"
_NAMED_COLUMNS = t"the table has named columns, so its layout must be specified"
_OPTIONAL_LINE_SETTINGS = t"{Hint(quantity=None)} and {Hint(label=None)}"


def choose_layout(table: Table, settings: FileSettings) -> Layout | None:
    """Return the layout of `table`, or None if it is empty. Raise AmbiguousInput if in doubt."""
    if mark := settings.missing:
        table = copy.copy(table)
        table.sample = [["" if cell == mark else cell for cell in row] for row in table.sample]
    if table.default_layout == "baskets" and not get_requested_columns(settings):
        return BasketRowLayout(table, Header([], settings.skip_rows or 0, []), settings)
    if not number_rows(table, settings):
        if table.delimiter and len(table.sample) >= SAMPLE_ROWS:
            raise InvalidInput(f"the first {SAMPLE_ROWS:,} rows are empty")
        if any(map(any, table.sample)):
            raise FileInputError(t"has no row after {Hint(skip_rows=str(settings.skip_rows))}")
        return None
    layout = _create_layout(table, settings)
    if settings.present and not isinstance(layout, OneHotLayout):
        raise FileInputError(t"{Hint(present=None)} requires {Hint(layout='onehot')}")
    layout.validate_sample()
    return layout


def _create_layout(table: Table, settings: FileSettings) -> Layout:
    name = table.default_layout if settings.layout == "auto" else settings.layout
    has_line_settings = get_named_columns(settings.quantity) or settings.label
    if name == "events":
        raise FileInputError(t"{Hint(layout=name)} requires JSON or MessagePack")
    if settings.item:
        return _create_item_layout(table, settings)
    if name == "lines" or has_line_settings:
        raise _make_layout_error(
            t"order lines require both {_REQUIRED_LINE_SETTINGS}", table, settings
        )
    if name == "onehot" or (name == "auto" and settings.present):
        return OneHotLayout.from_table(table, settings)
    if name == "attributes":
        return AttributeLayout(table, _find_named_header(table, settings), settings)
    if name == "auto" and (onehot := OneHotLayout.from_table(table, settings)).is_evident():
        return onehot
    if len(table.list_columns) == 1 and not _is_list_ignored(table, settings):
        header = Header.from_row(table, 1)
        if name == "baskets" or not _may_be_order_lines(table, header):
            return ListColumnLayout(table, header, settings)
    return _create_basket_layout(table, settings)


def _is_list_ignored(table: Table, settings: FileSettings) -> bool:
    ignored = map(Header.from_row(table, 1).find_column, get_named_columns(settings.ignore_columns))
    return table.list_columns[0] in ignored


def _may_be_order_lines(table: Table, header: Header) -> bool:
    """Return whether the scalar columns may be order lines, beside a list such as tags."""
    scalars = [column for column in header.columns if column.index not in table.list_columns]
    roles = rank_line_roles(header, scalars)[:1]
    return any(len(header.sample) < 2 or (role.is_likely and role.key.is_grouped) for role in roles)


def _create_item_layout(table: Table, settings: FileSettings) -> Layout:
    """Choose between a list column and order lines, the two layouts with an `item` column."""
    header = _find_named_header(table, settings)
    column = header.columns[header.find_column(str(settings.item))]
    has_literals = settings.layout != "lines" and column.has_list_literals
    if settings.split or has_literals or column.index in table.list_columns:
        if get_named_columns(settings.quantity) or settings.label:
            raise FileInputError(t"{_OPTIONAL_LINE_SETTINGS} require one item per row")
        return ListColumnLayout(table, header, settings)
    if settings.layout not in ("auto", "lines"):
        raise FileInputError(t"{Hint(item=None)} conflicts with {Hint(layout=settings.layout)}")
    if not get_named_columns(settings.basket):
        raise _make_layout_error(
            t"order lines require both {_REQUIRED_LINE_SETTINGS}", table, settings
        )
    return OrderLineLayout(table, header, settings)


def _create_basket_layout(table: Table, settings: FileSettings) -> Layout:
    """Return one basket per row if `layout` says so or the sample is evidence for it."""
    header = Header.from_row(table, number_rows(table, settings)[0][0])
    is_numbered = header.is_numbered and (table.has_schema or not header.is_numbered_like_its_items)
    has_names = table.has_schema or settings.header or (is_numbered and settings.header is None)
    if get_requested_columns(settings):
        header, has_names = _find_named_header(table, settings), settings.header is not False
    elif not has_names:
        header = Header.from_positions(table, settings)
    layout = BasketRowLayout(table, header, settings)
    if settings.layout == "baskets":
        return layout
    may_have_header = not has_names and settings.header is None and settings.skip_rows != 0
    doubt = layout.get_item_sample().find_doubt(may_have_header=may_have_header)
    if (has_names and not is_numbered) or (
        doubt and may_have_header and _find_named_header(table, settings).names_a_typed_column
    ):
        raise _make_layout_error(_NAMED_COLUMNS, table, settings)
    if doubt:
        raise _make_layout_error(t"ambiguous layout: {doubt}", table, settings)
    return layout


def _find_named_header(table: Table, settings: FileSettings) -> Header:
    return find_header(table, settings, get_requested_columns(settings))


def _make_layout_error(reason: Template, table: Table, settings: FileSettings) -> AmbiguousInput:
    header = _find_named_header(table, settings)
    is_table = RowSample(header.sample).is_rectangular and not header.resembles_data
    is_named = table.has_schema or header.names_a_typed_column or is_table
    columns = f". {header}" if is_named and settings.header is not False else ""
    return AmbiguousInput(t"{reason}{columns}", list_candidates(table, header, settings))
