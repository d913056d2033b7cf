"""Hit rate of `recommend` against item-kNN and EASE, on the same hidden items."""

import sys
from statistics import geometric_mean

import numpy as np
from scipy import sparse

from scripts.benchmarks import data
from scripts.benchmarks.report import print_row, print_table_header
from streamer import mine
from streamer.evaluation.accuracy import evaluate_history
from streamer.evaluation.history import ITEM_COUNTS_ONLY, History
from streamer.ingest.files.reader import read_baskets
from streamer.settings.evaluation_settings import EvaluationSettings
from streamer.settings.file_settings import FileSettings
from streamer.settings.service_settings import build_miner_settings

# EASE inverts a dense matrix, so it is fitted on this many of the most frequent items.
EASE_ITEM_COUNT = 4000
EASE_PENALTIES = (100, 1000)
CHUNK_ROWS = 500


def read_file(name, **settings):
    path = data.DATA_DIRECTORY / name
    path.stat()
    return read_baskets([path], FileSettings(**settings))


# The ranking's constants were chosen on the first five, and never on the others.
SHOPS = {
    "retail": lambda: read_file("retail.dat"),
    "groceries": lambda: read_file("groceries_baskets.csv"),
    "online retail": lambda: read_file(
        "online_retail.csv.gz", basket="InvoiceNo", item="StockCode", quantity="Quantity"
    ),
    "generated": lambda: data.generate_shop(60_000, items=8000),
    "T10I4D100K": lambda: read_file("T10I4D100K.dat"),
    "bakery (held out)": lambda: read_file(
        "BreadBasket_DMS.csv", basket="Transaction", item="Item"
    ),
    "generated, flat (held out)": lambda: data.generate_shop(
        40_000, items=5000, length=15, skew=0.6, seed=2
    ),
    "generated, drifting (held out)": lambda: data.generate_shop(
        60_000, items=3000, length=5, drift=1.0, seed=3
    ),
}


def report_accuracy():
    print_table_header(
        "Hit rate at 5: the service's default settings, with fallback",
        *("Shop", "Trials", "Best sellers", "kNN, confidence", "kNN, cosine", "EASE", "streamer"),
        "Over the better kNN",
    )
    settings, options, ratios = build_miner_settings({}), EvaluationSettings(), []
    for name, load_baskets in SHOPS.items():
        try:
            history = History(mine(load_baskets(), **ITEM_COUNTS_ONLY).get_live_baskets().table)
        except FileNotFoundError as error:
            print(f"skipping {name}: no {error.filename}", file=sys.stderr)
            continue
        evaluation = evaluate_history(history, settings, options)
        confidence, cosine, ease = _measure_peers(history, settings, options)
        ratios.append(evaluation.hit_rate / max(confidence, cosine))
        rates = evaluation.baseline_hit_rate, confidence, cosine, ease, evaluation.hit_rate
        print_row(name, evaluation.trials, *(f"{rate:.1%}" for rate in rates), f"{ratios[-1]:.3f}")
    print(f"\nGeometric mean {geometric_mean(ratios):.3f}; lowest {min(ratios):.3f}.")


def _measure_peers(history, settings, options):
    """Return the hit rates of both kNN models, which use every pair, and of the better EASE."""
    table, training_count = history.table, history.get_training_count(options.holdout)
    trials = list(history.iterate_trials(training_count, settings))
    codes = {str(item): code for code, item in enumerate(table.items)}
    training = _make_matrix(table.offsets, table.codes, len(codes))[:training_count]
    carts = _make_matrix(
        np.cumsum([0, *(len(trial.cart) for trial in trials)]),
        [codes[item] for trial in trials for item in trial.cart],
        len(codes),
    )
    hidden_codes = np.array([codes[trial.hidden_item] for trial in trials])
    pair_counts, item_counts = (training.T @ training).tocsr(), training.sum(axis=0)
    # Best sellers break ties, which gives the peers a fallback too.
    popularity = np.argsort(np.argsort(item_counts, kind="stable")) * 1e-15

    def measure_hit_rate(compute_scores):
        hit_count = 0
        for start in range(0, len(trials), CHUNK_ROWS):
            chunk, hidden = carts[start : start + CHUNK_ROWS], hidden_codes[start:][:CHUNK_ROWS]
            scores = compute_scores(chunk) + popularity
            scores[chunk.nonzero()] = -np.inf
            hidden_scores = scores[np.arange(len(hidden)), hidden, None]
            hit_count += np.count_nonzero((scores >= hidden_scores).sum(axis=1) <= options.k)
        return hit_count / len(trials)

    inverse = sparse.diags_array(1 / np.maximum(item_counts, 1))
    models = inverse @ pair_counts, inverse.sqrt() @ pair_counts @ inverse.sqrt()
    rates = [measure_hit_rate(lambda chunk, w=w: (chunk @ w).toarray()) for w in models]
    ease_models = (_fit_ease(pair_counts, item_counts, penalty) for penalty in EASE_PENALTIES)
    return *rates, max(map(measure_hit_rate, ease_models))


def _fit_ease(pair_counts, item_counts, penalty):
    """Return the scoring function of EASE: a ridge regression of each item on the others."""
    codes = np.argsort(-item_counts)[:EASE_ITEM_COUNT]
    gram = pair_counts[codes][:, codes].toarray() + penalty * np.eye(len(codes))
    precision = np.linalg.inv(gram.astype(np.float32))
    weights = precision / -np.diag(precision)

    def compute_scores(chunk):
        scores = np.zeros(chunk.shape)
        scores[:, codes] = chunk[:, codes].astype(np.float32) @ weights
        return scores

    return compute_scores


def _make_matrix(offsets, codes, item_count):
    shape = len(offsets) - 1, item_count
    return sparse.csr_array((np.ones(len(codes)), codes, offsets), shape=shape)
