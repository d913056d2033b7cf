"""Recomputes every item's related items from the committed view, off the writer thread.

A score depends on both items' counts, so any batch can reorder any list. The refresher therefore
cycles through all items, a chunk at a time, and stops after a whole pass over the latest view.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from itertools import batched, islice, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.model.messages import encode_message
from streamer.model.table_records import RelatedRecord
from streamer.service.committed_view import CommittedView
from streamer.service.errors import ServiceUnavailableError
from streamer.service.tables.published_table import PublishedTable

_CHUNK_ITEMS = 256
_POLL_SECONDS = 0.05
# While batches arrive, sleep for this multiple of each chunk's duration: at most 10% of one
# core. CPU time would instead raise the refresher's share on a machine that is short of cores.
_THROTTLE_RATIO = 9
_IDLE_SECONDS = 0.5


class _ListSummary(NamedTuple):
    """The values on which a list's ranking depends. N is not among them."""

    items: list[str]
    counts: NDArray[np.int32]  # By rule: its count, antecedent count and consequent count.


class RelatedRefresher:
    """Publishes the first `list_length` related items of each item, or nothing if that is 0."""

    def __init__(
        self,
        list_length: int,
        get_view: Callable[[], CommittedView],
        get_tolerance: Callable[[], Fraction],
    ) -> None:
        self.list_length, self._get_view, self._get_tolerance = list_length, get_view, get_tolerance
        self.table = PublishedTable("related", self._is_equivalent, is_enabled=list_length > 0)
        self.refreshed_seq: int | None = None
        """Every list has been recomputed at this seq or a later one."""
        self._published: dict[str, _ListSummary] = {}
        self._chunks: deque[tuple[str, ...]] = deque()
        self._pass_seq = self._latest_seq = -1
        self._last_busy_time = self._tolerance = 0.0
        if not list_length:
            self.table.mark_complete()

    def run(self, is_writer_busy: Callable[[], bool], stop_event: threading.Event) -> None:
        while not stop_event.is_set():
            start_time = time.monotonic()
            with suppress(ServiceUnavailableError):
                if self.refresh_chunk():
                    # Subscribers wait for the first pass, so it is not throttled.
                    if self.table.is_complete:
                        chunk_seconds = time.monotonic() - start_time
                        self._sleep_while_busy(
                            chunk_seconds * _THROTTLE_RATIO, is_writer_busy, stop_event
                        )
                    continue
            stop_event.wait(_POLL_SECONDS)

    def refresh_chunk(self) -> bool:
        """Refresh the next lists. Return False if all were already up to date."""
        view = self._poll_view()
        if view.seq == self.refreshed_seq:
            return False
        self._tolerance = float(self._get_tolerance())
        if not self._chunks:
            items = dict.fromkeys([*view.result.pair_finder.list_sources(), *self._published])
            self._chunks.extend(batched(items, _CHUNK_ITEMS, strict=False))
            self._pass_seq = view.seq
        if self._chunks:
            self._refresh_lists(view, self._chunks.popleft())
        if not self._chunks:
            self.refreshed_seq = self._pass_seq
            self.table.mark_complete()
        return True

    def _poll_view(self) -> CommittedView:
        view = self._get_view()
        if view.seq != self._latest_seq:
            self._latest_seq, self._last_busy_time = view.seq, time.monotonic()
        return view

    def _sleep_while_busy(
        self, seconds: float, is_writer_busy: Callable[[], bool], stop_event: threading.Event
    ) -> None:
        """Sleep for `seconds`, or until the writer has been idle for _IDLE_SECONDS."""
        deadline = time.monotonic() + seconds
        while True:
            self._poll_view()
            if is_writer_busy():  # One batch can take longer than _IDLE_SECONDS.
                self._last_busy_time = time.monotonic()
            remaining = min(deadline, self._last_busy_time + _IDLE_SECONDS) - time.monotonic()
            if remaining <= 0 or stop_event.wait(min(remaining, _POLL_SECONDS)):
                return

    def _refresh_lists(self, view: CommittedView, items: tuple[str, ...]) -> None:
        """Publish the lists of `items` that changed. Rules are built only for those."""
        finder = view.result.pair_finder
        labels, item_counts = finder.vocabulary.labels, finder.item_counts
        sources = finder.find_known_codes(items)
        pairs = finder.find_pairs(sources, self.list_length)
        pair_sources = sources.repeat(np.diff(pairs.offsets))
        counts = np.column_stack(
            (pairs.counts, item_counts[pair_sources], item_counts[pairs.codes])
        )
        related_items = [str(labels[code]) for code in pairs.codes.tolist()]
        is_changed = np.zeros(len(counts), np.bool_)
        emptied_items, changed_items = self._published.keys() & items, []
        for source, (start, end) in zip(
            sources.tolist(), pairwise(pairs.offsets.tolist()), strict=True
        ):
            if start == end:
                continue
            item = str(labels[source])
            emptied_items.discard(item)
            summary = _ListSummary(related_items[start:end], counts[start:end].copy())
            previous = self._published.get(item)
            if previous is None or not self._is_within_tolerance(previous, summary):
                self._published[item], is_changed[start:end] = summary, True
                changed_items.append(item)

        records: dict[str, bytes | None] = dict.fromkeys(emptied_items)
        for item in emptied_items:
            del self._published[item]
        if changed_items:
            columns = pair_sources, pairs.codes, pairs.counts
            rules = iter(finder.build_rules(*(column[is_changed] for column in columns)))
            for item in changed_items:
                item_rules = list(islice(rules, len(self._published[item].items)))
                record = RelatedRecord(item, view.generation, view.seq, item_rules)
                records[item] = encode_message(record)
        self.table.set_records(records)

    def _is_within_tolerance(self, old: _ListSummary, new: _ListSummary) -> bool:
        return old.items == new.items and bool(
            (abs(new.counts - old.counts) <= self._tolerance * old.counts).all()
        )

    def _is_equivalent(self, old: RelatedRecord, new: RelatedRecord) -> bool:
        return old.generation == new.generation and self._is_within_tolerance(
            _summarize_record(old), _summarize_record(new)
        )


def _summarize_record(record: RelatedRecord) -> _ListSummary:
    rules = record.related
    counts = [(rule.count, rule.antecedent_count, rule.consequent_count) for rule in rules]
    return _ListSummary([str(rule.consequent[0]) for rule in rules], np.array(counts, np.int32))
