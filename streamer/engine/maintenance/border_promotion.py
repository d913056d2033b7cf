"""Promotes the border itemsets that reached the threshold (winners) to nodes of the trie.

Invariant: the join of any two sibling nodes is counted in an entry or a pair cell. A new node
therefore needs a join with each sibling, and every such join contains the new itemset. That itemset
has only just become frequent, so one scan of its few baskets counts all of them. Joins that win are
promoted in turn. If the trie has no pair cells, `pair_search` finds the frequent pairs instead.
"""

import math
from typing import NamedTuple

from streamer.engine.counting.counting_trie import (
    BLOCK_CAPACITY,
    BLOCK_SIZE,
    BLOCK_START,
    ENTRY_COUNT,
    ITEM_WINNER,
    MAX_TOUCHES,
    NODE_COUNT,
    PAIR_WINNER,
    RANK_COUNT,
    WINNER_COUNT,
    CountingTrie,
    add_touches,
    get_entry_bounds,
    get_pair_index,
    record_winner,
)
from streamer.engine.counting.itemset_tree import EMPTY_SET
from streamer.engine.runtime.arrays import Int32Array, Int64Array
from streamer.engine.runtime.jit import inline_kernel, kernel, monomorphic_kernel, uint64
from streamer.engine.window.inverted_index import IndexSnapshot, find_matching_rows

_CELL_CHUNK_SIZE = 256  # The maximum of a chunk vectorizes, and most chunks have no winner.


class ItemState(NamedTuple):
    rank_by_code: Int32Array  # -1 for an item with no rank.
    codes: Int32Array  # By rank.
    counts: Int32Array  # By code.


class PromotionScratch(NamedTuple):
    join_counts: Int32Array  # By rank + 1; index 0 collects the items with no rank.
    itemset: Int32Array  # Item codes.
    matching_rows: Int32Array


@monomorphic_kernel
def refresh_items(
    trie: CountingTrie, items: ItemState, offsets: Int64Array, codes: Int32Array, rows: Int32Array,
    deleted_count: int, threshold: int,
) -> None:  # fmt: skip
    """Copy the count of each item in `rows` to its node, and add to the node's `touches`.

    An item with no rank that reaches `threshold` is appended to `trie.winners`, once per basket.
    """
    rank_by_code, counts, basket_count = items.rank_by_code, items.counts, trie.count[EMPTY_SET]
    for position, row in enumerate(rows):
        for offset in range(offsets[row], offsets[row + 1]):
            code = uint64(codes[uint64(offset)])
            rank = rank_by_code[code]
            # An item with no rank writes to EMPTY_SET, which avoids a branch.
            node = uint64(trie.item_node[uint64(max(rank, 0))] * (rank >= 0))
            trie.count[node] = counts[code]
            add_touches(trie, node, position >= deleted_count)
            if counts[code] * (rank < 0) >= threshold:
                record_winner(trie, ITEM_WINNER, code)
    trie.count[EMPTY_SET] = basket_count + len(rows) - 2 * deleted_count


@kernel
def record_all_winners(trie: CountingTrie, items: ItemState, threshold: int) -> None:
    """Replace `trie.winners` with every entry, pair cell and unranked item at `threshold` or above.

    After the threshold decreases, these include itemsets that are in no basket of the batch.
    """
    trie.sizes[WINNER_COUNT] = 0
    for node in range(1, trie.sizes[NODE_COUNT]):
        for entry in range(*get_entry_bounds(trie, node)):
            if trie.entry_value[uint64(entry)] >= threshold:
                record_winner(trie, node, trie.entry_rank[entry])
    cell_count = min(len(trie.pair_counts), get_pair_index(trie.sizes[RANK_COUNT], 0))
    for start in range(0, cell_count, _CELL_CHUNK_SIZE):
        stop, max_count = min(start + _CELL_CHUNK_SIZE, cell_count), 0
        for cell in range(start, stop):
            max_count = max(max_count, trie.pair_counts[uint64(cell)])
        for cell in range(start, stop if max_count >= threshold else start):
            if trie.pair_counts[cell] >= threshold:
                record_winner(trie, PAIR_WINNER, cell)
    for code in range(len(items.counts)):
        if items.counts[code] >= threshold and items.rank_by_code[code] < 0:
            record_winner(trie, ITEM_WINNER, code)


@inline_kernel
def _find_entry(trie: CountingTrie, node: int, rank: int) -> int:
    """Return the index of the entry of `node` for `rank`, or -1."""
    for entry in range(*get_entry_bounds(trie, node)):
        if trie.entry_rank[uint64(entry)] == rank:
            return entry
    return -1


@inline_kernel
def _append_entry(trie: CountingTrie, node: int, rank: int, value: int) -> None:
    """A full block first moves to the end of the entry arrays, with capacity 2 * size + 2."""
    start, size = trie.entry_blocks[node, BLOCK_START], trie.entry_blocks[node, BLOCK_SIZE]
    if size == trie.entry_blocks[node, BLOCK_CAPACITY]:
        new_start = trie.sizes[ENTRY_COUNT]
        for entry in range(size):
            trie.entry_rank[new_start + entry] = trie.entry_rank[start + entry]
            trie.entry_value[new_start + entry] = trie.entry_value[start + entry]
        trie.entry_blocks[node, BLOCK_START] = start = new_start
        trie.entry_blocks[node, BLOCK_CAPACITY] = 2 * size + 2
        trie.sizes[ENTRY_COUNT] += 2 * size + 2
    trie.entry_rank[start + size], trie.entry_value[start + size] = rank, value
    trie.entry_blocks[node, BLOCK_SIZE] = size + 1


@inline_kernel
def _count_required_entries(trie: CountingTrie, parent: int) -> int:
    """Return an upper bound on the entries allocated by adding one child to `parent`."""
    required: int = 6 * trie.entry_blocks[parent, BLOCK_SIZE] + 8
    for entry in range(*get_entry_bounds(trie, parent)):
        if trie.entry_value[uint64(entry)] < 0:
            required += 2 * trie.entry_blocks[~trie.entry_value[uint64(entry)], BLOCK_SIZE] + 2
    return required


@inline_kernel
def _count_extension(
    trie: CountingTrie, items: ItemState, index: IndexSnapshot, scratch: PromotionScratch,
    parent: int, code: int,
) -> int:  # fmt: skip
    """Return the count of `parent` plus item `code`. If positive, fill `scratch.join_counts`."""
    itemset, join_counts = scratch.itemset, scratch.join_counts
    itemset[0], length = code, 1
    while parent != EMPTY_SET:
        itemset[length] = items.codes[trie.rank[parent]]
        length, parent = length + 1, trie.parent[parent]
    row_count = find_matching_rows(index, itemset[:length], scratch.matching_rows)
    for rank in range(trie.sizes[RANK_COUNT] + 1 if row_count else 0):
        join_counts[rank] = 0
    for match in range(row_count):
        row = scratch.matching_rows[match]
        for offset in range(index.offsets[row], index.offsets[row + 1]):
            join_counts[uint64(items.rank_by_code[uint64(index.codes[uint64(offset)])] + 1)] += 1
    return row_count


@inline_kernel
def _join_siblings(trie: CountingTrie, node: int, join_counts: Int32Array, threshold: int) -> int:
    """Store the joins of the new `node` and record their winners. Return the number of joins."""
    parent, rank, total = trie.parent[node], trie.rank[node], 0
    if parent == EMPTY_SET:
        for other_rank in range(rank if len(trie.pair_counts) else 0):
            if join_counts[other_rank + 1]:
                cell = get_pair_index(rank, other_rank) & (len(trie.pair_counts) - 1)
                trie.pair_counts[cell] += join_counts[other_rank + 1]
                total += 1
                if trie.pair_counts[cell] >= threshold:
                    record_winner(trie, PAIR_WINNER, cell)
        return total
    for entry in range(*get_entry_bounds(trie, parent)):
        sibling, other_rank = ~trie.entry_value[entry], trie.entry_rank[entry]
        if sibling >= 0 and sibling != node:
            owner, count = node if other_rank < rank else sibling, join_counts[other_rank + 1]
            _append_entry(trie, owner, min(rank, other_rank), count)
            total += 1
            if count >= threshold:
                record_winner(trie, owner, min(rank, other_rank))
    return total


@inline_kernel
def _find_next_pair(trie: CountingTrie, pair_index: int) -> tuple[int, int, int]:
    """Find the first pair at or after `pair_index` that maps to the same cell and is not a node.

    Return the pair index to resume from, the pair's root node and its lower rank.
    """
    while True:
        high_rank = int((1 + math.sqrt(1 + 8 * pair_index)) / 2)
        high_rank -= get_pair_index(high_rank, 0) > pair_index
        root, rank = trie.item_node[high_rank], pair_index - get_pair_index(high_rank, 0)
        pair_index += len(trie.pair_counts)
        if _find_entry(trie, root, rank) < 0:
            return pair_index, root, rank


@inline_kernel
def _has_capacity(trie: CountingTrie) -> bool:
    """Return whether the arrays fit one more node, one more rank, and a winner for each join."""
    rank_count = trie.sizes[RANK_COUNT]
    fits = trie.sizes[NODE_COUNT] < len(trie.parent) and rank_count < len(trie.item_node)
    return bool(fits and trie.sizes[WINNER_COUNT] + rank_count < len(trie.winners))


@inline_kernel
def _add_node(trie: CountingTrie, parent: int, rank: int, count: int) -> int:
    node: int = trie.sizes[NODE_COUNT]
    trie.parent[node], trie.rank[node], trie.count[node] = parent, rank, count
    for column in (BLOCK_START, BLOCK_SIZE, BLOCK_CAPACITY):
        trie.entry_blocks[node, column] = 0
    trie.touches[node] = MAX_TOUCHES
    trie.sizes[NODE_COUNT] += 1
    return node


@inline_kernel
def _get_itemset_length(trie: CountingTrie, node: int) -> int:
    length = 0
    while node != EMPTY_SET:
        length, node = length + 1, trie.parent[node]
    return length


@monomorphic_kernel
def promote_winners(
    trie: CountingTrie, items: ItemState, index: IndexSnapshot, scratch: PromotionScratch,
    threshold: int, max_length: int, max_lookups: int,
) -> tuple[int, int]:  # fmt: skip
    """Pop and promote `trie.winners` for about `max_lookups` lookups, or until an array is full.

    Mutates `trie`, `scratch`, `items.rank_by_code` and `items.codes`. Returns the number of joins
    counted, and the free entry capacity that the next winner requires (0 if it was not exceeded).
    """
    sizes, join_count = trie.sizes, 0
    while max_lookups > 0 and sizes[WINNER_COUNT] and _has_capacity(trie):
        # `kind` is ITEM_WINNER, PAIR_WINNER or a parent node; `winner` is a code, a cell or a rank.
        kind, winner = trie.winners[sizes[WINNER_COUNT] - 1]
        is_duplicate = kind == ITEM_WINNER and items.rank_by_code[winner] >= 0
        if is_duplicate or (kind == PAIR_WINNER and trie.pair_counts[winner] < threshold):
            sizes[WINNER_COUNT] -= 1
            continue
        parent, rank = (EMPTY_SET, sizes[RANK_COUNT]) if kind == ITEM_WINNER else (kind, winner)
        count, pair_index = 0, winner
        while count == 0:  # Repeats only for a shared cell, to skip the pairs with count 0.
            if kind == PAIR_WINNER:
                pair_index, parent, rank = _find_next_pair(trie, pair_index)
            required_entries = _count_required_entries(trie, parent)
            if sizes[ENTRY_COUNT] + required_entries > len(trie.entry_rank):
                return join_count, required_entries
            code = winner if kind == ITEM_WINNER else items.codes[rank]
            count = _count_extension(trie, items, index, scratch, parent, code)
            max_lookups -= 1
        node = _add_node(trie, parent, rank, count)
        if kind == ITEM_WINNER:
            items.rank_by_code[winner], items.codes[rank], trie.item_node[rank] = rank, winner, node
            sizes[RANK_COUNT] += 1
        elif kind == PAIR_WINNER:
            trie.pair_counts[winner] -= count
            _append_entry(trie, parent, rank, ~node)
        elif trie.parent[parent] == EMPTY_SET:  # A pair of a trie without cells has no entry yet.
            _append_entry(trie, parent, rank, ~node)
        else:
            trie.entry_value[_find_entry(trie, parent, rank)] = ~node
        sizes[WINNER_COUNT] -= kind != PAIR_WINNER  # A cell stays until it is below `threshold`.
        if _get_itemset_length(trie, node) < max_length:
            join_count += _join_siblings(trie, node, scratch.join_counts, threshold)
    return join_count, 0
