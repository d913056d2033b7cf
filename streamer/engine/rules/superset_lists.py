"""Each node's immediate supersets, as linked lists that new nodes extend in place."""

from typing import NamedTuple

import numpy as np

from streamer.engine.rules.subset_links import NO_NODE, RANK, SUBSET, SUPERSET, SubsetLinks
from streamer.engine.runtime.arrays import (
    Int32Array,
    Int32Matrix,
    ensure_capacity,
    group_indexes_by_key,
)
from streamer.engine.runtime.jit import monomorphic_kernel, uint64

LIST_NODE, LIST_RANK, LIST_NEXT, _LIST_COLUMNS = range(4)  # Columns of `SupersetLists.table`.


class SupersetLists(NamedTuple):
    table: Int32Matrix  # A superset, the rank that it adds, and the list's next row or NO_NODE.
    heads: Int32Array  # By node: the first row of its list, or NO_NODE.
    node_count: int


NO_SUPERSETS = SupersetLists(np.empty((0, _LIST_COLUMNS), np.int32), np.empty(0, np.int32), 0)


def extend_superset_lists(
    lists: SupersetLists, links: SubsetLinks, node_count: int
) -> SupersetLists:
    """Add the nodes from `lists.node_count` on. Mutates the arrays of `lists`, or copies them."""
    start, stop = links.subset_offsets.item(lists.node_count), links.subset_offsets.item(node_count)
    table = ensure_capacity(lists.table, stop)
    heads = ensure_capacity(lists.heads, node_count, NO_NODE)
    if start:
        order = np.arange(start, stop, dtype=np.int32)
    else:  # Adjacent rows make a traversal several times faster.
        _, order = group_indexes_by_key(links.table[:stop, SUBSET], node_count)
    _prepend_links(links.table, order, start, table, heads)
    return SupersetLists(table, heads, node_count)


@monomorphic_kernel
def _prepend_links(
    links: Int32Matrix, order: Int32Array, first_row: int, table: Int32Matrix, heads: Int32Array
) -> None:
    """Write the links `order` to `table` from `first_row`, each first in its subset's list."""
    for index in range(len(order) - 1, -1, -1):
        link, row = uint64(order[index]), uint64(first_row + index)
        subset = uint64(links[link, SUBSET])
        table[row, LIST_NODE], table[row, LIST_RANK] = links[link, SUPERSET], links[link, RANK]
        table[row, LIST_NEXT], heads[subset] = heads[subset], row
