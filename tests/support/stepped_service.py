"""The real service in this process, with a manual clock and no writer thread."""

from contextlib import contextmanager

import msgspec

from streamer.model.events import Event, EventBatch
from streamer.model.tags import NO_TAG_FIELDS
from streamer.service.service import Service
from streamer.service.source_protocol import PendingSourceState
from streamer.service.storage.state_store import StateStore
from streamer.settings.loader import build_settings
from streamer.settings.service_settings import ServiceSettings, build_miner_settings


def make_batch(events, tag_fields=NO_TAG_FIELDS):
    parsed = msgspec.convert(events, list[tag_fields.extend_event_type(Event)])
    return EventBatch.from_events(parsed, tag_fields=tag_fields)


def make_orders(count, items=("p", "q"), start=0, **fields):
    return [
        {"id": f"o-{index}", "items": list(items), **fields}
        for index in range(start, start + count)
    ]


def get_baskets(service):
    window = service.committed_view.result.get_live_baskets()
    return dict(zip(window.ids, map(frozenset, window.table), strict=True))


def read_state_files(state_directory):
    return {file.name: file.read_bytes() for file in state_directory.iterdir()}


def find_stored_strings(state_directory, strings):
    """Return the subset of `strings` that occurs in the bytes of any state file."""
    content = b"".join(read_state_files(state_directory).values())
    return {string for string in strings if string.encode() in content}


class StubSource:
    """A CheckpointedSource with no state. Attaching it enables the outbox."""

    def load_state(self, read_namespace):
        pass

    def take_pending_state(self, deleted_ids):
        return PendingSourceState()


class SteppedService(Service):
    now = 1_800_000_000

    def post_events(self, events, key=None, digest=b""):
        future = self.submit_events(make_batch(events, self.settings.tag_fields), 1, key, digest)
        self.process_next_batch(wait=False)
        return future.result(0)

    def advance_clock(self, seconds):
        for _ in range(seconds):
            self.now += 1
            self.process_next_batch(wait=False)


@contextmanager
def open_service(state_directory, *, input_config=None, source=None, confirmed=False, **values):
    """Yield a loaded service. On exit, the queue is not drained and nothing is erased."""
    service_settings = build_settings(ServiceSettings, values)
    with StateStore(
        state_directory,
        max_outbox=service_settings.max_outbox,
        max_idempotency_keys=service_settings.idempotency_keys,
    ) as store:
        service = SteppedService(
            store,
            service_settings,
            build_miner_settings(values),
            input_config or {},
            lambda: service.now,
        )
        if source:
            service.attach_source(source)
        service.load_state(confirmed)
        yield service
