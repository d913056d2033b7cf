from contextlib import ExitStack
from itertools import count

import pytest

from streamer.service.http.server import HttpServer
from streamer.service.service import Service
from streamer.service.storage.state_store import StateStore
from streamer.settings.http_settings import HttpSettings
from streamer.settings.service_settings import ServiceSettings, build_miner_settings
from tests.support.http_service import BASKETS, FULL_TOKEN, READ_TOKEN, make_insert_events
from tests.support.processes import ServiceProcess


@pytest.fixture(scope="package")
def static_service(tmp_path_factory):
    """A shared service that contains BASKETS. Tests must not modify it."""
    with ServiceProcess(tmp_path_factory.mktemp("static") / "state", "--min-count", "2") as service:
        service.post_events(make_insert_events(BASKETS))
        yield service


@pytest.fixture(scope="package")
def token_service(tmp_path_factory):
    """A read-only service with BASKETS and both tokens. Its threshold is 3; min_count is 1."""
    flags = "--min-support", "0.2", "--min-count", "1", "--log-level", "debug"
    tokens = {"STREAMER_TOKEN": FULL_TOKEN, "STREAMER_READ_TOKEN": READ_TOKEN}
    with ServiceProcess(tmp_path_factory.mktemp("token") / "state", *flags, env=tokens) as service:
        headers = {"Authorization": f"Bearer {FULL_TOKEN}"}
        service.post_events(make_insert_events(BASKETS), headers=headers)
        yield service


@pytest.fixture(scope="package")
def _writable_service(tmp_path_factory):
    flags = "--min-count", "2", "--tolerance", "0"
    with ServiceProcess(tmp_path_factory.mktemp("writable") / "state", *flags) as service:
        yield service


@pytest.fixture
def service(_writable_service):
    """A shared writable service. Each test must use its own items and ids."""
    return _writable_service


@pytest.fixture
def start_unloaded_server(tmp_path):
    """Start an in-process server whose service has not loaded its state."""
    indexes = count()

    def start_server(**settings):
        store = stack.enter_context(StateStore(tmp_path / f"state-{next(indexes)}"))
        service = Service(store, ServiceSettings(), build_miner_settings({}), {})
        server = HttpServer(service, HttpSettings(**{"listen": "127.0.0.1:0", **settings}))
        stack.callback(server.stop)
        server.start()
        return server

    with ExitStack() as stack:
        yield start_server
