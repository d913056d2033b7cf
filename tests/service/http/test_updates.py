import asyncio
import hashlib
import random
import re
from contextlib import ExitStack, suppress
from http.client import IncompleteRead

import pytest

from tests.support.http_service import (
    apply_message,
    get_address,
    get_json,
    get_rule_sides,
    make_insert_events,
    make_pair_events,
    open_socket,
    parse_events,
    read_response,
    stream_updates,
)
from tests.support.processes import ServiceProcess, wait_until

SUBSCRIBE_REQUEST = b"GET /v1/updates HTTP/1.1\r\nHost: localhost\r\n\r\n"


def get_current_rules(service, **query):
    return {
        rule["id"]: rule for rule in get_json(service, "/v1/rules", limit=10_000, **query)["rules"]
    }


def generate_batches(seed):
    """Yield batches that each change the window."""
    rng, items = random.Random(seed), [f"{seed}-{letter}" for letter in "abcdef"]
    for step in range(10**6):
        yield make_insert_events(
            {f"{seed}-{rng.randrange(8)}": [*rng.sample(items, 3), f"{seed}-{step}"]}
        )


def get_subscriber_count(service):
    return float(re.search(r"\nstreamer_subscribers (\S+)", service.http.get("/metrics").text)[1])


@pytest.mark.parametrize("item", [[], ["one-a"], ["two-a", "two-b"]], ids=["all", "one", "two"])
def test_updates_applied_in_order_equal_current_rules(service, item, request):
    batches, rules, removed_count = generate_batches(request.node.callspec.id), {}, 0
    for _ in range(8):
        service.post_events(next(batches))
    with stream_updates(service, item=item) as events:
        event, event_id, snapshot = next(events)
        assert (event, event_id) == (
            "snapshot",
            f"{snapshot['generation']}:{service.get_status()['seq']}",
        )
        assert apply_message(rules, snapshot) == get_current_rules(service, item=item)
        for seq in range(snapshot["seq"] + 1, snapshot["seq"] + 31):
            assert service.post_events(next(batches))["seq"] == seq
            event, event_id, update = next(events)
            assert (event, event_id) == ("update", f"{snapshot['generation']}:{seq}")
            assert apply_message(rules, update) == get_current_rules(service, item=item)
            removed_count += len(update["removed"])
    assert removed_count


@pytest.mark.parametrize("item", [[], ["filtered-a"]], ids=["unfiltered", "filtered"])
def test_updates_resume_sends_only_missed_updates(service, item, request):
    name = request.node.callspec.id
    service.post_events(make_pair_events(name))
    with stream_updates(service, item=item) as events:
        _, last_event_id, snapshot = next(events)
    rules = apply_message({}, snapshot)
    missed_seqs = [
        service.post_events([{"op": "delete", "id": f"{name}-0"}])["seq"],
        service.post_events(
            make_insert_events(
                {f"{name}-x": [f"{name}-a", "new"], f"{name}-y": [f"{name}-a", "new"]}
            )
        )["seq"],
    ]
    with stream_updates(service, last_event_id, item=item) as events:
        for seq in missed_seqs:
            event, _, update = next(events)
            assert (event, update["seq"]) == ("update", seq)
            apply_message(rules, update)
        assert rules == get_current_rules(service, item=item)
        service.post_events([{"op": "delete", "id": f"{name}-{index}"} for index in "xy"])
        assert apply_message(rules, next(events)[2]) == get_current_rules(service, item=item)


@pytest.mark.parametrize(
    "last_event_id", ["other:1", "{}:999999", "{}:-1", "{}:" + "9" * 5000, "{}", ":"]
)
def test_updates_invalid_last_event_id_sends_snapshot(static_service, last_event_id):
    with stream_updates(
        static_service, last_event_id.format(static_service.get_status()["generation"])
    ) as events:
        event, _, snapshot = next(events)
    assert (event, apply_message({}, snapshot)) == ("snapshot", get_current_rules(static_service))


def test_updates_item_with_line_breaks_cannot_inject_event(service):
    name = "x\n\nevent: snapshot\r\ndata: {}"
    with stream_updates(service, item=name) as events:
        next(events)
        service.post_events(
            make_insert_events({"forged-1": [name, "forged"], "forged-2": [name, "forged"]})
        )
        assert ({name}, {"forged"}) in map(get_rule_sides, next(events)[2]["added"])


def test_updates_max_subscribers_returns_429_and_shutdown_ends_streams(tmp_path):
    flags = "--max-subscribers", "2"
    with ServiceProcess(tmp_path / "state", *flags) as service, ExitStack() as stack:
        open_stream = stack.enter_context(stream_updates(service))
        with stream_updates(service):
            response = service.http.get("/v1/updates")
            assert (response.status_code, response.headers["Retry-After"]) == (429, "1")
        wait_until(lambda: get_subscriber_count(service) == 1)
        service.post_events(make_pair_events("last"))
        assert service.stop() == 0
        assert [event for event, _, _ in open_stream] == ["snapshot", "update"]
        assert "Traceback" not in service.read_log()


class DigestSubscriber(asyncio.Protocol):
    """Hashes the received events, because 499 complete copies would be large."""

    def __init__(self, should_record):
        self.recorded = bytearray() if should_record else None
        self.digest, self.event_count, self.partial_event = hashlib.sha1(), 0, b""

    def connection_made(self, transport):
        self.transport = transport
        transport.write(SUBSCRIBE_REQUEST)

    def data_received(self, data):
        *blocks, self.partial_event = (self.partial_event + data).split(b"\n\n")
        for block in blocks:
            # Skip the chunked-encoding framing, which differs between subscribers.
            if event := block.partition(b"event: ")[2]:
                self.digest.update(event)
                self.event_count += 1
                if self.recorded is not None:
                    self.recorded += b"event: " + event + b"\n\n"


def test_updates_500_subscribers_receive_all_and_stalled_one_resumes(tmp_path):
    flags = "--min-count", "2", "--tolerance", "0", "--client-timeout", "3s"
    with (
        ServiceProcess(tmp_path / "state", *flags) as service,
        open_socket(service, 2048) as stalled_socket,
    ):
        stalled_socket.sendall(SUBSCRIBE_REQUEST)
        wait_until(lambda: get_subscriber_count(service) == 1)
        asyncio.run(check_concurrent_subscribers(service, stalled_socket))
        assert "Traceback" not in service.read_log()


async def check_concurrent_subscribers(service, stalled_socket):
    def wait_in_thread(condition):
        return asyncio.to_thread(wait_until, condition)

    async def post_events(events):
        return (await asyncio.to_thread(service.post_events, events))["seq"]

    subscribers = [DigestSubscriber(should_record=index == 0) for index in range(499)]
    for subscriber in subscribers:
        await asyncio.get_running_loop().create_connection(
            lambda protocol=subscriber: protocol, *get_address(service)
        )
    await wait_in_thread(lambda: all(subscriber.event_count for subscriber in subscribers))
    assert get_subscriber_count(service) == 500

    # Each update changes about 180 rules, which fills the stalled subscriber's buffers.
    await post_events(make_insert_events({f"big-{index}": list("abcde") for index in range(2)}))
    for index in range(30):
        await post_events(make_pair_events(f"early-{index}"))
    await wait_in_thread(lambda: get_subscriber_count(service) == 499)
    for index in range(3):
        last_seq = await post_events(make_pair_events(f"late-{index}"))

    first = subscribers[0]
    await wait_in_thread(
        lambda: all(subscriber.event_count > last_seq for subscriber in subscribers)
    )
    assert len({subscriber.digest.digest() for subscriber in subscribers}) == 1
    rules = {}
    for seq, (_, _, message) in enumerate(parse_events(first.recorded.decode().split("\n"))):
        assert message["seq"] == seq
        apply_message(rules, message)
    assert rules == get_current_rules(service)

    received, response = b"", read_response(stalled_socket)
    with suppress(IncompleteRead, ConnectionResetError):
        while chunk := response.read1():
            received += chunk
    events = list(parse_events(received.decode().split("\n")[:-1]))
    rules = {}
    for _, _, message in events:
        apply_message(rules, message)
    _, last_event_id, message = events[-1]
    assert message["seq"] < last_seq
    with stream_updates(service, last_event_id) as resumed:
        for seq in range(message["seq"] + 1, last_seq + 1):
            event, _, update = next(resumed)
            assert (event, update["seq"]) == ("update", seq)
            apply_message(rules, update)
    assert rules == get_current_rules(service)
    for subscriber in subscribers:
        subscriber.transport.close()


def test_updates_subscriber_behind_resume_buffer_receives_snapshot(tmp_path):
    flags = "--min-count", "2", "--tolerance", "0", "--resume-buffer", "1"
    with (
        ServiceProcess(tmp_path / "state", *flags) as service,
        open_socket(service, 2048) as slow_socket,
    ):
        slow_socket.sendall(SUBSCRIBE_REQUEST)
        wait_until(lambda: get_subscriber_count(service) == 1)
        service.post_events(
            make_insert_events({f"big-{index}": list("abcdefg") for index in range(2)})
        )
        last_seq = [service.post_events(make_pair_events(index))["seq"] for index in range(10)][-1]
        rules, event_types, seq = {}, [], -1
        for event, _, message in parse_events(
            line.decode()[:-1] for line in read_response(slow_socket)
        ):
            if event == "update":
                assert message["seq"] == seq + 1
            else:
                assert message["seq"] > seq
            apply_message(rules, message)
            event_types.append(event)
            if (seq := message["seq"]) == last_seq:
                break
        assert event_types.count("snapshot") > 1
        assert rules == get_current_rules(service)

        # A stalled subscriber must neither delay shutdown nor cause an error.
        for index in range(5):
            service.post_events(make_pair_events(f"unread-{index}"))
        assert service.stop() == 0
        assert " error " not in service.read_log()
