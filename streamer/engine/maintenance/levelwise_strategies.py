"""Registry of the strategies that store only the frequent itemsets, and no border."""

from collections.abc import Callable

from streamer.engine.counting.itemset_tree import ItemsetTree
from streamer.engine.maintenance.fup import update_with_fup
from streamer.engine.maintenance.fup2 import update_with_fup2, update_with_fup2h
from streamer.engine.maintenance.levelwise_update import LevelwiseUpdate
from streamer.engine.maintenance.uwep import update_with_uwep

LEVELWISE_STRATEGIES: dict[str, Callable[[LevelwiseUpdate], ItemsetTree]] = {
    "fup": update_with_fup,
    "fup2": update_with_fup2,
    "fup2h": update_with_fup2h,
    "uwep": update_with_uwep,
}
INSERT_ONLY_STRATEGIES = ("fup", "uwep")
