"""Throughput, latency and memory of `streamer run`, over HTTP and over a real broker."""

import http.client
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import psutil
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from scripts.benchmarks import data
from scripts.benchmarks.baseline import RELEASE_COMMIT, get_commit_environment
from scripts.benchmarks.report import (
    format_ratio,
    format_seconds,
    print_row,
    print_table_header,
    require_equal_results,
    time_call,
)
from scripts.benchmarks.summary import record_speedups
from tests.support.broker import Broker
from tests.support.processes import ServiceProcess, run_streamer, wait_until

WINDOW = 100_000
DATASET_CASES = [("retail",), ("T10I4D100K",), ("shop",)]


@contextmanager
def run_service(*flags, window=WINDOW, support=0.001, commit=None):
    """With `commit`, run that version instead of this tree."""
    env = get_commit_environment(commit)
    with TemporaryDirectory() as directory:
        flags = "--window", window, "--min-support", support, *flags
        service = ServiceProcess(Path(directory, "state"), *flags, env=env)
        try:
            yield service.start()
            result = run_streamer("verify", "--url", service.url, env=os.environ | env)
            require_equal_results(result.returncode == 0, "streamer verify")
        finally:
            service.kill()


def _encode_bodies(matrix, start, stop, batch_size):
    for block_start in range(start, stop, 100_000):
        events = data.make_events(matrix, block_start, min(block_start + 100_000, stop))
        for index in range(0, len(events), batch_size):
            body = events[index : index + batch_size] if batch_size > 1 else events[index]
            yield msgspec.json.encode(body)


def _post_bodies(service, bodies, connection_count=4, interval_seconds=0.0):
    """Post a body every `interval_seconds`. Return each one's scheduled time and seq."""
    local, start_time = threading.local(), time.perf_counter()

    def post_body(index, body):
        if not hasattr(local, "connection"):
            local.connection = http.client.HTTPConnection("127.0.0.1", service.port)
        scheduled_time = start_time + index * interval_seconds
        time.sleep(max(scheduled_time - time.perf_counter(), 0))
        local.connection.request("POST", "/v1/events", body)
        return scheduled_time, msgspec.json.decode(local.connection.getresponse().read())["seq"]

    with ThreadPoolExecutor(connection_count) as pool:
        return list(pool.map(post_body, range(len(bodies)), bodies))


def _measure_latencies(service, bodies, interval_seconds):
    """Return the seconds from each request's scheduled time until a subscriber has its update."""
    receive_times, connection = {}, http.client.HTTPConnection("127.0.0.1", service.port)
    connection.request("GET", "/v1/updates")
    response, final_seq = connection.getresponse(), []

    def receive_updates():
        seq = 0
        while line := response.readline():
            if line.startswith(b"id:"):
                seq = int(line.rpartition(b":")[2])
            elif line.startswith(b"data:"):
                receive_times[seq] = time.perf_counter()
                if final_seq and seq >= final_seq[0]:
                    return

    threading.Thread(target=receive_updates, daemon=True).start()
    wait_until(lambda: receive_times)
    requests = _post_bodies(service, bodies, connection_count=8, interval_seconds=interval_seconds)
    final_seq.append(max(seq for _, seq in requests))
    wait_until(lambda: final_seq[0] in receive_times)
    return [receive_times[seq] - scheduled_time for scheduled_time, seq in requests]


def _measure_http(matrix, commit):
    """Return the seconds per event on 1 and 4 connections, the median latency, and its p99."""
    with run_service(commit=commit) as service:
        _post_bodies(service, list(_encode_bodies(matrix, 0, WINDOW, 1000)))
        results = []
        for start, stop, connection_count in ((100_000, 400_000, 1), (400_000, 10**6, 4)):
            bodies = list(_encode_bodies(matrix, start, stop, 1000))
            seconds, _ = time_call(partial(_post_bodies, service, bodies, connection_count))
            results.append(seconds / (stop - start))
        bodies = list(_encode_bodies(matrix, 10**6, 1_150_000, 100))
        latencies = _measure_latencies(service, bodies, interval_seconds=0.01)
    return *results, *np.quantile(latencies, [0.5, 0.99])


def _format_rate(seconds_per_event):
    return int(round(1 / seconds_per_event, -3))


def report_http():
    names = "1 connection", "4 connections", "Median latency", "p99"
    print_table_header(
        f"HTTP, window 100,000 at 0.1%, with the speedup over {RELEASE_COMMIT}",
        "Data",
        *(label for name in names for label in (name, "Speedup")),
    )
    speedups = []
    for name, matrix in data.load_available(DATASET_CASES):
        old, new = (_measure_http(matrix, commit) for commit in (RELEASE_COMMIT, None))
        speedups.append(np.divide(old, new))
        values = *map(_format_rate, new[:2]), *map(format_seconds, new[2:])
        cells = zip(values, map(format_ratio, speedups[-1]), strict=True)
        print_row(name, *chain.from_iterable(cells))
    reference, speedups = f"commit {RELEASE_COMMIT}", np.array(speedups)
    record_speedups("HTTP, 1,000 events a request", reference, speedups[:, :2].ravel())
    record_speedups("Event to update, 99th percentile", reference, speedups[:, 3])


def report_single_event():
    """The same data and window give under 2,000 or over 200,000 rules, by the support."""
    print_table_header("One event a request", "Rules", "Mean time", "Relative")
    for _, matrix in data.load_available([("T10I4D100K",)]):
        durations = []
        for support in (0.0052, 0.001):
            with run_service("--max-rules", 10**6, window=60_000, support=support) as service:
                _post_bodies(service, list(_encode_bodies(matrix, 0, 60_000, 1000)), 1)
                bodies = list(_encode_bodies(matrix, 60_000, 63_000, 1))
                seconds, _ = time_call(partial(_post_bodies, service, bodies, 1))
                rule_count = service.http.get("/v1/rules").json()["total"]
            durations.append(seconds / len(bodies))
            ratio = durations[-1] / durations[0]
            print_row(rule_count, format_seconds(durations[-1]), format_ratio(ratio))


def report_memory():
    print_table_header(
        "1,000,000 baskets of 10 items in the service",
        "Start to ready",
        "Memory, empty",
        "Full",
        "After a turnover",
        "Restarted",
        "On disk",
    )
    matrix = data.generate_shop(1_000_000)
    with run_service(window=1_000_000) as service:

        def get_resident_bytes():
            return psutil.Process(service.process.pid).memory_info().rss

        sizes = [get_resident_bytes()]
        for start in (0, 1_000_000):
            _post_bodies(service, list(_encode_bodies(matrix, start, start + 1_000_000, 1000)))
            sizes.append(get_resident_bytes())
        service.stop()
        seconds, _ = time_call(service.start)
        sizes += [
            get_resident_bytes(),
            sum(file.stat().st_size for file in service.state.iterdir()),
        ]
        print_row(format_seconds(seconds), *(f"{size / 1e6:.0f} MB" for size in sizes))


def _encode_insert_records(matrix, basket_count, batch_size):
    return ((None, body) for body in _encode_bodies(matrix, 0, basket_count, batch_size))


def iterate_order_lines(matrix, basket_count):
    return zip(*(part.tolist() for part in matrix[:basket_count].nonzero()), strict=True)


def _encode_add_events(matrix, basket_count):
    """Yield `add` events for the same order lines as `_encode_debezium_records`."""
    for order, item in iterate_order_lines(matrix, basket_count):
        yield None, msgspec.json.encode({"op": "add", "id": order, "items": [str(item)]})


def _encode_debezium_records(matrix, basket_count):
    """Yield one Debezium change event for each order line."""
    source = {"connector": "postgresql", "db": "shop", "table": "lines", "ts_ms": 0, "lsn": 1}
    for row_id, (order, item) in enumerate(iterate_order_lines(matrix, basket_count)):
        after = {"id": row_id, "order_id": order, "sku": str(item)}
        change = {"before": None, "after": after, "source": source, "op": "c", "ts_ms": 0}
        yield msgspec.json.encode({"id": row_id}), msgspec.json.encode(change)


def produce_records(broker, topic, records, partition_count=1):
    with KafkaAdminClient(bootstrap_servers=broker.address) as admin:
        admin.create_topics(
            {topic: {"num_partitions": partition_count, "replication_factor": 1}},
            wait_for_metadata=True,
        )
    options = {"linger_ms": 20, "batch_size": 2**18}
    with KafkaProducer(bootstrap_servers=broker.address, **options) as producer:
        for record_count, (key, value) in enumerate(records, 1):
            producer.send(topic, value, key, partition=record_count % partition_count)
    return record_count


def _poll_all_records(broker, topic, record_count):
    with KafkaConsumer(bootstrap_servers=broker.address, max_poll_records=5000) as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        consumer.seek_to_beginning()
        while record_count > 0:
            record_count -= sum(map(len, consumer.poll(1000).values()))


def time_service(broker, name, event_count, flags, commit=None):
    """Return the seconds from readiness until every event is applied and published."""
    with run_service("--kafka", broker.address, "--name", name, *flags, commit=commit) as service:
        start_time = time.perf_counter()
        initial_event_count = service.get_status()["events"]
        status = service.get_status()
        while status["events"] < event_count or status["kafka"]["unpublished_bytes"]:
            time.sleep(0.1)
            status = service.get_status()
        seconds = time.perf_counter() - start_time
        return seconds * event_count / (event_count - initial_event_count)


def report_kafka():
    print_table_header(
        "Kafka, window 100,000 at 0.1%, in events/s",
        "Data",
        "Records",
        "Bare consumer",
        "Service",
        f"Speedup over {RELEASE_COMMIT}",
    )
    speedups = {"1 event each": [], "1,000 events each": []}
    debezium_flags = "--input", "debezium", "--basket", "order_id", "--item", "sku"
    with TemporaryDirectory() as directory, Broker(Path(directory)) as broker:
        for dataset_index, (name, matrix) in enumerate(data.load_available(DATASET_CASES)):
            record_formats = [
                ("1 event each", 1, (), _encode_insert_records(matrix, 600_000, 1)),
                ("1,000 events each", 1000, (), _encode_insert_records(matrix, 1_500_000, 1000)),
                ("1 order line each", 1, (), _encode_add_events(matrix, 60_000)),
                (
                    "Debezium, 1 line each",
                    1,
                    debezium_flags,
                    _encode_debezium_records(matrix, 60_000),
                ),
            ]
            for format_index, (label, batch_size, flags, records) in enumerate(record_formats):
                service_name = f"bench{dataset_index}-{format_index}"
                topic = f"{service_name}.events"
                record_count = produce_records(broker, topic, records)
                event_count = record_count * batch_size
                poll_topic = partial(_poll_all_records, broker, topic, record_count)
                poll_seconds, _ = time_call(poll_topic)
                own_seconds = time_service(broker, service_name, event_count, flags)
                speedup_text = ""
                if label in speedups:
                    old_name, old_flags = f"{service_name}-old", ("--topic", topic)
                    old_seconds = time_service(
                        broker, old_name, event_count, old_flags, RELEASE_COMMIT
                    )
                    speedups[label].append(old_seconds / own_seconds)
                    speedup_text = format_ratio(old_seconds / own_seconds)
                rates = (_format_rate(s / event_count) for s in (poll_seconds, own_seconds))
                print_row(name, label, *rates, speedup_text)
    for label, values in speedups.items():
        record_speedups(
            f"Kafka, records of {label.removesuffix(' each')}", f"commit {RELEASE_COMMIT}", values
        )
