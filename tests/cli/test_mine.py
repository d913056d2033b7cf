import csv
import io
import json
import subprocess
import sys

import pytest

from tests.support.file_fixtures import invoke_cli, parse_jsonl

BASKETS_CSV = "tea,jam\ntea,jam\ntea,jam,rye\ntea\nrye\n"


def test_mine_table_format_prints_rules_and_threshold(write_file):
    result = invoke_cli("mine", write_file(BASKETS_CSV), "--min-count", 2, "--sort", "confidence")
    assert result.stdout.splitlines() == [
        "    count    support  confidence       lift  rule",
        "        3    0.60000       1.000       1.25  jam → tea",
        "        3    0.60000       0.750       1.25  tea → jam",
        "2 rules from 5 baskets and 4 frequent itemsets, at min_count 2.",
    ]
    assert result.stderr.splitlines()[0].endswith("comma-separated text, one basket per row")


def test_mine_jsonl_format_prints_only_rules_to_stdout(write_file):
    flags = ("--min-count", 2, "--min-confidence", 1, "--format", "jsonl")
    result = invoke_cli("mine", write_file(BASKETS_CSV), *flags)
    [rule] = parse_jsonl(result)
    assert rule.pop("id")
    assert rule == {
        "antecedent": ["jam"],
        "consequent": ["tea"],
        "count": 3,
        "antecedent_count": 3,
        "consequent_count": 4,
        "baskets": 5,
        "support": 0.6,
        "confidence": 1,
        "lift": 1.25,
        "interest": pytest.approx(0.2),
    }
    assert "at min_count 2" in result.stderr


@pytest.mark.parametrize(
    ("show", "expected"),
    [
        ("frequent", {"tea": 4, "jam": 3, "jam tea": 3, "rye": 2}),
        ("closed", {"tea": 4, "jam tea": 3, "rye": 2}),
        ("maximal", {"jam tea": 3, "rye": 2}),
        ("border", {"jam rye": 1, "rye tea": 1}),
    ],
)
def test_mine_show_prints_requested_itemsets(write_file, show, expected):
    flags = (write_file(BASKETS_CSV), "--min-count", 2, "--show", show, "--sort", "count")
    itemsets = parse_jsonl(invoke_cli("mine", *flags, "--format", "jsonl"))
    assert {" ".join(row["items"]): row["count"] for row in itemsets} == expected
    assert [row["count"] for row in itemsets] == list(expected.values())
    table = csv.DictReader(io.StringIO(invoke_cli("mine", *flags, "--format", "csv").stdout))
    assert {
        (row["items"].replace(",", ""), int(row["count"]), row["min_count"]) for row in table
    } == {(*entry, "2") for entry in expected.items()}


def test_mine_with_sort_and_limit_shows_measure_and_total(write_file):
    flags = (write_file(BASKETS_CSV), "--min-count", 2, "--sort", "conviction", "--limit", 1)
    result = invoke_cli("mine", *flags, "--format", "jsonl")
    assert [(row["antecedent"], row["conviction"]) for row in parse_jsonl(result)] == [
        (["jam"], None)
    ]
    assert "2 rules" in result.stderr
    assert "Showing 1" in result.stderr
    assert (
        invoke_cli("mine", *flags, "--ascending").stdout.splitlines()[1].endswith("1.6  tea → jam")
    )
    assert (
        "zhang" in invoke_cli("mine", write_file(BASKETS_CSV), "--sort", "size", exit_code=1).stderr
    )


def test_mine_with_unsafe_item_names_escapes_output(write_file):
    names = ["=1+1", "\x1b[2Jx", "a,b", "c\nd", "\x9b2J"]
    path = write_file("".join(json.dumps([name]) + "\n" for name in names))
    show = ("mine", path, "--show", "frequent", "--format")
    outputs = {name: invoke_cli(*show, name, color=True) for name in ("table", "csv", "jsonl")}
    for result in outputs.values():
        assert result.stdout.replace("\n", "").isprintable(), ascii(result.stdout)
    assert {row["items"][0] for row in parse_jsonl(outputs["jsonl"])} == set(names)
    cells = {row["items"] for row in csv.DictReader(io.StringIO(outputs["csv"].stdout))}
    assert cells == {"'=1+1", r"\x1b[2Jx", '"a,b"', r"c\nd", r"\x9b2J"}


def test_mine_with_label_prints_labels_and_filters_by_item(write_file):
    path = write_file("o,sku,name\n1,a,Tea\n1,b,Jam\n2,a,Tea\n2,c,Bag\n")
    flags = ("--basket", "o", "--item", "sku", "--label", "name", "--exclude", "c", "--absent", "b")
    result = invoke_cli("mine", path, *flags, "--show", "maximal", "--format", "jsonl")
    assert {frozenset(row["items"]) for row in parse_jsonl(result)} == {
        frozenset({"Tea", "Jam"}),
        frozenset({"Tea", "not:Jam"}),
    }


@pytest.mark.parametrize(("content", "count"), [(BASKETS_CSV, 5), (BASKETS_CSV, 4), ("", 1)])
@pytest.mark.parametrize("output_format", ["table", "csv", "jsonl"])
def test_mine_with_empty_result_prints_advice(write_file, content, count, output_format):
    result = invoke_cli(
        "mine", write_file(content), "--min-count", count, "--format", output_format
    )
    *_, summary, advice = result.output.splitlines()
    assert summary.startswith("0 rules")
    assert advice in result.stderr
    assert result.stdout.count("\n") == (output_format != "jsonl")


def test_mine_suggest_matches_mining_at_each_threshold(write_file):
    path = write_file(BASKETS_CSV * 20)
    previews = parse_jsonl(invoke_cli("mine", path, "--suggest", "--format", "jsonl"))
    assert previews
    for row in previews:
        summary = invoke_cli("mine", path, "--min-count", row["min_count"], "--limit", 0).stdout
        assert summary.startswith(f"{row['rules']} rule")
        assert f"and {row['itemsets']} frequent" in summary
    assert len(invoke_cli("mine", path, "--suggest").stdout.splitlines()) == len(previews) + 1


def test_mine_sample_with_stats_prints_counters_and_incompleteness(write_file):
    result = invoke_cli("mine", write_file(BASKETS_CSV), "--stats", "--algorithm", "sample")
    assert "Incomplete" in result.stdout
    for counter in ("candidates", "batch_counted", "counted", "passes", "seconds"):
        assert f" {counter} " in result.stderr


def test_mine_settings_precedence_is_flag_then_environment_then_file(write_file):
    flags = (
        "mine",
        write_file(BASKETS_CSV),
        "--config",
        write_file("min_count = 2\nwindow = 9\n", "a.toml"),
    )
    environment = {"STREAMER_MIN_COUNT": "3"}
    assert "min_count 2." in invoke_cli(*flags).stdout
    assert "min_count 3." in invoke_cli(*flags, env=environment).stdout
    assert "min_count 4." in invoke_cli(*flags, "--min-count", 4, env=environment).stdout


def test_mine_over_budget_fails_and_suggests_min_count(write_file):
    result = invoke_cli("mine", write_file(BASKETS_CSV), "--max-itemsets", 4, exit_code=1)
    assert "min_count" in result.stderr
    assert not result.stdout


def test_mine_from_stdin_with_closed_stdout_prints_no_error():
    command = f"{sys.executable} -m streamer mine - --show frequent --format jsonl | head -1"
    text = " ".join("abcdefghijklmno")
    result = subprocess.run(command, shell=True, input=text, capture_output=True, text=True)
    assert json.loads(result.stdout)["count"] == 1
    assert result.stderr.startswith("standard input: space-separated text")
    assert "Error" not in result.stderr
