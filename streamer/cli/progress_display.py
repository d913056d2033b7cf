"""Progress of a long operation, on standard error."""

import os
import sys
import threading
import time
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Self

import click

from streamer.model.text import escape_unprintable

if TYPE_CHECKING:
    from rich.progress import Progress

_COMPILATION_MESSAGE = (
    "Compiling kernels. If this happens on every run, set NUMBA_CACHE_DIR to a writable directory."
)


class ProgressDisplay:
    """Shows `description`, the elapsed time and, given `total_count`, `completed_count`.

    A terminal has one transient line, redrawn each second. Any other stream receives a line every
    10 seconds. An operation that ends sooner prints nothing and does not import rich.
    """

    def __init__(self, description: str, total_count: int | None = None) -> None:
        self.description = description
        self.completed_count = 0
        self._total_count = total_count
        self._progress: Progress | None = None
        self._lock = threading.Lock()
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._refresh_periodically, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._thread.join()
        self._clear_line()

    def print_message(self, message: str) -> None:
        """Print a permanent line on standard error."""
        with self._lock:
            self._clear_line()
            click.echo(escape_unprintable(message), err=True)

    def write_output(self, data: bytes) -> None:
        """Write to standard output, which may share a terminal with the progress line."""
        with self._lock:
            self._clear_line()
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()

    def report_compilation(self) -> AbstractContextManager[object]:
        """Return a context manager that prints a message if numba compiles a kernel within it."""
        from streamer.engine.runtime.jit import notify_on_compile

        return notify_on_compile(lambda: self.print_message(_COMPILATION_MESSAGE))

    def _refresh_periodically(self) -> None:
        is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        start_time = time.monotonic()
        while not self._stop_event.wait(1 if is_terminal else 10):
            counts = f" {self.completed_count:,}/{self._total_count:,}" if self._total_count else ""
            line = f"{self.description}{counts} ({time.monotonic() - start_time:.0f} s)"
            if is_terminal:
                self._draw_line(line)
            else:
                self.print_message(line)

    def _draw_line(self, line: str) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        with self._lock:
            progress = self._progress = self._progress or Progress(
                TextColumn("{task.description}", markup=False),
                *([BarColumn()] if self._total_count else []),
                console=Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
            )
            [task_id] = progress.task_ids or [progress.add_task(line, total=self._total_count)]
            progress.update(task_id, description=line, completed=self.completed_count)
            progress.start()
            progress.refresh()

    def _clear_line(self) -> None:
        if self._progress:
            self._progress.stop()
            self._progress = None
