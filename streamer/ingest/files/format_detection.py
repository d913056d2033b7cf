"""Detects a file's format, and opens it as events or as a table in some layout."""

import re

import polars as pl

from streamer.ingest.files.column_names import get_requested_columns, normalize_name
from streamer.ingest.files.formats.arff import ArffTable, is_arff
from streamer.ingest.files.formats.delimited import TextTable
from streamer.ingest.files.formats.event_file import EventFile, is_event
from streamer.ingest.files.formats.excel import Workbook
from streamer.ingest.files.formats.json_table import JsonLines, JsonTable
from streamer.ingest.files.formats.table import FrameTable, Table
from streamer.ingest.files.input_file import InputFile
from streamer.ingest.files.layouts.base import Layout
from streamer.ingest.files.layouts.layout_choice import choose_layout
from streamer.model.messages import is_msgpack
from streamer.settings.file_settings import FileSettings

_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*(["\[{\]]|\d+\s*[,\]]))')
_MSGPACK_EVENT_FIELD = re.compile(rb"\xa2(id|op)|\xa5items|\xaaattributes|^\x90*$")
_MSGPACK_SAMPLE_BYTES = 65_536
_WORKBOOK_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class ReaderFactory:
    """Opens one file under any settings. A workbook is loaded once, as advice tries many."""

    def __init__(self, file: InputFile) -> None:
        self.file = file
        self._workbooks: dict[InputFile, Workbook] = {}

    def create_reader(self, settings: FileSettings) -> Layout | EventFile | None:
        """Return the reader for the file, detected from its content, or None if it is empty."""
        source = self.open_source(settings)
        return choose_layout(source, settings) if isinstance(source, Table) else source

    def open_source(self, settings: FileSettings) -> Table | EventFile | None:
        file = self.file.select_member(settings.member)
        first_bytes = file.read_bytes(8)
        if first_bytes.startswith(b"PAR1"):
            source = file.read_bytes() if file.is_compressed else file.path.resolve()
            return FrameTable(pl.scan_parquet(source, glob=False), "Parquet", file.block_bytes)
        if first_bytes.startswith(_WORKBOOK_MAGICS):
            if file not in self._workbooks:
                self._workbooks[file] = Workbook(file)
            return self._workbooks[file].select_sheet(settings)
        if is_msgpack(first_bytes) and (settings.layout == "events" or _has_event_field(file)):
            return EventFile(file, None)
        if not (text := "".join(file.read_first_lines(50))):
            return None
        if settings.layout == "events" or _is_json(file, text):
            lines = JsonLines(file)
            if not lines.sample:
                return None
            return EventFile(file, lines) if _is_event_file(lines, settings) else JsonTable(lines)
        if is_arff(file):
            return ArffTable(file)
        return TextTable(file, settings.delimiter, settings.skip_rows or 0)


def _has_event_field(file: InputFile) -> bool:
    """Text in Shift JIS or GBK can start like MessagePack, but has no encoded field name."""
    return bool(_MSGPACK_EVENT_FIELD.search(file.read_bytes(_MSGPACK_SAMPLE_BYTES)))


def _is_event_file(lines: JsonLines, settings: FileSettings) -> bool:
    """With `layout="auto"`, objects with all requested columns are rows, even with event keys."""
    if settings.layout != "auto":
        return settings.layout == "events"
    settings = settings.with_changes({"group_by": None, "owner_field": None})  # Events have these.
    requested, row = set(map(normalize_name, get_requested_columns(settings))), lines.sample[0]
    is_table = requested and isinstance(row, dict) and requested <= set(map(normalize_name, row))
    return not is_table and any(map(is_event, lines.sample))


def _is_json(file: InputFile, first_lines: str) -> bool:
    return file.suffix in (".json", ".jsonl", ".ndjson") or bool(_JSON_START.match(first_lines))
