"""EventUploader against a real service, behind a proxy that injects faults."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from streamer import StreamerError
from streamer.client.event_uploader import EventUploader
from streamer.client.http_client import HttpClient
from streamer.client.retries import RetryPolicy
from streamer.model.events import Event
from streamer.settings.client_settings import ClientSettings


@contextmanager
def open_faulty_uploader(service, faults, retry_timeout_seconds=60):
    class FaultyProxy(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            fault = faults.pop(0) if faults else None
            status_code, response_body = fault, b"<html>"
            if fault in (None, "drop response"):
                headers = {"Idempotency-Key": self.headers["Idempotency-Key"]}
                response = service.http.post(self.path, content=body, headers=headers)
                status_code, response_body = response.status_code, response.content
            if fault == "drop response":
                # Applying the retried request again would undo this delete.
                service.post_events([{"op": "delete", "id": 0}])
                return
            self.send_response(status_code)
            self.send_header("Retry-After", "7")
            self.end_headers()
            self.wfile.write(response_body)

    with HTTPServer(("127.0.0.1", 0), FaultyProxy) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with HttpClient(ClientSettings(url=f"127.0.0.1:{server.server_port}")) as client:
            try:
                yield EventUploader(client, retry_timeout_seconds)
            finally:
                server.shutdown()


def test_send_events_with_request_faults_applies_each_event_once(service, monkeypatch):
    delays = []
    monkeypatch.setattr(RetryPolicy, "_sleep", lambda self, seconds: delays.append(seconds))
    events = [Event(id=index, items=["p"]) for index in range(10)]
    with open_faulty_uploader(service, [429, 413, "drop response", 500]) as uploader:
        uploader.send_events(events)
        assert uploader.accepted_count == 10
        assert service.get_status()["baskets"] == 9
        assert (delays[0], delays[2]) == (7, 7)
        uploader.send_events(events)
        assert service.get_status()["baskets"] == 10

        with pytest.raises(StreamerError, match=r"event 22 \(id late\), field items\..*max_name"):
            uploader.send_events([events[0], Event(id="late", items=["x" * 2000])])
    with (
        open_faulty_uploader(service, [503] * 99, retry_timeout_seconds=0) as uploader,
        pytest.raises(StreamerError, match=r"503.*timed out"),
    ):
        uploader.send_events(events)
