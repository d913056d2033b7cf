"""The batch mining algorithms, by the value of the `algorithm` setting."""

from collections.abc import Callable

from streamer.engine.counting.itemset_tree import ItemsetTree
from streamer.engine.mining.apriori import mine_apriori
from streamer.engine.mining.context import MiningContext
from streamer.engine.mining.eclat import mine_eclat
from streamer.engine.mining.pcy import mine_multihash, mine_multistage, mine_pcy
from streamer.engine.mining.sampling import mine_sample, mine_toivonen
from streamer.engine.mining.son import mine_son
from streamer.engine.window.basket_set import BasketSet

ALGORITHMS: dict[str, Callable[[BasketSet, MiningContext], ItemsetTree]] = {
    "auto": mine_eclat,
    "apriori": mine_apriori,
    "pcy": mine_pcy,
    "multistage": mine_multistage,
    "multihash": mine_multihash,
    "son": mine_son,
    "toivonen": mine_toivonen,
    "sample": mine_sample,
}
