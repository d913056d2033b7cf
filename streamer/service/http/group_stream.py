"""One subscriber's stream of a group's rules, derived from the committed views that it sees.

A group is not mined at every seq. If it changed and the subscriber is more than one seq behind, a
snapshot replaces the missed updates, so updates have no gap and each is exact at its seq.
"""

import time
from collections.abc import Callable, Set
from typing import Any

import numpy as np

from streamer.engine.results.rule_list import Rules
from streamer.engine.rules.itemset_index import LOW_WORD
from streamer.model.format_v1 import SnapshotMessage, UpdateMessage
from streamer.model.messages import encode_message
from streamer.model.published_log import format_rule_ids
from streamer.service.committed_view import CommittedView
from streamer.service.http.responses import get_common_fields

type EncodedEvent = tuple[str, bytes]
"""The server-sent event's other fields, and its data."""

_MAX_EMPTY_UPDATES = 1000
_THROTTLE_RATIO, _MAX_PAUSE_SECONDS, _IDLE_SECONDS = 7, 1, 0.5


class GroupStream:
    def __init__(self, group: str, items: Set[str], *, hide_small: bool) -> None:
        self._group, self._items, self._hide_small = group, items, hide_small
        self._source: object = None
        self._rules: Rules | None = None
        self._fields: dict[str, Any] = {}

    def encode_empty_updates(self, view: CommittedView) -> list[EncodedEvent] | None:
        """Return the events up to `view` if the group is unchanged, else None. Mines nothing."""
        if self._source != self._identify_source(view):
            return None
        seqs = range(self._fields["seq"] + 1, view.seq + 1)
        if len(seqs) > _MAX_EMPTY_UPDATES:
            return None
        events = []
        for seq in seqs:
            self._fields["seq"] = seq
            update = UpdateMessage(**self._fields, added=[], changed=[], removed=[])
            events.append(_encode_event(update))
        return events

    def encode_changes(self, view: CommittedView) -> list[EncodedEvent]:
        """Return the event that brings the subscriber to `view`. May mine the group."""
        group_view = view.select_group(self._group, hide_small=self._hide_small)
        fields, rules = get_common_fields(group_view), group_view.result.rules()
        rules = rules.containing(self._items) if self._items else rules
        position = self._fields.get("generation"), self._fields.get("seq")
        if self._rules is not None and position == (view.generation, view.seq - 1):
            event = _encode_event(_build_update(self._rules, rules, fields))
        else:
            event = _encode_event(SnapshotMessage(**fields, rules=list(rules)))
        self._source, self._rules, self._fields = self._identify_source(view), rules, fields
        return [event]

    def _identify_source(self, view: CommittedView) -> object:
        return view.generation, view.result.settings, view.result.get_group_version(self._group)


class RefreshThrottle:
    """While batches arrive, pauses between refreshes to leave the processor to the writer.

    Any thread may call it: a race only changes the length of one pause.
    """

    def __init__(self, get_view: Callable[[], CommittedView]) -> None:
        self._get_view, self._seq = get_view, -1
        self._busy_until = self._next_refresh_time = 0.0

    def refresh_stream(self, stream: GroupStream) -> list[EncodedEvent]:
        now, seq = time.monotonic(), self._get_view().seq
        if seq != self._seq:
            self._seq, self._busy_until = seq, now + _IDLE_SECONDS
        if now < self._busy_until:
            time.sleep(max(self._next_refresh_time - now, 0))
        start_time = time.thread_time()
        events = stream.encode_changes(self._get_view())
        pause_seconds = _THROTTLE_RATIO * (time.thread_time() - start_time)
        self._next_refresh_time = time.monotonic() + min(pause_seconds, _MAX_PAUSE_SECONDS)
        return events


def _build_update(old: Rules, new: Rules, fields: dict[str, Any]) -> UpdateMessage:
    added, removed = new.exclude_rules(old), old.exclude_rules(new)
    before, after = (
        rules.select_rules(np.argsort(rules.keys[:, LOW_WORD]))
        for rules in (old.exclude_rules(removed), new.exclude_rules(added))
    )
    changed = after.select_rules(np.flatnonzero((before.counts != after.counts).any(axis=1)))
    return UpdateMessage(
        **fields, added=list(added), changed=list(changed), removed=format_rule_ids(removed.keys)
    )


def _encode_event(message: SnapshotMessage | UpdateMessage) -> EncodedEvent:
    name = "update" if isinstance(message, UpdateMessage) else "snapshot"
    return f"event: {name}\nid: {message.generation}:{message.seq}", encode_message(message)
