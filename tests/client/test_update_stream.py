"""UpdateStream against a server that sends fixed bytes and then stays idle."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import httpx
import pytest

from streamer.client import http_client
from streamer.client.update_stream import UpdateStream
from streamer.model.format_v1 import Rule, SnapshotMessage
from streamer.model.messages import encode_message
from streamer.settings.client_settings import ClientSettings
from tests.support.processes import wait_until

RULE = Rule("id", ("a\u2028b\x85: c",), ("q",), 2, 2, 2, 4, 0.5, 1.0, 2.0, 0.5)
SNAPSHOT = SnapshotMessage(
    generation="g", seq=1, baskets=4, min_count=2, limited=False, rules=[RULE]
)
SNAPSHOT_EVENT = b"event: snapshot\r\nid: g:1\ndata: %b\n\n" % encode_message(SNAPSHOT)
BODY = b": keep-alive\n\n" + SNAPSHOT_EVENT + b": keep-alive\n\nevent: update\ndata: truncated\n"


@contextmanager
def receive_messages(chunk_size):
    """Yield a stream that a thread is reading, and the list of its messages."""
    close_event = Event()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for offset in range(0, len(BODY), chunk_size):
                chunk = BODY[offset : offset + chunk_size]
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            close_event.wait()
            self.close_connection = True

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, ThreadPoolExecutor(1) as pool:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stream = UpdateStream(ClientSettings(url=f"127.0.0.1:{server.server_port}"))
        messages = []
        future = pool.submit(messages.extend, stream)
        try:
            yield stream, messages
            stream.stop()
            future.result(timeout=20)  # Less than the idle timeout, so `stop` must interrupt.
        finally:
            stream.stop()
            close_event.set()
            server.shutdown()


@pytest.mark.parametrize("chunk_size", [1, 3, 1000])
def test_update_stream_with_any_chunk_size_yields_only_complete_events(chunk_size):
    with receive_messages(chunk_size) as (stream, messages):
        wait_until(lambda: messages)
    assert messages == [SNAPSHOT]
    assert stream.last_error is None


def test_update_stream_after_idle_timeout_reconnects(monkeypatch):
    monkeypatch.setattr(http_client, "_STREAM_TIMEOUT", httpx.Timeout(0.2))
    with receive_messages(1000) as (_, messages):
        wait_until(lambda: len(messages) >= 2)
    assert messages[:2] == [SNAPSHOT, SNAPSHOT]
