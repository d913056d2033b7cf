import json

import streamer
from tests.support.commands import BASKETS, start_command
from tests.support.processes import run_streamer, wait_until


def test_clients_over_kafka_receive_rules_of_fed_baskets(topics, start_service):
    service = start_service()
    cluster_settings = {"kafka": topics.address, "name": topics.name}
    with streamer.subscribe(**cluster_settings, items=["tea"], timeout=30) as subscription:
        assert "Sent 5 events" in run_streamer("feed", "-", *topics.flags, input=BASKETS).stdout
        wait_until(lambda: subscription.baskets == 5)
        assert sorted(map(str, subscription.rules())) == ["jam → tea", "tea → jam"]
    with start_command("watch", *topics.flags, "--item", "gin", "--format", "jsonl") as watch:
        snapshot = json.loads(watch.stdout.readline())
    assert sorted(rule["antecedent"] for rule in snapshot["rules"]) == [["gin"], ["lime"]]
    status = run_streamer("status", "--url", service.url).stdout
    assert f"connected, topic: {topics.events_topic}" in status
