"""Loads and collects the state that an input source commits with the baskets."""

from collections.abc import Sequence
from typing import Any

from streamer.service.source_protocol import (
    ADAPTER_NAMESPACES,
    CheckpointedSource,
    NamespaceReader,
    PendingSourceState,
    get_adapter_namespace,
)
from streamer.service.storage.record_codec import SourceStateKey


class SourceStateManager:
    """Delegates to `source`, and manages the state of an adapter that is no longer configured.

    Such an adapter's order rows contain user data, so a delete must still erase them.
    """

    def __init__(self, input_config: dict[str, Any]) -> None:
        self.input_config = input_config
        self.source: CheckpointedSource | None = None
        self._orphaned_ids: dict[str, set[SourceStateKey]] = {}  # By namespace.

    @property
    def is_active(self) -> bool:
        return bool(self.source or any(self._orphaned_ids.values()))

    def load_state(self, read_namespace: NamespaceReader) -> None:
        if self.source:
            self.source.load_state(read_namespace)
        active_namespace = get_adapter_namespace(self.input_config) if self.source else None
        self._orphaned_ids = {
            namespace: set(read_namespace(namespace))
            for namespace in ADAPTER_NAMESPACES
            if namespace != active_namespace
        }

    def take_pending_state(self, deleted_ids: Sequence[str]) -> PendingSourceState:
        pending = (
            self.source.take_pending_state(deleted_ids) if self.source else PendingSourceState()
        )
        for namespace, orphaned_ids in self._orphaned_ids.items():
            if orphaned_ids and (erased_ids := orphaned_ids.intersection(deleted_ids)):
                orphaned_ids -= erased_ids
                changes = {**pending.changes, namespace: dict.fromkeys(erased_ids)}
                pending = PendingSourceState(changes, pending.rejects)
        return pending
