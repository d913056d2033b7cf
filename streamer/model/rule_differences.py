"""The result of `compare`."""

from collections.abc import Iterable

import msgspec

from streamer.model.events import Item


class RuleCounts(msgspec.Struct, frozen=True):
    """A rule's exact counts on one side of a comparison, even if it is infrequent there.

    Attributes:
        count: The number of baskets that contain both the antecedent and the consequent.
        antecedent_count: The number of baskets that contain the antecedent.
        consequent_count: The number of baskets that contain the consequent.
        baskets: The number of counted baskets.
        confidence: `count` divided by `antecedent_count`.
    """

    count: int
    antecedent_count: int
    consequent_count: int
    baskets: int
    confidence: float


class RuleDifference(msgspec.Struct, frozen=True):
    """A rule whose confidence differs between two results.

    Attributes:
        id: The rule's id.
        antecedent: Its antecedent.
        consequent: Its consequent.
        a: Its counts in the first result.
        b: Its counts in the second result.
        difference: The confidence in `a` minus that in `b`.
        p_value: The two-sided p-value of Fisher's exact test, adjusted by Holm's method.
    """

    id: str
    antecedent: tuple[Item, ...]
    consequent: tuple[Item, ...]
    a: RuleCounts
    b: RuleCounts
    difference: float
    p_value: float


class Comparison(list[RuleDifference]):
    """A list of `RuleDifference`s, the most significant first.

    Attributes:
        tested: The number of rules that were tested.
        total: The number of significant differences, of which `limit` may omit some.
    """

    def __init__(self, entries: Iterable[RuleDifference], tested: int, total: int) -> None:
        super().__init__(entries)
        self.tested, self.total = tested, total
