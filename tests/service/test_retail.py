"""End-to-end test over HTTP with the public retail data set."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import msgspec

from streamer import mine
from tests.support import oracle
from tests.support.processes import ServiceProcess, run_streamer, wait_until
from tests.support.rule_replica import RuleReplica, get_measures, get_rule_counts


def generate_requests(file):
    """Yield requests of 1,000 inserts, each followed by 20 deletes of random earlier baskets."""
    lines, rng = file.read_text().splitlines(), random.Random(0)
    for start in range(0, len(lines), 1000):
        indexed_lines = enumerate(lines[start : start + 1000], start)
        yield [{"id": f"r{index}", "items": line.split()} for index, line in indexed_lines] + [
            {"op": "delete", "id": f"r{rng.randrange(start + 1000)}"} for _ in range(20)
        ]


def consume_updates(url, replica, stop_event):
    while not stop_event.wait(0.05):
        headers = (
            {"Last-Event-ID": f"{replica.generation}:{replica.seq}"} if replica.generation else {}
        )
        with (
            suppress(httpx.TransportError),
            httpx.stream("GET", f"{url}/v1/updates", headers=headers, trust_env=False) as stream,
        ):
            for line in stream.iter_lines():
                if line.startswith("data:"):
                    replica.apply_message(line.removeprefix("data:"))


def test_retail_over_http_with_deletes_and_sigkill_equals_batch_mining(
    state_directory, get_data_path
):
    batches = list(generate_requests(get_data_path("retail.dat")))
    flags = ["--window", 60_000, "--min-support", "0.001", "--tolerance", 0]
    replica, stop_event = RuleReplica(), threading.Event()

    def post_batch(batch_index):
        return service.post_events(
            batches[batch_index], headers={"Idempotency-Key": str(batch_index)}
        )

    with ThreadPoolExecutor() as pool, ServiceProcess(state_directory, *flags) as service:
        subscriber = pool.submit(consume_updates, service.url, replica, stop_event)
        try:
            for batch_index in range(len(batches)):
                if batch_index == 70:
                    in_flight = pool.submit(post_batch, batch_index)
                    stop_event.wait(0.01)
                    service.kill()
                    in_flight.exception()
                    service.start()
                assert post_batch(batch_index) == {
                    "accepted": len(batches[batch_index]),
                    "seq": batch_index + 1,
                    "expired": 0,
                }
            wait_until(lambda: replica.seq == len(batches) or subscriber.done(), timeout_seconds=60)
            verify_result = run_streamer("verify", "--url", service.url)
        finally:
            stop_event.set()
    subscriber.result()
    assert verify_result.returncode == 0, verify_result.stdout + verify_result.stderr

    window = oracle.Window(60_000)
    for events in batches:
        window.apply(events)
    expected_rules = msgspec.to_builtins(
        list(mine(window.baskets.values(), min_support=0.001).rules())
    )
    assert len(expected_rules) > 1000
    assert get_measures(replica.get_counts()) == get_measures(get_rule_counts(expected_rules))
