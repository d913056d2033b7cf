"""Expressions, and each part of jmespath's private API on which they depend."""

import jmespath
import pytest

from streamer import InvalidEvent, InvalidSetting
from streamer.ingest.records.expressions import Expression
from tests.support.adapter_pipeline import AdapterPipeline, make_record


@pytest.mark.parametrize("text", ["a.b", "c[1:]", "c[?@ > `1`]", "length(c)", "missing"])
def test_reused_interpreter_equals_public_search(text):
    expression = Expression("items", text)
    for message in ({"a": {"b": 1}, "c": [1, 2]}, {"c": []}):
        assert expression(message) == jmespath.search(text, message)


def test_function_table_rejects_nested_unknown_function():
    with pytest.raises(InvalidSetting, match=r"where calls lower\(\)"):
        Expression("where", "a[:2] && length(lower(b))")


@pytest.mark.parametrize("text", ['a == "b"', 'a != "b"', "a == true", "a != false"])
def test_lexer_detects_misquoted_literal(text):
    with pytest.raises(InvalidSetting, match="where compares with"):
        Expression("where", text)


@pytest.mark.parametrize(
    ("text", "fields", "reads_whole_root"),
    [
        ("a == 'x' && !b", ["a", "b"], False),
        ('a.x == @."b"', ["a", "b"], False),
        ("a[?x > `1`].y | length(@) > `0`", ["a"], False),
        ("max_by(a, &x).y || {z: b[0]}", ["a", "b"], False),
        ("contains(values(@), a)", ["a"], True),
        ("contains(*, 'x')", [], True),
    ],
)
def test_root_fields_from_ast_exclude_nested_fields(text, fields, reads_whole_root):
    expression = Expression("where", text)
    assert expression.get_root_fields() == fields
    assert expression.reads_whole_root() == reads_whole_root


def test_expression_type_error_names_field_without_content():
    with pytest.raises(InvalidEvent) as error:
        Expression("items", "keys(skus)")({"skus": "secret"})
    assert str(error.value) == (
        "event 0, field items: cannot be evaluated: "
        "the JMESPath expression for items received a value of the wrong type"
    )


def test_expression_null_result_error_names_field():
    adapter = AdapterPipeline({"mapping": {"id": "ref", "items": "skus"}}).adapter
    error = adapter.decode_records([make_record({"ref": 1})]).rejects[0]
    assert f"{error.field} {error.reason}" == "items is missing: mapping.items returned null or []"
