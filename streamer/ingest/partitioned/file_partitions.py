"""SON over files: one read hash-partitions them into temporary files, which the passes load."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from streamer.engine.counting.ranked_baskets import get_ranks_by_code
from streamer.engine.results.result import Result
from streamer.engine.runtime.arrays import Int32Array
from streamer.engine.runtime.jit import get_time_excluding_jit
from streamer.engine.window.basket_conversion import to_basket_set
from streamer.engine.window.basket_set import BasketSet
from streamer.engine.window.unknown_items import (
    UnknownItems,
    find_unknown_items,
    format_unknown_items,
)
from streamer.errors import InvalidInput, StreamerError
from streamer.ingest.files.reader import ReportCallback, read_chunks
from streamer.ingest.partitioned.hash_partitioning import (
    GlobalItemCounts,
    assemble_partition,
    get_partition_slice,
    hash_partition_chunk,
)
from streamer.ingest.partitioned.partitioned_mining import mine_partitions
from streamer.settings.file_settings import FileSettings
from streamer.settings.mining_settings import BatchSettings

_MEMORY_PER_INPUT_BYTE = 128  # Parser memory, including what the allocator retains.
_MIN_CHUNK_BYTES = 2**16


class PartitionFiles:
    """The bucketed chunks on disk, one file per chunk."""

    def __init__(self, chunk_paths: list[Path], rank_by_code: Int32Array) -> None:
        self._chunk_paths, self._rank_by_code = chunk_paths, rank_by_code

    def load_partition(self, index: int, partition_count: int) -> BasketSet:
        chunks = (np.memmap(path, np.int32, "r") for path in self._chunk_paths)
        slices = [get_partition_slice(chunk, index, partition_count) for chunk in chunks]
        return assemble_partition(slices, self._rank_by_code)

    def map_task[T](self, partition_count: int, task: Callable[[BasketSet], T]) -> Iterable[T]:
        for index in range(partition_count):
            yield task(self.load_partition(index, partition_count))


def mine_files(
    paths: Sequence[str],
    file_settings: FileSettings,
    settings: BatchSettings,
    report: ReportCallback,
) -> Result:
    """Mine one partition at a time, within `settings.memory`."""
    start_time = get_time_excluding_jit()
    with _create_temporary_directory("has free space") as directory:
        totals, files = _partition_files(directory, paths, file_settings, settings, report)
        return mine_partitions(totals, files.map_task, start_time)


def mine_files_on_cluster(
    cluster: str,
    paths: Sequence[str],
    file_settings: FileSettings,
    settings: BatchSettings,
    report: ReportCallback,
) -> Result:
    """Mine on the Dask scheduler `cluster`, whose workers must share `paths` and TMPDIR."""
    from streamer.ingest.partitioned.dask_cluster import (
        connect_to_cluster,
        delayed,
        make_dask_mapper,
    )

    start_time = get_time_excluding_jit()
    for path in paths:
        if not Path(path).is_file():
            raise InvalidInput(
                f"{path} is not a regular file: --cluster needs paths that its workers can open"
            )
    absolute_paths = [str(Path(path).absolute()) for path in paths]
    with (
        _create_temporary_directory("has free space and is shared by all workers") as directory,
        connect_to_cluster(cluster) as client,
    ):
        totals, files, messages = client.submit(
            _partition_on_worker, directory, absolute_paths, file_settings, settings
        ).result()
        for message in messages:
            report(message)
        return mine_partitions(totals, make_dask_mapper(delayed(files.load_partition)), start_time)


@contextmanager
def _create_temporary_directory(requirement: str) -> Iterator[str]:
    try:
        with tempfile.TemporaryDirectory(prefix="streamer-") as directory:
            yield directory
    except OSError as error:
        raise StreamerError(
            f"cannot store partition files in {tempfile.gettempdir()} ({error}): "
            f"set TMPDIR to a directory that {requirement}"
        ) from None


def _partition_files(
    directory: str,
    paths: Sequence[str],
    file_settings: FileSettings,
    settings: BatchSettings,
    report: ReportCallback,
) -> tuple[GlobalItemCounts, PartitionFiles]:
    # Unique per attempt: a worker presumed dead may still be writing.
    attempt_directory = Path(tempfile.mkdtemp(dir=directory))
    totals, chunk_paths = GlobalItemCounts(settings), []
    chunk_bytes = max(settings.memory // _MEMORY_PER_INPUT_BYTE, _MIN_CHUNK_BYTES)
    tables = read_chunks(paths, file_settings, report, chunk_bytes=chunk_bytes)
    unknown_items: UnknownItems = set()
    for index, table in enumerate(tables):
        chunk = to_basket_set(table, settings, totals.vocabulary)
        unknown_in_chunk = find_unknown_items(chunk, settings)
        unknown_items = unknown_items & unknown_in_chunk if index else unknown_in_chunk
        codes = np.arange(len(chunk.item_counts), dtype=np.int32)
        totals.add_counts(codes, chunk.item_counts, len(chunk))
        chunk_paths.append(attempt_directory / str(index))
        chunk_paths[-1].write_bytes(hash_partition_chunk(chunk, index).data)
    for message in format_unknown_items(unknown_items):
        report(message)
    rank_by_code = get_ranks_by_code(totals.get_frequent_codes(), len(totals.vocabulary))
    return totals, PartitionFiles(chunk_paths, rank_by_code)


def _partition_on_worker(
    directory: str, paths: Sequence[str], file_settings: FileSettings, settings: BatchSettings
) -> tuple[GlobalItemCounts, PartitionFiles, list[str]]:
    """Partition the files and also return the report messages, as a worker has no terminal."""
    messages: list[str] = []
    return *_partition_files(directory, paths, file_settings, settings, messages.append), messages
