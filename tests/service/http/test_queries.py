from fractions import Fraction

import pytest

from streamer.engine.rules.measures import MEASURES
from streamer.model.verification_snapshot import VerificationSnapshot
from tests.support import oracle
from tests.support.http_service import (
    BASKETS,
    get_json,
    get_rule_sides,
    make_insert_events,
    make_pair_events,
)
from tests.support.rule_replica import get_rule_counts

WINDOW = {basket_id: frozenset(items) for basket_id, items in BASKETS.items()}
BASKET_COUNT = len(WINDOW)


@pytest.fixture(scope="module")
def expected_rules():
    return oracle.mine_rules(WINDOW.values(), 2, Fraction(1, 2))


def get_rules(service, **query):
    return get_json(service, "/v1/rules", **query)["rules"]


def find_rule(service, antecedent, consequent):
    [rule] = get_rules(service, antecedents=antecedent, consequents=consequent)
    return rule


def test_rules_default_query_equals_oracle(static_service, expected_rules):
    page = get_json(static_service, "/v1/rules")
    assert get_rule_counts(page["rules"]) == expected_rules
    assert (page["seq"], page["baskets"], page["min_count"]) == (
        static_service.get_status()["seq"],
        BASKET_COUNT,
        2,
    )
    assert (page["total"], page["limited"]) == (len(expected_rules), False)


@pytest.mark.parametrize("sort", [*MEASURES, "count", "id"])
def test_rules_any_sort_key_orders_and_paginates(static_service, sort):
    def get_sort_values(rules):
        return [float("inf") if rule[sort] is None else rule[sort] for rule in rules]

    all_rules = get_rules(static_service, sort=sort, measures=True)
    assert get_sort_values(all_rules) == sorted(
        get_sort_values(all_rules), reverse=sort not in ("p_value", "id")
    )
    assert len(set(get_sort_values(all_rules))) > 1
    ascending = get_rules(static_service, sort=sort, order="asc", measures=True)
    assert get_sort_values(ascending) == sorted(get_sort_values(all_rules))
    pages = [
        get_rules(static_service, sort=sort, measures=True, limit=4, offset=offset)
        for offset in range(0, len(all_rules) + 4, 4)
    ]
    assert [rule for page in pages for rule in page] == all_rules


@pytest.mark.parametrize(
    # In rule notation: A → C, with z baskets containing both sides, a containing A and c C.
    ("query", "predicate"),
    [
        ({"item": "jam"}, lambda A, C, z, a, c: "jam" in A | C),
        ({"item": ["jam", " tea "]}, lambda A, C, z, a, c: {"jam", "tea"} <= A | C),
        ({"item": "Cafe\u0301"}, lambda A, C, z, a, c: "Café" in A | C),
        ({"item": "salt, fine"}, lambda A, C, z, a, c: "salt, fine" in A | C),
        ({"search": "CAF"}, lambda A, C, z, a, c: "Café" in A | C),
        ({"min_confidence": "0.8"}, lambda A, C, z, a, c: 5 * z >= 4 * a),
        ({"min_support": "0.25"}, lambda A, C, z, a, c: 4 * z >= BASKET_COUNT),
        ({"max_length": "2"}, lambda A, C, z, a, c: len(A | C) == 2),
        ({"min_lift": "2"}, lambda A, C, z, a, c: z * BASKET_COUNT >= 2 * a * c),
        (
            {"min_interest": "0.25"},
            lambda A, C, z, a, c: 4 * abs(z * BASKET_COUNT - a * c) >= a * BASKET_COUNT,
        ),
        ({"max_consequent": "1"}, lambda A, C, z, a, c: len(C) == 1),
        ({"consequents": "tea,jam"}, lambda A, C, z, a, c: C.issubset({"tea", "jam"})),
        (
            {"antecedents": ["salt, fine", "milk"]},
            lambda A, C, z, a, c: A.issubset({"salt, fine", "milk"}),
        ),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_rules_filter_keeps_exactly_matching_rules(
    static_service, expected_rules, query, predicate
):
    expected_matches = {
        rule for rule, counts in expected_rules.items() if predicate(*rule, *counts[:3])
    }
    assert 0 < len(expected_matches) < len(expected_rules)
    page = get_json(static_service, "/v1/rules", **query)
    assert set(map(get_rule_sides, page["rules"])) == expected_matches
    assert page["total"] == len(expected_matches)


def test_rules_max_p_value_keeps_exactly_matching_rules(static_service):
    all_rules = get_rules(static_service, measures=True)
    expected_matches = {rule["id"] for rule in all_rules if rule["p_value"] <= 0.15}
    assert 0 < len(expected_matches) < len(all_rules)
    assert {rule["id"] for rule in get_rules(static_service, max_p_value=0.15)} == expected_matches


def test_rules_prune_redundant_applies_before_item_filter(static_service):
    redundant = frozenset({"scone", "tea"}), frozenset({"jam"})  # Redundant given scone → jam.
    assert redundant in map(get_rule_sides, get_rules(static_service, item="tea"))
    pruned = get_rules(static_service, item="tea", prune_redundant=True)
    assert pruned
    assert redundant not in map(get_rule_sides, pruned)


@pytest.mark.parametrize(
    "filters",
    [
        {"min_length": 3},
        {"prune_insignificant": True, "max_p_value": 0.2},
        {"min_length": 3, "prune_redundant": True},
    ],
)
def test_rules_length_and_significance_filters_equal_oracle(static_service, filters):
    expected = oracle.mine_rules(WINDOW, 2, **filters).keys()
    assert expected
    assert set(map(get_rule_sides, get_rules(static_service, **filters))) == expected


def test_itemsets_each_kind_equals_oracle(static_service):
    frequent = oracle.mine_itemsets(WINDOW.values(), 2)
    closed = {
        itemset: count
        for itemset, count in frequent.items()
        if all(frequent[other] < count for other in frequent if itemset < other)
    }
    maximal = {
        itemset: count
        for itemset, count in frequent.items()
        if not any(itemset < other for other in frequent)
    }
    for kind, expected_matches in ("frequent", frequent), ("closed", closed), ("maximal", maximal):
        page = get_json(static_service, "/v1/itemsets", kind=kind)
        assert {
            frozenset(entry["items"]): entry["count"] for entry in page["itemsets"]
        } == expected_matches
        assert page["total"] == len(expected_matches)
    longest = get_json(static_service, "/v1/itemsets", item="jam", sort="length", limit=1)
    assert longest["itemsets"] == [
        {"items": ["jam", "scone", "tea"], "count": 2, "support": 2 / BASKET_COUNT}
    ]
    assert longest["total"] == 4


@pytest.mark.parametrize(("items", "count"), [(["tea", "jam"], 4), (["ham"], 1), (["no such"], 0)])
def test_count_any_itemset_is_exact(static_service, items, count):
    response = get_json(static_service, "/v1/count", item=items)
    assert (response["count"], response["baskets"]) == (count, BASKET_COUNT)


def test_recommend_applies_k_and_fill(static_service):
    def get_recommendations(**query):
        entries = get_json(static_service, "/v1/recommend", **query)["recommendations"]
        return [(entry["item"], entry["filled"]) for entry in entries]

    assert get_recommendations(item="scone") == [("jam", False), ("tea", False)]
    assert get_recommendations(item="scone", k=1) == [("jam", False)]
    assert get_recommendations(item="jam", fill=False) == [("tea", False)]
    assert get_recommendations(item="jam") == [("tea", False), ("scone", True)]
    assert get_recommendations(item="no such") == []
    assert get_recommendations(item="jam", exclude="tea") == [("scone", True)]
    assert get_recommendations(k=2, fallback=True) == [("tea", True), ("jam", True)]


def test_related_applies_k_exclude_and_fallback(static_service):
    def get_related(**query):
        entries = get_json(static_service, "/v1/related", item="jam", **query)["recommendations"]
        return [(entry["item"], entry["rule"] and entry["rule"]["count"]) for entry in entries]

    assert get_related() == [("tea", 4), ("scone", 2)]
    assert get_related(k=1) == [("tea", 4)]
    assert get_related(k=2, exclude="tea", fallback=True) == [("scone", 2), ("milk", None)]
    for query, message in ("", "item is required"), ("item=a&item=b", "expected once"):
        response = static_service.http.get(f"/v1/related?{query}")
        assert response.status_code == 400
        assert message in response.json()["error"]


def test_explanation_returns_measures_and_basket_ids(static_service):
    rule = find_rule(static_service, "jam", "tea")
    response = get_json(static_service, f"/v1/rules/{rule['id']}")
    assert response["rule"] == rule
    assert set(response["measures"]) == set(MEASURES)
    assert response["measures"]["jaccard"] == 4 / 8
    assert sorted(response["supporting"]) == ["o-1", "o-2", "o-3", "o-4"]
    assert response["contradicting"] == ["o-7"]
    assert len(get_json(static_service, f"/v1/rules/{rule['id']}", limit=2)["supporting"]) == 2
    exact_rule_response = get_json(
        static_service, f"/v1/rules/{find_rule(static_service, 'scone', 'jam')['id']}"
    )
    assert exact_rule_response["measures"]["conviction"] is None


def test_rule_added_changed_and_removed_appears_in_history_and_changes(service):
    get_json(service, "/v1/changes")
    added_seq = service.post_events(make_pair_events("history"))["seq"]
    rule_id = find_rule(service, "history-a", "history-b")["id"]
    assert rule_id in [
        entry["rule"]["id"] for entry in get_json(service, "/v1/changes")["gained"][:2]
    ]

    changed_seq = service.post_events(make_insert_events({"history-x": ["history-a"]}))["seq"]
    response = get_json(service, f"/v1/rules/{rule_id}")
    assert response["appeared"]["seq"] == added_seq
    history = [
        (entry["seq"], entry["change"], entry["rule"]["confidence"])
        for entry in response["history"]
    ]
    assert history == [(added_seq, "added", 1), (changed_seq, "changed", 2 / 3)]

    removed_seq = service.post_events([{"op": "delete", "id": "history-0"}])["seq"]
    assert service.http.get(f"/v1/rules/{rule_id}").status_code == 404
    lost = get_json(service, "/v1/changes", limit=2)["lost"]
    assert {(entry["seq"], *entry["rule"]["antecedent"]) for entry in lost} == {
        (removed_seq, "history-a"),
        (removed_seq, "history-b"),
    }


def test_preview_each_threshold_equals_oracle(static_service):
    thresholds = get_json(static_service, "/v1/preview")["thresholds"]
    assert len({row["min_count"] for row in thresholds}) > 1
    for row in thresholds:
        assert row["itemsets"] == len(oracle.mine_itemsets(WINDOW.values(), row["min_count"]))
        assert row["rules"] == len(
            oracle.mine_rules(WINDOW.values(), row["min_count"], Fraction(1, 2))
        )


def test_verify_returns_window_and_rules(static_service, expected_rules):
    snapshot = VerificationSnapshot.decode(static_service.http.get("/v1/verify").content)
    assert sorted(map(sorted, snapshot.to_basket_table())) == sorted(map(sorted, BASKETS.values()))
    assert {
        (frozenset(rule.antecedent), frozenset(rule.consequent)) for rule in snapshot.rules
    } == {*expected_rules}
    assert sorted(snapshot.published) == sorted(rule.id for rule in snapshot.rules)
    assert (snapshot.min_count, snapshot.settings["min_count"]) == (2, 2)


@pytest.mark.parametrize(
    ("url", "expected_message"),
    [
        ("/v1/rules?limit=10001", "limit='10001': expected an integer from 0 to 10,000"),
        ("/v1/rules?sort=best", "sort='best': expected one of certainty, confidence"),
        ("/v1/rules?min_lfit=2", "unknown parameter 'min_lfit'"),
        ("/v1/rules?limit=1&limit=2", "limit is given 2 times"),
        ("/v1/rules?min_confidence=80", "min_confidence='80': expected a number from 0 to 1"),
        ("/v1/itemsets?kind=open", "kind='open': expected one of closed, frequent, maximal"),
        ("/v1/count", "?item=tea"),
        ("/v1/updates?item=", "item='': expected non-empty item names"),
    ],
)
def test_query_invalid_parameter_returns_400_with_expected_values(
    static_service, url, expected_message
):
    response = static_service.http.get(url)
    assert response.status_code == 400
    assert expected_message in response.json()["error"]


def test_probes_and_metrics_ready_service_return_200(static_service):
    assert get_json(static_service, "/healthz") == {"alive": True}
    assert get_json(static_service, "/readyz") == {"ready": True}
    assert "\nstreamer_subscribers " in static_service.http.get("/metrics").text
