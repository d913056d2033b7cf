"""`streamer evaluate`."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from streamer.cli.formatting import format_json_lines
from streamer.cli.options import add_setting_options
from streamer.cli.progress_display import ProgressDisplay
from streamer.errors import InvalidEvent, InvalidInput, InvalidSetting
from streamer.model.events import EventBatch
from streamer.model.text import escape_unprintable
from streamer.settings.evaluation_settings import EvaluationSettings
from streamer.settings.fields import reject_unknown_names
from streamer.settings.file_settings import EVENT_FLAGS, FileSettings
from streamer.settings.loader import build_settings, load_setting_values
from streamer.settings.mining_settings import IncrementalSettings
from streamer.settings.registry import SETTING_NAMES
from streamer.settings.service_settings import build_miner_settings

if TYPE_CHECKING:
    from streamer.evaluation.accuracy import Evaluation
    from streamer.evaluation.history import History

_BATCH_SIZE = 50_000
_DEFAULT_VALUE = "default"
_READING_NAMES = {"timezone", "max_basket_items", "max_name_bytes", "group_by", "owner_field"}
"""These cannot be compared, because the files are read once."""
_RUN_NAMES = {*IncrementalSettings.get_names(), *EvaluationSettings.get_names()}


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--compare",
    multiple=True,
    metavar="NAME=VALUES",
    help=f"Values of a setting to try, such as window=30d,90d,{_DEFAULT_VALUE}. "
    "If repeated, every combination gets a row.",
)
@click.option(
    "--format",
    type=click.Choice(["table", "jsonl"], case_sensitive=False),
    default="table",
    show_default=True,
    help="Output format.",
)
@add_setting_options(
    EvaluationSettings,
    FileSettings,
    IncrementalSettings,
    only={*_RUN_NAMES, *EVENT_FLAGS},
)
def command(
    files: tuple[str, ...], compare: tuple[str, ...], format: str, config: Path | None, **flags: Any
) -> None:
    """Measure how often the service would recommend an item that a customer went on to buy.

    Trains on the earlier baskets of FILES, hides one item of each later basket, and requests
    recommendations for the rest. Baskets are ordered by --time, or else as in FILES. The settings
    and their defaults are the service's.
    """
    values = load_setting_values(flags, config, SETTING_NAMES)
    variants = _parse_comparisons(compare)
    runs = [_build_run_settings(values, variant) for variant in variants]
    evaluations = []
    with ProgressDisplay("Reading") as progress, progress.report_compilation():
        from streamer.evaluation.accuracy import evaluate_history

        history = _read_history(files, build_settings(FileSettings, values), runs[0][0], progress)
        for settings, _ in runs:
            history.validate_window(settings)
        for number, (settings, options) in enumerate(runs, 1):
            label = f" {number} of {len(runs)}" * (len(runs) > 1)
            progress.description = f"Training{label}"

            def show_progress(completed_count: int, trial_count: int, label: str = label) -> None:
                progress.description = f"Testing{label}: {completed_count:,}/{trial_count:,} carts"

            evaluations.append(evaluate_history(history, settings, options, show_progress))
    if format == "table":
        click.echo(_format_table(variants, evaluations))
    else:
        rows = [
            {"settings": variant, **msgspec.structs.asdict(evaluation)}
            for variant, evaluation in zip(variants, evaluations, strict=True)
        ]
        click.echo(format_json_lines(rows), nl=False)


def _parse_comparisons(comparisons: Sequence[str]) -> list[dict[str, str]]:
    """Return every combination of the values in `comparisons`; one empty dict if there is none."""
    choices: dict[str, list[str]] = {}
    for comparison in comparisons:
        name, _, texts = comparison.partition("=")
        if not texts:
            raise InvalidSetting(
                f"--compare needs NAME=VALUES, such as min_count=2,5, but got {comparison!r}"
            )
        choices.setdefault(name.strip().replace("-", "_"), []).extend(
            text.strip() for text in texts.split(",")
        )
    reject_unknown_names(choices, _RUN_NAMES - _READING_NAMES)
    return [dict(zip(choices, row, strict=True)) for row in product(*choices.values())]


def _build_run_settings(
    values: Mapping[str, Any], variant: Mapping[str, str]
) -> tuple[IncrementalSettings, EvaluationSettings]:
    merged = {**values, **variant}
    merged = {name: merged[name] for name in merged if variant.get(name) != _DEFAULT_VALUE}
    return build_miner_settings(merged), build_settings(EvaluationSettings, merged)


def _read_history(
    files: Sequence[str],
    file_settings: FileSettings,
    settings: IncrementalSettings,
    progress: ProgressDisplay,
) -> History:
    from streamer.evaluation.history import History
    from streamer.ingest.files.reader import read_events

    events = read_events(files, file_settings, progress.print_message, settings.default_zone)
    batches = (
        EventBatch.from_events(batch, tag_fields=events.tag_fields)
        for batch in events.iterate_batches(_BATCH_SIZE)
    )
    try:
        return History.from_events(batches, settings)
    except InvalidEvent as error:
        raise InvalidInput(f"an event's {error.field} {error.reason}") from None


def _format_table(variants: Sequence[Mapping[str, str]], evaluations: Sequence[Evaluation]) -> str:
    rows = [
        {name: escape_unprintable(value) for name, value in variant.items()}
        | _format_cells(evaluation)
        for variant, evaluation in zip(variants, evaluations, strict=True)
    ]
    cells = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths, strict=True)) for row in cells)


def _format_cells(evaluation: Evaluation) -> dict[str, str]:
    low, high = evaluation.confidence_interval
    return {
        "baskets": f"{evaluation.baskets:,}",
        "rules": f"{evaluation.rules:,}" + " (limited)" * evaluation.limited,
        "trials": f"{evaluation.trials:,}",
        "hit rate": f"{evaluation.hit_rate:.1%}",
        "95% interval": f"{low:.1%} to {high:.1%}",
        "best sellers": f"{evaluation.baseline_hit_rate:.1%}",
        "MRR": f"{evaluation.mrr:.3f}",
        "coverage": f"{evaluation.coverage:.1%}",
        "item coverage": f"{evaluation.item_coverage:.1%}",
    }
