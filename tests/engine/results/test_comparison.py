from random import Random

import pytest
from scipy.stats import fisher_exact

from streamer import InvalidInput, Miner, compare, mine
from tests.support import oracle


def generate_shop(random, basket_count, jam_probability=0.7):
    """Return baskets with several correlated pairs. Tea implies jam with `jam_probability`."""
    baskets = []
    for _ in range(basket_count):
        items = set(random.sample("abcdefghij", 3))
        items |= {item.upper() for item in sorted(items) if random.random() < 0.6}
        if random.random() < 0.2:
            items |= {"tea", "jam"} if random.random() < jam_probability else {"tea"}
        baskets.append(items)
    return baskets


def test_compare_planted_difference_ranks_first_with_exact_counts():
    random = Random(1)
    sides = generate_shop(random, 2000), generate_shop(random, 3000, jam_probability=0.02)
    a, b = (mine(baskets, min_support=0.03) for baskets in sides)
    comparison = compare(a, b)
    assert (comparison[0].antecedent, comparison[0].consequent) == (("tea",), ("jam",))
    assert comparison[0].b.count < b.min_count
    assert comparison.tested == len({rule.id for result in (a, b) for rule in result.rules()})
    assert comparison.total == len(comparison) > 1
    adjusted = 0
    for rank, rule in enumerate(comparison):
        assert "jam" in rule.consequent
        itemsets = rule.antecedent + rule.consequent, rule.antecedent, rule.consequent, ()
        table = []
        for counts, baskets in zip((rule.a, rule.b), sides, strict=True):
            expected = [sum(set(itemset) <= basket for basket in baskets) for itemset in itemsets]
            actual = counts.count, counts.antecedent_count, counts.consequent_count, counts.baskets
            assert list(actual) == expected
            table.append([expected[0], expected[1] - expected[0]])
        p_value = 2 * fisher_exact(table, "greater").pvalue
        adjusted = max(adjusted, p_value * (comparison.tested - rank))
        assert rule.p_value == pytest.approx(adjusted, rel=1e-6, abs=0)
    mirrored = compare(b, a, limit=1)
    assert [(r.id, r.a, -r.difference) for r in mirrored] == [
        (comparison[0].id, comparison[0].b, comparison[0].difference)
    ]


def test_compare_random_halves_of_one_shop_finds_nothing():
    random = Random(2)
    baskets = generate_shop(random, 4000)
    for _ in range(10):
        random.shuffle(baskets)
        comparison = compare(mine(baskets[:2000]), mine(baskets[2000:]))
        assert comparison == []
        assert comparison.tested > 500


def test_compare_periods_and_groups_of_one_miner_use_their_own_baskets():
    random, miner = Random(3), Miner(group_by="store", min_support=0.1)
    first, second = generate_shop(random, 500), generate_shop(random, 500, jam_probability=0)
    for store, time, baskets in ("a", "2026-01-31", first), (None, "2026-02-01", second):
        miner.apply(
            {"id": f"{time}-{index}", "items": list(items), "store": store, "time": time}
            for index, items in enumerate(baskets)
        )
    view = miner.view()
    january, february = view.select_period(end="2026-02-01"), view.select_period("2026-02-01")
    assert dict(february.itemsets()) == oracle.mine_itemsets(second, 50)
    comparison = compare(january, february)
    assert (comparison[0].consequent, comparison[0].b.count) == (("jam",), 0)
    assert compare(miner.view("a"), view.exclude_group("a")) == comparison
    assert compare(miner.view("a"), miner.view("unknown")) == []


def test_compare_incompatible_arguments_raise():
    baskets = [["a", "b"]]
    with pytest.raises(InvalidInput, match="setting exclude differs"):
        compare(mine(baskets), mine(baskets, exclude=["a"]))
    with pytest.raises(InvalidInput, match="takes two results"):
        compare(baskets, baskets)
    with pytest.raises(InvalidInput, match="have no times"):
        mine(baskets).select_period("2026-01-01")
    assert compare(mine([]), mine([])).tested == 0
