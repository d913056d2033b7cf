"""Response body schemas."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType

from streamer.engine.results.item_search import CountedItem
from streamer.engine.results.itemsets import Itemset
from streamer.engine.results.threshold_preview import ThresholdPreview
from streamer.model.events import Item
from streamer.model.format_v1 import Rule
from streamer.model.recommendation import Recommendation
from streamer.model.rule_differences import RuleDifference
from streamer.service.committed_view import CommittedView
from streamer.service.update_buffer import RuleHistoryEntry, UpdatePosition


def add_doc(description: str) -> Meta:
    """Return the annotation that sets a field's description in the OpenAPI document."""
    return Meta(description=description)


Labels = Annotated[
    dict[str, str] | UnsetType,
    add_doc("The catalog's label of each item in the response. Omitted if none has one."),
]


class BaseResponse(Struct, kw_only=True):
    """All fields of a response describe the window at `seq`."""

    generation: Annotated[str, add_doc("Identifies the sequence of updates that seq indexes.")]
    seq: Annotated[int, add_doc("Sequence number of the last committed update.")]
    baskets: Annotated[int, add_doc("Baskets in the window, excluding ignored ones.")]
    min_count: Annotated[int, add_doc("Effective count threshold of a frequent itemset.")]
    limited: Annotated[bool, add_doc("Whether max_itemsets or max_rules raised min_count.")]


def get_common_fields(view: CommittedView) -> dict[str, Any]:
    """Return the values of the `BaseResponse` fields."""
    result = view.result
    return {
        "generation": view.generation,
        "seq": view.seq,
        "baskets": result.baskets,
        "min_count": result.min_count,
        "limited": result.limited,
    }


def get_labels(view: CommittedView, items: Iterable[Item]) -> dict[str, str] | UnsetType:
    catalog = view.result.catalog
    return (catalog and catalog.get_labels(items)) or UNSET


def iterate_rule_items(rules: Iterable[Rule | None]) -> Iterator[Item]:
    return (item for rule in rules if rule for item in rule.antecedent + rule.consequent)


class MeasuredRule(Rule, frozen=True):
    """A rule with every measure. One that is infinite or undefined is null."""

    leverage: float | None
    conviction: float | None
    zhang: float | None
    jaccard: float | None
    certainty: float | None
    kulczynski: float | None
    p_value: float | None


class RulesResponse(BaseResponse, kw_only=True):
    """`total` rules match the filters. `advice` is set if there are no rules, or if `limited`."""

    total: int
    rules: list[Rule]
    advice: str | None
    labels: Labels = UNSET


class ItemsetsResponse(BaseResponse, kw_only=True):
    """`total` itemsets match the filters."""

    total: int
    itemsets: list[Itemset]
    labels: Labels = UNSET


class ItemsResponse(BaseResponse, kw_only=True):
    """`total` items match the filters. They are sorted by descending count."""

    total: int
    items: list[CountedItem]


class CountResponse(BaseResponse, kw_only=True):
    """`count` baskets contain all the requested items."""

    count: int


class RecommendationsResponse(BaseResponse, kw_only=True):
    """Best first: items of mined rules, related items, then best sellers, whose rule is null."""

    recommendations: list[Recommendation]
    unknown: Annotated[list[str], add_doc("Requested items in no basket and not in the catalog.")]
    min_visible_count: Annotated[
        int, add_doc("Counts below it can be hidden from read_token; 0 with token.")
    ]
    labels: Labels = UNSET


class ExplanationResponse(BaseResponse, kw_only=True):
    """`supporting` baskets contain both sides; `contradicting` ones lack the consequent."""

    rule: Rule
    measures: dict[str, float | None]
    appeared: UpdatePosition | None
    history: list[RuleHistoryEntry]
    supporting: list[str] | UnsetType = UNSET
    contradicting: list[str] | UnsetType = UNSET
    labels: Labels = UNSET


class PreviewResponse(BaseResponse, kw_only=True):
    """A count is null if it would exceed max_itemsets or max_rules."""

    thresholds: list[ThresholdPreview]


class GroupSummary(Struct):
    group: str
    baskets: Annotated[int, add_doc("Baskets in the group, excluding ignored ones.")]


class GroupsResponse(BaseResponse, kw_only=True):
    """`total` groups match the filter. They are sorted by descending size."""

    total: int
    groups: list[GroupSummary]
    ungrouped: Annotated[int, add_doc("Baskets that are in no group.")]


class ComparisonResponse(BaseResponse, kw_only=True):
    """Of `tested` rules, `total` differ significantly. `limited` is set if either side is."""

    tested: int
    total: int
    rules: list[RuleDifference]
    labels: Labels = UNSET


class SkippedStatus(Struct):
    unknown_ids: Annotated[int, add_doc("Events that found no basket to delete or edit.")]
    blank_items: Annotated[int, add_doc("Items dropped because they were blank.")]
    expired: Annotated[int, add_doc("Baskets that were outside the time window on arrival.")]


class KafkaStatus(Struct):
    connected: Annotated[bool, add_doc("Whether both consuming and publishing work.")]
    problem: Annotated[str | None, add_doc("Why connected is false.")]
    paused: Annotated[str | None, add_doc("Why consuming is paused; null if it is not.")]
    topic: Annotated[str, add_doc("Name of the input topic.")]
    offsets: Annotated[list[int], add_doc("Next offset to apply in each partition.")]
    orders_topic: Annotated[str | None, add_doc("Name of the orders topic, if one is joined.")]
    orders_offsets: Annotated[list[int] | None, add_doc("As offsets, for the orders topic.")]
    waiting_rows: Annotated[
        int | None, add_doc("Stored order lines that have no order; null without orders_topic.")
    ]
    lag: Annotated[int | None, add_doc("Input offsets not yet applied; null until known.")]
    rejects: Annotated[int, add_doc("Total number of invalid input records.")]
    published_seq: Annotated[int | None, add_doc("Last seq published to Kafka; null until known.")]
    unpublished_bytes: Annotated[int, add_doc("Size of the output waiting in the outbox.")]
    unpublished_items: Annotated[
        int | None,
        add_doc("Catalog entries and related lists not yet published; null until known."),
    ]


class StatusResponse(BaseResponse):
    """The state of the service."""

    rules: Annotated[int, add_doc("Number of current rules.")]
    itemsets: Annotated[int, add_doc("Number of frequent itemsets.")]
    ready: Annotated[bool, add_doc("Whether events are accepted.")]
    queued_events: Annotated[int, add_doc("Events in the write queue.")]
    state_bytes: Annotated[int, add_doc("Total size of the state files.")]
    erasure_overdue: Annotated[bool, add_doc("Whether a deleted basket outlasts erase_after.")]
    problem: Annotated[str | None, add_doc("Why ready is false.")]
    advice: Annotated[str | None, add_doc("Why there are no rules or limited is true, and a fix.")]
    held: Annotated[int, add_doc("Baskets in the window, including ignored ones.")]
    catalog_items: Annotated[int, add_doc("Number of items in the catalog.")]
    related_seq: Annotated[
        int | None,
        add_doc("Every published related list is current as of this seq; null if there is none."),
    ]
    window: Annotated[int | str | None, add_doc("The window setting: a count or a duration.")]
    span: Annotated[tuple[datetime, datetime] | None, add_doc("Oldest and newest basket time.")]
    watermark: Annotated[datetime | None, add_doc("End of the time window, if there is one.")]
    watermark_age_seconds: Annotated[float | None, add_doc("Wall-clock time minus watermark.")]
    strategy: Annotated[str | None, add_doc("Strategy of the last update since startup.")]
    reason: Annotated[str | None, add_doc("Why that strategy was chosen.")]
    events: Annotated[int, add_doc("Events applied since startup.")]
    events_per_second: Annotated[float, add_doc("Mean event rate over about 5 seconds.")]
    skipped: Annotated[SkippedStatus, add_doc("Input that had no effect, since startup.")]
    uptime_seconds: Annotated[int, add_doc("Time since startup.")]
    version: Annotated[str, add_doc("Version of streamer.")]
    settings: Annotated[dict[str, Any], add_doc("The mining settings in effect, by name.")]
    kafka: Annotated[KafkaStatus | None, add_doc("Kafka state; null without the kafka setting.")]


class RuleChange(Struct):
    """A rule that was added or removed at or before `seq`, as one of `total` at once."""

    seq: int
    time: datetime
    seconds_ago: float
    rule: Rule
    total: int


class ChangesResponse(Struct):
    """Both lists are sorted newest first."""

    gained: list[RuleChange]
    lost: list[RuleChange]
    gained_total: Annotated[int, add_doc("Rules seen to be added since startup.")]
    lost_total: Annotated[int, add_doc("Rules seen to be removed since startup.")]
    labels: Labels = UNSET


class ErrorResponse(Struct, omit_defaults=True):
    """The cause of a failure. An invalid event has a zero-based `position` and a `field`."""

    error: str
    position: int | None = None
    field: str | None = None
