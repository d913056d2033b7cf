"""Renders results as short tables for terminals and notebooks."""

import html
from abc import ABC, abstractmethod
from collections.abc import Sequence
from operator import call
from typing import Any

from streamer.model.text import escape_unprintable

MAX_DISPLAY_ROWS = 10


class Tabular(ABC):
    @abstractmethod
    def _get_display_table(self) -> tuple[str, Sequence[str], Sequence[Sequence[object]]]:
        """Return a caption, the column names and the first rows."""

    def __repr__(self) -> str:
        caption, columns, rows = self._get_display_table()
        cells = [list(columns), *([_format_cell(value) for value in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        first_row = rows[0] if rows else ()
        aligners = [str.ljust if isinstance(value, tuple) else str.rjust for value in first_row]
        padded = (map(call, aligners, row, widths, strict=True) for row in (cells if rows else []))
        return "\n".join([caption, *map("  ".join, padded)])

    def _repr_html_(self) -> str:
        caption, columns, rows = self._get_display_table()
        header = "".join(f"<th>{name}</th>" for name in columns)
        cells = ([html.escape(_format_cell(value)) for value in row] for row in rows)
        body = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in cells)
        return f"<table><caption>{html.escape(caption)}</caption><tr>{header}</tr>{body}</table>"


def format_caption(row_count: int, noun: str, order: str) -> str:
    caption = f"{row_count:,} {noun}{'s' * (row_count != 1)}"
    return caption + f"; the first {MAX_DISPLAY_ROWS} {order}" * (row_count > MAX_DISPLAY_ROWS)


def _format_cell(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(escape_unprintable, value))
    return f"{value:.4g}" if isinstance(value, float) else f"{value:,}"


class SequenceEquality:
    """Mixin that compares equal to any sequence with equal elements in the same order."""

    def __eq__(self: Any, other: object) -> bool:
        if not isinstance(other, Sequence):
            return NotImplemented
        return len(self) == len(other) and list(self) == list(other)

    __hash__ = None  # type: ignore[assignment]
