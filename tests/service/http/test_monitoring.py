import threading
from concurrent.futures import ThreadPoolExecutor

import httpx

from streamer.engine.results.result import Result
from streamer.model.recommendation import Recommendations
from streamer.service.http.server import HttpServer
from streamer.service.service import Service
from streamer.service.storage.state_store import StateStore
from streamer.settings.http_settings import HttpSettings
from streamer.settings.service_settings import ServiceSettings, build_miner_settings


def test_monitoring_endpoints_all_query_threads_blocked_still_respond(tmp_path, monkeypatch):
    started, released = threading.Semaphore(0), threading.Event()

    def block_query(*arguments, **keywords):
        started.release()
        released.wait(60)
        return Recommendations()

    monkeypatch.setattr(Result, "rank_items", block_query)
    monkeypatch.setattr(Result, "preview", block_query)
    with StateStore(tmp_path / "state") as store, ThreadPoolExecutor(9) as executor:
        service = Service(store, ServiceSettings(), build_miner_settings({}), {})
        service.load_state()
        server = HttpServer(service, HttpSettings(listen="127.0.0.1:0"))
        server.start()

        def get_status_code(path):
            return httpx.get(server.url + path, timeout=30, trust_env=False).status_code

        try:
            query_paths = ["/v1/recommend?item=tea&fill=true"] * 8 + ["/v1/preview"]
            query_status_codes = executor.map(get_status_code, query_paths)
            assert all(started.acquire(timeout=30) for _ in range(5))
            for path in "/metrics", "/healthz", "/readyz", "/v1/status":
                assert get_status_code(path) == 200
            released.set()
            assert set(query_status_codes) == {200}
        finally:
            released.set()
            server.stop()
