import json
import random

import pytest

from tests.support import oracle
from tests.support.file_fixtures import invoke_cli, parse_jsonl

MAPPING = """
[mapping]
where = "type == 'order'"
id = "ref"
items = "lines[].sku"
"""


def test_replay_updates_accumulate_to_rules_of_last_window(write_file):
    rng = random.Random(2)
    baskets = [rng.sample("abcde", rng.randint(1, 4)) for _ in range(95)]
    path = write_file("".join(" ".join(basket) + "\n" for basket in baskets), "a.dat")
    result = invoke_cli(
        "replay", path, "--batch-size", 10, "--window", 30, "--tolerance", 0, "--stats"
    )
    updates, rules_by_id = parse_jsonl(result), {}
    for update in updates:
        rules_by_id |= {rule["id"]: rule for rule in update["added"] + update["changed"]}
        for rule_id in update["removed"]:
            del rules_by_id[rule_id]
    assert [update["seq"] for update in updates] == list(range(1, 11))
    assert updates[-1]["min_count"] == 5  # The service's default min_count.
    actual = {
        (frozenset(rule["antecedent"]), frozenset(rule["consequent"])): rule["count"]
        for rule in rules_by_id.values()
    }
    expected = oracle.mine_rules(list(map(frozenset, baskets[-30:])), 5, 0.5)
    assert actual == {rule_key: counts[0] for rule_key, counts in expected.items()} != {}
    assert result.stderr.count("candidates") == 11


def test_replay_with_no_op_batch_prints_no_update(write_file):
    path = write_file('{"op":"delete","id":1}\n{"id":1,"items":["a"]}\n')
    result = invoke_cli("replay", path, "--batch-size", 1)
    assert [(update["seq"], update["baskets"]) for update in parse_jsonl(result)] == [(1, 1)]
    assert "unknown_ids 1" in result.stderr


def test_replay_with_oversized_basket_reports_its_id(write_file):
    result = invoke_cli(
        "replay", write_file("a\na,b,c\n"), "--max-basket-items", 2, "--id-prefix", "p", exit_code=1
    )
    assert "basket 'p:2': items" in result.stderr


def test_replay_show_events_prints_inserts_in_time_order(write_file):
    path = write_file("o,sku,day\n2,b,2026-01-03\n1,a,2026-01-02\n")
    result = invoke_cli(
        "replay", path, "--basket", "o", "--item", "sku", "--time", "day", "--show", "events"
    )
    assert parse_jsonl(result) == [
        {"op": "insert", "id": "1", "items": ["a"], "time": "2026-01-02T00:00:00Z"},
        {"op": "insert", "id": "2", "items": ["b"], "time": "2026-01-03T00:00:00Z"},
    ]


@pytest.mark.parametrize("indent", [None, "\t"])
def test_replay_with_mapping_prints_events_and_reports_invalid_messages(write_file, indent):
    messages = [
        {"type": "order", "ref": 1, "lines": [{"sku": "tea"}]},
        {"type": "view"},
        {"type": "order", "lines": []},
    ]
    path = write_file("\n".join(json.dumps(message, indent=indent) for message in messages))
    result = invoke_cli(
        "replay", path, "--config", write_file(MAPPING, "a.toml"), "--show", "events", exit_code=1
    )
    assert parse_jsonl(result) == [{"op": "insert", "id": "1", "items": ["tea"]}]
    assert "line 3: id" in result.stderr
    assert "produced no event: 1" in result.stderr


def test_replay_debezium_accepts_console_consumer_lines(write_file):
    path = write_file(
        '{"id":1}\t{"op":"c","before":null,"after":{"id":1,"o":9,"sku":"tea"}}\n'
        '{"id":1}\t{"op":"d","before":{"id":1},"after":null}\n'
        '{"id":1}\tnull\n'
    )
    flags = ("--input", "debezium", "--basket", "o", "--item", "sku", "--batch-size", 1)
    updates = parse_jsonl(invoke_cli("replay", path, *flags))
    assert [update["baskets"] for update in updates] == [1, 0]
