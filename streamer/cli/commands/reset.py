"""`streamer reset`: start a new generation, to make a state consistent with its topics."""

from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from streamer.cli.options import add_setting_options, load_state_directory
from streamer.errors import StreamerError
from streamer.model.format_v1 import InputCheckpoint
from streamer.service.kafka.input_checkpoint import (
    KAFKA_NAMESPACE,
    decode_input_checkpoint,
    encode_input_checkpoint,
)
from streamer.settings.service_settings import ServiceSettings


@click.command("reset")
@click.option(
    "--keep-baskets",
    is_flag=True,
    help="Keep the stored baskets, and resume from the nearest available offsets.",
)
@add_setting_options(ServiceSettings, only={"state"})
def command(keep_baskets: bool, config: Path | None, **flags: Any) -> None:
    """Drop a stopped service's baskets, so that its next start rebuilds them from Kafka.

    That start also takes ownership of the output topics from any other service of the same name,
    and republishes every rule in a new generation. The service is not ready, and publishes nothing,
    until the rebuild has caught up. An incomplete rebuild needs `streamer run --confirm-change`.
    The catalog is kept.
    """
    from streamer.service.storage.state_store import StateStore

    state_directory = load_state_directory(flags, config)
    with StateStore(state_directory, create=False) as store:
        checkpoint = decode_input_checkpoint(store.read_source_state(KAFKA_NAMESPACE))
        live_count = store.metadata.live_count
        if not keep_baskets and live_count and not any(checkpoint.offsets.values()):
            raise StreamerError(
                f"none of this state's {live_count:,} baskets came from Kafka, so they cannot be "
                f"rebuilt: add --keep-baskets, or delete {state_directory} to discard them"
            )
        # A state that has read nothing starts at the earliest offsets, even with --keep-baskets.
        is_rebuild = not keep_baskets or not (live_count or checkpoint.topic)
        is_rebuild_pending = store.metadata.is_rebuilding
        if not keep_baskets:
            checkpoint = InputCheckpoint()
        elif is_rebuild and not is_rebuild_pending:
            checkpoint = InputCheckpoint(is_rebuild_confirmed=True)
        source_state = encode_input_checkpoint(replace(checkpoint, after_reset=True))
        store.start_generation(keep_baskets, source_state, rebuild=is_rebuild)
        had_http_events = store.metadata.may_have_http_events
    if keep_baskets and is_rebuild_pending:
        message = "A rebuild is pending. If it was rejected, start once with --confirm-change."
    elif keep_baskets:
        message = f"Kept {live_count:,} baskets. The next start resumes and republishes all rules."
    else:
        message = f"Dropped {live_count:,} baskets. The next start reads from the earliest offsets."
        if had_http_events:
            message += " It needs --confirm-change, as events may have come over HTTP."
    click.echo(message, err=True)
