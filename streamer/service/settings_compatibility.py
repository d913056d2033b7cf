"""Serializes settings into the state, and rejects a start whose settings conflict with them."""

from datetime import timedelta
from fractions import Fraction
from functools import lru_cache
from typing import Any

from streamer.errors import StreamerError
from streamer.model.format_v1 import StateMetadata
from streamer.settings.fields import format_duration_setting
from streamer.settings.mining_settings import IncrementalSettings

RETENTION_SETTINGS = ("window", "clock")
"""The settings whose change can drop stored baskets."""
TAG_SETTINGS = ("group_by", "owner_field")


@lru_cache(maxsize=1)
def serialize_settings(settings: IncrementalSettings) -> dict[str, Any]:
    """Return the settings as JSON values. The dict is cached and shared, so do not mutate it."""
    return {name: _to_json_value(getattr(settings, name)) for name in settings.get_names()}


def get_stored_settings(metadata: StateMetadata) -> dict[str, Any]:
    """Return the stored settings, with the default for each that a later release added."""
    return _DEFAULT_SETTINGS | metadata.settings


def _to_json_value(value: object) -> object:
    if isinstance(value, timedelta):
        return format_duration_setting(value)
    if isinstance(value, Fraction):
        return float(value)
    return list(value) if isinstance(value, tuple) else value


_DEFAULT_SETTINGS = serialize_settings(IncrementalSettings())


def format_setting_changes(old: dict[str, Any], new: dict[str, Any]) -> str:
    """Return text such as "window from 30d to 30", or an empty string if nothing differs."""
    return ", ".join(
        f"{name} from {_format_value(old.get(name))} to {_format_value(new.get(name))}"
        for name in old | new
        if old.get(name) != new.get(name)
    )


def _format_value(value: object) -> object:
    return "unset" if value is None else value


def reject_incompatible_settings(
    metadata: StateMetadata,
    settings: IncrementalSettings,
    input_config: dict[str, Any],
    dropped_count: int,
    has_outbox: bool,
) -> None:
    """Raise StreamerError if the settings would drop or reinterpret stored baskets."""
    if not metadata.live_count:
        return
    stored_settings = get_stored_settings(metadata)
    old_retention = {name: stored_settings[name] for name in RETENTION_SETTINGS}
    new_retention = {name: serialize_settings(settings)[name] for name in RETENTION_SETTINGS}
    old, new = old_retention["window"], new_retention["window"]
    retention_changes = format_setting_changes(old_retention, new_retention)
    stored_baskets = f"the {metadata.live_count:,} stored baskets"
    # Under the wall clock, baskets also expire while the service is down.
    is_wall_clock_expiry = (
        old_retention["clock"] == settings.clock == "wall"
        and settings.max_age_us >= IncrementalSettings(window=old).max_age_us
    )
    if dropped_count and not is_wall_clock_expiry:
        cause = retention_changes or "the settings"
        problem = f"changing {cause} would drop {dropped_count:,} of {stored_baskets}"
    elif {type(old), type(new)} == {int, str}:
        criterion = "count" if isinstance(new, int) else "age"
        problem = f"changing {retention_changes} would make {stored_baskets} expire by {criterion}"
    elif changes := format_setting_changes(
        metadata.input_config | {name: stored_settings[name] for name in TAG_SETTINGS},
        input_config | {name: getattr(settings, name) for name in TAG_SETTINGS},
    ):
        problem = f"changing {changes} would change the meaning of {stored_baskets}"
    elif metadata.has_outbox and not has_outbox:
        problem = f"starting without --kafka would disconnect {stored_baskets} from their topics"
    else:
        return
    raise StreamerError(
        f"{problem}. Nothing was changed. To proceed, start once with --confirm-change"
    )
