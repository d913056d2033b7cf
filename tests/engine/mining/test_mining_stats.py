"""`MiningStats` shows the work that each algorithm avoids."""

from math import comb

import pytest

from streamer import Miner, mine
from tests.support import oracle
from tests.support.basket_generators import generate_shop_baskets, get_itemset_counts, make_inserts

BASKETS = generate_shop_baskets(6000)


def get_mining_stats(algorithm, baskets=BASKETS, **options):
    return mine(baskets, algorithm=algorithm, **{"min_count": 20, **options}).work


def get_update_stats(strategy, **options):
    """Return the stats of a batch of 600 baskets that follows one of 5,400."""
    miner = Miner(min_support=0.004, strategy=strategy, **options)
    miner.apply(insert=make_inserts(BASKETS[:5400]))
    update = miner.apply(insert=make_inserts(BASKETS[5400:], 5400))
    assert update.strategy == strategy
    return update.work


def test_apriori_pair_counting_uses_smaller_of_matrix_and_triples():
    halves = [list(range(10)), list(range(10, 20))]
    dense = get_mining_stats("apriori", halves * 20, max_length=2)
    assert dense.counted == 20 + comb(20, 2)
    disjoint_pairs = [[item, item + 1] for item in range(0, 400, 2)]
    sparse = get_mining_stats("apriori", disjoint_pairs * 20, max_length=2)
    assert (sparse.candidates, sparse.counted) == (400 + comb(400, 2), 400 + 200)


def test_pcy_additional_hash_table_prunes_more_pairs():
    counted = {
        algorithm: get_mining_stats(algorithm, max_length=2, hash_buckets=8000).counted
        for algorithm in ("apriori", "pcy", "multistage", "multihash")
    }
    assert counted["multistage"] < counted["pcy"] < counted["apriori"] / 2
    assert counted["multihash"] < counted["pcy"]


def test_pcy_variants_only_multistage_adds_a_pass():
    passes = [
        get_mining_stats(name, max_length=2).passes for name in ("pcy", "multistage", "multihash")
    ]
    assert passes == [2, 3, 2]


def test_pcy_triples_counts_fewer_than_apriori():
    def count_triples(algorithm):
        return (
            get_mining_stats(algorithm, max_length=3).counted
            - get_mining_stats(algorithm, max_length=2).counted
        )

    assert 0 < count_triples("pcy") < count_triples("apriori")


def test_son_long_itemsets_takes_two_passes():
    son = get_mining_stats("son")
    assert son.passes == 2 < get_mining_stats("apriori").passes
    assert son.counted > len(mine(BASKETS, min_count=20).itemsets())  # Implies several partitions.


def test_toivonen_unrepresentative_sample_retries():
    # A 50% sample sometimes contains fewer than two of the six baskets with p and q.
    baskets = [["p", "q"]] * 6 + [["p"], ["q"]] * 30
    results = [mine(baskets, min_count=6, algorithm="toivonen", seed=seed) for seed in range(40)]
    assert all(get_itemset_counts(result) == oracle.mine_itemsets(baskets, 6) for result in results)
    assert {result.work.passes for result in results} == {2, 4}


def test_fup_unchanged_baskets_counts_fewer_candidates_than_remine():
    fup = get_update_stats("fup").counted
    assert 0 < fup < get_update_stats("remine").counted / 5
    assert fup < get_update_stats("remine", remine_algorithm="apriori").counted / 5


def test_uwep_generates_fewer_candidates_than_fup():
    assert 0 < get_update_stats("uwep").candidates < get_update_stats("fup").candidates


@pytest.mark.parametrize("window", [None, 5400, 5700])
def test_fup2h_batch_counts_fewer_candidates_than_fup2(window):
    hashed, unhashed = (get_update_stats(name, window=window) for name in ("fup2h", "fup2"))
    assert 0 < hashed.batch_counted < unhashed.batch_counted


@pytest.mark.parametrize("strategy", ["fup", "uwep"])
def test_update_loser_supersets_are_not_counted(strategy):
    miner = Miner(min_support=0.5, strategy=strategy)
    miner.apply(insert=make_inserts([list("pqr")] * 2))
    update = miner.apply(insert=make_inserts([list("pr"), list("qr"), list("r")], 2))
    assert frozenset("pq") not in miner.itemsets()
    assert update.work.batch_counted == 3  # The three pairs, and not pqr.


def test_border_without_promotions_reads_no_unchanged_basket():
    miner = Miner(min_count=20, strategy="border")
    miner.apply(insert=make_inserts([list("pq")] * 30 + [list("qr")] * 30 + [list("pr")] * 5))
    stats = miner.apply(insert=make_inserts([list("pqr")], 100)).work
    assert (stats.counted, stats.passes) == (0, 0)
    assert stats.batch_counted > 0
