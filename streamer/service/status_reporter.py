"""Builds the status response and the Prometheus gauges, and logs periodic summaries."""

import logging
import time
from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Any, Protocol

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from streamer.model.timestamps import NO_TIME, to_datetime
from streamer.service.committed_view import CommittedView
from streamer.service.errors import ServiceUnavailableError
from streamer.service.metrics import Metrics
from streamer.service.settings_compatibility import serialize_settings
from streamer.service.source_protocol import CheckpointedSource
from streamer.service.storage.state_store import StateStore
from streamer.service.tables.related_refresher import RelatedRefresher
from streamer.service.write_queue import WriteQueue
from streamer.settings.mining_settings import IncrementalSettings

log = logging.getLogger(__name__)

_SUMMARY_INTERVAL_SECONDS = 60
_GAUGE_DESCRIPTIONS = {
    "ready": "1 while events are accepted.",
    "seq": "Sequence number of the latest update.",
    "baskets": "Baskets in the window, excluding ignored ones.",
    "min_count": "The count threshold in effect.",
    "limited": "1 while a budget keeps the threshold above the configured one.",
    "rules": "Current rules.",
    "itemsets": "Frequent itemsets.",
    "queued_events": "Events waiting for the writer.",
    "state_bytes": "Size of the state's files.",
    "erasure_overdue": "1 while a basket deleted more than erase_after ago may be on disk.",
    "watermark_timestamp_seconds": "The watermark of the time window, as epoch seconds.",
    "watermark_age_seconds": "Wall-clock time minus the watermark, in seconds.",
}


class StatusSource(Protocol):
    """The parts of the service that are reported."""

    store: StateStore
    metrics: Metrics
    write_queue: WriteQueue
    related_refresher: RelatedRefresher

    @property
    def last_committed_view(self) -> CommittedView: ...
    @property
    def problem(self) -> str | None: ...
    @property
    def settings(self) -> IncrementalSettings: ...
    @property
    def source(self) -> CheckpointedSource | None: ...


class StatusReporter(Collector):
    def __init__(
        self, service: StatusSource, clock: Callable[[], float], erase_after_seconds: float
    ) -> None:
        self._service, self._clock, self._erase_after_seconds = service, clock, erase_after_seconds
        self._version = version("streamer")
        self._start_time = self._last_summary_time = time.monotonic()
        self._summarized_event_count = 0
        self._was_limited = False

    def get_status(self, *, suggest: bool) -> dict[str, Any]:
        """Suggested thresholds reveal lower counts, so `suggest` requires full access."""
        service = self._service
        view, metrics = service.last_committed_view, service.metrics
        settings = serialize_settings(service.settings)
        time_range, watermark = view.result.get_time_range(), self._get_watermark()
        return {
            "generation": view.generation,
            **self._get_gauges(view),
            "problem": service.problem,
            "advice": view.result.advice(suggest=suggest),
            "held": view.result.live_count,
            "catalog_items": len(view.result.catalog),
            "related_seq": service.related_refresher.refreshed_seq,
            "window": settings["window"],
            "span": time_range and [bound.isoformat() for bound in time_range],
            "watermark": watermark and to_datetime(round(watermark[0] * 1e6)).isoformat(),
            "watermark_age_seconds": watermark and round(watermark[1], 3),
            "strategy": metrics.strategy,
            "reason": metrics.reason,
            "events": metrics.event_count,
            "events_per_second": metrics.get_event_rate(),
            "skipped": dict(metrics.skipped),
            "uptime_seconds": round(time.monotonic() - self._start_time),
            "version": self._version,
            "settings": settings,
            "kafka": service.source.get_status() if service.source else None,
        }

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            gauges = self._get_gauges(self._service.last_committed_view)
            if watermark := self._get_watermark():
                gauges["watermark_timestamp_seconds"], gauges["watermark_age_seconds"] = watermark
        except ServiceUnavailableError:
            gauges = {"ready": False}
        for name, value in gauges.items():
            # Prometheus reserves the suffix _count for histograms.
            metric_name = "threshold" if name == "min_count" else name
            yield GaugeMetricFamily(f"streamer_{metric_name}", _GAUGE_DESCRIPTIONS[name], value)

    def log_status_changes(self) -> None:
        """Log when `limited` changes, and a summary at most every _SUMMARY_INTERVAL_SECONDS."""
        view, metrics = self._service.last_committed_view, self._service.metrics
        result, now = view.result, time.monotonic()
        if result.limited and not self._was_limited:
            log.warning("limited at min_count %d: %s", result.min_count, result.advice())
        elif self._was_limited and not result.limited:
            log.info("no longer limited: min_count is %d, as configured", result.min_count)
        self._was_limited = result.limited
        event_count = metrics.event_count - self._summarized_event_count
        if event_count and now - self._last_summary_time >= _SUMMARY_INTERVAL_SECONDS:
            summary = f"{event_count:,} more events: {format_view_summary(view)}"
            log.info("%s; last strategy %s (%s)", summary, metrics.strategy, metrics.reason)
            self._last_summary_time, self._summarized_event_count = now, metrics.event_count

    def _get_watermark(self) -> tuple[float, float] | None:
        """Return the time window's watermark as epoch seconds, and its age in seconds."""
        if self._service.settings.clock == "wall":
            return self._clock(), 0.0
        checkpoint = self._service.store.metadata.miner_checkpoint
        if checkpoint is None or not checkpoint.max_age_us or checkpoint.watermark_us == NO_TIME:
            return None
        watermark = checkpoint.watermark_us / 1e6
        return watermark, max(self._clock() - watermark, 0.0)

    def _get_gauges(self, view: CommittedView) -> dict[str, Any]:
        service, result = self._service, view.result
        unerased_since = service.store.metadata.unerased_since
        unerased_seconds = 0 if unerased_since is None else self._clock() - unerased_since
        return {
            "seq": view.seq,
            "baskets": result.baskets,
            "min_count": result.min_count,
            "limited": result.limited,
            "rules": len(result.get_published_rules()),
            "itemsets": len(result.itemsets()),
            "ready": service.problem is None,
            "queued_events": service.write_queue.event_count,
            "state_bytes": service.store.get_size_bytes(),
            "erasure_overdue": unerased_seconds > self._erase_after_seconds,
        }


def format_view_summary(view: CommittedView) -> str:
    result = view.result
    return (
        f"{result.baskets:,} baskets, {len(result.get_published_rules()):,} rules "
        f"at min_count {result.min_count:,}, seq {view.seq}"
    )
