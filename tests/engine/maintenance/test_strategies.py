"""Every maintenance strategy matches the oracle after every batch."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer import Miner, mine
from streamer.engine.maintenance.levelwise_strategies import LEVELWISE_STRATEGIES
from streamer.settings.mining_settings import STRATEGIES
from tests.support import oracle
from tests.support.basket_generators import (
    BASKET,
    EXPLICIT_ALGORITHMS,
    generate_shop_baskets,
    get_itemset_counts,
    make_inserts,
    parse_itemset_counts,
)

EXAMPLE = [list(text) for text in "ABC AF ABCE ABDF CF ABC ABCE CDE BDE BD DF ABCD".split()]  # noqa: SIM905

BATCH = st.fixed_dictionaries(
    {
        "insert": st.lists(BASKET, max_size=12),
        "delete": st.just([]) | st.lists(st.integers(0, 30).map(str), max_size=8),
        "strategy": st.sampled_from(STRATEGIES),
        "min_count": st.none() | st.none() | st.integers(1, 6),
    }
)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    batches=st.lists(BATCH, min_size=2, max_size=7),
    min_support=st.sampled_from([0, 0.1, 0.25, 0.4]),
    max_length=st.none() | st.integers(1, 4),
    hash_buckets=st.none() | st.integers(2, 40),
    window=st.none() | st.integers(5, 25),
)
def test_strategy_random_batches_match_oracle(batches, **options):
    fixed_miners = {name: Miner(strategy=name, min_count=2, **options) for name in STRATEGIES}
    reconfigured_miner = Miner(min_count=2, **options)
    miners = {**fixed_miners, "reconfigured": reconfigured_miner}
    window, min_count, first_id = oracle.Window(options["window"]), 2, 0

    def assert_matches_oracle():
        threshold = oracle.get_threshold(len(window.baskets), options["min_support"], min_count)
        expected = oracle.mine_itemsets(window.baskets, threshold, options["max_length"])
        for name, miner in miners.items():
            assert get_itemset_counts(miner) == expected, name

    for batch in batches:
        reconfigured_miner.configure(strategy=batch["strategy"])
        events = [{"op": "delete", "id": key} for key in batch["delete"]]
        events += [
            {"id": key, "items": items}
            for key, items in make_inserts(batch["insert"], first_id).items()
        ]
        first_id += len(batch["insert"])
        window.apply(events)
        for miner in miners.values():
            miner.apply(events)
        assert_matches_oracle()
        if batch["min_count"]:
            min_count = batch["min_count"]
            for miner in miners.values():
                miner.configure(min_count=min_count)
            assert_matches_oracle()


@pytest.mark.parametrize("window", [None, 2500])
@pytest.mark.parametrize("order_baskets", [list, lambda baskets: sorted(baskets, key=sorted)])
@pytest.mark.parametrize("strategy", LEVELWISE_STRATEGIES)
def test_levelwise_strategy_mixed_batch_sizes_match_remine(strategy, order_baskets, window):
    baskets, stop = order_baskets(generate_shop_baskets(5000)), 0
    options = {"min_support": 0.003, "min_count": 5}
    miner = Miner(strategy=strategy, window=window, **options)
    for size in [1000, 1, 1500, 10, 300, 2000, 2, 187]:
        miner.apply(insert=make_inserts(baskets[stop : stop + size], stop))
        stop += size
        assert get_itemset_counts(miner) == get_itemset_counts(
            mine(baskets[:stop][-(window or stop) :], **options)
        )


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_strategy_documented_example_gives_documented_counts(strategy):
    growing_miner, sliding_miner = (Miner(min_support=0.4, strategy=strategy) for _ in range(2))
    for miner in (growing_miner, sliding_miner):
        miner.apply(insert=make_inserts(EXAMPLE[:9], 1))
        assert get_itemset_counts(miner) == parse_itemset_counts("A6 B6 C6 E4 AB5 AC4 BC4 ABC4")
        assert dict(miner.border().items()) == parse_itemset_counts("D3 F3 AE2 BE3 CE3")
    growing_miner.apply(insert=make_inserts(EXAMPLE[9:], 10))
    assert get_itemset_counts(growing_miner) == parse_itemset_counts("A7 B8 C7 D6 AB6 AC5 BC5 ABC5")
    assert dict(growing_miner.border().items()) == parse_itemset_counts("E4 F4 AD2 BD4 CD2")
    sliding_miner.apply(insert=make_inserts(EXAMPLE[9:], 10), delete=["1", "2", "3"])
    assert get_itemset_counts(sliding_miner) == parse_itemset_counts("A4 B6 C5 D6 AB4 BD4")
    assert dict(sliding_miner.border().items()) == parse_itemset_counts("E3 F3 AC3 AD2 BC3 CD2")


@pytest.mark.parametrize("strategy", LEVELWISE_STRATEGIES)
def test_levelwise_strategy_lower_threshold_finds_itemsets_outside_batch(strategy):
    miner = Miner(min_support=0.5, strategy=strategy)
    miner.apply(insert=make_inserts([["p", "q", "s"], ["r"], ["r"]]))
    update = miner.apply(delete=["2"])
    assert get_itemset_counts(miner) == dict.fromkeys(
        [*oracle.iterate_subsets("pqs"), frozenset("r")], 1
    )
    assert update.strategy == ("fup2h" if strategy == "fup2h" else "fup2")


@pytest.mark.parametrize("strategy", LEVELWISE_STRATEGIES)
def test_levelwise_strategy_identical_long_baskets_raise_threshold(strategy):
    miner = Miner(min_count=5, strategy=strategy, max_itemsets=200_000)
    miner.apply(insert=make_inserts([["p", "q"]] * 20))
    update = miner.apply(insert=make_inserts([list(range(60))] * 10, 20))
    assert update.limited
    assert get_itemset_counts(miner) == dict.fromkeys(oracle.iterate_subsets("pq"), 20)


@pytest.mark.parametrize("strategy", LEVELWISE_STRATEGIES)
def test_levelwise_strategy_billion_absent_pairs_are_not_enumerated(strategy):
    miner = Miner(min_count=2, strategy=strategy)
    for first_id in (0, 50_000):
        miner.apply(insert=make_inserts([[item] for item in range(50_000)], first_id))
    assert len(miner.itemsets()) == 50_000
    miner.configure(min_count=1)
    assert len(miner.itemsets()) == 50_000


@pytest.mark.parametrize("algorithm", EXPLICIT_ALGORITHMS)
def test_remine_any_algorithm_matches_oracle(algorithm):
    baskets = generate_shop_baskets(1500)
    miner = Miner(min_count=8, window=1000, strategy="remine", remine_algorithm=algorithm)
    for first_id in (0, 750):
        miner.apply(insert=make_inserts(baskets[first_id : first_id + 750], first_id))
    assert get_itemset_counts(miner) == oracle.mine_itemsets(baskets[500:], 8)
