"""Applies input records. Runs only on the writer thread, so its state matches the store."""

from collections.abc import Callable, Mapping, Sequence, Set
from typing import NamedTuple

from msgspec.structs import replace

from streamer.errors import InvalidEvent, InvalidSetting
from streamer.ingest.records.adapter import DecodedBatch
from streamer.ingest.records.adapter_factory import create_adapter
from streamer.kafka.record_batches import Record
from streamer.model.events import Item
from streamer.model.format_v1 import InputCheckpoint, Offsets, RejectedRecord
from streamer.model.messages import encode_message
from streamer.service.kafka.input_checkpoint import (
    KAFKA_NAMESPACE,
    compute_fingerprint,
    decode_input_checkpoint,
    encode_input_checkpoint,
)
from streamer.service.kafka.input_topics import get_record_partition_id
from streamer.service.kafka.prefetch_buffer import RecordBatch
from streamer.service.kafka.record_transcoder import TranscodedRecords
from streamer.service.source_protocol import (
    BatchContext,
    NamespaceReader,
    PendingSourceState,
    get_adapter_namespace,
)
from streamer.settings.input_settings import InputSettings
from streamer.settings.kafka_settings import KafkaSettings
from streamer.settings.mining_settings import IncrementalSettings


class ProcessResult(NamedTuple):
    checkpoint: InputCheckpoint
    pause_reason: str | None
    """Why consumption must pause, or None."""


class PreparedRecords(NamedTuple):
    """What the input worker computes from a batch's records, while the writer is busy."""

    transcoded: TranscodedRecords
    decoded: tuple[IncrementalSettings, DecodedBatch] | None
    """Valid only under those settings. None if decoding depends on the adapter's state."""


class RecordProcessor:
    def __init__(
        self,
        settings: KafkaSettings,
        input_settings: InputSettings,
        get_miner_settings: Callable[[], IncrementalSettings],
    ) -> None:
        if input_settings.orders_topic == settings.events_topic:
            raise InvalidSetting("orders_topic must differ from topic, which has the order lines")
        self._settings = settings
        self.input_settings = input_settings
        self._get_miner_settings = get_miner_settings
        self._adapter = create_adapter(input_settings, get_miner_settings())
        self._namespace = get_adapter_namespace(input_settings.get_input_config())
        self.checkpoint = self._stored_checkpoint = InputCheckpoint()
        self._rejects: list[bytes] = []

    @property
    def orders_topic(self) -> str | None:
        return self.input_settings.orders_topic

    @property
    def waiting_row_count(self) -> int:
        return self._adapter.waiting_row_count

    def load_state(self, read_namespace: NamespaceReader) -> None:
        state = read_namespace(self._namespace) if self._namespace else {}
        rows = ((str(key), value) for key, value in state.items())
        self._adapter = create_adapter(
            self.input_settings, self._get_miner_settings(), rows, raw_items=True
        )
        self._stored_checkpoint = decode_input_checkpoint(read_namespace(KAFKA_NAMESPACE))
        self.checkpoint, self._rejects = self._stored_checkpoint, []

    def take_pending_state(self, deleted_ids: Sequence[Item]) -> PendingSourceState:
        has_changed = self.checkpoint != self._stored_checkpoint
        changes = dict(encode_input_checkpoint(self.checkpoint)) if has_changed else {}
        if (rows := self._adapter.commit_batch(deleted_ids)) and self._namespace:
            changes[self._namespace] = dict(rows.items())
        rejects, self._rejects, self._stored_checkpoint = self._rejects, [], self.checkpoint
        return PendingSourceState(changes, rejects)

    def find_owned_ids(self, owners: Set[int]) -> list[str]:
        return self._adapter.find_owned_ids(owners)

    def set_checkpoint(self, checkpoint: InputCheckpoint) -> None:
        self.checkpoint = checkpoint

    def prepare_records(self, transcoded: TranscodedRecords) -> PreparedRecords:
        """Decode native events. Unlike the other methods, this one may run on any thread."""
        if self.input_settings.input != "events":
            return PreparedRecords(transcoded, None)
        settings = self._get_miner_settings()
        adapter = create_adapter(self.input_settings, settings, raw_items=True)
        return PreparedRecords(transcoded, (settings, adapter.decode_records(*transcoded)))

    def process_records(
        self, context: BatchContext, batch: RecordBatch, prepared: PreparedRecords | None = None
    ) -> ProcessResult:
        """Apply the valid records and reject the others.

        Stops before the first run of `max_rejects` consecutive invalid records. If given,
        `prepared` is used in place of the batch's records, which are still fingerprinted.
        """
        records, positions = batch
        (inputs, rejects), cached = prepared or ((records, {}), None)
        self._adapter.set_miner_state(
            self._get_miner_settings(), context.get_watermark(), context.now
        )
        self._adapter.owner_key = context.owner_key
        if cached and cached[0] is self._get_miner_settings():
            decoded = cached[1]
        else:
            decoded = self._adapter.decode_records(inputs, rejects)
        pause_reason = None
        while True:
            if run := self._find_reject_run(decoded.rejects):
                pause_reason = self._format_pause_reason(records[run[-1]], decoded.rejects[run[-1]])
                records, positions = records[: max(run.start, 0)], {}
                if run.start < 0:
                    self._rewind_checkpoint()
                rejects = {index: rejects[index] for index in rejects if index < len(records)}
                decoded = self._adapter.decode_records(inputs[: len(records)], rejects)
            try:
                if decoded.batch:
                    context.apply_batch(decoded.batch)
                break
            except InvalidEvent as error:
                decoded = self._adapter.reject_records(decoded, error, context.find_invalid_records)
        self._record_rejects(records, decoded.rejects)
        self._advance_checkpoint(records, positions)
        return ProcessResult(self.checkpoint, pause_reason)

    def _find_reject_run(self, rejects: Mapping[int, InvalidEvent]) -> range | None:
        """Return the first `max_rejects` consecutive indexes; those below 0 precede this batch."""
        start, stop = -self.checkpoint.consecutive_rejects, 0
        for index in rejects:
            start, stop = (start if index == stop else index), index + 1
            if stop - start >= self._settings.max_rejects:
                return range(start, stop)
        return None

    def _format_pause_reason(self, record: Record, error: InvalidEvent) -> str:
        return (
            f"{self._settings.max_rejects:,} records in a row are invalid, the last at offset "
            f"{record.offset} of partition {record.partition} of {record.topic} ({error}). Restart "
            "with corrected input settings to consume them again, or with a higher --max-rejects "
            "to skip them"
        )

    def _rewind_checkpoint(self) -> None:
        """Rewind to the start of a run whose rejects from earlier batches are already reported."""
        checkpoint = self.checkpoint
        run_offsets, fingerprints = checkpoint.consecutive_reject_offsets, checkpoint.fingerprints
        self.checkpoint = replace(
            checkpoint,
            offsets=checkpoint.offsets | run_offsets,
            fingerprints={key: fingerprints[key] for key in fingerprints if key not in run_offsets},
            reported_offsets={
                partition: max(offset, checkpoint.reported_offsets.get(partition, 0))
                for partition, offset in checkpoint.offsets.items()
            },
            consecutive_rejects=0,
            consecutive_reject_offsets={},
        )

    def _record_rejects(
        self, records: Sequence[Record], rejects: Mapping[int, InvalidEvent]
    ) -> None:
        """Queue the unreported `rejects`, and store the trailing run of them in the checkpoint."""
        checkpoint = self.checkpoint
        for index, error in rejects.items():
            record = records[index]
            partition = get_record_partition_id(checkpoint, record)
            if record.offset >= checkpoint.reported_offsets.get(partition, 0):
                location = (record.topic, record.partition, record.offset)
                reject = RejectedRecord(*location, error.position, error.field, error.reason)
                self._rejects.append(encode_message(reject, self._settings.output_format))

        run_start = len(records)
        while run_start - 1 in rejects:
            run_start -= 1
        run_length = len(records) - run_start
        run_offsets = {
            get_record_partition_id(checkpoint, record): record.offset
            for record in reversed(records[run_start:])
        }
        if run_start == 0:
            run_length += checkpoint.consecutive_rejects
            run_offsets |= checkpoint.consecutive_reject_offsets
        self.checkpoint = replace(
            checkpoint,
            reject_count=checkpoint.reject_count + len(self._rejects),
            consecutive_rejects=run_length,
            consecutive_reject_offsets=run_offsets,
        )

    def _advance_checkpoint(self, records: Sequence[Record], positions: Offsets) -> None:
        offsets, fingerprints = {}, {}
        for record in {(record.topic, record.partition): record for record in records}.values():
            partition = get_record_partition_id(self.checkpoint, record)
            offsets[partition] = record.offset + 1
            fingerprints[partition] = compute_fingerprint(record)
        self.checkpoint = replace(
            self.checkpoint,
            offsets=self.checkpoint.offsets | offsets | positions,
            fingerprints=self.checkpoint.fingerprints | fingerprints,
        )
