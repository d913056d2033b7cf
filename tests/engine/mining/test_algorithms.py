"""Every mining algorithm matches the oracle."""

import csv
import gzip
from collections import defaultdict
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer import mine
from streamer.errors import BudgetExceeded
from streamer.settings.mining_settings import EXACT_ALGORITHMS
from tests.support import oracle
from tests.support.basket_generators import (
    BASKET,
    EXPLICIT_ALGORITHMS,
    ITEMS,
    generate_shop_baskets,
    get_itemset_counts,
    parse_itemset_counts,
)

ALL_ALGORITHMS = [*EXPLICIT_ALGORITHMS, "sample"]


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    runs=st.lists(st.tuples(BASKET, st.integers(1, 6)), max_size=25),
    min_count=st.integers(1, 12),
    max_length=st.none() | st.integers(1, 4),
    hash_buckets=st.none() | st.integers(2, 40),
    seed=st.integers(0, 9),
    exclude=st.lists(ITEMS, max_size=1),
    absent=st.lists(ITEMS, max_size=1),
)
def test_mine_every_algorithm_matches_oracle(runs, exclude, absent, **options):
    baskets = [basket for basket, repeat_count in runs for _ in range(repeat_count)]
    counted = oracle.get_counted_baskets(baskets, exclude, absent)
    expected = oracle.mine_itemsets(counted, options["min_count"], options["max_length"])
    options |= {"exclude": exclude, "absent": absent}
    for algorithm in EXACT_ALGORITHMS:
        result = mine(baskets, algorithm=algorithm, **options)
        assert get_itemset_counts(result) == expected, algorithm
    assert (
        get_itemset_counts(mine(baskets, algorithm="sample", **options)).items() <= expected.items()
    )


@pytest.fixture(scope="module", params=["shuffled", "sorted", "skewed"])
def dataset(request):
    baskets = generate_shop_baskets(3000)
    if request.param == "sorted":
        baskets.sort(key=sorted)
    if request.param == "skewed":  # Frequent only within the last few baskets.
        baskets += [[f"late{index}" for index in range(10)]] * 11
    return baskets, oracle.mine_itemsets(baskets, 12)


@pytest.mark.parametrize("algorithm", EXPLICIT_ALGORITHMS)
def test_mine_any_basket_order_matches_oracle(dataset, algorithm):
    baskets, expected = dataset
    assert get_itemset_counts(mine(baskets, min_count=12, algorithm=algorithm)) == expected


@pytest.mark.parametrize("algorithm", EXPLICIT_ALGORITHMS)
def test_mine_max_itemsets_raises_only_below_result_size(dataset, algorithm):
    baskets, expected = dataset
    options = {"min_count": 12, "algorithm": algorithm}
    assert get_itemset_counts(mine(baskets, max_itemsets=len(expected), **options)) == expected
    with pytest.raises(BudgetExceeded):
        mine(baskets, max_itemsets=len(expected) - 1, **options)


@pytest.mark.parametrize("algorithm", EXPLICIT_ALGORITHMS)
def test_mine_small_chunks_matches_oracle(dataset, algorithm, monkeypatch):
    monkeypatch.setattr("streamer.engine.counting.itemset_level._CHUNK_RANKS", 200)
    monkeypatch.setattr("streamer.engine.counting.pair_counting._MAX_CHUNK_TRIPLES", 100)
    monkeypatch.setattr("streamer.engine.counting.pair_counting._MAX_CELLS", 300)
    baskets, expected = dataset
    assert get_itemset_counts(mine(baskets, min_count=12, algorithm=algorithm)) == expected


@pytest.mark.parametrize("algorithm", ALL_ALGORITHMS)
def test_mine_identical_long_baskets_raises_budget_exceeded(algorithm):
    with pytest.raises(BudgetExceeded) as error:
        mine([list(range(60))] * 10, min_count=5, algorithm=algorithm, max_itemsets=200_000)
    assert error.value.min_count == 11


@pytest.mark.parametrize("algorithm", EXPLICIT_ALGORITHMS)
def test_mine_billion_candidate_pairs_without_occurrences_completes(algorithm):
    baskets = [[item] for item in range(50_000)] * 2
    assert len(mine(baskets, min_count=2, algorithm=algorithm).itemsets()) == 50_000


@pytest.mark.parametrize("algorithm", EXPLICIT_ALGORITHMS)
def test_mine_baskets_over_hash_limit_are_counted(algorithm):
    long_baskets = [["p", "q", "r", *range(start, start + 4000)] for start in (0, 4000)]
    result = mine([*long_baskets, ["p", "q", "r"]], min_count=3, algorithm=algorithm)
    assert get_itemset_counts(result) == dict.fromkeys(oracle.iterate_subsets("pqr"), 3)


@pytest.mark.parametrize("algorithm", EXPLICIT_ALGORITHMS)
def test_mine_textbook_example_returns_itemsets_and_border(algorithm):
    baskets = [list(word) for word in ["mcb", "mpj", "mb", "cj", "mpb", "mcbj", "cbj", "bc"]]
    result = mine(baskets, min_count=3, algorithm=algorithm)
    assert get_itemset_counts(result) == parse_itemset_counts("b6 c5 j4 m5 bc4 bm4 cj3")
    assert dict(result.border().items()) == parse_itemset_counts("p2 bj2 cm2 jm2")


def test_sample_result_is_incomplete_without_false_positives(dataset):
    baskets, expected = dataset
    result = mine(baskets, min_count=12, algorithm="sample")
    assert not result.complete
    assert get_itemset_counts(result).items() < expected.items()
    assert len(result.itemsets()) > 0.8 * len(expected)
    counts = get_itemset_counts(result)
    assert all(
        frozenset(subset) in counts
        for itemset in counts
        for subset in combinations(itemset, len(itemset) - 1)
        if subset
    )


def test_son_last_month_over_budget_completes_in_two_passes(get_data_path):
    orders = defaultdict(list)
    with gzip.open(get_data_path("online_retail.csv.gz"), "rt", errors="replace") as file:
        for line in csv.DictReader(file):
            if int(line["Quantity"]) > 0:
                orders[line["InvoiceNo"]].append(line["StockCode"])
    baskets = list(orders.values())
    with pytest.raises(BudgetExceeded):
        mine(baskets[-2971:], min_support=0.01)
    result = mine(baskets, min_support=0.01, algorithm="son")
    assert result.baskets == 20_728
    assert len(result.itemsets()) == 1_840
    assert result.work.passes == 2
    assert get_itemset_counts(result) == get_itemset_counts(mine(baskets, min_support=0.01))


@pytest.mark.parametrize(
    ("name", "min_count", "itemset_count"), [("retail.dat", 89, 7_589), ("chess.dat", 2_557, 8_227)]
)
def test_mine_public_data_returns_known_itemset_count(
    get_data_path, name, min_count, itemset_count
):
    baskets = [line.split() for line in get_data_path(name).read_text().splitlines()]
    expected = get_itemset_counts(mine(baskets, min_count=min_count))
    assert len(expected) == itemset_count
    for algorithm in EXPLICIT_ALGORITHMS:
        assert (
            get_itemset_counts(mine(baskets, min_count=min_count, algorithm=algorithm)) == expected
        )
