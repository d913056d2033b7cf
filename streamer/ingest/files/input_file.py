"""Reads a file or standard input as bytes or as blocks of complete lines."""

import bz2
import gzip
import hashlib
import io
import lzma
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, Any, Self, cast

from streamer.errors import InvalidInput
from streamer.ingest.files.column_names import format_names
from streamer.ingest.files.errors import AmbiguousInput, FileInputError, Hint

BLOCK_BYTES = 8_000_000
_SAMPLE_CHARACTERS = 500_000
_MIN_SAMPLE_LINES = 50
_OPENER_BY_MAGIC: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\xfd7zXZ": lzma.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
}
_COMPRESSED_SUFFIX = re.compile(r"\.(gz|zst|xz|bz2)$")
# RuntimeError is how zipfile reports encryption and an unsupported compression method.
_READ_ERRORS = (
    *(OSError, EOFError, RuntimeError),
    *(zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile),
)
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}
_MAX_SUGGESTED_MEMBERS = 10


@dataclass(frozen=True)
class InputFile:
    """A re-readable file, optionally compressed. `name` identifies it in messages."""

    name: str
    path: Path
    encoding: str
    block_bytes: int
    member: str | None = None
    """The name of the file to read, if `path` is a zip archive."""

    @property
    def suffix(self) -> str:
        return Path(_COMPRESSED_SUFFIX.sub("", (self.member or self.name).lower())).suffix

    @property
    def is_compressed(self) -> bool:
        return bool(self.member or self._opener)

    @cached_property
    def _first_bytes(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(8)

    @cached_property
    def _opener(self) -> Callable[[Path], Any] | None:
        openers = _OPENER_BY_MAGIC.items()
        return next(
            (opener for magic, opener in openers if self._first_bytes.startswith(magic)), None
        )

    def select_member(self, member: str | None) -> Self:
        """If this is a zip archive, return `member` of it, or its only file. Else return self."""
        if not self._first_bytes.startswith(b"PK\x03\x04"):
            return self
        with _convert_read_errors(), zipfile.ZipFile(self.path) as archive:
            # macOS adds a hidden file for each file.
            names = [n for n in archive.namelist() if not re.search(r"(^|/)\.|/$", n)]
        if not _WORKBOOK_MEMBERS.isdisjoint(names):
            return self
        matches = [name for name in names if member in (None, name, name.rpartition("/")[2])]
        if len(matches) != 1:
            raise AmbiguousInput(
                t"{Hint(member=None)} must select one file of the archive: {format_names(names)}",
                [Hint(member=name) for name in names[:_MAX_SUGGESTED_MEMBERS]],
            )
        return replace(self, member=matches[0])

    @contextmanager
    def _open_binary(self) -> Iterator[IO[bytes]]:
        with _convert_read_errors(), ExitStack() as stack:
            if self.member:
                file = stack.enter_context(zipfile.ZipFile(self.path)).open(self.member)
            else:
                file = self._opener(self.path) if self._opener else self.path.open("rb")
            yield stack.enter_context(file)

    @contextmanager
    def _open_text(self) -> Iterator[IO[str]]:
        try:
            with self._open_binary() as file:
                yield io.TextIOWrapper(file, self.encoding)
        except UnicodeError:
            raise FileInputError(
                t"cannot be decoded as {self.encoding.removesuffix('-sig')}: convert it to UTF-8, "
                t"or name the encoding in which it was saved with {Hint(encoding=None)}"
            ) from None

    def read_bytes(self, max_bytes: int = -1) -> bytes:
        with self._open_binary() as file:
            return file.read(max_bytes)

    def read_first_lines(self, max_lines: int) -> list[str]:
        """Return up to `max_lines` lines.

        Reading stops early once both `_SAMPLE_CHARACTERS` and `_MIN_SAMPLE_LINES` are reached.
        """
        with self._open_text() as file:
            lines = file.readlines(_SAMPLE_CHARACTERS)[:max_lines]
            lines += islice(file, max(0, min(max_lines, _MIN_SAMPLE_LINES) - len(lines)))
            return list(map(_remove_nuls, lines))

    def read_blocks(
        self, block_bytes: int, blank_lines: int = 0, *, has_quoting: bool = False
    ) -> Iterator[str]:
        """Yield blocks of complete lines, with the first `blank_lines` lines made empty.

        With `has_quoting`, no block ends inside a quoted cell.
        """
        with self._open_text() as file:
            prefix = "".join("\n" for _ in islice(file, blank_lines))
            while block := file.read(block_bytes):
                parts, prefix = [prefix, block, file.readline()], ""
                in_quotes = has_quoting and sum(p.count('"') for p in parts if '"' in p) % 2
                # An unbalanced quote never closes, so the search is bounded.
                for line in islice(file, 10_000 if in_quotes else 0):
                    parts.append(line)
                    if line.count('"') % 2:
                        break
                yield _remove_nuls("".join(parts))

    @cached_property
    def digest(self) -> str:
        """The first 12 hex digits of the SHA-256 of the uncompressed content.

        This is the default id prefix, so it is part of the stored format: with another hash,
        feeding a file again would duplicate its baskets instead of replacing them.
        """
        with self._open_binary() as file:
            return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").hexdigest()[:12]


@contextmanager
def _convert_read_errors() -> Iterator[None]:
    try:
        yield
    except _READ_ERRORS as error:
        raise InvalidInput(f"cannot be read: {error}") from None


def _remove_nuls(text: str) -> str:
    """Remove the NUL padding that point-of-sale and fixed-width exports write around values."""
    return text.replace("\0", "") if "\0" in text else text


def open_input_file(
    name: str | Path, encoding: str, block_bytes: int, stack: ExitStack
) -> InputFile:
    """Open `name` (`-` is stdin). A pipe is copied to a temporary file that `stack` deletes."""
    path = Path(name)
    is_stdin = str(name) == "-"
    try:
        file = sys.stdin.buffer if is_stdin else stack.enter_context(path.open("rb"))
        if is_stdin or not path.is_file():
            path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "input"
            with path.open("wb") as temporary_file:
                shutil.copyfileobj(file, temporary_file)
        if not is_stdin:
            file.close()
    except OSError as error:
        raise InvalidInput(f"cannot read {name}: {error.strerror}") from None
    return InputFile("standard input" if is_stdin else str(name), path, encoding, block_bytes)
