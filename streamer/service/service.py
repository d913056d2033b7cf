"""The service's interface for the HTTP and Kafka transports, and the writer thread's loop."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from hashlib import blake2b
from typing import Any

from msgspec.structs import replace
from prometheus_client import CollectorRegistry, ProcessCollector

from streamer.model.events import EventBatch
from streamer.model.format_v1 import Receipt
from streamer.service.batch_processor import BatchProcessor
from streamer.service.committed_view import CommittedView
from streamer.service.errors import OverloadedError, ServiceUnavailableError
from streamer.service.metrics import Metrics
from streamer.service.source_protocol import BatchContext, CheckpointedSource
from streamer.service.source_state import SourceStateManager
from streamer.service.status_reporter import StatusReporter
from streamer.service.storage.compactor import COMPACTION_INTERVAL_SECONDS, Compactor
from streamer.service.storage.database import StorageError
from streamer.service.storage.state_store import Commit, StateStore
from streamer.service.tables.related_refresher import RelatedRefresher
from streamer.service.update_buffer import UpdateBuffer
from streamer.service.write_queue import WriteQueue, WriteRequest, WriterJob
from streamer.settings.mining_settings import IncrementalSettings
from streamer.settings.service_settings import ServiceSettings

log = logging.getLogger(__name__)

_RECOVERY_INTERVAL_SECONDS = 1.0
_FAILURE_MESSAGE = "the service has failed and is stopping"


class Service:
    """Thread-safe, except for `load_state`, `run_writer` and `process_next_batch`."""

    def __init__(
        self,
        store: StateStore,
        service_settings: ServiceSettings,
        settings: IncrementalSettings,
        input_config: dict[str, Any],
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.store = store
        self.outbox = store.outbox
        self.write_queue = WriteQueue(service_settings.max_queued)
        self.update_buffer = UpdateBuffer(service_settings.resume_buffer)
        self.registry = CollectorRegistry()
        self.metrics = Metrics(self.registry)
        self.stopping = threading.Event()
        self.failure: BaseException | None = None
        self.get_startup_problem: Callable[[], str | None] = lambda: None
        """Replaced by a source that must run a check before the rules are served."""
        self._clock = clock
        self._is_writing = False
        self._erase_after_seconds = service_settings.erase_after.total_seconds()
        self._source_state = SourceStateManager(input_config)
        self._processor = BatchProcessor(
            store, self.update_buffer, self.metrics, settings, self._source_state, clock
        )
        self.related_refresher = RelatedRefresher(
            service_settings.publish_related,
            lambda: self.committed_view,
            lambda: self.settings.tolerance,
        )
        self.catalog_table = self._processor.catalog_publisher.table
        self.related_table = self.related_refresher.table
        self._compactor: Compactor | None = None  # None until loaded, and while writes fail.
        self._status_reporter = StatusReporter(self, clock, self._erase_after_seconds)
        self.registry.register(self._status_reporter)
        ProcessCollector(registry=self.registry)

    @property
    def committed_view(self) -> CommittedView:
        """The view for queries and subscribers, who must not see a partly rebuilt window."""
        if problem := self._get_source_problem():
            raise ServiceUnavailableError(problem)
        return self.last_committed_view

    @property
    def last_committed_view(self) -> CommittedView:
        """The last committed view, even during a rebuild."""
        if self._processor.committed_view is None:
            raise ServiceUnavailableError(self.problem)
        return self._processor.committed_view

    @property
    def problem(self) -> str | None:
        """The reason why events are currently rejected, or None."""
        return self.write_queue.problem or self._get_source_problem()

    @property
    def is_rebuilding(self) -> bool:
        return self._processor.is_rebuilding

    @property
    def settings(self) -> IncrementalSettings:
        return self._processor.settings

    @property
    def source(self) -> CheckpointedSource | None:
        return self._source_state.source

    def get_status(self, *, suggest: bool = True) -> dict[str, Any]:
        return self._status_reporter.get_status(suggest=suggest)

    def attach_source(self, source: CheckpointedSource) -> None:
        """Call before `load_state`. With a source, updates also go to the outbox."""
        self._source_state.source = source

    def submit_events(
        self, batch: EventBatch, size_bytes: int, key: str | None = None, digest: bytes = b""
    ) -> Future[Receipt]:
        """Queue a request of `size_bytes`. The future resolves once it is committed and visible."""
        if problem := self._get_source_problem():
            raise ServiceUnavailableError(problem)
        if self.outbox.is_full:
            raise OverloadedError("updates waiting to be published to Kafka exceed max_outbox")
        # Only a hash is stored, because a key may contain an order id.
        key_hash = blake2b(key.encode(), digest_size=16).digest() if key else None
        request = WriteRequest(batch, size_bytes, key_hash, digest)
        self.write_queue.put(request)
        return request.future

    def submit_job[T](self, job: Callable[[BatchContext], T]) -> Future[T]:
        """Run `job` on the writer thread. The future resolves to its result after the commit."""
        writer_job = WriterJob(job)
        self.write_queue.put(writer_job)
        return writer_job.future

    def complete_rebuild(self) -> Future[None]:
        """End the rebuild on the writer thread, and publish all its rules as the first update."""

        def reload_state(_: BatchContext) -> None:
            metadata = replace(self.store.metadata, is_rebuilding=False, has_http_events=False)
            self.store.commit(Commit(metadata))
            self.load_state(confirmed=True)

        return self.submit_job(reload_state)

    def report_failure(self, error: BaseException) -> None:
        """Request a shutdown, after which the daemon raises `error`."""
        self.failure = self.failure or error
        self.stopping.set()

    def load_state(self, confirmed: bool = False) -> None:
        """Load the store and accept writes. Unless `confirmed`, reject incompatible settings."""
        self._processor.load_state(confirmed)
        self._compactor = Compactor(self.store, self._erase_after_seconds)
        self.write_queue.open()

    def run_writer(self) -> None:
        """Process batches until the queue is closed and empty, then erase deleted baskets."""
        try:
            while not self.write_queue.is_drained:
                self.process_next_batch()
            if self._compactor:
                self._compactor.erase_deleted(self._clock())
        except Exception as error:
            self.write_queue.suspend(_FAILURE_MESSAGE)
            self.report_failure(error)

    def run_related_refresher(self) -> None:
        """Keep the published related items up to date until `stopping` is set."""
        try:
            self.related_refresher.run(lambda: self._is_writing, self.stopping)
        except Exception as error:
            self.report_failure(error)

    def process_next_batch(self, wait: bool = True) -> None:
        """Process one batch and one compaction step, or make one attempt to recover."""
        compactor = self._compactor
        if compactor is None:
            # The suspended queue is empty, so this only waits.
            self.write_queue.take_batch(_RECOVERY_INTERVAL_SECONDS if wait else 0)
            self._try_recovery()
            return
        work = self.write_queue.take_batch(
            COMPACTION_INTERVAL_SECONDS if wait and not compactor.has_pending_work else 0
        )
        problem, self._is_writing = _FAILURE_MESSAGE, bool(work)
        try:
            if isinstance(work, WriterJob):
                self._processor.process_job(work)
            else:
                self._processor.process_requests(work)
            self._processor.expire_baskets()
            compactor.run_step(self._clock())
            self._status_reporter.log_status_changes()
        except (StorageError, MemoryError) as error:
            problem = f"events cannot be stored: {str(error) or 'out of memory'}"
            log.error("%s; serving queries and retrying", problem)
            self.metrics.write_failures.inc()
            self._compactor = None
            self.write_queue.suspend(problem)
        finally:
            self._is_writing = False
            for item in [work] if isinstance(work, WriterJob) else work:
                if not item.future.done():
                    item.future.set_exception(ServiceUnavailableError(problem))

    def _get_source_problem(self) -> str | None:
        if self.is_rebuilding:
            return "the window is being rebuilt from the input topic"
        return self.get_startup_problem()

    def _try_recovery(self) -> None:
        if self.write_queue.is_closed:
            return
        try:
            self.store.database.probe_write()
            self.load_state(confirmed=True)
        except (StorageError, MemoryError) as error:
            log.debug("the state is still not writable: %s", error)
        else:
            log.info("the state is writable again")
