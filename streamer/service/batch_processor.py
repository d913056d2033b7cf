"""Applies batches on the writer thread, in this order:

    apply to the engine -> commit one transaction -> update buffer -> committed view -> acknowledge

No reader sees a batch before it is durable. If the transaction fails, the engine is ahead of the
store, so it is discarded and reloaded while readers keep the last committed view.
"""

import logging
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

from msgspec.structs import replace

from streamer.engine.results.message_builders import build_update_message
from streamer.errors import InvalidEvent, InvalidSetting
from streamer.model.events import EventBatch
from streamer.model.format_v1 import (
    IdempotencyRecord,
    MinerCheckpoint,
    PublishedLogChunk,
    Receipt,
    StateMetadata,
    UpdateMessage,
)
from streamer.model.messages import encode_message
from streamer.model.published_log import format_rule_ids, get_published_rule_ids
from streamer.model.tags import hash_owner
from streamer.service.committed_view import CommittedView
from streamer.service.errors import IdempotencyKeyReusedError
from streamer.service.metrics import Metrics
from streamer.service.settings_compatibility import (
    format_setting_changes,
    get_stored_settings,
    reject_incompatible_settings,
    serialize_settings,
)
from streamer.service.source_protocol import BatchContext
from streamer.service.source_state import SourceStateManager
from streamer.service.storage.database import CorruptStateError
from streamer.service.storage.state_store import Commit, StateStore
from streamer.service.tables.catalog_publisher import CatalogPublisher
from streamer.service.update_buffer import EncodedUpdate, UpdateBuffer
from streamer.service.write_queue import WriteRequest, WriterJob
from streamer.settings.mining_settings import IncrementalSettings

if TYPE_CHECKING:
    from streamer.engine.incremental_engine import IncrementalEngine

log = logging.getLogger(__name__)


class BatchProcessor:
    """Every method may raise StorageError, after which only `load_state` may be called."""

    _engine: IncrementalEngine

    def __init__(
        self,
        store: StateStore,
        update_buffer: UpdateBuffer,
        metrics: Metrics,
        settings: IncrementalSettings,
        source_state: SourceStateManager,
        clock: Callable[[], float],
    ) -> None:
        self._store, self._update_buffer, self._metrics = store, update_buffer, metrics
        self._source_state, self._clock = source_state, clock
        self.settings = settings
        self.catalog_publisher = CatalogPublisher()
        self.committed_view: CommittedView | None = None
        self.is_rebuilding = False
        """Unlike the stored flag, this stays set until the rebuilt rules are committed."""

    def load_state(self, confirmed: bool) -> None:
        """Mine the stored baskets, and publish the difference from the last published rules."""
        from streamer.engine.incremental_engine import IncrementalEngine

        store, has_outbox = self._store, self._source_state.source is not None
        self.is_rebuilding |= has_outbox and store.metadata.is_rebuilding
        self._engine = engine = IncrementalEngine(self.settings, as_text=True)
        context = self._create_context()
        blocks, published_log = store.load_state()
        metadata = store.metadata
        checkpoint = metadata.miner_checkpoint or MinerCheckpoint()
        context.update = engine.restore_state(
            blocks, checkpoint, published_log.rules, context.now, store.load_catalog()
        )
        dropped_count = len(context.update.deleted_serials)
        if engine.get_view().live_count + dropped_count != metadata.live_count:
            raise CorruptStateError(store.directory, "baskets are missing")
        if not confirmed:
            input_config = self._source_state.input_config
            reject_incompatible_settings(
                metadata, self.settings, input_config, dropped_count, has_outbox
            )
        if metadata.has_outbox != has_outbox and (metadata.seq or metadata.has_outbox):
            log.warning(
                "Kafka was %s; starting a new generation", "enabled" if has_outbox else "disabled"
            )
            store.start_generation(keep_baskets=True)
            store.commit(Commit(replace(store.metadata, has_outbox=has_outbox)))
            self.load_state(confirmed)
            return
        stored_settings = get_stored_settings(metadata)
        changes = format_setting_changes(stored_settings, serialize_settings(self.settings))
        if metadata.settings and changes:
            log.info("settings changed: %s", changes)
        self._source_state.load_state(store.read_source_state)
        rule_ids = get_published_rule_ids(published_log.rules)
        rule_added_at = {rule_id: published_log.rule_added_at[rule_id] for rule_id in rule_ids}
        self._update_buffer.reset_position(metadata.generation, metadata.seq, rule_added_at)
        self._commit(context, bool(dropped_count or (metadata.live_count and not metadata.seq)))
        self.is_rebuilding = store.metadata.is_rebuilding

    def process_requests(self, requests: Sequence[WriteRequest]) -> None:
        """Apply the requests that are not retries, and resolve every request's future."""
        self._apply_requests([request for request in requests if not self._resolve_retry(request)])

    def process_job(self, job: WriterJob) -> None:
        context = self._create_context()
        try:
            result = job.run(context)
        except InvalidSetting as error:  # Raised before the engine changes.
            job.future.set_exception(error)
            return
        self._commit(context, context.window_changed)
        job.future.set_result(result)

    def expire_baskets(self) -> None:
        """Delete the baskets that have expired by the wall clock, if any, and commit."""
        context = self._create_context()
        if self._engine.is_expiry_due(context.now):
            context.apply_batch(EventBatch.from_events([]))
            self._commit(context, context.window_changed)

    def _create_context(self) -> BatchContext:
        return BatchContext(self._engine, self._clock())

    def _resolve_retry(self, request: WriteRequest) -> bool:
        """Return whether the idempotency key is known, and if so resolve the request's future."""
        record = self._store.find_idempotency_record(request.key) if request.key else None
        if record and record.digest == request.digest:
            request.future.set_result(record.receipt)
        elif record:
            message = "this Idempotency-Key was already used with a different request body"
            request.future.set_exception(IdempotencyKeyReusedError(message))
        return record is not None

    def _apply_requests(self, requests: Sequence[WriteRequest]) -> None:
        if not requests:
            return
        context = self._create_context()
        try:
            context.apply_batch(EventBatch.concatenate([request.batch for request in requests]))
        except InvalidEvent as error:
            if len(requests) == 1:
                # A new error has no traceback, which would form a cycle that retains the events.
                requests[0].future.set_exception(InvalidEvent(*error.args))
                return
        if context.update is None:
            # Bisection validates each request against the window that its predecessors leave.
            middle = len(requests) // 2
            self._apply_requests(requests[:middle])
            self._apply_requests(requests[middle:])
        else:
            self._commit(context, context.window_changed, requests)

    def _commit(
        self, context: BatchContext, window_changed: bool, requests: Sequence[WriteRequest] = ()
    ) -> None:
        """Store what `context` did, publish it, and then acknowledge `requests`."""
        update, metadata = context.update, self._build_metadata(context, window_changed, requests)
        receipts = _make_receipts(
            requests, metadata.seq, update.late_event_indexes if update else []
        )
        commit = self._build_commit(context, metadata, requests, receipts)
        message, added_ids = None, []
        if update and metadata.seq > self._store.metadata.seq:
            from streamer.engine.results.rule_json import encode_rules

            message = build_update_message(update, metadata.generation, metadata.seq, encode_rules)
            commit.update = encode_message(message)
            if update.published_log:
                added_ids = format_rule_ids(update.added.keys)
                added_at = dict.fromkeys(added_ids, (message.seq, context.now))
                commit.published_log = PublishedLogChunk(update.published_log, added_at)
        with self._metrics.commit_seconds.time():
            self._store.commit(commit)
        self._publish_commit(context, commit, message, added_ids)
        for request, receipt in zip(requests, receipts, strict=True):
            request.future.set_result(receipt)
        if commit.published_log:
            self._rewrite_log_if_due()

    def _build_metadata(
        self, context: BatchContext, window_changed: bool, requests: Sequence[WriteRequest]
    ) -> StateMetadata:
        """Return the next metadata. Its seq is one higher if there is an update to publish."""
        previous, update, view = self._store.metadata, context.update, self._engine.get_view()
        settings = serialize_settings(self._engine.committed.settings)
        threshold = view.min_count, view.limited
        # A new generation has published no threshold yet, so there is none to differ from.
        is_reconfigured = previous.threshold is not None and (
            get_stored_settings(previous) != settings or previous.threshold != threshold
        )
        has_changes = update is not None and bool(
            window_changed or is_reconfigured or update.published_log or update.catalog_changes
        )
        has_outbox = self._source_state.source is not None
        # A rebuild stores no update and no log, so the load that ends it publishes every rule.
        is_rebuilding = previous.is_rebuilding and has_outbox
        return replace(
            previous,
            seq=previous.seq + (has_changes and not is_rebuilding),
            live_count=view.live_count,
            miner_checkpoint=self._engine.committed.checkpoint,
            threshold=threshold,
            settings=settings,
            input_config=self._source_state.input_config,
            has_outbox=has_outbox,
            has_http_events=previous.may_have_http_events or any(r.batch for r in requests),
            is_rebuilding=is_rebuilding,
        )

    def _build_commit(
        self,
        context: BatchContext,
        metadata: StateMetadata,
        requests: Sequence[WriteRequest],
        receipts: Sequence[Receipt],
    ) -> Commit:
        """Return a commit of the baskets, catalog, source state and idempotency records."""
        commit, update = Commit(metadata), context.update
        commit.idempotency_records = {
            request.key: IdempotencyRecord(request.digest, receipt)
            for request, receipt in zip(requests, receipts, strict=True)
            if request.key
        }
        if self._source_state.is_active:
            # A source may keep state for an id that is not a live basket; a delete erases that too.
            deleted_ids = [id for request in requests for id in request.get_deleted_ids()]
            deleted_ids += cast(list[str], update.deleted_ids) if update else []
            owners = [owner for request in requests for owner in request.get_deleted_owners()]
            if owners and (source := self._source_state.source):
                deleted_ids += source.find_owned_ids(
                    {hash_owner(o, context.owner_key) for o in owners}
                )
            pending = self._source_state.take_pending_state(deleted_ids)
            commit.source_state, commit.rejects = pending.changes, pending.rejects
        if update and (len(update.inserted_baskets) or len(update.deleted_serials)):
            commit.baskets = update.inserted_baskets, update.deleted_serials
        if update:
            commit.catalog_changes = update.catalog_changes
        if metadata.unerased_since is None and commit.has_deletes:
            commit.metadata = replace(metadata, unerased_since=context.now)
        return commit

    def _rewrite_log_if_due(self) -> None:
        log_store, added_at = self._store.published_log, self._update_buffer.rule_added_at
        if not log_store.is_rewrite_due(len(added_at)):
            return
        view = self._engine.get_view()

        def make_chunk(indexes: slice) -> PublishedLogChunk:
            rules = view.get_published_rules()[indexes]
            # A later row supersedes any rule that has been removed or added again since `view`.
            ids = filter(added_at.__contains__, format_rule_ids(rules.keys))
            return PublishedLogChunk(rules.encode_published_log(), {id: added_at[id] for id in ids})

        log_store.start_rewrite(make_chunk, len(added_at))

    def _publish_commit(
        self,
        context: BatchContext,
        commit: Commit,
        message: UpdateMessage | None,
        added_ids: list[str],
    ) -> None:
        generation, seq = commit.metadata.generation, commit.metadata.seq
        self._metrics.record_batch(context, is_published=message is not None)
        self.settings = self._engine.committed.settings
        # Before the update, so that a subscriber at `seq` has the catalog of that seq.
        self.catalog_publisher.publish_catalog(
            self._engine.committed.catalog, commit.catalog_changes, generation, seq
        )
        if message and commit.update:
            update = EncodedUpdate(seq, context.now, commit.update)
            self._update_buffer.append_update(update, added_ids, message.removed)
        if not self.committed_view or self.committed_view.seq != seq or self.is_rebuilding:
            self.committed_view = CommittedView(generation, seq, self._engine.get_view())
            self._update_buffer.notify_listeners()


def _make_receipts(
    requests: Sequence[WriteRequest], seq: int, late_event_indexes: list[int]
) -> list[Receipt]:
    """`late_event_indexes` is sorted, and indexes the concatenated events of `requests`."""
    receipts, start = [], 0
    for request in requests:
        ids, end = request.batch.ids, start + len(request.batch)
        first, last = (bisect_left(late_event_indexes, index) for index in (start, end))
        expired_ids = {str(ids[index - start]) for index in late_event_indexes[first:last]}
        receipts.append(Receipt(len(ids), seq, len(expired_ids)))
        start = end
    return receipts
