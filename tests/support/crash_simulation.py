"""Steps the real service, store, merge and record processing through seeded faults.

The inputs are an HTTP client that retries with idempotency keys, and a partitioned topic whose
producers have skewed clocks. The outputs are an update subscriber, a subscriber to the catalog
and the related items, and an outbox relay. After each round they and the window must equal the
oracle, which sees only what was produced.
"""

import json
from collections import Counter, deque
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from hashlib import sha256
from itertools import islice
from random import Random

from streamer.errors import InvalidEvent
from streamer.service.errors import ServiceUnavailableError
from streamer.service.http.snapshot_encoding import get_encoded_snapshot
from streamer.service.kafka.input_checkpoint import align_checkpoint
from streamer.service.kafka.input_topics import InputTopics
from streamer.service.kafka.prefetch_buffer import PrefetchBuffer
from streamer.service.kafka.record_processor import RecordProcessor
from streamer.service.service import Service
from streamer.service.storage.database import StorageError
from streamer.service.storage.state_store import StateStore
from streamer.settings.input_settings import InputSettings
from streamer.settings.kafka_settings import KafkaSettings
from streamer.settings.mining_settings import IncrementalSettings
from streamer.settings.service_settings import ServiceSettings
from tests.support import oracle
from tests.support.catalog_oracle import generate_catalog_event
from tests.support.faulty_disk import FaultyDisk, SimulatedCrash
from tests.support.group_oracle import (
    OWNERS,
    TAG_SETTINGS,
    WindowWithGroups,
    add_random_tags,
    get_rule_counts,
)
from tests.support.recommendation_oracle import find_related, summarize_related
from tests.support.rule_replica import RuleReplica, get_measures
from tests.support.simulated_topic import SimulatedTopic
from tests.support.source_records import SourceRecord, merge_partitions
from tests.support.stepped_service import find_stored_strings, get_baskets, make_batch
from tests.support.table_subscriber import LIST_LENGTH, TableSubscriber

ITEMS = "pqrstu"
BASKET_IDS = [f"order-{index:02}" for index in range(24)]
ERASE_AFTER_SECONDS = 100
OVERSIZED_EVENT = {"id": "oversized", "items": [f"item {index}" for index in range(7)]}
ROUND_COUNT = 14
MAX_AGE = timedelta(seconds=150)
WINDOWS = [
    (None, "event"),
    (5, "event"),
    (12, "event"),
    (MAX_AGE, "event"),
    (MAX_AGE, "event"),
    (MAX_AGE, "wall"),
]
# Event time minus record timestamp, in seconds. None is a producer that sends no event time.
EVENT_TIME_SKEWS = [None, None, 0, 0, -60, -400, 40, 3000]
# Record timestamp minus wall clock, in seconds.
TIMESTAMP_SKEWS = [0, 0, 0, -5, -90, -300]
FUTURE_TIMESTAMP_SKEWS = [30, 500]  # With any event time skew, below the default `max_skew`.
KAFKA_SETTINGS, INPUT_SETTINGS = KafkaSettings(), InputSettings()
PRUNING_SETTINGS = {"prune_insignificant": True, "max_p_value": 0.41}


class Simulation:
    def __init__(self, seed, state_directory):
        self.random = random = Random(seed)
        self.disk = FaultyDisk(random)
        self.disk.directory = state_directory
        self.now = 1_800_000_000
        self.is_clock_frozen = False
        window, clock = random.choice(WINDOWS)
        self.has_time_window = window == MAX_AGE
        self.miner_settings = IncrementalSettings(
            window=window, clock=clock, min_count=2, tolerance=0, max_basket_items=6
        )
        self.has_tags = seed % 2 == 1
        if self.has_tags:
            self.miner_settings = self.miner_settings.with_changes(TAG_SETTINGS)
        self.service_settings = ServiceSettings(
            erase_after=f"{ERASE_AFTER_SECONDS}s",
            resume_buffer=random.choice([1, 10**6]),
            publish_related=LIST_LENGTH,
        )
        self.expected_window = WindowWithGroups(window, clock)
        self.topic = SimulatedTopic(random, random.choice([1, 2, 3, 3, 5]))
        self.subscriber, self.updates_topic = RuleReplica(), RuleReplica()
        self.table_subscriber = TableSubscriber()
        self.published_position = (0, None)
        self.published_rejects, self.expected_rejects = [], []
        self.bodies_by_seq = {}
        self.acknowledged_requests = []
        self.coverage = Counter()
        self.exit_stack = ExitStack()
        self.service = self.record_processor = self.prefetch_buffer = None

    def run(self):
        actions = [self.send_requests] * 2 + [self.deliver_backlog] * 2
        actions += [self.repeat_request, self.change_settings]
        with self.exit_stack:
            self.restart_service()
            self.disk.fault_probability = self.random.choice([0.005, 0.01, 0.02])
            for _ in range(ROUND_COUNT):
                self.is_clock_frozen = False
                self.random.choice(actions)()
                self.now += self.random.choice([0, 1, 20, 60, 200])
                self.check_outputs()
            self.disk.fault_probability = 0
            self.check_erasure()
            self.restart_service()
            self.check_outputs()

    # Inputs. An action whose result depends on the time of a commit freezes the wall clock, so
    # that the oracle need not ask the service when that was.

    def send_requests(self):
        """Submit concurrent requests, some invalid, and retry in order until all are resolved."""
        random = self.random
        self.is_clock_frozen = self.has_time_window
        requests = [
            (
                f"key {random.random()}",
                self.generate_events(self.now, 8) + [OVERSIZED_EVENT] * (random.random() < 0.15),
            )
            for _ in range(random.randint(1, 4))
        ]
        pending = requests
        while pending:
            sent = pending + random.sample(pending, random.randint(0, 1))
            futures = self.try_calls([partial(self.submit_request, *request) for request in sent])
            pending = []
            for (key, events), future in zip(sent, futures, strict=True):
                error = future.exception() if future else ServiceUnavailableError()
                if isinstance(error, ServiceUnavailableError):
                    pending += [(key, events)] * ((key, events) not in pending)
                elif OVERSIZED_EVENT in events:
                    assert isinstance(error, InvalidEvent)
                    assert error.position == len(events) - 1
                else:
                    assert future.result().accepted == len(events)
                    self.acknowledged_requests.append((key, events, future.result()))
        for _, events in requests:
            if OVERSIZED_EVENT not in events:
                self.expected_window.apply(events, self.now)
        self.check_window()

    def repeat_request(self):
        if self.acknowledged_requests:
            key, events, receipt = self.random.choice(self.acknowledged_requests)
            assert self.retry_call(partial(self.submit_request, key, events)) == receipt

    def change_settings(self):
        random = self.random
        self.miner_settings = settings = self.miner_settings.with_changes(
            {"min_count": random.randint(1, 3), "min_confidence": random.choice([0.3, 0.7])}
            | random.choice([PRUNING_SETTINGS, {"prune_insignificant": False, "max_p_value": None}])
        )
        if random.random() < 0.5:
            self.restart_service()
        else:
            self.retry_call(
                lambda: self.service.submit_job(lambda context: context.apply_settings(settings))
            )

    def deliver_backlog(self):
        """Produce a backlog and consume it, checking the window at each committed position."""
        random = self.random
        skews = TIMESTAMP_SKEWS + FUTURE_TIMESTAMP_SKEWS * (random.random() < 0.3)
        records = [
            self.produce_record(self.now + random.choice(skews) - random.randrange(3))
            for _ in range(random.randint(1, 12))
        ]
        has_future_timestamp = any(record.timestamp > self.now for record in records)
        self.coverage["future timestamp"] += has_future_timestamp
        self.is_clock_frozen = self.has_time_window and (
            has_future_timestamp or self.miner_settings.clock == "wall"
        )
        pending = deque(merge_partitions(records))
        while pending:
            if self.prefetch_buffer is None:
                self.coverage["resume in mid-backlog"] += len(pending) < len(records)
                self.open_prefetch_buffer()
            else:
                self.consume_batch()
            self.wait_for_recovery()
            offsets = self.record_processor.checkpoint.offsets
            while pending and pending[0].offset < offsets.get(pending[0].partition, 0):
                record = pending.popleft()
                record.apply_to(self.expected_window, self.now)
                if record.events is None:
                    self.expected_rejects.append((record.partition, record.offset))
            assert all(record.offset >= offsets.get(record.partition, 0) for record in pending), (
                f"offsets {offsets} are not a prefix of the merge order"
            )
            self.check_window()

    def produce_record(self, timestamp):
        random = self.random
        partition = random.randrange(self.topic.metadata.partition_count)
        events = self.generate_events(timestamp, 3)
        key, value = None, json.dumps(events).encode()
        match random.choices(["valid", "tombstone", "oversized", "malformed"], [16, 2, 1, 1])[0]:
            case "tombstone":
                basket_id = random.choice(BASKET_IDS)
                key, value, events = basket_id.encode(), None, [{"op": "delete", "id": basket_id}]
            case "oversized":
                value, events = json.dumps([*events, OVERSIZED_EVENT]).encode(), None
            case "malformed":
                value, events = value[:-1], None
        offset = self.topic.append_record(partition, timestamp, key, value)
        if random.random() < 0.2:
            self.topic.append_transaction_marker(partition)
        return SourceRecord(partition, offset, timestamp, events)

    def generate_events(self, timestamp, max_count):
        random, events = self.random, []
        for _ in range(random.randint(1, max_count)):
            event = {
                "op": random.choice(["insert", "insert", "insert", "add", "remove", "delete"]),
                "id": random.choice(BASKET_IDS),
                "items": random.sample(ITEMS, random.randint(1, 4)),
            }
            if (skew := random.choice(EVENT_TIME_SKEWS)) is not None:
                event["time"] = timestamp + skew - random.randrange(30)
            if self.has_tags:
                event = add_random_tags(random, event)
            events.append(generate_catalog_event(random, ITEMS) if random.random() < 0.1 else event)
        return events

    # Service control. `open_prefetch_buffer` and `consume_batch` replace the input worker.

    def open_prefetch_buffer(self):
        topic, metadata = self.topic, InputTopics(self.topic.metadata)
        end_offsets = metadata.index_by_id(topic.get_end_offsets(metadata.list_partitions()))
        start_offsets = dict.fromkeys(end_offsets, 0)

        def align_offsets(_context):
            self.record_processor.set_checkpoint(
                align_checkpoint(
                    self.record_processor.checkpoint, metadata, start_offsets, end_offsets
                )
            )
            return self.record_processor.checkpoint

        checkpoint = self.retry_call(lambda: self.service.submit_job(align_offsets))
        self.prefetch_buffer = PrefetchBuffer(topic, topic, metadata, checkpoint, start_offsets)

    def consume_batch(self):
        prefetch_buffer = self.prefetch_buffer
        prefetch_buffer.refresh_end_offsets()
        while not prefetch_buffer.has_batch or (
            not prefetch_buffer.is_full and self.random.random() < 0.8
        ):
            prefetch_buffer.fetch_records(0)
        job = partial(self.record_processor.process_records, batch=prefetch_buffer.take_batch())
        [future] = self.try_calls([lambda: self.service.submit_job(job)])
        if future is None or isinstance(future.exception(), ServiceUnavailableError):
            self.prefetch_buffer = None
        else:
            assert future.result().pause_reason is None

    def submit_request(self, key, events):
        digest = sha256(repr(events).encode()).digest()
        batch = make_batch(events, self.miner_settings.tag_fields)
        return self.service.submit_events(batch, 1, key, digest)

    def restart_service(self):
        self.prefetch_buffer = None
        while True:
            self.exit_stack.close()
            self.disk.directory, self.disk.crash_image = (
                self.disk.crash_image or self.disk.directory,
                None,
            )
            store = StateStore(self.disk.directory, max_outbox=10**9, max_idempotency_keys=1000)
            self.exit_stack.enter_context(store)
            self.service = Service(
                store, self.service_settings, self.miner_settings, {}, lambda: self.now
            )
            self.record_processor = RecordProcessor(
                KAFKA_SETTINGS, INPUT_SETTINGS, lambda: self.service.settings
            )
            self.table_subscriber.connect(self.service)
            self.service.attach_source(self.record_processor)
            self.service.update_buffer.add_listener(
                lambda: self.disk.maybe_crash("before acknowledging")
            )
            try:
                return self.service.load_state()
            except SimulatedCrash, StorageError:
                continue

    def step_service(self):
        if not self.is_clock_frozen:
            self.now += self.random.choice([0, 1, 20])
        try:
            self.service.process_next_batch(wait=False)
        except SimulatedCrash:
            self.restart_service()
        if self.random.random() < 0.5:
            self.poll_update_buffer()
        if self.random.random() < 0.5:
            self.publish_outbox()
        if self.random.random() < 0.3:
            self.table_subscriber.refresh_chunk()

    def wait_for_recovery(self):
        while self.service.problem:
            self.step_service()

    def try_calls(self, calls):
        """Return each call's completed future, or None if a crash left it pending."""
        self.wait_for_recovery()
        service, futures = self.service, [call() for call in calls]
        while self.service is service and not all(future.done() for future in futures):
            self.step_service()
        return [future if future.done() else None for future in futures]

    def retry_call(self, call):
        while True:
            [future] = self.try_calls([call])
            if future and not isinstance(future.exception(), ServiceUnavailableError):
                return future.result()

    # Outputs and invariants.

    def check_seq_is_unique(self, seq, body):
        assert self.bodies_by_seq.setdefault(seq, body) == body, f"seq {seq} was used twice"

    def poll_update_buffer(self):
        updates = self.service.update_buffer.get_updates_since(
            self.subscriber.generation, self.subscriber.seq
        )
        if updates is None:
            assert self.service.committed_view.seq >= self.subscriber.seq
            self.subscriber.apply_message(get_encoded_snapshot(self.service.committed_view)[:])
        for update in updates or ():
            self.check_seq_is_unique(update.seq, update.body)
            self.subscriber.apply_message(update.body)

    def publish_outbox(self, drain=False):
        outbox, (number, token) = self.service.outbox, self.published_position
        assert outbox.last_dropped_number <= number
        assert outbox.get_token(number) == token
        for entry in islice(
            outbox.read_entries(number), None if drain else self.random.choice([1, None])
        ):
            assert entry.number == self.published_position[0] + 1
            if entry.update:
                self.check_seq_is_unique(entry.seq, entry.update)
                self.updates_topic.apply_message(entry.update)
            for reject in map(json.loads, entry.rejects):
                self.published_rejects.append((reject["partition"], reject["offset"]))
            self.published_position = entry.number, entry.token
        outbox.acknowledge(self.published_position[0])

    def check_window(self):
        self.wait_for_recovery()
        expected = self.expected_window
        assert get_baskets(self.service) == expected.baskets, "the window differs from the source"
        if not self.has_time_window:
            return
        window = self.service.committed_view.result.get_live_baskets()
        times = dict(zip(window.ids, (window.times / 10**6).tolist(), strict=True))
        assert times == {basket_id: expected.times[basket_id] for basket_id in times}
        if expected.clock == "event":
            get_metric = self.service.registry.get_sample_value
            watermark = get_metric("streamer_watermark_timestamp_seconds")
            assert watermark == expected.watermark, "the watermark differs from the source"

    def check_outputs(self):
        self.is_clock_frozen = True
        if self.expected_window.clock == "wall":
            self.wait_for_recovery()
            self.step_service()  # With no input, this step alone must expire the baskets.
            basket_count = len(self.expected_window.baskets)
            self.expected_window.apply([], self.now)
            self.coverage["idle expiry"] += len(self.expected_window.baskets) < basket_count
        self.check_window()
        settings = self.miner_settings
        expected_rules = self.mine_expected_rules(self.expected_window.baskets)
        baskets, result = self.expected_window.baskets.values(), self.service.committed_view.result
        catalog = self.expected_window.catalog
        available = [item for item in ITEMS if catalog.get(item, {}).get("available", True)]
        self.table_subscriber.record_expected_lists(baskets, ITEMS, catalog, settings.min_count)
        self.table_subscriber.check_tables(catalog)
        for item in set().union(*baskets):
            expected_related = find_related(baskets, item, settings.min_count, None, available)[:10]
            assert summarize_related(result.related(item)) == expected_related
        if self.has_tags:
            self.check_groups()
        self.poll_update_buffer()
        self.publish_outbox(drain=True)
        for replica in self.subscriber, self.updates_topic:
            assert replica.seq == self.service.committed_view.seq
            assert get_measures(replica.get_counts()) == get_measures(expected_rules)
        assert self.service.update_buffer.rule_added_at.keys() == self.subscriber.rules.keys()
        assert self.published_rejects == self.expected_rejects

    def mine_expected_rules(self, baskets):
        settings = self.miner_settings
        return oracle.mine_rules(
            baskets,
            settings.min_count,
            float(settings.min_confidence),
            **(PRUNING_SETTINGS if settings.prune_insignificant else {}),
        )

    def check_groups(self):
        expected = self.expected_window
        groups, result = expected.get_groups(), self.service.committed_view.result
        assert result.groups() == {name: len(baskets) for name, baskets in groups.items()}
        for name, baskets in groups.items():
            assert get_rule_counts(result.rules(group=name)) == self.mine_expected_rules(baskets)
        self.coverage["move between groups"] += bool(expected.move_count)
        self.coverage["deleted owner"] += bool(expected.owned_deletion_count)

    def check_erasure(self):
        """Of the deleted baskets, only those that expire during the wait may remain on disk."""
        initial_ids = set(self.expected_window.baskets)
        for _ in range(ERASE_AFTER_SECONDS // 5 - 1):
            self.now += 5
            self.service.process_next_batch(wait=False)
        self.expected_window.apply([], self.now)
        stored_ids = find_stored_strings(self.disk.directory, BASKET_IDS)
        assert self.expected_window.baskets.keys() <= stored_ids <= initial_ids
        owner_names = [owner for owner in OWNERS if isinstance(owner, str)]
        assert not find_stored_strings(self.disk.directory, owner_names)
