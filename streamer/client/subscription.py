"""A local replica of a service's rules, updated by a background thread."""

import logging
from collections.abc import Callable, Iterable
from threading import Condition, Thread, current_thread
from typing import Any, Self

from streamer.client.replica import Replica, ReplicaDelta
from streamer.client.replica_source import ReplicaSource
from streamer.client.table_replica import TableReplica
from streamer.client.update_stream import UpdateStream
from streamer.errors import InvalidInput, StreamerError
from streamer.model.catalog import Catalog
from streamer.model.events import Item
from streamer.model.format_v1 import Rule
from streamer.model.recommendation import Recommendation, recommend_items
from streamer.model.table_records import CatalogMessage, RelatedMessage
from streamer.model.text import normalize_item
from streamer.settings.client_settings import ClientSettings, resolve_target
from streamer.settings.fields import reject_unknown_names
from streamer.settings.kafka_settings import ClusterSettings

log = logging.getLogger(__name__)


def subscribe(
    url: str | None = None,
    *,
    items: Iterable[Item] = (),
    group: Item | None = None,
    catalog: bool = True,
    related: bool = True,
    on_change: Callable[[ReplicaDelta], object] | None = None,
    timeout: float | None = 60,
    **settings: Any,
) -> Subscription:
    """Replicate a service's rules into this process, over HTTP or Kafka.

    Call it after any `fork`, because the background thread does not survive one.

    Args:
        url: The service's HTTP address. Defaults to http://127.0.0.1:8765 unless `kafka` is set.
        items: Keep only the rules that contain all of these items, on either side, and only
            these items' related items.
        group: Replicate the rules of this group. A group has no published related items.
        catalog: Replicate the catalog. Without it, an unavailable item can be recommended.
        related: Replicate the related items, if the service has `publish_related`.
        on_change: Called on the background thread after each message of rules, with an object
            that has the `added`, `changed` and `removed` rules and the `message`. A snapshot is
            reported as its difference from the replica. An exception from the callback is logged.
        timeout: Seconds to wait for the first snapshot, or None for no limit.
        **settings: `token` and `tls_ca` for HTTP; `kafka` (the brokers), `name` and the
            `kafka_*` settings for Kafka.

    Returns:
        A subscription that already contains the current rules. Close it, or use it as a context
        manager.

    Raises:
        InvalidSetting: A setting is unknown or invalid, or both `url` and `kafka` are set.
        InvalidInput: `items` is a single string.
        StreamerError: The service is unreachable, rejects the request, or sends no snapshot
            within `timeout`.
    """
    reject_unknown_names(settings, ClientSettings.get_names() + ClusterSettings.get_names())
    values = {name: value for name, value in {"url": url, **settings}.items() if value is not None}
    item_filter = _normalize_items(items, "items")
    tables = ["catalog"] * catalog + ["related"] * (related and group is None)
    stream = UpdateStream(resolve_target(values, values), item_filter, tables, group)
    subscription = Subscription(stream, Replica(item_filter), TableReplica(item_filter), on_change)
    try:
        subscription._wait_for_snapshots(timeout)
    except BaseException:
        subscription.close()
        raise
    return subscription


class Subscription:
    """A thread-safe replica of a service's rules, created by `subscribe`.

    During an outage it serves the rules last received, and reconnects. `len()` is the number of
    rules. Leaving its `with` block calls `close`.

    Attributes:
        generation: The id of the service's state, as of the last message. It changes when the
            state is replaced, reset or restored.
        seq: The sequence number of the last message.
        baskets: The number of baskets in the window, as of the last message.
        min_count: The support threshold in effect, as of the last message.
        limited: Whether a budget had raised that threshold above the configured one.
    """

    generation = ""
    seq = -1
    baskets = 0
    min_count = 0
    limited = False

    def __init__(
        self,
        stream: UpdateStream,
        replica: Replica,
        tables: TableReplica,
        on_change: Callable[[ReplicaDelta], object] | None,
    ) -> None:
        self._stream = stream
        self._replica, self._tables = replica, tables
        self._received_table_types: set[type] = set()
        self._on_change = on_change
        self._condition = Condition()
        self._close_reason: str | None = None
        self._thread = Thread(target=self._apply_stream, name="streamer-subscription", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        with self._condition:
            return len(self._replica.rules)

    def __repr__(self) -> str:
        return f"<Subscription: {len(self):,} rules of {self.baskets:,} baskets at seq {self.seq}>"

    @property
    def problem(self) -> str | None:
        """Why the subscription ended, or the error of a current HTTP outage; otherwise None."""
        return self._close_reason or self._stream.last_error

    def rules(self) -> list[Rule]:
        """List the replicated rules.

        Returns:
            A new, unordered list. Each rule has the values last published, which are within the
            service's `tolerance` of the current ones.
        """
        with self._condition:
            return list(self._replica.rules.values())

    @property
    def catalog(self) -> Catalog:
        """An immutable mapping from an item to its `CatalogItem`, as of the last message."""
        return self._tables.catalog

    def related(
        self,
        item: Item,
        k: int = 10,
        *,
        exclude: Iterable[Item] = (),
        category: Item | None = None,
        fallback: bool = False,
    ) -> list[Recommendation]:
        """Return up to `k` items of the published list of `item`. See `Result.related`.

        Without the service's `publish_related`, no item has a list.
        """
        return self._rank_items([item], k, exclude, category, use_rules=False, fallback=fallback)

    def recommend(
        self,
        cart: Iterable[Item],
        k: int = 5,
        fill: bool = True,
        *,
        exclude: Iterable[Item] = (),
        category: Item | None = None,
        fallback: bool = False,
    ) -> list[Recommendation]:
        """Return up to `k` recommendations for `cart`. See `Result.recommend`.

        `fill` and `fallback` draw on the published lists, so they need `publish_related`.

        Raises:
            InvalidInput: `k` is negative, or `cart` or `exclude` is a single string.
        """
        return self._rank_items(cart, k, exclude, category, fill=fill, fallback=fallback)

    def wait(self, seq: int, timeout: float | None = None) -> bool:
        """Block until the replica includes update `seq`.

        Args:
            seq: A sequence number, such as the one in a receipt from `POST /v1/events`.
            timeout: Seconds to wait, or None for no limit.

        Returns:
            True if the replica has reached `seq`, or False if `timeout` expired first.

        Raises:
            StreamerError: The subscription ended before it reached `seq`.
        """
        with self._condition:
            self._condition.wait_for(lambda: self.seq >= seq or self._close_reason, timeout)
            if self.seq < seq and self._close_reason:
                raise StreamerError(self._close_reason)
            return self.seq >= seq

    def close(self) -> None:
        """Stop receiving updates. The rules stay readable. `on_change` may call this."""
        self._stream.stop()
        if current_thread() is not self._thread:
            self._thread.join()

    def _rank_items(
        self,
        cart: Iterable[Item],
        k: int,
        exclude: Iterable[Item],
        category: Item | None,
        *,
        use_rules: bool = True,
        fill: bool = True,
        fallback: bool,
    ) -> list[Recommendation]:
        items, excluded = set(_normalize_items(cart, "cart")), _normalize_items(exclude, "exclude")
        with self._condition:
            source = ReplicaSource(self._replica, self._tables, items, has_negations=use_rules)
            return recommend_items(
                source,
                k,
                items,
                self.catalog,
                basket_count=self.baskets,
                exclude=set(excluded),
                category=category,
                use_rules=use_rules,
                fill=fill,
                fallback=fallback,
            )

    def _wait_for_snapshots(self, timeout: float | None) -> None:
        def has_snapshots() -> bool:
            return self.seq >= 0 and len(self._received_table_types) == len(self._stream.tables)

        with self._condition:
            self._condition.wait_for(lambda: has_snapshots() or self._close_reason, timeout)
            if not has_snapshots():
                raise StreamerError(self.problem or f"no snapshot within timeout {timeout:g} s")

    def _apply_stream(self) -> None:
        close_reason = "the subscription is closed"
        try:
            for message in self._stream:
                if isinstance(message, CatalogMessage | RelatedMessage):
                    with self._condition:
                        self._tables.apply_message(message)
                        self._received_table_types.add(type(message))
                        self._condition.notify_all()
                    continue
                with self._condition:
                    delta = self._replica.apply_message(message)
                    self.generation, self.seq = message.generation, message.seq
                    self.baskets, self.min_count = message.baskets, message.min_count
                    self.limited = message.limited
                    self._condition.notify_all()
                self._invoke_callback(delta)
        except StreamerError as error:
            close_reason = str(error)
            if self.generation:  # Otherwise `subscribe` raises it.
                log.error("the subscription has ended: %s", error)
        finally:
            with self._condition:
                self._close_reason = close_reason
                self._condition.notify_all()

    def _invoke_callback(self, delta: ReplicaDelta) -> None:
        try:
            if self._on_change:
                self._on_change(delta)
        except Exception:  # A failing callback must not stop replication.
            log.exception("on_change failed")


def _normalize_items(items: Iterable[Item], parameter_name: str) -> list[str]:
    if isinstance(items, str | bytes):
        raise InvalidInput(f"{parameter_name} must be a list of items, not one string")
    return list(map(normalize_item, items))
