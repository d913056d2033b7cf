"""The side filters, the search and the CSV format of GET /v1/rules."""

import csv
import io

import pytest

from tests.support.http_service import get_json, make_insert_events
from tests.support.processes import ServiceProcess

FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)"]
BASKETS = [
    *([formula, "plain"] for formula in FORMULAS),
    ["Café", "Smørrebrød", 'salt, "fine"', "line\nbreak"],
    ["ham", "hamburger", "1022"],
    [f"item {index}" for index in range(9)],  # More rules than one chunk of the export.
]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    flags = "--min-count", 1, "--min-confidence", 0.1, "--group-by", "store"
    with ServiceProcess(tmp_path_factory.mktemp("export") / "state", *flags) as service:
        events = make_insert_events(dict(enumerate(BASKETS)))
        events[0]["store"] = "=north"
        service.post_events([*events, {"op": "upsert_item", "item": "1022", "label": "=Crème"}])
        yield service


def export_rows(service, **query):
    response = service.http.get("/v1/rules", params={"format": "csv", **query}).raise_for_status()
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    assert response.content.startswith(b'\xef\xbb\xbf"')
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"), newline="")))


def get_sides(service, **query):
    rules = get_json(service, "/v1/rules", **query)["rules"]
    return {(*rule["antecedent"], "→", *rule["consequent"]) for rule in rules}


def test_side_filters_require_exact_items(service):
    assert get_sides(service, antecedent_item="ham", consequent_item="1022") == {
        ("ham", "→", "1022"),
        ("ham", "→", "1022", "hamburger"),
        ("ham", "hamburger", "→", "1022"),
    }
    assert get_sides(service, consequent_item=["ham", "1022"]) == {
        ("hamburger", "→", "1022", "ham")
    }
    assert len(get_sides(service, antecedent_item='salt, "fine"', max_length=2)) == 3
    assert get_sides(service, antecedent_item="ha") == set()


@pytest.mark.parametrize(
    ("search", "item"),
    [
        ("CAFE", "Café"),
        ("cafe\u0301", "Café"),
        ("smorre", "Smørrebrød"),
        ("creme", "1022"),
        ("pláin", "plain"),
    ],
)
def test_search_ignores_case_and_accents(service, search, item):
    assert [entry["item"] for entry in get_json(service, "/v1/items", search=search)["items"]] == [
        item
    ]
    assert get_sides(service, search=search) == get_sides(service, item=item) != set()


def test_csv_without_limit_has_every_rule_once(service):
    rows, page = export_rows(service), get_json(service, "/v1/rules")
    assert len(rows) == len({row["id"] for row in rows}) == page["total"] > 16384
    for name in "id", "count", "confidence", "lift":
        expected = [rule[name] for rule in page["rules"]]
        assert [type(expected[0])(row[name]) for row in rows[:100]] == expected
    assert export_rows(service, offset=3, limit=2) == rows[3:5]
    assert export_rows(service, item="unknown") == []
    assert "p_value" in export_rows(service, limit=1, measures=True)[0].keys() - rows[0].keys()


def test_csv_escapes_formulas_in_items_labels_and_group(service):
    rows = export_rows(service, antecedent_item="plain")
    assert {row["consequent"] for row in rows} == {f"'{formula}" for formula in FORMULAS}
    [row] = export_rows(service, antecedent_item="1022", consequent_item="ham", max_length=2)
    assert (row["antecedent"], row["antecedent_label"]) == ("1022", "'=Crème")
    assert [row["group"] for row in export_rows(service, group="=north")] == ["'=north"] * 2
    [row] = export_rows(service, consequent_item=BASKETS[4][1:])
    assert row["consequent"] == 'Smørrebrød, line\\nbreak, "salt, ""fine"""'
