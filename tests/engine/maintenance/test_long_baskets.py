"""Mining stays exact and cheap with very long baskets, and their deletion ends `limited`."""

import random

import pytest

from streamer import Miner, mine
from streamer.engine.maintenance.levelwise_strategies import LEVELWISE_STRATEGIES
from tests.support.basket_generators import (
    EXPLICIT_ALGORITHMS,
    generate_shop_baskets,
    get_itemset_counts,
    make_inserts,
)


@pytest.mark.parametrize(
    ("long_count", "min_count", "max_length"), [(3, 8, None), (9, 8, 2), (64, 65, 3), (80, 75, 3)]
)
@pytest.mark.parametrize("copy_count", [1, 7])
def test_eclat_long_baskets_matches_apriori(long_count, min_count, max_length, copy_count):
    rng, items = random.Random(long_count), [f"i{number}" for number in range(600)]
    baskets = generate_shop_baskets(7000 // copy_count, item_count=600) * copy_count
    baskets += [rng.sample(items, rng.randrange(256, 400)) for _ in range(long_count)]
    rng.shuffle(baskets)
    options = {"min_count": min_count, "max_length": max_length}
    expected = mine(baskets, algorithm="apriori", **options)
    assert get_itemset_counts(mine(baskets, **options)) == get_itemset_counts(expected)


def test_eclat_pairs_only_in_long_baskets_are_not_enumerated():
    baskets = [[item] for item in range(5000)] + [list(range(5000))] * 10
    result = mine(baskets, min_count=11)
    assert len(result.itemsets()) == result.work.candidates == 5000


@pytest.mark.parametrize("length", [100, 1500])  # Overflows among the pairs, and among the items.
@pytest.mark.parametrize(
    "options",
    [{"strategy": "remine", "remine_algorithm": name} for name in ["auto", *EXPLICIT_ALGORITHMS]]
    + [{"strategy": name} for name in LEVELWISE_STRATEGIES],
    ids=lambda options: "-".join(options.values()),
)
def test_limited_after_deleting_long_baskets_is_cleared(options, length):
    miner = Miner(min_count=10, max_itemsets=1000, **options)
    miner.apply(insert=make_inserts([["p", "q"]] * 1000))
    long_baskets = make_inserts([["p", "q", *range(length)]] * 10, 1000)
    assert miner.apply(insert=long_baskets).limited
    update = miner.apply(delete=list(long_baskets))
    assert (update.limited, update.min_count) == (False, 10)
