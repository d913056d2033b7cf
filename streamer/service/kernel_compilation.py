"""Loads the engine's kernels at start, and compiles those that are not cached in two processes.

numba compiles on one core. This process takes the kernels in order, and a second one, which runs
this module, takes them in reverse. Each loads from the disk cache what the other has compiled.
"""

import gc
import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress

from streamer.engine.runtime.jit import list_declared_kernels, notify_on_compile
from streamer.engine.runtime.thread_pool import CPU_COUNT
from streamer.engine.warmup import warm_up_kernels
from streamer.settings.mining_settings import IncrementalSettings

log = logging.getLogger(__name__)

_PROGRESS_INTERVAL_SECONDS = 2
_GC_THRESHOLD = 200_000  # The compiler allocates many long-lived objects.
_COMPILING_MESSAGE = (
    "compiling the kernels. If this happens at every start, set NUMBA_CACHE_DIR to a writable "
    "directory"
)


class _CacheMissError(Exception):
    pass


def load_kernels(settings: IncrementalSettings) -> None:
    def abort_warm_up() -> None:
        raise _CacheMissError

    with suppress(_CacheMissError), notify_on_compile(abort_warm_up):
        warm_up_kernels(settings)
        return
    log.info(_COMPILING_MESSAGE)
    with ExitStack() as stack:
        if CPU_COUNT > 1:
            with suppress(OSError):  # This process then compiles everything.
                command = [sys.executable, "-P", "-m", __name__]
                helper = stack.enter_context(
                    subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)
                )
                stack.callback(helper.kill)
        _compile_kernels()
    warm_up_kernels(settings)


def _compile_kernels() -> None:
    kernels, report_time = list_declared_kernels(), time.monotonic() + _PROGRESS_INTERVAL_SECONDS
    for count, (kernel, signature) in enumerate(kernels, 1):
        kernel.compile(signature)
        if time.monotonic() > report_time:
            log.info("compiled %d of %d kernels", count, len(kernels))
            report_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS


def _exit_with_parent() -> None:
    """The parent holds the other end of standard input, which closes however it ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    gc.set_threshold(_GC_THRESHOLD)
    for kernel, signature in reversed(list_declared_kernels()):
        kernel.compile(signature)
