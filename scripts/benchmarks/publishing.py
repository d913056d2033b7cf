"""The cost of `publish_related` to ingestion, and how soon its lists follow the last event."""

import time
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from scripts.benchmarks import data
from scripts.benchmarks.report import (
    format_seconds,
    print_row,
    print_table_header,
    time_call,
)
from scripts.benchmarks.serving import WINDOW, _encode_bodies, _post_bodies
from tests.support.broker import Broker
from tests.support.processes import ServiceProcess, wait_until

DATASET_CASES = [("retail",), ("shop",)]
ROUND_COUNT = 3
ROUND_BASKETS = 200_000


def _wait_until_published(service):
    def is_published():
        status = service.get_status()
        kafka = status["kafka"] or {}
        is_refreshed = status["related_seq"] in (None, status["seq"])
        is_sent = not (kafka.get("unpublished_bytes") or kafka.get("unpublished_items"))
        return is_refreshed and is_sent

    wait_until(is_published, 300)


def _measure_services(matrix, directory, get_flags):
    """Return the median rate without and with `publish_related`, and the latter's median delay.

    The two services take turns on the same events, and each is idle during the other's turn.
    """
    common_flags = "--window", WINDOW, "--min-support", 0.001
    rates, delays = {0: [], 20: []}, []
    with ExitStack() as stack:
        services = {
            length: stack.enter_context(
                ServiceProcess(
                    directory / str(length),
                    *(*common_flags, "--publish-related", length, "--log-level", "warning"),
                    *get_flags(length),
                )
            )
            for length in rates
        }
        boundaries = [0, *(WINDOW + index * ROUND_BASKETS for index in range(ROUND_COUNT + 1))]
        for start, stop in pairwise(boundaries):
            bodies = list(_encode_bodies(matrix, start, stop, 1000))
            for length, service in services.items():
                seconds, _ = time_call(partial(_post_bodies, service, bodies))
                end_time = time.perf_counter()
                _wait_until_published(service)
                if start:
                    rates[length].append((stop - start) / seconds)
                    delays += [time.perf_counter() - end_time] * bool(length)
    return median(rates[0]), median(rates[20]), median(delays)


def report_publishing():
    print_table_header(
        "Ingestion over HTTP, window 100,000 at 0.1%, in events/s",
        *("Data", "Output", "Without", "publish_related = 20", "Ratio"),
        "Lists current after the last event",
    )
    with TemporaryDirectory() as directory, Broker(Path(directory, "broker")) as broker:
        for index, (name, matrix) in enumerate(data.load_available(DATASET_CASES)):

            def get_kafka_flags(length, index=index):
                return "--kafka", broker.address, "--name", f"bench{index}-{length}"

            for output, get_flags in (("HTTP", lambda _: ()), ("Kafka", get_kafka_flags)):
                state_directory = Path(directory, f"{index}-{output}")
                without, with_lists, delay = _measure_services(matrix, state_directory, get_flags)
                rates = (int(round(rate, -3)) for rate in (without, with_lists))
                print_row(
                    name, output, *rates, f"{with_lists / without:.0%}", format_seconds(delay)
                )
