import json

import polars as pl
import pytest

from tests.support.file_fixtures import invoke_cli

COLUMNS = "--basket=order", "--item=sku"


@pytest.fixture
def orders_path(tmp_path):
    """Tea goes with jam in January in the store =north, and with milk in February in south."""
    rows = [
        (order, item, store, day)
        for orders, partner, store, day in [
            (range(30), "jam", "=north", "2026-01-31"),
            (range(30, 50), "milk", "south", "2026-02-01"),
        ]
        for order in orders
        for item in ("tea", partner)
    ]
    frame = pl.DataFrame(rows, ["order", "sku", "store", "day"], orient="row")
    frame.write_csv(tmp_path / "orders.csv")
    for index, part in enumerate(frame.partition_by("store")):
        part.write_csv(tmp_path / f"{index}.csv")
    return tmp_path / "orders.csv"


def read_json_lines(*arguments):
    return list(map(json.loads, invoke_cli(*arguments, "--format=jsonl").stdout.splitlines()))


def test_mine_group_by_prints_each_group_in_every_format(orders_path):
    arguments = "mine", orders_path, *COLUMNS, "--group-by=store"
    rules = read_json_lines(*arguments)
    assert [(r.pop("group"), r["baskets"]) for r in rules] == [("=north", 30)] * 2 + [
        ("south", 20)
    ] * 2
    assert read_json_lines(*arguments, "--group=south") == rules[2:]
    assert read_json_lines("mine", orders_path.with_name("1.csv"), *COLUMNS) == rules[2:]
    csv = pl.read_csv(invoke_cli(*arguments, "--format=csv").stdout.encode())
    assert csv["group"].to_list() == ["'=north"] * 2 + ["south"] * 2
    assert "\nGroup south\n" in invoke_cli(*arguments).stdout
    output_path = orders_path.with_name("itemsets.parquet")
    invoke_cli(*arguments, "--show=frequent", "--output", output_path)
    assert pl.read_parquet(output_path)["group"].to_list() == ["=north"] * 3 + ["south"] * 3
    assert "--group-by" in invoke_cli(*arguments, "--memory=1GB", exit_code=1).stderr


@pytest.mark.parametrize(
    ("content", "flag"),
    [
        ("store,tea,jam\na,1,1\nb,1,0\na,1,1\n", "--layout=onehot"),
        ("store,skus\na,tea;jam\nb,tea\na,tea;jam\n", "--item=skus --split=;"),
        ("store,1,2\na,tea,jam\nb,tea,\na,tea,jam\n", "--layout=baskets"),
        ("store,drink,food\na,tea,jam\nb,tea,\na,tea,jam\n", "--layout=attributes"),
        (
            "".join(f'{{"items": ["tea", "jam"], "store": "a", "by": {n}}}\n' for n in range(3))
            + '{"items": ["tea"], "store": "b"}\n{"op": "delete_owner", "owner": 1}',
            "--owner-field=by",
        ),
    ],
)
def test_mine_group_column_is_not_an_item_in_any_layout(tmp_path, content, flag):
    (tmp_path / "input").write_text(content)
    flags = "--group-by=store", "--show=maximal", *flag.split()
    itemsets = read_json_lines("mine", tmp_path / "input", *flags)
    assert [(s["group"], len(s["items"]), s["count"]) for s in itemsets] == [
        ("a", 2, 2),
        ("b", 1, 1),
    ]


def test_compare_files_periods_and_groups_agree(orders_path):
    files = orders_path.with_name("0.csv"), orders_path.with_name("1.csv")
    differences = read_json_lines("compare", *files, *COLUMNS)
    counts = [(d["consequent"], d["a"]["count"], d["b"]["count"]) for d in differences]
    assert counts == [(["jam"], 30, 0), (["milk"], 0, 20)]
    arguments = "compare", orders_path, *COLUMNS
    periods = "--period=..2026-02-01", "--period=2026-02-01.."
    assert read_json_lines(*arguments, *periods, "--time=day") == differences
    assert read_json_lines(*arguments, "--group-by=store", "--group==north") == differences
    assert "30/30 = 1.000" in invoke_cli("compare", *files, *COLUMNS).stdout
    assert "requires --time" in invoke_cli(*arguments, *periods, exit_code=1).stderr
    assert "give two FILES" in invoke_cli(*arguments, exit_code=2).stderr


def test_replay_shows_tags_and_evaluate_rejects_group_by(orders_path):
    arguments = orders_path, *COLUMNS, "--group-by=store"
    first_line = invoke_cli("replay", *arguments, "--show=events").stdout.splitlines()[0]
    assert json.loads(first_line)["store"] == "=north"
    assert "group_by must be unset" in invoke_cli("evaluate", *arguments, exit_code=1).stderr


def test_compare_with_overlapping_periods_is_rejected(orders_path):
    periods = "--period=..2026-02-02", "--period=2026-02-01.."
    result = invoke_cli("compare", orders_path, *COLUMNS, "--time=day", *periods, exit_code=1)
    assert "share baskets" in result.stderr
