"""Queries on one immutable `CommittedView`. They can be slow, so they run on worker threads."""

from collections.abc import Sequence
from fractions import Fraction

import msgspec
from starlette.exceptions import HTTPException
from starlette.responses import Response

from streamer.engine.rules.itemset_index import ANTECEDENT, CONSEQUENT, ITEMSET
from streamer.engine.rules.measures import compute_all_measures
from streamer.model.format_v1 import Rule
from streamer.model.published_log import get_published_rule_ids
from streamer.model.verification_snapshot import VerificationSnapshot
from streamer.service.committed_view import CommittedView
from streamer.service.http import responses
from streamer.service.http.auth import AccessLevel
from streamer.service.http.endpoint import RequestContext
from streamer.service.http.query_parameters import (
    ItemSearchQuery,
    ItemsetQuery,
    RecommendQuery,
    RelatedQuery,
    RuleQuery,
)
from streamer.service.http.responses import (
    MeasuredRule,
    get_common_fields,
    get_labels,
    iterate_rule_items,
)
from streamer.service.tables.published_table import PublishedTable
from streamer.service.update_buffer import UpdateBuffer
from streamer.settings.mining_settings import ItemsetSettings

_EXTRA_MEASURES = MeasuredRule.__struct_fields__[len(Rule.__struct_fields__) :]


def list_rules(view: CommittedView, context: RequestContext) -> responses.RulesResponse | Response:
    query: RuleQuery = context.query
    matches = view.result.rules()
    suggest = context.access is AccessLevel.FULL  # Suggested thresholds reveal lower counts.
    advice = view.result.advice(suggest=suggest) if view.result.limited or not matches else None
    # Applied first: a rule's redundancy must not depend on the other filters.
    if filters := query.get_setting_filters():
        if filters.get("prune_insignificant"):  # At the level that the setting would use.
            filters.setdefault("max_p_value", view.result.settings.max_p_value)
        matches = matches.where(**filters)
    if query.min_support:
        settings = ItemsetSettings().with_changes({"min_support": query.min_support})
        min_count = settings.get_threshold(view.result.baskets)
        matches = matches.select_rules((matches.counts[:, ITEMSET] >= min_count).nonzero()[0])
    if query.max_length:
        lengths = matches.itemset_index.tree.length[matches.rule_nodes[:, ITEMSET]]
        matches = matches.select_rules((lengths <= query.max_length).nonzero()[0])
    items_by_side = {
        ITEMSET: query.item,
        ANTECEDENT: query.antecedent_item,
        CONSEQUENT: query.consequent_item,
    }
    for side, items in items_by_side.items():
        if items:
            matches = matches.require_items(items, side)
    if query.search:
        matches = matches.matching(query.search, view.result.catalog)
    ascending = query.order == "asc" if query.order else query.sort in ("p_value", "id")
    page = matches.sorted(query.sort, ascending, query.get_end_index())[query.offset :]
    if query.format == "csv":
        # Deferred: it imports polars, which a service otherwise does not load.
        from streamer.service.http.rule_export import create_csv_response

        return create_csv_response(view, context, page)
    rules = list(page)
    if query.measures:
        columns = [page.measure(name).tolist() for name in _EXTRA_MEASURES]
        rules = [
            MeasuredRule(*msgspec.structs.astuple(rule), *measures)
            for rule, *measures in zip(rules, *columns, strict=True)
        ]
    return responses.RulesResponse(
        **get_common_fields(view),
        total=len(matches),
        rules=rules,
        advice=advice,
        labels=get_labels(view, iterate_rule_items(rules)),
    )


def list_itemsets(view: CommittedView, context: RequestContext) -> responses.ItemsetsResponse:
    query: ItemsetQuery = context.query
    matches = view.result.itemsets(query.kind)
    if query.item:
        matches = matches.containing(query.item)
    page = matches.get_page(query.sort, query.offset, query.limit, ascending=query.order == "asc")
    labels = get_labels(view, (item for itemset in page for item in itemset.items))
    return responses.ItemsetsResponse(
        **get_common_fields(view), total=len(matches), itemsets=page, labels=labels
    )


def list_items(view: CommittedView, context: RequestContext) -> responses.ItemsResponse:
    query: ItemSearchQuery = context.query
    min_count = _get_min_visible_count(view, context)
    matches = view.result.items(query.search, query.category or None, min_count=min_count)
    page = matches[query.offset : query.offset + query.limit]
    return responses.ItemsResponse(**get_common_fields(view), total=len(matches), items=page)


def count_itemset(view: CommittedView, context: RequestContext) -> responses.CountResponse:
    if not context.query.item:
        raise HTTPException(400, "query parameter item is required, as in ?item=tea&item=jam")
    basket_count = view.result.count(context.query.item)
    if basket_count < _get_min_visible_count(view, context):
        raise HTTPException(403, "read_token does not allow a count below min_count")
    return responses.CountResponse(**get_common_fields(view), count=basket_count)


def list_related_items(
    related_table: PublishedTable, view: CommittedView, context: RequestContext
) -> responses.RecommendationsResponse:
    query: RelatedQuery = context.query
    if query.item is msgspec.UNSET:
        raise HTTPException(400, "query parameter item is required, as in ?item=tea")
    return _rank_items(related_table, view, context, [query.item], use_rules=False, fill=True)


def recommend_items(
    related_table: PublishedTable, view: CommittedView, context: RequestContext
) -> responses.RecommendationsResponse:
    query: RecommendQuery = context.query
    return _rank_items(related_table, view, context, query.item, use_rules=True, fill=query.fill)


def _rank_items(
    related_table: PublishedTable,
    view: CommittedView,
    context: RequestContext,
    cart: Sequence[str],
    *,
    use_rules: bool,
    fill: bool,
) -> responses.RecommendationsResponse:
    query: RelatedQuery | RecommendQuery = context.query
    min_count = _get_min_visible_count(view, context)
    is_published = related_table.is_in_use and not context.group
    entries = view.result.rank_items(
        cart,
        query.k,
        query.exclude,
        query.category or None,
        use_rules=use_rules,
        fill=fill,
        fallback=query.fallback,
        # Applied before ranking, so that the order reveals no hidden count either.
        min_count=min_count,
        min_pair_count=0 if is_published else min_count,
    )
    rule_items = iterate_rule_items(entry.rule for entry in entries)
    return responses.RecommendationsResponse(
        **get_common_fields(view),
        recommendations=entries,
        min_visible_count=min_count,
        # A published list reveals its item, even if the item's count is hidden.
        unknown=[
            item for item in entries.unknown if not (min_count and related_table.get_record(item))
        ],
        labels=get_labels(view, [*cart, *(entry.item for entry in entries), *rule_items]),
    )


def explain_rule(
    update_buffer: UpdateBuffer, view: CommittedView, context: RequestContext
) -> responses.ExplanationResponse:
    result = view.result
    rule = result.rules().find(context.request.path_params["id"])
    if rule is None:
        raise HTTPException(404, "no current rule has this id")
    # Only the overall rules have a history.
    history = None if context.group else update_buffer.get_rule_history(rule.id, view.seq)
    explanation = responses.ExplanationResponse(
        **get_common_fields(view),
        rule=rule,
        measures=compute_all_measures(rule),
        appeared=history.appeared if history else None,
        history=history.changes if history else [],
        labels=get_labels(view, iterate_rule_items([rule])),
    )
    if context.access is AccessLevel.FULL:
        limit = context.query.limit
        supporting = result.supporting(rule.antecedent + rule.consequent, limit)
        contradicting = result.supporting(rule.antecedent, limit, without=rule.consequent)
        explanation.supporting = list(map(str, supporting))
        explanation.contradicting = list(map(str, contradicting))
    return explanation


def preview_thresholds(view: CommittedView, context: RequestContext) -> responses.PreviewResponse:
    return responses.PreviewResponse(**get_common_fields(view), thresholds=view.result.preview())


def get_verification_snapshot(view: CommittedView, context: RequestContext) -> VerificationSnapshot:
    result = view.result
    table = result.get_live_baskets().table
    settings = {name: getattr(result.settings, name) for name in ItemsetSettings.get_names()}
    return VerificationSnapshot(
        **get_common_fields(view),
        # A fraction is sent as text to keep it exact.
        settings={
            name: str(value) if isinstance(value, Fraction) else value
            for name, value in settings.items()
        },
        items=list(map(str, table.items)),
        offsets=table.offsets.astype("<i8").tobytes(),
        codes=table.codes.astype("<i4").tobytes(),
        rules=list(result.rules()),
        published=get_published_rule_ids(result.encode_published_log()),
    )


def _get_min_visible_count(view: CommittedView, context: RequestContext) -> int:
    """A count below min_count could identify one customer's basket, so it requires `token`."""
    return 0 if context.access is AccessLevel.FULL else view.result.min_count
