"""Loads every kernel that the engine needs, so that no batch waits for a compilation."""

from fractions import Fraction

from streamer.engine.incremental_engine import IncrementalEngine
from streamer.engine.results.comparison import compare
from streamer.engine.results.rule_json import encode_rules
from streamer.engine.window.event_encoding import to_event_batch
from streamer.engine.window.raw_items import convert_raw_items
from streamer.model.format_v1 import MinerCheckpoint
from streamer.settings.mining_settings import IncrementalSettings

_BASKETS = {str(n): ["a", "b", "c", f"d{n % 3}", f"e{n % 5}"] for n in range(3000)}


def warm_up_kernels(settings: IncrementalSettings) -> None:
    fallbacks = ("fup2", "fup", "uwep") if settings.strategy in ("auto", "border") else ()
    for strategy in dict.fromkeys(("border", settings.strategy, *fallbacks)):
        _run_sample_workload(strategy, settings.remine_algorithm)
    _run_turnover_workload()
    if settings.tag_fields.group:
        _run_group_workload()


def _run_turnover_workload() -> None:
    engine = IncrementalEngine(IncrementalSettings(window=1))
    for basket_count in (5000, 1):
        engine.apply_batch(to_event_batch(None, dict.fromkeys(range(basket_count), ()), None))


def _run_group_workload() -> None:
    settings = IncrementalSettings(min_count=2, group_by="store")
    events = [{"id": n, "items": ["a", "b"], "store": n % 2} for n in range(8)]
    engine = IncrementalEngine(settings)
    engine.apply_batch(to_event_batch(events, None, None, tag_fields=settings.tag_fields))
    view = engine.get_view()
    compare(view.select_group(0), view.exclude_group(0))


def _run_sample_workload(strategy: str, algorithm: str) -> None:
    settings = IncrementalSettings(
        min_support=Fraction(1, 10),
        window=4000,
        strategy=strategy,
        remine_algorithm=algorithm,
        prune_redundant=True,
    )
    engine = IncrementalEngine(settings.with_changes({"window": "1s", "clock": "wall"}))
    engine.restore_state([], MinerCheckpoint(), b"")
    engine.is_expiry_due()
    engine = IncrementalEngine(settings)
    engine.apply_batch(to_event_batch(None, _BASKETS, None))
    new_baskets = {f"new {n}": ["a", "f", "g"] for n in range(400)}
    engine.apply_batch(to_event_batch(None, new_baskets, None))
    update = engine.apply_batch(to_event_batch(None, None, list(_BASKETS)[:100]))
    _ = update.inserted_baskets, update.published_log, convert_raw_items([])
    view = engine.get_view()
    list(view.rules().containing(["a"]).sorted("p_value", limit=1))
    encode_rules(view.rules())
    view.rules().where(prune_insignificant=True)
    view.count(["d0", "d1"])
    view.recommend(["f", "g"])
    for number in range(10):  # Enough to index the rules.
        engine.apply_batch(to_event_batch(None, {"new 0": ["a", "fg"[number % 2]]}, None))
    engine.apply_batch(to_event_batch(None, {"last": ["f", "h"]}, None))
    engine.get_view().recommend(["f", "h"], 100)  # Updates cached pair counts, and scans.
    # With no rules, the advice mines at other thresholds.
    engine.apply_settings(settings.with_changes({"min_lift": 1000}))
    engine.get_view().advice()
