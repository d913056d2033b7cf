"""Finds the itemsets that may have a new rule after a batch.

A rule becomes valid if its itemset becomes frequent, or if its confidence reaches the minimum. The
latter requires a basket of the batch to contain the antecedent. Reading all supersets of each such
antecedent is slow for popular items, so each node has a bound, with this invariant:

    `invalid_bounds[A]` is at least the count of every superset Z for which A → Z − A is invalid.

An inserted basket raises a count by at most one, so the bound grows by the node's touches. The
supersets are read, and the bound is reset, only once a rule with that count would be valid.
"""

from typing import NamedTuple

import numpy as np

from streamer.engine.counting.counting_trie import MAX_TOUCHES
from streamer.engine.rules.generation import (
    MAX_DEPTH,
    RuleShape,
    RuleThresholds,
    is_confident,
    is_valid_rule,
    was_valid_rule,
)
from streamer.engine.rules.subset_links import NO_NODE
from streamer.engine.rules.superset_lists import LIST_NEXT, LIST_NODE, LIST_RANK, SupersetLists
from streamer.engine.runtime.arrays import BoolArray, Int32Array, UInt8Array
from streamer.engine.runtime.intrinsics import allocate_on_stack, load_word
from streamer.engine.runtime.jit import inline_kernel, monomorphic_kernel, uint64

_STACK_WORDS = 2 * MAX_DEPTH


class CandidateState(NamedTuple):
    """Each array has more elements than there are nodes."""

    invalid_bounds: Int32Array
    is_listed: BoolArray  # All false between batches.
    touched_nodes: Int32Array  # Output.
    itemsets: Int32Array  # Output.


@inline_kernel
def _list_touched_nodes(touches: UInt8Array, includes_all: bool, nodes: Int32Array) -> int:
    """Write the touched nodes other than EMPTY_SET to `nodes`, and return their count."""
    touched_count = 0
    for start in range(1, len(touches), 16):
        is_skippable = start + 16 <= len(touches) and not includes_all
        if is_skippable and not load_word(touches, start) | load_word(touches, start + 8):
            continue
        for node in range(start, min(start + 16, len(touches))):
            nodes[uint64(touched_count)] = node
            touched_count += includes_all | (touches[uint64(node)] != 0)
    return touched_count


@inline_kernel
def _list_itemset(state: CandidateState, listed_count: int, itemset: int) -> int:
    if state.is_listed[uint64(itemset)]:
        return listed_count
    state.is_listed[uint64(itemset)], state.itemsets[uint64(listed_count)] = True, itemset
    return listed_count + 1


@inline_kernel
def _search_supersets(
    lists: SupersetLists, thresholds: RuleThresholds, previous: RuleThresholds, shape: RuleShape,
    state: CandidateState, antecedent: int, listed_count: int,
) -> int:  # fmt: skip
    """List the supersets with a new rule from `antecedent`, and reset its bound."""
    table, heads, stack = (
        lists.table,
        lists.heads,
        allocate_on_stack(_STACK_WORDS, np.int64),
    )
    link, rank_limit, depth = heads[uint64(antecedent)] + 0, len(shape.consequent_mask), 0
    bound = thresholds.min_count - 1  # Covers the itemsets that are not nodes.
    while link != NO_NODE or depth:
        if link == NO_NODE:
            depth -= 1
            link, rank_limit = stack[2 * depth], stack[2 * depth + 1]
            continue
        itemset, rank = table[uint64(link), LIST_NODE], table[uint64(link), LIST_RANK]
        link = table[uint64(link), LIST_NEXT]
        if rank >= rank_limit or not shape.consequent_mask[uint64(rank)]:
            continue
        if not is_valid_rule(thresholds, itemset, antecedent):
            bound = max(bound, thresholds.counts[uint64(itemset)])
            continue
        if not was_valid_rule(previous, itemset, antecedent):
            listed_count = _list_itemset(state, listed_count, itemset)
        if depth + 1 < shape.max_consequent:
            stack[2 * depth], stack[2 * depth + 1] = link, rank_limit
            link, rank_limit, depth = heads[uint64(itemset)], rank, depth + 1
    state.invalid_bounds[uint64(antecedent)] = bound
    return listed_count


@monomorphic_kernel
def find_candidate_itemsets(
    lists: SupersetLists, thresholds: RuleThresholds, previous: RuleThresholds, shape: RuleShape,
    touches: UInt8Array, inserted_count: int, state: CandidateState,
) -> tuple[int, int]:  # fmt: skip
    """Update `state`, and return the lengths of its `itemsets` and its `touched_nodes`."""
    counts, old_counts, bounds = thresholds.counts, previous.counts, state.invalid_bounds
    has_lower_threshold, listed_count = thresholds.min_count < previous.min_count, 0
    touched_count = _list_touched_nodes(touches, has_lower_threshold, state.touched_nodes)
    for node in state.touched_nodes[:touched_count]:
        count, gain = counts[uint64(node)], touches[uint64(node)]
        old_count = old_counts[uint64(node)] if node < len(old_counts) else 0
        bound = min(bounds[uint64(node)] + (inserted_count if gain == MAX_TOUCHES else gain), count)
        bounds[uint64(node)] = bound
        if (old_count < previous.min_count) & (count >= thresholds.min_count):
            listed_count = _list_itemset(state, listed_count, node)
        elif (
            (bound >= thresholds.min_count)
            & is_confident(thresholds, bound, count)
            # Otherwise every frequent superset had a valid rule already.
            & (not is_confident(previous, previous.min_count, old_count))
        ) and not (len(shape.disallowed_counts) and shape.disallowed_counts[node]):
            listed_count = _search_supersets(
                lists, thresholds, previous, shape, state, node, listed_count
            )
    for itemset in state.itemsets[:listed_count]:
        state.is_listed[uint64(itemset)] = False
    return listed_count, touched_count
