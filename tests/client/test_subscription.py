import random
import shutil
import subprocess
import sys

import msgspec
import pytest

import streamer
from tests.support.processes import ServiceProcess, find_free_port, wait_until


def generate_events(seed, event_count=40):
    rng = random.Random(seed)
    baskets = [
        ["tea", "jam"],
        ["tea", "jam", "a\u2028b"],
        ["gin", "lime"],
        ["gin"],
        ["aspirin", "gin"],
    ]
    return [{"id": rng.randrange(60), "items": rng.choice(baskets)} for _ in range(event_count)]


def assert_same_rules(subscription, service):
    response = service.http.get("/v1/rules", params={"limit": 10_000}).json()["rules"]
    assert response
    assert set(subscription.rules()) == set(msgspec.convert(response, list[streamer.Rule]))


def test_subscription_after_crash_and_new_generation_matches_service(service):
    service.post_events(generate_events(0))
    deltas = []
    with streamer.subscribe(service.url, on_change=deltas.append) as subscription:
        assert_same_rules(subscription, service)
        assert subscription.wait(service.post_events(generate_events(1))["seq"], timeout=30)
        assert_same_rules(subscription, service)

        service.kill()
        assert service.url in wait_until(lambda: subscription.problem)
        assert [result.item for result in subscription.recommend(["lime"])] == ["gin"]
        service.start()
        assert subscription.wait(service.post_events(generate_events(2))["seq"], timeout=30)
        assert_same_rules(subscription, service)
        assert subscription.problem is None

        service.stop()
        shutil.rmtree(service.state)
        service.start()
        service.post_events([{"id": basket_id, "items": ["p", "q"]} for basket_id in (1, 2)])
        wait_until(lambda: subscription.baskets == 2)
        assert_same_rules(subscription, service)
    assert sum(len(delta.added) - len(delta.removed) for delta in deltas) == 2
    with pytest.raises(streamer.StreamerError, match="closed"):
        subscription.wait(99)


def test_recommend_without_numba_matches_service(tmp_path):
    flags = ("--min-count", "2", "--tolerance", "0", "--absent", "aspirin")
    with ServiceProcess(tmp_path / "state", *flags) as service:
        service.post_events(generate_events(0))
        with streamer.subscribe(service.url, on_change=lambda delta: 1 / 0) as subscription:
            assert subscription.wait(service.post_events(generate_events(1))["seq"], timeout=30)
            for cart in (["tea"], ["gin"], ["aspirin"], [" tea", "gin", "new"], ["gin", "aspirin"]):
                query = {"item": cart, "k": 3, "fill": False}
                response = service.http.get("/v1/recommend", params=query).json()
                expected = [
                    (entry["item"], entry["rule"]["id"]) for entry in response["recommendations"]
                ]
                actual = subscription.recommend(cart, 3)
                assert [(result.item, result.rule.id) for result in actual] == expected
            with pytest.raises(streamer.InvalidInput, match="not one string"):
                subscription.recommend("tea")
        program = (
            f"import streamer, sys; rules = streamer.subscribe({service.url!r}, items=['jam'])\n"
            "print(rules.recommend(['tea'])[0].item, rules.recommend(['lime']), "
            "'numba' in sys.modules)"
        )
        assert subprocess.check_output([sys.executable, "-c", program]) == b"jam [] False\n"


def test_subscribe_to_unreachable_service_raises():
    with pytest.raises(streamer.StreamerError, match="cannot reach"):
        streamer.subscribe(f"127.0.0.1:{find_free_port()}", timeout=1)


@pytest.mark.parametrize(
    ("keywords", "expected_text"),
    [
        ({"url": "localhost:1", "kafka": "localhost:2"}, "not both"),
        ({"url": "ftp://localhost"}, "url cannot be"),
        ({"url": "http://me:secret@localhost"}, "no password"),
        ({"tokn": "secret"}, "did you mean token"),
    ],
)
def test_subscribe_with_invalid_setting_raises_without_secret(keywords, expected_text):
    with pytest.raises(streamer.InvalidSetting, match=expected_text) as error_info:
        streamer.subscribe(**keywords)
    assert "secret" not in str(error_info.value)
