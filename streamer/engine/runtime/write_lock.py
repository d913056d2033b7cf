"""The lock that serializes writes to a `Miner`."""

import threading
from collections.abc import Callable

from streamer.errors import StreamerError


class WriteLock:
    """Serializes calls across threads, and rejects a nested call instead of deadlocking."""

    def __init__(self) -> None:
        self._thread_lock = threading.RLock()
        self._call_lock = threading.Lock()

    def __reduce__(self) -> tuple[type[WriteLock], tuple[()]]:
        return WriteLock, ()

    def is_locked(self) -> bool:
        return self._call_lock.locked()

    def run_exclusively[**P, R](
        self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        # A context manager written in Python could be interrupted while it holds the locks.
        with self._thread_lock:
            if self._call_lock.locked():
                raise StreamerError(
                    "the Miner was called from within one of its own calls, "
                    "for example by a signal handler"
                )
            with self._call_lock:
                return function(*args, **kwargs)
