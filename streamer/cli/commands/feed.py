"""`streamer feed`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamer.cli.console import initialize_client_command, parse_duration_option
from streamer.cli.options import add_setting_options
from streamer.cli.progress_display import ProgressDisplay
from streamer.cli.update_printer import format_feed_summary
from streamer.client.event_uploader import EventUploader
from streamer.client.http_client import HttpClient
from streamer.errors import InvalidSetting, StreamerError
from streamer.model.events import Event
from streamer.model.tags import TagFields
from streamer.model.text import format_count
from streamer.settings.client_settings import ClientSettings, resolve_target
from streamer.settings.fields import DURATION
from streamer.settings.file_settings import EVENT_FLAGS, FileSettings
from streamer.settings.input_settings import get_input_format
from streamer.settings.kafka_settings import ClusterSettings
from streamer.settings.loader import build_settings
from streamer.settings.mining_settings import IncrementalSettings

if TYPE_CHECKING:
    from streamer.ingest.files.event_buffer import FileEvents


_CATALOG_FORMAT_FLAGS = ("delimiter", "header", "skip_rows", "sheet", "member", "encoding")


@click.command()
@click.argument("files", nargs=-1)
@click.option(
    "--catalog",
    "catalog_path",
    metavar="FILE",
    help="A table of items with their label, category and availability; sent before FILES.",
)
@click.option(
    "--catalog-column",
    "catalog_columns",
    multiple=True,
    metavar="FIELD=COLUMN",
    help="The catalog's column for item, label, category or available. Repeatable.",
)
@click.option(
    "--batch-size",
    type=click.IntRange(1),
    default=5000,
    show_default=True,
    help="Events per request; a request that the service rejects as too large is split.",
)
@click.option(
    "--patience",
    "retry_timeout",
    type=parse_duration_option,
    default="15m",
    metavar=DURATION.metavar,
    show_default=True,
    help="Retry timeout: the maximum duration of an HTTP outage.",
)
@click.option(
    "--timezone",
    metavar="ZONE",
    help="Time zone of times without a UTC offset; defaults to the service's timezone.",
)
@add_setting_options(
    ClientSettings,
    ClusterSettings,
    FileSettings,
    only={*ClientSettings.get_names(), *ClusterSettings.get_names(), *EVENT_FLAGS},
)
def command(
    files: tuple[str, ...],
    catalog_path: str | None,
    catalog_columns: tuple[str, ...],
    batch_size: int,
    retry_timeout: timedelta,
    config: Path | None,
    **flags: Any,
) -> None:
    """Send the baskets or events in FILES (- is standard input) to --url or --kafka.

    Every file is read and validated before anything is sent. Over HTTP, requests are retried
    while the service is overloaded or restarting, and each event is applied exactly once.
    """
    if not (files or catalog_path):
        raise click.UsageError("Missing argument 'FILES...', or option '--catalog'.")
    if catalog_columns and not catalog_path:
        raise click.UsageError("--catalog-column requires --catalog")
    values = initialize_client_command(flags, config)
    target = resolve_target(values, flags)
    if isinstance(target, ClusterSettings):
        input_format = get_input_format(values)
        if input_format != "events":
            raise InvalidSetting(f"--kafka requires input=events, not {input_format}: use --url")

    from streamer.ingest.files.reader import read_events

    timezone = values.get("timezone")
    default_zone = None if timezone is None else IncrementalSettings(timezone=timezone).default_zone
    print_message = partial(click.echo, err=True)
    file_settings, inputs = build_settings(FileSettings, values), []
    if catalog_path:
        inputs.append(_read_catalog(catalog_path, catalog_columns, values, {} if files else flags))
    if isinstance(target, ClusterSettings):
        from streamer.client.kafka_event_producer import EventProducer

        if files:
            inputs.append(read_events(files, file_settings, print_message, default_zone))
        with EventProducer(target) as producer:
            _send_batches(inputs, batch_size, producer.send_events)
        event_count = sum(map(len, inputs))
        click.echo(f"Sent {format_count(event_count, 'event')} to {target.events_topic}.")
        return
    with HttpClient(target) as client:
        uploader = EventUploader(client, retry_timeout.total_seconds())
        if files:
            file_settings, fields = _match_tag_fields(file_settings, uploader.fetch_tag_fields())
            inputs.append(read_events(files, file_settings, print_message, default_zone, fields))
        event_count = sum(map(len, inputs))
        try:
            _send_batches(inputs, batch_size, uploader.send_events)
        except StreamerError as error:
            counts = f"{uploader.accepted_count:,} of {event_count:,} events"
            raise StreamerError(f"{error}\n{counts} were accepted before the error.") from None
        seq_suffix = "" if uploader.seq is None else f", now at seq {uploader.seq}"
        click.echo(f"Sent {format_count(event_count, 'event')} to {target.url}{seq_suffix}.")
        if uploader.expired_count:
            baskets = format_count(uploader.expired_count, "basket")
            print_message(f"{baskets} expired on arrival, being older than the time window.")
        with suppress(StreamerError):  # The events are committed even if this request fails.
            status = client.request_json("GET", "/v1/status")
            print_message(
                "\n".join(
                    format_feed_summary(status, lacks_time_column=inputs[-1].lacks_time_column)
                )
            )


def _match_tag_fields(
    settings: FileSettings, service_fields: TagFields
) -> tuple[FileSettings, TagFields]:
    """Return the columns to read, by default the service's fields, and the fields to send."""
    for name, field in zip(("group_by", "owner_field"), service_fields, strict=True):
        if getattr(settings, name) is None:
            settings = settings.with_changes({name: field})
        elif field is None and getattr(settings, name) != "none":
            raise InvalidSetting(f"{name} is set, but the service runs without it")
    pairs = zip(settings.tag_fields, service_fields, strict=True)
    return settings, TagFields(*(column and field for column, field in pairs))


def _read_catalog(
    path: str, column_options: Sequence[str], values: Mapping[str, Any], flags: Mapping[str, Any]
) -> FileEvents:
    """Only `flags` give the catalog's format, as the other `values` describe the basket files."""
    from streamer.ingest.catalog_file import read_catalog

    file_flags = {name: values[name] for name in EVENT_FLAGS if flags.get(name) not in (None, ())}
    column_by_field = {"item": file_flags.pop("item")} if "item" in file_flags else {}
    if unused_names := file_flags.keys() - set(_CATALOG_FORMAT_FLAGS):
        raise InvalidSetting(f"{min(unused_names)} applies to FILES, not to --catalog")
    for option in column_options:
        field, _, column = option.partition("=")
        if not column:
            raise click.UsageError(f"--catalog-column {option!r} is not FIELD=COLUMN")
        column_by_field[field] = column
    shared_values = {name: values[name] for name in ("item", "label", "encoding") if name in values}
    settings = build_settings(FileSettings, shared_values | file_flags)
    return read_catalog(path, settings, column_by_field, partial(click.echo, err=True))


def _send_batches(
    inputs: Sequence[FileEvents], batch_size: int, send_events: Callable[[Sequence[Event]], None]
) -> None:
    with ProgressDisplay("Sending", sum(map(len, inputs))) as progress:
        for batch in chain.from_iterable(events.iterate_batches(batch_size) for events in inputs):
            send_events(batch)
            progress.completed_count += len(batch)
