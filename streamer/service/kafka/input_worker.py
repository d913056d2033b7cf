"""Consumes the input topic, prefetching the next batch while the writer thread applies one."""

import logging
import threading
import time
from concurrent.futures import Future, wait
from contextlib import closing
from functools import partial

from msgspec.structs import replace

from streamer.kafka.admin_client import AdminClient, Topic
from streamer.kafka.consumer_client import ConsumerClient, Partition
from streamer.kafka.errors import KafkaUnavailableError
from streamer.model.format_v1 import InputCheckpoint, Offsets
from streamer.service.kafka.batch_stage import BatchStage
from streamer.service.kafka.input_checkpoint import align_checkpoint
from streamer.service.kafka.input_topics import InputTopics
from streamer.service.kafka.prefetch_buffer import PrefetchBuffer
from streamer.service.kafka.rebuild import CatchUpTracker, validate_rebuild
from streamer.service.kafka.reconnecting_worker import ReconnectingWorker
from streamer.service.kafka.record_processor import ProcessResult, RecordProcessor
from streamer.service.kafka.record_transcoder import RecordTranscoder
from streamer.service.service import Service
from streamer.settings.kafka_settings import KafkaSettings

log = logging.getLogger(__name__)

_REFRESH_INTERVAL_SECONDS = 1
_IDLE_POLL_SECONDS = 0.1
_BUSY_POLL_SECONDS = 0.005


class InputWorker(ReconnectingWorker):
    def __init__(
        self,
        service: Service,
        settings: KafkaSettings,
        processor: RecordProcessor,
        output_claimed: threading.Event,
        allow_incomplete_rebuild: bool,
    ) -> None:
        """Consumption waits for `output_claimed`, as another service may own the output topics.

        A rebuild does not wait. `allow_incomplete_rebuild` skips `validate_rebuild`.
        """
        super().__init__("input worker", service, settings)
        self._processor = processor
        self._output_claimed = output_claimed
        self._allow_incomplete_rebuild = allow_incomplete_rebuild
        self._job: Future[ProcessResult] | None = None
        self._transcoder = None
        if settings.schema_registry:
            self._transcoder = RecordTranscoder(settings, processor.input_settings)
        self._registry_problem: str | None = None
        self._pause_reason: str | None = None
        self._end_offsets: Offsets | None = None
        self.committed_checkpoint = InputCheckpoint()

    @property
    def pause_reason(self) -> str | None:
        return self._get_local_pause_reason() or self._registry_problem

    def _get_local_pause_reason(self) -> str | None:
        # The outbox is not drained during a rebuild, so a pause for its rejects would never end.
        service = self._service
        if not self._pause_reason and service.outbox.is_full and not service.is_rebuilding:
            return "unpublished output exceeds max_outbox"
        return self._pause_reason

    @property
    def lag(self) -> int | None:
        """The number of offsets from `committed_checkpoint` to the last refreshed end offsets."""
        end_offsets, offsets = self._end_offsets, self.committed_checkpoint.offsets
        if end_offsets is None:
            return None
        return sum(max(0, end - offsets.get(key, 0)) for key, end in end_offsets.items())

    def _run_session(self) -> None:
        service, settings = self._service, self._settings
        while not (service.is_rebuilding or self._output_claimed.wait(_IDLE_POLL_SECONDS)):
            if self._stop_event.is_set():
                return
        # Jobs run in order, so this one sees the result of any job from the previous session.
        self._job = None
        checkpoint = service.submit_job(lambda _: self._processor.checkpoint).result()
        self.committed_checkpoint = checkpoint
        is_rebuilding = service.is_rebuilding
        if not (is_rebuilding or self._output_claimed.is_set()):
            return  # A job of the previous session has completed the rebuild.
        with (
            closing(AdminClient(settings)) as admin,
            closing(ConsumerClient(settings, read_committed=False)) as offset_consumer,
        ):
            topics = self._resolve_topics(admin)
            partitions = topics.list_partitions()
            start_offsets = topics.index_by_id(offset_consumer.get_start_offsets(partitions))
            end_offsets = topics.index_by_id(offset_consumer.get_end_offsets(partitions))
            if is_rebuilding:
                self._begin_rebuild(
                    admin, offset_consumer, topics.index_by_partition(start_offsets)
                )
            aligned = align_checkpoint(
                self.committed_checkpoint, topics, start_offsets, end_offsets
            )
            checkpoint = replace(aligned, is_takeover_pending=is_rebuilding)
            service.submit_job(lambda _: self._processor.set_checkpoint(checkpoint)).result()
            self.committed_checkpoint = checkpoint
            size_limit = settings.max_decompressed_bytes
            with closing(
                ConsumerClient(settings, group_id=settings.name, max_decompressed_bytes=size_limit)
            ) as consumer:
                buffer = PrefetchBuffer(
                    consumer, offset_consumer, topics, checkpoint, start_offsets
                )
                self._consume_topics(admin, topics, consumer, buffer)

    def _begin_rebuild(
        self, admin: AdminClient, consumer: ConsumerClient, start_offsets: dict[Partition, int]
    ) -> None:
        """If the checkpoint has a topic, an earlier start validated or confirmed the rebuild."""
        checkpoint = self.committed_checkpoint
        is_confirmed = checkpoint.is_rebuild_confirmed or self._allow_incomplete_rebuild
        if not (checkpoint.topic or is_confirmed):
            had_http_events = self._service.store.metadata.may_have_http_events
            validate_rebuild(self._settings, admin, consumer, start_offsets, had_http_events)
        log.info("rebuilding from %s; not ready until caught up", self._settings.events_topic)

    def _resolve_topics(self, admin: AdminClient) -> InputTopics:
        """Create only the default topic: a set `topic` may be a typo, or managed elsewhere."""
        name, checkpoint = self._settings.events_topic, self.committed_checkpoint
        may_create = not self._settings.topic and (checkpoint.after_reset or not checkpoint.topic)
        main = admin.ensure_topic(name) if may_create else _require_topic(admin, name)
        orders_name = self._processor.orders_topic
        return InputTopics(main, _require_topic(admin, orders_name) if orders_name else None)

    def _consume_topics(
        self,
        admin: AdminClient,
        topics: InputTopics,
        consumer: ConsumerClient,
        buffer: PrefetchBuffer,
    ) -> None:
        """Return on stop, when a rebuild ends, or if a topic is recreated or gains partitions."""
        tracker = CatchUpTracker(buffer.end_offsets) if self._service.is_rebuilding else None
        stage, next_refresh_time = BatchStage(buffer, self._transcoder, self._processor), 0.0
        self._registry_problem = None
        while not self._stop_event.is_set():
            if self._job and self._job.done():
                self._collect_job_result()
            is_refresh_due = time.monotonic() >= next_refresh_time
            if not self._job and not self.pause_reason:
                offsets = self.committed_checkpoint.offsets
                if tracker and tracker.is_caught_up(offsets, buffer.end_offsets):
                    self._service.complete_rebuild().result()
                    return
                buffer.merge_new_records()
                if stage.is_empty:
                    self._pause_if_oversized(buffer)
            if not self._get_local_pause_reason():
                stage.prepare_batch(is_writer_busy=self._job is not None)
                self._registry_problem = stage.problem
            can_submit = not self._job and not self.pause_reason and stage.is_ready
            # Fetches address the topic by name, so only its id shows that it was not recreated.
            if (is_refresh_due or can_submit) and any(
                admin.describe_topic(topic.name) != topic for topic in topics.list_topics()
            ):
                return
            if can_submit:
                batch, prepared = stage.take_batch()
                job = partial(self._processor.process_records, batch=batch, prepared=prepared)
                self._job = self._service.submit_job(job)
            if is_refresh_due:
                buffer.refresh_end_offsets()
                self._end_offsets = buffer.end_offsets
                self._commit_group_offsets(consumer, topics)
                names = " and ".join(topic.name for topic in topics.list_topics())
                self._mark_connected(f"consuming {names}")
                next_refresh_time = time.monotonic() + _REFRESH_INTERVAL_SECONDS
            if self.pause_reason:
                self._stop_event.wait(_IDLE_POLL_SECONDS)
            elif not buffer.is_full:
                is_busy = self._job or buffer.has_batch or stage.is_ready
                buffer.fetch_records(_BUSY_POLL_SECONDS if is_busy else _IDLE_POLL_SECONDS)
            elif self._job:
                wait([self._job], _IDLE_POLL_SECONDS)
        self._collect_job_result()
        self._commit_group_offsets(consumer, topics)

    def _collect_job_result(self) -> None:
        job, self._job = self._job, None
        if job:
            self.committed_checkpoint, pause_reason = job.result()
            if pause_reason:
                self._pause_input(pause_reason)

    def _pause_input(self, reason: str) -> None:
        self._pause_reason = reason
        log.error("Kafka input is paused: %s", reason)

    def _pause_if_oversized(self, buffer: PrefetchBuffer) -> None:
        if record := buffer.oversized_record:
            self._pause_input(
                f"the record at offset {record.offset} of partition {record.partition} of "
                f"{record.topic} has "
                f"{record.size:,} bytes once decompressed, and max_decompressed_bytes is "
                f"{self._settings.max_decompressed_bytes:,}. Restart with a higher "
                "--max-decompressed-bytes to consume it"
            )

    def _commit_group_offsets(self, consumer: ConsumerClient, topics: InputTopics) -> None:
        consumer.commit_offsets(topics.index_by_partition(self.committed_checkpoint.offsets))


def _require_topic(admin: AdminClient, name: str) -> Topic:
    if not (topic := admin.describe_topic(name)):
        raise KafkaUnavailableError(f"topic {name} does not exist", "missing_topic")
    return topic
