"""Write docs/status.md from the declaration of `StatusResponse`."""

from pathlib import Path

from msgspec import inspect

from streamer.service.http.responses import StatusResponse

OUTPUT_PATH = Path(__file__).resolve().parents[1] / "docs" / "status.md"
INTRODUCTION = """\
# Status

`GET /v1/status` returns one JSON object, which `streamer status --format json` prints. Every key
is always present. `a.b` is key `b` of object `a`, and times are in ISO 8601.

The endpoint returns 503 until the state is loaded. It responds during a
[rebuild](kafka.md#rebuilds) or a disk failure, with `ready` false.
[Operations](operations.md#monitoring) lists the Prometheus metrics.

| Key | Type | Description |
|---|---|---|
"""
FOOTER = "\n`python -m scripts.status_reference` generates this page.\n"
SCALAR_TYPE_NAMES = {
    inspect.BoolType: "boolean",
    inspect.IntType: "integer",
    inspect.FloatType: "number",
    inspect.StrType: "string",
    inspect.DateTimeType: "time",
    inspect.NoneType: "null",
    inspect.DictType: "object",
    inspect.StructType: "object",
}


def format_type(value_type):
    match value_type:
        case inspect.UnionType(types=member_types):
            return " or ".join(map(format_type, member_types))
        case inspect.ListType(item_type=item_type):
            return f"array of {format_type(item_type)}s"
        case inspect.TupleType(item_types=item_types):
            return f"[{', '.join(map(format_type, item_types))}]"
    return SCALAR_TYPE_NAMES[type(value_type)]


def iterate_rows(struct_type, key_prefix=""):
    """Yield a table row for each field, followed by the rows of its nested struct, if any."""
    for field in sorted(struct_type.fields, key=lambda field: field.encode_name):
        key, value_type = key_prefix + field.encode_name, field.type.type
        description = field.type.extra_json_schema["description"]
        yield f"| `{key}` | {format_type(value_type)} | {description} |\n"
        for member_type in getattr(value_type, "types", [value_type]):
            if isinstance(member_type, inspect.StructType):
                yield from iterate_rows(member_type, f"{key}.")


def render_reference():
    return INTRODUCTION + "".join(iterate_rows(inspect.type_info(StatusResponse))) + FOOTER


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_reference(), encoding="utf-8")
