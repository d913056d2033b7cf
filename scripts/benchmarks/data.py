"""Benchmark inputs as CSR matrices: generated baskets, and public data sets if present."""

import os
import sys
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy import sparse

DATA_DIRECTORY = Path(
    os.environ.get("BENCH_DATA", Path(__file__).resolve().parents[3] / "shared" / "data")
)


def generate_shop(basket_count, items=20_000, length=10, skew=0.9, drift=0.0, seed=0):
    """Return baskets of Zipf-distributed items, a quarter of them in bundles of two to four.

    Over the whole stream, the fraction `drift` of the items is replaced by new items.
    """
    rng = np.random.default_rng(seed)

    def sample_zipf(choice_count, size):
        weights = np.cumsum(1 / (np.arange(choice_count) + 3.0) ** skew)
        return np.searchsorted(weights, rng.random(size) * weights[-1]).astype(np.int32)

    bundles = sample_zipf(items, (items // 10, 4))
    basket_indexes = np.arange(basket_count, dtype=np.int32)
    mean_single_counts = rng.gamma(3, (0.75 * length - 1) / 3, basket_count)
    single_item_rows = np.repeat(basket_indexes, rng.poisson(mean_single_counts) + 1)
    bundle_rows = np.repeat(basket_indexes, rng.poisson(length / 10, basket_count))
    bundle_indexes = sample_zipf(len(bundles), len(bundle_rows))
    is_included = np.arange(4) < 2 + bundle_indexes[:, None] % 3
    is_included &= rng.random(is_included.shape) < 0.85
    rows = np.concatenate([single_item_rows, np.repeat(bundle_rows, is_included.sum(axis=1))])
    columns = np.concatenate(
        [sample_zipf(items, len(single_item_rows)), bundles[bundle_indexes][is_included]]
    )
    if drift:
        replacement_counts = rows * (drift / basket_count) + rng.random(items)[columns]
        columns = columns + items * replacement_counts.astype(np.int32)
    item_codes = rng.permutation(columns.max() + 1).astype(np.int32)
    return sparse.csr_array((np.ones(len(rows), bool), (rows, item_codes[columns])))


def generate_survey(basket_count, question_count, seed=0):
    """Dense rows: one of three answers to each question, mostly skewed and correlated."""
    rng = np.random.default_rng(seed)
    draws = rng.random((basket_count, question_count))
    uncommon_rates = np.geomspace(0.005, 0.6, question_count)
    is_uncommon = draws < uncommon_rates * rng.gamma(2, 0.5, (basket_count, 1))
    columns = 3 * np.arange(question_count) + is_uncommon * rng.integers(1, 3, is_uncommon.shape)
    offsets = np.arange(basket_count + 1, dtype=np.int32) * question_count
    return sparse.csr_array(
        (np.ones(columns.size, bool), columns.ravel().astype(np.int32), offsets)
    )


def load_public_dataset(name, separator=None):
    codes, rows, columns = {}, [], []
    for index, line in enumerate((DATA_DIRECTORY / name).read_text().splitlines()):
        columns += [codes.setdefault(item, len(codes)) for item in line.split(separator)]
        rows += [index] * (len(columns) - len(rows))
    return sparse.csr_array((np.ones(len(rows), bool), (np.int32(rows), np.int32(columns))))


_DATASETS = {
    "retail": partial(load_public_dataset, "retail.dat"),
    "T10I4D100K": partial(load_public_dataset, "T10I4D100K.dat"),
    "groceries": partial(load_public_dataset, "groceries_baskets.csv", ","),
    "mushroom": partial(load_public_dataset, "mushroom.dat"),
    "chess": partial(load_public_dataset, "chess.dat"),
    "shop": partial(generate_shop, 240_000),
    "kiosk, 2 items": partial(generate_shop, 240_000, items=500, length=2, skew=1.1, seed=1),
    "grocer, 20 items": partial(generate_shop, 160_000, items=50_000, length=20, skew=0.6, seed=2),
    "fashion, drifting": partial(generate_shop, 200_000, items=5_000, length=5, drift=1.0, seed=3),
    "store, 70,000 items": partial(generate_shop, 240_000, items=70_000, length=9, skew=1, seed=6),
    "deli, 1,200 items": partial(generate_shop, 240_000, items=1_200, length=4, skew=0.7, seed=7),
    "tiny shop": partial(generate_shop, 1_000, items=200, length=5, seed=4),
    "large shop": partial(generate_shop, 1_000_000, seed=5),
    "survey, 43 items": partial(generate_survey, 60_000, 43),
}


def load_available(cases):
    """Yield (name, matrix, *parameters) for each case. Skips a missing public data set."""
    for name, *parameters in cases:
        try:
            yield name, _DATASETS[name](), *parameters
        except FileNotFoundError as error:
            print(f"skipping {name}: no {error.filename}", file=sys.stderr)


def to_lists(matrix, item_type=int):
    """Return the rows as lists, with a new object for each item as a parser would create."""
    all_items = list(map(item_type, matrix.indices.tolist()))
    return [all_items[start:stop] for start, stop in pairwise(matrix.indptr.tolist())]


def slice_stream(matrix, start, stop):
    """Rows `start:stop` of the stream that repeats `matrix` indefinitely."""
    return matrix[np.arange(start, stop) % matrix.shape[0]]


def make_inserts(matrix, start, stop):
    ids = (f"o{index}" for index in range(start, stop))
    return dict(zip(ids, to_lists(slice_stream(matrix, start, stop), str), strict=True))


def make_events(matrix, start, stop):
    return [{"id": id, "items": items} for id, items in make_inserts(matrix, start, stop).items()]
