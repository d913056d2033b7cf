"""Normalizes and formats column names, and lists the columns that the settings request."""

import re
from collections.abc import Sequence

from streamer.model.text import normalize_item
from streamer.settings.file_settings import FileSettings


def normalize_name(name: str) -> str:
    """Return the comparison key of a name, equal for `Order ID`, `order_id` and `ORDERID`."""
    return re.sub(r"[\s_-]+", "", normalize_item(name).casefold())


def format_names(names: Sequence[str], max_count: int = 30) -> str:
    """Join the first `max_count` non-blank `names`, each truncated to 40 characters."""
    truncated = [name if len(name) <= 40 else name[:39] + "…" for name in names if name]
    suffix = f" and {len(truncated) - max_count:,} more" if len(truncated) > max_count else ""
    return ", ".join(truncated[:max_count]) + suffix


def get_named_columns(setting_value: Sequence[str] | str | None) -> list[str]:
    """Return the column names in `setting_value`; the value `none` gives an empty list."""
    names = [setting_value] if isinstance(setting_value, str) else list(setting_value or ())
    return [] if [name.lower() for name in names] == ["none"] else names


def get_time_columns(settings: FileSettings, header_names: Sequence[str] = ()) -> list[str]:
    """Split `settings.time` at commas, unless the whole value is one of `header_names`."""
    if settings.time is None or settings.time in header_names:
        return get_named_columns(settings.time)
    return get_named_columns([name.strip() for name in settings.time.split(",")])


def get_requested_columns(settings: FileSettings) -> list[str]:
    """Return the columns that `settings` name, by which the header row and sheet are found."""
    values = settings.basket, settings.item, settings.quantity, settings.label
    names = [name for v in (*values, settings.ignore_columns) for name in get_named_columns(v)]
    return [*names, *get_time_columns(settings), *filter(None, settings.tag_fields)]
