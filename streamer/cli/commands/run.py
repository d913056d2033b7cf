"""`streamer run`."""

from pathlib import Path
from typing import Any

import click

from streamer.cli.options import add_setting_options
from streamer.settings.loader import load_setting_values
from streamer.settings.registry import SERVICE_GROUPS, SETTING_NAMES


@click.command("run")
@add_setting_options(*SERVICE_GROUPS)
@click.option(
    "--confirm-change",
    is_flag=True,
    help="Start even though the settings drop stored baskets or reinterpret the input.",
)
def command(config: Path | None, confirm_change: bool, **flags: Any) -> None:
    """Run the service, storing its state in the --state directory.

    The defaults are min_count 5 and max_rules 200,000. SIGTERM stops it gracefully,
    and SIGHUP reloads thresholds and selection from the config file.
    """
    from streamer.service.daemon import run_daemon

    run_daemon(lambda: load_setting_values(flags, config, SETTING_NAMES), confirm_change)
