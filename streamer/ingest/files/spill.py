"""External hash partitioning of order lines by key, for input that exceeds memory."""

import pickle
from collections.abc import Iterator
from pathlib import Path

import polars as pl


class SpillPartitioner:
    """Spills order lines to `directory`, and reads them back in partitions of whole orders."""

    def __init__(self, directory: Path, partition_bytes: int) -> None:
        self._directory, self._partition_bytes = directory, partition_bytes
        self._spill_path = directory / "unpartitioned"

    def add_lines(self, lines: pl.DataFrame) -> None:
        _append_frame(self._spill_path, lines.drop("row", "label", strict=False))

    def read_partitions(self) -> Iterator[Iterator[pl.DataFrame]]:
        # Partitioning is deferred: the size of a gzipped file or a pipe is unknown until read.
        spilled_bytes = self._spill_path.stat().st_size if self._spill_path.exists() else 0
        partition_count = -(-spilled_bytes // self._partition_bytes)
        for lines in _drain_frames(self._spill_path) if partition_count else ():
            hashed = lines.with_columns(partition=pl.col("key").hash() % partition_count)
            for (index,), partition in hashed.partition_by("partition", as_dict=True).items():
                _append_frame(self._directory / str(index), partition.drop("partition"))
        return map(_drain_frames, sorted(self._directory.iterdir()))


def _append_frame(path: Path, lines: pl.DataFrame) -> None:
    with path.open("ab") as file:
        pickle.dump(lines, file)


def _drain_frames(path: Path) -> Iterator[pl.DataFrame]:
    """Yield the frames in `path`, then delete the file."""
    with path.open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)
    path.unlink()
