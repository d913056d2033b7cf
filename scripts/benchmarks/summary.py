"""The headline ratios of a run, as one table and one plot."""

from statistics import geometric_mean

from scripts.benchmarks.report import format_ratio, open_figure, print_row, print_table_header

_speedups = {}


def record_speedups(workload, reference, speedups):
    """`speedups` has the reference's time over ours, for each data set."""
    if speedups := list(speedups):
        _speedups[workload, reference] = speedups


def report_summary():
    if not _speedups:
        return
    print_table_header("Summary", "Work", "Against", "Speedup", "Range")
    for labels, values in _speedups.items():
        extremes = " to ".join(map(format_ratio, sorted({min(values), max(values)})))
        print_row(*labels, format_ratio(geometric_mean(values)), extremes * (len(values) > 1))
    with open_figure("summary", 1, size=(8.5, 0.33 * len(_speedups) + 1.2)) as [axis]:
        rows = {"{}, against {}".format(*labels): values for labels, values in _speedups.items()}
        labels = [label.replace("`", "") for label in rows]
        means = list(map(geometric_mean, rows.values()))
        axis.barh(labels, [mean - 1 for mean in means], left=1, label="geometric mean", alpha=0.5)
        points = [(value, row) for row, values in enumerate(rows.values()) for value in values]
        axis.plot(*zip(*points, strict=True), "k.", markersize=4, label="one data set")
        axis.set(xscale="log", xlabel="times faster")
        axis.invert_yaxis()
