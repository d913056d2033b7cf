import shutil
import sqlite3
import stat
from contextlib import closing

import pytest

from streamer.errors import StreamerError
from streamer.service.storage.backup_file import create_backup, restore_backup
from streamer.service.storage.state_store import StateStore
from tests.support.stepped_service import get_baskets, make_orders, open_service, read_state_files


def make_byte_corruption(edit):
    return lambda file: file.write_bytes(edit(file.read_bytes()))


def make_sql_corruption(statement):
    def corrupt_file(file):
        with closing(sqlite3.connect(file, isolation_level=None)) as connection:
            connection.execute(statement)

    return corrupt_file


DATABASE_CORRUPTIONS = {
    "emptied": (make_byte_corruption(lambda data: b""), "corrupt"),
    "truncated": (make_byte_corruption(lambda data: data[: len(data) // 2]), "corrupt"),
    "overwritten": (make_byte_corruption(lambda data: b"not a database" * 1000), "corrupt"),
    "page zeroed": (
        make_byte_corruption(lambda data: data[:8192] + bytes(4096) + data[12288:]),
        "corrupt",
    ),
    "one id changed": (
        make_byte_corruption(lambda data: data.replace(b"o-500", b"o-50X")),
        "checksum",
    ),
    "table dropped": (make_sql_corruption("DROP TABLE ledger"), "corrupt"),
    "column renamed": (
        make_sql_corruption("ALTER TABLE saved RENAME key TO name"),
        "corrupt: table saved",
    ),
    "schema format invalid": (
        make_byte_corruption(lambda data: data[:47] + b"\x09" + data[48:]),
        "corrupt",
    ),
    "blocks deleted": (make_sql_corruption("DELETE FROM blocks"), "baskets are missing"),
    "foreign application id": (
        make_sql_corruption("PRAGMA application_id = 7"),
        "not a streamer state",
    ),
    "newer format": (
        make_sql_corruption("PRAGMA user_version = 2"),
        "format 2, from a newer streamer",
    ),
}


def assert_rejected_unmodified(state_directory, expected_message):
    original_files = read_state_files(state_directory)
    with pytest.raises(StreamerError, match=expected_message), open_service(state_directory):
        pass
    assert read_state_files(state_directory) == original_files


@pytest.mark.parametrize("name", DATABASE_CORRUPTIONS)
def test_corrupt_or_newer_state_is_rejected_unmodified(state_directory, name):
    corrupt_file, expected_message = DATABASE_CORRUPTIONS[name]
    corrupt_file(state_directory / "state.db")
    assert_rejected_unmodified(state_directory, expected_message)


@pytest.fixture
def crashed_directory(state_directory, tmp_path):
    """A copy of the files as SIGKILL leaves them, with the last commit only in the WAL."""
    with open_service(state_directory) as service:
        service.post_events(make_orders(1, start=1000))
        return shutil.copytree(state_directory, tmp_path / "crashed")


def test_corrupt_state_after_crash_leaves_wal_unmodified(crashed_directory):
    DATABASE_CORRUPTIONS["one id changed"][0](crashed_directory / "state.db")
    assert_rejected_unmodified(crashed_directory, "checksum")


def test_wal_without_database_is_rejected(crashed_directory):
    (crashed_directory / "state.db").unlink()
    assert_rejected_unmodified(crashed_directory, "missing")


def test_state_without_wal_index_opens(crashed_directory):
    (crashed_directory / "state.db-shm").unlink()
    with open_service(crashed_directory) as service:
        assert "o-1000" in get_baskets(service)


def test_store_on_locked_directory_is_rejected(state_directory):
    with (
        StateStore(state_directory),
        pytest.raises(StreamerError, match="another streamer is using"),
    ):
        StateStore(state_directory)


def test_store_without_create_rejects_missing_state(tmp_path):
    with pytest.raises(StreamerError, match="no state in"):
        StateStore(tmp_path / "typo", create=False)
    assert not (tmp_path / "typo").exists()


def test_store_on_regular_file_is_rejected(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StreamerError, match="cannot use"):
        StateStore(tmp_path / "file")


def test_state_files_are_accessible_only_to_owner(crashed_directory, state_directory):
    assert stat.S_IMODE(state_directory.stat().st_mode) == 0o700
    modes = [stat.S_IMODE(file.stat().st_mode) for file in crashed_directory.iterdir()]
    assert modes == [0o600] * 4


def test_state_directory_with_uri_characters_opens(tmp_path):
    state_directory = tmp_path / "a b?c#d%20é"
    with open_service(state_directory) as service:
        service.post_events(make_orders(1))
    with open_service(state_directory) as service:
        assert len(get_baskets(service)) == 1


WAL_CORRUPTIONS = {
    "byte changed": make_byte_corruption(lambda data: data.replace(b"o-1000", b"o-1OOO")),
    "header zeroed": make_byte_corruption(lambda data: bytes(32) + data[32:]),
    "truncated": make_byte_corruption(lambda data: data[:5000]),
    "deleted": lambda file: file.unlink(),
}


@pytest.mark.parametrize("name", WAL_CORRUPTIONS)
def test_wal_with_lost_commits_is_rejected(crashed_directory, name):
    WAL_CORRUPTIONS[name](crashed_directory / "state.db-wal")
    assert_rejected_unmodified(crashed_directory, r"last seq is \d+, but state.db-seq records seq")


def test_state_with_corrupt_wal_is_restorable_in_new_generation(
    crashed_directory, state_directory, tmp_path
):
    WAL_CORRUPTIONS["byte changed"](crashed_directory / "state.db-wal")
    backup_metadata = create_backup(crashed_directory, tmp_path / "salvage")
    restore_backup(tmp_path / "salvage", crashed_directory, overwrite=True)
    with (
        open_service(crashed_directory) as service,
        open_service(state_directory) as intact_service,
    ):
        assert get_baskets(service).keys() == get_baskets(intact_service).keys() - {"o-1000"}
        assert service.committed_view.generation != backup_metadata.generation


def test_torn_high_water_mark_is_ignored(crashed_directory):
    make_byte_corruption(lambda data: data[:5])(crashed_directory / "state.db-seq")
    with open_service(crashed_directory) as service:
        assert "o-1000" in get_baskets(service)


def test_temporary_directory_of_killed_restore_is_removed(state_directory, tmp_path):
    temporary_directory = shutil.copytree(state_directory, tmp_path / "copy").rename(
        state_directory / ".streamer-x"
    )
    with open_service(state_directory):
        assert not temporary_directory.exists()
