"""The interface between the writer thread and an input whose position commits with the state."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from streamer.errors import InvalidEvent
from streamer.model.events import EventBatch
from streamer.model.watermark import Watermark
from streamer.service.storage.record_codec import SourceStateChanges, SourceStateKey
from streamer.settings.mining_settings import IncrementalSettings

if TYPE_CHECKING:
    from streamer.engine.incremental_engine import IncrementalEngine
    from streamer.engine.results.update import Update

ORDERS_NAMESPACE, LINES_NAMESPACE = ADAPTER_NAMESPACES = ("adapter", "lines")
"""The source state namespaces of Debezium input and of mappings. Their keys are basket ids."""

type NamespaceReader = Callable[[str], dict[SourceStateKey, bytes]]


def get_adapter_namespace(input_config: dict[str, Any]) -> str | None:
    """Return the namespace of the configured adapter's state, or None if it is stateless."""
    if input_config.get("input") == "debezium":
        return ORDERS_NAMESPACE
    return LINES_NAMESPACE if "lines" in input_config.get("mapping", ()) else None


@dataclass(frozen=True)
class PendingSourceState:
    """What a source adds to a batch's transaction."""

    changes: SourceStateChanges = field(default_factory=dict)
    rejects: Sequence[bytes] = ()


class CheckpointedSource(Protocol):
    """State is loaded and taken on the writer thread, so it never diverges from the store."""

    def load_state(self, read_namespace: NamespaceReader, /) -> None:
        """Reset to the stored state. Called at start and after a failed commit."""

    def take_pending_state(self, deleted_ids: Sequence[str], /) -> PendingSourceState:
        """Drop the state of `deleted_ids`, and return the changes since the last call."""

    def find_owned_ids(self, owners: Set[int], /) -> list[str]:
        """Return the ids that are not live baskets, but have state with a hash in `owners`."""

    def get_status(self) -> dict[str, Any]:
        """Return the `kafka` object of the status. Called from any thread."""


class BatchContext:
    """A job's access to the engine, for at most one change, which the writer then commits."""

    def __init__(self, engine: IncrementalEngine, now: float) -> None:
        self._engine = engine
        self.now = now
        self.update: Update | None = None
        self.event_count = 0

    @property
    def window_changed(self) -> bool:
        return self.update is not None and self.update.window_changed

    @property
    def owner_key(self) -> bytes:
        return self._engine.committed.checkpoint.owner_key

    def get_watermark(self) -> Watermark:
        return self._engine.get_watermark(self.now)

    def find_invalid_records(
        self, batch: EventBatch, record_ends: Sequence[int]
    ) -> list[InvalidEvent]:
        return self._engine.find_invalid_records(batch, record_ends, self.now)

    def apply_batch(self, batch: EventBatch) -> None:
        """Raises InvalidEvent with nothing changed, after which the job may retry."""
        if self.update is not None:
            raise RuntimeError("a BatchContext can apply only one batch")
        self.update = self._engine.apply_batch(batch, now=self.now)
        self.event_count = len(batch)

    def apply_settings(self, settings: IncrementalSettings) -> None:
        self.update = self._engine.apply_settings(settings, now=self.now)
