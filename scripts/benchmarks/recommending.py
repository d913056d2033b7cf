"""Latency of `related` and `recommend`, against the `fill=True` that preceded related items.

Each implementation runs this file in its own process, with its source tree on the path.
"""

import json
import os
import random
import subprocess
import sys
import time
from statistics import mean, median

BASELINE_COMMIT = "f52036e"
BASKET_COUNT = 150_000
REQUEST_COUNT = 500
COLD_REQUEST_COUNT = 40


def report_recommendations():
    from scripts.benchmarks.report import (
        format_ratio,
        format_seconds,
        print_row,
        print_table_header,
    )

    baseline = _run_worker(BASELINE_COMMIT)
    print_table_header(
        f"Recommendations on {BASKET_COUNT:,} baskets, k = 10: the median (and the mean)",
        *("Request", f"fill=True at {BASELINE_COMMIT}", "Now", "Speed-up"),
    )
    for name, durations in _run_worker(None).items():
        old, new = ((median(values), mean(values)) for values in (baseline[name], durations))
        print_row(
            name,
            *("{} ({})".format(*map(format_seconds, seconds)) for seconds in (old, new)),
            f"{format_ratio(old[0] / new[0])} ({format_ratio(old[1] / new[1])})",
        )


def _run_worker(commit):
    from scripts.benchmarks.baseline import get_commit_environment

    env = os.environ | get_commit_environment(commit)
    return json.loads(subprocess.check_output([sys.executable, __file__], env=env))


def _measure_requests():
    """Return the durations of each kind of request. Items are drawn as often as they sell."""
    from scripts.benchmarks import data
    from streamer import Miner

    shop, rng = data.generate_shop(BASKET_COUNT + 10_000), random.Random(0)
    miner = Miner(min_support=0.01, min_count=5, window=BASKET_COUNT)
    baskets = data.make_inserts(shop, 0, BASKET_COUNT)
    miner.apply(insert=baskets)
    long_baskets = [basket for basket in baskets.values() if len(basket) >= 10]
    carts = [rng.sample(basket, 10) for basket in rng.sample(long_baskets, REQUEST_COUNT)]
    has_related = hasattr(miner, "related")
    requests = {
        "recommend for 10 items": lambda cart: miner.recommend(cart, 10, fill=True),
        "related": lambda cart: (
            miner.related(cart[0], 10) if has_related else miner.recommend(cart[:1], 10, fill=True)
        ),
    }
    durations, update_starts = {}, iter(range(BASKET_COUNT, sys.maxsize, 100))

    def apply_update():
        start = next(update_starts)
        miner.apply(insert=data.make_inserts(shop, start, start + 100))
        miner.view()

    def time_request(request, cart):
        start_time = time.perf_counter()
        request(cart)
        return time.perf_counter() - start_time

    for name, request in requests.items():
        request(carts[0])  # Compiles the kernels.
        apply_update()
        for phase in "distinct requests between updates", "the same requests again":
            durations[f"{name}, {phase}"] = [time_request(request, cart) for cart in carts]
        cold_durations = durations[f"{name}, each after an update of 100 baskets"] = []
        for cart in carts[:COLD_REQUEST_COUNT]:
            apply_update()
            cold_durations.append(time_request(request, cart))
    return durations


if __name__ == "__main__":
    print(json.dumps(_measure_requests()))
