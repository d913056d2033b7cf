"""An array-backed sequence of association rules."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from streamer.engine.results.display import (
    MAX_DISPLAY_ROWS,
    SequenceEquality,
    Tabular,
    format_caption,
)
from streamer.engine.results.shared_objects import SideDecoder, to_shared_objects
from streamer.engine.results.top_k import select_top_k_with_ties, validate_limit
from streamer.engine.rules.itemset_index import (
    ANTECEDENT,
    CONSEQUENT,
    HIGH_WORD,
    ITEMSET,
    LOW_WORD,
    ItemsetIndex,
)
from streamer.engine.rules.key_matching import match_rules
from streamer.engine.rules.measures import MEASURES, compute_measure
from streamer.engine.rules.selection import get_rule_counts, get_selection_mask, is_ratio_at_least
from streamer.engine.runtime.arrays import (
    BoolArray,
    Float64Array,
    Int32Array,
    Int64Array,
    UInt64Array,
)
from streamer.engine.window.vocabulary import normalize_query_items
from streamer.model.catalog import EMPTY_CATALOG, Catalog
from streamer.model.events import Item
from streamer.model.format_v1 import Rule
from streamer.model.published_log import encode_log_records, format_rule_ids
from streamer.model.text import fold_text
from streamer.settings.mining_settings import RuleSettings

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

_CHUNK_SIZE = 16384
_COUNT, _BASKET_COUNT = 0, 3  # Columns of `Rules.counts`.
_RULE_MEASURES = ("support", "confidence", "lift", "interest")
_UNFILTERED = RuleSettings().with_changes({"min_confidence": 0})


class Rules(SequenceEquality, Tabular, Sequence[Rule]):
    """An immutable sequence of `Rule`, equal to any sequence of the same rules.

    Returned by `Result.rules`, `Update.added` and `Update.changed`. Slices and filters return
    `Rules`. `len()` takes constant time; `Rule` objects are created on access.
    """

    def __init__(
        self, itemset_index: ItemsetIndex, rule_nodes: Int32Array, counts: Int32Array | None = None
    ) -> None:
        """Wrap `rule_nodes` of `itemset_index`. `counts` defaults to the index's counts."""
        self.itemset_index, self.rule_nodes = itemset_index, rule_nodes
        if counts is not None:
            self.counts = counts

    @cached_property
    def counts(self) -> Int32Array:
        return get_rule_counts(self.itemset_index, self.rule_nodes)

    @cached_property
    def keys(self) -> UInt64Array:
        return self.itemset_index.compute_rule_keys(self.rule_nodes)

    @cached_property
    def _columns(self) -> Int64Array:
        return self.counts.T.astype(np.int64, order="C")

    def __len__(self) -> int:
        return len(self.rule_nodes)

    @overload
    def __getitem__(self, index: int) -> Rule: ...
    @overload
    def __getitem__(self, index: slice) -> Rules: ...
    def __getitem__(self, index: int | slice) -> Rule | Rules:
        indexes = range(len(self))[index]
        if isinstance(indexes, int):
            return self.select_rules([indexes])._build_rules()[0]
        return self.select_rules(np.arange(indexes.start, indexes.stop, indexes.step))

    def __iter__(self) -> Iterator[Rule]:
        if len(self) <= _CHUNK_SIZE:
            return iter(self._build_rules())
        chunks = (self[start : start + _CHUNK_SIZE] for start in range(0, len(self), _CHUNK_SIZE))
        decoder = SideDecoder(self.itemset_index)
        return chain.from_iterable(chunk._build_rules(decoder) for chunk in chunks)

    def select_rules(self, indexes: Any) -> Rules:
        counts = self.counts.take(indexes, axis=0) if "counts" in vars(self) else None
        return Rules(self.itemset_index, self.rule_nodes.take(indexes, axis=0), counts)

    def measure(self, name: str) -> Float64Array:
        """Return one measure of every rule, as an array in the order of the rules.

        Args:
            name: "support", "confidence", "lift", "interest", "leverage", "conviction", "zhang",
                "jaccard", "certainty", "kulczynski" or "p_value".

        Raises:
            InvalidInput: `name` is unknown.
        """
        return compute_measure(name, *self._columns)

    def sorted(self, by: str = "lift", ascending: bool = False, limit: int | None = None) -> Rules:
        """Return the rules sorted. Ties are ordered by descending count, then by a part of the id.

        Args:
            by: The name of a measure, "count" or "id".
            ascending: Whether the lowest value comes first.
            limit: The maximum number of rules to return, or None for all.

        Raises:
            InvalidInput: `by` is unknown, or `limit` is negative.
        """
        validate_limit(limit)
        values: Int64Array | Float64Array
        if by == "id":
            values = (self.keys[:, LOW_WORD].byteswap() >> np.uint64(1)).astype(np.int64)
        else:
            values = self._columns[_COUNT] if by == "count" else self.measure(by)
        values = values if ascending else -values
        candidates = select_top_k_with_ties(values, limit)
        tied = self.select_rules(candidates)
        order = np.lexsort((tied.keys[:, LOW_WORD], -tied.counts[:, _COUNT], values[candidates]))
        return tied.select_rules(order[:limit])

    def where(self, **bounds: Any) -> Rules:
        """Return the rules that also satisfy the given rule settings.

        Args:
            **bounds: Rule settings, such as `min_lift=2`. An omitted setting does not filter.

        Raises:
            InvalidSetting: A keyword is not a rule setting, or its value is invalid.
        """
        settings = _UNFILTERED.with_changes(bounds)
        tree, item_labels, rules = self.itemset_index.tree, self.itemset_index.item_labels, self
        if settings.min_confidence:
            count, antecedent_count, *_ = self._columns
            rules = rules._filter_by_mask(
                is_ratio_at_least(count, antecedent_count, settings.min_confidence)
            )
        if settings.max_consequent:
            lengths = tree.length[rules.rule_nodes[:, CONSEQUENT]]
            rules = rules._filter_by_mask(lengths <= settings.max_consequent)
        for side, allowed in (ANTECEDENT, settings.antecedents), (CONSEQUENT, settings.consequents):
            if allowed is not None:
                disallowed_counts = tree.count_masked_items(~item_labels.get_item_mask(allowed))
                rules = rules._filter_by_mask(disallowed_counts[rules.rule_nodes[:, side]] == 0)
        mask = get_selection_mask(self.itemset_index, rules.rule_nodes, rules.counts, settings)
        return rules._filter_by_mask(mask)

    def containing(self, items: Iterable[Item]) -> Rules:
        """Return the rules that contain all of `items`.

        Args:
            items: The required items, each in the antecedent or the consequent.

        Raises:
            InvalidInput: `items` is not a collection of valid items.
        """
        return self.require_items(items, ITEMSET)

    def require_items(self, items: Iterable[Item], side: int) -> Rules:
        query = normalize_query_items(items)
        rank_mask = self.itemset_index.item_labels.get_item_mask(query)
        return self._filter_by_items(rank_mask, len(query), side)

    def matching(self, text: str, catalog: Catalog = EMPTY_CATALOG) -> Rules:
        """Return the rules that have an item whose name contains `text`.

        Args:
            text: The substring to search for, ignoring case and accents.
            catalog: A result's `catalog`, to search the items' labels too.
        """
        text, names = fold_text(text), self.itemset_index.item_labels.texts
        labels = catalog.get_labels(names)
        is_match = [
            text in fold_text(name) or text in fold_text(labels.get(name, "")) for name in names
        ]
        return self._filter_by_items(np.array(is_match, bool), 1, ITEMSET)

    def exclude_rules(self, other: Rules) -> Rules:
        """Return the rules whose id is not in `other`."""
        if not len(other):
            return self
        counts, _ = match_rules(other.keys, other.counts, self.keys)
        return self._filter_by_mask(counts[:, _COUNT] == 0)

    def find(self, rule_id: str) -> Rule | None:
        """Return the rule with the given id, or None if it is absent or the id is malformed.

        Args:
            rule_id: A `Rule.id`, 32 hexadecimal digits.
        """
        try:
            low, high = np.frombuffer(bytes.fromhex(rule_id), "<u8")
        except ValueError:
            return None
        candidates = np.flatnonzero(self.keys[:, LOW_WORD] == low)
        return next(
            iter(self.select_rules(candidates[self.keys[candidates, HIGH_WORD] == high])), None
        )

    def compute_rule_measures(self) -> list[Float64Array]:
        """Return the measures that are fields of `Rule`."""
        counts = tuple(self._columns)
        return [compute_measure(name, *counts) for name in _RULE_MEASURES]

    def encode_published_log(self) -> bytes:
        return encode_log_records(self.keys, self.counts)

    def to_pandas(self) -> pd.DataFrame:
        """Return a DataFrame with the columns of mlxtend's `association_rules`.

        Raises:
            ImportError: The `pandas` extra is not installed.
        """
        import pandas as pd

        _, antecedent_count, consequent_count, basket_count = self._columns
        antecedents, consequents = (list(map(frozenset, side)) for side in self._get_side_items())
        columns: dict[str, Any] = {"antecedents": antecedents, "consequents": consequents}
        columns["antecedent support"] = antecedent_count / basket_count
        columns["consequent support"] = consequent_count / basket_count
        columns |= {name: self.measure(name) for name in ("support", "confidence", "lift")}
        columns |= {"representativity": np.ones(len(self))}
        for name in ("leverage", "conviction", "zhang", "jaccard", "certainty", "kulczynski"):
            columns["zhangs_metric" if name == "zhang" else name] = self.measure(name)
        return pd.DataFrame(columns)

    def to_polars(self) -> pl.DataFrame:
        """Return a DataFrame with the fields of `Rule`, then every other measure.

        `antecedent` and `consequent` are list columns.
        """
        import polars as pl

        from streamer.engine.results.polars_frames import build_item_lists

        index, items = self.itemset_index, self.itemset_index.item_labels.labels.tolist()
        sides = [
            build_item_lists(*index.decode_itemsets(self.rule_nodes[:, side]), items)
            for side in (ANTECEDENT, CONSEQUENT)
        ]
        values = pl.Series(format_rule_ids(self.keys), dtype=pl.String), *sides, *self._columns
        columns = dict(zip(Rule.__struct_fields__, values, strict=False))
        return pl.DataFrame(columns | {name: self.measure(name) for name in MEASURES})

    def _filter_by_mask(self, mask: BoolArray) -> Rules:
        return self if mask.all() else self.select_rules(np.flatnonzero(mask))

    def _filter_by_items(self, rank_mask: BoolArray, min_matches: int, side: int) -> Rules:
        match_counts = self.itemset_index.tree.count_masked_items(rank_mask)
        return self._filter_by_mask(match_counts[self.rule_nodes[:, side]] >= min_matches)

    def _get_side_items(self, decoder: SideDecoder | None = None) -> list[list[tuple[Item, ...]]]:
        sides = self.rule_nodes[:, ANTECEDENT:].T
        if decoder is None and sides.size < 256:
            items = self.itemset_index.get_items(sides.ravel())
            return [items[: len(self)], items[len(self) :]]
        return list(map((decoder or SideDecoder(self.itemset_index)).get_items, sides))

    def _build_rules(self, decoder: SideDecoder | None = None) -> list[Rule]:
        if not len(self):
            return []
        counts, (support, *measures) = self._columns, self.compute_rule_measures()
        fields = [to_shared_objects(column, column) for column in counts]
        is_uniform = counts[_BASKET_COUNT].min() == counts[_BASKET_COUNT].max()
        fields.append(
            to_shared_objects(support, counts[_COUNT]) if is_uniform else support.tolist()
        )
        fields += [measure.tolist() for measure in measures]
        ids = format_rule_ids(self.keys)
        return list(map(Rule, ids, *self._get_side_items(decoder), *fields, strict=True))

    def _get_display_table(self) -> tuple[str, Sequence[str], Sequence[Sequence[object]]]:
        columns = ("antecedent", "consequent", "count", "support", "confidence", "lift")
        rules = self.sorted(limit=MAX_DISPLAY_ROWS) if len(self) > MAX_DISPLAY_ROWS else self
        rows = [[getattr(rule, name) for name in columns] for rule in rules]
        return format_caption(len(self), "rule", "by lift"), columns, rows
