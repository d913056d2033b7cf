"""Update time and memory as functions of window size and turnover count."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean, median

import psutil

from scripts.benchmarks import data
from scripts.benchmarks.report import (
    format_ratio,
    format_seconds,
    open_figure,
    print_row,
    print_table_header,
    time_call,
)
from scripts.benchmarks.summary import record_speedups
from scripts.benchmarks.updating import SlidingWindow
from streamer import Miner
from streamer.engine.runtime.arrays import trim_heap
from streamer.engine.warmup import warm_up_kernels

MAX_PEER_WINDOW = 1_000_000  # Above this, the peers' input lists take gigabytes.


def report_scale():
    print_table_header(
        "Updates of 1,000 in and out, by window", "Window", "Update", "Peer", "Re-mine", "Ratio"
    )
    own_seconds, peer_seconds = {}, {}
    for window in (10_000, 100_000, 1_000_000, 10_000_000):
        own_seconds[window], peer_timing = _run_in_subprocess(_time_sliding_window, window)
        peer_cells = "not run", "", ""
        if peer_timing:
            name, peer_seconds[window] = peer_timing
            peer_cells = (
                name,
                format_seconds(peer_seconds[window]),
                format_ratio(peer_seconds[window] / own_seconds[window]),
            )
        print_row(window, format_seconds(own_seconds[window]), *peer_cells)
    with open_figure("scale", 1) as [axis]:
        for seconds, color, label in (
            (peer_seconds, "tab:gray", "the faster peer re-mines"),
            (own_seconds, "tab:blue", "streamer takes 1,000 baskets in and 1,000 out"),
        ):
            axis.loglog(list(seconds), list(seconds.values()), "o-", color=color, label=label)
        axis.set(xlabel="baskets in the window", ylabel="seconds", ylim=(1e-3, 10))


def _run_in_subprocess(function, *arguments):
    """A new process keeps a run from inheriting the previous run's memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _time_sliding_window(window):
    # Long enough to include a removal of expired rows, except at the largest size.
    batch_count = 400 if window == 1_000_000 else 100
    sliding_window = SlidingWindow(data.generate_shop(window + 1000 * batch_count), window, 0.001)
    own_seconds = sliding_window.time_mean_batch(1000, batch_count)
    return own_seconds, sliding_window.time_peer() if window <= MAX_PEER_WINDOW else None


def report_million():
    print_table_header(
        "One turnover of 1,000,000 baskets, 1,000 in and out",
        *("Mean", "Median", "Slowest", "Slowest / median", "Re-mine", "Ratio"),
        *("Bytes a basket, at the end", "At most"),
    )
    durations, used_bytes, peer_seconds = _run_in_subprocess(_time_turnover, 1_000_000)
    seconds = fmean(durations), median(durations), max(durations)
    print_row(
        *map(format_seconds, seconds),
        format_ratio(seconds[2] / seconds[1]),
        format_seconds(peer_seconds),
        format_ratio(peer_seconds / seconds[0]),
        *(size // 1_000_000 for size in (used_bytes[-1], max(used_bytes))),
    )
    workload = "1,000 in and out, window 1,000,000"
    record_speedups(workload, "the faster peer's re-mine", [peer_seconds / seconds[0]])


def _time_turnover(window):
    """Return each batch's seconds and memory over an empty miner's, and the peer's seconds."""
    sliding_window = SlidingWindow(data.generate_shop(2 * window), window, 0.001, is_filled=False)
    process = psutil.Process()
    trim_heap()  # Otherwise the window could reuse what generating the data freed.
    baseline_bytes, durations, used_bytes = process.memory_info().rss, [], []
    for _ in range(2 * window // 1000):
        durations.append(sliding_window.time_batch(1000))
        used_bytes.append(process.memory_info().rss - baseline_bytes)
    turnover = slice(window // 1000, None)
    return durations[turnover], used_bytes[turnover], sliding_window.time_peer()[1]


def report_turnover():
    print_table_header(
        "Turnover with new ids and items",
        "Window",
        "Turnovers",
        "Update",
        "Resident memory",
        "Over an empty miner",
    )
    for window, reported_turnovers in ((100_000, (2, 10, 25, 50)), (1_000_000, (0, 1, 3))):
        _run_in_subprocess(_measure_turnovers, window, reported_turnovers)


def _measure_turnovers(window, reported_turnovers):
    """Each turnover's items are all new. Memory is the peak RSS between batches."""
    stream, process = data.generate_shop(50_000), psutil.Process()
    miner = Miner(min_support=0.001, window=window, max_consequent=1)
    warm_up_kernels(miner.settings)
    baseline_bytes = process.memory_info().rss
    for turnover_index in range(reported_turnovers[-1] + 1):
        durations, peak_rss_bytes = [], 0
        for start in range(turnover_index * window, (turnover_index + 1) * window, 1000):
            baskets = data.slice_stream(stream, start, start + 1000)
            baskets.indices += 20_000 * ((start + baskets.indices * (window // 20_000)) // window)
            ids = map("o{}".format, range(start, start + 1000))
            batch = dict(zip(ids, data.to_lists(baskets, str), strict=True))
            durations.append(time_call(lambda batch=batch: miner.apply(insert=batch))[0])
            peak_rss_bytes = max(peak_rss_bytes, process.memory_info().rss)
        if turnover_index in reported_turnovers:
            per_basket_text = f"{(peak_rss_bytes - baseline_bytes) / window:.0f} bytes a basket"
            print_row(
                window,
                turnover_index,
                format_seconds(fmean(durations)),
                f"{peak_rss_bytes / 1e6:.0f} MB",
                per_basket_text,
            )
