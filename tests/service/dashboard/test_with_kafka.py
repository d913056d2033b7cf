import pytest
from playwright.sync_api import expect

from tests.support.prefix_proxy import PrefixProxy
from tests.support.topics import make_baskets


@pytest.fixture
def proxy(topics, start_service):
    topics.create_topic()
    topics.send_records(make_baskets(0, 3))
    with PrefixProxy(start_service("--max-rejects", "5")) as proxy:
        yield proxy


# One run covers both widths, because restarting the broker is slow.
@pytest.mark.parametrize("browser_context", ["desktop"], indirect=True)
def test_dashboard_shows_kafka_lag_pause_and_outage(page, broker, topics, proxy):
    page.goto(proxy.url)
    expect(page.locator("#window")).to_have_text("3", timeout=60_000)
    expect(page.locator("#lag")).to_have_text("0")
    expect(page.locator("#lag-note")).to_have_text("records behind Kafka")
    expect(page.locator("#notices")).to_be_hidden()

    topics.send_records([b"not JSON"] * 7)
    expect(page.locator("#notices")).to_contain_text("Kafka input is paused: 5 records in a row")
    expect(page.locator("#lag")).to_have_text("7")
    page.set_viewport_size({"width": 360, "height": 740})
    expect(page.locator("#lag")).to_be_in_viewport(ratio=1)

    broker.kill()
    try:
        expect(page.locator("#notices")).to_contain_text("Kafka is failing:", timeout=60_000)
    finally:
        broker.start()  # Later tests share this broker.
