import polars as pl
import pytest

EXPECTED_BASKETS = [{"tea", "rye"}, set(), {"jam", "rye"}]


@pytest.mark.parametrize(
    "content",
    [
        "tea,jam,rye\n1,0,1\n0,0,0\n0,1,1\n",
        "tea;jam;rye\n1,0;0,0;1e0\n\n0;0;0\n0.0;1.00;1\n;;\n",
        "Id,tea,jam,rye\n0,TRUE,FALSE,TRUE\n1,FALSE,FALSE,FALSE\n2,FALSE,TRUE,TRUE\nEnd\n",
        ",tea,jam,rye\n0,True,False,True\n1,False,False,False\n2,False,True,True\n",
        "Sales\n\nshopper,tea,jam,rye\nann,yes,,yes\nbob,,,\ncy,,yes,yes\n",
        '{"tea":true,"rye":true}\n{"tea":false}\n{"jam":1,"rye":1}\n',
    ],
)
def test_onehot_in_any_text_variant_returns_same_baskets(load_baskets, content):
    assert load_baskets(content) == EXPECTED_BASKETS


def test_onehot_json_with_key_after_sample_includes_item(load_baskets):
    content = '{"a":true,"b":true}\n' + '{"a":true}\n' * 1500 + '{"c":true}\n'
    assert load_baskets(content)[-1] == {"c"}


def test_onehot_parquet_returns_same_baskets(load_baskets, tmp_path):
    frame = pl.DataFrame(
        {item: [item in basket for basket in EXPECTED_BASKETS] for item in ("tea", "jam", "rye")}
    )
    frame.write_parquet(path := tmp_path / "a.parquet")
    assert load_baskets(path) == EXPECTED_BASKETS


def test_onehot_with_explicit_layout_ignores_and_reports_other_columns(
    load_baskets, get_error, report_lines
):
    content = "Id,shop,tea,jam,rye\n7,east,x,,x\n8,east,,,\n9,west,,x,x\n"
    assert "--layout onehot" in get_error(content)
    assert load_baskets(content, layout="onehot") == EXPECTED_BASKETS
    assert report_lines[0].endswith("3 items, ids in Id, ignoring shop")


def test_onehot_with_id_column_uses_its_ids(load_events):
    assert [event.id for event in load_events("Id,a,b\nx,1,0\ny,0,1\n")] == ["x", "y"]


def test_onehot_with_duplicate_id_requires_basket_setting(load_baskets, get_error):
    content = "order_id,a,b\n7,1,0\n7,0,1\n8,0,0\n"
    assert "order_id has a duplicate id" in get_error(content)
    assert load_baskets(content, basket="order_id") == [{"a", "b"}, set()]
    assert load_baskets(content, basket="none") == [{"a"}, {"b"}, set()]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("a,b\n" + "1,0\n" * 20 + "1,z\n", "row 22, column b: 'z' is not true/false"),
        ("a,b\n-,-\n" + "1,0\n" * 20, "row 2, column a: '-' is not true/false"),
    ],
)
def test_onehot_with_non_boolean_cell_reports_row_and_column(get_error, content, expected_message):
    assert expected_message in get_error(content)
