"""Loads settings from flags, environment variables and a TOML file, in that order of precedence."""

import difflib
import os
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from streamer.errors import InvalidSetting
from streamer.settings.fields import SettingGroup, reject_unknown_names


def load_setting_values(
    flags: Mapping[str, Any], path: Path | None, known_names: Collection[str]
) -> dict[str, Any]:
    """Return the unparsed values that the user set, by name. Rejects unknown names."""
    values = _read_config_file(path) if path else {}
    reject_unknown_names(values, known_names)
    _reject_misspelled_variables(known_names)
    for name in known_names:
        if text := os.environ.get(f"STREAMER_{name.upper()}"):
            values[name] = text
    return values | {name: value for name, value in flags.items() if value is not None}


def build_settings[Group: SettingGroup](group: type[Group], values: Mapping[str, Any]) -> Group:
    """Construct `group` from the entries of `values` that it declares."""
    return group(**{name: values[name] for name in group.get_names() if name in values})


def _reject_misspelled_variables(known_names: Collection[str]) -> None:
    """Reject only close matches: Kubernetes also sets STREAMER_* for a service named streamer."""
    variables = [f"STREAMER_{name.upper()}" for name in known_names]
    for variable in os.environ:
        if variable.startswith("STREAMER_") and variable not in variables:
            for suggestion in difflib.get_close_matches(variable, variables, n=1, cutoff=0.92):
                raise InvalidSetting(f"unknown variable {variable}; did you mean {suggestion}?")


def _read_config_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InvalidSetting(f"cannot read the config file {path}: {error}") from None
