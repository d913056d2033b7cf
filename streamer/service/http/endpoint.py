"""The endpoint declaration that the router and the OpenAPI document share."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from starlette.requests import Request

from streamer.service.http.auth import AccessLevel
from streamer.service.http.query_parameters import GroupQuery, Query

JSON_TYPE = "application/json"
CSV_TYPE = "text/csv"


@dataclass(frozen=True)
class RequestContext:
    """An authorized request with its parsed query string."""

    request: Request
    access: AccessLevel
    query: Any

    @property
    def group(self) -> str | None:
        """The group whose baskets the query is restricted to, if any."""
        return (self.query.group or None) if isinstance(self.query, GroupQuery) else None


@dataclass(frozen=True)
class Endpoint:
    """`handler` returns either an encoded `response_type` or an ASGI response."""

    path: str
    summary: str
    handler: Callable[[RequestContext], Awaitable[Any]]
    response_type: Any = None
    query_type: type[Query] = Query
    access: AccessLevel = AccessLevel.READ
    method: str = "GET"
    media_type: str = JSON_TYPE
    alternative_media_type: str | None = None
    body_type: Any = None
    headers: dict[str, str] = field(default_factory=dict)
