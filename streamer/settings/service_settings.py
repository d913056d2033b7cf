"""Settings of the daemon, and its mining defaults."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from streamer.errors import InvalidSetting
from streamer.settings.fields import (
    DURATION,
    SIZE,
    TEXT,
    SettingGroup,
    declare_setting,
    make_choice_type,
    make_integer_type,
)
from streamer.settings.loader import build_settings
from streamer.settings.mining_settings import DEFAULT_SUPPORT, IncrementalSettings


@dataclass(frozen=True, kw_only=True)
class ServiceSettings(SettingGroup):
    """The state directory, publishing, buffer limits and logging."""

    state: str | None = declare_setting(None, TEXT, "State directory, on a local disk.")
    erase_after: timedelta = declare_setting(
        timedelta(hours=1), DURATION, "Time within which a deleted basket is erased from disk."
    )
    publish_related: int = declare_setting(
        0, make_integer_type(0, 100), "Number of related items to publish for every item."
    )
    max_queued: int = declare_setting(
        32 * 2**20, SIZE, "Maximum size of queued requests. Further requests get HTTP 429."
    )
    max_outbox: int = declare_setting(
        256 * 2**20, SIZE, "Maximum size of unpublished Kafka output. Input pauses above it."
    )
    resume_buffer: int = declare_setting(
        32 * 2**20, SIZE, "Size of the buffer of recent updates from which subscribers resume."
    )
    idempotency_keys: int = declare_setting(
        100_000, make_integer_type(1), "Number of most recent idempotency keys to retain."
    )
    log_format: str = declare_setting("text", make_choice_type("text", "json"), "Log format.")
    log_level: str = declare_setting(
        "info", make_choice_type("debug", "info", "warning", "error"), "Minimum log level."
    )

    def get_state_directory(self) -> Path:
        if self.state is None:
            raise InvalidSetting("state is required: set the state directory with --state DIR")
        return Path(self.state).expanduser()


def build_miner_settings(values: Mapping[str, Any]) -> IncrementalSettings:
    """Return the mining settings in `values`, with the service's defaults for the rest.

    The default `min_count` of 5 prevents every itemset of the first baskets from being frequent.
    """
    settings = build_settings(IncrementalSettings, values)
    defaults: dict[str, Any] = {"min_count": 5, "max_rules": 200_000}
    if settings.min_count is None:
        defaults["min_support"] = DEFAULT_SUPPORT
    return settings.with_changes(
        {name: value for name, value in defaults.items() if name not in values}
    )
