import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import msgpack
import pytest

from tests.support.http_service import get_json, make_pair_events, open_socket
from tests.support.processes import ServiceProcess, wait_until

MAX_REQUEST_BYTES = 16 * 2**20
GZIP_HEADERS = {"Content-Encoding": "gzip"}
ENCODINGS = {
    "json": (lambda events: json.dumps(events, indent=1).encode(), {}),
    "lines": (lambda events: "\r\n".join(map(json.dumps, events)).encode(), {}),
    "msgpack": (msgpack.packb, {"Content-Type": "application/msgpack"}),
    "curl": (json.dumps, {"Content-Type": "application/x-www-form-urlencoded"}),
    "gzip": (lambda events: gzip.compress(json.dumps(events).encode()), GZIP_HEADERS),
    "multi-member gzip": (
        lambda events: b"".join(gzip.compress(msgpack.packb(event)) for event in events),
        GZIP_HEADERS,
    ),
    "chunked": (lambda events: (json.dumps(event).encode() + b"\n" for event in events), {}),
}


def post_body(service, body, headers=None):
    return service.http.post("/v1/events", content=body, headers=headers)


def get_item_count(service, item):
    return get_json(service, "/v1/count", item=item)["count"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_events_any_encoding_are_visible_once_acknowledged(service, encoding):
    encode, headers = ENCODINGS[encoding]
    previous_seq = service.get_status()["seq"]
    assert post_body(service, encode(make_pair_events(encoding, 3)), headers).json() == {
        "accepted": 3,
        "seq": previous_seq + 1,
        "expired": 0,
    }
    assert get_item_count(service, f"{encoding}-a") == 3


@pytest.mark.parametrize(
    ("event", "field"),
    [
        ({"id": "o-1", "status": "shipped"}, "items"),
        ({"items": ["tea"]}, "id"),
        ({"id": "x", "items": [1.5]}, "items"),
        ({"id": "x", "op": "upsert", "items": []}, "op"),
        ({"id": "x", "items": [], "time": "soon"}, "time"),
        ({"id": "x", "items": list(range(10_001))}, "items"),
        ({"id": "x" * 1025, "items": []}, "id"),
    ],
)
def test_events_one_invalid_event_rejects_whole_request(static_service, event, field):
    response = post_body(static_service, json.dumps([*make_pair_events("rejected"), event]))
    assert response.status_code == 400
    assert (response.json()["position"], response.json()["field"]) == (2, field)
    assert get_item_count(static_service, "rejected-a") == 0


def test_events_size_limit_is_exact_before_and_after_decompression(service):
    body = json.dumps(make_pair_events("padded")).encode().ljust(MAX_REQUEST_BYTES)
    for response in (
        post_body(service, body + b" "),
        post_body(service, iter([body, b" "])),
        post_body(service, gzip.compress(body + b" ", 1), GZIP_HEADERS),
        post_body(service, gzip.compress(b" " * 2**24, 1) * 64, GZIP_HEADERS),
    ):
        assert response.status_code == 413
        assert "max_request_bytes (16,777,216)" in response.json()["error"]
    assert get_item_count(service, "padded-a") == 0
    assert post_body(service, body).json()["accepted"] == 2
    assert post_body(service, gzip.compress(body, 1), GZIP_HEADERS).json()["accepted"] == 2


def test_events_oversized_content_length_returns_413_before_body(static_service):
    with open_socket(static_service) as connection:
        connection.sendall(
            b"POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999999\r\n\r\n"
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    ("body", "headers", "status_code", "expected_message"),
    [
        (
            b'{"id": 1, "items": [], "x": ' + b"[" * 10**5 + b"]" * 10**5 + b"}",
            {},
            400,
            "max_depth",
        ),
        (b"\x81\xa1x" + b"\x91" * 10**5 + b"\x00", {}, 400, "max_depth"),
        (b"", {}, 400, "empty"),
        (b"[]", GZIP_HEADERS, 400, "gzip"),
        (gzip.compress(b'{"id": 1, "items": []}', mtime=0)[:-4], GZIP_HEADERS, 400, "gzip"),
        (b"[]", {"Content-Encoding": "br"}, 415, "gzip"),
        (b"[]", {"Idempotency-Key": "k" * 256}, 400, "Idempotency-Key"),
    ],
    ids=[
        "deep JSON",
        "deep MessagePack",
        "empty",
        "invalid gzip",
        "truncated gzip",
        "brotli",
        "long key",
    ],
)
def test_events_undecodable_request_returns_cause(
    static_service, body, headers, status_code, expected_message
):
    response = post_body(static_service, body, headers)
    assert response.status_code == status_code
    assert expected_message in response.json()["error"]


def test_idempotency_key_retry_after_crash_returns_original_receipt(tmp_path):
    body, key = json.dumps(make_pair_events("retried")), {"Idempotency-Key": "first"}
    with ServiceProcess(tmp_path / "state") as service, ThreadPoolExecutor(4) as executor:
        receipts = list(executor.map(lambda _: post_body(service, body, key).json(), range(4)))
        assert receipts == [{"accepted": 2, "seq": receipts[0]["seq"], "expired": 0}] * 4
        service.post_events([{"op": "delete", "id": "retried-0"}])
        service.kill()
        service.start()
        assert post_body(service, body, key).json() == receipts[0]
        assert (
            post_body(service, gzip.compress(body.encode()), key | GZIP_HEADERS).json()
            == receipts[0]
        )
        assert post_body(service, json.dumps(make_pair_events("other")), key).status_code == 422
        assert (get_item_count(service, "retried-a"), get_item_count(service, "other-a")) == (1, 0)


def test_idempotency_key_of_rejected_request_is_reusable(service):
    key = {"Idempotency-Key": "corrected"}
    assert post_body(service, json.dumps({"id": "x" * 2000, "items": []}), key).status_code == 400
    assert (
        post_body(service, json.dumps(make_pair_events("corrected")), key).json()["accepted"] == 2
    )


def test_events_full_queue_returns_429_and_applies_acknowledged_once(tmp_path):
    def post_batch(batch_index):
        events = [
            {"id": f"{batch_index}-{index}", "items": ["load", index % 50]} for index in range(2000)
        ]
        return post_body(service, json.dumps(events))

    with ServiceProcess(tmp_path / "state", "--max-queued", "1") as service:
        with ThreadPoolExecutor(16) as executor:
            responses = []

            def post_and_get_rejected():
                responses.extend(
                    executor.map(post_batch, range(len(responses), len(responses) + 32))
                )
                return [response for response in responses if response.status_code != 200]

            rejected = wait_until(post_and_get_rejected)
        assert {
            (response.status_code, response.headers["Retry-After"]) for response in rejected
        } == {(429, "1")}
        assert get_item_count(service, "load") == 2000 * (len(responses) - len(rejected)) > 0
