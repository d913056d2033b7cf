import socket

import msgspec
import pytest

from streamer.model.messages import encode_message
from streamer.service.http.responses import KafkaStatus, SkippedStatus, StatusResponse
from streamer.service.kafka.connector import KafkaConnector
from streamer.settings.input_settings import InputSettings
from streamer.settings.kafka_settings import KafkaSettings
from tests.support.http_service import get_json
from tests.support.stepped_service import make_orders, open_service


def assert_matches_declaration(status):
    assert status.keys() == set(StatusResponse.__struct_fields__)
    assert status["skipped"].keys() == set(SkippedStatus.__struct_fields__)
    msgspec.json.decode(encode_message(status), type=StatusResponse)  # Validates the types.


def test_status_without_kafka_returns_declared_keys(static_service):
    status = static_service.get_status()
    assert_matches_declaration(status)
    assert status["kafka"] is None


def test_status_with_kafka_and_time_window_returns_declared_keys(tmp_path):
    with open_service(tmp_path / "state", window="30d") as service, socket.socket() as broker:
        service.post_events(make_orders(5))
        broker.bind(("127.0.0.1", 0))
        # The constructor attaches the connector, which reports its status without being started.
        settings = KafkaSettings(kafka="{}:{}".format(*broker.getsockname()))
        KafkaConnector(service, settings, InputSettings())
        status = service.get_status()
    assert_matches_declaration(status)
    assert status["kafka"].keys() == set(KafkaStatus.__struct_fields__)
    assert None not in (status["span"], status["watermark"])


@pytest.mark.parametrize("struct_type", [StatusResponse, KafkaStatus, SkippedStatus])
def test_openapi_status_schema_describes_every_field(static_service, struct_type):
    document = get_json(static_service, "/openapi.json")
    content = document["paths"]["/v1/status"]["get"]["responses"]["200"]["content"]
    assert content["application/json"]["schema"] == {"$ref": "#/components/schemas/StatusResponse"}
    properties = document["components"]["schemas"][struct_type.__name__]["properties"]
    described = {name for name, schema in properties.items() if schema.get("description")}
    assert described == set(struct_type.__struct_fields__)
