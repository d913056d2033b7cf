"""A reverse proxy on 127.0.0.1 that serves one service under a path prefix, and injects faults."""

import threading
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PREFIX = "/tools/streamer/"


class PrefixProxy(ThreadingHTTPServer):
    """Paths that start with `failing_path` get 502, and those with `hanging_path` no response."""

    request_queue_size = 64

    def __init__(self, service):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.service_port = service.port
        self.url = f"http://127.0.0.1:{self.server_port}{PREFIX}"
        self.failing_path = self.hanging_path = None
        self.closed = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()


class _ProxyHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        proxy, path = self.server, self.path.removeprefix(PREFIX)
        with suppress(ConnectionError):  # The browser closed the page.
            if path == self.path:
                self.send_error(404)
            elif proxy.hanging_path and path.startswith(proxy.hanging_path):
                proxy.closed.wait()
            elif proxy.failing_path and path.startswith(proxy.failing_path):
                self.send_error(502)
            else:
                self._forward_request(f"/{path}")

    do_POST = do_GET

    def _forward_request(self, path):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        connection = HTTPConnection("127.0.0.1", self.server.service_port)
        try:
            connection.request(self.command, path, body or None, dict(self.headers))
            response = connection.getresponse()
            content = response.read()
        except OSError:
            self.send_error(502)
            return
        finally:
            connection.close()
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
