"""Receives a service's messages in order over HTTP or Kafka, reconnecting after failures."""

from collections.abc import Iterator, Sequence
from threading import Event

import msgspec

from streamer.client.http_client import HttpClient, RetryableError
from streamer.client.retries import RetryPolicy
from streamer.errors import InvalidInput, StreamerError
from streamer.model.events import Item
from streamer.model.format_v1 import SnapshotMessage, UpdateMessage
from streamer.model.table_records import TABLE_MESSAGE_TYPES, AnyTableMessage
from streamer.model.text import normalize_item
from streamer.settings.client_settings import ClientSettings
from streamer.settings.kafka_settings import ClusterSettings

type RuleMessage = SnapshotMessage | UpdateMessage
type StreamMessage = RuleMessage | AnyTableMessage
_TYPE_BY_EVENT: dict[str, type[StreamMessage]] = {
    "snapshot": SnapshotMessage,
    "update": UpdateMessage,
    **TABLE_MESSAGE_TYPES,
}


class UpdateStream:
    """Yields a snapshot, then each later update once. A new snapshot replaces missed updates.

    An HTTP service sends only the rules that contain all of `items`; Kafka sends every rule.
    Each of `tables` also yields a snapshot and then its changes, with a snapshot per connection.
    """

    def __init__(
        self,
        target: ClientSettings | ClusterSettings,
        items: Sequence[str] = (),
        tables: Sequence[str] = (),
        group: Item | None = None,
    ) -> None:
        self._group = None if group is None else normalize_item(group)
        if self._group == "":
            raise InvalidInput("group cannot be blank")
        self._source = HttpClient(target) if isinstance(target, ClientSettings) else target
        self._items, self.tables = items, tables
        self._stop_event = Event()
        self._retry_policy = RetryPolicy(stop_event=self._stop_event)
        self._position: tuple[str, int] | None = None  # The last (generation, seq) received.

    @property
    def last_error(self) -> str | None:
        """The error of the current HTTP outage, if any."""
        return self._retry_policy.last_error

    def __iter__(self) -> Iterator[StreamMessage]:
        if isinstance(self._source, ClusterSettings):
            from streamer.client.kafka_update_consumer import consume_updates

            yield from consume_updates(self._source, self._stop_event, self.tables, self._group)
            return
        with self._source as client:
            for attempt in self._retry_policy:
                with attempt:
                    yield from self._read_messages(client)

    def stop(self) -> None:
        """End the iteration. Thread-safe."""
        self._stop_event.set()
        if isinstance(self._source, HttpClient):
            self._source.interrupt_stream()

    def _read_messages(self, client: HttpClient) -> Iterator[StreamMessage]:
        """Yield the messages of one connection, and raise RetryableError when it ends."""
        headers = {"Last-Event-ID": "{}:{}".format(*self._position)} if self._position else {}
        params = {"item": self._items, "include": self.tables, "group": self._group or []}
        with client.open_event_stream("/v1/updates", params=params, headers=headers) as source:
            if self._stop_event.is_set():  # `stop` ran before this socket could be interrupted.
                return
            self._retry_policy.record_success()
            for event in source.iter_sse():
                if event.event not in _TYPE_BY_EVENT:
                    continue
                try:
                    message = msgspec.json.decode(event.data, type=_TYPE_BY_EVENT[event.event])
                except msgspec.DecodeError:
                    raise StreamerError(f"{client.url} sent an invalid {event.event}") from None
                if isinstance(message, SnapshotMessage | UpdateMessage):
                    generation, seq = message.generation, message.seq
                    if event.event == "update" and self._position != (generation, seq - 1):
                        self._position = None
                        raise RetryableError(f"{client.url} skipped the update before seq {seq}")
                    self._position = generation, seq
                yield message
        raise RetryableError(f"{client.url} closed the connection")
