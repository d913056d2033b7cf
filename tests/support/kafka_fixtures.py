import os
import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.support.broker import Broker, find_free_ports
from tests.support.certificates import create_certificates
from tests.support.processes import ServiceProcess
from tests.support.topics import Topics

_PACKAGE = "org.apache.kafka.common.security"
_PROTOCOL_BY_LISTENER = {
    "PLAINTEXT": "PLAINTEXT",
    "CONTROLLER": "PLAINTEXT",
    "SSL": "SSL",
    "SASL_SSL": "SASL_SSL",
    "SASL_PLAINTEXT": "SASL_PLAINTEXT",
    "OAUTH": "SASL_SSL",
    "IAM": "PLAINTEXT",  # Advertises the port IAM_PROXY, where a test runs an IamProxy.
}


@pytest.fixture(scope="session")
def security_config(tmp_path_factory):
    """The listener ports, and one certificate for the broker and its clients."""
    if missing_tools := [tool for tool in ("java", "mvn", "openssl") if not shutil.which(tool)]:
        abort_test = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort_test(
            f"{', '.join(missing_tools)} not found: the Kafka tests need Java 25, Maven and OpenSSL"
        )
    directory = tmp_path_factory.mktemp("tls")
    certificates = create_certificates(directory)
    listener_names = (*_PROTOCOL_BY_LISTENER, "IAM_PROXY")
    ports = dict(zip(listener_names, find_free_ports(len(listener_names)), strict=True))
    return SimpleNamespace(**certificates._asdict(), ports=ports, password="test-only-secret")


@pytest.fixture(scope="session")
def broker(security_config, tmp_path_factory):
    ports, password = security_config.ports, security_config.password
    listeners = ",".join(f"{name}://127.0.0.1:{ports[name]}" for name in _PROTOCOL_BY_LISTENER)
    properties = [
        f"listeners={listeners}",
        f"advertised.listeners={listeners.replace(str(ports['IAM']), str(ports['IAM_PROXY']))}",
        "listener.security.protocol.map=" + ",".join(map(":".join, _PROTOCOL_BY_LISTENER.items())),
        "ssl.keystore.type=PEM",
        f"ssl.keystore.location={security_config.key_and_cert}",
        "ssl.truststore.type=PEM",
        f"ssl.truststore.location={security_config.ca}",
        "listener.name.ssl.ssl.client.auth=required",
        "listener.name.sasl_plaintext.sasl.enabled.mechanisms=PLAIN",
        f"listener.name.sasl_plaintext.plain.sasl.jaas.config={_PACKAGE}.plain.PlainLoginModule "
        f'required user_app="{password}" user_restricted="{password}";',
        "listener.name.sasl_ssl.sasl.enabled.mechanisms=SCRAM-SHA-512",
        f"listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={_PACKAGE}.scram.ScramLoginModule "
        "required;",
        "listener.name.oauth.sasl.enabled.mechanisms=OAUTHBEARER",
        f"listener.name.oauth.oauthbearer.sasl.jaas.config={_PACKAGE}.oauthbearer."
        'OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="app";',
        "listener.name.oauth.oauthbearer.connections.max.reauth.ms=3600000",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:ANONYMOUS;User:app;User:CN=broker",
        "transaction.max.timeout.ms=300000",  # As on some managed clusters.
        "log.cleaner.backoff.ms=200",
        "log.retention.ms=-1",  # Tests produce records with timestamps that are years old.
    ]
    with Broker(
        tmp_path_factory.mktemp("kafka"), security_config.ports["PLAINTEXT"], properties
    ) as broker:
        yield broker


@pytest.fixture
def topics(broker):
    return Topics(broker.address)


@pytest.fixture
def start_service(topics, tmp_path):
    """A function that starts `streamer run` on `topics`, with min_count 2 and tolerance 0."""
    with ExitStack() as services:

        def start_service(*flags, state="state", wait=True, **options):
            default_flags = ("--min-count", "2", "--tolerance", "0")
            service = ServiceProcess(
                tmp_path / state, *topics.flags, *default_flags, *flags, **options
            )
            return services.push(service).start(wait=wait)

        yield start_service


@pytest.fixture
def make_settings(topics, security_config):
    """A function that returns the settings of `topics` for one of the broker's listeners."""

    def make_listener_settings(listener, **changes):
        return topics.settings.with_changes(
            {"kafka": f"127.0.0.1:{security_config.ports[listener]}", **changes}
        )

    return make_listener_settings
