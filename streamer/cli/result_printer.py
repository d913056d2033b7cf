"""Formats rules and itemsets as a table, CSV or JSON Lines, with item names escaped."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import msgspec
import polars as pl

from streamer.cli.formatting import format_json_lines
from streamer.model.format_v1 import Rule
from streamer.model.item_columns import ItemFormatter, format_csv

type Page = tuple[Sequence[Any], Mapping[str, Any]]
"""Records, and extra numeric columns by name with one value per record."""


@dataclass(frozen=True)
class RecordSchema:
    """A record type's item-list fields, and its numeric fields in CSV and in a table."""

    item_fields: tuple[str, ...]
    csv_fields: tuple[str, ...]
    table_fields: tuple[str, ...]
    items_header: str


RULE_SCHEMA = RecordSchema(
    ("antecedent", "consequent"),
    Rule.__struct_fields__[3:],
    ("count", "support", "confidence", "lift"),
    "rule",
)
ITEMSET_SCHEMA = RecordSchema(("items",), ("count", "support"), ("count", "support"), "items")


class ResultPrinter:
    """Encodes pages of records that share one `schema`."""

    def __init__(
        self,
        schema: RecordSchema,
        formatter: ItemFormatter,
        min_count: int,
        group: str | None = None,
    ) -> None:
        """With `group`, CSV and JSON Lines have it as a column."""
        self._group = group
        self._schema, self._formatter, self._min_count = schema, formatter, min_count

    def render_pages(
        self, format: str, pages: Iterable[Page], *, has_header: bool = True
    ) -> Iterator[bytes]:
        """Encode each page. The header requires at least one page, which may be empty."""
        encode = {"table": self._to_table, "csv": self._to_csv, "jsonl": self._to_jsonl}[format]
        return (encode(page, is_first=has_header and not index) for index, page in enumerate(pages))

    def _to_jsonl(self, page: Page, is_first: bool) -> bytes:
        records, extra_columns = page
        if not self._formatter.labels and not extra_columns and not self._group:
            return format_json_lines(records)
        rows = list(map(msgspec.structs.asdict, records))
        for name, column in extra_columns.items():
            for row, value in zip(rows, column.tolist(), strict=True):
                row[name] = value
        for row in rows:
            for field in self._schema.item_fields:
                row[field] = list(map(self._formatter.get_label, row[field]))
        if self._group:
            rows = [{"group": self._group} | row for row in rows]
        return format_json_lines(rows)

    def _to_csv(self, page: Page, is_first: bool) -> bytes:
        records, extra_columns = page
        id_fields = ("id",) if self._schema is RULE_SCHEMA else ()
        columns = self._format_item_columns(records)
        columns |= _get_columns(records, self._schema.csv_fields) | dict(extra_columns)
        frame = pl.DataFrame(columns | _get_columns(records, id_fields))
        frame = frame.with_columns(min_count=pl.lit(self._min_count))
        if self._group:
            frame = frame.select(pl.lit(self._group).alias("group"), pl.all())
        frame = frame.clear() if not records else frame
        return format_csv(frame, self._schema.item_fields, include_header=is_first)

    def _to_table(self, page: Page, is_first: bool) -> bytes:
        records, extra_columns = page
        if not records:
            return b""
        columns = _get_columns(records, self._schema.table_fields)
        columns |= {name: column.tolist() for name, column in extra_columns.items()}
        widths = {name: max(len(name), 9) for name in columns}
        specs = {"count": ",", "lift": ".2f", "confidence": ".3f", "support": ".5f"}
        template = "".join(f"{{:>{widths[name]}{specs.get(name, '.3g')}}}  " for name in columns)
        template += " → ".join(["{}"] * len(self._schema.item_fields)) + "\n"
        item_columns = (column.to_list() for column in self._format_item_columns(records).values())
        header = "".join(f"{name:>{widths[name]}}  " for name in columns)
        rows = map(template.format, *columns.values(), *item_columns, strict=True)
        return (f"{header}{self._schema.items_header}\n" * is_first + "".join(rows)).encode()

    def _format_item_columns(self, records: Sequence[Any]) -> dict[str, Any]:
        format_item = self._formatter.format_item
        return {
            field: pl.Series(
                [", ".join(map(format_item, items)) for items in map(attrgetter(field), records)],
                dtype=pl.String,
            )
            for field in self._schema.item_fields
        }


def _get_columns(records: Sequence[Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: list(map(attrgetter(name), records)) for name in names}


def _format_budgeted_count(count: int | None) -> str:
    return "over budget" if count is None else f"{count:,}"


def format_threshold_previews(format: str, rows: Sequence[Any]) -> bytes:
    """Format the counts at each threshold. A count is None where it exceeds its budget."""
    if format == "jsonl":
        return format_json_lines(rows)
    names = ("min_support", "min_count", "itemsets", "rules")
    if format == "csv":
        return pl.DataFrame(_get_columns(rows, names)).write_csv().encode()
    cells = [
        [f"{float(support):g}", *map(_format_budgeted_count, counts)]
        for support, *counts in map(attrgetter(*names), rows)
    ]
    lines = ("".join(f"{cell:>13}" for cell in row) + "\n" for row in (names, *cells))
    return "".join(lines).encode()
