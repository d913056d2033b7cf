import re
from pathlib import Path

import jsonschema
import pytest
from openapi_spec_validator import validate
from starlette.routing import Route

from streamer.service.http.app import HttpApi
from streamer.service.service import Service
from streamer.service.storage.state_store import StateStore
from streamer.settings.http_settings import HttpSettings
from streamer.settings.service_settings import ServiceSettings, build_miner_settings
from tests.support.http_service import get_json, make_pair_events, stream_updates

HTTP_DOC_PATH = Path(__file__).parents[3] / "docs" / "http.md"


@pytest.fixture(scope="module")
def document(static_service):
    return get_json(static_service, "/openapi.json")


def validate_value(document, value, schema):
    jsonschema.validate(value, schema | {"components": document["components"]})


def test_openapi_document_is_valid(document):
    validate(document)


def test_openapi_paths_equal_routes(document, tmp_path):
    with StateStore(tmp_path / "state") as store:
        service = Service(store, ServiceSettings(), build_miner_settings({}), {})
        routes = HttpApi(service, HttpSettings(), max_depth=8).create_application().routes
    served_operations = {
        (route.path, method.lower())
        for route in routes
        if isinstance(route, Route)
        for method in route.methods - {"HEAD"}
    }
    assert served_operations == {
        (path, method) for path, methods in document["paths"].items() for method in methods
    }


def test_openapi_schemas_accept_real_responses(document, service):
    def validate_response(response, path, method="get", status_code="200"):
        content = document["paths"][path][method]["responses"][status_code]["content"]
        schema = content[response.headers["content-type"].replace("/html; charset=utf-8", "/html")]
        if response.headers["content-type"] == "application/json":
            validate_value(document, response.json(), schema["schema"])

    with stream_updates(service) as events:
        snapshot = next(events)[2]
        validate_response(
            service.http.post("/v1/events", json=make_pair_events("described")),
            "/v1/events",
            "post",
        )
        validate_value(document, snapshot, {"$ref": "#/components/schemas/SnapshotMessage"})
        validate_value(document, next(events)[2], {"$ref": "#/components/schemas/UpdateMessage"})
    validate_response(service.http.post("/v1/events", json={}), "/v1/events", "post", "default")

    rule = get_json(service, "/v1/rules", measures=True)["rules"][0]
    validate_value(document, rule, {"$ref": "#/components/schemas/MeasuredRule"})
    grouped_paths = {"/v1/groups", "/v1/compare"}  # This service has no `group_by`.
    for path in document["paths"].keys() - {"/v1/events", "/v1/updates", *grouped_paths}:
        parameters = document["paths"][path]["get"]["parameters"]
        query = {
            entry["name"]: "described-a" if entry["name"] == "item" else entry["schema"]["default"]
            for entry in parameters
            if "default" in entry["schema"] or entry["name"] == "item"
        }
        response = service.http.get(path.format(id=rule["id"]), params=query)
        validate_response(response.raise_for_status(), path)


def test_http_doc_names_every_path_parameter_and_setting(document):
    code = " ".join(re.findall(r"`+([^`]+)`+", HTTP_DOC_PATH.read_text()))
    words = set(re.findall(r"[\w/{}.-]+", code))
    operations = [entry for methods in document["paths"].values() for entry in methods.values()]
    parameters = {entry["name"] for operation in operations for entry in operation["parameters"]}
    assert {*document["paths"], *parameters, *HttpSettings.get_names()} - words == set()
