"""Runs a level-wise strategy on only the itemsets that a batch contains.

Unless the threshold decreased, an itemset can become frequent only if an inserted basket contains
it, and then that basket contains all of its subsets too. So the strategy sees just that part of the
tree, and its winners are appended. The other nodes keep their indexes, which lets the rule tracker
update its rules instead of regenerating them. Losers remain nodes, as in the border.
"""

from collections.abc import Callable

import numpy as np

from streamer.engine.counting.itemset_tree import ItemsetTree
from streamer.engine.counting.ranked_baskets import get_ranks_by_code
from streamer.engine.maintenance.deadline import Deadline
from streamer.engine.maintenance.levelwise_update import LevelwiseUpdate
from streamer.engine.maintenance.recount import recount_tree
from streamer.engine.mining.context import MiningContext
from streamer.engine.rules.subset_links import NO_NODE, ChildTable, build_child_table, find_child
from streamer.engine.runtime.arrays import Int32Array, UInt8Array
from streamer.engine.runtime.jit import kernel
from streamer.engine.window.window_delta import WindowDelta

type LevelwiseStrategy = Callable[[LevelwiseUpdate], ItemsetTree]

_MIN_NODE_HEADROOM = 8192
_MAX_BATCH_DIVISOR = 16  # A batch above this share of the window contains most of the tree.


def can_project(tree: ItemsetTree, old_threshold: int, delta: WindowDelta, threshold: int) -> bool:
    """Also False once most nodes are losers, so that a whole update removes them."""
    is_small = len(delta) * _MAX_BATCH_DIVISOR <= tree.basket_count
    max_nodes = 2 * tree.count_frequent(old_threshold) + _MIN_NODE_HEADROOM
    return is_small and threshold >= old_threshold and len(tree) <= max_nodes


def update_projection(
    strategy: LevelwiseStrategy,
    tree: ItemsetTree,
    old_threshold: int,
    delta: WindowDelta,
    context: MiningContext,
    deadline: Deadline,
) -> tuple[ItemsetTree, UInt8Array]:
    """Return an extension of `tree` with the counts after `delta`, and each node's touches."""
    recounted, touches = recount_tree(tree, delta)
    item_counts, inserted = delta.snapshot.item_counts, delta.inserted
    batch_codes = np.flatnonzero(inserted.item_counts).astype(np.int32)
    batch_codes = batch_codes[item_counts[batch_codes] >= context.threshold]
    ranks = get_ranks_by_code(tree.codes, len(item_counts))[batch_codes]
    codes = np.concatenate([tree.codes, batch_codes[ranks < 0]])
    # In the tree's order, so that an itemset has the same prefix in both trees.
    ranks = np.sort(np.append(ranks[ranks >= 0], np.arange(len(tree.codes), len(codes))))
    touched_tree = tree.select_nodes(np.flatnonzero(touches[1:]) + 1)
    part = strategy(
        LevelwiseUpdate(touched_tree, old_threshold, delta, context, deadline, codes[ranks])
    )
    part_ranks, nodes = np.append(ranks, -1).astype(np.int32)[part.rank], np.zeros_like(part.rank)
    _map_nodes(build_child_table(tree), part.parent, part_ranks, nodes)
    winners = np.flatnonzero(nodes >= len(tree))
    extended = ItemsetTree(
        np.append(tree.parent, nodes[part.parent[winners]]),
        np.append(tree.rank, part_ranks[winners]),
        np.append(recounted.count, part.count[winners].astype(np.int32)),
        codes,
    )
    return extended, np.append(touches, np.ones(len(winners), np.uint8))


@kernel
def _map_nodes(
    children: ChildTable, parent: Int32Array, rank: Int32Array, nodes: Int32Array
) -> None:
    """Write to `nodes` each itemset's node in `children`, or the next unused one if it has none."""
    node_count = len(children.parent)
    for index in range(1, len(parent)):
        nodes[index] = find_child(children, nodes[parent[index]], rank[index])
        if nodes[index] == NO_NODE:
            nodes[index], node_count = node_count, node_count + 1
