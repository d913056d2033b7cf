"""Settings of `mine` and `Miner`."""

from dataclasses import dataclass, replace
from datetime import UTC, timedelta, tzinfo
from fractions import Fraction
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

from streamer.errors import InvalidSetting
from streamer.model.tags import RESERVED_FIELDS, TagFields
from streamer.settings.fields import (
    BOOLEAN,
    DURATION,
    NAMES,
    SIZE,
    TEXT,
    TIMEZONE,
    SettingGroup,
    SettingType,
    declare_setting,
    make_choice_type,
    make_fraction_type,
    make_integer_type,
)

EXACT_ALGORITHMS = ("auto", "apriori", "pcy", "multistage", "multihash", "son", "toivonen")
STRATEGIES = ("auto", "border", "fup", "fup2", "fup2h", "uwep", "remine")
DEFAULT_SUPPORT = Fraction(1, 100)
MAX_GROUPS = 1_000_000

_DEFAULT_SIGNIFICANCE_LEVEL = Fraction(1, 1000)
_FRACTION = make_fraction_type(0, 1)
_SUPPORT = make_fraction_type(
    0, 1, " (a fraction: 0.25 is 25%); for a number of baskets use min_count"
)
_BUDGET = make_integer_type(1, 1_000_000_000)


def _parse_window(value: Any) -> int | timedelta:
    setting_type = make_integer_type(1) if str(value).replace("_", "").isdigit() else DURATION
    window: int | timedelta = setting_type.parse(value)
    return window


_WINDOW = SettingType(
    "a basket count such as 100000, or a duration such as 30d", _parse_window, "W"
)

_FIELD = replace(TEXT, allowed_values="the name of a field or a column", metavar="FIELD")


@dataclass(frozen=True, kw_only=True)
class TagSettings(SettingGroup):
    """The event fields, or the columns, that give a basket's group and owner."""

    group_by: str | None = declare_setting(
        None, _FIELD, "Field or column whose every value, such as a store, gets its own rules."
    )
    owner_field: str | None = declare_setting(
        None, _FIELD, "Field or column that identifies a basket's owner, for delete_owner."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("group_by", "owner_field"):
            value = getattr(self, name)
            if value in RESERVED_FIELDS:
                raise InvalidSetting(f"{name} cannot be {value!r}: events use that field already")
        if self.tag_fields.group and self.group_by == self.owner_field:
            raise InvalidSetting(
                "group_by and owner_field must differ: groups are published, and owners never are"
            )

    @cached_property
    def tag_fields(self) -> TagFields:
        """The value `none` overrides a name from a config file or from the service."""
        names = self.group_by, self.owner_field
        return TagFields(*(None if name == "none" else name for name in names))


@dataclass(frozen=True, kw_only=True)
class RuleSettings(SettingGroup):
    """Settings for generating and filtering rules."""

    min_confidence: Fraction = declare_setting(Fraction(1, 2), _FRACTION, "Minimum confidence.")
    max_consequent: int | None = declare_setting(
        None, make_integer_type(1), "Maximum number of items in a consequent."
    )
    min_length: int | None = declare_setting(
        None, make_integer_type(1), "Minimum number of items in a rule, counting both sides."
    )
    min_lift: Fraction | None = declare_setting(None, make_fraction_type(0, 10**9), "Minimum lift.")
    min_interest: Fraction | None = declare_setting(
        None, _FRACTION, "Minimum absolute interest. Negatively correlated rules also qualify."
    )
    max_p_value: Fraction | None = declare_setting(
        None, _FRACTION, "Maximum p-value in Fisher's one-sided exact test."
    )
    antecedents: tuple[str | int, ...] | None = declare_setting(
        None, NAMES, "Items allowed in an antecedent. Default: all."
    )
    consequents: tuple[str | int, ...] | None = declare_setting(
        None, NAMES, "Items allowed in a consequent. Default: all."
    )
    prune_redundant: bool = declare_setting(
        False, BOOLEAN, "Omit a rule if a subset of its antecedent has equal or higher confidence."
    )
    prune_insignificant: bool = declare_setting(
        False,
        BOOLEAN,
        "Omit a rule unless each antecedent item significantly raises its confidence, "
        "at max_p_value or else 0.001.",
    )
    max_rules: int = declare_setting(
        2_000_000,
        _BUDGET,
        "Rule budget, before pruning and the lift, interest, p-value and length filters.",
    )

    @property
    def significance_level(self) -> Fraction:
        return _DEFAULT_SIGNIFICANCE_LEVEL if self.max_p_value is None else self.max_p_value


@dataclass(frozen=True, kw_only=True)
class ItemsetSettings(RuleSettings):
    """Settings shared by batch and incremental mining."""

    min_support: Fraction | None = declare_setting(
        None,
        _SUPPORT,
        "Minimum support, as a fraction of baskets. Default: 0.01, unless min_count is set.",
    )
    min_count: int | None = declare_setting(
        None, make_integer_type(1), "Minimum number of baskets that contain a frequent itemset."
    )
    max_length: int | None = declare_setting(
        None, make_integer_type(1), "Maximum number of items in an itemset."
    )
    exclude: tuple[str | int, ...] = declare_setting(
        (), NAMES, "Items to ignore. Their baskets still count toward the total."
    )
    absent: tuple[str | int, ...] = declare_setting(
        (), NAMES, "Items whose absence is also mined, as not:ITEM."
    )
    ignore_baskets_over: int | None = declare_setting(
        None, make_integer_type(1), "Exclude baskets with more items than this from all counts."
    )
    max_itemsets: int = declare_setting(2_000_000, _BUDGET, "Frequent itemset budget.")
    max_groups: int = declare_setting(
        10_000, make_integer_type(1, MAX_GROUPS), "Maximum number of distinct values of group_by."
    )
    hash_buckets: int | None = declare_setting(
        None,
        make_integer_type(2, 2**30),
        "Hash bucket count for pcy, multistage, multihash and fup2h. Default: based on the data.",
    )
    seed: int = declare_setting(
        0, make_integer_type(0), "Random seed for the toivonen and sample algorithms."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_support == 0 and self.min_count is None:
            raise InvalidSetting(
                "min_support cannot be 0 without min_count, as every itemset would be frequent: "
                "set it to a fraction such as 0.001, or set min_count to a number of baskets"
            )
        if self.min_length and self.max_length and self.min_length > self.max_length:
            raise InvalidSetting(
                f"min_length = {self.min_length} exceeds max_length = {self.max_length}, "
                "so there would be no rules"
            )

    def get_threshold(self, basket_count: int) -> int:
        """Return the minimum count of a frequent itemset among `basket_count` baskets."""
        support = self.min_support
        if support is None:
            if self.min_count is not None:
                return self.min_count
            support = DEFAULT_SUPPORT
        return max(self.min_count or 1, -(-support.numerator * basket_count // support.denominator))


@dataclass(frozen=True, kw_only=True)
class BatchSettings(ItemsetSettings):
    """Settings of `mine`."""

    algorithm: str = declare_setting(
        "auto", make_choice_type(*EXACT_ALGORITHMS, "sample"), "Mining algorithm."
    )
    memory: int = declare_setting(
        1_000_000_000, SIZE, "Memory budget for partitioned mining (son) of files or a Dask bag."
    )


@dataclass(frozen=True, kw_only=True)
class IncrementalSettings(TagSettings, ItemsetSettings):
    """Settings of `Miner`."""

    window: int | timedelta | None = declare_setting(
        None, _WINDOW, "Window size, as a basket count or a maximum age. Default: no expiry."
    )
    clock: str = declare_setting(
        "event",
        make_choice_type("event", "wall"),
        "Time source that advances a time window: event times or the wall clock.",
    )
    timezone: str = declare_setting("UTC", TIMEZONE, "Time zone of times without an offset.")
    max_skew: timedelta = declare_setting(
        timedelta(hours=1), DURATION, "Maximum time past the wall clock that a time window accepts."
    )
    tolerance: Fraction = declare_setting(
        Fraction(1, 20),
        _FRACTION,
        "Relative change in support, confidence or lift above which a rule is republished.",
    )
    strategy: str = declare_setting(
        "auto", make_choice_type(*STRATEGIES), "Incremental update strategy."
    )
    remine_algorithm: str = declare_setting(
        "auto", make_choice_type(*EXACT_ALGORITHMS), "Algorithm for a full re-mine."
    )
    max_border: int = declare_setting(
        40_000_000,
        make_integer_type(0, 1_000_000_000),
        "Maximum number of negative border entries. Affects the strategy, never the result.",
    )
    max_basket_items: int = declare_setting(
        10_000, make_integer_type(1), "Maximum number of items in a basket."
    )
    max_name_bytes: int = declare_setting(
        1024, SIZE, "Maximum UTF-8 size of an item, id, group, label or category."
    )
    max_catalog_items: int = declare_setting(
        1_000_000, make_integer_type(0), "Maximum number of items in the catalog."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.clock == "wall" and not self.max_age_us:
            raise InvalidSetting(
                f'clock = "wall" needs a time window such as 30d, but window is {self.window}'
            )

    @property
    def max_age_us(self) -> int:
        """The time window in microseconds, or 0 if `window` is not a duration."""
        window = self.window
        return window // timedelta(microseconds=1) if isinstance(window, timedelta) else 0

    @property
    def default_zone(self) -> tzinfo:
        return UTC if self.timezone == "UTC" else ZoneInfo(self.timezone)
