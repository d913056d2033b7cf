import shutil
import ssl
import subprocess

import httpx
import pytest

from streamer.errors import InvalidSetting
from streamer.settings.http_settings import HttpSettings
from tests.support.http_service import FULL_TOKEN, READ_TOKEN, make_pair_events

PUBLIC_PATHS = {"/healthz", "/readyz", "/"}
FULL_ACCESS_PATHS = {"/v1/events", "/v1/compare", "/v1/preview", "/v1/verify"}


def send_request(service, path, token=None, method="GET", **arguments):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return service.http.request(method, path, headers=headers, **arguments)


def get_status_code(service, method, path, **headers):
    with service.http.stream(method, path, headers=headers) as response:
        return response.status_code


def list_operations(service):
    paths = send_request(service, "/openapi.json", FULL_TOKEN).json()["paths"]
    return [(method.upper(), path) for path, methods in paths.items() for method in methods]


def test_endpoints_each_token_grants_only_its_access_level(token_service):
    operations = list_operations(token_service)
    assert {path for _, path in operations} > PUBLIC_PATHS | FULL_ACCESS_PATHS
    for method, path in operations:
        for invalid_header in (
            "",
            "Bearer",
            f"Bearer {FULL_TOKEN[:-1]}",
            f"Basic {FULL_TOKEN}",
            "Bearer é".encode(),
        ):
            status_code = get_status_code(token_service, method, path, authorization=invalid_header)
            assert status_code == (200 if path in PUBLIC_PATHS else 401), path
        read_code, full_code = (
            get_status_code(token_service, method, path, authorization=header)
            for header in (f"bearer {READ_TOKEN}", f"Bearer {FULL_TOKEN}")
        )
        if path in FULL_ACCESS_PATHS:
            assert read_code == 403, path
        else:
            assert read_code not in (401, 403), path
        assert full_code not in (401, 403), path
    assert get_status_code(token_service, "GET", "/static/main.js") == 200
    assert get_status_code(token_service, "GET", "/static/%2e%2e/auth.py") == 404


def test_explanation_read_token_omits_basket_ids(token_service):
    path = (
        "/v1/rules/" + send_request(token_service, "/v1/rules", READ_TOKEN).json()["rules"][0]["id"]
    )
    assert '"o-' in send_request(token_service, path, FULL_TOKEN).text
    response = send_request(token_service, path, READ_TOKEN)
    assert response.json()["measures"]["lift"] > 1
    assert '"o-' not in response.text


def test_counts_read_token_hides_infrequent_itemsets(token_service):
    assert send_request(token_service, "/v1/count?item=egg", READ_TOKEN).json()["count"] == 3
    assert send_request(token_service, "/v1/count?item=scone", FULL_TOKEN).json()["count"] == 2
    infrequent, unknown = (
        send_request(token_service, f"/v1/count?item={item}", READ_TOKEN)
        for item in ("scone", "nothing")
    )
    assert (infrequent.status_code, infrequent.text) == (403, unknown.text)

    def get_recommendation_counts(token):
        response = send_request(token_service, "/v1/recommend?item=jam&fill=true", token)
        return [entry["rule"]["count"] for entry in response.json()["recommendations"]]

    assert min(get_recommendation_counts(FULL_TOKEN)) < 3
    assert get_recommendation_counts(READ_TOKEN) == [4]


def test_related_read_token_hides_infrequent_pairs_and_items(token_service):
    def get_items(path, token):
        entries = send_request(token_service, path, token).json()["recommendations"]
        return [entry["item"] for entry in entries]

    for path in "/v1/related?item=scone", "/v1/recommend?item=scone":
        assert get_items(path, FULL_TOKEN) == ["jam", "tea"]
        assert get_items(path, READ_TOKEN) == []
    assert {"ham", "scone"} < set(get_items("/v1/recommend?k=99&fallback=true", FULL_TOKEN))
    visible = get_items("/v1/recommend?k=99&fallback=true", READ_TOKEN)
    assert "egg" in visible
    assert {"ham", "scone"}.isdisjoint(visible)


def test_tokens_never_appear_in_logs_errors_or_status(token_service):
    responses = [
        send_request(token_service, "/v1/status", FULL_TOKEN),
        send_request(token_service, "/metrics", READ_TOKEN),
        send_request(token_service, "/v1/rules", FULL_TOKEN + "x"),
        send_request(token_service, f"/v1/rules?token={FULL_TOKEN}"),
        send_request(token_service, f"/v1/rules?token={FULL_TOKEN}", READ_TOKEN),
    ]
    for text in token_service.read_log(), *(response.text for response in responses):
        assert FULL_TOKEN not in text
        assert READ_TOKEN not in text


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "shop.example"},
        {"Host": "localhost.shop.example:8765"},
        {"Host": "127.0.0.1.shop.example", "Origin": "http://127.0.0.1.shop.example"},
        {"Origin": "https://shop.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
    ],
    ids=str,
)
def test_request_cross_origin_returns_403(static_service, headers):
    seq = static_service.get_status()["seq"]
    response = static_service.http.post(
        "/v1/events", json=make_pair_events("foreign"), headers=headers
    )
    assert response.status_code == 403
    for path in "/v1/rules", "/v1/updates", "/metrics":
        assert get_status_code(static_service, "GET", path, **headers) == 403
    assert static_service.get_status()["seq"] == seq


@pytest.mark.parametrize("host", ["localhost:9000", "LOCALHOST", "127.0.0.1:8765", "[::1]:8765"])
def test_request_same_origin_loopback_host_is_accepted(static_service, host):
    assert (
        get_status_code(static_service, "GET", "/v1/rules", Host=host, Origin=f"http://{host}")
        == 200
    )


def test_request_with_token_accepts_any_host(token_service):
    headers = {"Host": "rules.shop.example", "Authorization": f"Bearer {READ_TOKEN}"}
    assert get_status_code(token_service, "GET", "/v1/rules", **headers) == 200


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        ({"listen": "0.0.0.0:8765"}, "needs a token"),
        ({"listen": "[::]:8765"}, "needs a token"),
        ({"listen": "shop.example:80"}, "needs a token"),
        ({"listen": "8765"}, "HOST:PORT"),
        ({"listen": "localhost:65536"}, "HOST:PORT"),
        ({"read_token": "secret"}, "unless token is set"),
        ({"token": "secret", "read_token": "secret"}, "differs"),
        ({"token": "my secret"}, "no spaces"),
        ({"tls_key": "key.pem"}, "needs tls_cert"),
    ],
    ids=str,
)
def test_http_settings_unsafe_values_are_rejected(values, expected_message):
    with pytest.raises(InvalidSetting, match=expected_message) as error_info:
        HttpSettings(**values)
    assert "secret" not in str(error_info.value).replace("random secret", "")


@pytest.mark.skipif(not shutil.which("openssl"), reason="install openssl to test TLS")
def test_server_with_tls_cert_serves_only_https(tmp_path, start_unloaded_server):
    certificate, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    request = (
        "req -x509 -newkey ed25519 -nodes -subj /CN=streamer -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(["openssl", *request.split(), "-out", certificate, "-keyout", key], check=True)
    url = start_unloaded_server(tls_cert=certificate, tls_key=key).url
    tls_context = ssl.create_default_context(cafile=certificate)
    assert httpx.get(f"{url}/healthz", verify=tls_context).json() == {"alive": True}
    with pytest.raises(httpx.TransportError):
        httpx.get(url.replace("https", "http") + "/healthz")
