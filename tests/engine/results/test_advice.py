import random
import re

import pytest

from streamer import Miner, mine
from streamer.engine.results import result as result_module
from streamer.settings.service_settings import build_miner_settings
from tests.support.basket_generators import make_inserts


def generate_long_tail(seed, basket_count=4000):
    """Baskets of rare items, in which no pair reaches 1% of the baskets."""
    rng = random.Random(seed)
    firsts = [rng.randrange(200) for _ in range(basket_count)]
    return [[first, rng.choice([200 + first, *rng.sample(range(400), 2)])] for first in firsts]


def parse_suggestion(advice):
    """Return the suggested settings and the stated number of rules."""
    changes, rule_count = re.search(r"Try (.*), for about ([\d,]+) rules?\.$", advice).groups()
    return dict(change.split(" = ") for change in changes.split(", ")), int(
        rule_count.replace(",", "")
    )


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"min_count": 99}, "No item is in 99 of the 3 baskets. Try min_count = 1, for about 2"),
        ({"min_count": 2}, "No two items are together in 2 of the 3 baskets. Try min_count = 1,"),
        ({"min_confidence": 0.9}, "No rule reaches a confidence of 0.9. Try min_confidence = 0.5,"),
        ({"max_length": 1}, "max_length is 1. Try max_length = 2,"),
        ({"min_lift": 9}, "exclude all of them. The lower thresholds tried give none"),
        ({"exclude": ["p"]}, "check that baskets have two items"),
    ],
)
def test_advice_without_rules_names_cause_and_thresholds(settings, expected):
    assert expected in mine([["p", "q"], ["p"], ["q"]], **settings).advice()


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"min_count": 500},
        {"min_support": 0.3, "min_count": 50},
        {"min_support": 0, "min_count": 50, "min_confidence": 1},
        {"prune_insignificant": True, "min_lift": 100},
        {"consequents": [7]},
    ],
)
@pytest.mark.parametrize("basket_count", [60, 4000])
def test_advice_applied_to_service_settings_gives_stated_rules(values, basket_count):
    baskets = generate_long_tail(0)[:basket_count] + [[200, 7]] * 2
    if basket_count == 60:
        values = values | {"prune_insignificant": False, "min_lift": None}
    miner = Miner(build_miner_settings(values))
    miner.apply(insert=make_inserts(baskets))
    changes, rule_count = parse_suggestion(miner.view().advice())
    miner.configure(build_miner_settings(values | changes))
    assert len(miner.rules()) == rule_count > 0
    assert miner.view().advice() is None


def test_advice_with_long_baskets_limits_max_length():
    baskets = [[n] for n in range(1000)] + 3 * [list(range(40))]
    changes, rule_count = parse_suggestion(mine(baskets).advice())
    assert changes == {"min_support": "0.002", "max_length": "2"}
    assert len(mine(baskets, **changes).rules()) == rule_count == 40 * 39


def test_advice_is_searched_again_only_after_large_change(monkeypatch):
    search_count, suggest_thresholds = 0, result_module.suggest_thresholds

    def count_search(*arguments):
        nonlocal search_count
        search_count += 1
        return suggest_thresholds(*arguments)

    def get_search_count():
        assert "Try" in miner.view().advice()
        return search_count

    monkeypatch.setattr(result_module, "suggest_thresholds", count_search)
    miner, baskets = Miner(), generate_long_tail(1)
    for start, stop, expected_count in (0, 2000, 1), (2000, 2010, 1), (2010, 4000, 2):
        miner.apply(insert=make_inserts(baskets[start:stop], start))
        assert get_search_count() == expected_count
    miner.configure(min_confidence=0.4)
    assert get_search_count() == 3
