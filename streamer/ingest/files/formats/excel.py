"""Selects a workbook's sheet, and reads its cells as text."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from streamer.errors import InvalidInput
from streamer.ingest.files.column_names import format_names, get_requested_columns, normalize_name
from streamer.ingest.files.errors import AmbiguousInput, Hint
from streamer.ingest.files.formats.table import FrameTable, Table, count_nonblank
from streamer.ingest.files.input_file import InputFile
from streamer.settings.file_settings import FileSettings


class Workbook:
    """Loads each sheet at most once."""

    def __init__(self, file: InputFile) -> None:
        import fastexcel

        self._block_bytes = file.block_bytes
        self._sheets: dict[str, Table | None] = {}
        with _convert_errors():
            self._reader = fastexcel.read_excel(file.read_bytes())

    def select_sheet(self, settings: FileSettings) -> Table | None:
        """Return `settings.sheet`, or the only sheet with the requested columns; None if empty."""
        all_names, key = self._reader.sheet_names, settings.sheet and normalize_name(settings.sheet)
        names = [name for name in all_names if key in (None, normalize_name(name))]
        if not names:
            raise InvalidInput(f"no sheet {settings.sheet!r} among {format_names(all_names)}")
        sheets = {name: sheet for name in names if (sheet := self._load_sheet(name))}
        if len(sheets) <= 1:
            return next(iter(sheets.values()), None)
        requested_names = set(map(normalize_name, get_requested_columns(settings)))
        matches = [sheet for sheet in sheets.values() if _has_columns(sheet, requested_names)]
        if len(matches) != 1:
            reason = t"{Hint(sheet=None)} must select one of {format_names([*sheets])}"
            raise AmbiguousInput(reason, [Hint(sheet=name) for name in sheets])
        return matches[0]

    def _load_sheet(self, name: str) -> Table | None:
        if name not in self._sheets:
            with _convert_errors():
                sheet = self._reader.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
                frame = pl.DataFrame(sheet) if sheet.width else None
            self._sheets[name] = (
                None
                if frame is None
                else FrameTable(frame.lazy(), f"sheet {name}", self._block_bytes, has_schema=False)
            )
        return self._sheets[name]


def _has_columns(sheet: Table, names: set[str]) -> bool:
    """Ignores rows with a single cell, so that a sheet of notes does not match."""
    rows = (row for row in sheet.sample if count_nonblank(row) > 1)
    return any(names <= set(map(normalize_name, row)) for row in rows)


@contextmanager
def _convert_errors() -> Iterator[None]:
    import fastexcel

    try:
        yield
    except fastexcel.FastExcelError as error:
        raise InvalidInput(f"is not a workbook: {str(error).splitlines()[0]}") from None
