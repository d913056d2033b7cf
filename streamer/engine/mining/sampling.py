"""Mines a random sample, and verifies its itemsets against all baskets."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from math import sqrt

import numpy as np

from streamer.engine.counting.itemset_level import (
    NOT_FOUND,
    iterate_levels,
    join_and_prune,
    make_empty_level,
)
from streamer.engine.counting.itemset_tree import ItemsetTree
from streamer.engine.counting.ranked_baskets import get_ranks_by_code
from streamer.engine.counting.support_counter import SupportCounter
from streamer.engine.mining.apriori import count_all_pairs, count_chunk
from streamer.engine.mining.context import BudgetOverflowError, MiningContext
from streamer.engine.mining.eclat import mine_eclat
from streamer.engine.mining.lattice import Lattice
from streamer.engine.mining.son import MIN_DIVISIBLE_THRESHOLD, mine_subset
from streamer.engine.window.basket_set import BasketSet

_INITIAL_SAMPLE_COUNT = 128  # Expected count, in the first sample, of an itemset at the threshold.
# The margin is then at most two percentage points of support. On dense data, each point that the
# threshold is lowered adds a fifth or so to the itemsets.
_MIN_SAMPLE_BASKETS = 10_000
_MARGIN_DEVIATIONS = 4  # Standard deviations by which Toivonen lowers the sample's threshold.


def mine_sample(baskets: BasketSet, context: MiningContext) -> ItemsetTree:
    """Return only frequent itemsets, with exact counts. False negatives are possible."""
    lattice = Lattice.from_baskets(baskets, context)
    sample_tree = next(_mine_samples(baskets, lattice, lambda expected, _: 0.9 * expected), None)
    if sample_tree is None:
        return mine_eclat(baskets, context)
    counter = SupportCounter(baskets, lattice.codes)
    context.stats.passes += 1
    rank_by_code = get_ranks_by_code(lattice.codes, len(baskets.vocabulary))
    for level in iterate_levels(sample_tree, 1, rank_by_code):
        count_chunk(lattice, level, counter.count_level)
    return lattice.build_tree()


def mine_toivonen(baskets: BasketSet, context: MiningContext) -> ItemsetTree:
    """Toivonen (1996). Exact: a false negative implies a frequent set in the negative border."""
    item_lattice = Lattice.from_baskets(baskets, context)
    if not item_lattice.may_have_pairs:
        return item_lattice.build_tree()
    counter = SupportCounter(baskets, item_lattice.codes)
    for sample_tree in _mine_samples(baskets, item_lattice, _lower_by_margin):
        lattice = Lattice(len(baskets), baskets.item_counts, context)
        if _verify_sample(sample_tree, lattice, counter):
            return lattice.build_tree()
    return mine_eclat(baskets, context)


def _lower_by_margin(expected: float, variance: float) -> float:
    return max(expected - _MARGIN_DEVIATIONS * sqrt(variance), expected / 2)


def _mine_samples(
    baskets: BasketSet, lattice: Lattice, lower_threshold: Callable[[float, float], float]
) -> Iterator[ItemsetTree]:
    """Yield the tree of each sample that fits the budget, doubling the fraction while below 1.

    `lower_threshold(mean, variance)` returns the threshold for a sample, from the distribution of
    the count in it of an itemset at the threshold.
    """
    context = lattice.context
    rng = np.random.default_rng(context.settings.seed)
    support = min(context.threshold / max(len(baskets), 1), 1)
    sample_size = max(_INITIAL_SAMPLE_COUNT / support, _MIN_SAMPLE_BASKETS)
    fraction = min(sample_size / max(len(baskets), 1), 1 / 2)
    while fraction < 1 and context.threshold >= MIN_DIVISIBLE_THRESHOLD:
        sample = baskets.select_rows(baskets.rows[rng.random(len(baskets)) < fraction])
        expected = support * len(sample)  # The count is hypergeometric.
        threshold = int(lower_threshold(expected, expected * (1 - support) * (1 - fraction)))
        threshold = max(threshold, MIN_DIVISIBLE_THRESHOLD // 2)
        with suppress(BudgetOverflowError):
            yield mine_subset(sample, lattice.codes, threshold, context.settings)
        fraction *= 2


def _verify_sample(sample_tree: ItemsetTree, lattice: Lattice, counter: SupportCounter) -> bool:
    """Count `sample_tree` and its negative border; return whether the border is all infrequent.

    The counts are independent, so this is one pass. It proceeds by length only to bound memory.
    """
    if len(sample_tree.codes) < len(lattice.codes):
        return False
    lattice.context.stats.passes += 1
    count_all_pairs(lattice, counter)
    rank_by_code = get_ranks_by_code(lattice.codes, len(counter.baskets.vocabulary))
    levels = iterate_levels(sample_tree, 1, rank_by_code)
    for length in range(2, lattice.context.max_length + 1):
        sample_level = next(levels, make_empty_level(length))
        if (sample_level.find_rows(lattice.get_level(length)) == NOT_FOUND).any():
            return False
        if not len(sample_level) or length == lattice.context.max_length:
            break
        for candidates in join_and_prune(sample_level):
            count_chunk(lattice, candidates, counter.count_level)
    return True
