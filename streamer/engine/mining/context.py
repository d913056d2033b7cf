"""The parameters of one mining run, and the error raised when its result exceeds a budget."""

from collections.abc import Sequence

from msgspec import Struct, field

from streamer.engine.runtime.arrays import MAX_INT32
from streamer.model.format_v1 import MiningStats
from streamer.settings.mining_settings import ItemsetSettings


class BudgetOverflowError(Exception):
    """The setting named `budget` would be exceeded.

    `longest_itemset` has the item codes of a long frequent itemset, if one is known.
    """

    def __init__(self, budget: str, longest_itemset: Sequence[int] = ()) -> None:
        super().__init__(budget, longest_itemset)
        self.budget, self.longest_itemset = budget, longest_itemset


class MiningContext(Struct, frozen=True):
    """Requests all itemsets with a count of at least `threshold`. Algorithms add to `stats`."""

    threshold: int
    settings: ItemsetSettings
    stats: MiningStats = field(default_factory=MiningStats)

    @property
    def max_length(self) -> int:
        return self.settings.max_length or MAX_INT32

    @property
    def overflowing_length(self) -> int:
        """The minimum length at which an itemset has more than `max_itemsets` subsets."""
        return (self.settings.max_itemsets + 1).bit_length()
