"""Finds the `add` events that would make a basket exceed `max_basket_items`."""

from collections.abc import Iterator, Sequence

import numpy as np

from streamer.engine.runtime.arrays import Int64Array
from streamer.engine.window.basket_window import BasketWindow
from streamer.engine.window.row_kernels import EncodedEvents
from streamer.model.events import ADD, DELETE, INSERT, REMOVE

type _Basket = set[int] | None
"""Item codes, or None for an id that is not live."""


def find_oversize_events(
    window: BasketWindow, events: EncodedEvents, record_ends: Sequence[int]
) -> Iterator[int]:
    """Yield the index of the first oversize event of each record, in one pass.

    `record_ends` contains the end index of each record's events. A record with such an event is
    rejected whole, so later records are checked without it.
    """
    max_items = window.settings.max_basket_items
    event_indexes = _select_candidate_events(window, events)
    record_indexes = np.searchsorted(record_ends, event_indexes, "right")
    baskets: dict[int, _Basket] = {}
    undo_log: list[tuple[int, _Basket, set[int]]] = []
    current_record = rejected_record = -1

    def get_basket(handle: int) -> _Basket:
        if handle not in baskets:
            baskets[handle] = window.get_basket_codes(handle)
        return baskets[handle]

    for event, record in zip(event_indexes.tolist(), record_indexes.tolist(), strict=True):
        if record == rejected_record:
            continue
        if record != current_record:
            current_record, undo_log = record, []
        handle = int(events.literal_handles[event])
        if get_basket(handle) is None:
            handle = int(events.handles[event])
        basket, op = get_basket(handle), events.ops[event]
        codes = events.codes[events.offsets[event] : events.offsets[event + 1]]
        items = set(codes[codes >= 0].tolist())
        toggled: set[int] = set()
        if basket is None or op in (INSERT, DELETE):
            baskets[handle] = items if op in (INSERT, ADD) else None
        else:
            toggled = items & basket if op == REMOVE else items - basket
            basket ^= toggled
            if toggled and not basket:
                baskets[handle] = None
        undo_log.append((handle, basket, toggled))
        if op == ADD and len(baskets[handle] or ()) > max_items:
            for handle, basket, toggled in reversed(undo_log):
                if basket is not None:
                    basket ^= toggled
                baskets[handle] = basket
            rejected_record = record
            yield event


def _select_candidate_events(window: BasketWindow, events: EncodedEvents) -> Int64Array:
    """Return the indexes of the events on baskets whose size bound exceeds `max_basket_items`."""
    event_count = len(events.ops)
    lengths = np.diff(events.offsets)
    has_two_ids = events.handles != events.literal_handles
    all_handles = np.concatenate([events.handles, events.literal_handles[has_two_ids]])
    handles, inverse = np.unique(all_handles, return_inverse=True)
    added_counts = np.bincount(inverse, np.concatenate([lengths, lengths[has_two_ids]]))
    max_lengths = window.get_basket_lengths(handles) + added_counts
    may_exceed = (max_lengths > window.settings.max_basket_items)[inverse]
    if has_two_ids.any() and may_exceed.any():
        # Which basket such an event changes depends on the events of its other id too.
        return np.arange(event_count)
    return np.flatnonzero(may_exceed[:event_count])
