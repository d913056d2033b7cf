"""Mines hash-partitioned baskets, locally or on a cluster."""

from copy import replace

import numpy as np

from streamer.engine.budgets.threshold_search import BudgetViolation, ThresholdSearch
from streamer.engine.mining.context import BudgetOverflowError, MiningContext
from streamer.engine.mining.lattice import Lattice
from streamer.engine.mining.partitioned_apriori import mine_partitions_levelwise
from streamer.engine.mining.son import BUCKET_COUNT, PartitionMapper, run_son_passes
from streamer.engine.results.result import Result
from streamer.engine.results.threshold_preview import make_budget_error
from streamer.engine.rules.itemset_index import ItemsetIndex
from streamer.engine.runtime.jit import get_time_excluding_jit
from streamer.ingest.partitioned.hash_partitioning import GlobalItemCounts

# Mining uses up to about 32 bytes per item occurrence, and a partition gets half of `memory`.
_BYTES_PER_ITEM = 64


def mine_partitions(totals: GlobalItemCounts, mapper: PartitionMapper, start_time: float) -> Result:
    """Mine all partitions, whose item codes must be the ranks of `totals`."""
    settings = totals.settings
    context = MiningContext(totals.threshold, settings)
    try:
        itemset_index = _mine_index(totals, mapper, context)
    except BudgetOverflowError as overflow:
        violation = BudgetViolation.from_overflow(context.threshold, overflow)
    else:
        context.stats.seconds = get_time_excluding_jit() - start_time
        return Result(itemset_index, context.threshold, settings, context.stats, None)
    search = ThresholdSearch(
        lambda threshold: _mine_index(totals, mapper, MiningContext(threshold, settings))
    )
    raise make_budget_error(search, violation, settings, totals.basket_count, None)


def _mine_index(
    totals: GlobalItemCounts, mapper: PartitionMapper, context: MiningContext
) -> ItemsetIndex:
    size = int(totals.item_counts.sum(dtype=np.int64)) + totals.basket_count
    min_partitions = min(size * _BYTES_PER_ITEM // totals.settings.memory + 1, BUCKET_COUNT)
    codes = totals.get_frequent_codes()
    lattice = Lattice(totals.basket_count, totals.item_counts[codes], context)
    if not run_son_passes(lattice, mapper, min_partitions):
        mine_partitions_levelwise(lattice, mapper, min_partitions)
    tree = replace(lattice.build_tree(), codes=codes[lattice.codes])
    return ItemsetIndex.from_tree(tree, totals.vocabulary)
