"""Dropping and compacting deleted rows changes neither the window nor an earlier view."""

import mmap
import random
from collections import Counter
from datetime import timedelta

import numpy as np
import pytest

from streamer import Miner
from streamer.engine.runtime import arrays
from streamer.engine.window import row_store
from tests.support import oracle

ITEMS = [f"item {number}" for number in range(12)]


@pytest.fixture
def collection_counts(monkeypatch):
    """Map even small arrays, so that their pages are released. Counts drops and compactions."""
    monkeypatch.setattr(arrays, "_MIN_MMAP_BYTES", mmap.PAGESIZE)
    monkeypatch.setattr(row_store, "MIN_GARBAGE", 1200)
    counts = Counter()
    for name in ("_drop_rows", "_compact_rows"):

        def count_call(*arguments, name=name, method=getattr(row_store.RowStore, name)):  # noqa: B008
            counts[name] += 1
            method(*arguments)

        monkeypatch.setattr(row_store.RowStore, name, count_call)
    return counts


def generate_events(rng, first_id, edit_share):
    for serial in range(first_id, first_id + 400):
        op, key = "insert", serial
        if rng.random() < edit_share:
            op, key = rng.choice(["insert", "add", "remove", "delete"]), rng.randrange(serial + 1)
            key = rng.choice([key, serial - rng.randrange(900)])
        items = rng.sample(ITEMS, rng.randrange(1, 5))
        time = 1_700_000_000 + serial - rng.choice([0, 0, 0, 300])
        yield {"op": op, "id": f"o{key}", "items": items, "time": time}


def assert_view_equals(view, expected):
    block = view.get_live_baskets()
    assert dict(zip(block.ids, map(frozenset, block.table), strict=True)) == expected
    pair = frozenset(ITEMS[:2])
    assert set(view.supporting(pair, limit=None)) == {id for id in expected if pair <= expected[id]}


@pytest.mark.parametrize("window", [1500, timedelta(seconds=1500)])
def test_window_across_drops_and_compactions_equals_oracle(collection_counts, window):
    rng, expected, views = random.Random(0), oracle.Window(window), []
    miner = Miner(min_support=0.02, window=window)
    for step in range(45):
        events = list(generate_events(rng, 400 * step, 0.05))
        if step % 20 == 19:  # Many rows for one basket, behind live rows.
            events += [{"id": "edited", "items": [ITEMS[n % 2]]} for n in range(3500)]
        miner.apply(events, now=1_800_000_000)
        expected.apply(events, now=1_800_000_000)
        assert_view_equals(miner.view(), expected.baskets)
        if step % 9 == 4:
            views.append((miner.view(), dict(expected.baskets)))
        if step % 27 == 26:
            del views[0]
    for view, baskets in views:
        assert_view_equals(view, baskets)
    frequent = oracle.mine_itemsets(expected.baskets.values(), miner.view().min_count)
    assert dict(miner.itemsets()) == frequent
    assert collection_counts["_drop_rows"] > 5
    assert collection_counts["_compact_rows"] > 1


def test_drop_prefix_releases_pages_only_after_every_earlier_array():
    first = arrays.allocate_zeros(2**20, np.int32)
    first[:] = 1
    pages, first_slice = np.frombuffer(first.base, np.int32), first[:10]
    last = arrays.drop_prefix(arrays.drop_prefix(first, 2**18), 2**18)
    del first
    assert pages.sum() == 2**20
    del first_slice
    assert (pages.sum(), last.sum()) == (2**19, 2**19)
