"""Fails if a numba release removes or ignores a private API that `runtime/jit.py` uses."""

import re
import time
from pathlib import Path

import numba
import numpy as np
import pytest

import streamer
from streamer.engine.runtime import jit


def increment(value):
    return value + 1


@pytest.fixture
def make_kernel(monkeypatch, tmp_path):
    """Return a factory of new dispatchers for `increment`, which share an empty cache."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def make_dispatcher():
        monkeypatch.setattr(increment, "__qualname__", "increment")
        return jit.kernel(increment)

    return make_dispatcher


def test_kernel_when_cached_loads_through_private_cache_api(make_kernel):
    assert make_kernel()(1) == 2
    reloaded = make_kernel()
    assert reloaded(1) == 2
    assert (reloaded.stats.cache_hits.total(), reloaded.stats.cache_misses.total()) == (1, 0)


def test_kernel_that_allocates_fails_to_compile():
    with pytest.raises(numba.NumbaError, match="NRT"):
        jit.kernel(lambda length: np.zeros(length).sum())(3)


def test_monomorphic_kernel_after_first_call_uses_entry_point(monkeypatch):
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", None)
    add_one = jit.monomorphic_kernel(lambda value: value + 1)
    assert (add_one(1.5), add_one(2)) == (2.5, 3)
    assert type(add_one(2)) is float


def test_monomorphic_kernel_with_bounds_checks_rejects_second_signature(monkeypatch):
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    add_one = jit.monomorphic_kernel(lambda value: value + 1)
    add_one(1.5)
    with pytest.raises(TypeError, match="several signatures"):
        add_one(2)


def test_get_time_excluding_jit_omits_compilation(make_kernel, monkeypatch):
    monkeypatch.setattr(time, "perf_counter", lambda: 0.0)
    start_time = jit.get_time_excluding_jit()
    make_kernel()(1)
    assert jit.get_time_excluding_jit() < start_time


def test_numba_and_llvmlite_are_imported_only_by_jit_and_intrinsics():
    pattern = re.compile(r"^\s*(import|from) (numba|llvmlite)\b", re.MULTILINE)
    paths = Path(streamer.__file__).parent.rglob("*.py")
    names = {path.name for path in paths if pattern.search(path.read_text())}
    assert names == {"jit.py", "intrinsics.py"}
