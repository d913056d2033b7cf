"""The entry point. A command's module is imported only when that command runs."""

import atexit
import gc
from importlib import import_module
from typing import Any

import click

from streamer.errors import StreamerError
from streamer.model.text import escape_unprintable

COMMAND_SUMMARIES = {
    "run": "Run the service.",
    "demo": "Run the service on a simulated shop, and show rule changes.",
    "feed": "Send a file's baskets or events to a service.",
    "watch": "Print a service's updates as they are published.",
    "status": "Show a service's window, rule count and input lag.",
    "related": "Print the items that go with an item or a cart, from a service.",
    "verify": "Compare a service's rules with a full re-mine of its window.",
    "mine": "Mine files once.",
    "compare": "Find the rules that differ between two files, periods or groups.",
    "replay": "Print the updates that the service would publish for a file.",
    "evaluate": "Measure the accuracy of recommendations on a file's later baskets.",
    "backup": "Copy the state of a running or stopped service to a file.",
    "restore": "Restore the state from a backup.",
    "reset": "Rebuild the state from Kafka, or accept a gap in the input.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMAND_SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMAND_SUMMARIES:
            return None
        command: click.Command = import_module(f"streamer.cli.commands.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMAND_SUMMARIES.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.NoSuchCommand as error:  # Click suggests only among commands already loaded.
            raise click.NoSuchCommand(
                error.command_name, possibilities=COMMAND_SUMMARIES, ctx=ctx
            ) from None
        except StreamerError as error:
            lines = map(escape_unprintable, str(error).split("\n"))
            raise click.ClickException("\n".join(lines)) from None


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="streamer")
def main() -> None:
    """Association rules kept exact as baskets are inserted and deleted."""
    # Decoding allocates one acyclic list per event, which the default GC threshold would traverse
    # repeatedly. Freezing at exit skips a final collection that takes 0.3 s.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
