"""A service process's memory use, as Linux reports it."""

import re
import sys
from pathlib import Path

import pytest

MIB = 2**20
requires_procfs = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/PID/status")


def get_peak_rss_bytes(service):
    status = Path(f"/proc/{service.process.pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])
