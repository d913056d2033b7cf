"""`parallel_map` when the pool cannot start all of its threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

from streamer.engine.runtime import thread_pool


def test_parallel_map_second_submit_fails_waits_for_first_worker(monkeypatch):
    caller, is_running, is_awaited = (
        threading.current_thread(),
        threading.Event(),
        threading.Event(),
    )

    class SingleUseExecutor(ThreadPoolExecutor):
        def submit(self, function):
            if is_running.is_set():
                raise RuntimeError("can't start new thread")
            future = super().submit(function)
            assert is_running.wait(60)
            get_result = future.result
            future.result = lambda: is_awaited.set() or get_result()
            return future

    def run_task(task):
        if threading.current_thread() is not caller:
            is_running.set()
            assert is_awaited.wait(60)
        return task

    monkeypatch.setattr(thread_pool, "CPU_COUNT", 3)
    with SingleUseExecutor(1) as executor:
        monkeypatch.setattr(thread_pool, "_get_executor", lambda: executor)
        results = list(thread_pool.parallel_map(run_task, range(3)))
        is_awaited.set()
        assert results == [0, 1, 2]
