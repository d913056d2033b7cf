"""Small batches extend the tree in place, and give the result of mining the source baskets."""

import random
from collections import Counter

import pytest

from streamer import Miner
from streamer.engine.maintenance import levelwise_update, planner
from tests.engine.test_exactness import Subscriber, get_rule_sides
from tests.support import oracle


@pytest.mark.parametrize("lookups_per_scan", [0, 8192])
@pytest.mark.parametrize("strategy", ["fup", "uwep", "fup2", "fup2h"])
def test_levelwise_strategy_with_small_batches_equals_oracle(
    monkeypatch, strategy, lookups_per_scan
):
    rng, coverage, update_projection = random.Random(strategy), Counter(), planner.update_projection

    def count_projection(*arguments):
        tree, touches = update_projection(*arguments)
        coverage.update(batches=1, winners=len(tree) - len(arguments[1]))
        return tree, touches

    monkeypatch.setattr(planner, "update_projection", count_projection)
    monkeypatch.setattr(levelwise_update, "_LOOKUPS_PER_SCAN", lookups_per_scan)
    window = 300 if strategy.startswith("fup2") else None
    miner, subscriber = Miner(min_support=0.02, window=window, strategy=strategy), Subscriber()
    baskets = []
    for size in [300, *rng.choices([1, 2, 8], k=40)]:
        start = len(baskets)  # The popular items drift, so that new ones become frequent.
        for serial in range(start, start + size):
            baskets.append([str(serial // 60 - int(rng.random() ** 2 * 9)) for _ in range(4)])
        update = miner.apply(insert=dict(enumerate(baskets[start:], start)))
        subscriber.apply_update(update, 0.05)
        live = baskets[-(window or len(baskets)) :]
        threshold = oracle.get_threshold(len(live), 0.02)
        assert dict(miner.itemsets()) == oracle.mine_itemsets(live, threshold)
        expected = oracle.mine_rules(live, threshold)
        assert set(map(get_rule_sides, subscriber.rules.values())) == expected.keys()
    assert coverage["batches"] == 40
    assert coverage["winners"] > 10
