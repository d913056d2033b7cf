"""Parses columns of text cells, and quantities.

A column has few distinct values relative to its length, so each distinct value is parsed once.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import polars as pl

from streamer.ingest.files.errors import FileInputError, Hint

_DECIMAL_HINTS = [Hint(decimal="point"), Hint(decimal="comma")]
NEGATIVE_NUMBER = r"^\s*[-−(][\s0.,]*[1-9]|[1-9][\d.,]*-\s*$"


def make_categorical_dtype() -> pl.Categorical:
    """Return a dtype with its own empty category set, which is freed with its last column."""
    return pl.Categorical(pl.Categories.random())


def parse_columns(
    block: pl.DataFrame, names: Mapping[str, str], parse: Callable[[str], Any], dtype: pl.DataType
) -> pl.Series:
    """Concatenate columns of `block` and apply `parse` to each cell.

    `names` maps the columns to their header names. A ValueError from `parse` is re-raised with the
    row, column and text of the first invalid cell as its prefix.
    """
    categorical = make_categorical_dtype()
    texts = pl.concat(map(block.get_column, names)).to_frame().lazy()
    cells = texts.select(pl.first().fill_null("").cast(categorical)).collect().to_series()
    values, errors = [], {}
    for text in categorical.categories.to_series():
        try:
            values.append(parse(text.strip()))
        except ValueError as error:
            errors[text] = error
    if errors:
        cell_index = int(np.argmax(cells.cast(pl.String).is_in(list(errors)).to_numpy()))
        column_index, row_index = divmod(cell_index, len(block))
        location = f"row {block['row'][row_index]}, column {list(names.values())[column_index]}"
        raise FileInputError(t"{location}: {cells[cell_index][:60]!r} {errors[cells[cell_index]]}")
    return pl.Series(cells.name, values, dtype).gather(cells.to_physical())


def parse_quantity(text: str, decimal: str | None, delimiter: str | None) -> float | None:
    """Parse a number in locale or accounting notation, such as `1 200,5`, `(3)` or `3-`."""
    if not text:
        return None
    text = re.sub(r"[\s']", "", unicodedata.normalize("NFKC", text)).replace("−", "-")
    text = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", text)
    if decimal is None:
        ambiguous_separator = "[.,]" if delimiter == ";" else ","
        if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}{ambiguous_separator}\d{{3}}", text):
            raise FileInputError(t"has an ambiguous decimal separator: add {_DECIMAL_HINTS}")
        decimal = "comma" if re.fullmatch(r"[^,]*,\d*|[^,]*\.\d{3}\.\d{3}", text) else "point"
    point, thousands = ",." if decimal == "comma" else ".,"
    try:
        number = float(re.sub(rf"\{thousands}(?=\d{{3}}(?!\d))", "", text).replace(point, "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError("is not a number")
    return number


def parse_count_cell(text: str) -> float | None:
    """Parse a count, where a comma is the decimal separator unless `text` has a point.

    Presence and availability depend on the sign, which is the same for both readings of `1,200`.
    """
    return parse_quantity(text, "point" if "." in text else "comma", None)
