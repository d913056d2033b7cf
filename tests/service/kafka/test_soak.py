import pytest

from tests.support.soak import run_soak


@pytest.mark.parametrize(("window_kind", "broker_kills"), [("count", 0), ("time", 1)])
def test_soak_short_run_matches_source(broker, tmp_path, window_kind, broker_kills):
    summary = run_soak(
        broker, tmp_path, window_kind, kills=2, broker_kills=broker_kills, memory_seconds=4, seed=1
    )
    assert summary.startswith("Passed")
