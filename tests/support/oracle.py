"""A brute-force reference implementation that shares no code with the package."""

import unicodedata
from collections import Counter
from fractions import Fraction
from itertools import combinations
from math import ceil, comb


def normalize_item(item):
    return unicodedata.normalize("NFC", str(item).strip())


def normalize_basket(items):
    return frozenset(
        normalize_item(item) for item in items if item is not None and normalize_item(item)
    )


class Window:
    """A reference window. `window` is a basket count or a timedelta; times are epoch seconds.

    An event may have a `timestamp`, that of its Kafka record. `late_ids` has the baskets of the
    last `apply` that expired on creation.
    """

    def __init__(self, window=None, clock="event"):
        self.window = window
        self.clock = clock
        self.baskets = {}
        self.times = {}
        self.watermark = None
        self.advanced_at = None
        self.late_ids = set()

    def apply(self, events, now=0):
        self.late_ids = set()
        self._expire_baskets(now)
        for event in events:
            is_created = self._apply_event(event, min(event.get("timestamp", now), now))
            self._expire_baskets(now)
            if is_created and str(event["id"]) not in self.baskets:
                self.late_ids.add(str(event["id"]))

    def change_window(self, window, now=0):
        if window != self.window and self.baskets:
            watermark = min(max(self.times[key] for key in self.baskets), now)
            if watermark != self.watermark:
                self.watermark, self.advanced_at = watermark, now
        self.window = window
        self._expire_baskets(now)

    def _apply_event(self, event, arrival):
        """Apply `event` and return whether it created a basket."""
        op, key = event.get("op", "insert"), str(event["id"])
        items, time = normalize_basket(event.get("items") or ()), event.get("time")
        if op == "delete":
            self.baskets.pop(key, None)
        elif key in self.baskets:
            previous = self.baskets[key]
            self.baskets[key] = {
                "insert": items,
                "add": previous | items,
                "remove": previous - items,
            }[op]
            if op == "remove" and previous and not self.baskets[key]:
                del self.baskets[key]
        elif op != "remove":
            if time is None and (self.watermark is None or self.clock == "wall"):
                time = arrival
            elif time is None:
                time = self.watermark + max(arrival - self.advanced_at, 0)
            self.baskets[key], self.times[key] = items, time
            if self.watermark is None or min(time, arrival) > self.watermark:
                self.watermark, self.advanced_at = min(time, arrival), arrival
            return True
        return False

    def _expire_baskets(self, now):
        if isinstance(self.window, int):
            while len(self.baskets) > self.window:
                del self.baskets[next(iter(self.baskets))]
        elif self.window:
            watermark = now if self.clock == "wall" else self.watermark
            for key in list(self.baskets):
                if self.times[key] <= watermark - self.window.total_seconds():
                    del self.baskets[key]
        if not self.baskets:
            self.watermark = None


def to_fraction(threshold):
    """Recover the exact threshold: tests use floats of fractions with small denominators."""
    return Fraction(threshold).limit_denominator(10**7)


def get_counted_baskets(baskets, exclude=(), absent=(), ignore_baskets_over=None):
    """Return `baskets` after applying the settings with the same names."""
    return [
        (basket - normalize_basket(exclude))
        | {f"not:{item}" for item in normalize_basket(absent) - basket}
        for basket in _normalize_baskets(baskets)
        if ignore_baskets_over is None or len(basket) <= ignore_baskets_over
    ]


def get_threshold(basket_count, min_support=0, min_count=1):
    return max(min_count, ceil(to_fraction(min_support) * basket_count), 1)


def iterate_subsets(items, max_length=None):
    """Yield the non-empty subsets of `items`."""
    for length in range(1, min(len(items), max_length or len(items)) + 1):
        yield from map(frozenset, combinations(items, length))


def mine_itemsets(baskets, min_count, max_length=None):
    counts = Counter(
        subset
        for basket in _normalize_baskets(baskets)
        for subset in iterate_subsets(basket, max_length)
    )
    return {itemset: count for itemset, count in counts.items() if count >= min_count}


def find_negative_border(baskets, min_count, max_length=None):
    baskets = _normalize_baskets(baskets)
    frequent = mine_itemsets(baskets, min_count, max_length)
    items = set().union(*baskets)
    extensions = {prefix | {item} for prefix in [frozenset(), *frequent] for item in items - prefix}
    return {
        itemset: sum(itemset <= basket for basket in baskets)
        for itemset in extensions - frequent.keys()
        if len(itemset) <= (max_length or len(itemset))
        and all(subset in frequent for subset in iterate_subsets(itemset) if subset != itemset)
    }


def filter_closed(frequent):
    return {
        itemset: count
        for itemset, count in frequent.items()
        if all(
            not itemset < other or other_count < count for other, other_count in frequent.items()
        )
    }


def filter_maximal(frequent):
    return {
        itemset: count
        for itemset, count in frequent.items()
        if not any(itemset < other for other in frequent)
    }


def compute_p_value(z, a, c, n):
    return Fraction(sum(comb(c, k) * comb(n - c, a - k) for k in range(z, a + 1)), comb(n, a))


def mine_rules(baskets, min_count, min_confidence=0.5, max_length=None, **selection):
    """Map (antecedent, consequent) to (count, antecedent count, consequent count, N)."""
    baskets = _normalize_baskets(baskets)
    frequent = mine_itemsets(baskets, min_count, max_length)
    rules = {}
    for itemset, z in frequent.items():
        for antecedent in iterate_subsets(itemset):
            if consequent := itemset - antecedent:
                counts = z, frequent[antecedent], frequent[consequent], len(baskets)
                if _is_selected(antecedent, consequent, counts, min_confidence, selection):
                    rules[antecedent, consequent] = counts
    if selection.get("prune_insignificant"):
        level = to_fraction(selection.get("max_p_value", 0.001))
        rules = {sides: rules[sides] for sides in rules if _is_significant(baskets, *sides, level)}
    if selection.get("prune_redundant"):
        rules = _drop_redundant(rules)
    min_length = selection.get("min_length", 0)
    return {sides: rules[sides] for sides in rules if sum(map(len, sides)) >= min_length}


def _is_significant(baskets, antecedent, consequent, level):
    for item in antecedent:
        population = [basket for basket in baskets if antecedent - {item} <= basket]
        z, a, c = (
            sum(itemset <= basket for basket in population)
            for itemset in (consequent | {item}, {item}, consequent)
        )
        if compute_p_value(z, a, c, len(population)) > level:
            return False
    return True


def _drop_redundant(rules):
    confidence = {sides: Fraction(z, a) for sides, (z, a, _, _) in rules.items()}
    return {
        (antecedent, consequent): counts
        for (antecedent, consequent), counts in rules.items()
        if not any(
            confidence.get((subset, consequent), -1) >= confidence[antecedent, consequent]
            for subset in iterate_subsets(antecedent)
            if subset != antecedent
        )
    }


def _is_selected(antecedent, consequent, counts, min_confidence, selection):
    z, a, c, n = counts

    def get_bound(name, default):
        return to_fraction(selection.get(name, default))

    return (
        Fraction(z, a) >= to_fraction(min_confidence)
        and len(consequent) <= selection.get("max_consequent", len(consequent))
        and antecedent <= normalize_basket(selection.get("antecedents", antecedent))
        and consequent <= normalize_basket(selection.get("consequents", consequent))
        and Fraction(z * n, a * c) >= get_bound("min_lift", 0)
        and abs(Fraction(z, a) - Fraction(c, n)) >= get_bound("min_interest", 0)
        and (
            "max_p_value" not in selection
            or compute_p_value(z, a, c, n) <= get_bound("max_p_value", 1)
        )
    )


def _normalize_baskets(baskets):
    return [
        normalize_basket(basket)
        for basket in (baskets.values() if isinstance(baskets, dict) else baskets)
    ]
