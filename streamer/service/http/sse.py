"""Encodes server-sent events, and bounds the memory that slow readers can pin."""

from collections import deque
from collections.abc import Generator, Iterator, Set
from weakref import WeakSet, WeakValueDictionary

from streamer.service.http.message_index import CHUNK_BYTES, Body, MessageIndex, slice_range

# Half of the documented 256 MiB. The rest is for encoding and indexing the next snapshot.
_MAX_POOL_BYTES = 2**27
_MIN_PAYLOAD_COUNT = 4  # Otherwise a snapshot larger than the pool could never be sent.


class PayloadEvictedError(Exception):
    """The rest of an event's data was freed, so its stream must end. The subscriber can resume."""


class Payload:
    """An encoded message that its readers share. With an `index`, each can filter it by item."""

    def __init__(self, body: Body, index: MessageIndex | None = None) -> None:
        self.body = body
        self.size = len(body) + (index.size if index else 0)
        self.is_exact = index is None or index.is_exact
        self._index = index
        self._readers: WeakSet[Generator[bytes]] = WeakSet()

    @property
    def is_evicted(self) -> bool:
        return not self.body

    def read_slices(self, items: Set[str]) -> Iterator[bytes]:
        """The message, with only the rules that contain all of `items`."""
        if self._index:
            reader = self._index.select_slices(self.body, items)
        else:
            reader = slice_range(self.body, 0, len(self.body))
        self._readers.add(reader)
        yield from reader
        if self.is_evicted:
            raise PayloadEvictedError

    def evict(self) -> None:
        """Free the data now, although readers may be suspended in the middle of it."""
        self.body, self._index = b"", None
        for reader in self._readers:
            reader.close()


type EventQueue = deque[tuple[str, Payload]]
"""Each event's fields and data."""


class PayloadPool:
    """The large payloads in use. Subscribers that stall at different times each pin another."""

    def __init__(self, max_bytes: int = _MAX_POOL_BYTES) -> None:
        self._max_bytes = max_bytes
        self._payloads: WeakValueDictionary[int, Payload] = WeakValueDictionary()

    def add_payload(self, data: Body | Payload) -> Payload:
        """Readers of the same `data` object share a payload. Evicts the oldest past `max_bytes`."""
        payload = data if isinstance(data, Payload) else Payload(data)
        if len(payload.body) <= CHUNK_BYTES:
            return payload
        payload = self._payloads.setdefault(id(data), payload)
        entries = list(self._payloads.items())
        excess_bytes = sum(pooled.size for _, pooled in entries) - self._max_bytes
        for old_key, old_payload in entries[:-_MIN_PAYLOAD_COUNT]:
            if excess_bytes > 0 and old_payload is not payload:
                excess_bytes -= old_payload.size
                del self._payloads[old_key]
                old_payload.evict()
        return payload


def encode_events(events: EventQueue, items: Set[str] = frozenset()) -> Iterator[bytes]:
    """Consume `events`, joining small ones into one chunk and splitting a large one into many."""
    chunk, data_bytes = bytearray(), 0
    while events:
        fields, payload = events.popleft()
        chunk += f"{fields}\ndata: ".encode()
        for data in payload.read_slices(items):
            if data_bytes >= CHUNK_BYTES:
                yield _drain_buffer(chunk)
                data_bytes = 0
            chunk += data
            data_bytes += len(data)
        chunk += b"\n\n"
    yield _drain_buffer(chunk)


def _drain_buffer(buffer: bytearray) -> bytes:
    data = bytes(buffer)
    buffer.clear()
    return data
