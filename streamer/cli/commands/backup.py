"""`streamer backup`."""

from pathlib import Path
from typing import Any

import click

from streamer.cli.options import add_setting_options, load_state_directory
from streamer.settings.service_settings import ServiceSettings


@click.command("backup")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@add_setting_options(ServiceSettings, only=["state"])
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def command(file: Path, config: Path | None, force: bool, **flags: Any) -> None:
    """Copy the state of a running or stopped service to FILE."""
    from streamer.service.storage.backup_file import create_backup

    state_directory = load_state_directory(flags, config)
    metadata = create_backup(state_directory, file, overwrite=force)
    message = f"Backed up {metadata.live_count:,} baskets, as of seq {metadata.seq}, to {file}."
    click.echo(message, err=True)
