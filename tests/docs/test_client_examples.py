"""Runs the documented examples of events, replay and subscribing verbatim."""

# ruff: noqa: F811
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

from streamer.ingest.records.native import decode_events
from tests.support.commands import service  # noqa: F401
from tests.support.processes import run_streamer

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def read_code_blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (DOCS_DIRECTORY / page).read_text(), re.S | re.M
    )


def test_database_guide_replay_prints_documented_output(tmp_path):
    page = "guide-database.md"
    (tmp_path / "lines.toml").write_text(read_code_blocks(page, "toml")[-1])
    (tmp_path / "changes.jsonl").write_text(read_code_blocks(page, "json")[-1])
    command, expected_output = read_code_blocks(page, "console")[-1].split("\n", 1)
    arguments = shlex.split(command.removeprefix("$ streamer"))
    result = run_streamer(*arguments, cwd=tmp_path)
    assert result.stdout + result.stderr == expected_output

    output = run_streamer(*arguments, "--show", "updates", "--batch-size", 1, cwd=tmp_path).stdout
    updates = map(json.loads, output.splitlines())
    counts = [
        (update["baskets"], len(update["added"]) - len(update["removed"])) for update in updates
    ]
    assert counts == [(1, 0), (1, 0), (2, 0), (2, 2), (2, -2), (2, 0), (1, 0), (1, 0)]


def test_events_page_examples_decode_to_documented_events(tmp_path):
    assert decode_events(read_code_blocks("events.md", "json")[0].encode()).ops == bytes(range(4))
    config = tmp_path / "mapping.toml"
    config.write_text(read_code_blocks("events.md", "toml")[0])
    order = {"type": "order", "order": {"number": 7, "lines": [{"sku": "tea"}]}}
    samples = "\n".join(map(json.dumps, [order, {"type": "visit"}, order | {"state": "cancelled"}]))
    output = run_streamer(
        "replay", "--config", config, "--show", "events", "-", input=samples
    ).stdout
    assert output == '{"op":"insert","id":"7","items":["tea"]}\n{"op":"delete","id":"7"}\n'


def test_subscribing_page_example_prints_recommendation(service):
    service.post_events(
        [{"id": index, "items": ["tea", "jam"] if index else ["gin"]} for index in range(3)]
    )
    program = read_code_blocks("subscribing.md", "python")[0].replace(
        "http://127.0.0.1:8765", service.url
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output == "jam because tea → jam\n"
