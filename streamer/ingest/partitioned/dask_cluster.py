"""Runs the mining passes on Dask.

Every task is a pure function of its inputs, so Dask can rerun the tasks of a failed worker.
"""

from collections.abc import Callable, Iterable
from typing import Any

from streamer.engine.mining.son import PartitionMapper
from streamer.engine.window.basket_set import BasketSet
from streamer.errors import StreamerError

try:
    import dask
    import distributed
except ImportError:
    raise StreamerError("Dask is not installed: install streamer with its dask extra") from None

# Dask leaves these unannotated.
delayed: Any = dask.delayed  # type: ignore[attr-defined]
compute: Any = dask.compute  # type: ignore[attr-defined]
persist: Any = dask.persist  # type: ignore[attr-defined]


def connect_to_cluster(address: str) -> Any:
    """Return a client. While it is open, `compute` runs on its workers."""
    try:
        return distributed.Client(address)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise StreamerError(f"cannot reach a Dask scheduler at {address}: {error}") from None


def make_dask_mapper(load_partition: Callable[[int, int], Any]) -> PartitionMapper:
    """`load_partition(index, partition_count)` must return a delayed `BasketSet`."""

    def map_partitions[T](partition_count: int, task: Callable[[BasketSet], T]) -> Iterable[T]:
        delayed_task = delayed(task)  # A single graph node: it may contain all candidates.
        partitions = (load_partition(index, partition_count) for index in range(partition_count))
        return list(compute(*(delayed(_run_task)(delayed_task, part) for part in partitions)))

    return map_partitions


def _run_task[T](task: Callable[[BasketSet], T], partition: BasketSet) -> T:
    return task(partition)
