"""`streamer replay`."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from streamer.cli.formatting import format_json_lines, format_stats
from streamer.cli.options import add_setting_options
from streamer.cli.progress_display import ProgressDisplay
from streamer.engine.results.message_builders import build_update_message
from streamer.errors import InvalidEvent, InvalidInput
from streamer.ingest.records.adapter import FileRecord
from streamer.model.events import EventBatch
from streamer.model.text import format_count
from streamer.settings.file_settings import EVENT_FLAGS, FileSettings
from streamer.settings.input_settings import InputSettings, get_input_format
from streamer.settings.loader import build_settings, load_setting_values
from streamer.settings.mining_settings import IncrementalSettings
from streamer.settings.registry import SETTING_NAMES
from streamer.settings.service_settings import build_miner_settings

if TYPE_CHECKING:
    from streamer.ingest.records.adapter import Adapter

GENERATION = "replay"


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--batch-size",
    type=click.IntRange(1, 10**9),
    default=1000,
    show_default=True,
    metavar="N",
    help="Events, or mapped messages, per update.",
)
@click.option(
    "--show",
    type=click.Choice(["updates", "events"], case_sensitive=False),
    default="updates",
    show_default=True,
    help="The updates, or the events that the files or the mapping yield.",
)
@click.option("--stats", is_flag=True, help="Print each update's statistics on standard error.")
@add_setting_options(
    FileSettings,
    InputSettings,
    IncrementalSettings,
    only={*EVENT_FLAGS, *InputSettings.get_names(), *IncrementalSettings.get_names()},
)
def command(
    files: tuple[str, ...],
    batch_size: int,
    show: str,
    stats: bool,
    config: Path | None,
    **flags: Any,
) -> None:
    """Print, as JSON Lines, the updates that the service would publish for FILES.

    The settings and their defaults are the service's. With a mapping or Debezium input, FILES
    contain sample messages.
    """
    values = load_setting_values(flags, config, SETTING_NAMES)
    file_settings = build_settings(FileSettings, values)
    input_format = get_input_format(values)
    settings = build_miner_settings(values)
    with ProgressDisplay("Reading") as progress, progress.report_compilation():
        replay = (_EventReplay if show == "events" else _UpdateReplay)(settings, progress, stats)
        rejected_count = 0
        if input_format == "events":
            _replay_events(files, file_settings, batch_size, replay)
        else:
            from streamer.ingest.records.adapter_factory import create_adapter

            adapter = create_adapter(build_settings(InputSettings, values), settings)
            rejected_count = _replay_messages(files, file_settings, batch_size, adapter, replay)
        replay.print_summary()
    if rejected_count:
        raise InvalidInput(f"the service would reject {rejected_count:,} of these messages")


class _EventReplay:
    """Prints the events without mining them."""

    def __init__(
        self, settings: IncrementalSettings, progress: ProgressDisplay, show_stats: bool
    ) -> None:
        self.settings, self.progress, self.show_stats = settings, progress, show_stats
        self.event_count = 0

    def apply_batch(self, batch: EventBatch) -> list[Any]:
        """Apply `batch` and return the ids deleted from the window, or raise InvalidEvent."""
        from streamer.ingest.records.native import batch_to_dicts

        self.progress.write_output(
            format_json_lines(batch_to_dicts(batch, self.settings.tag_fields))
        )
        self._count_events(batch)
        return []

    def synchronize_adapter(self, adapter: Adapter) -> None:
        """Pass the engine's watermark to `adapter` before decoding. This class has no engine."""

    def find_invalid_records(
        self, batch: EventBatch, record_ends: Sequence[int]
    ) -> list[InvalidEvent]:
        return []

    def print_summary(self) -> None:
        self.progress.print_message(f"{format_count(self.event_count, 'event')}.")

    def _count_events(self, batch: EventBatch) -> None:
        self.event_count += len(batch)
        self.progress.description = f"Replayed {self.event_count:,} events"


class _UpdateReplay(_EventReplay):
    """Applies the events to an engine and prints its updates."""

    def __init__(
        self, settings: IncrementalSettings, progress: ProgressDisplay, show_stats: bool
    ) -> None:
        from streamer.engine.incremental_engine import IncrementalEngine

        super().__init__(settings, progress, show_stats)
        self._engine: IncrementalEngine = IncrementalEngine(settings, as_text=True)
        self._seq = 0
        self._total_stats: Counter[str] = Counter()
        self._skipped: Counter[str] = Counter()

    def apply_batch(self, batch: EventBatch) -> list[Any]:
        update = self._engine.apply_batch(batch)
        self._count_events(batch)
        self._total_stats.update(msgspec.structs.asdict(update.work))
        self._skipped.update(msgspec.structs.asdict(update.skipped))
        if update.window_changed or update.catalog_changes:
            self._seq += 1
            message = build_update_message(update, GENERATION, self._seq)
            self.progress.write_output(format_json_lines([message]))
            if self.show_stats:
                self.progress.print_message(
                    f"seq {self._seq}, {update.strategy}: {format_stats(update.work)}"
                )
        return list(update.deleted_ids)

    def synchronize_adapter(self, adapter: Adapter) -> None:
        now = time.time()
        adapter.set_miner_state(self.settings, self._engine.get_watermark(now), now)

    def find_invalid_records(
        self, batch: EventBatch, record_ends: Sequence[int]
    ) -> list[InvalidEvent]:
        return self._engine.find_invalid_records(batch, record_ends)

    def print_summary(self) -> None:
        view, print_message = self._engine.get_view(), self.progress.print_message
        skipped = "".join(f"; {name} {count:,}" for name, count in self._skipped.items() if count)
        print_message(
            f"{format_count(self.event_count, 'event')} in "
            f"{format_count(self._seq, 'update')}{skipped}. "
            f"At the end: {format_count(view.baskets, 'basket')}, "
            f"{format_count(len(view.itemsets()), 'itemset')} and "
            f"{format_count(len(view.rules()), 'rule')}, "
            f"at min_count {view.min_count:,}{' (limited)' * view.limited}."
        )
        if advice := view.advice():
            print_message(advice)
        if self.show_stats and self._total_stats:
            print_message(f"Total work: {format_stats(self._total_stats)}")


def _replay_events(
    files: tuple[str, ...], settings: FileSettings, batch_size: int, replay: _EventReplay
) -> None:
    from streamer.ingest.files.reader import read_events

    file_events = read_events(
        files, settings, replay.progress.print_message, replay.settings.default_zone
    )
    for events in file_events.iterate_batches(batch_size):
        try:
            replay.apply_batch(EventBatch.from_events(events, tag_fields=file_events.tag_fields))
        except InvalidEvent as error:
            basket_id = str(events[error.position].id)[:100]
            raise InvalidInput(f"basket {basket_id!r}: {error.field} {error.reason}") from None


def _replay_messages(
    files: tuple[str, ...],
    settings: FileSettings,
    batch_size: int,
    adapter: Adapter,
    replay: _EventReplay,
) -> int:
    """Skip invalid messages, as the service does, and return their count."""
    from streamer.ingest.files.reader import read_messages

    rejected_count = ignored_count = 0
    messages: Iterator[tuple[str, FileRecord]] = read_messages(files, settings)
    for batch in batched(messages, batch_size, strict=False):
        locations, records = zip(*batch, strict=True)
        replay.synchronize_adapter(adapter)
        decoded = adapter.decode_records(records)
        while True:
            try:
                adapter.commit_batch(replay.apply_batch(decoded.batch))
                break
            except InvalidEvent as error:
                decoded = adapter.reject_records(decoded, error, replay.find_invalid_records)
        for index, reject in decoded.rejects.items():
            replay.progress.print_message(f"{locations[index]}: {reject.field} {reject.reason}")
        rejected_count += len(decoded.rejects)
        ignored_count += decoded.ignored_count
    if ignored_count:
        replay.progress.print_message(f"Messages that produced no event: {ignored_count:,}.")
    if adapter.waiting_row_count:
        replay.progress.print_message(
            f"Rows still waiting for a matching order: {adapter.waiting_row_count:,}."
        )
    return rejected_count
