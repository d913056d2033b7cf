"""Runs the engine's tests again, with kernels that are compiled with bounds checks."""

import os
import subprocess
import sys
from pathlib import Path

# These tests check memory, planning, deadlines, locking or compilation, or read public data sets.
# The remaining tests call every kernel.
EXCLUDED_KEYWORDS = [
    "bounds_check",
    "concurrency",
    "memory",
    "planner",
    "public_data",
    "test_jit",
    "warmup",
    "(stalls and not oracle)",
]
SELECTION = f"not ({' or '.join(EXCLUDED_KEYWORDS)})"


def test_kernels_with_bounds_checks_raise_no_index_error():
    options = ["-qx", "-p", "no:cacheprovider", "-k", SELECTION]
    process = subprocess.run(
        [sys.executable, "-m", "pytest", *options, Path(__file__).parent],
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout[-4000:] + process.stderr[-4000:]
