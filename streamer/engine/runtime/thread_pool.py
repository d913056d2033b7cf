"""A process-wide thread pool that runs kernels in parallel."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from operator import call
from typing import Any

CPU_COUNT = os.process_cpu_count() or 1


@cache
def _get_executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CPU_COUNT, "streamer")


os.register_at_fork(after_in_child=_get_executor.cache_clear)


def run_in_parallel(*functions: Callable[[], Any]) -> list[Any]:
    """Return the result of each function. The calling thread starts with the first."""
    return parallel_map(call, functions)


def parallel_map[T, R](function: Callable[[T], R], tasks: Sequence[T]) -> list[R]:
    """Return `function(task)` for each task, in order.

    The calling thread runs tasks too, so it never waits for a busy pool. The first exception
    cancels the pending tasks, and is raised once the running ones finish.
    """
    if len(tasks) < 2:
        return [function(task) for task in tasks]
    results: list[Any] = [None] * len(tasks)
    errors: list[BaseException] = []
    pending_indexes = iter(range(len(tasks)))

    def run_pending_tasks() -> None:
        try:
            for index in pending_indexes:
                results[index] = function(tasks[index])
        except BaseException as error:
            errors.append(error)
            list(pending_indexes)

    futures = []
    with suppress(RuntimeError):  # No thread can start once the interpreter is exiting.
        for _ in range(min(CPU_COUNT, len(tasks)) - 1):
            futures.append(_get_executor().submit(run_pending_tasks))
    try:
        run_pending_tasks()
        for future in futures:
            if not future.cancel():
                future.result()
        if errors:
            raise errors[0]
    finally:
        # A traceback references this frame and that of `run_pending_tasks`. An exception left in
        # `errors` or in a future would form a cycle that retains the failed task's arrays.
        errors.clear()
    return results
