"""Write docs/settings.md and config/streamer.toml from the settings' declarations."""

import dataclasses
import textwrap
from pathlib import Path

from streamer.settings.client_settings import ClientSettings
from streamer.settings.fields import format_as_toml
from streamer.settings.file_settings import FileSettings
from streamer.settings.http_settings import HttpSettings
from streamer.settings.input_settings import InputSettings
from streamer.settings.kafka_settings import KafkaSettings
from streamer.settings.mining_settings import (
    BatchSettings,
    IncrementalSettings,
    ItemsetSettings,
    RuleSettings,
)
from streamer.settings.service_settings import ServiceSettings, build_miner_settings

ROOT = Path(__file__).resolve().parents[1]
SECTIONS = {
    "Rules": RuleSettings,
    "Itemsets": ItemsetSettings,
    "Window and incremental updates": IncrementalSettings,
    "Service": ServiceSettings,
    "HTTP": HttpSettings,
    "Kafka": KafkaSettings,
    "Input": InputSettings,
    "Files": FileSettings,
    "Batch mining": BatchSettings,
    "Clients": ClientSettings,
}
INTRODUCTION = """\
# Settings

A setting has one name: `min_support` in TOML and Python, `--min-support` as a flag, and
`STREAMER_MIN_SUPPORT` in the environment. Flags override the environment, which overrides the file
given by `--config`. All commands can share one file;
[config/streamer.toml](../config/streamer.toml) lists every setting. An unknown or out-of-range
setting is rejected.

An itemset is frequent when its count is at least `max(min_count, ceil(min_support × N), 1)`, where
N is the number of baskets. A threshold is parsed as a float, and means the simplest fraction that
rounds to it: 0.07 of 100 baskets is 7, and `5/7` of 7 baskets is 5.

The service and `replay` change two defaults: `min_count` is 5, so that the first few baskets do not
make every itemset frequent, and `max_rules` is 200,000.
"""
PREAMBLE = """\
# Every setting, with the service's default; "..." marks a setting that has no default.
# Uncomment the settings to change, then run: streamer run --config streamer.toml
"""


def _iterate_sections():
    seen_names = set()
    for title, group in SECTIONS.items():
        fields = [field for field in dataclasses.fields(group) if field.name not in seen_names]
        seen_names.update(group.get_names())
        yield title, fields


def render_reference():
    lines = [INTRODUCTION]
    for title, fields in _iterate_sections():
        lines += [
            f"## {title}\n",
            "| Setting | Default | Description | Allowed values |",
            "|---|---|---|---|",
        ]
        for field in fields:
            default = "" if field.default is None else f"`{format_as_toml(field, field.default)}`"
            description, allowed = (
                field.metadata["description"],
                field.metadata["type"].allowed_values,
            )
            row = (f"`{field.name}`", default, description, allowed)
            cells = (cell.replace("|", r"\|") for cell in row)
            lines.append(f"| {' | '.join(cells)} |")
        lines.append("")
    return "\n".join(lines)


def render_example_config():
    lines, service_defaults = [PREAMBLE], build_miner_settings({})
    for title, fields in _iterate_sections():
        lines.append(f"# ---- {title} ----\n")
        for field in fields:
            default = getattr(service_defaults, field.name, field.default)
            comment = (
                f"{field.metadata['description']} Must be {field.metadata['type'].allowed_values}."
            )
            lines += textwrap.wrap(comment, 100, initial_indent="## ", subsequent_indent="## ")
            value = "..." if default is None else format_as_toml(field, default)
            lines.append(f"# {field.name} = {value}\n")
    return "\n".join(lines)


FILES = {
    ROOT / "docs" / "settings.md": render_reference,
    ROOT / "config" / "streamer.toml": render_example_config,
}

if __name__ == "__main__":
    for path, render in FILES.items():
        path.write_text(render(), encoding="utf-8")
