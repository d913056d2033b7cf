"""Replay one seed with: SEED=17 pytest tests/service/test_crash_simulation.py"""

import os
import shutil
from collections import Counter

import pytest

from streamer.service.kafka import prefetch_buffer
from streamer.service.storage import basket_blocks, compactor, database, published_log_store
from streamer.service.tables import related_refresher
from tests.support.crash_simulation import Simulation

SEEDS = range(240)


def test_service_crashes_failed_writes_and_backlogs_match_source(tmp_path, monkeypatch):
    # Low limits, so that a dozen records span batches and fill the merge queues, and a few dozen
    # baskets trigger every kind of store maintenance.
    monkeypatch.setattr(prefetch_buffer, "_MAX_BATCH_RECORDS", 5)
    monkeypatch.setattr(prefetch_buffer, "_MAX_QUEUED_BYTES", 1000)
    monkeypatch.setattr(basket_blocks, "MIN_BLOCK_BASKETS", 4)
    monkeypatch.setattr(basket_blocks, "MAX_MERGED_BLOCKS", 3)
    monkeypatch.setattr(compactor, "_BASKETS_PER_STEP", 1)
    monkeypatch.setattr(published_log_store, "_MIN_REWRITE_BYTES", 300)
    monkeypatch.setattr(published_log_store, "_MAX_SIZE_RATIO", 2)
    monkeypatch.setattr(published_log_store, "_DELETED_BYTES_PER_STEP", 300)
    monkeypatch.setattr(published_log_store, "_RULES_PER_STEP", 4)
    monkeypatch.setattr(related_refresher, "_CHUNK_ITEMS", 4)
    connect = database._connect
    monkeypatch.setattr(database, "_connect", lambda file: simulation.disk.wrap(connect(file)))

    faults, coverage = Counter(), Counter()
    selected_seed = os.environ.get("SEED")
    for seed in [int(selected_seed)] if selected_seed else SEEDS:
        simulation = Simulation(seed, tmp_path / "run" / "state")
        try:
            simulation.run()
        except Exception as error:
            raise pytest.fail.Exception(f"replay with SEED={seed}") from error
        faults += simulation.disk.faults
        coverage += simulation.coverage
        shutil.rmtree(tmp_path / "run")

    if not selected_seed:
        fault_points = [
            f"before {verb}" for verb in ("BEGIN", "UPDATE", "INSERT", "DELETE", "VACUUM")
        ]
        for point in [*fault_points, "before COMMIT", "after COMMIT"]:
            assert faults[f"crash {point}"], point
            assert faults[f"failure {point}"], point
        assert faults["crash before acknowledging"]
        assert coverage.keys() == {
            "future timestamp",
            "resume in mid-backlog",
            "idle expiry",
            "move between groups",
            "deleted owner",
        }
