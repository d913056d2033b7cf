from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

from streamer import InvalidInput, InvalidSetting, Miner, mine

with_frame_types = pytest.mark.parametrize(
    "make_frame", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table]
)


def count_itemsets(data, **keywords):
    itemsets = mine(data, min_count=1, **keywords).itemsets()
    return {tuple(sorted(items, key=str)): count for items, count in itemsets.items()}


@with_frame_types
@pytest.mark.parametrize(("first", "second"), [("007", "NA"), (7, 900719925474099301)])
def test_mine_frame_in_any_layout_preserves_item_types(make_frame, first, second):
    expected = {(first,): 2, (second,): 1, (first, second): 1}
    lines = make_frame(
        {
            "order": [1, 2, 1, 2, 2],
            "sku": [first, first, second, second, second],
            "n": [1, 1, 1, 2, -2],
        }
    )
    assert count_itemsets(lines, basket="order", item="sku", quantity="n") == expected
    assert count_itemsets(make_frame({"cart": [[first, second], [first]]})) == expected
    orders = make_frame({"id": [1, 2], "cart": [[first, second], [first]]})
    assert count_itemsets(orders, basket="id", item="cart") == expected


@with_frame_types
def test_mine_onehot_frame_counts_items_and_empty_baskets(make_frame):
    table = make_frame({"p": [True, True, False], "q": [1, 0, 0]})
    assert count_itemsets(table) == {("p",): 2, ("q",): 1, ("p", "q"): 1}
    assert mine(table).baskets == 3


def test_mine_boolean_frame_is_onehot_for_any_names_and_size():
    assert count_itemsets(pd.DataFrame(np.eye(2, dtype=bool))) == {(0,): 1, (1,): 1}
    assert count_itemsets(pd.DataFrame({"p": [True, False]})) == {("p",): 1}
    assert count_itemsets(pd.DataFrame({"p": [], "q": []}, dtype=bool)) == {}


@pytest.mark.parametrize("dtype", ["float64", "Int64", "object"])
def test_mine_frame_with_missing_value_keeps_integer_items(dtype):
    lines = pd.DataFrame({"order": [1, 1, 2], "sku": pd.Series([7, 8, None], dtype=dtype)})
    assert count_itemsets(lines, basket="order", item="sku") == {(7,): 1, (8,): 1, (7, 8): 1}


def test_mine_pandas_frame_accepts_index_categories_sets_and_padding():
    expected = {("p",): 2, ("q",): 1, ("p", "q"): 1}
    lines = pd.DataFrame({"order": [1, 1, 2], "sku": pd.Categorical(["p", "q", "p"])})
    assert count_itemsets(lines.set_index("order"), basket="order", item="sku") == expected
    assert count_itemsets(pd.DataFrame({"cart": [{"p", "q"}, np.array(["p"])]})) == expected
    assert count_itemsets(pd.DataFrame([["p", "q"], ["p", None]])) == expected


@with_frame_types
def test_mine_frame_with_label_returns_labels_as_items(make_frame):
    lines = make_frame({"order": [1], "sku": [7], "name": ["tea"]})
    assert count_itemsets(lines, basket="order", item="sku", label="name") == {("tea",): 1}


@with_frame_types
def test_mine_ambiguous_frame_suggests_keywords(make_frame):
    lines = make_frame({"order": [1, 1], "sku": ["p", "q"], "qty": [1, -1]})
    with pytest.raises(InvalidInput, match="basket='order', item='sku', quantity='qty'"):
        mine(lines)
    with pytest.raises(InvalidInput, match=r"(?s)quantity='qty'.*quantity='none'"):
        mine(lines, basket="order", item="sku")


def test_mine_frame_error_quotes_flag_like_data_verbatim():
    lines = pl.DataFrame({"order": [1, 1], "sku": ["p", "q"], "--qty x": ["1,200", "1"]})
    with pytest.raises(InvalidInput) as error_info:
        mine(lines, basket="order", item="sku", quantity="--qty x")
    assert str(error_info.value) == (
        "data frame: row 1, column --qty x: '1,200' has an ambiguous decimal separator: "
        "add decimal='point' or decimal='comma'"
    )


def test_mine_frame_mixing_strings_and_lists_is_rejected():
    with pytest.raises(InvalidInput, match="nested or mixed values"):
        mine(pd.DataFrame({"cart": [["p"], "pq"]}))


def test_mine_frame_with_nested_items_is_rejected():
    with pytest.raises(InvalidInput, match="nested or mixed values"):
        mine(pd.DataFrame({"cart": [[{"sku": "p"}]]}))


PQ_AND_P = {("p",): 2, ("q",): 1, ("p", "q"): 1}
COLUMNS_01_AND_0 = {(0,): 2, (1,): 1, (0, 1): 1}
LISTS = [["p", "q", np.nan], ["p", None, pd.NA]]


@pytest.mark.parametrize(
    "container",
    [
        LISTS,
        np.array(LISTS, object),
        pd.DataFrame({"cart": [*LISTS, np.nan]}),
        pd.Series([*LISTS, np.nan]),
        pl.Series([["p", "q", None], ["p"], None]),
        pa.chunked_array([[["p", "q", None]], [["p"], None]]),
    ],
)
def test_missing_values_are_not_items_in_any_container(container):
    assert count_itemsets(container) == PQ_AND_P
    assert mine(container).baskets == 2


@pytest.mark.parametrize("convert", [np.array, scipy.sparse.csr_matrix])
def test_nan_in_matrix_is_absent(convert):
    assert count_itemsets(convert([[1, 1, np.nan], [1, np.nan, 0]])) == COLUMNS_01_AND_0


def test_dense_matrix_from_csr_is_mined():
    matrix = scipy.sparse.csr_matrix([[1, 1, 0], [1, 0, 0]]).todense()
    assert count_itemsets(matrix) == COLUMNS_01_AND_0


@pytest.mark.parametrize(
    "rows", [np.array([[2, 1, 0], [3, 0, 0]]), [[1, 1, 0], [1, 0, 0]], [[1, 1], [1, 0]]]
)
def test_rows_of_flags_or_quantities_are_rejected_with_working_advice(rows):
    with pytest.raises(InvalidInput, match=r"numpy.array\(baskets\) > 0.* map\(set, baskets\)"):
        mine(rows)
    assert count_itemsets(np.array(rows) > 0) == COLUMNS_01_AND_0
    assert mine(map(set, rows)).count([0]) >= 1


def test_integer_and_whole_float_are_one_item():
    lines = pd.DataFrame({"order": [1, 2], "sku": pd.Series([11, 11.0], dtype=object)})
    assert count_itemsets(lines, basket="order", item="sku") == {(11,): 2}
    assert count_itemsets([[11], [11.0]]) == {(11,): 2}


def test_named_index_of_boolean_frame_is_not_an_item():
    frame = pd.DataFrame({"p": [True, True], "q": [True, False]}).rename_axis("customer")
    assert count_itemsets(frame) == count_itemsets(frame.astype(int)) == PQ_AND_P


@pytest.mark.parametrize("values", ["qty", ["qty"]])
def test_unstacked_frame_has_its_columns_as_items(values):
    lines = pd.DataFrame({"order": ["a", "a", "b"], "sku": ["p", "q", "p"], "qty": [3, 2, 5]})
    pivot = lines.groupby(["order", "sku"])[values].sum().unstack()
    assert count_itemsets(pivot) == count_itemsets(pivot.notna()) == PQ_AND_P
    assert mine(pivot).supporting(["p"]) == ["a", "b"]


@with_frame_types
def test_unused_nested_column_is_ignored(make_frame):
    lines = {"order": [1, 1, 2], "sku": ["p", "q", "p"], "extra": [[{"a": 1}]] * 3}
    assert count_itemsets(make_frame(lines), basket="order", item="sku") == PQ_AND_P


@with_frame_types
@pytest.mark.parametrize(
    "ids", [[70, 50, 60], ["c", "a", "b"], [date(2026, 1, n) for n in (3, 1, 2)]]
)
def test_supporting_returns_basket_values(make_frame, ids):
    first, second, third = ids
    lines = make_frame(
        {"id": [first, second, third, second], "sku": [None, "q", "p", "p"], "till": [1, 1, 2, 1]}
    )
    assert mine(lines, basket="id", item="sku").supporting(["p"]) == [second, third]
    assert mine(lines, basket=["id", "till"], item="sku").supporting(["q"]) == [(second, 1)]


@with_frame_types
def test_supporting_without_key_returns_positions_in_frame(make_frame):
    assert mine(make_frame({"cart": [None, ["q"], ["p"]]})).supporting(["p"]) == [2]


@with_frame_types
def test_miner_apply_frame_inserts_in_time_order_and_deletes_refunds(make_frame):
    days = [datetime(2026, 1, day, tzinfo=UTC) for day in (20, 20, 1, 19)]
    lines = {"order": [3, 3, 1, 2], "sku": [7, 8, 7, 7], "qty": [1, 1, 1, 1], "at": days}
    columns = {"basket": "order", "item": "sku", "quantity": "qty"}
    miner = Miner(min_count=1, window="7d")
    miner.apply(make_frame(lines), **columns, time="at")
    assert miner.view().supporting([7]) == [2, 3]
    assert miner.itemsets()[{7, 8}] == 1

    miner.apply(make_frame({"order": [2, 2], "sku": [7, 7], "qty": [1, -1]}), **columns)
    assert miner.view().supporting([7]) == [3]


def test_miner_apply_frames_without_ids_accumulates_baskets():
    miner, frame = Miner(min_count=1), pd.DataFrame({"p": [True, True], "q": [True, False]})
    miner.apply(frame)
    miner.apply(frame)
    miner.apply(frame.rename_axis("id"))
    miner.apply(frame.rename_axis("id"), delete=[1])
    assert (len(miner), miner.count(["q"])) == (5, 3)


def test_miner_apply_with_column_keyword_and_no_frame_is_rejected():
    with pytest.raises(InvalidSetting, match="basket only as a file setting"):
        Miner().apply([], basket="id")


def test_crosstab_margins_are_not_a_basket_or_an_item():
    orders, items = pd.Series([1, 1, 2, 3], name="no"), pd.Series([*"pqpr"], name="sku")
    table = pd.crosstab(orders, items, margins=True)
    assert count_itemsets(table) == PQ_AND_P | {("r",): 1}
    assert mine(table).baskets == 3
