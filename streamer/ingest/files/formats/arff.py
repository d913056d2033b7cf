"""Reads Weka's ARFF format, dense or sparse, as a table of attributes."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import batched, islice

import polars as pl

from streamer.errors import InvalidInput
from streamer.ingest.files.formats.table import SAMPLE_ROWS, Row, Table
from streamer.ingest.files.input_file import InputFile

_ARFF_START = re.compile(r"(\s*%.*)*+\s*@relation\s", re.IGNORECASE)
_NEEDS_LEXER = re.compile(r"['\"%{]")
_MISSING = "?"
_ESTIMATED_CELL_BYTES = 4


def is_arff(file: InputFile) -> bool:
    return bool(_ARFF_START.match("".join(file.read_first_lines(SAMPLE_ROWS))))


class ArffTable(Table):
    format_name = "ARFF"
    has_schema = True
    default_layout = "attributes"

    def __init__(self, file: InputFile) -> None:
        self._file, self.block_bytes = file, file.block_bytes
        self._names: Row = []
        self._sparse_defaults: Row = []
        self.flag_columns: set[int] = set()
        self._data_line_number = self._read_declarations()
        self.sample = [self._names, *(row for _, row in islice(self._read_rows(), SAMPLE_ROWS))]

    def read_columns(
        self, indexes: Sequence[int], column_count: int, skip_rows: int
    ) -> Iterator[pl.DataFrame]:
        rows_per_block = max(1, self.block_bytes // (_ESTIMATED_CELL_BYTES * column_count))
        for block in batched(self._read_rows(), rows_per_block, strict=False):
            line_numbers, rows = zip(*block, strict=True)
            columns = list(zip(*rows, strict=True))
            yield pl.DataFrame({"row": line_numbers} | {str(i): columns[i] for i in indexes})

    def _read_lines(self) -> Iterator[tuple[int, str]]:
        """Yield (1-based number, text) for each line that is not blank or a comment."""
        blocks = self._file.read_blocks(self.block_bytes)
        lines = (line for block in blocks for line in block.removesuffix("\n").split("\n"))
        for line_number, line in enumerate(map(str.strip, lines), 1):
            if line and not line.startswith("%"):
                yield line_number, line

    def _read_declarations(self) -> int:
        """Record each `@attribute`, and return the line number of `@data`."""
        for line_number, line in self._read_lines():
            keyword, *tokens = _split_tokens(line, line_number) or [""]
            if keyword.lower() == "@data" and self._names:
                return line_number
            if keyword.lower() == "@relation":
                continue
            if keyword.lower() != "@attribute" or len(tokens) < 2 or tokens[1] == "relational":
                raise InvalidInput(f"line {line_number} is not a supported ARFF declaration")
            name, *values = tokens
            is_nominal = "{" in line.partition("%")[0] or ("{" in line and len(values) > 1)
            if is_nominal and len(values) == 1:
                self.flag_columns.add(len(self._names))
            self._names.append(name.strip())
            # A sparse row omits zeros and first values. A flag that it omits can only be absent.
            is_numeric = values[0].lower() in ("numeric", "real", "integer")
            default = "0" if is_numeric and not is_nominal else ""
            self._sparse_defaults.append(values[0] if is_nominal and len(values) > 1 else default)
        raise InvalidInput("has no @data line after its @attribute lines")

    def _read_rows(self) -> Iterator[tuple[int, Row]]:
        for line_number, line in self._read_lines():
            if line_number > self._data_line_number:
                cells = self._parse_row(line, line_number)
                yield line_number, ["" if cell == _MISSING else cell for cell in cells]

    def _parse_row(self, line: str, line_number: int) -> Row:
        tokens = _split_tokens(line, line_number)
        if not line.startswith("{"):
            if len(tokens) != len(self._names):
                counts = f"{len(tokens)} values for {len(self._names)} attributes"
                raise InvalidInput(f"line {line_number} has {counts}")
            return tokens
        cells = self._sparse_defaults.copy()
        try:
            for index, value in batched(tokens, 2, strict=True):
                cells[range(len(cells)).index(int(index))] = value
        except ValueError:
            raise InvalidInput(f"line {line_number} is not a valid sparse ARFF row") from None
        return cells


def _split_tokens(line: str, line_number: int) -> Row:
    """Split at commas, spaces and braces, except inside quotes. `%` starts a comment."""
    if not _NEEDS_LEXER.search(line):
        return line.replace(",", " ").split()
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace, lexer.whitespace_split = " \t,{}", True
    lexer.commenters, lexer.escapedquotes = "%", "'\""
    try:
        return list(lexer)
    except ValueError:
        raise InvalidInput(f"line {line_number} has a quote that is not closed") from None
