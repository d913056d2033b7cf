"""Reads files as one basket table, as bounded chunks, or as events.

`report` receives one summary line per file, with its format and layout. Invalid input raises
InvalidInput with the file name and, where one applies, the row number.
"""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from datetime import tzinfo
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from streamer.errors import InvalidEvent, InvalidInput
from streamer.ingest.files.basket_builder import BasketBuilder
from streamer.ingest.files.column_names import format_names
from streamer.ingest.files.errors import FileInputError, Hint, prefix_errors
from streamer.ingest.files.event_buffer import FileEvents
from streamer.ingest.files.format_detection import ReaderFactory
from streamer.ingest.files.formats.event_file import EventFile
from streamer.ingest.files.input_file import BLOCK_BYTES, InputFile, open_input_file
from streamer.ingest.files.layouts.base import Layout
from streamer.ingest.files.spill import SpillPartitioner
from streamer.ingest.files.suggestions import add_advice
from streamer.ingest.records.adapter import FileRecord
from streamer.model.basket_table import BasketTable
from streamer.model.catalog import EMPTY_CATALOG, Catalog
from streamer.model.events import EventBatch
from streamer.model.tags import TagFields
from streamer.model.text import escape_unprintable, format_count
from streamer.settings.file_settings import FileSettings
from streamer.settings.mining_settings import MAX_GROUPS, IncrementalSettings

if TYPE_CHECKING:
    from streamer.engine.incremental_engine import IncrementalEngine

type Paths = Sequence[str | Path]
type ReportCallback = Callable[[str], None]


def discard_report(line: str) -> None:
    """The default `ReportCallback`, a no-op."""


@dataclass(frozen=True)
class _OpenFile:
    file: InputFile
    reader: Layout | EventFile
    factory: ReaderFactory
    settings: FileSettings

    def explain_errors(self) -> AbstractContextManager[None]:
        return _explain_errors(self.factory, self.settings)

    def read_blocks(self, report: ReportCallback, *, with_times: bool) -> Iterator[pl.LazyFrame]:
        if isinstance(self.reader, Layout):
            yield from self.reader.read_blocks(with_times=with_times)
            report(escape_unprintable(f"{self.file.name}: {self.reader.format_summary()}"))


@dataclass(frozen=True)
class LabelledTable(BasketTable):
    """A basket table with the display label of each item that has one."""

    labels: Mapping[str, str]
    catalog: Catalog
    """The catalog after the events, if the files have any."""


def read_baskets(
    paths: Paths, settings: FileSettings, report: ReportCallback = discard_report
) -> LabelledTable:
    """Return the baskets in `paths`. With event files, those that are live after all events."""
    with ExitStack() as stack:
        files = _open_files(paths, settings, report, stack, BLOCK_BYTES)
        builder, catalog = BasketBuilder(), EMPTY_CATALOG
        if _has_event_file(files):
            view = apply_file_events(_buffer_events(files, settings, report)).get_view()
            table, catalog = view.get_live_baskets().table, view.catalog
        else:
            for file in files:
                with file.explain_errors():
                    for block in file.read_blocks(report, with_times=False):
                        builder.add_block(block)
            table = builder.build_table()
            _reject_empty_result(files, len(table))
        return LabelledTable(
            table.offsets,
            table.codes,
            table.items,
            builder.get_labels(),
            catalog,
            groups=table.groups,
        )


def read_chunks(
    paths: Paths,
    settings: FileSettings,
    report: ReportCallback = discard_report,
    *,
    chunk_bytes: int = 32_000_000,
) -> Iterator[BasketTable]:
    """Yield the baskets of `read_baskets` in tables of about `chunk_bytes` of input each.

    Order lines are spilled to temporary files. Workbooks, event files and single JSON documents
    are loaded into memory in full.
    """
    with ExitStack() as stack:
        files = _open_files(paths, settings, report, stack, chunk_bytes)
        if _has_event_file(files):
            engine = apply_file_events(_buffer_events(files, settings, report))
            yield engine.get_view().get_live_baskets().table
            return
        spill_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        partitioner = SpillPartitioner(spill_directory, chunk_bytes)
        basket_count = 0
        for table in filter(len, _read_partitions(files, partitioner, report)):
            basket_count += len(table)
            yield table
        _reject_empty_result(files, basket_count)


def _read_partitions(
    files: Sequence[_OpenFile], partitioner: SpillPartitioner, report: ReportCallback
) -> Iterator[BasketTable]:
    for file in files:
        with file.explain_errors():
            for block in file.read_blocks(report, with_times=False):
                if "key" in block.collect_schema():
                    partitioner.add_lines(block.collect())
                else:
                    yield BasketBuilder([block]).build_table()
    for partition in partitioner.read_partitions():
        yield BasketBuilder(lines.lazy() for lines in partition).build_table()


def read_events(
    paths: Paths,
    settings: FileSettings,
    report: ReportCallback = discard_report,
    default_zone: tzinfo | None = None,
    tag_fields: TagFields | None = None,
) -> FileEvents:
    """Return the events in `paths`, one per order for tables. All are validated before returning.

    Naive times are resolved in `default_zone`, or stay naive if it is None. `tag_fields` names
    the events' fields, if they differ from the columns that `settings` names.
    """
    with ExitStack() as stack:
        files = _open_files(paths, settings, report, stack, BLOCK_BYTES)
        return _buffer_events(files, settings, report, default_zone, tag_fields)


def read_messages(paths: Paths, settings: FileSettings) -> Iterator[tuple[str, FileRecord]]:
    """Yield (location, record) per JSON or MessagePack message, such as `a.jsonl: line 3`."""
    with ExitStack() as stack:
        settings = settings.with_changes({"layout": "events"})
        for file in _open_files(paths, settings, discard_report, stack, BLOCK_BYTES):
            if isinstance(reader := file.reader, EventFile):
                with file.explain_errors():
                    for numbers, messages in reader.read_messages():
                        prefix = f"{file.file.name}: {reader.location_unit}"
                        locations = (f"{prefix} {number}" for number in numbers)
                        yield from zip(locations, map(reader.parse_record, messages), strict=True)


def _open_files(
    paths: Paths, settings: FileSettings, report: ReportCallback, stack: ExitStack, block_bytes: int
) -> list[_OpenFile]:
    """Detect every file's layout before any is read in full, so that an ambiguity fails fast."""
    files: list[_OpenFile] = []
    name_by_digest: dict[str, str] = {}
    for path in paths:
        factory = ReaderFactory(open_input_file(path, settings.encoding, block_bytes, stack))
        with _explain_errors(factory, settings):
            reader = factory.create_reader(settings)
            file = factory.file.select_member(settings.member)
            if reader is None:
                report(escape_unprintable(f"{file.name}: empty"))
                continue
            if len(paths) > 1 and isinstance(reader, Layout):
                if original := name_by_digest.get(file.digest):  # Its ids would be the same too.
                    report(escape_unprintable(f"{file.name}: duplicate of {original}, skipped"))
                    continue
                name_by_digest[file.digest] = file.name
            files.append(_OpenFile(file, reader, factory, settings))
    return files


@contextmanager
def _explain_errors(factory: ReaderFactory, settings: FileSettings) -> Iterator[None]:
    with prefix_errors(factory.file.name), add_advice(factory.create_reader, settings):
        yield


def _has_event_file(files: Sequence[_OpenFile]) -> bool:
    return any(isinstance(file.reader, EventFile) for file in files)


def _reject_empty_result(files: Sequence[_OpenFile], basket_count: int) -> None:
    for file in files if basket_count == 0 else ():
        if isinstance(file.reader, Layout):
            with file.explain_errors():
                file.reader.reject_empty_result()


def _buffer_events(
    files: Sequence[_OpenFile],
    settings: FileSettings,
    report: ReportCallback,
    default_zone: tzinfo | None = None,
    tag_fields: TagFields | None = None,
) -> FileEvents:
    events, builder = FileEvents(tag_fields or settings.tag_fields), BasketBuilder()
    for file_number, file in enumerate(files, 1):
        get_id_prefix = partial(_get_id_prefix, file.file, settings.id_prefix, file_number)
        with file.explain_errors():
            if isinstance(reader := file.reader, Layout):
                reader.default_zone = default_zone
                for block in file.read_blocks(report, with_times=True):
                    if "key" not in block.collect_schema():
                        block = block.with_columns(prefix=pl.lit(get_id_prefix()))
                    builder.add_block(block)
                continue
            if settings.where:
                raise FileInputError(t"{Hint(where=None)} selects rows of a table, not events")
            if events.tag_fields != settings.tag_fields:
                raise InvalidInput("has events, so group_by and owner_field must be the service's")
            _flush_baskets(builder, events, report)
            builder = BasketBuilder()
            for chunk in reader.read_events(get_id_prefix, default_zone, settings.tag_fields):
                events.add_events(chunk)
            report(escape_unprintable(f"{file.file.name}: {reader}"))
    skipped_count = _flush_baskets(builder, events, report)
    _reject_empty_result(files, len(events) + skipped_count)
    return events


def _flush_baskets(builder: BasketBuilder, events: FileEvents, report: ReportCallback) -> int:
    """Add the baskets of `builder` to `events`, and report the orders that are not inserted.

    Returns the number of orders that give no event.
    """
    baskets, items = builder.build_baskets()
    events.add_baskets(baskets, items)
    for order_ids, outcome in (
        (baskets.refunded_ids, "with no positive net quantity, to be deleted"),
        (baskets.return_only_ids, "with returns and no purchase, skipped"),
    ):
        if order_ids:
            orders = format_count(len(order_ids), "order")
            report(escape_unprintable(f"{orders} {outcome}: {format_names(order_ids, 5)}"))
    return len(baskets.return_only_ids)


def _get_id_prefix(file: InputFile, id_prefix: str | None, file_number: int) -> str:
    """Append `file_number` to an explicit `id_prefix`, so that ids do not collide across files."""
    if id_prefix is None:
        return file.digest
    return id_prefix if file_number == 1 else f"{id_prefix}.{file_number}"


def apply_file_events(events: FileEvents) -> IncrementalEngine:
    """Return an engine whose window has the baskets that are live after `events`."""
    from streamer.engine.incremental_engine import IncrementalEngine

    # No itemset reaches this min_count, so the engine only maintains the window.
    limit = 2**31 - 1
    settings = IncrementalSettings(min_count=limit, max_basket_items=limit, max_name_bytes=limit)
    group_by, owner_field = events.tag_fields
    changes = {"group_by": group_by, "owner_field": owner_field, "max_groups": MAX_GROUPS}
    engine = IncrementalEngine(settings.with_changes(changes), as_text=True)
    for batch in events.iterate_batches(100_000):
        try:
            engine.apply_batch(EventBatch.from_events(batch, tag_fields=events.tag_fields))
        except InvalidEvent as error:
            basket_id = batch[error.position].id
            raise InvalidInput(f"basket {basket_id!r}: {error.field} {error.reason}") from None
    return engine
