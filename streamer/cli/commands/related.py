"""`streamer related`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import click

from streamer.cli.console import initialize_client_command
from streamer.cli.formatting import format_json_lines, format_labelled_item
from streamer.cli.options import add_setting_options
from streamer.client.http_client import HttpClient
from streamer.model.text import escape_unprintable
from streamer.settings.client_settings import ClientSettings, resolve_http_target


@click.command()
@click.argument("items", nargs=-1, required=True)
@click.option(
    "--k",
    type=click.IntRange(1, 1000),
    default=10,
    show_default=True,
    metavar="N",
    help="Maximum number of items.",
)
@click.option("--exclude", "excluded", multiple=True, metavar="ITEM", help="Omit it. Repeatable.")
@click.option("--category", help="Only items of this category in the catalog.")
@click.option("--group", metavar="VALUE", help="Only the baskets of this group.")
@click.option("--fallback", is_flag=True, help="Complete a short list with best sellers.")
@click.option(
    "--format",
    type=click.Choice(["table", "jsonl"], case_sensitive=False),
    default="table",
    show_default=True,
    help="Output format.",
)
@add_setting_options(ClientSettings)
def command(
    items: tuple[str, ...],
    k: int,
    excluded: tuple[str, ...],
    category: str | None,
    group: str | None,
    fallback: bool,
    format: str,
    config: Path | None,
    **flags: Any,
) -> None:
    """Print a service's related items for one item, or its recommendations for a cart of ITEMS."""
    query = {"item": items, "k": k, "exclude": excluded, "fallback": str(fallback).lower()}
    query |= {} if category is None else {"category": category}
    query |= {} if group is None else {"group": group}
    path = "/v1/related" if len(items) == 1 else "/v1/recommend"
    with HttpClient(resolve_http_target(initialize_client_command(flags, config))) as client:
        response = client.request_json("GET", f"{path}?{urlencode(query, doseq=True)}")
    if format == "jsonl":
        click.echo(format_json_lines(response["recommendations"]), nl=False)
    elif response["recommendations"]:
        click.echo("\n".join(_format_table(response)))
    for item in response["unknown"]:
        click.echo(f"Unknown item: {escape_unprintable(item)}", err=True)
    if not response["recommendations"]:
        click.echo("No item is related; --fallback shows best sellers instead.", err=True)


def _format_table(response: Mapping[str, Any]) -> Iterator[str]:
    yield f"{'count':>9}  {'confidence':>10}  {'lift':>9}  item"
    for entry in response["recommendations"]:
        measures = f"{'best seller':>32}"
        if rule := entry["rule"]:
            measures = f"{rule['count']:>9,}  {rule['confidence']:>10.3f}  {rule['lift']:>9.2f}"
        name = format_labelled_item(entry["item"], response.get("labels", {}))
        yield f"{measures}  {escape_unprintable(name)}" + " (overall)" * entry.get("overall", False)
