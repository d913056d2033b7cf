"""Reads a table of products as `upsert_item` events."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import polars as pl

from streamer.errors import InvalidInput
from streamer.ingest.files.cell_parsers import parse_columns, parse_count_cell
from streamer.ingest.files.column_names import format_names, normalize_name
from streamer.ingest.files.errors import prefix_errors
from streamer.ingest.files.event_buffer import FileEvents
from streamer.ingest.files.format_detection import ReaderFactory
from streamer.ingest.files.formats.event_file import EventFile
from streamer.ingest.files.input_file import BLOCK_BYTES, open_input_file
from streamer.ingest.files.layouts.header import Header, find_header, number_rows
from streamer.model.events import Event
from streamer.model.text import escape_unprintable
from streamer.settings.file_settings import FileSettings

# By field, groups of normalized column names. The first group that matches a column is used.
_COLUMN_NAMES = {
    "item": ("item", "sku itemid itemcode productid productcode stockcode", "id code"),
    "label": ("label", "name title productname itemname", "product", "description"),
    "category": ("category", "categoryname productcategory producttype", "department"),
    "available": ("available", "availability instock isavailable", "stock inventory"),
}
_AVAILABILITY_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "available", "instock"), True),
    **dict.fromkeys(("false", "f", "no", "n", "unavailable", "outofstock", "soldout"), False),
}
_OPTION = "--catalog-column"


def read_catalog(
    path: str,
    settings: FileSettings,
    column_by_field: Mapping[str, str],
    report: Callable[[str], None],
) -> FileEvents:
    """Return one event per row, all validated. A blank cell omits its field.

    `column_by_field` overrides the detection of columns, and its value `none` omits a field.
    Columns named as `settings.item` and `settings.label` are preferred to other detected ones.
    """
    if unknown_fields := column_by_field.keys() - _COLUMN_NAMES.keys():
        raise InvalidInput(
            f"{_OPTION} has the unknown field {min(unknown_fields)!r}; "
            f"expected one of {', '.join(_COLUMN_NAMES)}"
        )
    events = FileEvents()
    with ExitStack() as stack:
        opener = ReaderFactory(open_input_file(path, settings.encoding, BLOCK_BYTES, stack))
        with prefix_errors(name := opener.file.name):
            table = opener.open_source(settings)
            if isinstance(table, EventFile):
                raise InvalidInput("contains events, not a table: send it without --catalog")
            if table is None or not number_rows(table, settings):
                report(escape_unprintable(f"{name}: empty"))
                return events
            header = find_header(table, settings, _list_candidate_names(settings, column_by_field))
            indexes = _choose_columns(header, settings, column_by_field)
            if nested := [header.names[i] for i in indexes.values() if i in table.list_columns]:
                raise InvalidInput(f"column {nested[0]!r} contains lists; expected text")
            columns = sorted(set(indexes.values()))
            for block in table.read_columns(columns, len(header.names), header.skip_rows):
                events.add_events(list(_convert_rows(block, header, indexes)))
    roles = ", ".join(f"{field} {header.names[index]}" for field, index in indexes.items())
    report(escape_unprintable(f"{name}: {table.format_name}, catalog with {roles}"))
    return events


def _list_candidate_names(settings: FileSettings, column_by_field: Mapping[str, str]) -> list[str]:
    names = [name for groups in _COLUMN_NAMES.values() for name in " ".join(groups).split()]
    return [*names, *column_by_field.values(), *filter(None, (settings.item, settings.label))]


def _choose_columns(
    header: Header, settings: FileSettings, column_by_field: Mapping[str, str]
) -> dict[str, int]:
    """Return the index of each field's column. Raise InvalidInput if one is ambiguous."""
    indexes = {
        field: header.find_column(name)
        for field, name in column_by_field.items()
        if name.lower() != "none"
    }
    keys = list(map(normalize_name, header.names))
    for field, groups in _COLUMN_NAMES.items():
        setting_name = {"item": settings.item, "label": settings.label}.get(field)
        for group in (
            () if field in column_by_field else (normalize_name(setting_name or ""), *groups)
        ):
            matches = [i for i, key in enumerate(keys) if key in group.split()]
            matches = [index for index in matches if index not in indexes.values()]
            if len(matches) > 1:
                names = format_names([header.names[index] for index in matches])
                raise InvalidInput(f"{field} may be any of {names}: add {_OPTION} {field}=COLUMN")
            if matches:
                indexes[field] = matches[0]
                break
    if "item" not in indexes:
        raise InvalidInput(f"has no column of items: add {_OPTION} item=COLUMN. {header}")
    if len(indexes) == 1 < len(header.names) and not column_by_field.keys() - {"item"}:
        raise InvalidInput(
            f"has no column for label, category or available: add {_OPTION} FIELD=COLUMN. {header}"
        )
    return {field: indexes[field] for field in _COLUMN_NAMES if field in indexes}


def _convert_rows(
    block: pl.DataFrame, header: Header, indexes: Mapping[str, int]
) -> Iterator[Event]:
    columns = {
        field: parse_columns(block, {str(i): header.names[i]}, _parse_availability, pl.Boolean())
        if field == "available"
        else block[str(i)].str.strip_chars().replace("", None)
        for field, i in indexes.items()
    }
    for row_number, *values in zip(block["row"], *columns.values(), strict=True):
        fields: dict[str, Any] = {
            field: value for field, value in zip(columns, values, strict=True) if value is not None
        }
        if "item" in fields:
            yield Event(op="upsert_item", **fields)
        elif fields:
            raise InvalidInput(
                f"row {row_number}, column {header.names[indexes['item']]}: is blank"
            )


def _parse_availability(text: str) -> bool | None:
    """Parse a boolean, or a stock level, which is available above 0."""
    if not text:
        return None
    if (is_available := _AVAILABILITY_WORDS.get(normalize_name(text))) is not None:
        return is_available
    try:
        return (parse_count_cell(text) or 0) > 0
    except ValueError:
        raise ValueError("is not true/false, yes/no or a stock level") from None
