"""Reads JSON Lines or one JSON array as a table, with a row per object or per array of items."""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import msgspec
import polars as pl

from streamer.errors import InvalidInput
from streamer.ingest.files.formats.table import SAMPLE_ROWS, Table
from streamer.ingest.files.input_file import InputFile

_DECODER = msgspec.json.Decoder()


class JsonLines:
    """A JSON file as one value per line. Multi-line documents are converted in memory."""

    def __init__(self, file: InputFile) -> None:
        self.file = file
        self._converted: str | None = None
        lines = [line for line in file.read_first_lines(SAMPLE_ROWS) if line.strip()]
        first_values = _try_decode_line(lines[0]) if lines else [{}]
        if not first_values or (len(lines) == 1 and _is_row_array(first_values[0])):
            self._converted = _convert_to_lines("".join(file.read_blocks(file.block_bytes)))
            lines = self._converted.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS]
        self.sample = list(chain.from_iterable(map(_try_decode_line, lines)))

    def read_blocks(self, block_bytes: int | None = None) -> Iterator[tuple[int, str]]:
        """Yield (first line number, text) for each block of lines."""
        block_bytes, first_line = block_bytes or self.file.block_bytes, 1
        blocks = self.file.read_blocks(block_bytes)
        if self._converted is not None:
            stream = io.StringIO(self._converted)
            blocks = iter(lambda: stream.read(block_bytes) + stream.readline(), "")
        for block in blocks:
            yield first_line, block
            first_line += block.count("\n")


def _try_decode_line(line: str) -> list[Any]:
    try:
        return _DECODER.decode_lines(line)
    except msgspec.DecodeError, RecursionError:
        return []


def _is_row_array(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(row, list | dict) for row in value)


def _convert_to_lines(document: str) -> str:
    """Return one line per top-level value, or per element if `document` is a single array."""
    try:
        values = msgspec.json.Decoder(msgspec.Raw).decode_lines(document)
        if len(values) == 1 and document.lstrip().startswith("["):
            values = msgspec.json.decode(document, type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        # msgspec exposes the byte offset only in its message.
        offset = re.search(r" \(byte (\d+)\)", str(error))
        line_number = 1 + document.encode().count(b"\n", 0, int(offset[1]) if offset else None)
        raise InvalidInput(f"line {line_number}: {str(error).split(' (byte')[0]}") from None
    return b"\n".join(bytes(value).translate(None, b"\n\t") for value in values).decode()


class JsonTable(Table):
    format_name = "JSON"
    has_schema = True

    def __init__(self, lines: JsonLines) -> None:
        self._lines, self.block_bytes = lines, lines.file.block_bytes
        self._has_array_rows = isinstance(lines.sample[0], list)
        rows = [{"items": row} for row in lines.sample] if self._has_array_rows else lines.sample
        rows = [row for row in rows if isinstance(row, dict)]
        names = dict.fromkeys(chain.from_iterable(rows))
        if any(len(row) < len(names) for row in rows):  # Sparse rows: later ones may add keys.
            for block in lines.read_blocks():
                objects = _decode_lines(*block, dict[str, msgspec.Raw])
                names |= dict.fromkeys(chain.from_iterable(objects))
        self._names = list(names)
        self.sample = [self._names, *([_format_cell(row.get(n)) for n in names] for row in rows)]
        self.list_columns = [
            i for i, name in enumerate(names) if any(type(row.get(name)) is list for row in rows)
        ]

    def read_columns(
        self, indexes: Sequence[int], column_count: int, skip_rows: int
    ) -> Iterator[pl.DataFrame]:
        dtypes = [pl.List(pl.String) if i in self.list_columns else pl.String() for i in indexes]
        schema = pl.Struct(dict(zip((self._names[i] for i in indexes), dtypes, strict=True)))
        line = pl.format('{{"items":{}}}', "line") if self._has_array_rows else pl.col("line")
        fields = [pl.col("line").struct[i].alias(str(index)) for i, index in enumerate(indexes)]
        for first_line, block in self._lines.read_blocks(self.block_bytes):
            self._validate_block(first_line, block, indexes)
            rows = pl.scan_lines(block.encode(), row_index_name="row", row_index_offset=first_line)
            rows = rows.filter(pl.col("line").str.strip_chars() != "")
            yield (
                rows.with_columns(line=line.str.json_decode(schema))
                .select("row", *fields)
                .collect()
            )

    def _validate_block(self, first_line: int, block: str, indexes: Sequence[int]) -> None:
        """Validate with msgspec: Polars casts a mistyped value to text, and reports no line."""
        items = list[str | int | None]
        cell = str | int | float | bool | None
        fields = [
            (f"f{i}", items | None if i in self.list_columns else cell, None) for i in indexes
        ]
        rename = {f"f{i}": self._names[i] for i in indexes}
        row_type = msgspec.defstruct("Row", fields, rename=rename, gc=False)
        _decode_lines(first_line, block, items if self._has_array_rows else row_type)


def _format_cell(value: Any) -> str:
    return "" if value is None else "[…]" if isinstance(value, list | dict) else str(value).strip()


def _decode_lines(first_line: int, block: str, value_type: Any) -> list[Any]:
    """Decode each line of `block` as `value_type`. Errors number the lines from `first_line`."""
    decoder = msgspec.json.Decoder(value_type)
    try:
        return decoder.decode_lines(block)
    except msgspec.DecodeError, RecursionError:
        for line_number, line in enumerate(block.split("\n"), first_line):
            try:
                decoder.decode_lines(line)
            except (msgspec.DecodeError, RecursionError) as error:
                raise InvalidInput(f"line {line_number}: {error}") from None
        raise
