"""OAUTHBEARER against the broker's own validator, and AWS_MSK_IAM through a verifying proxy."""

import json
import os
import time
from base64 import b64encode, urlsafe_b64encode
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import parse_qsl

import pytest
from botocore.credentials import Credentials

from streamer.errors import InvalidSetting
from streamer.kafka import sasl
from streamer.kafka.admin_client import AdminClient
from streamer.kafka.errors import KafkaRejectedError, KafkaUnavailableError
from tests.support.certificates import create_server_context
from tests.support.iam_proxy import run_iam_proxy
from tests.support.loopback_server import serve_json
from tests.support.processes import wait_until
from tests.support.topics import get_expected_rules, make_baskets

CLIENT_SECRET = "test secret+:"
BASIC_HEADER = "Basic " + b64encode(b"app:test+secret%2B%3A").decode()


def make_token(lifetime_seconds):
    parts = {"alg": "none"}, {"sub": "app", "exp": time.time() + lifetime_seconds}
    encoded_parts = (urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in parts)
    return b".".join([*encoded_parts, b""]).decode()


@pytest.fixture
def token_server(security_config):
    server = SimpleNamespace(tokens=[], status=200, lifetime_seconds=3)

    def issue_token(request, body):
        expected_form = {"grant_type": "client_credentials", "scope": "kafka"}
        if request.headers["Authorization"] != BASIC_HEADER:
            return 401, {"error": "invalid_client"}
        if request.path != "/token/" or dict(parse_qsl(body.decode())) != expected_form:
            return 400, {"error": "invalid_request"}
        if server.status != 200:
            return server.status, {}
        server.tokens.append(make_token(server.lifetime_seconds))
        return 200, {"access_token": server.tokens[-1], "expires_in": server.lifetime_seconds}

    with serve_json(issue_token, create_server_context(security_config)) as url:
        server.values = {
            "kafka": f"127.0.0.1:{security_config.ports['OAUTH']}",
            "kafka_ca": str(security_config.ca),
            "kafka_mechanism": "OAUTHBEARER",
            "kafka_token_url": f"{url}/token/",
            "kafka_token_scope": "kafka",
            "kafka_token_extensions": "logicalCluster=lkc-1",
            "kafka_username": "app",
            "kafka_password": CLIENT_SECRET,
        }
        yield server


def test_service_oauth_publishes_across_token_expiry(topics, start_service, token_server):
    values = token_server.values
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in values.items()]
    service = start_service(*flags, "--log-level", "debug")
    topics.wait_until_caught_up(service)
    expiry_time = time.time() + token_server.lifetime_seconds
    wait_until(lambda: time.time() > expiry_time)
    topics.send_records(make_baskets(0, 3))
    assert topics.read_published_rules(service) == get_expected_rules(make_baskets(0, 3))
    assert len(token_server.tokens) > 1
    log_text = service.read_log()
    assert not [secret for secret in (CLIENT_SECRET, *token_server.tokens) if secret in log_text]


def test_token_provider_outage_uses_previous_token_until_expiry(topics, token_server, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(sasl, "time", clock)
    provider, now = sasl.TokenProvider(topics.settings.with_changes(token_server.values)), 0
    assert [provider.token(), provider.token()] == token_server.tokens * 2
    assert provider.extensions() == {"logicalCluster": "lkc-1"}
    token_server.status, now = 503, 2
    assert [provider.token()] == token_server.tokens
    now = 3
    with pytest.raises(KafkaUnavailableError, match="status 503"):
        provider.token()


def test_oauth_wrong_client_secret_is_rejected(topics, token_server):
    settings = topics.settings.with_changes(token_server.values | {"kafka_password": "wrong"})
    with pytest.raises(KafkaRejectedError, match=r"status 401.*kafka_password"):
        AdminClient(settings)


def test_oauth_token_file_is_read_on_each_connection(
    make_settings, security_config, tmp_path, monkeypatch
):
    path = tmp_path / "token"
    settings = make_settings(
        "OAUTH", kafka_ca=security_config.ca, kafka_mechanism="OAUTHBEARER", kafka_token_file=path
    )
    with pytest.raises(KafkaRejectedError, match="cannot read kafka_token_file"):
        AdminClient(settings)
    path.write_text(make_token(60) + "\n")
    with closing(AdminClient(settings)) as admin:
        assert admin.describe_topic("missing") is None
    path.write_text(make_token(-60))
    monkeypatch.setattr("streamer.kafka.connection.CONNECT_TIMEOUT_SECONDS", 1)
    with pytest.raises(KafkaUnavailableError, match="expiry"):
        AdminClient(settings)


@pytest.fixture
def iam_settings(make_settings, security_config, monkeypatch):
    """Static credentials only: botocore must not query any metadata or credential endpoint."""
    credentials = Credentials("TESTKEY", "test-only/secret", "test-only+session")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    environment |= {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "AWS_ACCESS_KEY_ID": credentials.access_key,
        "AWS_SECRET_ACCESS_KEY": credentials.secret_key,
        "AWS_SESSION_TOKEN": credentials.token,
        "AWS_REGION": "eu-west-1",
    }
    monkeypatch.setattr(os, "environ", environment)
    ports, tls_context = security_config.ports, create_server_context(security_config)
    with run_iam_proxy(ports["IAM_PROXY"], ports["IAM"], tls_context, credentials, "eu-west-1"):
        yield make_settings("IAM_PROXY", kafka_ca=security_config.ca, kafka_mechanism="AWS_MSK_IAM")


def test_service_msk_iam_publishes_without_logging_credentials(topics, start_service, iam_settings):
    flags = ["--kafka", *iam_settings.kafka, "--kafka-ca", iam_settings.kafka_ca]
    service = start_service(*flags, "--kafka-mechanism", "AWS_MSK_IAM", "--log-level", "debug")
    topics.wait_until_caught_up(service)
    topics.send_records(make_baskets(0, 3))
    assert topics.read_published_rules(service) == get_expected_rules(make_baskets(0, 3))
    assert "test-only" not in service.read_log()


@pytest.mark.parametrize(
    ("name", "value", "error_type", "cause"),
    [
        ("AWS_SECRET_ACCESS_KEY", "wrong", KafkaUnavailableError, "kafka-cluster:Connect"),
        ("AWS_SECRET_ACCESS_KEY", "", KafkaUnavailableError, "cannot get AWS credentials"),
        ("AWS_REGION", "", InvalidSetting, "set AWS_REGION"),
    ],
)
def test_msk_iam_wrong_environment_names_cause(
    iam_settings, monkeypatch, name, value, error_type, cause
):
    monkeypatch.setattr("streamer.kafka.connection.CONNECT_TIMEOUT_SECONDS", 1)
    os.environ[name] = value
    with pytest.raises(error_type, match=cause):
        AdminClient(iam_settings)
