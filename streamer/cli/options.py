"""Generates a click option from each setting's declaration."""

import dataclasses
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import click

from streamer.settings.fields import BOOLEAN, SettingGroup, format_as_toml
from streamer.settings.loader import build_settings, load_setting_values
from streamer.settings.registry import SETTING_NAMES
from streamer.settings.service_settings import ServiceSettings


def add_setting_options[Command: Callable[..., Any]](
    *groups: type[SettingGroup], only: Collection[str] | None = None
) -> Callable[[Command], Command]:
    """Add `--config` and the groups' flags. An omitted flag has the value None."""
    fields = {field.name: field for group in groups for field in dataclasses.fields(group)}

    def add_options(command: Command) -> Command:
        for name, field in reversed(fields.items()):
            if only is None or name in only:
                command = _make_option(field)(command)
        return click.option(
            "--config",
            type=click.Path(path_type=Path),
            envvar="STREAMER_CONFIG",
            help="A TOML file of settings.",
        )(command)

    return add_options


def _make_option[Command: Callable[..., Any]](
    field: dataclasses.Field[Any],
) -> Callable[[Command], Command]:
    flag = field.name.replace("_", "-")
    setting_type, help_text = field.metadata["type"], field.metadata["description"]
    if setting_type is BOOLEAN:
        return click.option(f"--{flag}/--no-{flag}", default=None, help=help_text)
    if setting_type.metavar == "NAME":
        help_text += f" {setting_type.allowed_values.capitalize()}."
    if field.default:
        default = format_as_toml(field, field.default).strip('"')
        help_text += f" [default: {default}]"
    return click.option(f"--{flag}", metavar=setting_type.metavar, help=help_text)


def load_state_directory(flags: dict[str, Any], config: Path | None) -> Path:
    """Return the `state` setting from `flags`, the environment or `config`."""
    values = load_setting_values(flags, config, SETTING_NAMES)
    return build_settings(ServiceSettings, values).get_state_directory()
