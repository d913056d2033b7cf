"""Conversion of event times to and from epoch microseconds."""

from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from numbers import Real
from time import time as get_wall_time

NO_TIME = -(2**63)
MICROSECOND = timedelta(microseconds=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The year 5138. As milliseconds it is 1973, so a number's magnitude determines its unit.
MAX_EPOCH_SECONDS = 10**11


def to_microseconds(time: object, default_zone: tzinfo = UTC) -> int:
    """Parse ISO 8601, a datetime, or epoch seconds, milliseconds or microseconds.

    A time without a zone is in `default_zone`, and None is NO_TIME. Raises ValueError for any other
    value.
    """
    if time is None:
        return NO_TIME
    if isinstance(time, str) or type(time).__name__ == "datetime64":
        text = str(time).strip().upper()
        is_epoch = len(text) > len("20270104") and text.replace(".", "", 1).isdigit()
        time = float(text) if is_epoch else datetime.fromisoformat(text)
    if isinstance(time, datetime):
        if time.tzinfo is None:
            time = _localize_time(time, default_zone)
        return int((time.astimezone(UTC) - _EPOCH) // MICROSECOND)
    if isinstance(time, date):
        return to_microseconds(datetime(time.year, time.month, time.day), default_zone)
    if isinstance(time, Real) and not isinstance(time, bool):
        number = float(time)
        for scale in (1_000_000, 1_000, 1):
            if 0 <= number < MAX_EPOCH_SECONDS * (1_000_000 // scale):
                return round(number * scale)
    raise ValueError("time must be ISO 8601, a datetime or an epoch number in range")


def _localize_time(local_time: datetime, zone: tzinfo) -> datetime:
    """Attach `zone`. A time that repeats when DST ends is the first, unless the second is now.

    Otherwise live events would arrive an hour late for that hour, and expire from a short window.
    """
    first = datetime.combine(local_time.date(), local_time.time(), zone)
    if isinstance(zone, timezone):  # A fixed offset has no repeated times.
        return first
    second = first.replace(fold=1)
    shift_seconds = second.timestamp() - first.timestamp()
    return second if abs(second.timestamp() - get_wall_time()) < shift_seconds / 2 else first


def to_datetime(microseconds: int) -> datetime:
    return _EPOCH + microseconds * MICROSECOND
