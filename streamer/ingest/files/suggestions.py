"""Turns an ambiguity into advice: the settings that work on the sample, and what each gives."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from string.templatelib import Template

import polars as pl

from streamer.errors import StreamerError
from streamer.ingest.files.basket_builder import BasketBuilder
from streamer.ingest.files.column_names import format_names
from streamer.ingest.files.errors import AmbiguousInput, FileInputError, Hint
from streamer.ingest.files.layouts.base import Layout
from streamer.model.text import format_count
from streamer.settings.file_settings import FileSettings

type LayoutFactory = Callable[[FileSettings], object]
"""Opens the input with the given settings, and returns its `Layout` if it has one."""

_TRIAL_BYTES = 250_000
"""The size of the block on which a candidate is tried, which bounds the time for an error."""
_MAX_NESTED_AMBIGUITIES = 3
"""A candidate can uncover another ambiguity: the delimiter, then the layout, then returns."""
_MAX_SHOWN_ITEMS = 8


@dataclass(frozen=True)
class Suggestion:
    """A `hint` that works, the kind of layout that it selects, and the sample's baskets."""

    hint: Hint
    layout_name: str
    baskets: tuple[tuple[str, ...], ...]

    def format_lines(self) -> Template:
        first_basket = format_names(next(filter(None, self.baskets)), _MAX_SHOWN_ITEMS)
        count = format_count(len(self.baskets), "basket")
        return (
            t"\n  {self.layout_name}: add {self.hint}"
            t"\n    First basket: {first_basket} ({count} in the sample)"
        )


@contextmanager
def add_advice(create_layout: LayoutFactory, settings: FileSettings) -> Iterator[None]:
    """Re-raise AmbiguousInput with the candidates that work, and the first basket of each."""
    try:
        yield
    except AmbiguousInput as error:
        suggestions: dict[object, Suggestion] = {}
        failures: list[Exception] = []
        for suggestion in _try_candidates(create_layout, settings, error.candidates, failures):
            suggestions.setdefault(suggestion.baskets, suggestion)
        advice = sum((suggestion.format_lines() for suggestion in suggestions.values()), t"")
        if failures and not suggestions:
            advice = t"\n  No reading of the sample works. The likeliest fails: {failures[0]}"
        raise FileInputError(t"{error}{advice}") from None


def _try_candidates(
    create_layout: LayoutFactory,
    settings: FileSettings,
    candidates: Sequence[Hint],
    failures: list[Exception],
    base_hint: Hint | None = None,
    depth: int = 0,
) -> Iterator[Suggestion]:
    """Yield the working `candidates`, each added to `base_hint`. Append errors to `failures`."""
    for index, candidate in enumerate(candidates):
        hint = Hint({**(base_hint or {}), **candidate})
        if hint == (base_hint or {}):
            continue
        try:
            yield from _read_sample(create_layout(settings.with_changes(hint)), hint)
        except AmbiguousInput as error:
            failures.append(error)
            if depth < _MAX_NESTED_AMBIGUITIES:
                nested = _try_candidates(
                    create_layout, settings, error.candidates, failures, hint, depth + 1
                )
                # Only the likeliest candidate lists its alternatives, to keep the advice short.
                yield from islice(nested, 1 if index else None)
        except (StreamerError, pl.exceptions.PolarsError) as error:
            failures.append(error)


def _read_sample(layout: object, hint: Hint) -> Iterator[Suggestion]:
    """Yield one suggestion if the first block of `layout` has an item."""
    if not isinstance(layout, Layout):
        return
    layout.table = copy.copy(layout.table)
    layout.table.block_bytes = _TRIAL_BYTES
    table = BasketBuilder(islice(layout.read_blocks(with_times=False), 1)).build_table()
    if len(table.codes):
        baskets = tuple(tuple(dict.fromkeys(map(str, basket))) for basket in table)
        yield Suggestion(hint, layout.display_name, baskets)
