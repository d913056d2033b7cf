import random

import pytest

from streamer import InvalidSetting, mine


def get_texts(rules):
    return set(map(str, rules))


def test_prune_insignificant_leaves_only_planted_cause():
    rng, records = random.Random(0), []
    for _ in range(20_000):
        record = [f"{field}={rng.randrange(4)}" for field in ("os", "app", "zone", "plan")]
        is_cause = {"os=1", "app=2"} <= set(record)
        records.append(record + ["error"] * (rng.random() < (0.8 if is_cause else 0.01)))
    result = mine(records, min_support=0.002, consequents=["error"])
    assert len(result.rules(prune_redundant=True)) > 5
    assert get_texts(result.rules(prune_insignificant=True)) == {"app=2, os=1 → error"}
    assert result.rules().where(prune_insignificant=True) == result.rules(prune_insignificant=True)


def test_prune_insignificant_level_is_max_p_value_or_one_in_a_thousand():
    def mine_pairs(count, **settings):
        baskets = count * [["p", "q"], ["r"]]
        return get_texts(mine(baskets, prune_insignificant=True, **settings).rules())

    # The p-value is 1 / comb(2 * count, count): 1/924 for 6, and 1/3432 for 7.
    assert mine_pairs(6) == mine_pairs(7, max_p_value=0) == set()
    assert mine_pairs(7) == mine_pairs(6, max_p_value=1 / 924) == {"p → q", "q → p"}


def test_min_length_counts_both_sides_and_applies_after_prune_redundant():
    result = mine(3 * [["p", "q", "r"]] + [["s"]], min_length=3)
    assert {len(rule.antecedent + rule.consequent) for rule in result.rules()} == {3}
    assert len(result.rules()) == 6
    assert get_texts(result.rules(prune_redundant=True)) == {"p → q, r", "q → p, r", "r → p, q"}


def test_min_length_above_max_length_raises():
    with pytest.raises(InvalidSetting, match="min_length = 3 exceeds max_length = 2"):
        mine([["p"]], min_length=3, max_length=2)
