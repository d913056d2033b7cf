"""Sample baskets and HTTP helpers for service tests."""

import json
import socket
from contextlib import contextmanager
from http.client import HTTPResponse
from urllib.parse import urlsplit

from tests.support.rule_replica import apply_update

FULL_TOKEN, READ_TOKEN = "full-0a7c41e9", "read-5b21d6f3"

BASKETS = {
    "o-1": ["tea", "jam", "scone"],
    "o-2": ["tea", "jam", "scone"],
    "o-3": ["tea", "jam"],
    "o-4": ["tea", "jam", "milk"],
    "o-5": ["tea", "milk"],
    "o-6": ["tea", "Café"],
    "o-7": ["jam", "salt, fine"],
    "o-8": ["Café", "milk"],
    "o-9": ["Café", "milk", "tea"],
    "o-10": ["egg", "salt, fine"],
    "o-11": ["egg", "salt, fine"],
    "o-12": ["egg", "ham"],
}


def make_insert_events(baskets):
    return [{"id": basket_id, "items": items} for basket_id, items in baskets.items()]


def make_pair_events(name, basket_count=2):
    """Insert events that produce the rules `name`-a → `name`-b and `name`-b → `name`-a."""
    return make_insert_events(
        {f"{name}-{index}": [f"{name}-a", f"{name}-b"] for index in range(basket_count)}
    )


def get_json(service, path, **query):
    response = service.http.get(path, params=query)
    assert response.status_code == 200, response.text
    return response.json()


def get_rule_sides(rule):
    return frozenset(rule["antecedent"]), frozenset(rule["consequent"])


def get_address(service):
    url = urlsplit(service.url)
    return url.hostname, url.port


def open_socket(service, receive_buffer_bytes=None):
    """A raw socket, for behaviour that an HTTP client cannot produce."""
    connection = socket.socket()
    if receive_buffer_bytes:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer_bytes)
    connection.settimeout(30)
    connection.connect(get_address(service))
    return connection


def read_response(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response


def parse_events(lines):
    """Yield (event, id, message) for each complete server-sent event."""
    fields = {}
    for line in lines:
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        elif "data" in fields:
            yield fields["event"], fields.get("id"), json.loads(fields["data"])
            fields = {}


@contextmanager
def stream_updates(service, last_event_id=None, **query):
    headers = {"Last-Event-ID": last_event_id} if last_event_id else {}
    with service.http.stream("GET", "/v1/updates", params=query, headers=headers) as response:
        assert response.status_code == 200
        assert response.headers["content-type"].startswith("text/event-stream")
        yield parse_events(response.iter_lines())


def apply_message(rules, message):
    """Apply a snapshot or update to `rules`, keyed by id. Fails on an inconsistent change."""
    if "rules" in message:
        rules.clear()
        rules |= {rule["id"]: rule for rule in message["rules"]}
    else:
        apply_update(rules, message)
    return rules
