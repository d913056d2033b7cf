"""GET /v1/groups and GET /v1/compare."""

from msgspec import UNSET
from starlette.exceptions import HTTPException

from streamer.model.text import fold_text
from streamer.service.committed_view import CommittedView
from streamer.service.http import responses
from streamer.service.http.auth import AccessLevel
from streamer.service.http.endpoint import RequestContext
from streamer.service.http.query_parameters import CompareQuery, GroupListQuery
from streamer.service.http.responses import get_common_fields, get_labels


def list_groups(view: CommittedView, context: RequestContext) -> responses.GroupsResponse:
    query: GroupListQuery = context.query
    counts, settings = view.result.groups(), view.result.settings
    search = fold_text(query.search)
    matches = [
        responses.GroupSummary(name, count)
        for name, count in counts.items()
        if search in fold_text(name)
        # The name of a group below its own threshold could identify one customer's basket.
        and (context.access is AccessLevel.FULL or count >= settings.get_threshold(count))
    ]
    return responses.GroupsResponse(
        **get_common_fields(view),
        total=len(matches),
        groups=matches[query.offset : query.offset + query.limit],
        ungrouped=view.result.baskets - sum(counts.values()),
    )


def compare_group(view: CommittedView, context: RequestContext) -> responses.ComparisonResponse:
    from streamer.engine.results.comparison import compare

    query: CompareQuery = context.query
    if query.group is UNSET:
        raise HTTPException(400, "query parameter group is required, as in ?group=330")
    if query.against == query.group:
        raise HTTPException(400, "query parameters group and against must differ")
    group = view.result.select_group(query.group)
    if query.against is UNSET:
        other = view.result.exclude_group(query.group)
    else:
        other = view.result.select_group(query.against)
    comparison = compare(group, other, alpha=query.alpha, limit=query.offset + query.limit)
    page = comparison[query.offset :]
    fields = get_common_fields(view)
    fields["limited"] = group.limited or other.limited
    return responses.ComparisonResponse(
        **fields,
        tested=comparison.tested,
        total=comparison.total,
        rules=page,
        labels=get_labels(view, (i for rule in page for i in rule.antecedent + rule.consequent)),
    )
