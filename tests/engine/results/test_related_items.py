import random
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest

from streamer import InvalidInput, Miner, mine
from streamer.engine.results import related_items, related_pairs
from streamer.model.recommendation import make_related_list
from tests.support import oracle
from tests.support.basket_generators import generate_shop_baskets, make_inserts
from tests.support.recommendation_oracle import (
    find_best_sellers,
    find_related,
    get_counts,
    rank_for_cart,
    summarize_related,
)


def get_items(entries):
    return [entry.item for entry in entries]


@pytest.mark.parametrize("seed", range(12))
def test_recommend_long_lists_match_oracle_across_expiry(seed, monkeypatch):
    monkeypatch.setattr(related_items, "_MAX_CACHE_BYTES", 10_000 if seed % 2 else 10**8)
    rng, baskets = random.Random(seed), generate_shop_baskets(3000, seed)
    names, min_count = [f"i{index}" for index in range(120)], rng.choice([1, 1, 3])
    ignored = rng.sample(names, 3)
    miner = Miner(min_support=0.9, min_count=min_count, exclude=ignored, window=2200)
    for start, stop in pairwise([0, 300, 2500, 2501, 3000]):
        miner.apply(insert=make_inserts(baskets[start:stop], start))
        window = oracle.get_counted_baskets(baskets[:stop][-2200:], exclude=ignored)
        for cart_size in 1, 2, 6, 14:
            cart, k = set(rng.sample(names[:30], cart_size)), rng.choice([3, 30, 400])
            excluded = set(rng.sample(names, rng.choice([0, 5, 110])))
            expected = rank_for_cart(window, cart, excluded, min_count=min_count)[:k]
            entries = miner.recommend(cart, k, exclude=excluded)
            assert [
                (entry.item, *entry.rule.antecedent, get_counts(entry.rule)) for entry in entries
            ] == expected
            unavailable = {*cart, *excluded, *get_items(entries)}
            best_sellers = [item for item in find_best_sellers(window) if item not in unavailable]
            completed = miner.recommend(cart, k, exclude=excluded, fallback=True)
            assert get_items(completed) == (get_items(entries) + best_sellers)[:k]
            assert not any(entry.rule for entry in completed[len(entries) :])


def test_find_pairs_of_all_items_in_old_view_matches_oracle(monkeypatch):
    monkeypatch.setattr(related_pairs, "_MIN_OUTPUT_CAPACITY", 50)
    baskets = generate_shop_baskets(600)
    miner = Miner(min_support=0.5, min_count=2, window=400)
    miner.apply(insert=make_inserts(baskets[:400]))
    view = miner.view()
    miner.apply(insert=make_inserts([[*basket, "a new item"] for basket in baskets[400:]], 400))
    assert miner.related("i0", 1)[0].item == "a new item"

    finder, window = view.pair_finder, oracle.get_counted_baskets(baskets[:400])
    sources = np.flatnonzero(finder.is_source).astype(np.int32)
    pairs = finder.find_pairs(sources, 7)
    rules = finder.build_rules(sources.repeat(np.diff(pairs.offsets)), pairs.codes, pairs.counts)
    assert len(rules) > 300
    for code, (start, stop) in zip(sources, pairwise(pairs.offsets), strict=True):
        source, source_rules = finder.vocabulary.labels[code], list(rules[start:stop])
        actual = [(*rule.consequent, get_counts(rule)) for rule in source_rules]
        assert actual == find_related(window, source, 2)[:7]
        scores = [entry.score for entry in make_related_list(source, source_rules)]
        assert scores == pairs.scores[start:stop].tolist()


def test_related_from_cached_counts_matches_oracle_in_any_order_of_views():
    rng, baskets = random.Random(0), generate_shop_baskets(1500, item_count=100)
    settings = {"ignore_baskets_over": 8, "exclude": ["i4"]}
    miner, window = Miner(min_support=0.5, window=600, **settings), oracle.Window(600)
    views = []
    for start, stop in pairwise([0, *range(600, 1500, 30)]):
        events = [{"id": n, "items": [*baskets[n], f"new {n // 9}"]} for n in range(start, stop)]
        for op in "delete", "add", "remove":
            events += [{"op": op, "id": stop - rng.randint(1, 60), "items": ["i0", "i1"]}] * 2
        miner.apply(events)
        window.apply(events)
        views.append((miner.view(), oracle.get_counted_baskets(window.baskets, **settings)))
        for view, counted in views[-1], rng.choice(views):
            for item in (f"i{index}" for index in rng.sample(range(40), 20)):
                assert summarize_related(view.related(item)) == find_related(counted, item)[:10]
    snapshot = miner.view().pair_finder._window
    cached_counts = [entry.counts for entry in snapshot.pair_count_cache._entries.values()]
    assert 5 < len(cached_counts) < 40
    assert sum(map(len, cached_counts)) <= 2 * snapshot.index.offsets[snapshot.index.row_count]


def test_related_ties_are_ordered_by_text_as_vocabulary_grows():
    miner, items = Miner(min_support=0.9, max_length=1), [f"{n * 37 % 101}" for n in range(101)]
    for item_count in 90, 92, 93, 101:
        miner.apply(insert={"only": ["tea", *items[:item_count]]})
        assert get_items(miner.related("tea", 200)) == sorted(items[:item_count])


def test_related_ignores_rule_thresholds_and_carries_mined_rule():
    baskets = [["tea", "jam"]] * 2 + [["tea", "bun"]] + [["egg"]] * 20
    result = mine(baskets, min_support=0.5, min_count=2, min_confidence=1)
    [entry] = result.related(" tea ")
    assert (entry.item, entry.filled) == ("jam", True)
    assert mine(baskets, min_count=2).rules().find(entry.rule.id) == entry.rule
    assert result.recommend(["tea"]) == [entry]
    assert result.recommend(["tea"], fill=False) == result.related("tea", 0) == []
    assert result.related("unknown") == result.related("tea", exclude=["jam"]) == []
    assert get_items(result.related("tea", fallback=True)) == ["jam", "egg", "bun"]
    assert get_items(result.recommend(["tea"], 1, fill=False, fallback=True)) == ["egg"]


def test_related_integer_items_stay_integers():
    assert summarize_related(mine([[1, 2], [1]]).related("1")) == [("2", (1, 2, 1, 2))]
    assert get_items(mine([[1, 2], [3]]).related(1, fallback=True)) == [2, 3]


def test_recommend_empty_window_returns_nothing():
    assert Miner().recommend(["tea"], fallback=True) == Miner().related("tea", 10**30) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"item": ["tea"]}, "not list"),
        ({"item": "tea", "k": -1}, "k must be at least 0"),
        ({"item": "tea", "exclude": "jam"}, "not a string"),
    ],
)
def test_related_invalid_argument_raises(arguments, message):
    with pytest.raises(InvalidInput, match=message):
        mine([["tea", "jam"]]).related(**arguments)


def test_recommend_large_cart_with_tied_pairs_uses_memory_linear_in_items():
    items = list(range(10_000, 13_000))
    result = mine([items, [-1], [-2]], min_support=0.9, min_count=1)
    result.recommend(items[:1])
    tracemalloc.start()
    try:
        recommendations = result.recommend(items[:2500], k=3)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert get_items(recommendations) == items[2500:2503]
    assert peak_bytes < 10_000 * len(items)
