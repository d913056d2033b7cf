"""Updates the counts of a tree's nodes from a batch, without looking for new itemsets."""

from msgspec.structs import replace

from streamer.engine.counting.bitmap_counting import count_baskets
from streamer.engine.counting.counting_trie import build_child_lists, build_counting_trie
from streamer.engine.counting.itemset_tree import ItemsetTree
from streamer.engine.counting.ranked_baskets import get_ranks_by_code, rank_baskets
from streamer.engine.maintenance.border_promotion import ItemState, refresh_items
from streamer.engine.runtime.arrays import MAX_INT32, UInt8Array
from streamer.engine.window.window_delta import WindowDelta


def recount_tree(tree: ItemsetTree, delta: WindowDelta) -> tuple[ItemsetTree, UInt8Array]:
    """Return the nodes of `tree` with their counts after `delta`, and their touches."""
    item_counts, baskets = delta.snapshot.item_counts, delta.changed_baskets
    rank_by_code = get_ranks_by_code(tree.codes, len(item_counts))
    trie = build_counting_trie(tree, build_child_lists(tree), with_joins=False, pair_cell_count=0)
    trie.count[:] = tree.count
    items, rows = ItemState(rank_by_code, tree.codes, item_counts), baskets.rows
    refresh_items(trie, items, baskets.offsets, baskets.codes, rows, delta.deleted_count, MAX_INT32)
    ranked = rank_baskets(baskets, rank_by_code, len(tree.codes), False, delta.deleted_count)
    count_baskets(trie, ranked, MAX_INT32)
    return replace(tree, count=trie.count), trie.touches
