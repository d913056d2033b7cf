"""Every struct that is stored in the state (format 1) or published to subscribers.

Each field has an explicit serialized name, so renaming an attribute cannot change the format. Never
change such a name or the field order of an `array_like` struct. A new field needs a default, so
that existing records still decode. Times that end in `_us` are epoch microseconds.
"""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any, ClassVar

from msgspec import Struct, field

from streamer.model.events import Item
from streamer.model.timestamps import NO_TIME

type RuleAddedAt = dict[str, tuple[int, float]]
"""For each rule id, the seq and the epoch time of the update that added it."""
type Offsets = dict[int, int]
"""An offset for each partition. Partition `n` of the orders topic has the key `~n`."""
type StoredTags = tuple[str | None, int | None]
"""A row's group and owner hash: "" or 0 if it is null, None if its table lacks the column."""
type SourcePosition = tuple[int, int]
"""A change's offset in the database's log, and its time in epoch milliseconds; -1 if unknown."""


class Rule(Struct, frozen=True, gc=False):
    """An association rule, antecedent → consequent. Each side is sorted by its items' text.

    Of `baskets` baskets, `antecedent_count` contain the antecedent, `consequent_count` the
    consequent, and `count` both. `id` depends on the two sides alone.
    """

    id: str = field(name="id")
    antecedent: tuple[Item, ...] = field(name="antecedent")
    consequent: tuple[Item, ...] = field(name="consequent")
    count: int = field(name="count")
    antecedent_count: int = field(name="antecedent_count")
    consequent_count: int = field(name="consequent_count")
    baskets: int = field(name="baskets")
    support: float = field(name="support")
    confidence: float = field(name="confidence")
    lift: float = field(name="lift")
    interest: float = field(name="interest")

    def __str__(self) -> str:
        return f"{', '.join(map(str, self.antecedent))} → {', '.join(map(str, self.consequent))}"


class CatalogItem(Struct, frozen=True, gc=False):
    """An item's entry in the catalog.

    Attributes:
        item: The item, as text.
        label: Its name for display and search, or None.
        category: Its category, or None.
        available: Whether it may be recommended.
    """

    item: str = field(name="item")
    label: str | None = field(default=None, name="label")
    category: str | None = field(default=None, name="category")
    available: bool = field(default=True, name="available")


class MiningStats(Struct):
    """The cost of a result or an update.

    Attributes:
        candidates: The number of itemsets generated as candidates.
        batch_counted: The number of candidates counted in the batch's baskets.
        counted: The number of candidates counted in any other baskets.
        passes: The number of scans of the whole window.
        seconds: The elapsed time, excluding kernel compilation.
    """

    candidates: int = field(default=0, name="candidates")
    batch_counted: int = field(default=0, name="batch_counted")
    counted: int = field(default=0, name="counted")
    passes: int = field(default=0, name="passes")
    seconds: float = field(default=0.0, name="seconds")


class Message(Struct, kw_only=True, omit_defaults=True):
    """The window as of `seq`. `part` and `parts` are set only on a message that was split."""

    list_fields: ClassVar[tuple[str, ...]]

    generation: str = field(name="generation")
    seq: int = field(name="seq")
    baskets: int = field(name="baskets")
    min_count: int = field(name="min_count")
    limited: bool = field(name="limited")
    part: int | None = field(default=None, name="part")
    parts: int | None = field(default=None, name="parts")


class UpdateMessage(Message, kw_only=True):
    """The rule changes of one batch. `strategy`, `reason` and `work` are diagnostics."""

    list_fields = ("added", "changed", "removed")

    added: list[Rule] = field(name="added")
    changed: list[Rule] = field(name="changed")
    removed: list[str] = field(name="removed")
    strategy: str | None = field(default=None, name="strategy")
    reason: str | None = field(default=None, name="reason")
    work: Any = field(default=None, name="work")


class SnapshotMessage(Message, kw_only=True):
    """Every rule, with its last published values."""

    list_fields = ("rules",)

    rules: list[Rule] = field(name="rules")


class Receipt(Struct, frozen=True):
    """The response to a request whose events are committed.

    `expired` counts the request's baskets that were already outside the time window.
    """

    accepted: int = field(name="accepted")
    seq: int = field(name="seq")
    expired: int = field(default=0, name="expired")


class RejectedRecord(Struct):
    """A record of the rejects topic: an invalid input record, without its content."""

    topic: str = field(name="topic")
    partition: int = field(name="partition")
    offset: int = field(name="offset")
    position: int = field(name="position")
    """The index of the invalid event within the record."""
    field_name: str = field(name="field")
    reason: str = field(name="reason")


class OutputCheckpoint(Struct, kw_only=True):
    """A record of the progress topic, which ends each output transaction.

    The rules topic before `rules_offset` is the snapshot at `seq`, and the updates after `seq`
    start at `updates_offset`. The fields from `entry_number` on are for the next producer session.
    """

    generation: str = field(name="generation")
    seq: int = field(name="seq")
    baskets: int = field(name="baskets")
    min_count: int = field(name="min_count")
    limited: bool = field(name="limited")
    rules_offset: int = field(name="rules_offset")
    updates_offset: int = field(name="updates_offset")
    entry_number: int = field(name="entry")
    entry_token: str | None = field(name="token")
    instance_id: str = field(name="instance")
    topic_ids: dict[str, str | None] = field(name="topic_ids")
    has_http_events: bool = field(default=True, name="has_http_events")
    """Whether a rebuild would miss events. A record without this field cannot rule that out."""


class MinerCheckpoint(Struct, frozen=True):
    """The scalars that the engine needs, besides the baskets, to resume."""

    next_serial: int = field(default=0, name="next_serial")
    watermark_us: int = field(default=NO_TIME, name="clock")
    """The event-time watermark. NO_TIME for an empty window and under the wall clock."""
    has_event_time: int = field(default=0, name="timed")
    """Set only by release 0.1.0, in which 0 means that all basket times are arrival times."""
    threshold_floor: int = field(default=0, name="floor")
    """The threshold that the budgets force, or 0."""
    advanced_at_us: int = field(default=NO_TIME, name="advanced_at_us")
    """The arrival time of the event that last raised the watermark."""
    max_age_us: int | None = field(default=None, name="max_age_us")
    """The time window under which the watermark was kept: 0 for none, None in release 0.1.0."""
    owner_key: bytes = field(default=b"", name="owner_key")
    """The random key of the owner hashes. Empty until `owner_field` is first set."""


class StateMetadata(Struct, frozen=True):
    """The single row of the table `head`."""

    generation: str = field(name="generation")
    seq: int = field(default=0, name="seq")
    live_count: int = field(default=0, name="held")
    """Live baskets, including those that `ignore_baskets_over` excludes from the counts."""
    miner_checkpoint: MinerCheckpoint | None = field(default=None, name="marks")
    threshold: tuple[int, bool] | None = field(default=None, name="threshold")
    """The last published `min_count` and `limited`."""
    settings: dict[str, Any] = field(default={}, name="settings")
    """The mining settings, by setting name."""
    input_config: dict[str, Any] = field(default={}, name="meaning")
    """The input settings on which the stored baskets depend, by setting name."""
    has_outbox: bool = field(default=False, name="has_outbox")
    unerased_since: float | None = field(default=None, name="unerased_since")
    """The epoch time of the earliest deletion whose data may still be in the files."""
    has_http_events: bool | None = field(default=None, name="has_http_events")
    """Whether events were received over HTTP; during a rebuild, by the state that it replaces.

    None in a new state, and in one whose release did not record it.
    """
    is_rebuilding: bool = field(default=False, name="is_rebuilding")
    """Set from `streamer reset` until the input topic is read. Meanwhile `seq` stays 0."""

    @property
    def may_have_http_events(self) -> bool:
        if self.has_http_events is None:
            return bool(self.settings)  # Empty until the service's first start.
        return self.has_http_events


class PackedBlock(Struct, omit_defaults=True):
    """A row of `blocks`. Arrays are little-endian: int32 for `lengths` and `codes`, else int64."""

    serials: bytes = field(name="serials")
    creation_serials: bytes = field(name="places")
    times: bytes = field(name="times")
    lengths: bytes = field(name="lengths")
    codes: bytes = field(name="codes")
    items: Sequence[Item | None] = field(name="items")
    ids: Sequence[Item] = field(name="ids")
    groups: Sequence[str] | None = field(default=None, name="groups")
    """Each basket's group, or "" for none. None if it was written without `group_by`."""
    owners: bytes | None = field(default=None, name="owners")
    """Each basket's owner hash, or 0 for none. None if it was written without `owner_field`."""


class SavedMiner(Struct):
    """The content of a file that `Miner.save` writes."""

    settings: dict[str, Any] = field(name="settings")
    block: PackedBlock = field(name="block")
    checkpoint: MinerCheckpoint = field(name="checkpoint")
    published_log: bytes = field(name="published_log")
    catalog: list[CatalogItem] = field(name="catalog")
    now_us: int = field(name="now_us")
    """The wall clock at the last write. Loading resumes from it, so that no basket expires."""


class PublishedLogChunk(Struct, frozen=True):
    """A row of `ledger`: records of the published log, either complete or a change to it."""

    rules: bytes = field(name="rules")
    rule_added_at: RuleAddedAt = field(name="births")
    is_complete: bool = field(default=False, name="whole")


class OutboxEntry(Struct, frozen=True):
    """A row of `outbox`. The random `token` distinguishes it from that of a copy of the state."""

    number: int = field(name="number")
    token: str = field(name="token")
    seq: int = field(name="seq")
    update: bytes | None = field(name="update")
    """An `UpdateMessage` as JSON."""
    rejects: Sequence[bytes] = field(name="rejects")


class IdempotencyRecord(Struct, frozen=True):
    """A row of `receipts`: the body digest and the receipt of a request with an idempotency key."""

    digest: bytes = field(name="digest")
    receipt: Receipt = field(name="receipt")


class RecordFingerprint(Struct, frozen=True, array_like=True):
    """A record's offset and CRC-32, which detect a log that was truncated and has grown again."""

    offset: int
    checksum: int


class InputCheckpoint(Struct, frozen=True):
    """The position in the input topic. Stored in `saved`, in the same commit as the baskets."""

    topic: str | None = field(default=None, name="topic")
    topic_id: str | None = field(default=None, name="topic_id")
    offsets: Offsets = field(default={}, name="offsets")
    """The next record to read."""
    fingerprints: dict[int, RecordFingerprint] = field(default={}, name="landmarks")
    """The last record read."""
    reject_count: int = field(default=0, name="rejects")
    consecutive_rejects: int = field(default=0, name="run")
    """The number of records rejected since the last valid one."""
    consecutive_reject_offsets: Offsets = field(default={}, name="run_starts")
    """The offsets to rewind to if that count reaches `max_rejects`."""
    reported_offsets: Offsets = field(default={}, name="reported")
    """After a rewind: rejects before these offsets are already published."""
    after_reset: bool = field(default=False, name="after_reset")
    """Set by `streamer reset`: the next start accepts the topics as they are."""
    is_rebuild_confirmed: bool = field(default=False, name="is_rebuild_confirmed")
    """Set by `streamer reset --keep-baskets`, which accepts an incomplete input topic."""
    is_takeover_pending: bool = field(default=False, name="is_takeover_pending")
    """Extends `after_reset` for the output topics, which a rebuild claims only at its end."""
    orders_topic: str | None = field(default=None, name="orders_topic")
    orders_topic_id: str | None = field(default=None, name="orders_topic_id")


class StoredLine(Struct, array_like=True, frozen=True, gc=False):
    """A row of the order-lines table."""

    item: str
    quantity: int
    """In millionths."""
    time: int = NO_TIME
    position: SourcePosition | None = None
    is_unscaled: bool | None = None
    """Whether `quantity` is multiplied by an unknown power of ten. None in release 0.1.0."""
    tags: StoredTags | None = None


class StoredOrderRow(Struct, array_like=True, frozen=True, gc=False):
    """A row of the orders table."""

    row_key: str
    is_selected: bool
    """Whether it satisfies `orders_where`."""
    time: int
    position: SourcePosition | None
    tags: StoredTags | None = None


class StoredOrder(Struct, array_like=True, gc=False):
    """The rows of one Debezium order. Stored in `saved`, under the id of its basket."""

    creation_serial: int
    time: int
    item_count: int
    """The number of items with a total quantity above zero."""
    rows: dict[str, StoredLine]
    """By row key."""
    state: int = -1
    """A state of `debezium/order_store.py`, or -1 if `item_count` alone determines it."""
    order_row: StoredOrderRow | None = None
    tombstone_count: int = 0
    """The number of `rows` that tombstones deleted without identifying them."""


class StoredTables(Struct, frozen=True):
    """The state of the Debezium tables that belongs to no order. Stored in `saved`."""

    lines_truncate: SourcePosition | None = field(default=None, name="lines_truncate")
    orders_truncate: SourcePosition | None = field(default=None, name="orders_truncate")
    has_only_tombstones: bool = field(default=False, name="has_only_tombstones")
    """Whether a line's delete is only a tombstone whose key lacks the `row_key` columns."""


class StoredLines(Struct, array_like=True, gc=False):
    """The lines of one mapped order. Stored in `saved`, under the id of its basket."""

    quantities: dict[str, Decimal]
    """By item: the units that were not refunded."""
    aliases: dict[str, set[str]]
    """By alias: the items that have it."""
    event_ids: list[bytes]
    """The BLAKE2b-64 digests of the `event_id` of the latest messages."""
