from functools import partial

import pytest

from streamer.engine import incremental_engine
from streamer.engine.maintenance.planner import Planner


class FakeClock:
    """Advances only when a test advances it, or by `seconds_per_read` on each read."""

    def __init__(self):
        self.seconds = self.seconds_per_read = 0.0

    def __call__(self):
        self.seconds += self.seconds_per_read
        return self.seconds


@pytest.fixture
def clock(monkeypatch):
    """The clock of every new Miner. While it is stopped, every strategy costs 0 seconds."""
    clock = FakeClock()
    monkeypatch.setattr(incremental_engine, "Planner", partial(Planner, clock=clock))
    monkeypatch.setattr(incremental_engine, "get_time_excluding_jit", clock)
    return clock
