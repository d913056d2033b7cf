"""`streamer restore`."""

from pathlib import Path
from typing import Any

import click

from streamer.cli.options import add_setting_options, load_state_directory
from streamer.settings.service_settings import ServiceSettings


@click.command("restore")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@add_setting_options(ServiceSettings, only=["state"])
@click.option("--force", is_flag=True, help="Replace an existing state in the directory.")
def command(file: Path, config: Path | None, force: bool, **flags: Any) -> None:
    """Restore the state from the backup FILE. The service must be stopped."""
    from streamer.service.storage.backup_file import restore_backup

    state_directory = load_state_directory(flags, config)
    metadata = restore_backup(file, state_directory, overwrite=force)
    message = f"Restored {metadata.live_count:,} baskets to {state_directory}"
    click.echo(f"{message}, as generation {metadata.generation}.", err=True)
    if metadata.has_outbox:
        click.echo("This state uses Kafka: run `streamer reset --keep-baskets` next.", err=True)
