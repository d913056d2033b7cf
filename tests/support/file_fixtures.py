"""Helpers shared by the tests of file input and of the commands that read files."""

import json

import pytest
from click.testing import CliRunner

from streamer.cli.main import main


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text or bytes to a file in `tmp_path` and returns its path."""

    def write_file(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


def invoke_cli(*arguments, exit_code=0, **options):
    """Run `streamer` in this process, assert its `exit_code`, and return click's result."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == exit_code, f"exit code {result.exit_code}:\n{result.output}"
    return result


def parse_jsonl(result):
    return list(map(json.loads, result.stdout.splitlines()))
