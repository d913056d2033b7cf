"""Kill a real service and broker under load, and compare the service with what was produced."""

import argparse
import json
import random
import subprocess
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta
from fractions import Fraction
from pathlib import Path
from statistics import median

import httpx
import msgspec

from streamer.client.kafka_update_consumer import consume_updates
from streamer.model.format_v1 import SnapshotMessage
from streamer.model.verification_snapshot import VerificationSnapshot
from tests.support import oracle
from tests.support.broker import Broker
from tests.support.processes import ServiceProcess, wait_until
from tests.support.rule_replica import get_rule_counts
from tests.support.source_records import SourceRecord, merge_partitions
from tests.support.topics import Topics, apply_updates

PARTITION_WEIGHTS = [6, 3, 1]
BASKETS_PER_RECORD = 20
RECORD_INTERVAL_SECONDS = 0.025
# Record timestamps advance by one second a record, so both windows contain about 1,000 baskets.
WINDOWS = {"count": ("1000", 1000), "time": ("80s", timedelta(seconds=80))}
# Event time minus record timestamp, in seconds. None is a producer that sends no event time.
EVENT_TIME_SKEWS = [None, None, 0, 0, -25, -500, 15]
BACKLOG_RECORD_COUNT = 80
KILLS_PER_VERIFICATION = 5
MIN_COUNT = 6
MAX_MEMORY_RATIO = 1.1
TIMEOUT_SECONDS = 300


class Workload:
    """Produces records, and applies them to the oracle in the order that the service must use.

    Any partition may edit any recent basket, so the result depends on the merge order. Invalid
    records are frequent, so that their rejects reveal a batch that was lost or read twice.
    """

    def __init__(self, topics, producer, window, seed):
        self.lock = threading.Lock()
        """Held to suspend `produce_live`."""
        self.expected_window = oracle.Window(window)
        self.expected_rejects = []
        self.event_count = 0
        self._topics, self._producer = topics, producer
        self._random = random.Random(seed)
        self._pending_records = []
        self._next_offsets = [0] * len(PARTITION_WEIGHTS)
        self._record_count = 0
        # Far enough in the past that the wall clock never caps these timestamps.
        self._start_timestamp = int(time.time()) - 60 * 86_400

    def produce_live(self, stop_event):
        """Send in timestamp order, one record at a time: only then is the live order defined."""
        while not stop_event.wait(RECORD_INTERVAL_SECONDS):
            with self.lock:
                self._produce_record()

    def produce_backlog(self):
        """Send records with unordered timestamps, for a service that is stopped."""
        for _ in range(BACKLOG_RECORD_COUNT):
            self._produce_record(timestamp_skew=self._random.choice([0, 0, -7, -30]))
        # The wall clock caps this timestamp. Past event times keep the result independent of it.
        events = [event | {"time": self._get_timestamp()} for event in self._generate_events(0)]
        self._send_record(int(time.time()) + 1800, events)

    def update_oracle(self):
        for record in merge_partitions(self._pending_records):
            record.apply_to(self.expected_window, time.time())
        self._pending_records = []

    def _get_timestamp(self):
        return self._start_timestamp + self._record_count

    def _produce_record(self, timestamp_skew=0):
        timestamp = self._get_timestamp() + timestamp_skew
        is_valid = self._random.random() < 0.8
        self._send_record(timestamp, self._generate_events(timestamp) if is_valid else None)

    def _generate_events(self, timestamp):
        """Ids and items keep changing, so memory is constant only if old ones are released."""
        generator, events = self._random, []
        first_id = self._record_count * BASKETS_PER_RECORD
        for basket_id in range(first_id, first_id + BASKETS_PER_RECORD):
            first_item = self._record_count // 150 + generator.randrange(20)
            items = [f"i{first_item + index}" for index in generator.sample(range(4), 3)]
            events += [
                {"id": basket_id, "items": [*items, f"unique{basket_id}"]},
                {
                    "op": generator.choice(["add", "remove", "insert", "delete"]),
                    "id": basket_id - generator.randrange(500),
                    "items": [f"i{first_item}"],
                },
            ]
        if (skew := generator.choice(EVENT_TIME_SKEWS)) is not None:
            events = [event | {"time": timestamp + skew} for event in events]
        if self._record_count % 40 == 0:
            future_time = int(time.time()) + 3000  # Within the default `max_skew`.
            events.append({"id": f"future-{first_id}", "items": ["future"], "time": future_time})
        return events

    def _send_record(self, timestamp, events):
        [partition] = self._random.choices(range(len(PARTITION_WEIGHTS)), PARTITION_WEIGHTS)
        value = json.dumps(events or {"id": "no-items"}).encode()
        future = self._producer.send(
            self._topics.events_topic, value, partition=partition, timestamp_ms=timestamp * 1000
        )
        last_offset = future.get(TIMEOUT_SECONDS).offset
        # A broker expires the state of a producer whose timestamps are this old, so a retry after a
        # broker kill can be appended twice. The service must then apply both copies.
        for offset in range(self._next_offsets[partition], last_offset + 1):
            self._pending_records.append(SourceRecord(partition, offset, timestamp, events))
            if events:
                self.event_count += len(events)
            else:
                self.expected_rejects.append((partition, offset))
        self._next_offsets[partition] = last_offset + 1
        self._record_count += 1


def replicate_rules(topics, stop_event, replica):
    for message in consume_updates(topics.settings, stop_event):
        if isinstance(message, SnapshotMessage):
            rules = {rule.id: rule for rule in message.rules}
        else:
            assert message.seq == replica["seq"] + 1
            rules |= {rule.id: rule for rule in message.added + message.changed}
            for rule_id in message.removed:
                del rules[rule_id]
        replica |= {"rules": rules, "seq": message.seq}


def wait_until_connected(service):
    def is_connected():
        assert service.process.poll() is None, service.read_log()
        with suppress(httpx.HTTPError):
            return service.get_status()["kafka"]["connected"]

    wait_until(is_connected, TIMEOUT_SECONDS)


def verify_window(service, topics, workload):
    """Wait for the service to catch up, and compare its window and rules with the oracle's."""
    workload.update_oracle()
    wait_until_connected(service)
    status = topics.wait_until_caught_up(service, TIMEOUT_SECONDS)
    expected = workload.expected_window
    snapshot = VerificationSnapshot.decode(
        service.http.get("/v1/verify").raise_for_status().content
    )
    actual_baskets = Counter(map(frozenset, snapshot.to_basket_table()))
    expected_baskets = Counter(expected.baskets.values())
    assert actual_baskets == expected_baskets, (
        f"the window lacks {(expected_baskets - actual_baskets).total()} baskets of the source, "
        f"and has {(actual_baskets - expected_baskets).total()} others"
    )
    if isinstance(expected.window, timedelta):
        assert datetime.fromisoformat(status["watermark"]).timestamp() == expected.watermark
    rules = oracle.mine_rules(expected.baskets, MIN_COUNT, Fraction(1, 2))
    actual_rules = get_rule_counts(msgspec.to_builtins(snapshot.rules))
    assert actual_rules == rules, "the service's rules differ"
    return status, rules


def run_verification(service, topics, workload):
    """Check the window after the live input so far, and again after a backlog."""
    verify_window(service, topics, workload)
    service.kill()
    workload.produce_backlog()
    service.start(wait=False)
    return verify_window(service, topics, workload)


def inject_faults(service, broker, topics, workload, targets, generator):
    for kill_count, target in enumerate(targets, 1):
        time.sleep(generator.uniform(0, 1.5))
        assert service.process.poll() is None, service.read_log()
        if target == "broker":
            broker.kill()
            broker.start()
        else:
            service.kill()
            service.start(wait=False)
        print(f"{kill_count}/{len(targets)}: killed the {target}", flush=True)
        # Most kills hit a connected service; the rest hit one that is starting or reconnecting.
        if generator.random() < 0.8:
            wait_until_connected(service)
        if kill_count % KILLS_PER_VERIFICATION == 0:
            with workload.lock:
                run_verification(service, topics, workload)
    wait_until_connected(service)


def measure_resident_megabytes(service, duration_seconds):
    samples = []
    for _ in range(5):
        time.sleep(duration_seconds / 5)
        command = ["ps", "-o", "rss=", "-p", str(service.process.pid)]
        samples.append(int(subprocess.check_output(command)) / 1024)
    return median(samples)


def run_soak(broker, directory, window_kind, *, kills, broker_kills, memory_seconds, seed):
    """Return a summary, or raise AssertionError. `window_kind` is a key of WINDOWS."""
    generator = random.Random(seed)
    targets = ["service"] * kills + ["broker"] * broker_kills
    generator.shuffle(targets)
    topics = Topics(broker.address)
    topics.create_topic(partitions=len(PARTITION_WEIGHTS), config={"retention.ms": "-1"})
    window_flag, window = WINDOWS[window_kind]
    flags = ("--window", window_flag, "--min-count", MIN_COUNT, "--tolerance", "0")
    flags += ("--max-record-bytes", "4000")
    flags += ("--resume-buffer", "1MB")  # So that it is full before memory is measured.
    stop_producer, stop_subscriber, replica = threading.Event(), threading.Event(), {}

    with (
        ServiceProcess(directory / window_kind, *topics.flags, *flags) as service,
        topics.open_producer(
            enable_idempotence=True, delivery_timeout_ms=TIMEOUT_SECONDS * 1000
        ) as producer,
        ThreadPoolExecutor() as pool,
    ):
        workload = Workload(topics, producer, window, seed)
        try:
            topics.wait_until_caught_up(service)
            subscriber = pool.submit(replicate_rules, topics, stop_subscriber, replica)
            wait_until(lambda: replica)
            live_input = pool.submit(workload.produce_live, stop_producer)
            inject_faults(service, broker, topics, workload, targets, generator)
            _, initial_mb, _, final_mb = (
                measure_resident_megabytes(service, memory_seconds / 4) for _ in range(4)
            )
            stop_producer.set()
            live_input.result()
            status, rules = run_verification(service, topics, workload)
            wait_until(lambda: replica["seq"] == status["seq"] or subscriber.done())
        finally:
            stop_producer.set()
            stop_subscriber.set()
        subscriber.result()
        assert "Traceback" not in service.read_log()

    rejects = [(reject["partition"], reject["offset"]) for reject in topics.read_values("rejects")]
    assert sorted(rejects) == sorted(workload.expected_rejects), "records were lost or read twice"
    updates = list(topics.read_values("updates"))
    assert {update["generation"] for update in updates} == {status["generation"]}
    assert updates[-1]["seq"] == status["seq"]
    assert len(rules) > 20
    assert get_rule_counts(apply_updates(updates).values()) == rules, "the updates topic differs"
    assert get_rule_counts(topics.read_rules_table().values()) == rules, "the rules topic differs"
    replica_rules = get_rule_counts(msgspec.to_builtins(replica["rules"]).values())
    assert replica_rules == rules, "the subscriber's rules differ"
    memory_change = f"from {initial_mb:.0f} to {final_mb:.0f} MB"
    assert final_mb < initial_mb * MAX_MEMORY_RATIO, f"resident memory grew {memory_change}"
    return (
        f"Passed with a {window_kind} window: {kills} service kills and {broker_kills} broker "
        f"kills over {workload.event_count:,} events. Updates 1 to {status['seq']:,} and "
        f"{len(rejects):,} rejects were published exactly once. "
        f"The {status['baskets']:,} final baskets and "
        f"{len(rules)} rules equal the source's. Resident memory changed {memory_change}."
    )


def main():
    parser = argparse.ArgumentParser(
        "scripts/soak", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add_option = parser.add_argument
    add_option("--windows", nargs="+", choices=WINDOWS, default=list(WINDOWS), help="one run each")
    add_option("--kills", type=int, default=50, help="random service kills in each run")
    add_option("--broker-kills", type=int, default=5, help="broker kills in each run")
    add_option("--memory-seconds", type=int, default=120, help="duration of the memory check")
    add_option("--seed", type=int, default=0, help="seed of the events and the kills")
    options = vars(parser.parse_args())
    window_kinds = options.pop("windows")
    with tempfile.TemporaryDirectory() as directory, Broker(Path(directory) / "kafka") as broker:
        for window_kind in window_kinds:
            print(run_soak(broker, Path(directory), window_kind, **options), flush=True)


if __name__ == "__main__":
    main()
