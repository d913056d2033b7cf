"""Converts iterables, matrices and tables of baskets to a `BasketSet`."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from streamer.engine.runtime.arrays import Int32Array, Int64Array, lengths_to_offsets
from streamer.engine.window.basket_set import BasketSet, normalize_baskets
from streamer.engine.window.interner import InvalidValueError
from streamer.engine.window.string_table import NOT_ARRAY
from streamer.engine.window.vocabulary import RESERVED_ITEM_REASON, Vocabulary
from streamer.errors import InvalidInput
from streamer.model.basket_table import BasketTable
from streamer.model.events import EventBatch
from streamer.settings.mining_settings import ItemsetSettings

_SAMPLE_BASKETS = 50
_MAX_MAPPED_COLUMNS = 2**22  # A window keeps a code for each column of a matrix up to this width.


def to_basket_set(
    baskets: Any, settings: ItemsetSettings, vocabulary: Vocabulary | None = None
) -> BasketSet:
    vocabulary = Vocabulary(settings, is_lazy=True) if vocabulary is None else vocabulary
    baskets = np.asarray(baskets) if isinstance(baskets, np.matrix) else baskets
    if get_library_name(baskets) == "scipy" or _is_one_hot(baskets):
        baskets = _convert_matrix(baskets)
    if isinstance(baskets, BasketTable):
        offsets = np.require(baskets.offsets, np.int64, ["C", "W"])
        values = np.require(baskets.codes, np.int32, ["C", "W"])
        code_map = vocabulary.add_items(baskets.items)
    else:
        offsets, values, code_map = _encode_iterable(baskets, vocabulary)
    if vocabulary.get_reserved_mask(code_map).any():
        raise InvalidInput(f"a basket {RESERVED_ITEM_REASON}")
    return normalize_baskets(offsets, values, code_map, vocabulary, settings)


def convert_sparse_matrix(matrix: Any, ids: Iterable[Any] | None) -> EventBatch:
    """Return an insert per row. Without `ids`, each gets a new one."""
    if matrix.ndim != 2:
        raise InvalidInput("the matrix must have two dimensions; for one row, write matrix[[row]]")
    if ids is not None and (isinstance(ids, str) or not isinstance(ids, Iterable)):
        raise InvalidInput(f"ids must be a list with an id for each row, not {type(ids).__name__}")
    table = _convert_matrix(matrix, _MAX_MAPPED_COLUMNS)
    offsets = np.require(table.offsets, np.int64, ["C", "W"])
    if ids is None:
        ids = map(secrets.token_hex(6).__add__, map(":{}".format, range(1, len(table) + 1)))
    id_list = ids.tolist() if isinstance(ids, np.ndarray) else list(ids)
    if len(id_list) != len(table):
        raise InvalidInput(
            f"ids has {len(id_list):,} values, but the matrix has {len(table):,} rows"
        )
    return EventBatch.from_inserts(id_list, BasketTable(offsets, table.codes, table.items))


def get_library_name(value: object) -> str:
    """Return the top-level package of `value`'s type, so that a type test needs no import."""
    return type(value).__module__.partition(".")[0]


def _is_one_hot(baskets: Any) -> bool:
    if not isinstance(baskets, np.ndarray) or baskets.ndim != 2 or baskets.dtype.kind not in "biuf":
        return False
    # A row of three or more values that are all 0 or 1 cannot be a list of distinct items.
    if baskets.dtype == bool:
        return True
    return baskets.shape[1] > 2 and bool(
        ((baskets == 0) | (baskets == 1) | np.isnan(baskets)).all()
    )


def _reject_count_matrix(rows: Sequence[Any], *, is_array: bool) -> None:
    """Raise InvalidInput if `rows` look like flags or quantities by item, which have many zeros.

    Lists are usually baskets, so they must also repeat values, which a basket seldom does.
    """
    if len(rows) < 2 or not all(isinstance(row, list | tuple | np.ndarray) for row in rows):
        return
    if len(set(map(len, rows))) > 1 or not all(isinstance(v, Real) for row in rows for v in row):
        return
    is_flags = all(value in (0, 1) for row in rows for value in row)
    zero_count = sum(0 in row for row in rows)
    repeat_count = sum(len(set(row)) < len(row) for row in rows)
    has_repeats = (
        repeat_count > 0 if is_flags else 2 * repeat_count >= len(rows) and len(rows[0]) > 2
    )
    if (is_flags or 2 * zero_count >= len(rows)) and (is_array or has_repeats) and len(rows[0]) > 1:
        raise InvalidInput(
            "the rows may be flags or quantities by item: if each column is an item, pass "
            "numpy.array(baskets) > 0; if the values are the items, pass map(set, baskets)"
        )


def _convert_matrix(matrix: Any, max_columns: int = 0) -> BasketTable:
    """Convert a dense or sparse matrix. A basket's items are the indexes of its positive cells.

    The table lists every column, unless they outnumber both `max_columns` and the cells.
    """
    columns: Any
    if isinstance(matrix, np.ndarray):
        is_present = matrix if matrix.dtype == bool else matrix > 0
        offsets = lengths_to_offsets(np.count_nonzero(is_present, axis=1))
        columns = np.nonzero(is_present)[1]
    else:
        matrix = matrix.tocsr()
        offsets, columns, is_present = matrix.indptr, matrix.indices, matrix.data > 0
        if not is_present.all():
            offsets, columns = lengths_to_offsets(is_present)[offsets], columns[is_present]
    if matrix.shape[1] <= max(max_columns, len(columns)):
        return BasketTable(offsets, columns, range(matrix.shape[1]))
    used_columns, codes = np.unique(columns, return_inverse=True)
    return BasketTable(offsets, codes.astype(np.int32), used_columns.tolist())


def _encode_iterable(
    baskets: Any, vocabulary: Vocabulary
) -> tuple[Int64Array, Int32Array, Int32Array]:
    """Return the offsets, the raw item handles, and the code of each handle."""
    if isinstance(baskets, str | bytes) or not hasattr(baskets, "__iter__"):
        raise InvalidInput(
            f"baskets must be an iterable of baskets, not {type(baskets).__name__}; "
            "to mine a file, read it into a DataFrame or run `streamer mine`"
        )
    basket_list = list(baskets.values()) if isinstance(baskets, Mapping) else baskets
    if not isinstance(basket_list, list) or (basket_list and hasattr(basket_list[0], "__next__")):
        # An iterator from groupby must be consumed before the next one is requested.
        basket_list = [
            list(basket) if hasattr(basket, "__next__") else basket for basket in basket_list
        ]
    _reject_count_matrix(basket_list[:_SAMPLE_BASKETS], is_array=isinstance(baskets, np.ndarray))
    try:
        offsets, raw_items, code_map = vocabulary.encode_items(basket_list, accept_floats=True)
    except InvalidValueError as error:
        if error.error_code == NOT_ARRAY:
            type_name = type(basket_list[error.position]).__name__
            message = f"basket {error.position} must be a list of items, not {type_name}"
        else:
            message = f"item {error.index} of basket {error.position} must be text or an integer"
        raise InvalidInput(message) from None
    return offsets, raw_items, code_map[: vocabulary.raw_item_count]
