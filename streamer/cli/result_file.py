"""Writes a frame of rules or itemsets to a CSV, Parquet or xlsx file."""

import tempfile
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import polars as pl
import polars.selectors as cs

from streamer.errors import InvalidSetting, StreamerError
from streamer.model.item_columns import ItemFormatter, format_csv, join_items, map_items

_SUFFIXES = (".csv", ".parquet", ".xlsx")
_MAX_SHEET_ROWS = 1_048_575


def validate_output_path(path: Path, input_paths: Sequence[str]) -> None:
    """Raise InvalidSetting for a `path` that cannot be written, before any time is spent mining."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InvalidSetting(f"--output must end in one of {', '.join(_SUFFIXES)}, not {path.name}")
    if not path.parent.is_dir():
        raise InvalidSetting(f"--output cannot be {path}: its directory does not exist")
    if path.exists() and any(Path(name).exists() and path.samefile(name) for name in input_paths):
        raise InvalidSetting(f"--output cannot be {path}: that is an input file")


def write_frame(frame: pl.DataFrame, path: Path, formatter: ItemFormatter) -> None:
    """Replace `path` atomically. Only Parquet keeps lists; the others join the items."""
    suffix = path.suffix.lower()
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as directory:
            temporary_path = Path(directory, path.name)
            if suffix == ".parquet":
                map_items(frame, formatter.get_label).write_parquet(temporary_path)
            elif suffix == ".csv":
                item_columns = frame.select(cs.list()).columns
                temporary_path.write_bytes(format_csv(join_items(frame, formatter), item_columns))
            else:
                _write_workbook(join_items(frame, formatter), temporary_path)
            temporary_path.replace(path)
    except OSError as error:
        raise StreamerError(f"cannot write {path}: {error.strerror or error}") from None


def _write_workbook(frame: pl.DataFrame, path: Path) -> None:
    import xlsxwriter

    if len(frame) > _MAX_SHEET_ROWS:
        raise StreamerError(
            f"{len(frame):,} rows exceed the {_MAX_SHEET_ROWS:,} of a worksheet: "
            "set --limit, or write CSV or Parquet"
        )
    # A worksheet has no infinity, so such a conviction is blank.
    rows = frame.with_columns(cs.float().replace(float("inf"), None)).iter_rows()
    with path.open("wb") as file, xlsxwriter.Workbook(file, {"constant_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        # By default, text that looks like a formula or a URL would become one.
        sheet.add_write_handler(str, type(sheet).write_string)
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, len(frame), frame.width - 1)
        for index, row in enumerate(chain([frame.columns], rows)):
            sheet.write_row(index, 0, row)
