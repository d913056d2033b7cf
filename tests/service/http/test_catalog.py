"""The catalog and the published related items, over HTTP and in an HTTP subscriber."""

import pytest

import streamer
from tests.support.catalog_oracle import make_upsert
from tests.support.commands import start_command
from tests.support.http_service import (
    BASKETS,
    FULL_TOKEN,
    READ_TOKEN,
    get_json,
    make_insert_events,
    stream_updates,
)
from tests.support.processes import ServiceProcess, wait_until

CATALOG_EVENTS = [
    make_upsert("tea", label="Earl Grey", category="Drinks"),
    make_upsert("Café", category="Drinks"),
    make_upsert("jam", label="Apricot\x1b jam"),
    make_upsert("ham", label="Ham"),
    make_upsert("pot", label="Tea pot"),
]


@pytest.fixture(scope="module")
def _shop(tmp_path_factory):
    """The threshold is 3, and the min_count setting is 2."""
    flags = "--min-support", "0.2", "--min-count", "2", "--publish-related", "3"
    tokens = {"STREAMER_TOKEN": FULL_TOKEN, "STREAMER_READ_TOKEN": READ_TOKEN}
    with ServiceProcess(tmp_path_factory.mktemp("shop") / "state", *flags, env=tokens) as service:
        service.http.headers["Authorization"] = f"Bearer {FULL_TOKEN}"
        yield service


@pytest.fixture
def shop(_shop):
    post_and_refresh(_shop, [*make_insert_events(BASKETS), *CATALOG_EVENTS])
    yield _shop
    _shop.post_events([{"op": "delete_item", "item": event["item"]} for event in CATALOG_EVENTS])


def post_and_refresh(service, events):
    seq = service.post_events(events)["seq"]
    wait_until(lambda: service.get_status()["related_seq"] == seq)
    return seq


def get_with_read_token(service, path):
    headers = {"Authorization": f"Bearer {READ_TOKEN}"}
    return service.http.get(path, headers=headers).raise_for_status().json()


def get_counts(response):
    return {entry["item"]: entry["count"] for entry in response["items"]}


def test_items_searches_codes_and_labels(shop):
    response = get_json(shop, "/v1/items", search="TEA")
    assert response["items"] == [
        {"item": "tea", "label": "Earl Grey", "category": "Drinks", "available": True, "count": 7},
        {"item": "pot", "label": "Tea pot", "category": None, "available": True, "count": 0},
    ]
    page = get_json(shop, "/v1/items", category="Drinks", offset=1, limit=5)
    assert (page["total"], get_counts(page)) == (2, {"Café": 3})
    assert shop.get_status()["catalog_items"] == 5


def test_responses_have_labels_of_their_items(shop):
    expected = {"tea": "Earl Grey", "jam": "Apricot\x1b jam"}
    rules = get_json(shop, "/v1/rules", search="earl", item="jam")
    assert rules["labels"] == expected
    assert get_json(shop, f"/v1/rules/{rules['rules'][0]['id']}")["labels"] == expected
    assert get_json(shop, "/v1/itemsets", item="jam")["labels"] == expected
    assert get_json(shop, "/v1/changes")["labels"] == expected
    response = get_json(shop, "/v1/recommend", item=["jam", "typo", "pot"], category="Drinks")
    assert [entry["item"] for entry in response["recommendations"]] == ["tea"]
    assert (response["labels"], response["unknown"]) == (expected | {"pot": "Tea pot"}, ["typo"])


def test_read_token_sees_related_items_but_no_other_count_below_threshold(shop):
    counts = get_counts(get_with_read_token(shop, "/v1/items"))
    assert (counts["tea"], counts["ham"], counts["pot"]) == (7, None, None)
    assert "scone" not in counts
    response = get_with_read_token(shop, "/v1/related?item=scone")
    assert [entry["rule"]["count"] for entry in response["recommendations"]] == [2, 2]
    assert response["unknown"] == []
    best_sellers = get_with_read_token(shop, "/v1/recommend?fallback=true&k=20")["recommendations"]
    assert not {"scone", "ham"} & {entry["item"] for entry in best_sellers}


def test_read_token_cannot_tell_rare_item_from_unknown_one(token_service):
    response = get_with_read_token(token_service, "/v1/recommend?item=ham&item=typo&item=tea")
    assert response["unknown"] == ["ham", "typo"]


def test_updates_sends_tables_only_when_included(shop):
    with (
        stream_updates(shop) as plain,
        stream_updates(shop, include="catalog,related", item="scone") as extended,
    ):
        (_, _, catalog), (_, _, related), (event, _, _) = (next(extended) for _ in range(3))
        assert (catalog["snapshot"], len(catalog["changed"]), event) == (True, 5, "snapshot")
        assert [record["item"] for record in related["changed"]] == ["scone"]
        assert next(plain)[0] == "snapshot"

        post_and_refresh(
            shop, [{"op": "delete", "id": "o-1"}, {"op": "delete_item", "item": "pot"}]
        )
        messages = {event: message for event, _, message in (next(extended) for _ in range(3))}
        assert messages["catalog"] == {"snapshot": False, "changed": [], "removed": ["pot"]}
        assert messages["related"] == {"snapshot": False, "changed": [], "removed": ["scone"]}
        shop.post_events([make_upsert("pot")])
        assert [next(plain)[0] for _ in range(2)] == ["update", "update"]
    error = shop.http.get("/v1/updates?include=groups").json()["error"]
    assert "expected one of catalog, related" in error


def test_subscription_ranks_as_service_and_follows_stock(shop):
    def assert_equal_rankings(subscription):
        for cart in (["scone"], ["jam", "milk"], ["egg"]):
            response = get_json(shop, "/v1/recommend", item=cart, k=3)
            expected = [entry["item"] for entry in response["recommendations"]]
            assert [entry.item for entry in subscription.recommend(cart, 3)] == expected

    with streamer.subscribe(shop.url, token=READ_TOKEN) as subscription:
        assert subscription.catalog["tea"].label == "Earl Grey"
        assert [entry.item for entry in subscription.related("scone")] == ["jam", "tea"]
        assert [entry.item for entry in subscription.related("scone", category="Drinks")] == ["tea"]
        assert [entry.item for entry in subscription.related("pot", 1, fallback=True)] == ["tea"]
        assert subscription.recommend(["scone"], fill=False) == []
        assert_equal_rankings(subscription)

        subscription.wait(shop.post_events([make_upsert("tea", available=False)])["seq"])
        assert [entry.item for entry in subscription.related("scone")] == ["jam"]
        assert_equal_rankings(subscription)
    with streamer.subscribe(shop.url, token=READ_TOKEN, catalog=False, related=False) as plain:
        assert (len(plain.catalog), plain.related("scone")) == (0, [])


def test_watch_prints_escaped_labels_with_codes(shop):
    with start_command("watch", "--url", shop.url, "--token", READ_TOKEN, "--item", "jam") as watch:
        lines = "".join(watch.stdout.readline() for _ in range(3))
    assert r"Apricot\x1b jam [jam] → Earl Grey [tea]" in lines
