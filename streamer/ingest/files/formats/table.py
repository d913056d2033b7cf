"""The format-independent table interface from which layouts read.

Every cell is read as text, so that `007` differs from `7` and `NA` is not null. Rows are read in
blocks of bounded size, with their 1-based number in the column `row`.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamer.errors import InvalidInput

type Row = list[str]

SAMPLE_ROWS = 1000
_SAMPLE_CELLS = 50_000
_ESTIMATED_CELL_BYTES = 16


class Table(ABC):
    format_name: str

    sample: list[Row]
    """The first rows, with whitespace stripped, for layout detection."""

    has_schema = False
    """Whether the format stores column names. They are then `sample[0]`, and not a data row."""

    list_columns: Sequence[int] = ()
    """The indexes of the columns whose cells are lists."""

    flag_columns: Collection[int] = ()
    """The indexes of the columns that the format declares to have only one value."""

    index_columns: Sequence[int] = ()
    """The indexes of the columns that label the rows of a pandas frame, and are never items."""

    default_layout = "auto"
    """The layout that the format itself defines, if any."""

    block_bytes: int
    """The approximate size of a block."""

    delimiter: str | None = None

    @abstractmethod
    def read_columns(
        self, indexes: Sequence[int], column_count: int, skip_rows: int
    ) -> Iterator[pl.DataFrame]:
        """Yield blocks of the columns at `indexes`, each named `str(index)`, after `skip_rows`."""

    def read_cells(self, column_count: int, skip_rows: int) -> Iterator[pl.LazyFrame]:
        """Yield blocks with each row's cells in the list column `cells`."""
        for block in self.read_columns(range(column_count), column_count, skip_rows):
            yield block.lazy().select("row", cells=pl.concat_list(pl.exclude("row")))


class FrameTable(Table):
    """A Parquet file or a data frame; with `has_schema=False`, the cells of a worksheet."""

    def __init__(
        self, frame: pl.LazyFrame, format_name: str, block_bytes: int, *, has_schema: bool = True
    ) -> None:
        self.format_name, self.has_schema = format_name, has_schema
        self._frame, self.block_bytes, self._schema = frame, block_bytes, frame.collect_schema()
        head = frame.head(min(SAMPLE_ROWS, 50 + _SAMPLE_CELLS // (len(self._schema) + 1))).collect()
        texts = [
            pl.Series(str(i), ["[…]"] * len(head), pl.String)
            if dtype.is_nested() or dtype in (pl.Object, pl.Binary)
            else cast_to_text(pl.nth(i), dtype, name).fill_null("").str.strip_chars().alias(str(i))
            for i, (name, dtype) in enumerate(head.schema.items())
        ]
        rows = list(map(list, head.select(texts).rows()))
        self.sample = [[name.strip() for name in head.columns], *rows] if has_schema else rows
        lists = {i: t.inner for i, t in enumerate(head.dtypes) if isinstance(t, pl.List | pl.Array)}
        # A list of nested values is kept only to be rejected by name, if there is no other.
        self.list_columns = [i for i, inner in lists.items() if not inner.is_nested()] or [*lists]

    def read_columns(
        self, indexes: Sequence[int], column_count: int, skip_rows: int
    ) -> Iterator[pl.DataFrame]:
        names, dtypes = self._schema.names(), self._schema.dtypes()
        texts = [cast_to_text(pl.nth(i), dtypes[i], names[i]).alias(str(i)) for i in indexes]
        rows = self._frame.select(texts).with_row_index("row", 1).slice(skip_rows)
        rows_per_block = max(1, self.block_bytes // (_ESTIMATED_CELL_BYTES * len(texts)))
        yield from rows.collect_batches(chunk_size=rows_per_block, lazy=True)


def count_nonblank(row: Row) -> int:
    return len(row) - row.count("")


def cast_to_text(column: pl.Expr, dtype: pl.DataType, name: str) -> pl.Expr:
    """Cast a scalar column to strings, or a list column to lists of strings."""
    if isinstance(dtype, pl.Array):
        column, dtype = column.arr.to_list(), pl.List(dtype.inner)
    if isinstance(dtype, pl.List) and not dtype.inner.is_nested():
        inner = dtype.inner if isinstance(dtype.inner, pl.DataType) else dtype.inner()
        return column.list.eval(cast_to_text(pl.element(), inner, name))
    if dtype.is_nested() or dtype == pl.Object:
        raise InvalidInput(
            f"column {name!r} contains nested or mixed values; expected text or numbers"
        )
    if dtype.is_float():  # pandas stores an integer column with a missing value as floats.
        integers = column.cast(pl.Int64, strict=False)
        float_texts = column.fill_nan(None).cast(pl.String)
        return pl.when(integers == column).then(integers.cast(pl.String)).otherwise(float_texts)
    return column.dt.to_string() if dtype.is_temporal() else column.cast(pl.String)


def group_into_lists(values: pl.Series, rows: NDArray[np.int64], row_count: int) -> pl.Series:
    """Return `row_count` lists, with `values[i]` in the list at index `rows[i]`."""
    lists = pl.LazyFrame({"row": rows, "values": values}).group_by("row").agg("values")
    all_rows = pl.LazyFrame({"row": np.arange(row_count)})
    joined = all_rows.join(lists, "row", "left", maintain_order="left")
    return joined.collect()["values"].fill_null([]).alias(values.name)
