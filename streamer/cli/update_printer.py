"""Human-readable output of `watch`, `status` and `feed`."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from heapq import nlargest
from typing import Any

import click

from streamer.cli.formatting import format_duration, format_labelled_item
from streamer.client.replica import ReplicaDelta
from streamer.model.catalog import Catalog
from streamer.model.format_v1 import Message, Rule, SnapshotMessage
from streamer.model.text import escape_unprintable, format_count

_COLORS = {"+": "green", "-": "red", "~": "yellow", "=": None}


def _format_rule(marker: str, rule: Rule, catalog: Catalog) -> str:
    """The measures come first, so that they align regardless of the item names' lengths."""
    measures = f"confidence {rule.confidence:4.0%}  lift {rule.lift:6.2f}  count {rule.count:<6,}"
    labels = catalog.get_labels(rule.antecedent + rule.consequent)
    text = " → ".join(
        ", ".join(format_labelled_item(str(item), labels) for item in side)
        for side in (rule.antecedent, rule.consequent)
    )
    return click.style(f"{marker} {measures}  {escape_unprintable(text)}", fg=_COLORS[marker])


def format_delta(
    delta: ReplicaDelta, catalog: Catalog, *, is_first: bool, show_changed: bool, limit: int
) -> Iterator[str]:
    """Yield a header and, per marker, the `limit` rules of highest lift (all if `limit` is 0).

    An update with no rule to show yields nothing.
    """
    message = delta.message
    rules_by_marker = {"=" if is_first else "+": delta.added, "-": delta.removed}
    if show_changed:
        rules_by_marker["~"] = delta.changed
    if isinstance(message, SnapshotMessage):
        yield _format_header(message, f", snapshot of {format_count(len(message.rules), 'rule')}")
    elif any(rules_by_marker.values()):
        yield _format_header(message, "")
    for marker, rules in rules_by_marker.items():
        for rule in nlargest(limit or len(rules), rules, key=lambda rule: (rule.lift, rule.id)):
            yield _format_rule(marker, rule, catalog)
        if 0 < limit < len(rules):
            yield f"{marker} and {len(rules) - limit:,} more (--limit 0 shows all)"


def _format_header(message: Message, suffix: str) -> str:
    limited = " (limited)" if message.limited else ""
    return click.style(
        f"{datetime.now():%H:%M:%S} seq {message.seq}: {format_count(message.baskets, 'basket')}, "
        f"min_count {message.min_count:,}{limited}{suffix}",
        bold=True,
    )


def format_status(url: str, status: Mapping[str, Any]) -> Iterator[str]:
    window, span, kafka = status["window"], status["span"], status["kafka"]
    ignored_count = status["held"] - status["baskets"]
    skipped_counts = {name: count for name, count in status["skipped"].items() if count}
    uptime = format_duration(status["uptime_seconds"])
    rows = {
        "service": f"{url}, version {status['version']}, up {uptime}",
        "state": status["problem"] or "ready",
        "baskets": f"{status['baskets']:,}"
        + f", and {ignored_count:,} ignored" * bool(ignored_count),
        "window": f"{window:,} baskets" if isinstance(window, int) else window or "until deleted",
        "span": span and " to ".join(f"{datetime.fromisoformat(end):%F %T %Z}" for end in span),
        "watermark": status["watermark"] and _format_watermark(status),
        "min_count": f"{status['min_count']:,}" + (" (limited)" if status["limited"] else ""),
        "itemsets": f"{status['itemsets']:,}",
        "rules": f"{status['rules']:,}",
        "catalog": status["catalog_items"] and format_count(status["catalog_items"], "item"),
        "related": status["related_seq"] and f"published as of seq {status['related_seq']}",
        "advice": status["advice"],
        "seq": f"{status['seq']} of generation {status['generation']}",
        "strategy": status["strategy"] and f"{status['strategy']}: {status['reason']}",
        "events": f"{status['events']:,} since the start, {status['events_per_second']:,.0f} "
        f"a second, {status['queued_events']:,} queued",
        "skipped": ", ".join(_format_fields(skipped_counts)),
        "kafka": kafka and ", ".join(_format_fields(kafka)),
        "disk": f"{status['state_bytes'] / 1e6:,.1f} MB",
    }
    return (f"{name:<10} {escape_unprintable(text)}" for name, text in rows.items() if text)


def _format_watermark(status: Mapping[str, Any]) -> str:
    age = format_duration(status["watermark_age_seconds"])
    return f"{datetime.fromisoformat(status['watermark']):%F %T %Z}, {age} behind the wall clock"


def format_feed_summary(status: Mapping[str, Any], *, lacks_time_column: bool) -> Iterator[str]:
    """Describe the service after a feed, and warn if a time window received no event times."""
    yield (
        f"The service has {format_count(status['baskets'], 'basket')} and "
        f"{format_count(status['rules'], 'rule')}, at min_count {status['min_count']:,}."
    )
    if status["advice"]:
        yield escape_unprintable(status["advice"])
    if lacks_time_column and isinstance(status["window"], str):
        yield (
            f"Its window is {escape_unprintable(status['window'])}, but the baskets had no event "
            "times, so all are treated as new. Name the time column with --time; a basket that is "
            "already in the window keeps its time."
        )


def _format_fields(values: Mapping[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        label = name.replace("_", " ")
        if isinstance(value, bool):
            yield label if value else f"not {label}"
        elif isinstance(value, int | float | str):
            yield f"{label}: {value}" if isinstance(value, str) else f"{label} {value:,}"
