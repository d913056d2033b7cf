"""Completes a group's recommendations from the overall ones."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from msgspec.structs import replace

from streamer.engine.window.vocabulary import normalize_query_items
from streamer.model.events import Item
from streamer.model.recommendation import Recommendations


class _Ranker(Protocol):
    min_count: int

    def rank_items(self, *arguments: Any, **keywords: Any) -> Recommendations: ...


def rank_group_items(
    group: _Ranker,
    overall: _Ranker,
    cart: Iterable[Item],
    k: int,
    exclude: Iterable[Item],
    category: Item | None,
    fallback: bool,
    min_counts: tuple[int, int],
    options: Mapping[str, bool],
) -> Recommendations:
    """Rank by the group's rules; with `fallback` then by the overall ones, then best sellers.

    `min_counts` are the `min_count` and `min_pair_count` of `Result.rank_items`. Where one hides
    the group's counts, the overall threshold hides the overall counts.
    """
    cart, excluded = normalize_query_items(cart), normalize_query_items(exclude)
    stages = [(group, False)]
    if fallback:
        stages += [(overall, False), (group, True), (overall, True)]
    result = Recommendations(unknown=cart)
    for source, adds_best_sellers in stages:
        is_overall = source is overall
        min_count, min_pair_count = (
            overall.min_count if limit and is_overall else limit for limit in min_counts
        )
        entries = source.rank_items(
            cart,
            k - len(result),
            excluded,
            category,
            fallback=adds_best_sellers,
            min_count=min_count,
            min_pair_count=min_pair_count,
            **options,
        )
        result += (replace(entry, overall=is_overall) for entry in entries)
        result.unknown = sorted(set(result.unknown) & set(entries.unknown))
        excluded |= {str(entry.item) for entry in entries}
        if len(result) == k:
            break
    return result
