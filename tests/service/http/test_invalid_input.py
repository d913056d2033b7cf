"""Invalid input never causes status 500, a traceback or a state change."""

import gzip
import json
from urllib.parse import quote

import msgpack
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.http_service import get_json, make_pair_events

fuzz_settings = settings(
    max_examples=300,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

scalars = st.none() | st.booleans() | st.floats() | st.integers(-(2**63), 2**64 - 1) | st.text()
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
)
invalid_names = st.booleans() | st.floats() | st.lists(values, max_size=2) | st.just({})
VALID_EVENT = {"id": "x", "items": ["tea"]}
invalid_events = st.one_of(
    scalars,
    st.builds(
        lambda value: VALID_EVENT | {"id": value},
        invalid_names | st.sampled_from([None, "", "x" * 1025]),
    ),
    st.builds(lambda items: VALID_EVENT | {"items": items}, scalars | st.just({})),
    st.builds(
        lambda item: VALID_EVENT | {"items": ["tea", item]}, invalid_names | st.just("é" * 513)
    ),
    st.builds(
        lambda op: VALID_EVENT | {"op": op},
        values.filter(lambda op: op not in ("insert", "delete", "add", "remove")),
    ),
    st.builds(
        lambda time: VALID_EVENT | {"time": time},
        st.lists(values) | st.booleans() | st.sampled_from([-1, 1e300, "2027-13-01", "noon"]),
    ),
)
encoders = st.sampled_from([lambda events: json.dumps(events).encode(), msgpack.packb])


@st.composite
def generate_invalid_body(draw):
    """Valid events come first, so that a partially applied request would change the state."""
    encode, valid_events = draw(encoders), make_pair_events("fuzz")
    corruption = draw(st.sampled_from(["event", "truncated", "mutated"]))
    if corruption == "event":
        return encode([*valid_events, draw(invalid_events)])
    body = bytearray(
        encode([*valid_events, {"id": "x"}] if corruption == "mutated" else valid_events)
    )
    if corruption == "truncated":
        return bytes(body[: draw(st.integers(0, len(body) - 1))])
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(body)))
        body[start : start + draw(st.integers(0, 2))] = draw(st.binary(max_size=4))
    return bytes(body)


@pytest.fixture
def checked_service(static_service):
    initial_state = static_service.http.get("/v1/verify").content
    yield static_service
    assert static_service.http.get("/v1/verify").content == initial_state
    assert "Traceback" not in static_service.read_log()


@fuzz_settings
@given(body=generate_invalid_body(), compress=st.booleans())
def test_events_generated_invalid_body_returns_400(checked_service, body, compress):
    headers = {"Content-Encoding": "gzip"} if compress else {}
    content = gzip.compress(body) if compress else body
    response = checked_service.http.post("/v1/events", content=content, headers=headers)
    assert response.status_code == 400
    assert set(response.json()) == {"error", "position", "field"}


@pytest.mark.parametrize(
    "body",
    [
        b'{"id": "\\ud800", "items": []}',
        b'{"id": "\xff", "items": []}',
        b'{"id": 1, "items": [' + b"9" * 5000 + b"]}",
        b'{"id": 1, "items": [], "time": 1e999}',
        b'{"id": 1, "items": [], "time": "' + b"9" * 400 + b'"}',
        b'{"id": 1, "items": [], "time": "0001-01-01T00:00:00+99:00"}',
        b"\xdd\xff\xff\xff\xff",
        b"\x82\xa2id\xdb\xff\xff\xff\xff",
        b"\x82\xa2id\x01\xa5items\x91\xa1\xff",
        b"\x83\xa2id\x01\xa5items\x90\xa4time\x81\x90\x01",
        b"\x83\xa2id\x01\xa5items\x90\xa4time\x81\x80\x01",
        b"\x83\xa2id\x01\xa5items\x90\xa4time\xc7\x0c\xff" + b"\x00" * 4 + b"\x7f" * 8,
        b"\x83\xa2id\x01\xa5items\x90\xa4time\xd4\x05\x00",
        '{"id": 1, "items": []}'.encode("utf-16"),
    ],
    ids=lambda body: repr(body[-24:]),
)
def test_events_malformed_edge_case_returns_400(checked_service, body):
    assert checked_service.http.post("/v1/events", content=body).status_code == 400


@pytest.fixture(scope="module")
def parameter_names(static_service):
    paths = get_json(static_service, "/openapi.json")["paths"]
    return {
        path: [
            parameter["name"]
            for parameter in methods["get"]["parameters"]
            if parameter["in"] == "query"
        ]
        for path, methods in paths.items()
        if "get" in methods and path.startswith("/v1/") and path != "/v1/verify"
    }


EDGE_VALUES = ["", "0", "1", "-1", "0.5", "1/0", "1/3", "1e-999", "1e9999", "1e9_999_999_9"]
EDGE_VALUES += ["nan", "inf", "2147483647", "9" * 5000, "0." + "3" * 999, "٣"]
EDGE_VALUES += ["true", "tea", "not:tea", ",", "\0", "id"]
query_values = (
    st.sampled_from(EDGE_VALUES).map(quote) | st.text().map(quote) | st.binary().map(quote)
)


@settings(fuzz_settings, max_examples=800)
@given(data=st.data())
def test_queries_generated_query_string_causes_no_server_error(
    checked_service, parameter_names, data
):
    path = data.draw(st.sampled_from(["/v1/rules"] * 5 + sorted(parameter_names)))
    names = st.sampled_from([*parameter_names[path] * 5, "", "%ff", "x"])
    query = "&".join(map("=".join, data.draw(st.lists(st.tuples(names, query_values), max_size=3))))
    with checked_service.http.stream(
        "GET", f"{path.format(id=data.draw(query_values))}?{query}"
    ) as response:
        assert response.status_code in (200, 400, 404)
        if response.status_code != 200:
            assert json.loads(response.read())["error"]


@pytest.mark.parametrize("value", EDGE_VALUES, ids=lambda value: repr(value[:16]))
def test_queries_edge_value_in_each_parameter_returns_200_or_400(
    checked_service, parameter_names, value
):
    for path in "/v1/rules", "/v1/itemsets", "/v1/recommend", "/v1/count":
        for name in parameter_names[path]:
            response = checked_service.http.get(path, params={name: value})
            assert response.status_code in (200, 400), name


@pytest.mark.parametrize("path", ["%00", "x" * 5000, "..%2f..%2fapp.py", "%ff", ""], ids=len)
def test_static_invalid_path_returns_404(checked_service, path):
    assert checked_service.http.get(f"/static/{path}").status_code == 404
