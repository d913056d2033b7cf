"""The cost of `group_by` in `streamer run`, relative to the same events without it."""

import socket
from contextlib import ExitStack
from functools import partial
from itertools import batched
from pathlib import Path
from selectors import EVENT_READ, DefaultSelector
from threading import Event, Thread

import msgspec
import numpy as np

from scripts.benchmarks import data
from scripts.benchmarks.report import (
    format_ratio,
    format_seconds,
    print_row,
    print_table_header,
    require_equal_results,
    time_call,
)
from scripts.benchmarks.serving import WINDOW, run_service
from streamer import mine

_EVENT_COUNT = 2 * WINDOW
_CASES = [(0, 0), (500, 0), (500, 500), (10_000, 0)]  # Groups, and groups with a subscriber.


def report_groups():
    print_table_header(
        f"{_EVENT_COUNT:,} events over HTTP, 1,000 a request, window {WINDOW:,} at 0.1%",
        *("Groups", "With a subscriber", "Time", "Relative", "Peak memory", "Relative"),
        *("Reading a changed group", "An unchanged one"),
    )
    events, baseline = data.make_events(data.generate_shop(240_000), 0, _EVENT_COUNT), None
    for group_count, subscriber_count in _CASES:
        stores = np.random.default_rng(0).integers(group_count or 500, size=len(events))
        for event, store in zip(events, stores.tolist(), strict=True):
            event["store"] = str(store)
        bodies = list(map(msgspec.json.encode, batched(events, 1000, strict=True)))
        with run_service(*["--group-by", "store"] * bool(group_count)) as service:
            with ExitStack() as stack:
                _open_subscriptions(service, subscriber_count, stack)
                seconds, _ = time_call(partial(_post_bodies, service, bodies))
            read_times = _read_groups(service, group_count, events) if group_count else ("", "")
            peak_bytes = _get_peak_resident_bytes(service.process.pid)
        baseline = baseline or (seconds, peak_bytes)
        print_row(
            group_count,
            subscriber_count,
            format_seconds(seconds),
            format_ratio(seconds / baseline[0]),
            f"{peak_bytes / 1e6:,.0f} MB",
            format_ratio(peak_bytes / baseline[1]),
            *read_times,
        )


def _post_bodies(service, bodies):
    for body in bodies:
        service.http.post("/v1/events", content=body).raise_for_status()


def _open_subscriptions(service, count, stack):
    """Subscribe to `count` groups, and discard their messages until `stack` closes."""
    selector, stop_event = stack.enter_context(DefaultSelector()), Event()
    for group in range(count):
        connection = stack.enter_context(socket.create_connection(("127.0.0.1", service.port)))
        connection.sendall(b"GET /v1/updates?group=%d HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n" % group)
        if b" 200 " not in connection.recv(2**16):
            raise SystemExit(f"the subscription to group {group} was rejected")
        selector.register(connection, EVENT_READ)

    def discard_messages():
        while not stop_event.is_set():
            for key, _ in selector.select(0.1):
                key.fileobj.recv(2**20)

    thread = Thread(target=discard_messages)
    thread.start()
    stack.callback(thread.join)
    stack.callback(stop_event.set)


def _read_groups(service, group_count, events):
    """Read 500 groups, and validate some. Return the median times of a first and second read."""
    listed_count = service.http.get("/v1/groups").json()["total"]
    live_events = events[-WINDOW:]
    require_equal_results(listed_count == len({e["store"] for e in live_events}), "/v1/groups")
    first_times, second_times = [], []
    for group in map(str, range(0, group_count, group_count // 500)):
        read_rules = partial(service.http.get, "/v1/rules", params={"group": group})
        seconds, response = time_call(read_rules)
        first_times.append(seconds)
        if int(group) % (group_count // 20) == 0:
            second_times.append(time_call(read_rules)[0])
            baskets = [event["items"] for event in live_events if event["store"] == group]
            expected = mine(baskets, min_support=0.001, min_count=5).rules()
            require_equal_results(response.json()["total"] == len(expected), f"group {group}")
    return [format_seconds(np.median(times)) for times in (first_times, second_times)]


def _get_peak_resident_bytes(process_id):
    status = Path(f"/proc/{process_id}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])
