"""Single-basket updates use the rule index and patched snapshots, and must equal the oracle."""

import random
from collections import Counter

import pytest

from streamer import Miner
from streamer.engine.rules import rule_table, tracker
from tests.engine.test_exactness import exceeds_tolerance, get_rule_sides
from tests.support import oracle

SETTINGS = [{}, {"max_consequent": 1}, {"antecedents": list("abcde")}, {"consequents": list("abc")}]


def get_counts(rules):
    return {
        get_rule_sides(rule): (
            rule.count,
            rule.antecedent_count,
            rule.consequent_count,
            rule.baskets,
        )
        for rule in rules
    }


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("tolerance", [0, 0.1])
def test_single_basket_updates_equal_oracle(monkeypatch, settings, tolerance):
    monkeypatch.setattr(tracker, "_SMALL_BATCH_DIVISOR", 1)
    monkeypatch.setattr(rule_table, "_PATCH_OVERHEAD_RULES", 0)
    monkeypatch.setattr(rule_table, "_MIN_MOVED_RULES", 30)
    rng, coverage, views = random.Random(1), Counter(), []
    miner = Miner(min_count=3, window=60, tolerance=tolerance, strategy="border", **settings)
    baskets, published, sides_by_id = [], {}, {}
    for serial in range(260):
        baskets.append(rng.choices("abcdefghi", [9, 8, 6, 5, 4, 3, 2, 1, 1], k=rng.randrange(1, 7)))
        update = miner.apply(insert={serial: baskets[-1]})
        expected = oracle.mine_rules(baskets[-60:], 3, **settings)
        changed = {
            sides: counts
            for sides, counts in expected.items()
            if sides in published and exceeds_tolerance(counts, published[sides], tolerance)
        }
        added = {sides: expected[sides] for sides in expected.keys() - published.keys()}
        assert (get_counts(update.added), get_counts(update.changed)) == (added, changed)
        assert set(map(sides_by_id.get, update.removed)) == published.keys() - expected.keys()
        sides_by_id |= {rule.id: get_rule_sides(rule) for rule in update.added}
        published = {sides: published.get(sides) for sides in expected} | added | changed
        views.append((miner.view(), published))
        table = miner._engine._rule_tracker.table
        coverage.update(indexed=bool(table._index), patched=bool(table._patches))
    for view, counts in views:  # Each is first read after all later updates.
        assert get_counts(view.get_published_rules()) == counts
    assert min(coverage.values()) > 20
