import random
from fractions import Fraction

import pandas as pd
import pytest
from mlxtend.frequent_patterns import association_rules, fpgrowth
from mlxtend.preprocessing import TransactionEncoder
from scipy.stats import fisher_exact

from streamer import InvalidInput, Miner, mine
from streamer.model.recommendation import select_recommendations
from tests.support import oracle
from tests.support.recommendation_oracle import rank_for_cart

NAMES = ["tea", "jam", "Bun", "egg", "ham", "oil", "<b>\x1b"]


def generate_baskets(seed, basket_count=60):
    rng = random.Random(seed)
    return [
        sorted(set(rng.choices(NAMES, [6, 5, 4, 3, 2, 1, 1], k=rng.randrange(1, 7))))
        for _ in range(basket_count)
    ]


def get_expected_recommendations(rules, cart):
    best = {}
    for (antecedent, consequent), (z, a, c, n) in rules.items():
        [item, *other_items] = consequent
        if (
            antecedent <= cart
            and not other_items
            and item not in cart
            and z * n > a * c
            and ":" not in item
        ):
            best[item] = min(best.get(item, (0,)), (-Fraction(z, a), -Fraction(z * n, a * c), item))
    return [(item, float(-confidence)) for confidence, _, item in sorted(best.values())]


@pytest.mark.parametrize("seed", range(20))
def test_recommend_random_cart_matches_oracle(seed):
    rng, absent = random.Random(seed), ["egg"] * (seed % 2)
    result = mine(generate_baskets(seed), min_count=6, min_confidence=0.3, absent=absent)
    baskets = oracle.get_counted_baskets(generate_baskets(seed), absent=absent)
    for cart_size in range(5):
        cart = rng.sample([*NAMES, "unknown"], cart_size)
        [full_cart] = oracle.get_counted_baskets([cart], absent=absent)
        from_rules = get_expected_recommendations(oracle.mine_rules(baskets, 6, 0.3), full_cart)
        assert [
            (entry.item, entry.rule.confidence) for entry in result.recommend(cart, 2, fill=False)
        ] == from_rules[:2]
        related = rank_for_cart(baskets, full_cart, dict(from_rules), min_count=6)
        from_counts = [(item, z / a) for item, _, (z, a, _, _) in related]
        filled = result.recommend(cart, k=4)
        assert [(entry.item, entry.rule.confidence) for entry in filled] == (
            from_rules + from_counts
        )[:4]
        assert [entry.filled for entry in filled] == [
            entry.item not in dict(from_rules) for entry in filled
        ]


@pytest.mark.parametrize("seed", range(10))
def test_recommend_random_cart_matches_subscriber_order(seed):
    result = mine(generate_baskets(seed), min_count=2, min_confidence=0.1)
    cart = set(random.Random(seed).sample(NAMES[:5], 3))
    rules = [rule for rule in result.rules() if set(rule.antecedent) <= cart]

    def get_scores(entries):
        return [(entry.item, entry.rule.count, entry.rule.antecedent_count) for entry in entries]

    expected = get_scores(select_recommendations(rules, cart, 3))
    assert expected
    assert get_scores(result.recommend(cart, 3, fill=False)) == expected


def test_to_pandas_matches_mlxtend():
    encoder = TransactionEncoder()
    frame = pd.DataFrame(encoder.fit_transform(generate_baskets(1, 64)), columns=encoder.columns_)
    expected = fpgrowth(frame, min_support=0.125, use_colnames=True)
    result = mine(generate_baskets(1, 64), min_support=0.125, min_confidence=0.25)

    def sort_frame(frame, *keys):
        order = sorted(range(len(frame)), key=lambda row: [sorted(frame[key][row]) for key in keys])
        return frame.iloc[order].reset_index(drop=True)

    pd.testing.assert_frame_equal(
        sort_frame(result.itemsets().to_pandas(), "itemsets"), sort_frame(expected, "itemsets")
    )
    sides = "antecedents", "consequents"
    pd.testing.assert_frame_equal(
        sort_frame(result.rules().to_pandas(), *sides),
        sort_frame(association_rules(expected, min_threshold=0.25), *sides),
    )


def test_p_value_matches_scipy():
    rules = mine(generate_baskets(2, 20_000), min_support=0.05, min_confidence=0).rules()[::7]
    for rule, actual in zip(rules, rules.measure("p_value"), strict=True):
        z, a, c, n = rule.count, rule.antecedent_count, rule.consequent_count, rule.baskets
        expected = fisher_exact([[z, a - z], [c - z, n - a - c + z]], alternative="greater").pvalue
        assert actual == pytest.approx(expected, rel=1e-8, abs=1e-300)


def test_filters_and_sorting_match_list_operations():
    result = mine(generate_baskets(3), min_count=3, min_confidence=0.2)
    rules = result.rules()
    all_rules = list(rules)
    assert list(rules.containing(["tea", "jam"])) == [
        rule for rule in all_rules if {"tea", "jam"} <= {*rule.antecedent, *rule.consequent}
    ]
    assert rules.matching("bU") == rules.containing(["Bun"]) != []
    assert rules.containing(["unknown"]) == []
    bounds = {"min_confidence": 0.5, "min_lift": 1.1, "max_consequent": 1, "antecedents": NAMES[:4]}
    assert set(rules.where(**bounds)) == set(result.rules(**bounds)) != set()
    assert [rule.lift for rule in rules.sorted()] == sorted(
        (rule.lift for rule in all_rules), reverse=True
    )
    assert rules.sorted("confidence", limit=7) == rules.sorted("confidence")[:7]
    assert [rule.id for rule in rules.sorted("id", ascending=True)] == sorted(
        rule.id for rule in all_rules
    )
    assert rules.exclude_rules(rules[5:]) == all_rules[:5]
    assert rules.find(all_rules[-1].id) == rules[-1]
    assert rules.find("0" * 32) is None
    assert rules.find("?") is None
    page = result.itemsets().containing(["tea"]).get_page(offset=1, limit=3)
    counts = sorted(
        (count for items, count in result.itemsets().items() if "tea" in items), reverse=True
    )
    assert [record.count for record in page] == counts[1:4]


def test_supporting_returns_ids_of_matching_baskets():
    orders = {"a": ["tea", "jam"], "b": ["tea"], 3: ["jam", "tea", "bun"], "d": ["jam"]}
    miner = Miner()
    miner.apply(insert=orders)
    for result in (mine(orders), miner.view()):
        assert result.supporting(["tea", "jam"]) == ["a", 3]
        assert result.supporting(["tea"], without=["jam"]) == ["b"]


def test_preview_each_threshold_matches_mine():
    previews = mine(generate_baskets(4), min_support=0.5, max_rules=100).preview()
    for preview in previews[:-1]:
        result = mine(generate_baskets(4), min_support=preview.min_support)
        assert (len(result.itemsets()), len(result.rules())) == (preview.itemsets, preview.rules)
    assert len(previews) > 2
    assert previews[-1].rules is None


def test_repr_markup_and_control_characters_are_escaped():
    result = mine([["<b>\x1b", "tea"]] * 2)
    for table in (result, result.itemsets(), result.rules()):
        assert r"<b>\x1b" in repr(table)
        assert "&lt;b&gt;" in table._repr_html_()


def test_mine_groceries_returns_known_counts(get_data_path):
    lines = get_data_path("groceries_baskets.csv").read_text().splitlines()
    result = mine([line.split(",") for line in lines], min_support=0.001, min_confidence=0.8)
    for kind, itemset_count in ("frequent", 13492), ("closed", 13464), ("maximal", 7794):
        assert len(result.itemsets(kind)) == itemset_count, kind
    assert len(result.rules()) == 413
    assert len(result.rules(max_consequent=1)) == 410
    assert len(result.rules(max_consequent=1, prune_redundant=True)) == 392


def test_result_negative_limit_is_rejected():
    result = mine([["p", "q"]] * 3, min_count=2)
    with pytest.raises(InvalidInput, match="limit must be at least 0, got -1"):
        result.rules().sorted(limit=-1)
    with pytest.raises(InvalidInput, match="limit must be at least 0, got -1"):
        result.supporting(["p"], limit=-1)
