"""`streamer compare`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamer.cli.formatting import format_json_lines
from streamer.cli.options import add_setting_options
from streamer.cli.progress_display import ProgressDisplay
from streamer.errors import InvalidInput, InvalidSetting
from streamer.model.rule_differences import Comparison
from streamer.model.text import format_count
from streamer.settings.file_settings import MINE_FLAGS, FileSettings
from streamer.settings.loader import build_settings, load_setting_values
from streamer.settings.mining_settings import BatchSettings, IncrementalSettings, ItemsetSettings
from streamer.settings.registry import SETTING_NAMES

if TYPE_CHECKING:
    from streamer.engine.results.result import Result

_SETTING_FLAGS = {*MINE_FLAGS, *ItemsetSettings.get_names(), "timezone"} - {"label"}


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--period",
    "periods",
    multiple=True,
    metavar="START..END",
    help="A time range, without END; either bound may be omitted. Give it twice, with --time.",
)
@click.option(
    "--group",
    "groups",
    multiple=True,
    metavar="VALUE",
    help="With --group-by: a group to compare with the rest. If given twice, with the second.",
)
@click.option(
    "--alpha",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.01,
    show_default=True,
    help="Accepted probability of reporting any difference that is due to chance.",
)
@click.option("--limit", type=click.IntRange(0), metavar="N", help="Maximum rows: all by default.")
@click.option(
    "--format",
    type=click.Choice(["table", "jsonl"], case_sensitive=False),
    default="table",
    show_default=True,
    help="Output format.",
)
@add_setting_options(FileSettings, IncrementalSettings, only=_SETTING_FLAGS)
def command(
    files: tuple[str, ...],
    periods: tuple[str, ...],
    groups: tuple[str, ...],
    alpha: float,
    limit: int | None,
    format: str,
    config: Path | None,
    **flags: Any,
) -> None:
    """Print the rules whose confidence differs significantly between two sets of baskets.

    The sets, A and B, are two FILES; or else two periods or groups within FILES.
    """
    is_valid = len(periods) == 2 and not groups if periods else len(groups) in (1, 2)
    if not (is_valid if periods or groups else len(files) == 2):
        raise click.UsageError("give two FILES, or --period twice, or --group once or twice")
    if flags["group_by"] not in (None, "none") and not groups:
        raise InvalidSetting("--group-by requires --group, the group to compare")
    values = load_setting_values(flags, config, SETTING_NAMES)
    with ProgressDisplay("Comparing") as progress, progress.report_compilation():
        from streamer.engine.results.comparison import compare

        if periods:
            a, b = _mine_periods(files, periods, values, progress)
        elif groups:
            result = _mine_files(files, values, progress)
            a = result.select_group(groups[0])
            b = result.select_group(groups[1]) if groups[1:] else result.exclude_group(groups[0])
        else:
            a, b = (_mine_files([file], values, progress) for file in files)
        for name, side in ("A", a), ("B", b):
            if not side.baskets:
                raise InvalidInput(f"side {name} has no baskets")
            if side.limited:
                progress.print_message(f"Side {name}: {side.advice()}")
        if (periods or groups) and not set(a.supporting([])).isdisjoint(b.supporting([])):
            raise InvalidInput("sides A and B share baskets, which the test does not allow")
        comparison = compare(a, b, alpha=alpha, limit=limit)
        if format == "jsonl":
            progress.write_output(format_json_lines(comparison))
        elif comparison:
            progress.write_output("".join(_format_table(comparison)).encode())
        progress.print_message(
            f"{format_count(comparison.total, 'significant difference')} among "
            f"{format_count(comparison.tested, 'rule')}, "
            f"between {format_count(a.baskets, 'basket')} in A and {b.baskets:,} in B."
        )


def _mine_files(
    files: Sequence[str], values: Mapping[str, Any], progress: ProgressDisplay
) -> Result:
    from streamer.batch_mining import mine
    from streamer.ingest.files.reader import read_baskets

    baskets = read_baskets(files, build_settings(FileSettings, values), progress.print_message)
    return mine(baskets, build_settings(BatchSettings, {**values, "algorithm": "auto"}))


def _mine_periods(
    files: Sequence[str],
    periods: Sequence[str],
    values: Mapping[str, Any],
    progress: ProgressDisplay,
) -> list[Result]:
    from streamer.ingest.files.reader import apply_file_events, read_events

    bounds = [period.split("..") for period in periods]
    if any(len(pair) != 2 for pair in bounds):
        raise click.UsageError("--period must be START..END, such as 2026-01-01..2026-07-01")
    selected = {name: values[name] for name in _SETTING_FLAGS if name in values}
    settings = build_settings(IncrementalSettings, selected)
    file_settings = build_settings(FileSettings, values)
    events = read_events(files, file_settings, progress.print_message, settings.default_zone)
    if events.lacks_time_column:
        raise InvalidSetting("--period requires --time, the column of the order time")
    engine = apply_file_events(events)
    engine.apply_settings(settings)
    return [engine.get_view().select_period(start or None, end or None) for start, end in bounds]


def _format_table(comparison: Comparison) -> Iterator[str]:
    from streamer.model.item_columns import ItemFormatter

    format_item = ItemFormatter({}).format_item
    yield f"{'confidence in A':>25}  {'confidence in B':>25}  {'p-value':>9}  rule\n"
    for rule in comparison:
        a, b = (
            f"{s.count:,}/{s.antecedent_count:,} = {s.confidence:.3f}" for s in (rule.a, rule.b)
        )
        sides = (", ".join(map(format_item, side)) for side in (rule.antecedent, rule.consequent))
        yield f"{a:>25}  {b:>25}  {rule.p_value:>9.2g}  {' → '.join(sides)}\n"
