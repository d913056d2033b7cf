"""The topic NAME.groups, read with `subscribe`."""

from contextlib import ExitStack
from random import Random

import streamer
from tests.support import oracle
from tests.support.catalog_oracle import make_upsert
from tests.support.group_oracle import GROUPS, WindowWithGroups, add_random_tags, get_rule_counts


def test_group_subscribers_match_oracle_across_crash_and_deletion(topics, start_service):
    def check_subscription(subscription, group, seq):
        assert subscription.wait(seq, 60)
        baskets = expected.get_groups().get(group and str(group), {}) if group else expected.baskets
        assert subscription.baskets == len(baskets)
        assert get_rule_counts(subscription.rules()) == oracle.mine_rules(baskets, 2)

    def subscribe(group):
        return streamer.subscribe(kafka=topics.address, name=topics.name, group=group)

    def generate_event():
        event = {"id": random.randrange(30), "items": random.sample("pqrstu", 4)}
        return add_random_tags(random, event)

    random, expected = Random(1), WindowWithGroups()
    flags = "--group-by=store", "--owner-field=customer", "--max-record-bytes=4096"
    service = start_service(*flags)
    with ExitStack() as stack:
        subscriptions = {g: stack.enter_context(subscribe(g)) for g in [*GROUPS[1:], None]}
        for step in range(4):
            events = [generate_event() for _ in range(40)] if step < 2 else []
            if step == 2:  # Touches no subscribed group.
                events = [
                    {"id": "x", "items": ["p"], "store": "other"},
                    make_upsert("p", label="P"),
                ]
            if step == 3:
                events = [{"op": "delete", "id": key} for key in expected.get_groups()["330"]]
            if step in (1, 3):
                service.kill()
            topics.send_records(events)
            expected.apply(events)
            if step in (1, 3):
                service.start()
            topics.wait_until_caught_up(service)
            seq = service.get_status()["seq"]
            for group, subscription in subscriptions.items():
                check_subscription(subscription, group, seq)
        assert subscriptions[330].catalog["p"].label == "P"
    for group in GROUPS:
        with subscribe(group) as subscription:
            check_subscription(subscription, group, seq)
    values = {record.key: record.value for record in topics.read_records("groups")}
    assert b" 2 330" in values
    assert not any(value for key, value in values.items() if key.endswith(b"330"))
