"""Public data sets read unmodified, compared with counts from independent miners."""

import pytest

from streamer import mine
from streamer.model.timestamps import to_microseconds
from tests.support.file_fixtures import invoke_cli, parse_jsonl
from tests.support.processes import ServiceProcess

RETAIL = "online_retail.csv.gz --basket InvoiceNo --item StockCode --quantity"
BAKERY = "BreadBasket_DMS.csv --basket Transaction --item Item"
GROCERIES = "groceries_baskets.csv"
# The file and its flags, support, confidence; baskets, itemsets, rules with one consequent, rules.
RULE_CASES = [
    (GROCERIES, 0.001, 0.8, 9835, 13492, 410, 413),
    (GROCERIES, 0.001, 0.5, 9835, 13492, 5668, 5829),
    (GROCERIES, 0.006, 0.25, 9835, None, 463, None),
    (f"{RETAIL} none", 0.01, 0.5, 25900, 1087, 359, 375),
    (f"{RETAIL} Quantity", 0.01, 0.5, 20728, 1840, 775, 825),
    (BAKERY, 0.01, 0.5, 9531, 63, None, 12),
    ("basket_analysis_onehot.csv", 0.1, 0.5, 999, 169, None, 97),
]


@pytest.fixture
def resolve_arguments(get_data_path):
    def resolve_arguments(file_arguments):
        name, *flags = file_arguments.split()
        return [get_data_path(name), *flags]

    return resolve_arguments


def index_rule_counts(rules):
    return {
        (*rule["antecedent"], "→", *rule["consequent"]): (rule["count"], rule["baskets"])
        for rule in rules
    }


def fetch_records(service, resource):
    page = service.http.get(f"/v1/{resource}", params={"limit": 10_000}).json()
    assert page["total"] == len(page[resource])
    return page[resource]


@pytest.mark.parametrize(
    ("file_arguments", "expected"),
    [
        ("retail.dat --min-count 89", [7589]),
        ("retail.dat --min-count 441", [580, 580, 284]),
        ("T10I4D100K.dat --min-count 1000", [385, 385, 370]),
        ("T10I4D100K.dat --min-count 100", [27532]),
        ("mushroom.dat --min-count 2438", [2735, 427, 63]),
        ("mushroom.dat --min-count 1625", [53583, 1197, 158]),
        ("chess.dat --min-count 2557", [8227, 5083, 226]),
        (f"{GROCERIES} --min-support 0.001", [13492, 13464, 7794]),
    ],
)
def test_mine_itemset_counts_match_reference(resolve_arguments, file_arguments, expected):
    for show, count in zip(("frequent", "closed", "maximal"), expected, strict=False):
        result = invoke_cli(
            "mine", *resolve_arguments(file_arguments), "--show", show, "--format", "jsonl"
        )
        assert len(parse_jsonl(result)) == count, show


@pytest.mark.parametrize(
    "file_arguments, support, confidence, basket_count, itemset_count, "
    "single_consequent_count, rule_count",
    RULE_CASES,
)
def test_mine_rule_counts_match_reference(
    resolve_arguments,
    file_arguments,
    support,
    confidence,
    basket_count,
    itemset_count,
    single_consequent_count,
    rule_count,
):
    flags = (
        *resolve_arguments(file_arguments),
        "--min-support",
        support,
        "--min-confidence",
        confidence,
    )
    result = invoke_cli("mine", *flags, "--format", "jsonl")
    assert f"from {basket_count:,} baskets" in result.stderr
    if itemset_count is not None:
        assert f"and {itemset_count:,} frequent" in result.stderr
    if rule_count is not None:
        assert len(parse_jsonl(result)) == rule_count
    if single_consequent_count:
        result = invoke_cli("mine", *flags, "--format", "jsonl", "--max-consequent", 1)
        assert len(parse_jsonl(result)) == single_consequent_count


def test_mine_with_prune_redundant_matches_reference(resolve_arguments):
    flags = "--min-support 0.001 --min-confidence 0.8 --max-consequent 1 --prune-redundant"
    result = invoke_cli("mine", *resolve_arguments(f"{GROCERIES} {flags}"), "--format", "jsonl")
    assert len(parse_jsonl(result)) == 392


@pytest.mark.parametrize(
    ("file_arguments", "support", "confidence"), [row[:3] for row in RULE_CASES]
)
def test_feed_gives_service_same_rules_as_mine(
    resolve_arguments, tmp_path, file_arguments, support, confidence
):
    file_arguments = resolve_arguments(file_arguments)
    thresholds = (f"--min-support={support}", f"--min-confidence={confidence}")
    mined_rules = parse_jsonl(invoke_cli("mine", *file_arguments, *thresholds, "--format", "jsonl"))
    with ServiceProcess(tmp_path / "state", *thresholds) as service:
        invoke_cli("feed", *file_arguments, "--url", service.url)
        assert index_rule_counts(fetch_records(service, "rules")) == index_rule_counts(mined_rules)


def test_feed_with_30_day_window_matches_reference(resolve_arguments, tmp_path):
    file_arguments = resolve_arguments(f"{RETAIL} Quantity --time InvoiceDate")
    with ServiceProcess(tmp_path / "state", "--window=30d", "--min-support=0.02") as service:
        invoke_cli("feed", *file_arguments, "--url", service.url)
        status = service.get_status()
        assert (status["baskets"], status["limited"]) == (2971, False)
        assert len(fetch_records(service, "itemsets")) == 749


def test_feed_with_30_day_window_at_one_percent_is_limited_and_exact(resolve_arguments, tmp_path):
    file_arguments = resolve_arguments(f"{RETAIL} Quantity --time InvoiceDate")
    orders = parse_jsonl(invoke_cli("replay", *file_arguments, "--show", "events"))
    window_start_us = to_microseconds(orders[-1]["time"]) - 30 * 86_400_000_000
    window = [
        order["items"] for order in orders if to_microseconds(order["time"]) > window_start_us
    ]
    with ServiceProcess(tmp_path / "state", "--window=30d", "--min-support=0.01") as service:
        invoke_cli("feed", *file_arguments, "--url", service.url)
        status = service.get_status()
    assert (status["baskets"], status["limited"]) == (len(window), True) == (2971, True)
    expected = mine(window, min_count=status["min_count"])
    assert (status["itemsets"], status["rules"]) == (
        len(expected.itemsets()),
        len(expected.rules()),
    )
