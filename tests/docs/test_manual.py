"""Checks the manual's examples, generated pages, links and module paths against the code."""

import doctest
import re
import tomllib
from pathlib import Path

import pytest

import streamer
from scripts import python_api_reference, settings_reference
from streamer.settings.loader import build_settings
from streamer.settings.mining_settings import IncrementalSettings, RuleSettings
from streamer.settings.registry import ALL_GROUPS, SETTING_NAMES
from streamer.settings.service_settings import build_miner_settings

ROOT = Path(__file__).resolve().parents[2]
PACKAGE_DIRECTORY = ROOT / "streamer"
MANUAL_PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def get_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_existing_module(path):
    """Resolve `path` from the root or the package, or anywhere in the package if it is a name."""
    if "/" not in path:
        return any(PACKAGE_DIRECTORY.rglob(path))
    return (ROOT / path).is_file() or (PACKAGE_DIRECTORY / path).is_file()


@pytest.mark.parametrize(
    "page", ["README.md", "docs/library.md", "docs/recipes.md", "docs/catalog.md", "docs/groups.md"]
)
def test_python_examples_as_doctests_print_documented_output(page):
    blocks = re.findall(r"```pycon\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    examples = doctest.DocTestParser().get_doctest("\n".join(blocks), {}, page, page, 0)
    results = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(examples)
    assert results.attempted
    assert not results.failed


@pytest.mark.parametrize("path", settings_reference.FILES, ids=lambda path: path.name)
def test_settings_reference_regenerated_equals_committed_file(path):
    text = path.read_text()
    assert text == settings_reference.FILES[path](), "run python -m scripts.settings_reference"
    assert set(re.findall(r"^(?:\| `|# )(\w+)(?:` \|| =)", text, re.MULTILINE)) == SETTING_NAMES


def test_example_config_uncommented_equals_service_defaults():
    example_config = (ROOT / "config" / "streamer.toml").read_text()
    lines = re.findall(r"^# (\w+ = [^.].*)", example_config, re.MULTILINE)
    values = tomllib.loads("\n".join(lines))
    assert build_settings(IncrementalSettings, values) == build_miner_settings({})
    for group in ALL_GROUPS:
        if not issubclass(group, RuleSettings):  # The service overrides the mining defaults.
            assert build_settings(group, values) == group()


def test_python_api_reference_regenerated_equals_committed_file():
    text = python_api_reference.OUTPUT_PATH.read_text()
    expected = python_api_reference.render_reference()
    assert text == expected, "run python -m scripts.python_api_reference"
    assert set(re.findall(r"^### `streamer\.(\w+)`", text, re.MULTILINE)) == set(streamer.__all__)


def test_python_api_reference_every_entry_has_docstring():
    undocumented_names = []
    for api_objects in python_api_reference.SECTIONS.values():
        for api_object, member_names in api_objects.items():
            if not api_object.__doc__:
                undocumented_names.append(api_object.__name__)
            undocumented_names += [
                f"{api_object.__name__}.{name}"
                for name in member_names.split()
                if not getattr(api_object, name).__doc__
            ]
    assert not undocumented_names


@pytest.mark.parametrize("page", [*MANUAL_PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_page_relative_links_resolve_to_files_and_headings(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in get_anchors(target), f"{path}#{anchor}"


def test_manual_named_modules_exist():
    references = {
        (page.name, path)
        for page in MANUAL_PAGES
        for path in re.findall(r"\w[\w/]*\.py\b", page.read_text())
        if f"Save this as `{path}`" not in page.read_text()
    }
    assert references
    assert not [(page, path) for page, path in references if not is_existing_module(path)]


def test_architecture_package_table_lists_every_package():
    packages = {path.parent.name for path in PACKAGE_DIRECTORY.glob("*/__init__.py")}
    page_text = (ROOT / "docs" / "architecture.md").read_text()
    assert set(re.findall(r"^\| `(\w+)/` ", page_text, re.MULTILINE)) == packages
