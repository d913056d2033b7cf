"""What the database requires of SQLite and of the operating system."""

import errno
import fcntl
import os
import sqlite3
import stat

import pytest

from streamer.errors import StreamerError
from streamer.service.storage.backup_file import create_backup
from streamer.service.storage.database import CorruptStateError, StorageError
from streamer.service.storage.state_store import StateStore

F_FULLFSYNC = 51


def test_connection_enables_fullfsync(tmp_path):
    with StateStore(tmp_path) as store:
        assert store.database.fetch_rows("PRAGMA fullfsync") == [(1,)]
        assert store.database.fetch_rows("PRAGMA checkpoint_fullfsync") == [(1,)]


@pytest.fixture
def mock_macos(monkeypatch):
    """Provide an F_FULLFSYNC that may fail, and return the list of (call, file type) flushed."""

    def install_mock(error_number=None):
        calls = []

        def record_call(name, descriptor):
            is_directory = stat.S_ISDIR(os.fstat(descriptor).st_mode)
            calls.append((name, "directory" if is_directory else "file"))

        def mock_fcntl(descriptor, command):
            assert command == F_FULLFSYNC
            if error_number:
                raise OSError(error_number, os.strerror(error_number))
            record_call("F_FULLFSYNC", descriptor)

        monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
        monkeypatch.setattr(fcntl, "fcntl", mock_fcntl)
        monkeypatch.setattr(os, "fsync", lambda descriptor: record_call("fsync", descriptor))
        return calls

    return install_mock


@pytest.mark.parametrize(
    ("error_number", "expected_call"), [(None, "F_FULLFSYNC"), (errno.ENOTSUP, "fsync")]
)
def test_backup_on_macos_uses_fullfsync_where_supported(
    state_directory, tmp_path, mock_macos, error_number, expected_call
):
    calls = mock_macos(error_number)
    create_backup(state_directory, tmp_path / "backup")
    assert calls == [(expected_call, "file"), (expected_call, "directory")]


def test_backup_with_fullfsync_io_error_fails(state_directory, tmp_path, mock_macos):
    mock_macos(errno.EIO)
    with pytest.raises(StorageError, match="Input/output error"):
        create_backup(state_directory, tmp_path / "backup")
    assert not (tmp_path / "backup").exists()


def test_rejected_statement_is_not_reported_as_corruption(tmp_path):
    with StateStore(tmp_path) as store, pytest.raises(StreamerError) as caught:
        store.database.fetch_rows("SELECT unknown_function()")
    assert not isinstance(caught.value, CorruptStateError | StorageError)
    assert f"SQLite {sqlite3.sqlite_version} rejected a statement" in str(caught.value)


def test_store_with_old_sqlite_is_rejected_before_any_write(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 23, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.23.1")
    with pytest.raises(StreamerError, match=r"SQLite 3\.23\.1, but the state requires 3\.24\.0"):
        StateStore(tmp_path / "state")
    assert not (tmp_path / "state").exists()
