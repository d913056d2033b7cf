"""`evaluate`: hit rate, MRR and coverage of `recommend`, beside a list of best sellers."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from math import sqrt
from typing import Any

import msgspec
import numpy as np

from streamer.batch_mining import mine
from streamer.errors import InvalidInput, InvalidSetting
from streamer.evaluation.history import ITEM_COUNTS_ONLY, History
from streamer.ingest.containers import is_frame
from streamer.model.events import Item
from streamer.settings.evaluation_settings import EvaluationSettings
from streamer.settings.file_settings import FileSettings
from streamer.settings.mining_settings import IncrementalSettings

type ProgressCallback = Callable[[int, int], object]

_Z_95 = 1.959964  # The standard normal quantile of a two-sided 95% interval.


class Evaluation(msgspec.Struct, frozen=True):
    """The accuracy of `recommend`. A trial is one later basket with one item hidden.

    Attributes:
        hit_rate: The fraction of trials in which the hidden item is among the `k` recommendations.
        confidence_interval: The 95% Wilson interval of `hit_rate`.
        mrr: The mean of 1 / the hidden item's rank, with 0 for a miss.
        coverage: The fraction of trials with a recommendation that is not a fallback.
        item_coverage: The fraction of the recommendable items that some trial recommended.
        baseline_hit_rate: `hit_rate` for the `k` best sellers that are not in the cart.
        baseline_mrr: `mrr` for those best sellers.
        k: The number of recommendations requested in each trial.
        trials: The number of trials.
        baskets: The number of counted baskets in the training window.
        rules: The number of rules mined from them.
        limited: Whether a budget raised the threshold of those rules.
    """

    hit_rate: float
    confidence_interval: tuple[float, float]
    mrr: float
    coverage: float
    item_coverage: float
    baseline_hit_rate: float
    baseline_mrr: float
    k: int
    trials: int
    baskets: int
    rules: int
    limited: bool


def evaluate(
    baskets: Any,
    settings: IncrementalSettings | None = None,
    /,
    *,
    holdout: float = 0.1,
    k: int = 5,
    fill: bool = True,
    fallback: bool = True,
    on_progress: ProgressCallback | None = None,
    **keywords: Any,
) -> Evaluation:
    """Train on the earlier baskets, hide one item of each later one, and try to recommend it.

    The hidden items depend on `seed` and `exclude` alone, so other settings can be compared.

    Args:
        baskets: The baskets, oldest first, in any form that `mine` accepts except a Dask bag. A
            DataFrame is ordered by its `time` column, if that is named.
        settings: Base settings, such as a miner's. `keywords` override them.
        holdout: The fraction of the baskets, at the end, to test on.
        k: The number of recommendations for each cart.
        fill: As in `Result.recommend`.
        fallback: As in `Result.recommend`.
        on_progress: Called after each trial, with the numbers of completed and of all trials.
        **keywords: Settings of `Miner`, such as `min_count` and `window`. With a DataFrame, also
            the file settings that select columns.

    Raises:
        InvalidSetting: A setting is unknown or invalid, or a time window has no times.
        InvalidInput: `baskets` is invalid, or leaves nothing to train or to test on.
    """
    options = EvaluationSettings().with_changes(
        {"holdout": holdout, "k": k, "fill": fill, "fallback": fallback}
    )
    columns = {name: keywords.pop(name) for name in FileSettings.get_names() if name in keywords}
    settings = (settings or IncrementalSettings()).with_changes(keywords)
    if is_frame(baskets) and ("time" in columns or settings.max_age_us):
        from streamer.ingest.files.dataframes import read_frame_events

        history = History.from_events([read_frame_events(baskets, columns, settings)], settings)
    else:
        history = History(mine(baskets, **columns, **ITEM_COUNTS_ONLY).get_live_baskets().table)
    return evaluate_history(history, settings, options, on_progress)


def evaluate_history(
    history: History,
    settings: IncrementalSettings,
    options: EvaluationSettings,
    on_progress: ProgressCallback | None = None,
) -> Evaluation:
    if settings.tag_fields.group:
        raise InvalidSetting(
            "evaluate scores the overall recommendations, so group_by must be unset or none: "
            "to score one group, select its rows with where"
        )
    training_count, k = history.get_training_count(options.holdout), options.k
    trials = list(history.iterate_trials(training_count, settings))
    if not trials:
        raise InvalidInput(
            f"none of the last {len(history.table) - training_count:,} baskets has two items, "
            "so no item can be hidden: raise holdout"
        )
    result = history.mine_window(training_count, settings)
    list_length = k + max(len(trial.cart) for trial in trials)
    entries = result.rank_items([], list_length, (), use_rules=False, fill=False, fallback=True)
    best_sellers = [entry.item for entry in entries]
    ranks, baseline_ranks, covered_count = _RankTotals(), _RankTotals(), 0
    recommended_items: set[Item] = set()
    for completed_count, (cart, hidden_item) in enumerate(trials, 1):
        entries = result.recommend(cart, k, options.fill, fallback=options.fallback)
        items, cart_items = [entry.item for entry in entries], set(cart)
        ranks.add_trial(items, hidden_item)
        baseline = islice((item for item in best_sellers if item not in cart_items), k)
        baseline_ranks.add_trial(list(baseline), hidden_item)
        covered_count += any(entry.rule for entry in entries)
        recommended_items.update(items)
        if on_progress:
            on_progress(completed_count, len(trials))
    candidate_count = int(np.count_nonzero(result.pair_finder.is_candidate))
    return Evaluation(
        hit_rate=ranks.hit_count / len(trials),
        confidence_interval=compute_wilson_interval(ranks.hit_count, len(trials)),
        mrr=ranks.reciprocal_sum / len(trials),
        coverage=covered_count / len(trials),
        item_coverage=len(recommended_items) / max(candidate_count, 1),
        baseline_hit_rate=baseline_ranks.hit_count / len(trials),
        baseline_mrr=baseline_ranks.reciprocal_sum / len(trials),
        k=k,
        trials=len(trials),
        baskets=result.baskets,
        rules=len(result.rules()),
        limited=result.limited,
    )


@dataclass
class _RankTotals:
    hit_count: int = 0
    reciprocal_sum: float = 0.0

    def add_trial(self, items: list[Item], hidden_item: str) -> None:
        if hidden_item in items:
            self.hit_count += 1
            self.reciprocal_sum += 1 / (items.index(hidden_item) + 1)


def compute_wilson_interval(hit_count: int, trial_count: int) -> tuple[float, float]:
    center = hit_count + _Z_95**2 / 2
    margin = _Z_95 * sqrt(hit_count * (trial_count - hit_count) / trial_count + _Z_95**2 / 4)
    total, rate = trial_count + _Z_95**2, hit_count / trial_count
    low, high = (center - margin) / total, (center + margin) / total
    return max(min(low, rate), 0.0), min(max(high, rate), 1.0)  # Rounding must not exclude `rate`.
