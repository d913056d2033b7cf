"""Selects the records of a result for `streamer mine`, and prints them or writes a file."""

import heapq
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import batched, islice
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamer.cli.formatting import format_stats
from streamer.cli.progress_display import ProgressDisplay
from streamer.errors import InvalidInput, InvalidSetting
from streamer.model.text import escape_unprintable, format_count

if TYPE_CHECKING:
    import polars as pl

    from streamer.cli.result_printer import Page
    from streamer.engine.results.result import Result
    from streamer.engine.results.rule_list import Rules
    from streamer.model.item_columns import ItemFormatter

_PAGE_SIZE = 50_000
RULE_KINDS = ("rules", "related")
_RECORD_NOUNS = {"rules": "rule", "related": "related pair", "border": "border itemset"}


@dataclass(frozen=True)
class OutputOptions:
    """The options that select, order and format the printed records."""

    show: str
    format: str
    sort: str | None
    ascending: bool
    limit: int | None
    show_stats: bool
    path: Path | None
    related_count: int


def print_groups(
    result: Result, options: OutputOptions, labels: Mapping[str, str], progress: ProgressDisplay
) -> None:
    """Print each group's records, the largest group first. `options.limit` applies per group."""
    import polars as pl

    from streamer.cli.result_file import write_frame
    from streamer.model.item_columns import ItemFormatter

    if not (names := result.groups()):
        raise InvalidInput("no basket has a value in the field or column that group_by names")
    frames, formatter = [], ItemFormatter(labels)
    for index, name in enumerate(names):
        group_result = result.select_group(name)
        if options.path:
            frame = _Records(group_result, options).build_frame()
            frames.append(frame.select(pl.lit(name).alias("group"), pl.all()))
        elif options.format == "table":
            heading = "\n" * bool(index) + f"Group {escape_unprintable(name)}\n"
            progress.write_output(heading.encode())
            print_result(group_result, options, labels, progress)
            continue
        else:
            records = _Records(group_result, options)
            records.print_pages(formatter, progress, name, has_header=not index)
        if group_result.limited:
            progress.print_message(f"Group {escape_unprintable(name)}: {group_result.advice()}")
    summary = f"{format_count(len(names), 'group')} of {format_count(result.baskets, 'basket')}"
    if ungrouped_count := result.baskets - sum(names.values()):
        summary += f", of which {ungrouped_count:,} are in no group"
    if options.path:
        write_frame(pl.concat(frames, how="vertical_relaxed"), options.path, formatter)
        summary += f". Written to {options.path}"
    progress.print_message(f"{escape_unprintable(summary)}.")


class _Records:
    """The records of one result that `options` select."""

    def __init__(self, result: Result, options: OutputOptions) -> None:
        self._result, self._options, show = result, options, options.show
        self.min_count = (result.settings.min_count or 1) if show == "related" else result.min_count
        self._rules: Rules | None = None
        if show in RULE_KINDS:
            self.total, self._rules = _select_rules(result, options)
        else:
            self.total = len(result.border() if show == "border" else result.itemsets(show))

    def build_frame(self) -> pl.DataFrame:
        if self._rules is None:
            return _build_itemset_frame(self._result, self._options, self.total)
        return self._rules.to_polars()

    def print_pages(
        self,
        formatter: ItemFormatter,
        progress: ProgressDisplay,
        group: str | None = None,
        *,
        has_header: bool = True,
    ) -> None:
        from streamer.cli.result_printer import ITEMSET_SCHEMA, RULE_SCHEMA, ResultPrinter

        if self._rules is None:
            schema, pages = ITEMSET_SCHEMA, _page_itemsets(self._result, self._options)
        else:
            schema, pages = RULE_SCHEMA, _page_rules(self._rules, self._options)
        printer = ResultPrinter(schema, formatter, self.min_count, group)
        for data in printer.render_pages(self._options.format, pages, has_header=has_header):
            progress.write_output(data)


def print_result(
    result: Result, options: OutputOptions, labels: Mapping[str, str], progress: ProgressDisplay
) -> None:
    """Print the records and a summary, which goes to standard error unless the format is table."""
    from streamer.cli.result_file import write_frame
    from streamer.model.item_columns import ItemFormatter

    records = _Records(result, options)
    total, noun = records.total, _RECORD_NOUNS.get(options.show, f"{options.show} itemset")
    progress.description = f"Writing {noun}s"
    if options.path:
        write_frame(records.build_frame(), options.path, ItemFormatter(labels))
    else:
        records.print_pages(ItemFormatter(labels), progress)

    summary = f"{format_count(total, noun)} from {format_count(result.baskets, 'basket')}"
    if options.show == "rules":
        summary += f" and {format_count(len(result.itemsets()), 'frequent itemset')}"
    summary += f", at min_count {records.min_count:,}."
    if options.limit is not None and options.limit < total:
        summary += f" Showing {options.limit:,}; --limit shows more."
    if options.path:
        summary += f" Written to {options.path}."
    if not result.complete:
        summary += " Incomplete: mined from a sample, so some may be missing."
    if options.format == "table":
        progress.write_output(f"{escape_unprintable(summary)}\n".encode())
    else:
        progress.print_message(summary)
    if (result.limited or not total) and options.show != "related" and (advice := result.advice()):
        progress.print_message(advice)
    if options.show_stats:
        progress.print_message(f"Work: {format_stats(result.work)}")


def _build_itemset_frame(result: Result, options: OutputOptions, total: int) -> pl.DataFrame:
    from streamer.engine.results.polars_frames import build_itemset_frame

    if (options.limit or total) > result.settings.max_itemsets < total:
        raise InvalidSetting(
            f"cannot write {total:,} border itemsets, which exceeds max_itemsets: set --limit"
        )
    return build_itemset_frame(_iterate_itemsets(result, options))


def _select_rules(result: Result, options: OutputOptions) -> tuple[int, Rules]:
    """Return the total number of rules, and those to print, in order."""
    if options.show == "rules":
        rules = result.rules()
    else:
        rules = result.pair_finder.build_all_rules(options.related_count)
        if not options.sort:
            return len(rules), rules[: options.limit]
    return len(rules), rules.sorted(options.sort or "lift", options.ascending, options.limit)


def _page_rules(rules: Rules, options: OutputOptions) -> Iterator[Page]:
    from streamer.cli.result_printer import RULE_SCHEMA

    sort = options.sort or "lift"
    fields = RULE_SCHEMA.table_fields if options.format == "table" else RULE_SCHEMA.csv_fields
    for offset in range(0, max(len(rules), 1), _PAGE_SIZE):
        page = rules[offset : offset + _PAGE_SIZE]
        yield list(page), {} if sort in fields else {sort: page.measure(sort)}


def _iterate_itemsets(result: Result, options: OutputOptions) -> Iterator[Any]:
    if options.show == "border":
        return islice(_iterate_border(result, options), options.limit)
    itemsets = result.itemsets(options.show)
    return iter(itemsets.get_page(options.sort or "count", 0, options.limit, options.ascending))


def _page_itemsets(result: Result, options: OutputOptions) -> Iterator[Page]:
    pages = batched(_iterate_itemsets(result, options), _PAGE_SIZE, strict=False)
    yield next(pages, ()), {}
    for page in pages:
        yield page, {}


def _iterate_border(result: Result, options: OutputOptions) -> Iterator[Any]:
    """Iterate the border, unordered without --sort because it can have billions of pairs."""
    border = result.border()
    if options.sort is None:
        return border.iterate_records()
    if len(border) > result.settings.max_itemsets:
        raise InvalidSetting(
            f"cannot sort {len(border):,} border itemsets, which exceeds max_itemsets="
            f"{result.settings.max_itemsets}: omit --sort, or raise the threshold"
        )
    select_top = heapq.nsmallest if options.ascending else heapq.nlargest
    sort_key = (lambda row: len(row.items)) if options.sort == "length" else attrgetter("count")
    return iter(select_top(len(border), border.iterate_records(), key=sort_key))
