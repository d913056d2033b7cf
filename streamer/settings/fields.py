"""Declares each setting once for Python, TOML, environment variables and flags.

A setting group is a frozen dataclass whose fields come from `declare_setting`. Every value, typed
or text, is parsed by its field's `SettingType`, so validation does not depend on the source.
"""

import dataclasses
import difflib
import json
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import timedelta
from fractions import Fraction
from functools import lru_cache
from typing import Any, Self
from zoneinfo import ZoneInfo

from streamer.errors import InvalidSetting


@dataclasses.dataclass(frozen=True)
class SettingType:
    """The parser of a setting, with a description of the allowed values.

    `parse` is idempotent. It raises ValueError, TypeError or ArithmeticError for an invalid value.
    """

    allowed_values: str
    parse: Callable[[Any], Any]
    metavar: str


def declare_setting(
    default: Any, setting_type: SettingType, description: str, *, secret: bool = False
) -> Any:
    """Return a dataclass field. If `secret`, its value is omitted from `repr` and errors."""
    metadata = {"type": setting_type, "description": description}
    return dataclasses.field(default=default, repr=not secret, metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SettingGroup:
    """Parses each field on construction. Raises InvalidSetting for an invalid value."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is field.default:
                continue
            setting_type = field.metadata["type"]
            try:
                object.__setattr__(self, field.name, setting_type.parse(value))
            except ValueError, TypeError, ArithmeticError:
                shown = repr(value) if field.repr else "the given value"
                message = (
                    f"{field.name} cannot be {shown}: it must be {setting_type.allowed_values}"
                )
                raise InvalidSetting(message) from None

    @classmethod
    def get_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    def with_changes(self, changes: Mapping[str, Any]) -> Self:
        """Return a copy with `changes` applied. Raises InvalidSetting if any is invalid."""
        reject_unknown_names(changes, self.get_names())
        return dataclasses.replace(self, **changes) if changes else self


def reject_unknown_names(names: Iterable[str], known_names: Collection[str]) -> None:
    for name in names:
        if name not in known_names:
            hint = "expected one of " + ", ".join(sorted(known_names))
            if matches := difflib.get_close_matches(name, known_names, n=1):
                hint = f"did you mean {matches[0]}?"
            raise InvalidSetting(f"unknown setting {name!r}; {hint}")


def make_integer_type(minimum: int, maximum: int = 2**31 - 1) -> SettingType:
    def parse(value: Any) -> int:
        number = int(str(value))
        if not minimum <= number <= maximum:
            raise ValueError
        return number

    return SettingType(f"an integer from {minimum:,} to {maximum:,}", parse, "N")


def make_fraction_type(minimum: int, maximum: int, hint: str = "") -> SettingType:
    """Parse a float as the simplest fraction that rounds to it: 0.07 is 7/100, and 5/7 is 5/7."""

    def parse(value: Any) -> Fraction:
        text = str(value)
        number = float(Fraction(text) if "/" in text else text)
        if not minimum <= number <= maximum:
            raise ValueError
        return _find_simplest_fraction(number)

    return SettingType(f"a number from {minimum:,} to {maximum:,}{hint}", parse, "X")


@lru_cache(maxsize=64)
def _find_simplest_fraction(number: float) -> Fraction:
    """Return the fraction with the smallest denominator of those that round to `number` >= 0."""
    if number.is_integer():
        return Fraction(number)
    exact = Fraction(number)
    low, high = ((exact + Fraction(math.nextafter(number, end))) / 2 for end in (0, math.inf))
    # The continued fractions of both bounds agree until an integer lies between them.
    terms = []
    while math.ceil(low) > high:
        terms.append(term := math.floor(low))
        low, high = 1 / (high - term), 1 / (low - term)
    simplest = Fraction(math.ceil(low))
    for term in reversed(terms):
        simplest = term + 1 / simplest
    return simplest


def make_choice_type(*options: str) -> SettingType:
    def parse(value: Any) -> str:
        return options[[option.lower() for option in options].index(str(value).lower())]

    return SettingType("one of " + ", ".join(options), parse, "NAME")


def _parse_text(value: Any) -> str:
    text = value.__fspath__() if hasattr(value, "__fspath__") else value
    if not isinstance(text, str) or not text:
        raise ValueError
    return text


def _parse_boolean(value: Any) -> bool:
    return ["false", "0", "no", "true", "1", "yes"].index(str(value).lower()) >= 3


def _parse_names(value: Any) -> tuple[str | int, ...]:
    parts = map(str.strip, value.split(",")) if isinstance(value, str) else value
    names = tuple(name.item() if hasattr(name, "item") else name for name in parts)
    if not all(type(name) in (str, int) and str(name).strip().encode() for name in names):
        raise ValueError
    return names


_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_BYTES_PER_UNIT = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


def _parse_with_unit(value: Any, units: Mapping[str, float], suffix: str = "") -> float:
    match = re.fullmatch(rf"([\d.]+) *({'|'.join(units)}){suffix}", str(value).strip().lower())
    if not match:
        raise ValueError
    return float(match[1]) * units[match[2]]


def _parse_duration(value: Any) -> timedelta:
    duration = (
        value
        if isinstance(value, timedelta)
        else timedelta(seconds=_parse_with_unit(value, _SECONDS_PER_UNIT))
    )
    if not timedelta(0) < duration <= timedelta(days=365_000):
        raise ValueError
    return duration


def _parse_size(value: Any) -> int:
    size = int(_parse_with_unit(value, _BYTES_PER_UNIT, "b?"))
    if not 1 <= size <= 2**50:
        raise ValueError
    return size


def _parse_timezone(value: Any) -> str:
    name = _parse_text(value)
    if name.upper() == "UTC":  # Needs no time zone database.
        return "UTC"
    try:
        return ZoneInfo(name).key
    except KeyError, OSError:
        raise ValueError from None


TIMEZONE = SettingType("an IANA time zone name such as Europe/Paris", _parse_timezone, "ZONE")
TEXT = SettingType("a non-empty string", _parse_text, "TEXT")
BOOLEAN = SettingType("true or false", _parse_boolean, "")
NAMES = SettingType("a list of names, or a comma-separated string", _parse_names, "A,B")
DURATION = SettingType("a duration such as 90s, 15m, 12h, 30d or 4w", _parse_duration, "DURATION")
SIZE = SettingType("a size such as 4096, 500MB or 16MiB", _parse_size, "SIZE")


def format_duration_setting(duration: timedelta) -> str:
    """Return `duration` in its largest exact unit, such as 30d. The state stores this form."""
    for unit in "dhm":
        count, remainder = divmod(duration, timedelta(seconds=_SECONDS_PER_UNIT[unit]))
        if not remainder:
            return f"{count}{unit}"
    return f"{duration.total_seconds():.15g}s"


def format_as_toml(field: dataclasses.Field[Any], value: Any) -> str:
    """Return `value` as a TOML literal, with a unit if it is a duration or a size."""
    if isinstance(value, timedelta):
        return f'"{format_duration_setting(value)}"'
    if field.metadata["type"] is SIZE:
        sizes = {"GB": 10**9, "MiB": 2**20, "KiB": 2**10, "KB": 1000, "B": 1}
        return next(f'"{value // size}{unit}"' for unit, size in sizes.items() if value % size == 0)
    if type(value) is int:
        return f"{value:_}"
    return json.dumps(float(value) if isinstance(value, Fraction) else value)
