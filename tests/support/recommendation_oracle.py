"""The documented ranking of related items by brute force. Shares no code with the package."""

from collections import Counter
from math import fsum, prod, sqrt

from tests.support import oracle


def compute_score(z, a, c, _n):
    confidence = z / (a + 10)
    return (confidence * confidence) * (confidence * confidence) / sqrt(c)


def find_related(baskets, source, min_count=1, antecedents=None, consequents=None):
    """Return every (item, (z, a, c, n)) related to `source`, best first. Baskets are sets."""
    if antecedents is not None and source not in oracle.normalize_basket(antecedents):
        return []
    item_counts = Counter(item for basket in baskets for item in basket)
    pair_counts = Counter(item for basket in baskets if source in basket for item in basket)
    entries = [
        (item, (z, item_counts[source], item_counts[item], len(baskets)))
        for item, z in pair_counts.items()
        if item != source and z >= min_count and _is_candidate(item, consequents)
    ]
    return sorted(entries, key=lambda entry: (-compute_score(*entry[1]), entry[0]))


def rank_for_cart(baskets, cart, excluded=(), **settings):
    """Return every (item, source, (z, a, c, n)) related to an item of `cart`, best first."""
    summed, remaining = {}, {}
    for source in sorted(cart):
        for index, (item, counts) in enumerate(find_related(baskets, source, **settings)):
            if item not in cart and item not in excluded:
                group = summed if index < 20 else remaining
                group.setdefault(item, []).append((compute_score(*counts), source, counts))

    list_count = sum(bool(find_related(baskets, source, **settings)) for source in cart)

    def get_total_key(item):
        pairs = sorted(summed[item], key=lambda pair: -pair[0])
        lifts = [max(z / (a * c / n + 2), 1) for _, _, (z, a, c, n) in pairs[1:3]]
        exponent = 1.25 * min(1, 10 / list_count)
        return -fsum(pair[0] for pair in pairs) * prod(lifts) ** exponent, item

    items = sorted(summed, key=get_total_key)
    items += sorted(remaining.keys() - summed, key=lambda item: (-max(remaining[item])[0], item))
    pairs = remaining | summed
    return [(item, *max(pairs[item], key=lambda pair: pair[0])[1:]) for item in items]


def find_best_sellers(baskets, consequents=None):
    counts = Counter(item for basket in baskets for item in basket)
    items = [item for item in counts if _is_candidate(item, consequents)]
    return sorted(items, key=lambda item: (-counts[item], item))


def summarize_related(entries):
    """Convert `Recommendation`s to the form that `find_related` returns."""
    return [(str(entry.item), get_counts(entry.rule)) for entry in entries]


def get_counts(rule):
    return rule.count, rule.antecedent_count, rule.consequent_count, rule.baskets


def _is_candidate(item, consequents):
    is_allowed = consequents is None or item in oracle.normalize_basket(consequents)
    return is_allowed and not item.startswith("not:")
