"""Reads delimited text: CSV, TSV, and the space-separated FIMI and SPMF formats."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

import polars as pl

from streamer.errors import InvalidInput
from streamer.ingest.files.errors import AmbiguousInput, Hint
from streamer.ingest.files.formats.table import SAMPLE_ROWS, Row, Table
from streamer.ingest.files.input_file import InputFile
from streamer.settings.file_settings import DELIMITER_NAMES, SPACE_DELIMITER

_EXCEL_SEP_LINE = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_QUOTED_TEXT = re.compile(r'"[^"]*"')
_SPMF_COMMENTS = ("@", "#", "%")
_SPMF_DIRECTIVES = ("@ITEM=", "@CONVERTED_FROM", "@ATTRIBUTE=", "@RELATION_NAME=")
_UNIT_SEPARATOR = "\x1f"  # Joins a parsed row's cells, so that Polars receives one string per row.


class TextTable(Table):
    delimiter: str

    def __init__(self, file: InputFile, delimiter: str | None, skip_lines: int) -> None:
        """The first `skip_lines` lines are not parsed, so they need not be valid CSV."""
        self._file, self.block_bytes = file, file.block_bytes
        lines = file.read_first_lines(SAMPLE_ROWS)
        if sep_line := lines and _EXCEL_SEP_LINE.fullmatch(lines[0]):
            delimiter, skip_lines = delimiter or sep_line[1], max(skip_lines, 1)
        if any(map(str.strip, lines[bool(sep_line) :])) and not "".join(lines[skip_lines:]).strip():
            raise InvalidInput(f"has no row after the {skip_lines:,} that skip_rows skips")
        self._skip_lines = skip_lines
        lines[:skip_lines] = ["\n"] * len(lines[:skip_lines])
        self._is_spmf = delimiter in (None, SPACE_DELIMITER) and _detect_spmf(lines)
        if self._is_spmf:
            self.default_layout, delimiter = "baskets", SPACE_DELIMITER
            lines = ["\n" if line.startswith(_SPMF_COMMENTS) else line for line in lines]
        self.delimiter = delimiter or _detect_delimiter(lines, file.suffix)
        delimiter_name = DELIMITER_NAMES.get(self.delimiter, repr(self.delimiter))
        self.format_name = "SPMF" if self._is_spmf else f"{delimiter_name}-separated text"
        if self.delimiter == SPACE_DELIMITER:
            self.sample = [line.split() for line in lines]
        else:
            rows = self._parse_csv("".join(lines), 1, strict=False)
            self.sample = [[cell.strip() for cell in row] for row in rows]

    def read_cells(self, column_count: int, skip_rows: int) -> Iterator[pl.LazyFrame]:
        item_names = self._read_spmf_item_names() if self._is_spmf else {}
        first_row = 1
        for block in self._read_blocks():
            rows, separator = self._split_rows(block, first_row)
            lines = rows.lazy().filter(pl.col("row") > max(skip_rows, self._skip_lines))
            if self._is_spmf:
                lines = lines.filter(~pl.col("line").str.contains("^[@#%]"))
            cells = pl.col("line").str.split(separator)
            if item_names:
                cells = cells.list.eval(pl.element().replace(item_names))
            yield lines.select("row", cells=cells)
            first_row += len(rows)

    def read_columns(
        self, indexes: Sequence[int], column_count: int, skip_rows: int
    ) -> Iterator[pl.DataFrame]:
        first_row = 1
        for block in self._read_blocks():
            # Read one column past the header, to detect a row whose cells are shifted.
            rows = self._split_columns(block, [*indexes, column_count], first_row)
            first_row += len(rows)
            rows = rows.filter(pl.col("row") > max(skip_rows, self._skip_lines))
            overflow = rows.select("row", str(column_count)).drop_nulls()
            if len(overflow := overflow.filter(pl.nth(1).str.strip_chars() != "")):
                raise InvalidInput(
                    f"row {overflow[0, 0]} has more than {column_count} cells: "
                    "a value that contains the delimiter must be quoted"
                )
            yield rows.drop(str(column_count))

    def _read_blocks(self) -> Iterator[str]:
        has_quoting = self.delimiter != SPACE_DELIMITER
        return self._file.read_blocks(self.block_bytes, self._skip_lines, has_quoting=has_quoting)

    def _split_columns(self, block: str, indexes: Sequence[int], first_row: int) -> pl.DataFrame:
        has_padded_quotes = '"' in block and f'{self.delimiter} "' in block
        if self.delimiter != SPACE_DELIMITER and not has_padded_quotes:
            header = self.delimiter.join(map(str, range(max(indexes) + 1)))
            rows = pl.scan_csv(
                f"{header}\n{block}".encode(),
                separator=self.delimiter,
                infer_schema=False,
                truncate_ragged_lines=True,
                row_index_name="row",
                row_index_offset=first_row,
            )
            try:
                return rows.select("row", *map(str, indexes)).collect()
            except pl.exceptions.ComputeError:
                pass  # Polars accepts only RFC 4180, but exports have unquoted cells like 5" nail.
        lines, separator = self._split_rows(block, first_row)
        cells = lines.select("row", cells=pl.col("line").str.split(separator))
        if self.delimiter == SPACE_DELIMITER:
            cells = cells.with_columns(pl.col("cells").list.filter(pl.element() != ""))
        get_cell = pl.col("cells").list.get
        return cells.select("row", *(get_cell(i, null_on_oob=True).alias(str(i)) for i in indexes))

    def _split_rows(self, block: str, first_row: int) -> tuple[pl.DataFrame, str]:
        """Return each row as one string in the column `line`, and the separator of its cells."""
        if self.delimiter != SPACE_DELIMITER and '"' in block:
            joined = list(map(_UNIT_SEPARATOR.join, self._parse_csv(block, first_row, strict=True)))
            rows = pl.DataFrame({"line": joined}, {"line": pl.String})
            return rows.with_row_index("row", first_row), _UNIT_SEPARATOR
        if self.delimiter == SPACE_DELIMITER:
            block = block.replace("\t", SPACE_DELIMITER)
        lines = pl.scan_lines(block.encode(), row_index_name="row", row_index_offset=first_row)
        return lines.collect(), self.delimiter

    def _parse_csv(self, text: str, first_row: int, *, strict: bool) -> Iterator[Row]:
        stream, row_count = io.StringIO(text), 0
        rows = csv.reader(stream, delimiter=self.delimiter, skipinitialspace=True, strict=strict)
        try:
            for row_count, row in enumerate(rows, 1):  # noqa: B007
                yield row
        except csv.Error as error:
            row_number = first_row + row_count
            raise AmbiguousInput(
                t"row {row_number} is not valid CSV ({error}): a quoted cell must end "
                t"with a closing quote, and quotes inside it must be doubled",
                [Hint(skip_rows=str(row_number))] * (row_number == self._skip_lines + 1),
            ) from None

    def _read_spmf_item_names(self) -> dict[str, str]:
        """Collect the `@ITEM=1=apple` directives, which may occur anywhere in the file."""
        pattern = re.compile(r"@ITEM=(\d+)=(.*)")
        blocks = self._file.read_blocks(self.block_bytes)
        return dict(pair for block in blocks for pair in pattern.findall(block))


def _detect_spmf(lines: Sequence[str]) -> bool:
    """Return whether `@`, `#` and `%` start SPMF comments, rather than items such as hashtags.

    Raises InvalidInput for SPMF's sequence and utility formats.
    """
    baskets = [line for line in lines if not line.startswith(_SPMF_COMMENTS)]
    if any(line.rstrip().endswith(" -1 -2") for line in baskets):
        raise InvalidInput("SPMF sequences (lines ending in -1 -2) are not supported")
    if any(re.fullmatch(r"(\d+ )+\d+:\d+:(\d+ )+\d+\s*", line) for line in baskets[:1]):
        raise InvalidInput(
            "SPMF utilities are not supported: truncate each line at its first colon"
        )
    if any(line.startswith(_SPMF_DIRECTIVES) for line in lines):
        return True
    return len(baskets) < len(lines) and _has_only_digits(baskets)


def _has_only_digits(lines: Sequence[str]) -> bool:
    return "".join("".join(lines).split()).isdigit()


def _detect_delimiter(lines: Sequence[str], suffix: str) -> str:
    """Return the delimiter that occurs outside quotes in the most `lines`; raise if ambiguous."""
    unquoted = [_QUOTED_TEXT.sub("q", line) for line in lines]
    line_counts = {
        d: sum(d in line for line in unquoted) for d in DELIMITER_NAMES if d != SPACE_DELIMITER
    }
    space_line_count = sum(SPACE_DELIMITER in line.strip() for line in unquoted)
    best = max(line_counts, key=line_counts.__getitem__)
    if space_line_count and (best == "\t" or not line_counts[best]) and _has_only_digits(lines):
        return SPACE_DELIMITER
    suffix_delimiter = {".csv": ",", ".tsv": "\t"}.get(suffix)
    if line_counts[best]:
        is_ambiguous = not suffix_delimiter and 4 * line_counts[best] < space_line_count
    else:
        best = suffix_delimiter or (
            "," if any(line.startswith('"') for line in lines) else SPACE_DELIMITER
        )
        is_ambiguous = best != SPACE_DELIMITER and space_line_count > 0
    if is_ambiguous:
        name = DELIMITER_NAMES[best]
        raise AmbiguousInput(
            t"ambiguous delimiter: {space_line_count} sampled lines contain a space and "
            t"{line_counts[best]} a {name}",
            [Hint(delimiter="space"), Hint(delimiter=name)],
        )
    return best
