import asyncio
import threading

import httpx
import pytest
from starlette.exceptions import HTTPException

from streamer import subscribe
from streamer.errors import StreamerError
from streamer.service.http.bounded_executor import BoundedExecutor
from tests.support.http_service import FULL_TOKEN, get_address, make_pair_events, open_socket


def test_server_before_ready_is_alive_and_returns_503(start_unloaded_server):
    with httpx.Client(base_url=start_unloaded_server().url) as client:
        assert client.get("/healthz").status_code == client.get("/").status_code == 200
        responses = [
            client.get(path) for path in ("/readyz", "/v1/rules", "/v1/updates", "/v1/status")
        ]
        for response in *responses, client.post("/v1/events", json=make_pair_events("early")):
            assert response.status_code == 503
            assert int(response.headers["Retry-After"]) >= 1
            assert "start" in response.json()["error"]


def test_updates_event_source_before_ready_gets_retry_stream(start_unloaded_server):
    response = httpx.get(
        start_unloaded_server().url + "/v1/updates", headers={"Accept": "text/event-stream"}
    )
    assert response.status_code == 200
    assert response.headers["Content-Type"].startswith("text/event-stream")
    assert response.text == 'retry: 1000\n: {"error":"the service is starting"}\n'


def test_subscribe_service_never_ready_times_out_with_cause(start_unloaded_server):
    with pytest.raises(StreamerError, match="503: the service is starting"):
        subscribe(start_unloaded_server().url, timeout=2)


def test_readyz_omits_reason_without_token(start_unloaded_server):
    assert httpx.get(start_unloaded_server(token=FULL_TOKEN).url + "/readyz").json() == {
        "error": "not ready"
    }


def test_server_address_in_use_or_missing_certificate_raises(start_unloaded_server, tmp_path):
    with pytest.raises(StreamerError, match=r"cannot listen on .* already in use"):
        start_unloaded_server(listen="{}:{}".format(*get_address(start_unloaded_server())))
    with pytest.raises(StreamerError, match=r"cannot use tls_cert .*missing\.pem"):
        start_unloaded_server(tls_cert=tmp_path / "missing.pem")


@pytest.mark.parametrize(
    ("request_bytes", "expected_status"),
    [
        (b"", b""),
        (b"GET /healthz HTTP/1.1\r\nHost: loc", b""),
        (b"POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n[", b"408"),
    ],
    ids=["no data", "partial headers", "partial body"],
)
def test_connection_stalled_request_times_out(
    start_unloaded_server, request_bytes, expected_status
):
    with open_socket(start_unloaded_server(client_timeout="200ms")) as connection:
        connection.sendall(request_bytes)
        assert connection.makefile("rb").read()[9:12] == expected_status


def test_connection_oversized_headers_is_closed(static_service):
    with open_socket(static_service) as connection, pytest.raises(ConnectionError):
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nX: " + b"x" * 2**25)


def test_executor_full_queue_returns_429_without_blocking_loop():
    async def run_scenario():
        executor, released = BoundedExecutor(thread_count=1, max_waiting=1), threading.Event()
        tasks = [asyncio.create_task(executor.run(released.wait, 30)) for _ in range(2)]
        await asyncio.sleep(0)
        with pytest.raises(HTTPException) as error_info:
            await executor.run(released.wait, 30)
        released.set()
        assert (error_info.value.status_code, error_info.value.headers) == (
            429,
            {"Retry-After": "1"},
        )
        assert await asyncio.gather(*tasks, return_exceptions=True) == [True, True]
        assert await executor.run(released.wait)

    asyncio.run(run_scenario())
