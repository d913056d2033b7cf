from random import Random

import pytest

import streamer
from tests.support import oracle
from tests.support.commands import start_command
from tests.support.file_fixtures import invoke_cli
from tests.support.group_oracle import GROUPS, WindowWithGroups, add_random_tags, get_rule_counts
from tests.support.http_service import (
    FULL_TOKEN,
    READ_TOKEN,
    apply_message,
    get_json,
    stream_updates,
)
from tests.support.processes import ServiceProcess

READ_HEADERS = {"Authorization": f"Bearer {READ_TOKEN}"}


def make_events(store, items, count):
    return [{"id": f"{store}{items}{n}", "items": items, "store": store} for n in range(count)]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """Each test that writes must use its own groups and items."""
    flags = "--group-by=store", "--owner-field=customer", "--min-count=2", "--min-support=0.05"
    tokens = {"STREAMER_TOKEN": FULL_TOKEN, "STREAMER_READ_TOKEN": READ_TOKEN}
    with ServiceProcess(tmp_path_factory.mktemp("groups") / "state", *flags, env=tokens) as process:
        process.http.headers["Authorization"] = f"Bearer {FULL_TOKEN}"
        process.post_events(
            make_events("city", ["tea", "jam"], 40)
            + make_events("port", ["tea", "milk"], 60)
            + make_events("kiosk", ["tea", "egg"], 2)
            + make_events("single", ["tea", "ham"], 1)
            + make_events(None, ["gin"], 3)
        )
        yield process


def test_queries_with_group_describe_its_baskets_alone(service):
    rules = get_json(service, "/v1/rules", group="kiosk")
    assert (rules["baskets"], rules["min_count"], rules["total"]) == (2, 2, 2)
    assert get_json(service, "/v1/itemsets", group="kiosk")["total"] == 3
    assert get_json(service, "/v1/count", group="city", item="tea")["count"] == 40
    assert [e["item"] for e in get_json(service, "/v1/items", group="city")["items"]] == [
        "jam",
        "tea",
    ]
    explanation = get_json(service, f"/v1/rules/{rules['rules'][0]['id']}", group="kiosk")
    assert len(explanation["supporting"]) == 2
    assert get_json(service, "/v1/preview", group="kiosk")["thresholds"][0]["rules"] == 2
    assert get_json(service, "/v1/rules", group="unknown")["baskets"] == 0
    related = get_json(service, "/v1/related", group="city", item="tea", k=2, fallback=True)
    entries = [(entry["item"], entry["overall"]) for entry in related["recommendations"]]
    assert entries == [("jam", False), ("milk", True)]


def test_read_token_sees_no_small_group_or_hidden_overall_count(service):
    def get_response(path, **query):
        return service.http.get(path, params=query, headers=READ_HEADERS)

    groups = get_json(service, "/v1/groups", search="I")["groups"]
    assert [tuple(group.values()) for group in groups] == [
        ("city", 40),
        ("kiosk", 2),
        ("single", 1),
    ]
    assert get_response("/v1/groups", search="i").json()["groups"] == groups[:2]
    assert get_response("/v1/count", group="single", item="ham").status_code == 403
    assert get_response("/v1/compare", group="city").status_code == 403
    hidden, unknown = (get_response("/v1/rules", group=name).json() for name in ("single", "x"))
    assert hidden == unknown
    assert (hidden["baskets"], hidden["advice"]) == (0, "The group has no baskets.")
    related = get_response("/v1/related", group="single", item="tea", fallback=True).json()
    items = {entry["item"] for entry in related["recommendations"]}
    assert items >= {"jam", "milk"}
    assert items.isdisjoint({"egg", "ham"})


def test_compare_counts_group_and_rest(service):
    comparison = get_json(service, "/v1/compare", group="city")
    [rule] = [rule for rule in comparison["rules"] if rule["consequent"] == ["jam"]]
    counts = [(rule[side]["count"], rule[side]["antecedent_count"]) for side in "ab"]
    assert counts == [(40, 40), (0, 63)]
    against = get_json(service, "/v1/compare", group="city", against="port", limit=1)
    assert (against["total"], against["rules"][0]["b"]["baskets"]) == (2, 60)
    assert service.http.get("/v1/compare").status_code == 400


def test_group_without_group_by_is_rejected(static_service):
    for path in "rules?group=a", "groups", "compare?group=a", "updates?group=a":
        response = static_service.http.get(f"/v1/{path}")
        assert (response.status_code, "requires group_by" in response.text) == (400, True)


def test_group_stream_has_every_seq_and_only_its_own_changes(service):
    with stream_updates(service, group="stream") as events:
        name, _, message = next(events)
        rules, seq = apply_message({}, message), message["seq"]
        for batch, expected_counts in [
            (make_events("stream", ["a", "b"], 2), (2, 0, 0)),
            (make_events("other", ["a", "b"], 2), (0, 0, 0)),
            (make_events("stream", ["c"], 1), (0, 2, 0)),
            (make_events("stream", ["a"], 3), (0, 1, 1)),
        ]:
            service.post_events(batch)
            name, _, message = next(events)
            assert (name, message["seq"]) == ("update", seq := seq + 1)
            assert (
                tuple(len(message[k]) for k in ("added", "changed", "removed")) == expected_counts
            )
            apply_message(rules, message)
    assert list(rules.values()) == get_json(service, "/v1/rules", group="stream")["rules"]


def test_subscribers_end_with_their_groups_rules_across_restart(service):
    random, expected = Random(1), WindowWithGroups()
    subscriptions = {g: streamer.subscribe(service.url, group=g, token=READ_TOKEN) for g in GROUPS}
    for round_number in range(6):
        if round_number == 3:
            service.kill()
            service.start()
        for _ in range(15):
            events = [
                add_random_tags(
                    random, {"id": random.randrange(40), "items": random.sample("pqrst", 3)}
                )
                for _ in range(4)
            ]
            expected.apply(events)
            seq = service.post_events(events)["seq"]
        for group, subscription in subscriptions.items():
            assert subscription.wait(seq, 30)
            baskets = expected.get_groups().get(str(group), {})
            assert get_rule_counts(subscription.rules()) == oracle.mine_rules(baskets, 2)
    for subscription in subscriptions.values():
        subscription.close()


def test_feed_maps_column_to_service_field_and_watch_selects_group(service, tmp_path):
    path, target = tmp_path / "orders.csv", ("--url", service.url, "--token", FULL_TOKEN)
    path.write_text("order,sku,branch\n" + "".join(f"f{n},{s},fed\n" for n in "12" for s in "xy"))
    arguments = "feed", path, *target, "--basket=order", "--item=sku"
    assert "store" in invoke_cli(*arguments, exit_code=1).output
    invoke_cli(*arguments, "--group-by=branch", "--owner-field=none")
    with start_command("watch", *target, "--group=fed") as process:
        assert "2 baskets" in process.stdout.readline()
        assert "→" in process.stdout.readline()
