"""Write docs/cli.md from the click commands."""

import inspect
from collections import defaultdict
from itertools import dropwhile
from pathlib import Path

import click

from scripts.settings_reference import SECTIONS
from streamer.cli.main import COMMAND_SUMMARIES, main
from streamer.settings.registry import SETTING_NAMES

OUTPUT_PATH = Path(__file__).resolve().parents[1] / "docs" / "cli.md"
INTRODUCTION = """\
# Command line

`streamer COMMAND --help` prints a command's options, and `streamer --version` prints the version.
Results go to standard output; progress, logs and errors go to standard error.

Most flags are [settings](settings.md), which can also come from the environment or from the TOML
file given by `--config` or `STREAMER_CONFIG`. A boolean setting also has a `--no-` flag.
"""
EXIT_CODES = """\
## Exit codes

| Code | Condition |
|---|---|
| 0 | Success |
| 0 | SIGINT stops `run`, `watch` or `demo`, or SIGTERM stops `run` or `demo` |
| 1 | An invalid setting, input or state, an exceeded budget, or an unreachable service |
| 1 | `verify` finds a discrepancy |
| 1 | SIGINT interrupts any other command, or `run` receives a second stop signal |
| 2 | An unknown command or option, a missing argument, or a missing backup file for `restore` |
| 2 | An option that is not a setting has an invalid choice, number or duration |
"""
FOOTER = "`python -m scripts.cli_reference` generates this page.\n"


def format_table(headings, rows):
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in [headings, *rows])
    header, *body = (f"| {line} |\n" for line in lines)
    return "".join([header, "|---" * len(headings) + "|\n", *body])


def format_option_row(option, context):
    usage = option.opts[0]
    if isinstance(option.type, click.types.IntParamType):
        usage += " N"
    elif not option.is_flag:
        usage += f" {option.make_metavar(context)}"
    return f"`{usage}`", f"`{option.default}`" if option.show_default else "", option.help or ""


def format_setting_table(options):
    """Group the flags by the section of docs/settings.md that describes them."""
    flags_by_title = defaultdict(list)
    for option in options:
        title = next(title for title, group in SECTIONS.items() if option.name in group.get_names())
        flags_by_title[title].append(f"`{option.opts[0]}`")
    rows = [
        (f"[{title}](settings.md#{title.lower().replace(' ', '-')})", ", ".join(flags))
        for title, flags in flags_by_title.items()
    ]
    return format_table(("Settings", "Flags"), rows)


def iterate_command_blocks(name):
    command = main.get_command(click.Context(main), name)
    context = click.Context(command)
    options = [parameter for parameter in command.params if isinstance(parameter, click.Option)]
    # Generated flags follow --config. A command may redeclare a setting, with its own default.
    setting_options = [
        option
        for option in dropwhile(lambda option: option.name != "config", options)
        if option.name in SETTING_NAMES
    ]
    yield f"## {name}\n"
    yield f"```text\nstreamer {name} {' '.join(command.collect_usage_pieces(context))}\n```\n"
    yield inspect.cleandoc(command.help) + "\n"
    rows = [
        format_option_row(option, context) for option in options if option not in setting_options
    ]
    yield format_table(("Option", "Default", "Description"), rows)
    if setting_options:
        yield format_setting_table(setting_options)


def render_reference():
    summaries = [(f"[`{name}`](#{name})", summary) for name, summary in COMMAND_SUMMARIES.items()]
    blocks = [INTRODUCTION, format_table(("Command", "Summary"), summaries), EXIT_CODES]
    for name in COMMAND_SUMMARIES:
        blocks += iterate_command_blocks(name)
    return "\n".join([*blocks, FOOTER])


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_reference(), encoding="utf-8")
