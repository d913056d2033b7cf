"""Windows large enough to exercise the inverted index, the border and compaction."""

from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import numpy as np
import pytest

from streamer import Miner, mine


def generate_drifting_baskets(seed, item_count=300):
    """Yield (id, items) with a skewed distribution that shifts towards newer items."""
    rng = np.random.default_rng(seed)
    for serial in count():
        ranks = (rng.random(rng.integers(1, 9)) ** 3 * item_count).astype(int)
        yield f"o{serial}", (serial // 40 - ranks).tolist()


def assert_equals_mine(miner):
    view = miner.view()
    expected = mine(view.get_live_baskets().table, min_count=view.min_count)
    assert view.itemsets() == expected.itemsets()
    assert set(view.rules()) == set(expected.rules())


@pytest.mark.parametrize("max_border", [40_000_000, 30_000])
def test_border_with_drifting_items_equals_mine(max_border):
    miner = Miner(min_support=0.002, window=6000, strategy="border", max_border=max_border)
    stream, rule_ids = generate_drifting_baskets(0), set()
    for batch_size in [6000, 1, 500, 3000, 20, 900, 2500, 2500, 1, 4000]:
        update = miner.apply(insert=dict(islice(stream, batch_size)))
        rule_ids = rule_ids - set(update.removed) | {rule.id for rule in update.added}
        assert update.strategy == "border"
        assert rule_ids == {rule.id for rule in miner.rules()}
        assert_equals_mine(miner)


def test_border_counts_old_baskets_only_after_promotion():
    miner = Miner(min_count=3, strategy="border")
    miner.apply(insert=dict(enumerate([["p", "q"]] * 3 + [["p", "r"], ["p", "r"], ["r"]])))
    unpromoted = miner.apply(insert={"x": ["p", "q"]}).work
    assert (unpromoted.counted, unpromoted.passes, unpromoted.batch_counted) == (0, 0, 1)
    promoted = miner.apply(insert={"y": ["p", "q", "s"], "z": ["s", "q"], "w": ["s"]}).work
    assert (promoted.counted, promoted.passes) == (2, 0)


def test_window_with_expired_items_and_ids_releases_them():
    miner = Miner(min_count=5, window=1000)
    for start in range(0, 100_000, 1000):
        miner.apply(insert={n: ["tea", f"a{n}", f"b{n // 5}"] for n in range(start, start + 1000)})
    window = miner._engine._window
    assert len(window.vocabulary) < 20_000
    assert len(window.store.ids) < 20_000
    assert len(window.store.rows.deletion_numbers) < 20_000
    assert len(miner.rules()) == 200


def test_view_during_concurrent_writes_is_immutable():
    miner, stream = Miner(min_support=0.004, window=5000), generate_drifting_baskets(2)
    miner.apply(insert=dict(islice(stream, 5000)))
    view = miner.view()

    def query_view():
        rules = set(view.rules(min_confidence=0.1))
        return rules, view.count([3, 40]), view.supporting([100]), len(view.border())

    def apply_batches():
        for _ in range(60):
            miner.apply(insert=dict(islice(stream, 300)))

    expected = query_view()
    with ThreadPoolExecutor(1) as executor:
        writer = executor.submit(apply_batches)
        while not writer.done():
            assert query_view() == expected
    writer.result()
    assert set(miner.view().get_live_baskets().ids).isdisjoint(view.get_live_baskets().ids)
    assert query_view() == expected
    assert len(view.get_live_baskets()) == 5000


def test_limited_miner_without_headroom_does_not_search_for_lower_threshold():
    miner = Miner(min_count=2, max_itemsets=100, window=400, strategy="border")
    pairs = [[f"a{n}", f"b{n}"] for n in range(32)]
    miner.apply(insert=dict(enumerate([*pairs[:28] * 3, list("pqrstuv"), list("pqrstuv")])))
    fillers = {f"filler {n}": [] for n in range(200)}
    update = miner.apply(insert=dict(enumerate(pairs[28:] * 3, 100)) | fillers)
    assert (update.limited, update.min_count, len(miner.itemsets())) == (True, 3, 96)
    updates = [miner.apply(delete=[id]) for id in list(fillers)[:50]]
    assert sum(update.work.passes for update in updates) == 0
