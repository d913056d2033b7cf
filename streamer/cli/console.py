"""Logging and option parsing for the commands that are clients of a service."""

import logging
import sys
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from streamer.model.text import escape_unprintable
from streamer.settings.fields import DURATION
from streamer.settings.loader import load_setting_values
from streamer.settings.registry import SETTING_NAMES


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Unlike click.echo, print goes through the proxy that keeps a progress line intact.
        print(escape_unprintable(record.getMessage()), file=sys.stderr)


_LOG_HANDLER = _StderrHandler()


def initialize_client_command(flags: Mapping[str, Any], config: Path | None) -> dict[str, Any]:
    """Send the client's log to standard error, and return the setting values."""
    log = logging.getLogger("streamer")
    log.addHandler(_LOG_HANDLER)
    log.setLevel(logging.INFO)
    return load_setting_values(flags, config, SETTING_NAMES)


def parse_duration_option(value: str | timedelta) -> timedelta:
    """Parse a duration such as 15m; for use as a click option's `type`."""
    try:
        duration: timedelta = DURATION.parse(value)
    except ValueError, OverflowError:
        raise click.BadParameter(f"{value!r} is not {DURATION.allowed_values}") from None
    return duration
