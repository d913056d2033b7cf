"""Options of `evaluate`. They describe one run, so they are not read from a config file."""

from dataclasses import dataclass
from fractions import Fraction

from streamer.errors import InvalidSetting
from streamer.settings.fields import (
    BOOLEAN,
    SettingGroup,
    declare_setting,
    make_fraction_type,
    make_integer_type,
)


@dataclass(frozen=True, kw_only=True)
class EvaluationSettings(SettingGroup):
    """The split of the baskets, and the arguments of `recommend`."""

    holdout: Fraction = declare_setting(
        Fraction(1, 10),
        make_fraction_type(0, 1),
        "Fraction of the baskets, at the end, to test on.",
    )
    k: int = declare_setting(5, make_integer_type(1), "Number of recommendations for each cart.")
    fill: bool = declare_setting(True, BOOLEAN, "Append related items to those of mined rules.")
    fallback: bool = declare_setting(True, BOOLEAN, "Complete a short list with best sellers.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.holdout < 1:
            raise InvalidSetting(f"holdout must be above 0 and below 1, got {self.holdout}")
