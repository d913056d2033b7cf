"""Finds the related items of any item from exact pair counts in a window snapshot.

An item costs one scan of the baskets that contain it, unless its counts are cached. The scan
holds no lock and releases the GIL, so any thread may run it while the writer continues.
"""

from collections.abc import Iterable, Set
from typing import NamedTuple

import numpy as np

from streamer.engine.counting.itemset_tree import make_item_tree
from streamer.engine.results.rule_list import Rules
from streamer.engine.rules.itemset_index import ANTECEDENT, CONSEQUENT, NODE_COLUMNS, ItemsetIndex
from streamer.engine.runtime.arrays import BoolArray, Float64Array, Int32Array, Int64Array
from streamer.engine.runtime.jit import inline_kernel, kernel, uint64
from streamer.engine.window.inverted_index import IndexSnapshot, find_matching_rows
from streamer.engine.window.snapshot import WindowSnapshot
from streamer.model.events import Item
from streamer.model.recommendation import compute_related_score
from streamer.settings.mining_settings import ItemsetSettings

inline_kernel(compute_related_score)
_MIN_OUTPUT_CAPACITY = 2**18


class RelatedPairs(NamedTuple):
    """The list of source `i` is the range `offsets[i]:offsets[i + 1]` of the others, best first."""

    offsets: Int64Array
    codes: Int32Array
    counts: Int32Array  # The baskets that contain both items.
    scores: Float64Array


class _Criteria(NamedTuple):
    item_counts: Int32Array
    text_order: Int32Array
    is_source: BoolArray
    is_candidate: BoolArray
    min_count: int
    length: int


class _Buffers(NamedTuple):
    rows: Int32Array  # The baskets that contain the current source.
    pair_counts: Int32Array  # By code; all zero between sources.
    counted_codes: Int32Array  # The codes whose pair count is not zero.


class PairFinder:
    """Computes related items in one snapshot. Immutable and thread-safe.

    Attributes:
        item_counts: By code, the number of baskets that contain the item.
        is_source: By code, whether the item is counted and `antecedents` allows it.
        is_candidate: By code, whether the item may be recommended.
    """

    def __init__(
        self,
        window: WindowSnapshot,
        basket_count: int,
        settings: ItemsetSettings,
        unavailable_items: Set[str],
    ):
        self._window, self._index, self.vocabulary = window, window.index, window.vocabulary
        self._basket_count, self._min_count = basket_count, settings.min_count or 1
        self.item_counts = window.item_counts
        self.text_order = self.vocabulary.get_text_order(self.item_counts)
        self.is_source = self._get_item_mask(settings.antecedents)
        self.is_candidate = self._get_item_mask(settings.consequents)
        self.is_candidate[: len(self.vocabulary.absent)] = False
        if unavailable_items:
            self.is_candidate[
                self.vocabulary.find_set_codes(unavailable_items, self.item_counts)
            ] = False

    def list_sources(self) -> list[str]:
        """Return the items that may have related items, by descending count."""
        codes = np.flatnonzero(self.is_source & (self.item_counts >= self._min_count))
        codes = codes[np.argsort(-self.item_counts[codes], kind="stable")]
        return [str(self.vocabulary.labels[code]) for code in codes.tolist()]

    def find_known_codes(self, items: Iterable[str]) -> Int32Array:
        """Return the codes of those `items` that this snapshot has, in any order."""
        codes = np.array(self.vocabulary.find_codes(items), np.int32)
        return codes[(codes >= 0) & (codes < len(self.item_counts))]

    def find_pairs(
        self,
        sources: Int32Array,
        length: int,
        min_count: int = 1,
        is_candidate: BoolArray | None = None,
    ) -> RelatedPairs:
        """Return the first `length` related items of each code in `sources`.

        `min_count` can raise the setting of that name, and `is_candidate` narrow the attribute.
        """
        item_count = len(self.item_counts)
        criteria = self._make_criteria(length, min_count, is_candidate)
        buffers = _Buffers(
            np.empty(self._index.row_count + 1, np.int32),
            np.zeros(item_count, np.int32),
            np.empty(item_count + 1, np.int32),
        )
        capacity = min(len(sources) * criteria.length, max(criteria.length, _MIN_OUTPUT_CAPACITY))
        offsets, start = np.zeros(len(sources) + 1, np.int64), 0
        columns = np.empty(capacity, np.int32), np.empty(capacity, np.int32), np.empty(capacity)
        chunks = [[column[:0] for column in columns]]
        while start < len(sources) and criteria.length:
            output = RelatedPairs(offsets[start:], *columns)
            done_count = _scan_sources(self._index, criteria, sources[start:], buffers, output)
            pair_count = offsets[start + done_count] - offsets[start]
            chunks.append([column[:pair_count].copy() for column in columns])
            start += done_count
        return RelatedPairs(offsets, *map(np.concatenate, zip(*chunks, strict=True)))

    def find_cached_pairs(
        self, source: int, length: int, min_count: int, is_candidate: BoolArray | None
    ) -> RelatedPairs | None:
        """Return `find_pairs` of `source` alone, from cached counts. None if it is not popular."""
        if not (length and self.is_source[source]):
            return None
        if (counts := self._window.get_cached_pair_counts(source)) is None:
            return None
        criteria = self._make_criteria(length, min_count, is_candidate)
        counted_codes = np.flatnonzero(counts >= criteria.min_count).astype(np.int32)
        codes, scores = np.empty(criteria.length, np.int32), np.empty(criteria.length)
        size = _select_top_pairs(criteria, np.int32(source), counted_codes, counts, codes, scores)
        return RelatedPairs(np.array([0, size]), codes[:size], counts[codes[:size]], scores[:size])

    def build_rules(self, sources: Int32Array, codes: Int32Array, counts: Int32Array) -> Rules:
        """Return the rules `sources[i]` → `codes[i]`, which `counts[i]` baskets contain."""
        item_codes, ranks = np.unique(np.concatenate([sources, codes]), return_inverse=True)
        # The tree has only single items, rank `r` at node `r + 1`, so no rule has an itemset node.
        tree = make_item_tree(self._basket_count, item_codes, self.item_counts)
        rule_nodes = np.zeros((len(codes), NODE_COLUMNS), np.int32)
        rule_nodes[:, ANTECEDENT] = ranks[: len(codes)] + 1
        rule_nodes[:, CONSEQUENT] = ranks[len(codes) :] + 1
        rule_counts = np.full((len(codes), NODE_COLUMNS + 1), self._basket_count, np.int32)
        rule_counts[:, :NODE_COLUMNS] = tree.count[rule_nodes]
        rule_counts[:, 0] = counts
        return Rules(ItemsetIndex.from_tree(tree, self.vocabulary), rule_nodes, rule_counts)

    def build_all_rules(self, length: int) -> Rules:
        """Return the list of every item, for the most frequent item first."""
        sources = np.flatnonzero(self.is_source).astype(np.int32)
        sources = sources[np.lexsort((self.text_order[sources], -self.item_counts[sources]))]
        pairs = self.find_pairs(sources, length)
        return self.build_rules(sources.repeat(np.diff(pairs.offsets)), pairs.codes, pairs.counts)

    def _make_criteria(
        self, length: int, min_count: int, is_candidate: BoolArray | None
    ) -> _Criteria:
        return _Criteria(
            self.item_counts,
            self.text_order,
            self.is_source,
            self.is_candidate if is_candidate is None else is_candidate,
            min(max(min_count, self._min_count), self._basket_count + 1),
            min(length, len(self.item_counts)),
        )

    def _get_item_mask(self, allowed_items: tuple[Item, ...] | None) -> BoolArray:
        mask: BoolArray = self.item_counts > 0
        if allowed_items is not None:
            mask &= np.isin(np.arange(len(mask)), self.vocabulary.find_codes(allowed_items))
        return mask


@inline_kernel
def _count_pairs(index: IndexSnapshot, source: Int32Array, buffers: _Buffers) -> int:
    """Count the items of the baskets that contain `source[0]`. Return how many are distinct."""
    rows, pair_counts, counted_codes = buffers.rows, buffers.pair_counts, buffers.counted_codes
    code_count = 0
    for row in rows[: find_matching_rows(index, source[:1], rows)]:
        for offset in range(index.offsets[row], index.offsets[row + 1]):
            code = index.codes[uint64(offset)]
            counted_codes[uint64(code_count)] = code
            code_count += pair_counts[uint64(code)] == 0
            pair_counts[uint64(code)] += 1
    return code_count


@inline_kernel
def _is_ranked_after(
    score: float, code: int, other_score: float, other_code: int, text_order: Int32Array
) -> bool:
    if score != other_score:
        return score < other_score
    return text_order[code] > text_order[other_code]  # type: ignore[no-any-return]


@kernel
def _replace_heap_root(
    codes: Int32Array, scores: Float64Array, size: int, root: int, code: int, score: float,
    text_order: Int32Array,
) -> None:  # fmt: skip
    """Sift an entry down from `root` in a heap of `size` entries whose root is ranked last."""
    while 2 * root + 1 < size:
        child = 2 * root + 1
        if child + 1 < size and _is_ranked_after(
            scores[child + 1], codes[child + 1], scores[child], codes[child], text_order
        ):
            child += 1
        if not _is_ranked_after(scores[child], codes[child], score, code, text_order):
            break
        codes[root], scores[root], root = codes[child], scores[child], child
    codes[root], scores[root] = code, score


@kernel
def _select_top_pairs(
    criteria: _Criteria, source: np.int32, counted_codes: Int32Array, pair_counts: Int32Array,
    codes: Int32Array, scores: Float64Array,
) -> int:  # fmt: skip
    """Write the best pairs to `codes` and `scores`, sorted. Return the count."""
    text_order, length, size = criteria.text_order, criteria.length, 0
    source_count = criteria.item_counts[source]
    for heap_index in range(length):  # Placeholders that every pair outranks.
        if heap_index > len(counted_codes):
            length = heap_index
            break
        codes[heap_index], scores[heap_index] = source, -1.0
    for code in counted_codes:
        pair_count = pair_counts[uint64(code)]
        if pair_count < criteria.min_count or code == source or not criteria.is_candidate[code]:
            continue
        score = compute_related_score(pair_count, source_count, criteria.item_counts[uint64(code)])
        if _is_ranked_after(scores[0], codes[0], score, code, text_order):
            _replace_heap_root(codes, scores, length, 0, code, score, text_order)
            size += 1
    for last in range(length - 1, 0, -1):
        code, score = codes[last], scores[last]
        codes[last], scores[last] = codes[0], scores[0]
        _replace_heap_root(codes, scores, last, 0, code, score, text_order)
    return min(size, length)


@kernel
def _scan_sources(
    index: IndexSnapshot, criteria: _Criteria, sources: Int32Array, buffers: _Buffers,
    output: RelatedPairs,
) -> int:  # fmt: skip
    """Write lists to `output` until it is full, and return the number of sources completed.

    Entries start at index 0, and `output.offsets` continues from its first element.
    """
    end = 0
    for position, source in enumerate(sources):
        if end + criteria.length > len(output.codes):
            return position
        size = 0
        if criteria.is_source[source] and criteria.item_counts[source] >= criteria.min_count:
            codes = buffers.counted_codes[: _count_pairs(index, sources[position:], buffers)]
            size = _select_top_pairs(
                criteria, source, codes, buffers.pair_counts, output.codes[end:],
                output.scores[end:],
            )  # fmt: skip
            for entry in range(end, end + size):
                output.counts[entry] = buffers.pair_counts[output.codes[entry]]
            for code in codes:
                buffers.pair_counts[uint64(code)] = 0
        end += size
        output.offsets[position + 1] = output.offsets[position] + size
    return len(sources)
