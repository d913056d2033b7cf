from random import Random

import pytest

import streamer
from tests.support import oracle
from tests.support.catalog_oracle import apply_catalog_events, generate_catalog_event, make_upsert
from tests.support.recommendation_oracle import (
    find_best_sellers,
    find_related,
    rank_for_cart,
    summarize_related,
)

ITEMS = [f"i{index}" for index in range(12)]


def get_items(entries):
    return [entry.item for entry in entries]


@pytest.mark.parametrize("seed", range(12))
def test_ranking_with_catalog_matches_oracle(seed):
    random, catalog, window = Random(seed), {}, oracle.Window(25)
    # The support threshold leaves no mined rule, so all entries are related items or best sellers.
    miner = streamer.Miner(min_support=1, min_count=2, window=25)
    for step in range(14):
        events = [
            {"id": f"o-{step}-{index}", "items": random.sample(ITEMS[: step + 4], 3)}
            for index in range(5)
        ]
        events += [generate_catalog_event(random, ITEMS) for _ in range(random.choice([0, 0, 8]))]
        miner.apply(events)
        window.apply(apply_catalog_events(catalog, events))
        baskets = list(window.baskets.values())
        categories = {item: catalog.get(item, {}).get("category") for item in ITEMS}
        available = [item for item in ITEMS if catalog.get(item, {}).get("available", True)]
        for item in ITEMS:
            expected = find_related(baskets, item, 2, consequents=available)
            assert summarize_related(miner.related(item, 20)) == expected

        cart, category = random.sample(ITEMS, 2), random.choice([None, None, "Bakery", "Unused"])
        ranked = [
            entry[0] for entry in rank_for_cart(baskets, cart, min_count=2, consequents=available)
        ]
        cart_categories = {categories[item] for item in cart} - {None}
        best_sellers = find_best_sellers(baskets, available)
        best_sellers.sort(key=lambda item: categories[item] not in cart_categories)
        expected = [
            item
            for item in dict.fromkeys(ranked + best_sellers)
            if item not in cart and category in (None, categories[item])
        ]
        entries = miner.recommend(cart, 8, category=category, fallback=True)
        assert get_items(entries) == expected[:8]
        assert entries.unknown == sorted(set(cart) - catalog.keys() - set().union(*baskets))


@pytest.fixture
def miner():
    miner = streamer.Miner(min_count=2, exclude=["bag"])
    miner.apply(insert={1: [10, 11, "bag"], 2: [10, 11], 3: [10, 12], 4: [10, 12], 5: [13]})
    miner.apply(
        [make_upsert(10, label="Green tea", category="Tea"), make_upsert(99, label="Teapot")]
    )
    return miner


def test_unavailable_item_is_counted_and_has_recommendations_but_is_not_recommended(miner):
    assert get_items(miner.recommend([11], fill=False)) == [10]
    previous_view = miner.view()
    miner.apply(make_upsert("10", available=False))
    assert miner.recommend([11]) == miner.related(11) == []
    assert 10 not in get_items(miner.recommend([], fallback=True))
    assert get_items(miner.related(10)) == [11, 12]
    assert miner.count([10]) == 4
    assert get_items(previous_view.related(11)) == [10]


def test_recommend_reports_items_in_no_live_basket_and_not_in_catalog(miner):
    miner.apply(delete=[5])
    assert miner.recommend([10, 13, 99, "bag", "typo"]).unknown == ["13", "typo"]
    assert streamer.mine([["a", "b"]]).recommend(["a", "c"]).unknown == ["c"]


def test_search_matches_labels_and_codes(miner):
    assert [(entry.item, entry.count) for entry in miner.items("TEA")] == [("10", 4), ("99", 0)]
    assert get_items(miner.items()) == ["10", "11", "12", "13", "99"]
    assert get_items(miner.items("1", category="Tea")) == ["10"]
    assert not miner.rules().matching("green")
    assert len(miner.rules().matching("green", miner.catalog)) == 4


def test_recommend_category_list_raises_invalid_input(miner):
    with pytest.raises(streamer.InvalidInput, match="category must be text"):
        miner.recommend([10], category=["Tea"])
