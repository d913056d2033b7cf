"""The service and a subscriber on three brokers, while partition leaders fail."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import streamer
from tests.support.broker import Broker, find_free_ports
from tests.support.processes import ServiceProcess, wait_until
from tests.support.topics import Topics, get_expected_rules

CLUSTER_ID = "c3RyZWFtZXItdGVzdC0wMQ"


@pytest.fixture
def brokers(security_config, tmp_path):
    """By node id. Each is also a controller, so the quorum survives one failure."""
    ports = dict(enumerate(find_free_ports(6)[::2], 1))
    voters = ",".join(f"{node}@127.0.0.1:{port + 1}" for node, port in ports.items())
    properties = [
        f"controller.quorum.voters={voters}",
        "num.partitions=3",
        "default.replication.factor=3",
        "min.insync.replicas=2",
        "offsets.topic.replication.factor=3",
        "transaction.state.log.replication.factor=3",
        "transaction.state.log.min.isr=2",
    ]
    brokers = {
        node: Broker(tmp_path / f"node-{node}", port, [f"node.id={node}", *properties], CLUSTER_ID)
        for node, port in ports.items()
    }
    with ExitStack() as stack:
        with ThreadPoolExecutor(len(brokers)) as pool:  # None starts without a quorum.
            list(pool.map(stack.enter_context, brokers.values()))
        yield brokers


def describe_partitions(topics, suffix):
    with topics.open_admin() as admin:
        return admin.describe_topics([f"{topics.name}.{suffix}"])[0]["partitions"]


def test_service_leaders_killed_applies_and_publishes_exactly_once(brokers, tmp_path):
    topics = Topics(",".join(broker.address for broker in brokers.values()))
    generator, events = random.Random(3), []

    def send_events():
        """Edits depend on their order, and an `add` that is applied again undoes a `remove`."""
        batch = [
            {
                "op": generator.choice(["add", "add", "remove"]),
                "id": f"o-{generator.randrange(60)}",
                "items": generator.sample("abcd", 2),
            }
            for _ in range(200)
        ]
        topics.send_records(batch, [event["id"].encode() for event in batch])
        events.extend(batch)

    flags = (*topics.flags, "--min-count", "2", "--tolerance", "0")
    with ServiceProcess(tmp_path / "state", *flags) as service:
        topics.wait_until_caught_up(service)
        with streamer.subscribe(kafka=topics.address, name=topics.name) as subscription:
            for suffix in ("updates", "progress"):
                [partition] = describe_partitions(topics, suffix)
                leader = brokers[partition["leader_id"]]
                send_events()
                leader.kill()
                send_events()
                assert topics.read_published_rules(service) == get_expected_rules(events)
                assert subscription.wait(service.get_status()["seq"], 60)
                if suffix == "updates":
                    leader.start()
                    wait_until(
                        lambda: all(
                            len(partition["isr_nodes"]) == len(brokers)
                            for suffix in ("events", "updates", "progress", "rules")
                            for partition in describe_partitions(topics, suffix)
                        ),
                        60,
                    )
            assert len(subscription.rules()) == len(get_expected_rules(events))
        assert "Traceback" not in service.read_log()
