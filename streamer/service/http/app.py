"""Endpoint declarations, and the request path that they share."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamer.model.events import Event
from streamer.model.format_v1 import Receipt
from streamer.model.messages import encode_message
from streamer.service.committed_view import CommittedView
from streamer.service.errors import ServiceUnavailableError
from streamer.service.http import group_handlers, query_handlers, query_parameters, responses
from streamer.service.http.auth import AccessLevel, authorize_request
from streamer.service.http.bounded_executor import BoundedExecutor
from streamer.service.http.endpoint import CSV_TYPE, Endpoint, RequestContext
from streamer.service.http.error_responses import HANDLED_ERRORS, handle_error
from streamer.service.http.events_handler import EventsHandler
from streamer.service.http.openapi import build_openapi_document
from streamer.service.http.recent_changes import ChangeTracker
from streamer.service.http.subscriptions_handler import EVENT_STREAM_TYPE, SubscriptionsHandler
from streamer.service.service import Service
from streamer.settings.http_settings import HttpSettings

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_CHANGE_POLL_SECONDS = 1
_SECURITY_HEADERS = [
    # With Trusted Types, the browser rejects any assignment of a string as markup.
    (
        b"content-security-policy",
        b"default-src 'self'; base-uri 'none'; frame-ancestors 'none'; "
        b"require-trusted-types-for 'script'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]


class HttpApi:
    def __init__(self, service: Service, settings: HttpSettings, max_depth: int) -> None:
        self._service = service
        self._settings = settings
        self._events_handler = EventsHandler(service, settings, max_depth)
        self._change_tracker = ChangeTracker(service)
        self._query_executor = BoundedExecutor(thread_count=4, max_waiting=1000)
        # A group is mined on demand, which must not delay the overall queries.
        self._group_executor = BoundedExecutor(thread_count=4, max_waiting=1000)
        # For queries that read or mine the whole window.
        self._mining_executor = BoundedExecutor(thread_count=1, max_waiting=4)
        # Monitoring never queues behind queries, nor /metrics behind the scan of /v1/status.
        self._status_executor = BoundedExecutor(thread_count=1, max_waiting=1000)
        self._metrics_executor = BoundedExecutor(thread_count=1, max_waiting=1000)
        self.subscriptions = SubscriptionsHandler(service, settings.max_subscribers)
        self.endpoints = self._create_endpoints()

    def create_application(self) -> Starlette:
        routes = [
            Route(endpoint.path, partial(self._handle_request, endpoint), methods=[endpoint.method])
            for endpoint in self.endpoints
        ]
        application = Starlette(
            routes=[*routes, Mount("/static", StaticFiles(directory=_STATIC_DIRECTORY))],
            middleware=[Middleware(_add_security_headers)],
            exception_handlers=dict.fromkeys(HANDLED_ERRORS, handle_error),
            lifespan=self._run_background_tasks,
        )
        application.router.redirect_slashes = False
        return application

    def _create_endpoints(self) -> list[Endpoint]:
        related_table = self._service.related_table
        return [
            Endpoint(
                "/v1/events",
                "Apply events atomically. Responds once they are committed and visible to queries.",
                self._post_events,
                Receipt,
                access=AccessLevel.FULL,
                method="POST",
                body_type=Event | list[Event],
                headers={
                    "Idempotency-Key": "A retry returns the original receipt and is not reapplied.",
                    "Content-Encoding": "gzip, if the body is compressed.",
                },
            ),
            Endpoint(
                "/v1/updates",
                "Server-sent events: `snapshot` (SnapshotMessage), then `update` (UpdateMessage); "
                "with `include`, also `catalog` and `related`.",
                self.subscriptions.open_subscription,
                query_type=query_parameters.UpdateQuery,
                media_type=EVENT_STREAM_TYPE,
                headers={"Last-Event-ID": "GENERATION:SEQ, to resume after that update."},
            ),
            Endpoint(
                "/v1/rules",
                "A page of the rules, with their current values.",
                self._make_handler(query_handlers.list_rules),
                responses.RulesResponse,
                query_parameters.RuleQuery,
                alternative_media_type=CSV_TYPE,
            ),
            Endpoint(
                "/v1/rules/{id}",
                "A rule's counts, measures and history; with `token`, some of its baskets' ids.",
                self._make_handler(
                    partial(query_handlers.explain_rule, self._service.update_buffer)
                ),
                responses.ExplanationResponse,
                query_parameters.ExplanationQuery,
            ),
            Endpoint(
                "/v1/changes",
                "The most recently added and removed rules.",
                self._get_changes,
                responses.ChangesResponse,
                query_parameters.ChangeQuery,
            ),
            Endpoint(
                "/v1/itemsets",
                "A page of the frequent, closed or maximal itemsets.",
                self._make_handler(query_handlers.list_itemsets),
                responses.ItemsetsResponse,
                query_parameters.ItemsetQuery,
            ),
            Endpoint(
                "/v1/items",
                "A page of the items in the window or the catalog, with their counts and labels.",
                self._make_handler(query_handlers.list_items),
                responses.ItemsResponse,
                query_parameters.ItemSearchQuery,
            ),
            Endpoint(
                "/v1/count",
                "Count baskets that contain all the items. A count below min_count needs `token`.",
                self._make_handler(query_handlers.count_itemset),
                responses.CountResponse,
                query_parameters.ItemQuery,
            ),
            Endpoint(
                "/v1/related",
                "The items that go with one item, each with its one-to-one rule.",
                self._make_handler(partial(query_handlers.list_related_items, related_table)),
                responses.RecommendationsResponse,
                query_parameters.RelatedQuery,
            ),
            Endpoint(
                "/v1/recommend",
                "Recommended items for a cart, each with its supporting rule.",
                self._make_handler(partial(query_handlers.recommend_items, related_table)),
                responses.RecommendationsResponse,
                query_parameters.RecommendQuery,
            ),
            Endpoint(
                "/v1/groups",
                "A page of the groups, with their sizes.",
                self._make_handler(group_handlers.list_groups),
                responses.GroupsResponse,
                query_parameters.GroupListQuery,
            ),
            Endpoint(
                "/v1/compare",
                "The rules whose confidence differs significantly between a group and the rest.",
                self._make_handler(group_handlers.compare_group, self._mining_executor),
                responses.ComparisonResponse,
                query_parameters.CompareQuery,
                access=AccessLevel.FULL,
            ),
            Endpoint(
                "/v1/preview",
                "Itemset and rule counts for a range of thresholds.",
                self._make_handler(query_handlers.preview_thresholds, self._mining_executor),
                responses.PreviewResponse,
                query_parameters.GroupQuery,
                access=AccessLevel.FULL,
            ),
            Endpoint(
                "/v1/verify",
                "The window, settings and rules at one seq, for verification by re-mining.",
                self._make_handler(
                    query_handlers.get_verification_snapshot, self._mining_executor, "msgpack"
                ),
                query_type=query_parameters.GroupQuery,
                access=AccessLevel.FULL,
                media_type="application/msgpack",
            ),
            Endpoint(
                "/v1/status",
                "Window size, rule counts, readiness, throughput and lag.",
                self._get_status,
                responses.StatusResponse,
            ),
            Endpoint(
                "/metrics",
                "Prometheus metrics.",
                self._get_metrics,
                media_type=CONTENT_TYPE_PLAIN_0_0_4,
            ),
            Endpoint(
                "/healthz", "Liveness probe.", self._check_liveness, dict, access=AccessLevel.PUBLIC
            ),
            Endpoint(
                "/readyz",
                "Readiness probe.",
                self._check_readiness,
                dict,
                access=AccessLevel.PUBLIC,
            ),
            Endpoint("/openapi.json", "This document.", self._get_openapi, dict),
            Endpoint(
                "/",
                "The dashboard.",
                self._get_dashboard,
                access=AccessLevel.PUBLIC,
                media_type="text/html",
            ),
        ]

    async def _handle_request(self, endpoint: Endpoint, request: Request) -> Any:
        access = authorize_request(request.headers, self._settings, endpoint.access)
        query = None
        if endpoint.path.startswith("/v1/"):
            query = query_parameters.parse_query(endpoint.query_type, request.query_params)
        try:
            response = await endpoint.handler(RequestContext(request, access, query))
        except asyncio.CancelledError:  # Shutdown does not wait for a slow query.
            raise ServiceUnavailableError("the service is stopping") from None
        if isinstance(response, bytes):
            return Response(response, media_type=endpoint.media_type)
        return response

    def _make_handler(
        self,
        run_query: Callable[[CommittedView, RequestContext], object],
        executor: BoundedExecutor | None = None,
        encoding: str = "json",
    ) -> Callable[[RequestContext], Awaitable[bytes | Response]]:
        def encode_response(context: RequestContext) -> bytes | Response:
            view = self._service.committed_view
            if context.group:
                view = view.select_group(
                    context.group, hide_small=context.access is not AccessLevel.FULL
                )
            body = run_query(view, context)
            return body if isinstance(body, Response) else encode_message(body, encoding)

        def handle_query(context: RequestContext) -> Awaitable[bytes | Response]:
            default_executor = self._group_executor if context.group else self._query_executor
            return (executor or default_executor).run(encode_response, context)

        return handle_query

    async def _post_events(self, context: RequestContext) -> bytes:
        self._change_tracker.set_baseline()
        return encode_message(await self._events_handler.handle_request(context.request))

    async def _get_changes(self, context: RequestContext) -> bytes:
        get_changes = self._change_tracker.get_changes
        return encode_message(await self._query_executor.run(get_changes, context.query.limit))

    async def _get_status(self, context: RequestContext) -> bytes:
        get_status = partial(self._service.get_status, suggest=context.access is AccessLevel.FULL)
        return encode_message(await self._status_executor.run(get_status))

    async def _get_metrics(self, context: RequestContext) -> bytes:
        return await self._metrics_executor.run(generate_latest, self._service.registry)

    async def _check_liveness(self, context: RequestContext) -> bytes:
        return encode_message({"alive": True})

    async def _check_readiness(self, context: RequestContext) -> bytes:
        if problem := self._service.problem:
            # The reason may contain a path or a broker address, so it requires a token.
            is_authorized = context.access >= AccessLevel.READ
            raise ServiceUnavailableError(problem if is_authorized else "not ready")
        return encode_message({"ready": True})

    async def _get_openapi(self, context: RequestContext) -> bytes:
        return encode_message(build_openapi_document(self.endpoints))

    async def _get_dashboard(self, context: RequestContext) -> Response:
        return FileResponse(_STATIC_DIRECTORY / "index.html")

    @asynccontextmanager
    async def _run_background_tasks(self, application: Starlette) -> AsyncIterator[None]:
        coroutines = self.subscriptions.run_keep_alive(), self._poll_changes()
        tasks = list(map(asyncio.create_task, coroutines))
        yield
        for task in tasks:
            task.cancel()

    async def _poll_changes(self) -> None:
        executor = BoundedExecutor(thread_count=1)
        while True:
            with suppress(ServiceUnavailableError):
                await executor.run(self._change_tracker.poll_changes)
            await asyncio.sleep(_CHANGE_POLL_SECONDS)


def _add_security_headers(application: ASGIApp, /) -> ASGIApp:
    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_SECURITY_HEADERS]
            await send(message)

        await application(scope, receive, send_with_headers)

    return handle_request
