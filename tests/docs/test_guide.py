"""Runs the commands in the README and the guides."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.debezium_stack import CONFIG_DIRECTORY
from tests.support.guide_runner import find_code_blocks, run_console_blocks
from tests.support.processes import find_free_port

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
DATABASE_GUIDE = DOCS_DIRECTORY / "guide-database.md"


@pytest.mark.parametrize("page", ["guide-export.md", "../README.md"])
def test_guide_commands_print_documented_output(page, tmp_path):
    page_text = (DOCS_DIRECTORY / page).read_text()
    working_directory = shutil.copytree(DOCS_DIRECTORY / "samples", tmp_path / "samples")
    (working_directory / "shop.toml").write_text("".join(find_code_blocks(page_text, "toml")))
    run_console_blocks(page_text, working_directory)


def test_widget_guide_both_subscribers_serve_documented_widgets(tmp_path):
    if not shutil.which("node"):
        abort_test = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort_test("the widget guide needs Node.js 26: install it so that `node` is on PATH")
    page_text = (DOCS_DIRECTORY / "guide-widget.md").read_text()
    for port in ("8001", "8002"):
        page_text = page_text.replace(port, str(find_free_port()))
    working_directory = shutil.copytree(DOCS_DIRECTORY / "samples", tmp_path / "samples")
    for name, language in {"shop.toml": "toml", "widget.py": "python", "widget.mjs": "js"}.items():
        (working_directory / name).write_text(find_code_blocks(page_text, language)[0])
    run_console_blocks(page_text, working_directory, polled_prefixes=("curl ",))


def test_database_guide_commands_on_real_debezium_print_documented_output(debezium_stack, tmp_path):
    page_text = DATABASE_GUIDE.read_text()
    page_text = page_text.replace("127.0.0.1:9092", debezium_stack.kafka_address)
    page_text = page_text.replace("5432", str(debezium_stack.postgres_port))
    (tmp_path / "shop.toml").write_text(find_code_blocks(page_text, "toml")[0])
    (tmp_path / "lines.toml").write_text(find_code_blocks(page_text, "toml")[-1])
    (tmp_path / "changes.jsonl").write_text(find_code_blocks(page_text, "json")[-1])
    run_console_blocks(page_text, tmp_path, polled_prefixes=("curl ", "streamer status"))


def test_database_guide_connector_allows_update_of_table_without_primary_key(debezium_stack):
    sql = "CREATE TABLE visits AS SELECT 1 AS n; UPDATE visits SET n = 2; TABLE visits;"
    assert debezium_stack.run_sql("shop", sql) == [["2"]]


@pytest.mark.parametrize(("name", "language"), [("schema.sql", "sql"), ("connector.json", "json")])
def test_database_guide_block_equals_file_of_scripts_debezium(name, language):
    blocks = find_code_blocks(DATABASE_GUIDE.read_text(), language)
    assert blocks[0] == (CONFIG_DIRECTORY / name).read_text()
