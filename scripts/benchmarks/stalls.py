"""Single inserts into worst-case windows for incremental updates, as ratios within one run."""

from statistics import median

import numpy as np

from scripts.benchmarks import data
from scripts.benchmarks.report import (
    format_ratio,
    format_seconds,
    print_row,
    print_table_header,
    require_equal_results,
    time_call,
)
from streamer import Miner, mine
from streamer.engine.warmup import warm_up_kernels

INSERT_COUNT = 5


def report_stalls():
    warm_up_kernels(Miner().settings)
    print_table_header(
        f"{INSERT_COUNT} single inserts after a load, each with `view()`",
        *("Window", "Baseline", "Time", "First", "Median", "Slowest"),
        *("Slowest / baseline", "Target", "Strategies"),
    )
    rng = np.random.default_rng(0)
    baskets = [rng.choice(1000, 100, replace=False).tolist() for _ in range(1000 + INSERT_COUNT)]
    measure_case("1,000 baskets of 100 items", baskets, "re-mine", 2)
    measure_case("The same, sliding", baskets, "re-mine", 2, window=1000)
    for _, matrix in data.load_available([("retail",)]):
        baskets = data.to_lists(matrix) + [list(range(10_000))] * (10 + INSERT_COUNT)
        name = "retail and ten 10,000-item baskets"
        measure_case(name, baskets, "plain load", 3, min_support=0.0002)
    baskets = rng.integers(0, 300_000, (270_000 + INSERT_COUNT, 6)).tolist()
    measure_case("291,000 frequent items", baskets, "load", 1 / 50, min_count=2)


def measure_case(name, baskets, baseline, target_ratio, **settings):
    """Load all but the last INSERT_COUNT `baskets`, then insert those one by one."""
    initial_batch = dict(enumerate(baskets[:-INSERT_COUNT]))
    inserts = [{index: baskets[index]} for index in range(len(initial_batch), len(baskets))]
    miner = Miner(**settings)
    baseline_seconds, _ = time_insert(miner, initial_batch)
    seconds, strategies = zip(*(time_insert(miner, batch) for batch in inserts), strict=True)
    if baseline == "re-mine":
        remine_miner = Miner(strategy="remine", **settings)
        remine_miner.apply(insert=initial_batch)
        baseline_seconds = median(time_insert(remine_miner, batch)[0] for batch in inserts)
    elif baseline == "plain load":  # Without the long baskets, which make a load far slower.
        plain_batch = {key: items for key, items in initial_batch.items() if items != baskets[-1]}
        baseline_seconds = median(time_insert(Miner(**settings), plain_batch)[0] for _ in inserts)
    expected = mine(miner.view().get_live_baskets().table, min_count=miner.view().min_count)
    require_equal_results(miner.itemsets() == expected.itemsets(), name)
    durations = map(format_seconds, (baseline_seconds, seconds[0], median(seconds), max(seconds)))
    ratios = format_ratio(max(seconds) / baseline_seconds), format_ratio(target_ratio)
    print_row(name, baseline, *durations, *ratios, ", ".join(dict.fromkeys(strategies)))


def time_insert(miner, batch):
    seconds, (update, _) = time_call(lambda: (miner.apply(insert=batch), miner.view()))
    return seconds, update.strategy
