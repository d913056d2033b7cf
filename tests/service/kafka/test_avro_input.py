"""Avro input through a real broker and the service."""

import json

import fastavro
import httpx

from tests.support.apicurio import run_apicurio
from tests.support.avro_records import make_encoder, make_record_schema, serve_registry
from tests.support.processes import wait_until
from tests.support.topics import get_expected_rules, make_baskets

EVENT_SCHEMA = make_record_schema("Event", id="string", items={"type": "array", "items": "string"})


def test_service_real_registry_applies_keys_references_and_new_versions(topics, start_service):
    with run_apicurio() as url, httpx.Client(base_url=url, timeout=60, trust_env=False) as client:

        def register_schema(subject, schema, **fields):
            body = {"schema": json.dumps(schema), **fields}
            response = client.post(f"subjects/{subject}/versions", json=body)
            return response.raise_for_status().json()["id"]

        item_schema = {"type": "enum", "name": "shop.Item", "symbols": ["a", "b", "c"]}
        register_schema("shop.Item", item_schema)
        named_types = {}
        fastavro.parse_schema(item_schema, named_types)
        references = [{"name": "shop.Item", "subject": "shop.Item", "version": 1}]
        subject = f"{topics.events_topic}-value"
        first_id = register_schema(subject, EVENT_SCHEMA)
        schema = make_record_schema("Event", items={"type": "array", "items": "shop.Item"})
        second_id = register_schema(subject, schema, references=references)
        encode_key = make_encoder(register_schema(f"{topics.events_topic}-key", "string"), "string")
        client.delete(f"subjects/{subject}/versions/1").raise_for_status()

        topics.create_topic()
        events = make_baskets(0, 3)
        topics.send_records(list(map(make_encoder(first_id, EVENT_SCHEMA), events)))
        with topics.open_producer() as producer:
            producer.send(topics.events_topic, (999).to_bytes(5), timestamp_ms=1).get()
        service = start_service("--schema-registry", url)
        assert topics.read_published_rules(service) == get_expected_rules(events)
        service.kill()

        value = make_encoder(second_id, schema, named_types)({"items": ["b", "c"]})
        topics.send_records([value, value, None], list(map(encode_key, ["k1", "k-2", "o-0"])))
        events += [{"id": id, "items": ["b", "c"]} for id in ("k1", "k-2")]
        events += [{"op": "delete", "id": "o-0"}, {"op": "add", "id": "k1", "items": ["a"]}]
        topics.send_records(events[-1:])
        assert topics.read_published_rules(service.start()) == get_expected_rules(events)
    [reject] = topics.read_values("rejects")
    assert (reject["offset"], reject["reason"]) == (3, "id 999 is not in schema_registry")


def test_service_registry_outage_pauses_input_but_not_http(topics, start_service):
    with serve_registry() as registry:
        encode, registry.failure = registry.register_schema(EVENT_SCHEMA), (503, {})
        topics.create_topic()
        topics.send_records(list(map(encode, make_baskets(0, 3))))
        service = start_service("--schema-registry", registry.url, "--max-rejects", "1")
        assert "status 503" in wait_until(lambda: service.get_status()["kafka"]["paused"])
        service.post_events(make_baskets(3, 4))
        topics.send_records(list(map(encode, make_baskets(4, 6))))
        wait_until(lambda: service.get_status()["kafka"]["lag"] == 5)
        assert service.get_status()["baskets"] == 1

        registry.failure = None
        assert topics.read_published_rules(service) == get_expected_rules(make_baskets(0, 6))
    status = service.get_status()["kafka"]
    assert (status["paused"], status["rejects"]) == (None, 0)
    assert service.read_log().count("Kafka input is paused") == 1

    topics.send_records(list(map(encode, make_baskets(6, 7))))  # The schema is cached.
    assert topics.wait_until_caught_up(service)["baskets"] == 7
