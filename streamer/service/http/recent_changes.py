"""GET /v1/changes: recently added and removed rules, sampled for display."""

import threading
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from streamer.service.committed_view import CommittedView
from streamer.service.errors import ServiceUnavailableError
from streamer.service.http.responses import (
    ChangesResponse,
    RuleChange,
    get_labels,
    iterate_rule_items,
)
from streamer.service.service import Service

MAX_CHANGES = 100


class ChangeTracker:
    """Diffs the rules between polls, so a rule added and removed within one interval is missed.

    Unlike an update, which has only its id, this keeps a removed rule's items and last values.
    """

    def __init__(self, service: Service) -> None:
        self._service = service
        self._lock = threading.Lock()
        self._baseline: CommittedView | None = None
        self._added: deque[RuleChange] = deque(maxlen=MAX_CHANGES)
        self._removed: deque[RuleChange] = deque(maxlen=MAX_CHANGES)
        self._added_count = self._removed_count = 0

    def set_baseline(self) -> None:
        """Record the first view, so that the rules of the first events are reported as added."""
        with suppress(ServiceUnavailableError):
            if self._baseline is None:
                self._baseline = self._service.committed_view

    def poll_changes(self) -> None:
        with self._lock:
            previous, view = self._baseline, self._service.committed_view
            self._baseline = view
            if previous is None or previous.seq == view.seq:
                return
            old_rules = previous.result.get_published_rules()
            new_rules = view.result.get_published_rules()
            time = datetime.now(UTC)
            added, removed = new_rules.exclude_rules(old_rules), old_rules.exclude_rules(new_rules)
            self._added_count += len(added)
            self._removed_count += len(removed)
            for changes, rules in (self._added, added), (self._removed, removed):
                for rule in rules.sorted("lift", limit=MAX_CHANGES)[::-1]:
                    changes.appendleft(RuleChange(view.seq, time, 0, rule, len(rules)))

    def get_changes(self, limit: int) -> ChangesResponse:
        self.poll_changes()
        now = datetime.now(UTC)

        def get_newest(changes: deque[RuleChange]) -> list[RuleChange]:
            return [
                replace(change, seconds_ago=(now - change.time).total_seconds())
                for change in list(changes)[:limit]
            ]

        with self._lock:
            added, removed = get_newest(self._added), get_newest(self._removed)
            totals = self._added_count, self._removed_count
        items = iterate_rule_items(change.rule for change in added + removed)
        labels = get_labels(self._service.committed_view, items)
        return ChangesResponse(added, removed, *totals, labels)
