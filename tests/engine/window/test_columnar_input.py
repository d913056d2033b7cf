"""`Miner.apply` with a sparse matrix, or with a frame that bypasses the layouts."""

import random

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from streamer import InvalidEvent, InvalidInput, Miner
from streamer.ingest.files import dataframes, plain_order_lines


def get_baskets(miner):
    block = miner.view().get_live_baskets()
    return list(zip(block.ids, map(set, block.table), strict=True))


@pytest.mark.parametrize("column_count", [4, 10**9])
def test_apply_matrix_inserts_positive_columns_by_id(column_count):
    matrix = sparse.csr_array(([1, 2, 0, 1, -1], [0, 3, 1, 3, 2], [0, 2, 2, 5]), (3, column_count))
    miner = Miner(min_count=2)
    miner.apply(matrix, ids=np.array([7, 8, 9]))
    miner.apply(matrix[:1], ids=[8], delete=[7], insert={"x": [3]})
    assert get_baskets(miner) == [(9, {3}), (8, {0, 3}), ("x", {3})]


def test_apply_matrix_after_rejected_one_encodes_its_columns_again():
    miner = Miner(max_basket_items=2)
    with pytest.raises(InvalidEvent):
        miner.apply(sparse.csr_array([[1, 1, 1]]))
    miner.apply(insert={"text": ["a", "b"]})
    miner.apply(sparse.csr_array([[1, 0, 1]]), ids=["row"])
    assert get_baskets(miner) == [("text", {"a", "b"}), ("row", {0, 2})]


def test_apply_matrix_without_ids_adds_rows():
    miner = Miner(min_count=2)
    for _ in range(2):
        miner.apply(sparse.eye_array(3))
    assert (len(miner), miner.count([2])) == (6, 2)


@pytest.mark.parametrize(
    ("events", "ids", "message"),
    [
        (sparse.eye_array(3), [1, 2], "has 3 rows"),
        (sparse.eye_array(3), "abc", "not str"),
        (sparse.eye_array(3), 3, "not int"),
        (sparse.eye_array(3, format="csr")[0], None, "two dimensions"),
        (np.eye(3), None, "no dense array"),
        ([], [1], "only with a sparse matrix"),
    ],
)
def test_apply_with_invalid_matrix_or_ids_raises(events, ids, message):
    with pytest.raises(InvalidInput, match=message):
        Miner().apply(events, ids=ids)


@pytest.mark.parametrize(("name", "basket"), [("^o$", "^o$"), ("order", np.array(["order"]))])
def test_apply_frame_with_unusual_column_reference_inserts_orders(name, basket):
    miner, frame = Miner(), pl.DataFrame({name: ["a", "a", "b"], "sku": ["x", "y", "x"]})
    miner.apply(frame, basket=basket, item="sku")
    assert get_baskets(miner) == [("a", {"x", "y"}), ("b", {"x"})]


def test_apply_frame_with_long_item_names_its_basket():
    frame = pl.DataFrame({"order": [1, 1, 2, 2], "sku": ["a", "b", "c", "x" * 200]})
    with pytest.raises(InvalidEvent) as error:
        Miner(max_name_bytes=100).apply(frame, basket="order", item="sku")
    assert (error.value.position, error.value.field) == (1, "items")


@pytest.mark.parametrize("frame_type", [pl.DataFrame, pd.DataFrame])
def test_plain_order_lines_equal_those_of_the_layouts(monkeypatch, frame_type):
    def apply_frame(frame):
        miner = Miner()
        try:
            miner.apply(frame, basket="order", item="sku")
        except InvalidInput as error:
            return str(error)
        return get_baskets(miner)

    rng, plain_count = random.Random(0), 0
    for _ in range(60):
        keys = rng.choice([[3, -1, 20], ["o-1", "007", "7"], ["a", " a", "1.0"], ["order", "b"]])
        items = rng.choice([[1, 2, 30], ["a", " a", "NA", "e\u0301"], ["a", "", "sku", "[1]"]])
        orders = [key for key in rng.choices(keys, k=3) for _ in range(rng.randrange(1, 4))]
        frame = frame_type({"order": orders, "sku": rng.choices(items, k=len(orders))})
        keywords = {"basket": "order", "item": "sku"}
        plain_count += bool(plain_order_lines.read_plain_order_lines(frame, keywords))
        with monkeypatch.context() as patch:
            patch.setattr(dataframes, "read_plain_order_lines", lambda *_: None)
            expected = apply_frame(frame)
        assert apply_frame(frame) == expected
    assert plain_count > 8
