import json
from datetime import date, timedelta

import pytest

from tests.support.commands import BASKETS
from tests.support.file_fixtures import invoke_cli
from tests.support.processes import run_streamer


@pytest.fixture
def orders_path(tmp_path):
    """An order a day, newest first. Tea goes with jam for 150 days, then with honey for 50."""
    lines = [
        f"{day},{item},{date(2024, 1, 1) + timedelta(day)}\n"
        for day in reversed(range(200))
        for item in ("tea", "jam" if day < 150 else "honey")
    ]
    (tmp_path / "orders.csv").write_text("order,sku,day\n" + "".join(lines))
    (tmp_path / "shop.toml").write_text('basket = "order"\nitem = "sku"\nwindow = 100\n')
    return tmp_path / "orders.csv"


def run_evaluate(orders_path, *flags, exit_code=0):
    config_path = orders_path.with_name("shop.toml")
    return invoke_cli("evaluate", orders_path, "--config", config_path, *flags, exit_code=exit_code)


def test_evaluate_compares_windows_in_time_order(orders_path):
    flags = "--time", "day", "--k", "1", "--compare", "window=20d,170,default"
    result = run_evaluate(orders_path, *flags, "--format", "jsonl")
    rows = list(map(json.loads, result.stdout.splitlines()))
    assert [(row["settings"]["window"], row["baskets"], row["trials"]) for row in rows] == [
        ("20d", 20, 20),
        ("170", 170, 20),
        ("default", 180, 20),
    ]
    assert 1 == rows[0]["hit_rate"] > rows[1]["hit_rate"] > 0


def test_evaluate_table_has_row_per_combination(orders_path):
    result = run_evaluate(orders_path, "--compare", "min-count=2,500", "--compare", "k=1,2")
    header, *rows = map(str.split, result.stdout.splitlines())
    assert header[:5] == ["min_count", "k", "baskets", "rules", "trials"]
    assert [row[:4] for row in rows] == [
        ["2", "1", "100", "2"],
        ["2", "2", "100", "2"],
        ["500", "1", "100", "0"],
        ["500", "2", "100", "0"],
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--compare", "window"), "needs NAME=VALUES"),
        (("--compare", "windw=1,2"), "did you mean window"),
        (("--compare", "window=5,30d"), "have no times"),
        (("--holdout", "0"), "holdout must be above 0"),
        (("--max-basket-items", "1"), "max_basket_items"),
    ],
)
def test_evaluate_invalid_option_fails(orders_path, flags, message):
    result = run_evaluate(orders_path, *flags, exit_code=1)
    assert result.stdout == ""
    assert message in result.stderr


def test_mine_show_related_prints_list_of_every_item(tmp_path):
    path = tmp_path / "baskets.txt"
    path.write_text("tea jam\n" * 3 + "tea scone\n" * 2 + "tea bun\n")
    flags = "--show", "related", "--min-support", "0.9", "--min-count", "2"

    def get_rules(*more_flags):
        lines = invoke_cli("mine", path, *flags, "--format", "jsonl", *more_flags).stdout
        rules = map(json.loads, lines.splitlines())
        return [f"{rule['antecedent'][0]} {rule['consequent'][0]}" for rule in rules]

    assert get_rules() == ["tea jam", "tea scone", "jam tea", "scone tea"]
    assert get_rules("--k", "1", "--limit", "2") == ["tea jam", "jam tea"]
    assert get_rules("--sort", "confidence", "--ascending")[0] == "tea scone"
    result = invoke_cli("mine", path, *flags, "--output", tmp_path / "related.csv")
    assert "4 related pairs from 6 baskets, at min_count 2." in result.stdout
    assert len((tmp_path / "related.csv").read_text().splitlines()) == 5


@pytest.mark.parametrize("flags", [("--k", "3"), ("--min-length", "3", "--show", "closed")])
def test_mine_option_of_other_show_kind_fails(flags):
    assert "applies only to" in invoke_cli("mine", "-", *flags, exit_code=1).stderr


def test_related_prints_items_for_one_item_or_cart(service):
    def run_related(*arguments):
        return invoke_cli("related", *arguments, "--url", service.url)

    run_streamer("feed", "-", "--url", service.url, input=BASKETS)
    _, *rows = map(str.split, run_related("tea", "--k", "2", "--fallback").stdout.splitlines())
    assert rows == [["2", "1.000", "2.50", "jam"], ["best", "seller", "gin"]]
    lines = run_related("tea", "gin", "--exclude", "jam", "--format", "jsonl").stdout.splitlines()
    assert [json.loads(line)["item"] for line in lines] == ["lime"]
    assert "--fallback" in run_related("a&b").stderr
