"""The event-time watermark of a time window. All times are epoch microseconds.

A basket expires when its time is at or before the watermark minus the window. The watermark never
passes the arrival time of the event that raised it, so a future-dated basket cannot expire current
ones. The functions are plain Python, which the window's kernels compile and the Debezium adapter
calls as they are.
"""

from typing import NamedTuple

from streamer.model.timestamps import NO_TIME


class Watermark(NamedTuple):
    """`time_us` is NO_TIME when there is no watermark."""

    time_us: int = NO_TIME
    advanced_at_us: int = NO_TIME
    """The arrival time of the event that last raised `time_us`."""


def get_basket_time(watermark: Watermark, event_time_us: int, arrival_us: int) -> int:
    """Return the time of a new basket; `event_time_us` is NO_TIME if the event has none."""
    if event_time_us != NO_TIME:
        return event_time_us
    if watermark.time_us == NO_TIME:
        return arrival_us
    return watermark.time_us + max(arrival_us - watermark.advanced_at_us, 0)


def advance_watermark(watermark: Watermark, basket_time_us: int, arrival_us: int) -> Watermark:
    """Return the watermark after a basket is created with `basket_time_us`."""
    time_us = min(basket_time_us, arrival_us)
    return Watermark(time_us, arrival_us) if time_us > watermark.time_us else watermark


def is_expired(basket_time_us: int, watermark_us: int, max_age_us: int) -> bool:
    return watermark_us != NO_TIME and basket_time_us <= watermark_us - max_age_us
