"""Checks the generated command line and status references against the code."""

import re

import click
import pytest

from scripts import cli_reference, status_reference
from streamer.cli.main import COMMAND_SUMMARIES, main
from tests.support.processes import run_streamer


@pytest.mark.parametrize(
    "generator", [cli_reference, status_reference], ids=lambda generator: generator.__name__
)
def test_reference_regenerated_equals_committed_file(generator):
    expected = generator.render_reference()
    assert generator.OUTPUT_PATH.read_text() == expected, f"run python -m {generator.__name__}"


@pytest.mark.parametrize("name", COMMAND_SUMMARIES)
def test_cli_reference_command_section_lists_each_option_once(name):
    section = cli_reference.OUTPUT_PATH.read_text().split(f"\n## {name}\n")[1].split("\n## ")[0]
    table_rows = "\n".join(re.findall(r"^\|.*", section, re.MULTILINE))
    parameters = main.get_command(click.Context(main), name).params
    expected = [option.opts[0] for option in parameters if isinstance(option, click.Option)]
    assert sorted(re.findall(r"`(--[\w-]+)", table_rows)) == sorted(expected)


@pytest.mark.parametrize(
    ("command_line", "expected_code"),
    [
        ("--version", 0),
        ("mine baskets.txt --min-support 7", 1),
        ("backup shop.backup --state missing", 1),
        ("unknown", 2),
        ("feed", 2),
        ("restore missing.backup --state state", 2),
        ("feed baskets.txt --patience soon", 2),
    ],
)
def test_command_documented_condition_returns_documented_exit_code(
    tmp_path, command_line, expected_code
):
    (tmp_path / "baskets.txt").write_text("tea jam\n")
    assert run_streamer(*command_line.split(), cwd=tmp_path).returncode == expected_code
