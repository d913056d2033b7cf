"""A browser's own EventSource, with no reconnection code in the page."""

import pytest

from streamer.service.http.server import HttpServer
from streamer.service.service import Service
from streamer.service.storage.state_store import StateStore
from streamer.settings.http_settings import HttpSettings
from streamer.settings.service_settings import ServiceSettings, build_miner_settings
from tests.support.http_service import make_pair_events, stream_updates
from tests.support.processes import ServiceProcess

SUBSCRIBE_SCRIPT = """() => {
    window.received = [];
    window.source = new EventSource("/v1/updates");
    for (const type of ["snapshot", "update"])
        source.addEventListener(type, event => received.push([type, JSON.parse(event.data).seq]));
}"""


def open_event_source(page, url):
    page.goto(f"{url}/healthz")
    page.evaluate(SUBSCRIBE_SCRIPT)


def wait_for_responses(page, response_count):
    for _ in range(response_count):
        page.wait_for_event("response", lambda response: response.url.endswith("/v1/updates"))


def wait_for_events(page, event_count):
    page.wait_for_function("count => received.length >= count", arg=event_count)
    return page.evaluate("received")


@pytest.fixture
def page(browser):
    """Playwright's polling evaluates strings, which the service's content policy forbids."""
    with browser.new_context(bypass_csp=True) as context:
        yield context.new_page()


def test_event_source_restart_with_slow_start_reconnects_and_resumes(page, tmp_path):
    with ServiceProcess(tmp_path / "state") as process:
        open_event_source(page, process.url)
        wait_for_events(page, 1)
        process.post_events(make_pair_events("first"))
        wait_for_events(page, 2)
        assert process.stop() == 0

        # Simulate a startup that lasts until the browser has retried twice.
        with StateStore(process.state) as store:
            service = Service(store, ServiceSettings(), build_miner_settings({}), {})
            server = HttpServer(service, HttpSettings(listen=f"127.0.0.1:{process.port}"))
            server.start()
            try:
                wait_for_responses(page, 2)
            finally:
                server.stop()

        process.start()
        process.post_events(make_pair_events("second"))
        assert wait_for_events(page, 3) == [["snapshot", 0], ["update", 1], ["update", 2]]


def test_event_source_at_max_subscribers_connects_when_one_leaves(page, tmp_path):
    with ServiceProcess(tmp_path / "state", "--max-subscribers", "1") as process:
        with stream_updates(process) as events:
            next(events)
            open_event_source(page, process.url)
            wait_for_responses(page, 2)
            assert page.evaluate("received") == []
        assert wait_for_events(page, 1) == [["snapshot", 0]]
