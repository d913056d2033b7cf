"""Basket generators, and conversion of results to the oracle's representation."""

import random

from hypothesis import strategies as st

from streamer.settings.mining_settings import EXACT_ALGORITHMS

EXPLICIT_ALGORITHMS = [name for name in EXACT_ALGORITHMS if name != "auto"]

ITEMS = st.sampled_from("abcdefgh")
BASKET = st.lists(ITEMS, max_size=7)


def generate_shop_baskets(basket_count, seed=0, item_count=300):
    """Generate baskets with Zipf-distributed items and some correlated item bundles."""
    rng = random.Random(seed)
    names = [f"i{index}" for index in range(item_count)]
    weights = [1 / (index + 3) for index in range(item_count)]
    bundles = [random.Random(index).sample(names[:80], 2 + index % 4) for index in range(12)]
    return [
        rng.choices(names, weights, k=rng.randint(1, 7))
        + (rng.choice(bundles) if rng.random() < 0.25 else [])
        for _ in range(basket_count)
    ]


def make_inserts(baskets, first_id=0):
    return {str(first_id + index): basket for index, basket in enumerate(baskets)}


def get_itemset_counts(result):
    return dict(result.itemsets().items())


def parse_itemset_counts(text):
    """Parse text such as `A6 AB5`: one character per item, then a one-digit count."""
    return {frozenset(token[:-1]): int(token[-1]) for token in text.split()}
