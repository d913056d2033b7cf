"""Finds the rules whose confidence differs significantly between two results."""

from itertools import chain

import numpy as np

from streamer.engine.results.result import Result
from streamer.engine.results.rule_list import Rules
from streamer.engine.results.top_k import validate_limit
from streamer.engine.rules.fisher import compute_p_values
from streamer.engine.runtime.arrays import Float64Array, Int64Array
from streamer.errors import InvalidInput
from streamer.model.rule_differences import Comparison, RuleCounts, RuleDifference
from streamer.model.text import normalize_item

DEFAULT_ALPHA = 0.01


def compare(
    a: Result, b: Result, *, alpha: float = DEFAULT_ALPHA, limit: int | None = None
) -> Comparison:
    """Test every rule of either result for a difference in confidence between the two.

    Args:
        a: A result of `mine` or `Miner.view`, or one of its groups or periods.
        b: Another result, of other baskets.
        alpha: The accepted probability of reporting any difference that is due to chance.
        limit: The maximum number of differences to return, or None for all.

    Returns:
        The significant differences, with exact counts on both sides.

    Raises:
        InvalidInput: An argument is invalid, or `exclude` or `absent` differs between the results.
        BudgetExceeded: A result has more than `max_rules` rules.
        StreamerError: A result did not retain its baskets.
    """
    _validate_arguments(a, b, alpha)
    validate_limit(limit)
    parts = a.rules(), b.rules().exclude_rules(a.rules())
    counts_a = np.concatenate([parts[0].counts, _count_rules(parts[1], a)], dtype=np.int64)
    counts_b = np.concatenate([_count_rules(parts[0], b), parts[1].counts], dtype=np.int64)
    order, p_values = _rank_by_significance(counts_a, counts_b)
    total = int(np.count_nonzero(p_values <= alpha))
    selected = order[:total][:limit]
    indexes, first_count = np.sort(selected), len(parts[0])
    rules = chain(
        parts[0].select_rules(indexes[indexes < first_count]),
        parts[1].select_rules(indexes[indexes >= first_count] - first_count),
    )
    rule_by_index = dict(zip(indexes.tolist(), rules, strict=True))
    entries = []
    for index, p_value in zip(selected.tolist(), p_values.tolist(), strict=False):
        rule = rule_by_index[index]
        sides = _make_counts(counts_a[index]), _make_counts(counts_b[index])
        difference = sides[0].confidence - sides[1].confidence
        entries.append(
            RuleDifference(rule.id, rule.antecedent, rule.consequent, *sides, difference, p_value)
        )
    return Comparison(entries, len(order), total)


def _validate_arguments(a: Result, b: Result, alpha: float) -> None:
    if not (isinstance(a, Result) and isinstance(b, Result)):
        raise InvalidInput("compare takes two results: pass mine(baskets) or miner.view()")
    if not 0 < alpha < 1:
        raise InvalidInput(f"alpha must be above 0 and below 1, got {alpha}")
    for name in ("exclude", "absent"):
        first, second = (set(map(normalize_item, getattr(r.settings, name))) for r in (a, b))
        if first != second:
            raise InvalidInput(f"the results cannot be compared, as their setting {name} differs")


def _count_rules(rules: Rules, result: Result) -> Int64Array:
    """Return the `Rules.counts` that `rules`, of another result, have in `result`."""
    nodes, inverse = np.unique(rules.rule_nodes, return_inverse=True)
    index = rules.itemset_index
    counts = result.count_itemsets(*index.decode_itemsets(nodes), index.item_labels.texts.tolist())
    return np.column_stack([counts[inverse], np.full(len(rules), result.baskets)])


def _rank_by_significance(
    counts_a: Int64Array, counts_b: Int64Array
) -> tuple[Int64Array, Float64Array]:
    """Return the rules' indexes from the most significant, and their adjusted p-values."""
    (hits_a, trials_a), (hits_b, trials_b) = counts_a.T[:2], counts_b.T[:2]
    hits, trials = hits_a + hits_b, trials_a + trials_b
    excess = hits_a * trials_b - hits_b * trials_a
    higher = (np.where(excess > 0, *pair) for pair in ((hits_a, hits_b), (trials_a, trials_b)))
    p_values = 2 * compute_p_values(next(higher), next(higher), hits, trials)
    # The chi-squared statistic orders the p-values that underflow to 0.
    variances = np.prod([trials_a, trials_b, hits, trials - hits], axis=0, dtype=np.float64)
    statistics = excess.astype(np.float64) ** 2 * trials / np.maximum(variances, 1)
    order = np.lexsort((-statistics, p_values))
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return order, np.minimum(adjusted, 1)


def _make_counts(row: Int64Array) -> RuleCounts:
    count, antecedent_count, consequent_count, basket_count = row.tolist()
    confidence = count / antecedent_count
    return RuleCounts(count, antecedent_count, consequent_count, basket_count, confidence)
