"""Holds the next batch between the prefetch buffer and the writer thread."""

import logging
import time

from streamer.kafka.schema_registry import RegistryUnavailableError
from streamer.service.kafka.prefetch_buffer import PrefetchBuffer, RecordBatch
from streamer.service.kafka.record_processor import PreparedRecords, RecordProcessor
from streamer.service.kafka.record_transcoder import RecordTranscoder, TranscodedRecords

log = logging.getLogger(__name__)

_RETRY_DELAY_SECONDS = 1


class BatchStage:
    """Transcodes and decodes the batch, and retains it during an outage of the schema registry."""

    def __init__(
        self,
        buffer: PrefetchBuffer,
        transcoder: RecordTranscoder | None,
        processor: RecordProcessor,
    ) -> None:
        self._buffer, self._transcoder, self._processor = buffer, transcoder, processor
        self._batch: RecordBatch | None = None
        self._prepared: PreparedRecords | None = None
        self._retry_time = 0.0
        self.problem: str | None = None
        """Why the batch cannot be transcoded yet, or None."""

    @property
    def is_empty(self) -> bool:
        return self._batch is None

    @property
    def is_ready(self) -> bool:
        return self._prepared is not None

    def prepare_batch(self, is_writer_busy: bool) -> None:
        """While the writer is busy, only a full batch is taken, as any other can still grow."""
        buffer = self._buffer
        is_due = not is_writer_busy or buffer.is_full
        if self._batch is None and buffer.has_batch and is_due:
            self._batch = buffer.take_batch()
        if self._batch is None or self.is_ready or time.monotonic() < self._retry_time:
            return
        transcoded = TranscodedRecords(self._batch.records, {})
        try:
            if self._transcoder:
                transcoded = self._transcoder.transcode_records(self._batch.records)
        except RegistryUnavailableError as error:
            if str(error) != self.problem:
                log.warning("Kafka input is paused: %s; retrying", error)
            self.problem, self._retry_time = str(error), time.monotonic() + _RETRY_DELAY_SECONDS
            return
        if self.problem:
            log.info("Kafka input has resumed")
        self._prepared, self.problem = self._processor.prepare_records(transcoded), None

    def take_batch(self) -> tuple[RecordBatch, PreparedRecords]:
        batch, prepared = self._batch, self._prepared
        if batch is None or prepared is None:
            raise RuntimeError("take_batch requires is_ready")
        self._batch = self._prepared = None
        return batch, prepared
