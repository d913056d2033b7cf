"""`Miner.apply` against the peers' re-mine, and against our own other strategies."""

from statistics import fmean

import polars as pl

from scripts.benchmarks import data, peers
from scripts.benchmarks.report import (
    format_ratio,
    format_seconds,
    open_figure,
    print_row,
    print_table_header,
    require_equal_results,
    time_call,
)
from scripts.benchmarks.summary import record_speedups
from streamer import Miner
from streamer.engine.warmup import warm_up_kernels

SHOP_CASES = [
    ("retail", 60_000, 0.001),
    ("retail", 60_000, 0.0005),
    ("T10I4D100K", 80_000, 0.001),
    ("T10I4D100K", 80_000, 0.0005),
    ("shop", 120_000, 0.0005),
    ("kiosk, 2 items", 120_000, 0.0005),
    ("grocer, 20 items", 80_000, 0.001),
    ("fashion, drifting", 100_000, 0.001),
    ("store, 70,000 items", 120_000, 0.0005),
    ("deli, 1,200 items", 120_000, 0.0005),
]
UPDATE_FORMS = {
    "Lists": "1,000 in and out, from lists",
    "CSR": "1,000 in and out, from CSR",
    "Frame": "1,000 in and out, from a frame",
    "1 in and out": "1 in and out",
}
LEVELWISE = {"fup": True, "uwep": True, "fup2": False, "fup2h": False}  # Whether it only inserts.
LEVELWISE_DATASETS = ("retail", "T10I4D100K", "store, 70,000 items", "deli, 1,200 items")
# With deletes, fup and uwep run as fup2.
SLIDING_STRATEGIES = ("auto", "border", "fup2", "fup2h", "remine")


class SlidingWindow:
    """A full window over a stream, which each batch advances."""

    def __init__(self, matrix, window, support, is_filled=True, **settings):
        self.matrix, self.window, self.stream_offset = matrix, window, window * is_filled
        self.miner = Miner(min_support=support, window=window, max_consequent=1, **settings)
        warm_up_kernels(self.miner.settings)
        for start in range(0, self.stream_offset, 250_000):
            self.miner.apply(insert=data.make_inserts(matrix, start, min(start + 250_000, window)))

    def time_batch(self, batch_size):
        """Return the seconds for one batch, including its added, changed and removed rules."""
        batch = data.make_inserts(self.matrix, self.stream_offset, self.stream_offset + batch_size)
        self.stream_offset += batch_size
        return time_call(lambda: _count_rule_changes(self.miner.apply(insert=batch)))[0]

    def time_mean_batch(self, batch_size, batch_count, input_form="lists"):
        """Return the mean seconds per batch, so that compactions and rebuilds count."""
        start, self.stream_offset = (
            self.stream_offset,
            self.stream_offset + batch_size * batch_count,
        )
        starts = range(start, self.stream_offset, batch_size)
        batches = [_make_arguments(self.matrix, s, s + batch_size, input_form) for s in starts]
        apply = self.miner.apply
        seconds, _ = time_call(lambda: [_count_rule_changes(apply(**batch)) for batch in batches])
        return seconds / batch_count

    def time_peer(self):
        start = self.stream_offset - self.window
        live_baskets = data.slice_stream(self.matrix, start, self.stream_offset)
        return peers.time_fastest_peer(live_baskets, self.miner.view())


def _make_arguments(matrix, start, stop, input_form):
    """Return the keywords of `Miner.apply` that insert the rows `start:stop` of the stream."""
    if input_form == "lists":
        return {"insert": data.make_inserts(matrix, start, stop)}
    baskets = data.slice_stream(matrix, start, stop)
    if input_form == "CSR":
        return {"events": baskets, "ids": range(start, stop)}
    orders, items = baskets.nonzero()
    frame = pl.DataFrame({"order": orders + start, "sku": pl.Series(items).cast(pl.String)})
    return {"events": frame, "basket": "order", "item": "sku"}


def _count_rule_changes(update):
    return len(update.added), len(update.changed), len(update.removed)


def report_updates():
    print_table_header(
        "Updates against the faster peer's re-mine",
        *("Data", "Window", "Support", "Rules", "Re-mine"),
        *(label for name in UPDATE_FORMS for label in (name, "Ratio")),
    )
    ratios = []
    for name, matrix, window, support in data.load_available(SHOP_CASES):
        durations = []
        for input_form in ("frame", "CSR", "lists"):  # Each starts from the same window.
            sliding_window = SlidingWindow(matrix, window, support)
            durations.insert(0, sliding_window.time_mean_batch(1000, 60, input_form))
        durations.append(sliding_window.time_mean_batch(1, 2000))
        _, peer_seconds = sliding_window.time_peer()
        ratios.append([peer_seconds / seconds for seconds in durations])
        cells = [
            text
            for seconds in durations
            for text in (format_seconds(seconds), format_ratio(peer_seconds / seconds))
        ]
        rule_count = len(sliding_window.miner.rules())
        print_row(name, window, f"{support:.2%}", rule_count, format_seconds(peer_seconds), *cells)
    for workload, column in zip(UPDATE_FORMS.values(), zip(*ratios, strict=True), strict=True):
        record_speedups(workload, "the faster peer's re-mine", column)


def report_levelwise():
    """`fup` and `uwep` take no deletes, so they and their re-mine have a growing window."""
    print_table_header("Level-wise strategies against a re-mine", "Data", "Batch", *LEVELWISE)
    ratios, cases = [], [case for case in SHOP_CASES if case[0] in LEVELWISE_DATASETS]
    for name, matrix, window, support in data.load_available({c[0]: c for c in cases}.values()):
        windows = {}
        for strategy, is_growing in [*LEVELWISE.items(), ("remine", True), ("remine", False)]:
            windows[strategy, is_growing] = SlidingWindow(
                matrix, window, support, strategy=strategy
            )
            if is_growing:
                windows[strategy, is_growing].miner.configure(window=None)
        for size in (1, 10, 100):
            seconds = {key: value.time_mean_batch(size, 20) for key, value in windows.items()}
            row = [seconds["remine", key[1]] / seconds[key] for key in LEVELWISE.items()]
            print_row(name, size, *map(format_ratio, row))
            ratios += row
    record_speedups("FUP, UWEP and FUP2, 1 to 100 baskets", "our re-mine", ratios)


def report_batches():
    cases = [("retail", 60_000, 0.001), ("mushroom", 6_000, 0.2), ("chess", 2_000, 0.7)]
    cases = list(data.load_available(cases))
    print_table_header(
        "Strategies by batch size",
        "Data",
        "Batch",
        *SLIDING_STRATEGIES,
        "auto / best",
        "auto / remine",
    )
    with open_figure("crossover", max(len(cases), 1)) as axes:
        for axis, (name, matrix, window, support) in zip(axes, cases, strict=False):
            batch_sizes = sorted({1, 10, 100, 1000, window // 8, window // 3, window})
            timings = {
                size: _compare_strategies(matrix, window, support, size) for size in batch_sizes
            }
            for size, seconds_by_strategy in timings.items():
                best_fixed_seconds = min(
                    seconds
                    for strategy, seconds in seconds_by_strategy.items()
                    if strategy != "auto"
                )
                ratios = (
                    format_ratio(seconds_by_strategy["auto"] / best_fixed_seconds),
                    format_ratio(seconds_by_strategy["auto"] / seconds_by_strategy["remine"]),
                )
                print_row(name, size, *map(format_seconds, seconds_by_strategy.values()), *ratios)
            for strategy in SLIDING_STRATEGIES:
                style = {"color": "black", "lw": 3, "alpha": 0.6} if strategy == "auto" else {}
                milliseconds = [timings[size][strategy] * 1e3 for size in batch_sizes]
                axis.loglog(batch_sizes, milliseconds, label=strategy, **style)
            axis.set(
                title=f"{name}, window {window:,}",
                xlabel="baskets in and out",
                ylabel="ms per batch",
            )


def _compare_strategies(matrix, window, support, batch_size):
    """Return the mean seconds per batch by strategy, over the same batches.

    The first batches count too, because they include building the border. The strategies are
    interleaved, so that a slowdown of the machine affects all of them.
    """
    sliding_windows = {
        strategy: SlidingWindow(matrix, window, support, strategy=strategy)
        for strategy in SLIDING_STRATEGIES
    }
    durations = {strategy: [] for strategy in SLIDING_STRATEGIES}
    for round_index in range(10):
        for strategy in (
            SLIDING_STRATEGIES[round_index % 5 :] + SLIDING_STRATEGIES[: round_index % 5]
        ):
            durations[strategy] += [
                sliding_windows[strategy].time_batch(batch_size) for _ in range(4)
            ]
        if round_index >= 4 and sum(map(sum, durations.values())) > 30:
            break
    result_sizes = {
        (len(sliding_window.miner.itemsets()), len(sliding_window.miner.rules()))
        for sliding_window in sliding_windows.values()
    }
    require_equal_results(len(result_sizes) == 1, "the strategies")
    return {strategy: fmean(seconds) for strategy, seconds in durations.items()}
