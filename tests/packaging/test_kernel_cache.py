"""A corrupt or unwritable kernel cache causes a recompilation, never an error."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.processes import ServiceProcess, wait_until

PROGRAM = """
import resource, sys
from streamer.engine.runtime.jit import kernel, notify_on_compile

@kernel
def double(value):
    return 2 * value

if len(sys.argv) > 1:
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
with notify_on_compile(lambda: print("compiled", end=" ")):
    print(double(21), end="")
"""


@pytest.fixture
def run_kernel(tmp_path):
    """Run a kernel in a new process. Writes past `max_file_bytes` fail, as on a full disk."""
    (tmp_path / "program.py").write_text(PROGRAM)

    def run_kernel(max_file_bytes=None):
        limit = [] if max_file_bytes is None else [str(max_file_bytes)]
        result = subprocess.run(
            [sys.executable, tmp_path / "program.py", *limit],
            env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run_kernel


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept_fraction", [0, 0.5])
def test_kernel_with_truncated_cache_file_recompiles_once(
    run_kernel, tmp_path, suffix, kept_fraction
):
    run_kernel()
    [cache_file] = tmp_path.rglob(f"*.{suffix}")
    os.truncate(cache_file, int(cache_file.stat().st_size * kept_fraction))
    assert run_kernel() == "compiled 42"
    assert run_kernel() == "42"


def test_kernel_with_unwritable_cache_compiles(run_kernel):
    assert run_kernel(max_file_bytes=0) == "compiled 42"


def test_kernel_with_corrupt_and_unwritable_cache_compiles(run_kernel, tmp_path):
    run_kernel()
    [index_file] = tmp_path.rglob("*.nbi")
    os.truncate(index_file, 0)
    assert run_kernel(max_file_bytes=0) == "compiled 42"


def is_running(pid):
    with suppress(OSError):
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())  # A zombie has none.
    return False


def list_children(pid):
    files = Path(f"/proc/{pid}/task").glob("*/children")
    return [child for file in files for child in file.read_text().split()]


@pytest.mark.skipif(os.process_cpu_count() < 2 or sys.platform != "linux", reason="needs a helper")
def test_service_killed_while_compiling_leaves_no_helper(tmp_path):
    service = ServiceProcess(tmp_path / "state", env={"NUMBA_CACHE_DIR": str(tmp_path)})
    try:
        service.start(wait=False)
        [helper] = wait_until(lambda: list_children(service.process.pid), 120)
    finally:
        service.kill()
    wait_until(lambda: not is_running(helper), 120)
    assert len(list(tmp_path.rglob("*.nbi"))) < 20  # It did not finish its work first.


def test_service_with_empty_cache_logs_progress_and_stops_its_helper(tmp_path):
    with ServiceProcess(tmp_path / "state", env={"NUMBA_CACHE_DIR": str(tmp_path)}) as service:
        assert re.search(r"compiled \d+ of \d+ kernels", service.read_log())
        assert not list_children(service.process.pid)
        service.stop()
        service.start()
        assert service.read_log().count("compiling the kernels") == 1
