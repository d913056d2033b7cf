"""The ACLs that docs/kafka-clusters.md lists, on a broker with an authorizer."""

import re
import threading
from contextlib import closing
from pathlib import Path

import pytest
from kafka import admin

from streamer.client.kafka_event_producer import EventProducer
from streamer.client.kafka_update_consumer import consume_updates
from streamer.kafka.admin_client import AdminClient
from streamer.kafka.errors import KafkaRejectedError
from streamer.model.events import Event
from tests.support.processes import wait_until
from tests.support.topics import get_expected_rules, make_baskets

MANUAL_PATH = Path(__file__).parents[3] / "docs" / "kafka-clusters.md"
ACL_ROW = r"^\| (.+?) \| (Topic|Group|Transactional id)( prefix)? `(.+?)` \| (.+?) \|$"
INPUT_SUFFIX = "-input"


def to_enum_name(text):
    return re.sub(r"(?<=[a-z])(?=[A-Z])| ", "_", text).upper()


def grant_documented_acls(topics, client, omitted_operation=None):
    """Give the user `restricted` the manual's ACLs for `client`, in place of any earlier ones."""
    acls = [
        admin.ACL(
            "User:restricted",
            "*",
            admin.ACLOperation[to_enum_name(operation)],
            admin.ACLPermissionType.ALLOW,
            admin.ResourcePattern(
                admin.ResourceType[to_enum_name(resource_type)],
                name.replace("TOPIC", f"NAME{INPUT_SUFFIX}").replace("NAME", topics.name),
                admin.ACLResourcePatternType["PREFIXED" if is_prefix else "LITERAL"],
            ),
        )
        for row_client, resource_type, is_prefix, name, operations in re.findall(
            ACL_ROW, MANUAL_PATH.read_text(), re.MULTILINE
        )
        for operation in operations.split(", ")
        if client in row_client and operation != omitted_operation
    ]
    any_resource = admin.ResourcePatternFilter(
        admin.ResourceType.ANY, None, admin.ACLResourcePatternType.ANY
    )
    any_acl = admin.ACLFilter(
        None, None, admin.ACLOperation.ANY, admin.ACLPermissionType.ANY, any_resource
    )
    with topics.open_admin() as client:
        client.delete_acls([any_acl])
        client.create_acls(acls)
        wait_until(lambda: set(client.describe_acls(any_acl)[0]) == set(acls))


@pytest.fixture
def settings(make_settings, security_config):
    return make_settings(
        "SASL_PLAINTEXT", kafka_username="restricted", kafka_password=security_config.password
    )


def test_documented_acls_suffice_for_each_client(topics, start_service, settings):
    topics.events_topic = topics.name + INPUT_SUFFIX  # Not under the prefix `NAME.`.
    settings = settings.with_changes({"topic": topics.events_topic})
    with closing(AdminClient(topics.settings)) as admin_client:
        admin_client.ensure_topic(topics.events_topic)
    grant_documented_acls(topics, "feed")
    with EventProducer(settings) as event_producer:
        event_producer.send_events([Event(**event) for event in make_baskets(0, 3)])

    grant_documented_acls(topics, "run")
    service = start_service(
        *("--kafka", *settings.kafka, "--topic", settings.topic, "--kafka-username", "restricted"),
        env={"STREAMER_KAFKA_PASSWORD": settings.kafka_password},
    )
    assert topics.read_published_rules(service) == get_expected_rules(make_baskets(0, 3))
    with topics.open_admin() as client:
        wait_until(lambda: client.list_group_offsets(topics.name)[topics.name])
    service.stop()

    grant_documented_acls(topics, "watch")
    with closing(consume_updates(settings, threading.Event())) as messages:
        assert len(next(messages).rules) == 2


@pytest.mark.parametrize("operation", ["Create", "DescribeConfigs"])
def test_missing_acl_on_compacted_topic_is_named(topics, settings, operation):
    grant_documented_acls(topics, "run", operation)
    with (
        closing(AdminClient(settings)) as admin_client,
        pytest.raises(KafkaRejectedError, match=f"allow {operation} on it"),
    ):
        admin_client.ensure_compacted_topic(settings.rules_topic)
