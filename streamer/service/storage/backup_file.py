"""Backup and restore. A backup is one validated database file, with deleted baskets erased."""

import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from streamer.errors import StreamerError
from streamer.model.format_v1 import StateMetadata
from streamer.service.storage.compactor import Compactor
from streamer.service.storage.database import (
    DATABASE_FILE_NAME,
    TEMPORARY_FILE_PREFIX,
    CorruptStateError,
    list_state_files,
    lock_state_directory,
    replace_file_atomically,
    require_state,
    translate_storage_errors,
    validate_database,
)
from streamer.service.storage.state_store import StateStore


def create_backup(directory: Path, file: Path, *, overwrite: bool = False) -> StateMetadata:
    """Copy the state as of one commit. A running service is not blocked."""
    require_state(directory)
    if file.resolve().parent == directory.resolve():
        raise StreamerError(f"the backup {file} must be outside the state directory")
    if file.exists() and not overwrite:
        raise StreamerError(
            f"{file} already exists: specify another path, or --force to replace it"
        )
    with translate_storage_errors(file), _create_temporary_file(file.parent) as temporary_file:
        _copy_database(directory / DATABASE_FILE_NAME, temporary_file)
        validate_database(temporary_file, reported_path=directory / DATABASE_FILE_NAME)
        with StateStore(temporary_file.parent) as store:
            blocks, _ = store.load_state()
            for _block in blocks:  # Loading marks the deleted baskets in each block.
                pass
            Compactor(store, erase_after_seconds=0).erase_deleted(time.time())
        replace_file_atomically(temporary_file, file)
    return store.metadata


def restore_backup(file: Path, directory: Path, *, overwrite: bool = False) -> StateMetadata:
    """Make `file` the state, in a new generation. An invalid backup changes nothing."""
    with translate_storage_errors(directory), lock_state_directory(directory):
        if list_state_files(directory) and not overwrite:
            raise StreamerError(f"{directory} already contains a state: --force replaces it")
        with _create_temporary_file(directory) as temporary_file:
            shutil.copyfile(file, temporary_file)
            try:
                validate_database(temporary_file, reported_path=file)
            except CorruptStateError as error:
                raise StreamerError(
                    f"{file} is corrupt, or was not made by `streamer backup` ({error.reason}). "
                    "Nothing was changed"
                ) from None
            with StateStore(temporary_file.parent) as store:
                store.start_generation(keep_baskets=True)
            # The old WAL must not be applied to the new file. The other files stay, because
            # after a crash here an empty directory would be initialized as a new state.
            for suffix in "-wal", "-shm":
                (directory / f"{DATABASE_FILE_NAME}{suffix}").unlink(missing_ok=True)
            replace_file_atomically(temporary_file, directory / DATABASE_FILE_NAME)
    return store.metadata


@contextmanager
def _create_temporary_file(parent_directory: Path) -> Iterator[Path]:
    with TemporaryDirectory(prefix=TEMPORARY_FILE_PREFIX, dir=parent_directory) as directory:
        temporary_file = Path(directory, DATABASE_FILE_NAME)
        temporary_file.touch(mode=0o600)
        yield temporary_file


def _copy_database(file: Path, temporary_file: Path) -> None:
    with (
        translate_storage_errors(file),
        closing(sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro", uri=True)) as source,
        closing(sqlite3.connect(temporary_file)) as target,
    ):
        source.backup(target)
