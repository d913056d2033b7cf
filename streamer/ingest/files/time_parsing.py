"""Parses time columns, and converts their values to the `time` of an event.

A naive time is one that carries no zone. Given a `default_zone`, it is resolved here. Otherwise it
stays naive in its event, so that the service applies its own `timezone`.

A parsed column contains tagged times: epoch microseconds times two, plus one if the time is still
naive. They sort chronologically, with naive times taken as UTC, and the minimum keeps its tag.
"""

import re
from datetime import UTC, timezone, tzinfo
from functools import partial
from itertools import product

import polars as pl

from streamer.errors import InvalidInput
from streamer.ingest.files.cell_parsers import parse_columns
from streamer.ingest.files.errors import FileInputError, Hint
from streamer.model.timestamps import MICROSECOND, to_datetime, to_microseconds

_DATES = ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y")
_TIMES_OF_DAY = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_UTC_MARKER = r"\b(UTC|GMT)\b|\dZ$"
_SHIFTED_ZONE = timezone(MICROSECOND)
# Before about 1974, a count of microseconds would be parsed as milliseconds.
_MIN_UNAMBIGUOUS_MICROSECONDS = 10**14


def parse_times(
    block: pl.DataFrame, name: str, time_format: str | None, default_zone: tzinfo | None
) -> pl.Series:
    """Return the column `time` as tagged times. `name` is its name in error messages."""
    texts = block["time"].str.strip_chars().replace("", None)
    parse = partial(_parse_time, default_zone=default_zone)
    if time_format is None:
        try:
            return parse_columns(block, {"time": name}, parse, pl.Int64())
        except InvalidInput as error:
            raise FileInputError(t"{error}. Add {_suggest_formats(texts)}") from None
    times = _parse_with_format(texts, time_format)
    invalid = (times.is_null() & texts.is_not_null()).arg_true()
    if len(invalid):
        raise InvalidInput(
            f"row {block['row'][invalid[0]]}, column {name}: {texts[invalid[0]][:60]!r} "
            f"does not match time_format {time_format!r}"
        )
    if default_zone is UTC or times.dtype != pl.Datetime("us", None) or "%s" in time_format:
        return times.dt.epoch("us") * 2
    is_utc = texts.str.contains(_UTC_MARKER)
    if default_zone is None:
        return times.dt.epoch("us") * 2 + (~is_utc).cast(pl.Int64)
    # Use the service's parser, so that daylight saving transitions resolve identically.
    iso_texts = times.dt.to_string() + is_utc.replace_strict({True: "Z", False: ""})
    return parse_columns(block.with_columns(time=iso_texts), {"time": name}, parse, pl.Int64())


def untag_time(tagged_time: int | None) -> int | str | None:
    """Return the event `time` for a tagged time."""
    if tagged_time is None:
        return None
    microseconds, is_naive = divmod(tagged_time, 2)
    if is_naive:
        return to_datetime(microseconds).replace(tzinfo=None).isoformat()
    return encode_time(microseconds)


def encode_time(microseconds: int) -> int | str:
    """Return an event `time` that means these epoch `microseconds` in any time zone."""
    if microseconds >= _MIN_UNAMBIGUOUS_MICROSECONDS:
        return microseconds
    return to_datetime(microseconds).isoformat()


def _parse_time(text: str, default_zone: tzinfo | None) -> int | None:
    if not text:
        return None
    if re.fullmatch(r"\d{1,7}([.,]\d*)?", text):  # As epoch seconds, it would be early 1970.
        raise ValueError("appears to be a spreadsheet serial date: format the column as dates")
    if text.endswith(" UTC"):
        text, default_zone = text.removesuffix(" UTC"), UTC
    try:
        microseconds = to_microseconds(text, default_zone or UTC)
    except ValueError, OverflowError:
        raise ValueError("is not ISO 8601 or an epoch time") from None
    return microseconds * 2 + (default_zone is None and _is_naive(text, microseconds))


def _is_naive(text: str, utc_microseconds: int) -> bool:
    """A time is naive if its value depends on the default zone."""
    try:
        return to_microseconds(text, _SHIFTED_ZONE) != utc_microseconds
    except OverflowError:  # The shift moved 0001-01-01 out of range.
        return True


def _parse_with_format(texts: pl.Series, time_format: str) -> pl.Series:
    try:
        times = texts.str.to_datetime(time_format, time_unit="us", strict=False)
    except pl.exceptions.PolarsError as error:
        raise InvalidInput(f"time_format {time_format!r} is invalid: {error}") from None
    # %Y would parse 1/2/26 as the year 26.
    return times.set((times.dt.year() < 1000).fill_null(False), None)


def _suggest_formats(texts: pl.Series) -> list[Hint]:
    """Return a hint per known format that parses all `texts`, or a placeholder if none does."""
    distinct = texts.drop_nulls().unique()
    samples = (distinct[:9], distinct)  # The short sample rejects most formats cheaply.
    return [
        Hint(time_format=time_format)
        for time_format in map("".join, product(_DATES, _TIMES_OF_DAY))
        if not any(_parse_with_format(sample, time_format).has_nulls() for sample in samples)
    ] or [Hint(time_format="FORMAT")]
