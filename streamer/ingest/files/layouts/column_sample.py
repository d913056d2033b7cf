"""The structure of one column's sample values, from which its role is inferred.

No property depends on the language of the values or of the column's name.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

from streamer.ingest.files.cell_lists import are_list_literals
from streamer.ingest.files.formats.table import Row

NEARLY_ALL = 0.9
"""The fraction that counts as all, so that a footer or a few mistyped cells change nothing."""
MANY = 0.25
"""The fraction above which something is a pattern, and not an occasional exception."""
MIN_STATISTICAL_ROWS = 20
"""In fewer rows, baskets are often sorted, or have items in only one column, by chance."""
MIN_KEY_COUNT = 3
"""Any two values are in order, so it takes three to look like keys."""
MAX_LINE_COLUMNS = 3
"""Up to this many values in every row may be an order, an item and a quantity."""
MAX_INSPECTED_COLUMNS = 100
"""Keys, dates and items are among the first columns, and baskets may have thousands."""
_MAX_MEAN_ORDER_LINES = 50
"""A longer mean run of one value indicates a sorted category, and not an order key."""

_NUMBER = re.compile(r"[-−(]?\d+([.,]\d+)?([eE][-+]?\d+)?[-)]?")
_INTEGER = re.compile(r"[-−(]?\d{1,6}([.,]0+)?[-)]?")
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}(\b|T).*")
_TIME_OR_PRICE = re.compile(r"\d\d?:\d\d.*|[-$€£]?\d+[.,]\d\d")
_PART = re.compile(r"\w[\w ]*")
_ZERO = re.compile(r"0([.,]0*)?")


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def is_measurement(text: str) -> bool:
    """Return whether `text` is a date, a time or a price, which are unlikely items."""
    return bool(_DATE.fullmatch(text) or _TIME_OR_PRICE.fullmatch(text))


def get_true_fraction(flags: Iterable[object]) -> float:
    """Return the fraction of `flags` that are true, or 0 if there are none."""
    counts = Counter(map(bool, flags))
    return counts[True] / (counts.total() or 1)


def has_duplicates(values: Collection[object]) -> bool:
    return len(set(values)) < len(values)


@dataclass(frozen=True)
class ColumnSample:
    """The non-blank `values` of the column at `index`, in `row_count` sample rows."""

    index: int
    values: Row
    row_count: int

    @cached_property
    def distinct_values(self) -> set[str]:
        return set(self.values)

    @property
    def is_dense(self) -> bool:
        return len(self.values) >= NEARLY_ALL * self.row_count

    @property
    def is_unique(self) -> bool:
        return len(self.distinct_values) == len(self.values)

    @cached_property
    def is_numeric(self) -> bool:
        return get_true_fraction(map(is_number, self.values)) >= NEARLY_ALL

    @cached_property
    def has_measurements(self) -> bool:
        return get_true_fraction(map(is_measurement, self.values)) >= NEARLY_ALL

    @cached_property
    def has_dates(self) -> bool:
        return get_true_fraction(map(_DATE.fullmatch, self.values)) >= NEARLY_ALL

    @cached_property
    def has_list_literals(self) -> bool:
        return are_list_literals(self.values)

    @property
    def is_text(self) -> bool:
        return not (self.is_numeric or self.has_measurements or self.has_list_literals)

    @property
    def has_zero(self) -> bool:
        return any(map(_ZERO.fullmatch, self.distinct_values))

    def shares_part(self, text: str) -> bool:
        """Return whether `text` recurs in the column, whole or as one of several joined items."""
        parts = {part.strip() for value in self.distinct_values for part in _PART.findall(value)}
        return text in self.distinct_values or any(p.strip() in parts for p in _PART.findall(text))

    def has_type_of(self, text: str) -> bool:
        """Return whether `text` is a number, a measurement or a list literal, like the values."""
        return (
            (self.is_numeric and is_number(text))
            or (self.has_measurements and is_measurement(text))
            or (self.has_list_literals and are_list_literals([text]))
        )

    @cached_property
    def run_count(self) -> int:
        """The number of runs of equal adjacent values."""
        return sum(1 for _ in groupby(self.values))

    @property
    def has_runs(self) -> bool:
        """Whether adjacent values repeat more often than timestamps or amounts do by chance."""
        return self.run_count < NEARLY_ALL * self.row_count

    @property
    def is_grouped(self) -> bool:
        """Whether equal values are adjacent, in runs that are short enough to be orders."""
        return (
            len(self.distinct_values) >= NEARLY_ALL * self.run_count
            and self.run_count * _MAX_MEAN_ORDER_LINES >= len(self.values) > 0
        )

    @cached_property
    def steps(self) -> set[int]:
        """The differences between successive integers. Text, such as a footer, is left out."""
        numbers = [int(text) for text in self.values if text.isdecimal() and len(text) < 20]
        if 2 * len(numbers) <= len(self.values):
            return set()
        return {second - first for first, second in pairwise(numbers)}

    @property
    def is_ascending(self) -> bool:
        return min(self.steps, default=-1) >= 0 < max(self.steps)

    @property
    def is_index(self) -> bool:
        """Whether the column counts up by one."""
        return self.steps == {1} and len(self.values) >= MIN_KEY_COUNT

    @property
    def has_small_counts(self) -> bool:
        return self.is_quantity_like and self.values.count("1") > (1 - NEARLY_ALL) * self.row_count

    @cached_property
    def is_quantity_like(self) -> bool:
        """Whether most rows have a nonzero integer, or one of a few positive numbers.

        This excludes discounts, which are mostly zero, and profits, which seldom repeat.
        """
        numbers = [text for text in self.values if is_number(text) and not _ZERO.fullmatch(text)]
        positives = [text for text in numbers if text[0].isdigit() and text[-1].isdigit()]
        integer_count = sum(bool(_INTEGER.fullmatch(text)) for text in numbers)
        return 2 * integer_count > len(self.values) or (
            2 * len(positives) > len(self.values) >= 2 * len(self.distinct_values)
        )
