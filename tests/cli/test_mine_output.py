"""`to_polars`, `streamer mine --output`, and reports of unknown items."""

import math
import zipfile

import msgspec
import polars as pl
import pytest

from streamer import mine
from streamer.engine.rules.measures import MEASURES
from tests.support import file_fixtures
from tests.support.file_fixtures import invoke_cli

write_file = file_fixtures.write_file

LINES = 'No,SKU,Name\n1,a,=1+1\n1,b,"Rum, dark"\n2,a,=1+1\n2,b,"Rum, dark"\n3,a,=1+1\n4,c,{=2}\n'
FLAGS = ("--basket", "No", "--item", "SKU", "--label", "Name", "--min-count", 1)


@pytest.mark.parametrize("items", [("p", "q", "r"), (1, 2, 30)])
def test_to_polars_has_same_rules_and_itemsets_as_objects(items):
    result = mine([items, items[:2], items[1:], items[:1]], min_count=1, min_confidence=0)
    rules, frame = result.rules(), result.rules().to_polars()
    for rule, row in zip(rules, frame.to_dicts(), strict=True):
        sides = {"antecedent": list(rule.antecedent), "consequent": list(rule.consequent)}
        assert row.items() >= (msgspec.structs.asdict(rule) | sides).items()
    for name in MEASURES:
        assert frame[name].to_list() == rules.measure(name).tolist()
    rows = result.itemsets().to_polars().rows()
    assert {frozenset(row[0]): row[1:] for row in rows} == {
        itemset: (len(itemset), count, count / 4) for itemset, count in result.itemsets().items()
    }


def test_to_polars_of_empty_result_keeps_schema():
    empty, full = mine([]), mine([["p", "q"]])
    assert empty.rules().to_polars().schema == full.rules().to_polars().schema
    assert empty.itemsets().to_polars().schema == full.itemsets().to_polars().schema


def test_output_parquet_has_labelled_lists_and_every_measure(write_file, tmp_path):
    result = invoke_cli("mine", write_file(LINES), *FLAGS, "--output", tmp_path / "a.parquet")
    frame = pl.read_parquet(tmp_path / "a.parquet").sort("confidence")
    assert frame["antecedent"].to_list() == [["=1+1"], ["Rum, dark"]]
    assert frame["conviction"].to_list() == [1.5, math.inf]
    assert set(MEASURES) < set(frame.columns)
    assert result.stdout.startswith("2 rules from 4 baskets")


@pytest.mark.parametrize(
    ("name", "read", "expected"),
    [("a.csv", pl.read_csv, "'=1+1"), ("a.XLSX", pl.read_excel, "=1+1")],
)
def test_output_for_spreadsheets_keeps_items_as_text(write_file, tmp_path, name, read, expected):
    path = tmp_path / name
    invoke_cli("mine", write_file(LINES), *FLAGS, "--show", "frequent", "--output", path)
    assert read(path).select("items", "count").rows() == [
        (expected, 3),
        ('"Rum, dark"', 2),
        (f'{expected}, "Rum, dark"', 2),
        ("{=2}", 1),
    ]
    if read is pl.read_excel:
        assert b"<f" not in zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.xlsx"])
@pytest.mark.parametrize("min_count", [1, 9])
def test_output_of_rules_writes_file_even_if_there_are_none(write_file, tmp_path, name, min_count):
    invoke_cli("mine", write_file(LINES), *FLAGS[:-1], min_count, "--output", tmp_path / name)
    read = {"a.csv": pl.read_csv, "a.parquet": pl.read_parquet, "a.xlsx": pl.read_excel}[name]
    options = {"raise_if_empty": False} if name == "a.xlsx" else {}
    assert len(read(tmp_path / name, **options)) == (2 if min_count == 1 else 0)


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [("a.txt", "must end in"), ("absent/a.csv", "does not exist"), ("data.csv", "an input file")],
)
def test_output_to_invalid_path_is_rejected(write_file, tmp_path, name, expected_message):
    result = invoke_cli("mine", write_file(LINES), *FLAGS, "--output", tmp_path / name, exit_code=1)
    assert expected_message in result.stderr
    assert (tmp_path / "data.csv").read_text() == LINES


@pytest.mark.parametrize("setting", ["consequents", "antecedents", "exclude", "absent"])
def test_unknown_item_in_setting_is_reported(write_file, setting):
    expected = f"{setting} names 'Rum', which no basket contains"
    with pytest.warns(UserWarning, match=expected):
        mine([["figs", "rum"]], **{setting: ["figs", "Rum"]})
    for algorithm in ("auto", "son"):
        flags = (f"--{setting}", "figs,Rum", "--algorithm", algorithm)
        assert expected in invoke_cli("mine", write_file("figs,rum\n"), *flags).stderr


def test_show_related_omits_item_that_events_make_unavailable(write_file):
    events = '{"id":1,"items":["a","b"]}\n{"op":"upsert_item","item":"b","available":false}\n'
    result = invoke_cli("mine", write_file(events), "--show=related", "--format=jsonl")
    assert [rule["consequent"] for rule in file_fixtures.parse_jsonl(result)] == [["a"]]
