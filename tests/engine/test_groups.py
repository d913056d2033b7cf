import pickle
from collections import Counter
from datetime import timedelta
from random import Random

import pandas as pd
import polars as pl
import pytest

import streamer
from streamer import InvalidEvent, InvalidInput, InvalidSetting, Miner
from streamer.engine.window import basket_window, row_store
from tests.support import oracle
from tests.support.group_oracle import (
    GROUPS,
    TAG_SETTINGS,
    WindowWithGroups,
    add_random_tags,
    get_rule_counts,
)
from tests.support.recommendation_oracle import find_related, summarize_related

ITEMS = "pqrstu"
ITEM_SETTINGS = [{}, {}, {"exclude": ["p"]}, {"absent": ["q"]}, {"ignore_baskets_over": 3}]


def make_events(store, items, count, **fields):
    prefix = f"{store}-{'-'.join(items)}"
    return [{"id": f"{prefix}-{n}", "items": items, "store": store} | fields for n in range(count)]


def generate_event(random, now):
    event = {
        "op": random.choice(["insert", "insert", "insert", "add", "add", "remove", "delete"]),
        "id": random.randrange(40),
        "items": random.sample(ITEMS, random.randint(1, 4)),
        "time": now - random.randrange(30),
    }
    return add_random_tags(random, event)


def check_groups(view, groups, item_settings):
    counted = {name: oracle.get_counted_baskets(groups[name], **item_settings) for name in groups}
    assert view.groups() == {name: len(baskets) for name, baskets in counted.items()}
    for name in GROUPS:
        baskets = counted.get(str(name), [])
        threshold = oracle.get_threshold(len(baskets), 0.25, 2)
        assert dict(view.itemsets(group=name)) == oracle.mine_itemsets(baskets, threshold)
        assert get_rule_counts(view.rules(group=name)) == oracle.mine_rules(baskets, threshold)
        assert view.count(["r", "s"], group=name) == sum({"r", "s"} <= b for b in baskets)
        if not item_settings:
            assert set(map(str, view.supporting([], group=name))) == set(groups.get(str(name), ()))
            assert summarize_related(view.related("r", group=name)) == find_related(baskets, "r", 2)


def test_miner_random_events_give_each_group_its_own_results(monkeypatch, tmp_path):
    monkeypatch.setattr(row_store, "MIN_GARBAGE", 2)
    monkeypatch.setattr(basket_window, "MIN_GARBAGE", 2)  # Compacts and rebuilds often.
    coverage = Counter()
    for seed in range(30):
        random, now = Random(seed), 1_800_000_000
        window = random.choice([None, 12, timedelta(seconds=90)])
        item_settings = random.choice(ITEM_SETTINGS)
        miner = Miner(window=window, min_count=2, min_support=0.25, **TAG_SETTINGS, **item_settings)
        expected, views = WindowWithGroups(window), []
        for _ in range(15):
            now += random.randrange(40)
            events = [generate_event(random, now) for _ in range(random.choice([1, 3, 25]))]
            miner.apply(events, now=now)
            expected.apply(events, now)
            if random.random() < 0.1:
                miner.save(tmp_path / "miner")
                miner = Miner.load(tmp_path / "miner")
            views.append((miner.view(), expected.get_groups()))
            check_groups(*views[-1], item_settings)
            check_groups(*random.choice(views), item_settings)  # An old view stays as it was.
            assert set(map(str, miner.view().get_live_baskets().ids)) == expected.baskets.keys()
        coverage.update(moves=expected.move_count, deletions=expected.owned_deletion_count)
    assert min(coverage.values()) > 50


def test_group_untouched_by_batch_is_not_mined_again():
    miner = Miner(group_by="store", min_count=2)
    miner.apply(make_events("a", ["tea", "jam"], 3) + make_events("b", ["gin", "lime"], 3))
    before = {name: miner.rules(group=name) for name in "ab"}
    miner.apply([*make_events("b", ["gin"], 1), {"op": "upsert_item", "item": "jam", "label": "J"}])
    assert miner.rules(group="a").itemset_index is before["a"].itemset_index
    assert miner.rules(group="b").itemset_index is not before["b"].itemset_index
    assert miner.items("jam", group="a")[0].label == "J"
    miner.configure(min_count=4)
    assert not miner.rules(group="a")


def test_group_over_budget_is_limited_alone_and_cache_fits_budget():
    miner = Miner(group_by="store", min_support=0.2, max_itemsets=100)
    events = make_events("wide", [f"item {n}" for n in range(30)], 2)
    for store in range(60):
        events += make_events(store, ["tea", "jam"], 2)
    miner.apply(events)
    assert (miner.view("wide").limited, miner.view("wide").min_count) == (True, 3)
    assert not miner.view().limited
    for store in range(60):
        assert (miner.view(store).limited, len(miner.rules(group=store))) == (False, 2)
    assert 3 * len(miner.view()._group_cache) <= 100


def test_max_groups_rejects_batch_and_frees_capacity_of_empty_groups():
    miner = Miner(group_by="store", max_groups=2)
    miner.apply(make_events("a", ["x"], 1))
    with pytest.raises(InvalidEvent, match=r"event 2, field store: .*max_groups \(2\)"):
        miner.apply(make_events("b", ["x"], 2) + make_events("c", ["x"], 1))
    assert miner.groups() == {"a": 1}
    miner.apply(delete=["a-x-0"])
    miner.apply(make_events("c", ["x"], 1) + make_events("d", ["x"], 2))
    assert list(miner.groups().items()) == [("d", 2), ("c", 1)]


def test_recommend_fallback_completes_group_with_marked_overall_entries():
    miner = Miner(group_by="store", min_count=2)
    events = make_events("small", ["tea", "jam"], 2) + make_events("small", ["egg"], 1)
    miner.apply(events + make_events("big", ["tea", "milk"], 5) + make_events("big", ["gin"], 9))

    def summarize(entries):
        return [(entry.item, entry.overall, entry.rule and entry.rule.baskets) for entry in entries]

    assert summarize(miner.recommend(["tea"], group="small")) == [("jam", False, 3)]
    assert summarize(miner.recommend(["tea"], group="small", fallback=True)) == [
        ("jam", False, 3),
        ("milk", True, 17),
        ("egg", False, None),
        ("gin", True, None),
    ]
    assert miner.related("tea", group="new") == []
    assert summarize(miner.related("tea", 1, group="new", fallback=True)) == [("milk", True, 17)]


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"op": "delete_owner", "owner": "x", "id": 1}, "field id: cannot be given"),
        ({"op": "delete_owner"}, "field owner: must be text"),
        ({"op": "delete_owner", "owner": " "}, "field owner: must be text"),
        ({"op": "delete_owner", "owner": ["x"]}, "field owner: must be text"),
        ({"id": 1, "items": [], "store": {}}, "field store: must be text"),
        ({"id": 1, "items": [], "store": "\ud800"}, "field store: must be text"),
        ({"id": 1, "items": [], "customer": []}, "field customer: must be text"),
        ({"id": 1, "items": [], "store": "x" * 1025}, "field store: is longer than max_name_bytes"),
    ],
)
def test_apply_invalid_tag_rejects_batch(event, message):
    miner = Miner(**TAG_SETTINGS)
    with pytest.raises(InvalidEvent, match=f"event 1, {message}"):
        miner.apply([*make_events("a", ["x"], 1), event])
    assert (len(miner), miner.groups()) == (0, {})


def test_groups_and_owners_without_their_settings_raise():
    with pytest.raises(InvalidEvent, match="owner_field is not set"):
        Miner().apply({"op": "delete_owner", "owner": "x"})
    with pytest.raises(InvalidInput, match="requires group_by"):
        Miner().rules(group="a")
    with pytest.raises(InvalidSetting, match="must differ"):
        Miner(group_by="customer", owner_field="customer")
    with pytest.raises(InvalidSetting, match="group_by cannot be 'id'"):
        Miner(group_by="id")


def test_tag_fields_may_share_names_with_other_event_fields():
    miner = Miner(group_by="category", owner_field="owner")
    miner.apply([{"id": n, "items": ["x"], "category": "web", "owner": n} for n in range(3)])
    miner.apply([{"id": 3, "items": ["x"]}, {"op": "delete_owner", "owner": 1.0}])
    assert (len(miner), miner.groups()) == (3, {"web": 2})


@pytest.mark.parametrize("library", [pd, pl])
def test_frame_columns_give_groups_and_owners(library):
    frame = library.DataFrame(
        {
            "order": [1, 1, 2, 3, 2, 4],
            "sku": ["tea", "jam", "tea", "gin", "jam", "tea"],
            "store": [7, 7, 7, 8, None, None],
            "customer": [900.0, 900.0, 901.0, None, 901.0, 900.0],
        }
    )
    result = streamer.mine(frame, basket="order", item="sku", group_by="store")
    result = pickle.loads(pickle.dumps(result))
    assert (result.baskets, result.groups()) == (4, {"7": 2, "8": 1})
    assert result.supporting(["gin"], group=8) == [3]
    with pytest.raises(InvalidInput, match="2 groups, more than max_groups"):
        streamer.mine(frame, basket="order", item="sku", group_by="store", max_groups=1)
    with pytest.raises(InvalidInput, match="rows of order '1' differ"):
        streamer.mine(frame.head(2), basket="order", item="store", group_by="sku")
    miner = Miner(**TAG_SETTINGS)
    miner.apply(frame, basket="order", item="sku")
    assert miner.rules(group=7) == result.rules(group="7")
    update = miner.apply([{"op": "delete_owner", "owner": owner} for owner in ("900.0", 900)])
    assert update.skipped.unknown_ids == 1
    assert miner.view().supporting([]) == [2, 3]


def test_tags_in_attributes_are_tags_and_not_items():
    miner = Miner(group_by="store", owner_field="customer", min_count=1)
    attributes = {"customer": "900", "store": "330.0", "colour": "red"}
    miner.apply([{"id": 1, "attributes": attributes}, {"id": 2, "items": [], "store": 330}])
    assert (dict(miner.itemsets()), miner.groups()) == ({frozenset({"colour=red"}): 1}, {"330": 2})
    miner.apply([{"op": "delete_owner", "owner": 900}])
    assert miner.groups() == {"330": 1}
