"""Timing, tables and plots."""

import gc
import time
from contextlib import contextmanager
from pathlib import Path

plot_directory: Path | None = None


def time_call(run):
    """Return the duration in seconds and the result of one call."""
    start_time = time.perf_counter()
    result = run()
    return time.perf_counter() - start_time, result


def time_best_of(run, repeats=5, max_total_seconds=3.0):
    """Return the shortest duration of up to `repeats` calls, and the last result."""
    durations = []
    while len(durations) < repeats and sum(durations) < max_total_seconds:
        result = None  # Frees the previous result outside the timed call.
        gc.collect()
        seconds, result = time_call(run)
        durations.append(seconds)
    return min(durations), result


def require_equal_results(condition, description):
    if not condition:
        raise SystemExit(f"results differ: {description}")


def print_table_header(title, *columns):
    print(f"\n### {title}\n")
    print_row(*columns)
    print("|" + "---|" * len(columns), flush=True)


def print_row(*cells):
    texts = (f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def format_seconds(seconds):
    for unit, unit_seconds in (("s", 1), ("ms", 1e-3)):
        if seconds >= unit_seconds:
            return f"{_format_number(seconds / unit_seconds)} {unit}"
    return f"{_format_number(seconds / 1e-6)} µs"


def format_ratio(ratio):
    return f"{_format_number(ratio)}×"


def _format_number(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


@contextmanager
def open_figure(name, panel_count, size=None):
    import matplotlib

    matplotlib.use("agg")
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(
        1,
        panel_count,
        figsize=size or (max(4.2 * panel_count, 6.5), 3.8),
        layout="constrained",
        squeeze=False,
    )
    yield axes[0]
    for axis in axes[0]:
        axis.grid(alpha=0.3)
        axis.spines[["top", "right"]].set_visible(False)
    axes[0, 0].legend(frameon=False)
    if plot_directory:
        figure.savefig(plot_directory / f"{name}.png", dpi=100)
