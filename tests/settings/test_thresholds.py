"""A threshold is a float, and means the simplest fraction that rounds to it."""

import json
import random
from fractions import Fraction

import numpy as np
import pytest

from streamer import InvalidSetting, Miner, mine
from streamer.settings.mining_settings import IncrementalSettings


@pytest.mark.parametrize(
    "min_support", [5 / 7, "5/7", str(5 / 7), Fraction(5, 7), np.float64(5 / 7)]
)
def test_min_support_equal_to_support_is_frequent(min_support):
    baskets = [["p"]] * 5 + [["q"]] * 2
    assert dict(mine(baskets, min_support=min_support).itemsets()) == {frozenset("p"): 5}
    assert Miner(min_support=min_support).apply(insert=dict(enumerate(baskets))).min_count == 5


def test_threshold_from_ratio_of_counts_is_that_ratio():
    rng = random.Random(0)
    basket_counts = [100, 7501, *(rng.randrange(1, 10 ** rng.randint(1, 7)) for _ in range(2000))]
    for basket_count in basket_counts:
        count = rng.randint(1, basket_count)
        settings = IncrementalSettings(min_support=count / basket_count)
        assert settings.min_support == Fraction(count, basket_count)
        assert settings.get_threshold(basket_count) == count


@pytest.mark.parametrize("value", [0.07, 0.1 + 0.2, 1e-300, 5e-324, 1 - 2**-53, 0, 1])
def test_threshold_rounds_back_to_given_float(value):
    assert float(IncrementalSettings(max_p_value=value).max_p_value) == value


@pytest.mark.parametrize("value", ["nan", "inf", "1e9999", "1/0", "-0.1", "", True])
def test_threshold_out_of_range_is_rejected(value):
    with pytest.raises(InvalidSetting, match="min_confidence cannot be"):
        IncrementalSettings(min_confidence=value)


@pytest.mark.parametrize("measure", ["confidence", "lift"])
def test_rule_measure_copied_as_threshold_keeps_rule(measure):
    rng = random.Random(1)
    result = mine([rng.sample("pqrstu", 3) for _ in range(211)], min_count=1, min_confidence=0)
    for rule in result.rules():
        copied = json.loads(json.dumps(getattr(rule, measure)))
        assert result.rules(**{f"min_{measure}": copied}).find(rule.id) == rule
