"""`streamer status`."""

from pathlib import Path
from typing import Any

import click

from streamer.cli.console import initialize_client_command
from streamer.cli.formatting import format_json_lines
from streamer.cli.options import add_setting_options
from streamer.cli.update_printer import format_status
from streamer.client.http_client import HttpClient
from streamer.settings.client_settings import ClientSettings, resolve_http_target


@click.command()
@click.option("--format", type=click.Choice(["table", "json"]), default="table", show_default=True)
@add_setting_options(ClientSettings)
def command(format: str, config: Path | None, **flags: Any) -> None:
    """Show a service's window, rule count and input lag."""
    with HttpClient(resolve_http_target(initialize_client_command(flags, config))) as client:
        status = client.request_json("GET", "/v1/status")
    if format == "json":
        click.echo(format_json_lines([status]), nl=False)
    else:
        click.echo("\n".join(format_status(client.url, status)))
