"""`streamer demo`."""

import signal
from contextlib import suppress
from datetime import timedelta
from math import inf

import click

from streamer.cli.console import parse_duration_option
from streamer.settings.fields import DURATION


@click.command()
@click.option(
    "--listen",
    metavar="HOST:PORT",
    help="A loopback address; defaults to the service's, or a free port if that is in use.",
)
@click.option(
    "--duration",
    type=parse_duration_option,
    metavar=DURATION.metavar,
    help="Run time, such as 30s.",
)
def command(listen: str | None, duration: timedelta | None) -> None:
    """Run the service on a simulated shop, and show rule changes. The state is temporary."""
    from streamer.cli.demo.runner import MINING_SETTINGS, run_demo
    from streamer.cli.demo.service_process import run_temporary_service

    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    click.echo("Starting the service.", err=True)
    with suppress(KeyboardInterrupt), run_temporary_service(MINING_SETTINGS, listen) as url:
        run_demo(url, duration.total_seconds() if duration else inf)
    click.echo("The demo has ended. To run your own service: streamer run --state DIR", err=True)
