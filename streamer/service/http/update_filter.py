"""The indexed snapshots and updates that all subscribers with an `item` filter share."""

from collections.abc import Callable, Hashable, Set
from weakref import WeakValueDictionary

from streamer.model.format_v1 import SnapshotMessage
from streamer.model.messages import encode_message
from streamer.service.committed_view import CommittedView
from streamer.service.http.message_index import MessageIndex
from streamer.service.http.removed_rules import RemovedRuleTracker
from streamer.service.http.responses import get_common_fields
from streamer.service.http.snapshot_encoding import get_encoded_snapshot
from streamer.service.http.sse import Payload
from streamer.service.update_buffer import EncodedUpdate, UpdateBuffer

# A filter that matches under 1 in this many rules gets its own snapshot, which is cheaper than
# encoding all the rules.
_SELECTIVE_FILTER_RATIO = 64
_MAX_RECENT_BYTES = 2**22
_MAX_RECENT_COUNT = 8


class IndexedMessages:
    """One thread may get snapshots while another gets updates."""

    def __init__(self, update_buffer: UpdateBuffer, generation: str) -> None:
        self.tracker = RemovedRuleTracker(update_buffer, generation)
        self._snapshots = _PayloadCache()
        self._updates = _PayloadCache()

    def get_snapshot(self, view: CommittedView, items: Set[str]) -> Payload:
        """A snapshot with at least the rules that contain `items`."""
        self.tracker.advance_to(view)
        rules = view.result.get_published_rules()
        matches = rules.containing(items)
        if len(matches) * _SELECTIVE_FILTER_RATIO < len(rules):
            return self._snapshots.get_or_create(
                (view.seq, items),
                lambda: Payload(
                    encode_message(SnapshotMessage(**get_common_fields(view), rules=list(matches)))
                ),
            )
        body = get_encoded_snapshot(view)
        return self._snapshots.get_or_create(view.seq, lambda: Payload(body, MessageIndex(body)))

    def get_updates(self, updates: list[EncodedUpdate]) -> list[Payload]:
        return list(map(self._get_update, updates))

    def clear_caches(self) -> None:
        """Release the payloads that no subscriber is reading."""
        self._snapshots.recent.clear()
        self._updates.recent.clear()

    def _get_update(self, update: EncodedUpdate) -> Payload:
        itemsets = self.tracker.get_removed_itemsets(update)
        return self._updates.get_or_create(
            update.seq, lambda: Payload(update.body, MessageIndex(update.body, itemsets))
        )


class _PayloadCache:
    """The payloads being read, the last one created, and a few earlier ones if they are small."""

    def __init__(self) -> None:
        self.recent: list[Payload] = []
        self._payloads: WeakValueDictionary[Hashable, Payload] = WeakValueDictionary()

    def get_or_create(self, key: Hashable, create: Callable[[], Payload]) -> Payload:
        payload = self._payloads.get(key)
        if payload is None or payload.is_evicted:
            if sum(recent.size for recent in self.recent) > _MAX_RECENT_BYTES:
                self.recent.clear()
            payload = self._payloads[key] = create()
            self.recent = [*self.recent[-_MAX_RECENT_COUNT:], payload]
        return payload
