"""`streamer watch`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from streamer.cli.console import initialize_client_command
from streamer.cli.formatting import format_json_lines
from streamer.cli.options import add_setting_options
from streamer.cli.update_printer import format_delta
from streamer.client.replica import Replica
from streamer.client.table_replica import TableReplica
from streamer.client.update_stream import UpdateStream
from streamer.model.table_records import CatalogMessage, RelatedMessage
from streamer.settings.client_settings import ClientSettings, resolve_target
from streamer.settings.kafka_settings import ClusterSettings


@click.command()
@click.option("--item", "items", multiple=True, help="Only rules with this item; may be repeated.")
@click.option("--group", metavar="VALUE", help="Only the rules of this group.")
@click.option(
    "--format",
    type=click.Choice(["table", "jsonl"]),
    default="table",
    show_default=True,
    help="jsonl prints every snapshot and update as it was published.",
)
@click.option("--changed", is_flag=True, help="In the table, also show changed rules.")
@click.option(
    "--limit",
    type=click.IntRange(0),
    default=20,
    show_default=True,
    help="In the table, the maximum rules per marker and update; 0 is unlimited.",
)
@add_setting_options(ClientSettings, ClusterSettings)
def command(
    items: tuple[str, ...],
    group: str | None,
    format: str,
    changed: bool,
    limit: int,
    config: Path | None,
    **flags: Any,
) -> None:
    """Print a service's updates, from --url or --kafka, until interrupted.

    A rule is marked = if it is in the first snapshot, + if added, - if removed, and ~ if its
    measures changed. The table shows an item's label from the catalog, if it has one.
    """
    replica, table_replica, is_first = Replica(items), TableReplica(), True
    with suppress(KeyboardInterrupt):
        target = resolve_target(initialize_client_command(flags, config), flags)
        for message in UpdateStream(target, items, ["catalog"] if format == "table" else [], group):
            if isinstance(message, CatalogMessage | RelatedMessage):
                table_replica.apply_message(message)
                continue
            delta = replica.apply_message(message)
            if format == "jsonl":
                click.echo(format_json_lines([delta.message]), nl=False)
                continue
            lines = format_delta(
                delta, table_replica.catalog, is_first=is_first, show_changed=changed, limit=limit
            )
            is_first = False
            if text := "\n".join(lines):
                click.echo(text)
