"""The topics NAME.related and NAME.catalog, read with a plain consumer and with `subscribe`."""

from random import Random

import pytest

import streamer
from tests.support import oracle
from tests.support.catalog_oracle import apply_catalog_events, generate_catalog_event, make_upsert
from tests.support.processes import run_streamer, wait_until
from tests.support.recommendation_oracle import find_related
from tests.support.topics import decode_value, make_baskets

ITEMS = list("abcdefgh")


def wait_until_published(topics, service):
    def is_published():
        status = service.get_status()
        is_refreshed = status["related_seq"] in (None, status["seq"])
        return is_refreshed and service.get_status()["kafka"]["unpublished_items"] == 0

    topics.wait_until_caught_up(service)
    wait_until(is_published)
    return topics.wait_until_caught_up(service)


def read_changes(topics, suffix):
    records = topics.read_records(suffix)
    return [
        (record.key.decode(), record.value and decode_value(record.value)) for record in records
    ]


def read_table(topics, suffix):
    return {item: value for item, value in dict(read_changes(topics, suffix)).items() if value}


def get_list_items(table):
    return {item: [rule["consequent"][0] for rule in table[item]["related"]] for item in table}


@pytest.mark.parametrize("output_format", ["json", "msgpack"])
def test_topics_and_subscriber_match_oracle_across_crashes(topics, start_service, output_format):
    random, window, catalog = Random(output_format), oracle.Window(20), {}
    flags = "--publish-related", 3, "--window", 20, "--output-format", output_format
    service = start_service(*flags)
    wait_until_published(topics, service)
    with streamer.subscribe(kafka=topics.address, name=topics.name) as subscription:
        for step in range(3):
            events = [
                {"id": f"o-{random.randrange(40)}", "items": random.sample(ITEMS[step:], 3)}
                for _ in range(20)
            ]
            events += [{"op": "delete", "id": f"o-{random.randrange(40)}"} for _ in range(5)]
            events += [generate_catalog_event(random, ITEMS) for _ in range(8)]
            topics.send_records(events)
            window.apply(apply_catalog_events(catalog, events))
            if step == 1:
                service.kill()
                service.start()
            status = wait_until_published(topics, service)

            available = [item for item in ITEMS if catalog.get(item, {}).get("available", True)]
            baskets = list(window.baskets.values())
            lists = {item: find_related(baskets, item, 2, None, available)[:3] for item in ITEMS}
            expected = {item: [entry[0] for entry in lists[item]] for item in ITEMS if lists[item]}
            table = read_table(topics, "related")
            assert get_list_items(table) == expected
            for item, value in table.items():
                assert list(value) == ["item", "generation", "seq", "related"]
                assert (value["item"], value["generation"]) == (item, status["generation"])
                assert [rule["count"] for rule in value["related"]] == [
                    counts[0] for _, counts in lists[item]
                ]
            assert {
                item: {name: value[name] for name in ("item", "label", "category", "available")}
                for item, value in read_table(topics, "catalog").items()
            } == catalog
            wait_until(
                lambda expected=expected: (
                    set(subscription.catalog) == catalog.keys()
                    and all(
                        [entry.item for entry in subscription.related(item)]
                        == expected.get(item, [])
                        for item in ITEMS
                    )
                )
            )


def test_related_topic_receives_only_changes_across_restarts(topics, start_service):
    service = start_service("--publish-related", 5)
    topics.send_records([[*make_baskets(0, 2), *make_baskets(2, 4, "cd"), make_upsert("a")]])
    wait_until_published(topics, service)
    assert sorted(item for item, _ in read_changes(topics, "related")) == list("abcd")

    topics.send_records([make_baskets(4, 6, "x")])
    wait_until_published(topics, service)
    service.kill()
    service.start()
    wait_until_published(topics, service)
    topics.send_records([{"op": "delete", "id": "o-0"}])
    generation = wait_until_published(topics, service)["generation"]
    assert sorted(read_changes(topics, "related")[4:]) == [("a", None), ("b", None)]
    assert len(read_changes(topics, "catalog")) == 1

    topics.delete_topic("related")
    wait_until(lambda: f"{topics.name}.related" in list_topics(topics))
    wait_until(lambda: get_list_items(read_table(topics, "related")) == {"c": ["d"], "d": ["c"]})

    service.stop()
    assert run_streamer("reset", "--state", service.state).returncode == 0
    service.start(*topics.flags, "--min-count", 2)  # Without publish_related.
    wait_until_published(topics, service)
    assert read_table(topics, "related") == {}
    assert read_table(topics, "catalog")["a"]["generation"] != generation


def list_topics(topics):
    with topics.open_admin() as admin:
        return admin.list_topics()


def test_unused_tables_create_no_topic_and_leave_foreign_topic_intact(topics, start_service):
    topics.create_topic("catalog", config={"cleanup.policy": "compact"})
    with topics.open_producer() as producer:
        producer.send(f"{topics.name}.catalog", b'{"item": "a", "available": false}', b"a").get()
    service = start_service()
    topics.send_records([[*make_baskets(0, 2, "ab"), *make_baskets(2, 3, "c")]])
    wait_until_published(topics, service)
    with streamer.subscribe(kafka=topics.address, name=topics.name) as subscription:
        assert [entry.item for entry in subscription.recommend(["b"])] == ["a"]
    assert len(read_changes(topics, "catalog")) == 1
    assert f"{topics.name}.related" not in list_topics(topics)
