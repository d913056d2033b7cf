"""Counters and histograms of the writer's batches, for the status and for Prometheus."""

import collections
import logging
import time
from functools import partial

from msgspec.structs import asdict
from prometheus_client import CollectorRegistry, Counter, Histogram

from streamer.service.source_protocol import BatchContext

log = logging.getLogger(__name__)

_RATE_WINDOW_SECONDS = 5
_BUCKET_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        create_counter = partial(Counter, namespace="streamer", registry=registry)
        create_histogram = partial(
            Histogram, namespace="streamer", registry=registry, buckets=_BUCKET_SECONDS
        )
        self._events_total = create_counter("events", "Events applied.")
        self._skipped_total = create_counter(
            "skipped", "Unknown ids, blank items and expired baskets.", ["reason"]
        )
        self._updates_total = create_counter("updates", "Updates published.", ["strategy"])
        self._rule_changes_total = create_counter(
            "rule_changes", "Rules added, changed and removed.", ["change"]
        )
        self._mining_seconds = create_histogram(
            "mining_seconds", "Time to update the rules for a batch."
        )
        self.commit_seconds = create_histogram("commit_seconds", "Time to write a batch to disk.")
        self.write_failures = create_counter("write_failures", "Batches that could not be stored.")
        # (monotonic second, event count), for the latest seconds that had a batch.
        self._recent_counts = collections.deque[tuple[int, int]](maxlen=_RATE_WINDOW_SECONDS + 1)
        self.event_count = 0
        self.skipped = collections.Counter(unknown_ids=0, blank_items=0, expired=0)
        self.strategy: str | None = None
        self.reason: str | None = None

    def record_batch(self, context: BatchContext, is_published: bool) -> None:
        update = context.update
        if update is None:
            return
        self._record_events(context.event_count)
        for reason, count in asdict(update.skipped).items():
            self.skipped[reason] += count
            self._skipped_total.labels(reason).inc(count)
        if not is_published:
            return
        self.strategy, self.reason = update.strategy, update.reason
        self._updates_total.labels(update.strategy).inc()
        self._mining_seconds.observe(update.work.seconds)
        rule_counts = {name: len(getattr(update, name)) for name in ("added", "changed", "removed")}
        for change, count in rule_counts.items():
            self._rule_changes_total.labels(change).inc(count)
        template = "%d events: %d rules added, %d changed, %d removed; strategy %s (%s)"
        log.debug(template, context.event_count, *rule_counts.values(), self.strategy, self.reason)

    def get_event_rate(self) -> float:
        """Return the events per second over the last _RATE_WINDOW_SECONDS."""
        now = time.monotonic()
        start = int(now) - _RATE_WINDOW_SECONDS
        event_count = sum(count for second, count in self._recent_counts.copy() if second >= start)
        return round(event_count / (now - start), 1)

    def _record_events(self, event_count: int) -> None:
        self.event_count += event_count
        self._events_total.inc(event_count)
        second, recent_counts = int(time.monotonic()), self._recent_counts
        if recent_counts and recent_counts[-1][0] == second:
            recent_counts[-1] = second, recent_counts[-1][1] + event_count
        else:
            recent_counts.append((second, event_count))
