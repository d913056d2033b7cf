from fractions import Fraction

import pytest
from starlette.datastructures import QueryParams

from streamer.errors import InvalidInput
from streamer.service.http.query_parameters import RuleQuery, parse_query
from streamer.settings.mining_settings import RuleSettings


@pytest.mark.parametrize(
    ("query_string", "expected"),
    [
        ("", {}),
        ("limit=007&offset=1_000", {"limit": 7, "offset": 1000}),
        ("sort=P_Value&order=ASC", {"sort": "p_value", "order": "asc"}),
        ("measures=YES&prune_redundant=0", {"measures": True, "prune_redundant": False}),
        ("item=a,b&item=+c&item=c", {"item": ("a,b", "c")}),
        ("antecedents=a,+b", {"antecedents": ("a", "b")}),
        ("consequents=a,b&consequents=c", {"consequents": ("a,b", "c")}),
        ("min_lift=3/2&min_support=.5", {"min_lift": 1.5, "min_support": 0.5}),
    ],
)
def test_parse_query_valid_text_returns_typed_values(query_string, expected):
    assert parse_query(RuleQuery, QueryParams(query_string)) == RuleQuery(**expected)


@pytest.mark.parametrize(
    "query_string",
    [
        "limit=1.0",
        "offset=2147483648",
        "max_length=0",
        "max_length=null",
        "order=",
        "measures=on",
        "min_lift=nan",
        "min_support=1/0",
        "antecedents=a,,b",
        "item=a&item=+",
        "search=a&search=b",
        "max_rules=1",
    ],
)
def test_parse_query_invalid_text_names_parameter(query_string):
    with pytest.raises(InvalidInput, match=f"parameter '?{query_string.partition('=')[0]}"):
        parse_query(RuleQuery, QueryParams(query_string))


@pytest.mark.parametrize("text", ["5/7", "0.07", "57.000000e-2"])
def test_parse_query_threshold_stays_exact(text):
    filters = parse_query(RuleQuery, QueryParams(min_confidence=text)).get_setting_filters()
    assert RuleSettings(**filters).min_confidence == Fraction(text)
