"""`streamer verify`."""

from pathlib import Path
from typing import Any

import click

from streamer.cli.console import initialize_client_command
from streamer.cli.options import add_setting_options
from streamer.client.http_client import HttpClient
from streamer.model.text import escape_unprintable
from streamer.settings.client_settings import ClientSettings, resolve_http_target

_MAX_PRINTED_DISCREPANCIES = 20


@click.command()
@add_setting_options(ClientSettings)
def command(config: Path | None, **flags: Any) -> None:
    """Compare a running service's rules with a full re-mine of its window; exit 1 if they differ.

    The window is mined in this process, while the service continues to apply events.
    """
    with HttpClient(resolve_http_target(initialize_client_command(flags, config))) as client:
        body = client.send_request("GET", "/v1/verify")

    from streamer.cli.verification import find_discrepancies
    from streamer.model.verification_snapshot import VerificationSnapshot

    snapshot = VerificationSnapshot.decode(body)
    click.echo(f"Mining the {snapshot.baskets:,} baskets of seq {snapshot.seq}.", err=True)
    discrepancies = list(find_discrepancies(snapshot))
    for discrepancy in discrepancies[:_MAX_PRINTED_DISCREPANCIES]:
        click.echo(escape_unprintable(discrepancy))
    threshold = f"min_count {snapshot.min_count:,}" + (", limited" if snapshot.limited else "")
    if discrepancies:
        click.echo(f"Discrepancies from a full re-mine: {len(discrepancies):,} ({threshold}).")
        raise SystemExit(1)
    click.echo(f"All {len(snapshot.rules):,} rules match a full re-mine ({threshold}).")
