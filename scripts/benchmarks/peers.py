"""PyFIM (C) and rusket (Rust), each through its fastest API and with an absolute threshold."""

from itertools import chain, pairwise

import fim
import numpy as np
from rusket import _rusket

from scripts.benchmarks import data
from scripts.benchmarks.report import require_equal_results, time_best_of, time_call


def _run_rusket(miner, offsets, columns, threshold):
    return miner(offsets, columns, int(columns.max()) + 1, threshold, None)


def _to_csr_arrays(baskets):
    offsets = np.cumsum([0, *map(len, baskets)], dtype=np.int32)
    return offsets, np.fromiter(chain.from_iterable(baskets), np.int32, offsets[-1])


def make_peer_runs(matrix, threshold, input_forms=("lists", "CSR")):
    """Return a mining function by peer name. Conversion to `input_forms` is not timed."""
    runs = {}
    offsets, columns = matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32)
    baskets = data.to_lists(matrix)
    for method in ("fpgrowth", "eclat"):
        pyfim_miner, rusket_miner = getattr(fim, method), getattr(_rusket, f"{method}_from_csr")
        runs[f"PyFIM {method}"] = lambda mine=pyfim_miner: mine(
            baskets if "lists" in input_forms else data.to_lists(matrix), supp=-threshold
        )
        # rusket's Eclat takes minutes on sparse data.
        if method == "fpgrowth" or matrix.nnz > 0.01 * np.prod(matrix.shape):
            runs[f"rusket {method}"] = lambda mine=rusket_miner: _run_rusket(
                mine,
                *((offsets, columns) if "CSR" in input_forms else _to_csr_arrays(baskets)),
                threshold,
            )
    return runs


def time_fastest_peer(matrix, result, input_forms=("lists", "CSR")):
    """Return the fastest peer's name and seconds. Exits if its itemsets differ from `result`."""
    runs = make_peer_runs(matrix, result.min_count, input_forms)
    first_run_seconds = {name: time_call(run)[0] for name, run in runs.items()}
    candidate_names = [
        name for name in runs if first_run_seconds[name] < 1.5 * min(first_run_seconds.values())
    ]
    timings = {name: time_best_of(runs[name], repeats=3) for name in candidate_names}
    name = min(timings, key=lambda name: timings[name][0])
    require_same_itemsets(result, timings[name][1], name)
    return name, min(timings[name][0], first_run_seconds[name])


def require_same_itemsets(result, peer_result, name):
    if isinstance(peer_result, tuple):
        counts, offsets, items = (part.tolist() for part in peer_result)
        peer_result = zip(
            (items[start:stop] for start, stop in pairwise(offsets)), counts, strict=True
        )

    def to_comparable(pairs):  # PyFIM omits the itemsets that every basket contains.
        return {
            (*sorted(map(int, items)), count) for items, count in pairs if count < result.baskets
        }

    own_itemsets = ((record.items, record.count) for record in result.itemsets().iterate_records())
    require_equal_results(to_comparable(own_itemsets) == to_comparable(peer_result), name)
