"""Run time of `streamer mine`, of reading order lines, and of process startup."""

import compileall
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import polars as pl

from scripts.benchmarks import data
from scripts.benchmarks.baseline import RELEASE_COMMIT, REPOSITORY, get_commit_environment
from scripts.benchmarks.report import (
    format_ratio,
    format_seconds,
    print_row,
    print_table_header,
    require_equal_results,
    time_best_of,
    time_call,
)
from scripts.benchmarks.summary import record_speedups
from tests.support.processes import STREAMER_COMMAND, ServiceProcess

PEER_SCRIPTS = {
    "PyFIM": """
import fim, sys
itemsets = fim.fpgrowth([line.split() for line in open(sys.argv[1])], supp=-int(sys.argv[2]))
sys.stdout.writelines(f"{' '.join(items)},{count}\\n" for items, count in itemsets)
""",
    "rusket": """
import sys, numpy as np
from rusket import _rusket
text = open(sys.argv[1]).read()
offsets = np.cumsum([0] + [line.count(" ") + 1 for line in text.splitlines()], dtype=np.int32)
items = np.fromstring(text, np.int32, sep=" ")
item_count, threshold = items.max() + 1, int(sys.argv[2])
counts, ends, codes = _rusket.fpgrowth_from_csr(offsets, items, item_count, threshold, None)
sys.stdout.writelines(f"{codes[a:b].tolist()},{n}\\n" for n, a, b in zip(counts, ends, ends[1:]))
""",
}


def _run_command(*command):
    arguments = list(map(str, command))
    return subprocess.run(arguments, capture_output=True, text=True, check=True).stdout


def _time_command(*command, **options):
    """Return the shortest duration in seconds, and the standard output."""
    return time_best_of(partial(_run_command, *command), **options)


def report_mine_command():
    print_table_header(
        "`streamer mine FILE`, whole process",
        "Baskets",
        *(f"{name} script" for name in PEER_SCRIPTS),
        "Ours",
        "Ratio",
        "Ours / `import numba`",
    )
    compileall.compile_dir(REPOSITORY / "streamer", quiet=1)  # As an installation does.
    for basket_count in (10_000, 1_000_000):
        with TemporaryDirectory() as directory:
            file, threshold = Path(directory, "baskets.dat"), basket_count // 1000
            rows = data.to_lists(data.generate_shop(basket_count), str)
            file.write_text("".join(" ".join(items) + "\n" for items in rows))
            del rows  # Frees its memory before the timed processes run.
            flags = "--min-count", threshold, "--show", "frequent", "--format", "csv"
            own_command = *STREAMER_COMMAND, "mine", file, *flags
            _run_command(*own_command)
            own_seconds, own_output = _time_command(*own_command, max_total_seconds=8)
            import_seconds, _ = _time_command(sys.executable, "-c", "import numba")
            own_counts = pl.read_csv(own_output.encode(), infer_schema=False)["count"].cast(int)
            peer_seconds = []
            for name, script in PEER_SCRIPTS.items():
                peer_command = sys.executable, "-c", script, file, threshold
                seconds, peer_output = _time_command(*peer_command, max_total_seconds=8)
                peer_counts = [int(line.rpartition(",")[2]) for line in peer_output.splitlines()]
                require_equal_results(sorted(peer_counts) == sorted(own_counts), name)
                peer_seconds.append(seconds)
            print_row(
                basket_count,
                *map(format_seconds, peer_seconds),
                format_seconds(own_seconds),
                format_ratio(min(peer_seconds) / own_seconds),
                format_ratio(own_seconds / import_seconds),
            )


def report_reading():
    from streamer.ingest.files.reader import read_baskets
    from streamer.settings.file_settings import FileSettings

    print_table_header(
        "Grouping a CSV of order lines into baskets",
        "Lines",
        "Order",
        "DuckDB",
        "Ours",
        "Ours / DuckDB",
    )
    for basket_count, is_shuffled in ((10_000, False), (1_030_000, False), (1_030_000, True)):
        orders, items = data.generate_shop(basket_count).nonzero()
        lines = pl.DataFrame({"order": orders, "sku": items, "quantity": 1 + items % 3})
        lines = lines.with_columns(
            "o" + pl.col("order").cast(str).alias("order"), day=pl.lit("2027-01-04")
        )
        lines = lines.rename({"literal": "order_id"}).drop("order")
        if is_shuffled:
            lines = lines[np.random.default_rng(0).permutation(len(lines))]
        with TemporaryDirectory() as directory:
            file = Path(directory, "lines.csv")
            lines.write_csv(file)
            source = f"read_csv('{file}', all_varchar=true)"
            grouping_query = f"select list(sku) skus from {source} group by order_id"
            query = f"select count(*), sum(len(skus)) from ({grouping_query})"
            peer_seconds, peer_result = time_best_of(
                lambda query=query: duckdb.sql(query).fetchall()[0]
            )
            settings = FileSettings(basket="order_id", item="sku")
            own_seconds, own_result = time_best_of(partial(read_baskets, [str(file)], settings))
        require_equal_results(peer_result == (len(own_result), len(own_result.codes)), "DuckDB")
        print_row(
            len(lines),
            "shuffled" if is_shuffled else "by order",
            format_seconds(peer_seconds),
            format_seconds(own_seconds),
            format_ratio(own_seconds / peer_seconds),
        )


def report_startup():
    print_table_header("Starting", "Command", "Time")
    print_row("`python -c pass`", format_seconds(_time_command(sys.executable, "-c", "pass")[0]))
    print_row("`streamer --help`", format_seconds(_time_command(*STREAMER_COMMAND, "--help")[0]))
    with TemporaryDirectory() as directory:
        service = ServiceProcess(Path(directory, "state"), env={"NUMBA_CACHE_DIR": directory})
        first_start_seconds, _ = time_call(service.start)
        try:
            service.stop()
            later_start_seconds, _ = time_call(service.start)
            file = Path(directory, "one.txt")
            file.write_text("tea jam\n")
            for subcommand in (["status"], ["feed", file]):
                seconds, _ = _time_command(*STREAMER_COMMAND, *subcommand, "--url", service.url)
                print_row(f"`streamer {subcommand[0]}`, to its end", format_seconds(seconds))
            seconds, _ = time_best_of(partial(_read_first_watch_line, service.url))
            print_row("`streamer watch`, to its first output", format_seconds(seconds))
        finally:
            service.kill()
    with TemporaryDirectory() as directory:
        env = get_commit_environment(RELEASE_COMMIT) | {"NUMBA_CACHE_DIR": directory}
        service = ServiceProcess(Path(directory, "state"), env=env)
        try:
            old_seconds, _ = time_call(service.start)
        finally:
            service.kill()
    record_speedups("First start", f"commit {RELEASE_COMMIT}", [old_seconds / first_start_seconds])
    print_row("`streamer run`, first start, to ready", format_seconds(first_start_seconds))
    print_row(f"The same at commit {RELEASE_COMMIT}", format_seconds(old_seconds))
    print_row("`streamer run`, later start, to ready", format_seconds(later_start_seconds))


def _read_first_watch_line(url):
    options = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "env": os.environ | {"PYTHONUNBUFFERED": "1"},
    }
    with subprocess.Popen([*STREAMER_COMMAND, "watch", "--url", url], **options) as process:
        process.stdout.readline()
        process.kill()
