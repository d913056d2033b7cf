"""Batch mining of a fixed set of baskets, with the same engine as `Miner`."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from streamer.engine.budgets.threshold_search import (
    BudgetViolation,
    ThresholdSearch,
    mine_itemset_index,
)
from streamer.engine.mining.algorithms import ALGORITHMS
from streamer.engine.mining.context import BudgetOverflowError, MiningContext
from streamer.engine.results.result import Result
from streamer.engine.results.threshold_preview import (
    ThresholdPreview,
    make_budget_error,
    preview_thresholds,
)
from streamer.engine.rules.itemset_index import ItemsetIndex
from streamer.engine.runtime.jit import get_time_excluding_jit
from streamer.engine.window.basket_conversion import get_library_name, to_basket_set
from streamer.engine.window.snapshot import WindowSnapshot
from streamer.engine.window.unknown_items import find_unknown_items, format_unknown_items
from streamer.errors import InvalidInput
from streamer.ingest.containers import is_frame, is_series, read_series
from streamer.model.basket_table import BasketTable
from streamer.model.format_v1 import MiningStats
from streamer.settings.mining_settings import BatchSettings, ItemsetSettings

_DEFAULTS = BatchSettings()


def mine(baskets: Any, settings: BatchSettings | None = None, /, **keywords: Any) -> Result:
    """Find the frequent itemsets of `baskets`.

    Args:
        baskets: An iterable of iterables of items (strings or integers), a mapping from basket ids
            to such iterables, a SciPy sparse matrix, a boolean or 0/1 array, a pandas or Polars
            DataFrame or Series, an Arrow table, or a Dask bag.
        settings: Base settings, such as an earlier `mine` result's. `keywords` override them.
        **keywords: Settings, such as `min_support`, `min_confidence` and `algorithm`. With a
            DataFrame, also the file settings that select columns, such as `basket`, `item`
            and `group_by`.

    Returns:
        The itemsets with their exact counts. Rules are generated when `Result.rules` is called.

    Raises:
        InvalidSetting: A keyword is unknown, or its value is invalid.
        InvalidInput: `baskets` has an unsupported structure or an invalid item.
        BudgetExceeded: There are more than `max_itemsets` frequent itemsets. The error's
            `min_count` is a threshold within the budget.
    """
    start_time = get_time_excluding_jit()
    ids: Sequence[Any] | None = list(baskets) if isinstance(baskets, Mapping) else None
    if is_frame(baskets):
        from streamer.ingest.files.dataframes import read_frame
        from streamer.settings.file_settings import MINE_FLAGS

        names = [name for name in MINE_FLAGS if name in keywords]
        baskets, ids = read_frame(baskets, {name: keywords.pop(name) for name in names})
    elif is_series(baskets):
        baskets, ids = read_series(baskets)
    settings = (settings or _DEFAULTS).with_changes(keywords)
    if get_library_name(baskets) == "dask":
        from streamer.ingest.partitioned.dask_bags import mine_bag

        return mine_bag(baskets, settings)
    groups = baskets.groups if isinstance(baskets, BasketTable) else None
    if groups and (group_count := len(set(groups) - {""})) > settings.max_groups:
        raise InvalidInput(
            f"group_by gives {group_count:,} groups, more than max_groups "
            f"({settings.max_groups:,}); is the column an id?"
        )
    basket_set = to_basket_set(baskets, settings)
    for message in format_unknown_items(find_unknown_items(basket_set, settings)):
        warnings.warn(message, stacklevel=2)
    ids = range(len(basket_set.offsets) - 1) if ids is None else ids
    context = MiningContext(settings.get_threshold(len(basket_set)), settings)
    try:
        tree = ALGORITHMS[settings.algorithm](basket_set, context)
    except BudgetOverflowError as overflow:
        violation = BudgetViolation.from_overflow(context.threshold, overflow)
    else:
        context.stats.seconds = get_time_excluding_jit() - start_time
        return Result(
            ItemsetIndex.from_tree(tree, basket_set.vocabulary),
            context.threshold,
            settings,
            context.stats,
            partial(WindowSnapshot.from_basket_set, basket_set, ids, groups),
            complete=settings.algorithm != "sample",
        )
    search = ThresholdSearch(partial(mine_itemset_index, basket_set, settings, MiningStats()))
    raise make_budget_error(search, violation, settings, len(basket_set), basket_set)


def preview_baskets(baskets: Any, settings: ItemsetSettings) -> list[ThresholdPreview]:
    """Return the itemset and rule counts at a range of descending support thresholds."""
    return preview_thresholds(to_basket_set(baskets, settings), settings)
