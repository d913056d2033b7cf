"""Helpers for tests of the clients and their commands."""

import subprocess
from contextlib import contextmanager

import pytest

from tests.support.processes import STREAMER_COMMAND, ServiceProcess

BASKETS = "tea jam\ntea jam\ngin lime\ngin lime\ngin\n"


@pytest.fixture
def service(tmp_path):
    """A running service with min_count 2 that publishes every change."""
    with ServiceProcess(tmp_path / "state", "--min-count", "2", "--tolerance", "0") as process:
        yield process


@contextmanager
def start_command(*arguments):
    """Start `streamer` with piped output, and kill it when the block exits."""
    command = [*STREAMER_COMMAND, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()
