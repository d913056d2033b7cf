"""Formats item lists as text columns, and frames as CSV that is safe in a spreadsheet."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

import polars as pl
import polars.selectors as cs

from streamer.model.events import Item
from streamer.model.text import ABSENT_PREFIX, escape_unprintable


class ItemFormatter:
    """Replaces items by their `labels`. Both methods are memoized."""

    def __init__(self, labels: Mapping[str, str]) -> None:
        self.labels = labels
        self.get_label = cache(self._find_label)
        self.format_item = cache(self._escape_label)

    def _find_label(self, item: Item) -> str:
        name = str(item)
        base_name = name.removeprefix(ABSENT_PREFIX)
        if name not in self.labels and base_name in self.labels:
            return ABSENT_PREFIX + self.labels[base_name]
        return self.labels.get(name, name)

    def _escape_label(self, item: Item) -> str:
        """Format `item` for a comma-separated list, quoted if it contains a separator."""
        name = escape_unprintable(self.get_label(item))
        is_plain = "," not in name and "→" not in name and not name.startswith('"')
        return name if is_plain else '"' + name.replace('"', '""') + '"'


def map_items(frame: pl.DataFrame, convert: Callable[[str], str]) -> pl.DataFrame:
    items = pl.concat(column.explode().drop_nulls() for column in frame.select(cs.list())).unique()
    converted = pl.Series(map(convert, items), dtype=pl.String)
    return frame.with_columns(cs.list().list.eval(pl.element().replace(items, converted)))


def join_items(frame: pl.DataFrame, formatter: ItemFormatter) -> pl.DataFrame:
    return map_items(frame, formatter.format_item).with_columns(cs.list().list.join(", "))


def format_csv(
    frame: pl.DataFrame, item_columns: Sequence[str], *, include_header: bool = True
) -> bytes:
    # A spreadsheet would evaluate a cell that starts like a formula.
    text_columns = [*item_columns, *({"group"} & set(frame.columns))]
    frame = frame.with_columns(pl.col(text_columns).str.replace(r"^[=+\-@]", "'$0"))
    return frame.write_csv(include_header=include_header, quote_style="non_numeric").encode()
