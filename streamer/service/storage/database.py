"""The SQLite file: its schema, its lock, and its validation before any write."""

import errno
import fcntl
import os
import shutil
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from secrets import token_hex
from typing import Any

from streamer.errors import StreamerError
from streamer.model.format_v1 import StateMetadata
from streamer.service.storage import high_water_mark
from streamer.service.storage.record_codec import (
    IntegrityError,
    decode_record,
    encode_record,
    has_valid_checksum,
)

DATABASE_FILE_NAME = "state.db"
TEMPORARY_FILE_PREFIX = ".streamer-"
FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"STRM")
_MAX_FREE_PAGES = 256
_MIN_SQLITE_VERSION = (3, 24, 0)  # The first with upserts.
_CORRUPTION_ERRORS = ("SQLITE_CORRUPT", "SQLITE_NOTADB")

# Every table has one checksummed `record` per row.
_TABLE_SCHEMAS = {
    "head": "(record BLOB)",
    "blocks": "(first_serial INTEGER PRIMARY KEY, record BLOB)",
    "departures": "(number INTEGER PRIMARY KEY, record BLOB)",
    "ledger": "(number INTEGER PRIMARY KEY, record BLOB)",
    "outbox": "(number INTEGER PRIMARY KEY, token TEXT, record BLOB)",
    "receipts": "(number INTEGER PRIMARY KEY, key BLOB UNIQUE, record BLOB)",
    "saved": "(space TEXT, key BLOB, record BLOB, PRIMARY KEY (space, key))",
}


class StorageError(StreamerError):
    """The disk is full or failing. The transaction may, rarely, have been committed anyway."""


class CorruptStateError(StreamerError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(
            f"{path} is corrupt: {reason}. No file was modified. "
            "Restore a backup with `streamer restore FILE --state DIRECTORY`"
        )
        self.reason = reason


class Database:
    """The only connection to a state directory. Holds that directory's lock until closed."""

    def __init__(self, directory: Path, *, create: bool) -> None:
        _check_sqlite_version()
        self.file = directory / DATABASE_FILE_NAME
        self._lock = threading.RLock()
        with ExitStack() as stack, translate_storage_errors(directory):
            if not create:
                require_state(directory)
            stack.enter_context(lock_state_directory(directory))
            if not list_state_files(directory):
                _create_database(self.file)
            validate_database(self.file)
            for temporary_file in directory.glob(f"{TEMPORARY_FILE_PREFIX}*/{DATABASE_FILE_NAME}"):
                # Left by a killed restore. Erasure would not remove it.
                shutil.rmtree(temporary_file.parent)
            self._connection = stack.enter_context(closing(_connect(self.file)))
            self._exit_stack = stack.pop_all()

    def close(self) -> None:
        with self._lock:
            self._exit_stack.close()

    def fetch_rows(self, query: str, *parameters: object) -> list[Any]:
        """Never sees another thread's open transaction."""
        with self._lock_connection() as connection:
            return connection.execute(query, parameters).fetchall()

    @contextmanager
    def open_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock_connection() as connection:
            try:
                connection.execute("BEGIN IMMEDIATE")
                yield connection
                connection.execute("COMMIT")
            finally:
                connection.rollback()

    def release_free_pages(self, page_budget: int, is_continuing: bool) -> bool:
        """Release some free pages once they are most of the file. Return whether to continue."""
        [(free_count, page_count)] = self.fetch_rows(
            "SELECT * FROM pragma_freelist_count, pragma_page_count"
        )
        if not is_continuing and free_count <= max(_MAX_FREE_PAGES, page_count // 2):
            return False
        page_budget = max(page_budget, _MAX_FREE_PAGES)
        with self._lock_connection() as connection:
            connection.executescript(f"PRAGMA incremental_vacuum({page_budget})")
        return bool(free_count > page_budget)

    def vacuum(self) -> None:
        """Rewrite the file from its rows.

        `secure_delete` is not enough: it misses the copies left behind when rows change page.
        """
        self.fetch_rows("VACUUM")

    def checkpoint_wal(self) -> bool:
        """Checkpoint and truncate the WAL. Return False if another reader blocks it."""
        [(is_busy, _, _)] = self.fetch_rows("PRAGMA wal_checkpoint(TRUNCATE)")
        return not is_busy

    def probe_write(self) -> None:
        """Raise StorageError unless a 256 KiB write succeeds."""
        self.checkpoint_wal()
        with self.open_transaction() as connection:
            connection.execute(
                "INSERT INTO saved VALUES ('', '', ?)", [encode_record(bytes(2**18))]
            )
            connection.execute("DELETE FROM saved WHERE space = ''")
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    @contextmanager
    def _lock_connection(self) -> Iterator[sqlite3.Connection]:
        with self._lock, translate_storage_errors(self.file.parent):
            yield self._connection


def _check_sqlite_version() -> None:
    if sqlite3.sqlite_version_info < _MIN_SQLITE_VERSION:
        raise StreamerError(
            f"this Python uses SQLite {sqlite3.sqlite_version}, but the state requires "
            f"{'.'.join(map(str, _MIN_SQLITE_VERSION))} or later: upgrade SQLite"
        )


def list_state_files(directory: Path) -> list[Path]:
    """Return the existing files among the database, WAL, WAL index and high-water mark."""
    suffixes = "", "-wal", "-shm", high_water_mark.HIGH_WATER_MARK_SUFFIX
    files = (directory / f"{DATABASE_FILE_NAME}{suffix}" for suffix in suffixes)
    return [file for file in files if file.exists()]


def require_state(directory: Path) -> None:
    if not list_state_files(directory):
        raise StreamerError(f"there is no state in {directory}")


@contextmanager
def translate_storage_errors(path: Path) -> Iterator[None]:
    """Raise CorruptStateError for corruption, and StorageError for a retryable I/O error."""
    try:
        yield
    except (IntegrityError, UnicodeDecodeError) as error:
        raise CorruptStateError(path, str(error)) from None
    except (sqlite3.DatabaseError, OSError) as error:
        error_name = getattr(error, "sqlite_errorname", "")
        if error_name.startswith(_CORRUPTION_ERRORS):
            raise CorruptStateError(path, str(error)) from None
        if error_name.startswith("SQLITE_ERROR"):  # Neither a retry nor a restore would help.
            raise StreamerError(
                f"SQLite {sqlite3.sqlite_version} rejected a statement on {path}: {error}"
            ) from error
        if not isinstance(error, sqlite3.OperationalError | OSError):
            raise
        raise StorageError(f"cannot use {path}: {error}") from error


@contextmanager
def lock_state_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`. The kernel releases the lock when the process exits."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StreamerError(
                f"another streamer is using the state in {directory}: stop it first"
            ) from None
        yield
    finally:
        os.close(descriptor)


def replace_file_atomically(temporary_file: Path, file: Path) -> None:
    """Rename `temporary_file` to `file` atomically and durably."""
    _sync_path(temporary_file)
    temporary_file.replace(file)
    _sync_path(file.parent)


def _sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _flush_to_disk(descriptor)
    finally:
        os.close(descriptor)


def _flush_to_disk(descriptor: int) -> None:
    """On macOS, fsync leaves the data in the drive's volatile cache; F_FULLFSYNC flushes that."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):
                raise  # An I/O error, as opposed to a file system without F_FULLFSYNC.
    os.fsync(descriptor)


def create_generation_id() -> str:
    return token_hex(8)


def _create_database(file: Path) -> None:
    temporary_file = file.with_suffix(".new")
    temporary_file.unlink(missing_ok=True)
    temporary_file.touch(mode=0o600)  # SQLite gives its other files the same mode.
    with closing(sqlite3.connect(temporary_file, isolation_level=None)) as connection:
        connection.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA auto_vacuum = INCREMENTAL;"
            f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION};"
            + "".join(f"CREATE TABLE {name} {columns};" for name, columns in _TABLE_SCHEMAS.items())
        )
        connection.execute(
            "INSERT INTO head VALUES (?)", [encode_record(StateMetadata(create_generation_id()))]
        )
        connection.execute("PRAGMA journal_mode = WAL")
    replace_file_atomically(temporary_file, file)


def _connect(file: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(file, timeout=0.1, isolation_level=None, check_same_thread=False)
    connection.executescript(
        "PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON;"  # Only macOS needs these.
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF;"
        f"PRAGMA journal_size_limit = {2**22};"
    )
    return connection


def validate_database(file: Path, reported_path: Path | None = None) -> None:
    """Reject a corrupt or newer state, without modifying it. Errors name `reported_path`."""
    reported_path = reported_path or file
    # A plain read-only connection would still create or rewrite the WAL index.
    if not Path(f"{file}-wal").exists():
        open_mode = "immutable=1"
    else:
        open_mode = "mode=ro&readonly_shm=1" if Path(f"{file}-shm").exists() else "mode=ro"
    with translate_storage_errors(reported_path):
        if not file.exists() or not file.stat().st_size:
            raise IntegrityError("the file is missing or empty")
        uri = f"{file.resolve().as_uri()}?{open_mode}"
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            metadata = _validate_contents(connection, reported_path)
            high_water_mark.check_high_water_mark(file, metadata)


def _validate_contents(connection: sqlite3.Connection, file: Path) -> StateMetadata:
    if connection.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
        raise IntegrityError("it is not a streamer state")
    [version] = connection.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise StreamerError(
            f"{file} has format {version}, from a newer streamer; this one reads format "
            f"{FORMAT_VERSION}. No file was modified. Upgrade streamer"
        )
    _check_schema(connection)
    [check_result] = connection.execute("PRAGMA integrity_check(1)").fetchone()
    if check_result != "ok":
        raise IntegrityError(check_result.splitlines()[-1])
    for table in _TABLE_SCHEMAS:
        rows = connection.execute(f"SELECT record FROM {table}")
        if not all(has_valid_checksum(record) for [record] in rows):
            raise IntegrityError(f"a record in {table} fails its checksum")
    metadata_rows = connection.execute("SELECT record FROM head").fetchall()
    if len(metadata_rows) != 1:
        raise IntegrityError("table head does not have exactly one row")
    return decode_record(metadata_rows[0][0], StateMetadata)


def _check_schema(connection: sqlite3.Connection) -> None:
    """Raise IntegrityError for corruption that SQLite would report as a generic SQLITE_ERROR."""
    try:
        rows = connection.execute("SELECT CAST(sql AS BLOB) FROM sqlite_master").fetchall()
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
            raise
        raise IntegrityError(str(error)) from None  # The query is valid, so the file header is not.
    for name, columns in _TABLE_SCHEMAS.items():
        if (f"CREATE TABLE {name} {columns}".encode(),) not in rows:
            raise IntegrityError(f"table {name} is missing or altered")
