"""`streamer mine`."""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamer.cli.options import add_setting_options
from streamer.cli.progress_display import ProgressDisplay
from streamer.cli.result_output import RULE_KINDS, OutputOptions, print_groups, print_result
from streamer.errors import InvalidSetting
from streamer.model.text import escape_unprintable, format_count
from streamer.settings.file_settings import MINE_FLAGS, FileSettings
from streamer.settings.loader import build_settings, load_setting_values
from streamer.settings.mining_settings import BatchSettings
from streamer.settings.registry import SETTING_NAMES

if TYPE_CHECKING:
    from streamer.ingest.files.reader import LabelledTable

_TERMINAL_ROW_LIMIT = 40
_ITEMSET_SORT_KEYS = ("count", "support", "length")
_DEFAULT_RELATED_COUNT = 10


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--show",
    type=click.Choice(
        [*RULE_KINDS, "frequent", "closed", "maximal", "border"], case_sensitive=False
    ),
    default="rules",
    show_default=True,
    help="The rules, every item's related items as one-to-one rules, or a kind of itemset.",
)
@click.option(
    "--k",
    type=click.IntRange(1),
    metavar="N",
    help=f"With --show related, the most for each item: {_DEFAULT_RELATED_COUNT} by default.",
)
@click.option(
    "--format",
    type=click.Choice(["table", "csv", "jsonl"], case_sensitive=False),
    default="table",
    show_default=True,
    help="Output format.",
)
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write every measure to this .csv, .parquet or .xlsx file, instead of printing.",
)
@click.option(
    "--sort",
    metavar="NAME",
    help="For rules, count or any measure (lift by default); for itemsets, count or length.",
)
@click.option("--ascending", is_flag=True, help="Sort in ascending order.")
@click.option(
    "--limit",
    type=click.IntRange(0),
    metavar="N",
    help=f"Maximum rows: all by default, or {_TERMINAL_ROW_LIMIT} for a table on a terminal.",
)
@click.option("--group", metavar="VALUE", help="With --group-by, only this group; default: each.")
@click.option("--suggest", is_flag=True, help="Show the counts at a range of thresholds.")
@click.option("--stats", is_flag=True, help="Print the mining statistics on standard error.")
@click.option(
    "--cluster",
    metavar="ADDRESS",
    envvar="STREAMER_CLUSTER",
    help="Mine with son on the workers of this Dask scheduler, such as tcp://10.0.0.5:8786.",
)
@add_setting_options(FileSettings, BatchSettings, only={*MINE_FLAGS, *BatchSettings.get_names()})
def command(
    files: tuple[str, ...],
    show: str,
    k: int | None,
    format: str,
    output: Path | None,
    sort: str | None,
    ascending: bool,
    limit: int | None,
    group: str | None,
    suggest: bool,
    stats: bool,
    cluster: str | None,
    config: Path | None,
    **flags: Any,
) -> None:
    """Mine FILES once (- is standard input), and print the rules or itemsets.

    A file may contain a basket per line, an order line per row (set --basket and --item), a
    column per item or per attribute, or events.
    """
    values = load_setting_values(flags, config, SETTING_NAMES)
    file_settings = build_settings(FileSettings, values)
    settings = build_settings(BatchSettings, values)
    if k and show != "related":
        raise InvalidSetting(f"--k applies only to --show related, not to --show {show}")
    if flags["min_length"] and show != "rules":
        raise InvalidSetting(f"--min-length applies only to --show rules, not to --show {show}")
    if output:
        from streamer.cli.result_file import validate_output_path

        validate_output_path(output, files)
        if suggest or format not in ("table", output.suffix.lower()[1:]):
            raise InvalidSetting("--output is incompatible with --suggest and another --format")
    elif limit is None and format == "table" and sys.stdout.isatty():
        limit = _TERMINAL_ROW_LIMIT
    sort = _validate_sort_key(show, sort)
    if show == "related" and ascending and not sort:
        raise InvalidSetting("--ascending needs --sort with --show related")
    related_count = k or _DEFAULT_RELATED_COUNT
    options = OutputOptions(show, format, sort, ascending, limit, stats, output, related_count)

    has_groups = file_settings.tag_fields.group is not None
    if group is not None and not has_groups:
        raise InvalidSetting("--group requires --group-by")
    if suggest and has_groups:
        raise InvalidSetting("--suggest is incompatible with --group-by: select rows with --where")
    # These options need the baskets, which partitioned mining does not retain.
    needs_baskets = (
        suggest or show in ("border", "related") or file_settings.label is not None or has_groups
    )
    is_partitioned = cluster is not None or "memory" in values
    if is_partitioned and (needs_baskets or settings.algorithm not in ("auto", "son")):
        raise InvalidSetting(
            "--memory and --cluster select partitioned mining (son), which is incompatible with "
            "another --algorithm, --suggest, --label, --group-by, or --show border or related"
        )
    if is_partitioned or (settings.algorithm == "son" and not needs_baskets):
        _mine_partitions(files, file_settings, settings, cluster, options)
        return

    with ProgressDisplay("Reading") as progress:
        baskets = _read_baskets(files, file_settings, progress)

        from streamer.batch_mining import mine, preview_baskets
        from streamer.cli.result_printer import format_threshold_previews

        progress.description = f"Mining {format_count(len(baskets), 'basket')}"
        with progress.report_compilation():
            if suggest:
                previews = preview_baskets(baskets, settings)
                progress.write_output(format_threshold_previews(format, previews))
                return
            with warnings.catch_warnings(record=True, action="always", category=UserWarning) as log:
                result = mine(baskets, settings)
            result.catalog = baskets.catalog  # Related items omit what is not available.
            for warning in log:
                progress.print_message(escape_unprintable(warning.message))
            if has_groups and group is None:
                print_groups(result, options, baskets.labels, progress)
            else:
                print_result(result.select_group(group), options, baskets.labels, progress)


def _mine_partitions(
    files: tuple[str, ...],
    file_settings: FileSettings,
    settings: BatchSettings,
    cluster: str | None,
    options: OutputOptions,
) -> None:
    from streamer.ingest.partitioned.file_partitions import mine_files, mine_files_on_cluster

    with ProgressDisplay("Mining partitions") as progress, progress.report_compilation():
        mine = mine_files if cluster is None else partial(mine_files_on_cluster, cluster)
        result = mine(files, file_settings, settings, progress.print_message)
        print_result(result, options, {}, progress)


def _validate_sort_key(show: str, sort: str | None) -> str | None:
    from streamer.engine.rules.measures import MEASURES

    sort_keys = ("count", *MEASURES) if show in RULE_KINDS else _ITEMSET_SORT_KEYS
    if sort is not None and sort.lower() not in sort_keys:
        raise InvalidSetting(f"sort cannot be {sort!r}: it must be one of {', '.join(sort_keys)}")
    return sort and sort.lower()


def _read_baskets(
    files: tuple[str, ...], settings: FileSettings, progress: ProgressDisplay
) -> LabelledTable:
    from streamer.ingest.files.reader import read_baskets

    # Importing numba takes as long as reading a million baskets, and Polars releases the GIL.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(import_module, "streamer.batch_mining")
        return read_baskets(files, settings, progress.print_message)
