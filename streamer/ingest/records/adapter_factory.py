"""Creates the adapter for the `input` setting."""

from collections.abc import Iterable

from streamer.ingest.records.adapter import Adapter
from streamer.ingest.records.debezium.debezium_adapter import DebeziumAdapter
from streamer.ingest.records.mapping import MappingAdapter
from streamer.ingest.records.native import NativeAdapter
from streamer.settings.input_settings import InputSettings
from streamer.settings.mining_settings import IncrementalSettings


def create_adapter(
    settings: InputSettings,
    miner_settings: IncrementalSettings,
    source_state: Iterable[tuple[str, bytes]] = (),
    *,
    raw_items: bool = False,
) -> Adapter:
    """`source_state` is the accumulated result of earlier `commit_batch` calls.

    `raw_items` is as in `decode_events`.
    """
    if settings.input == "debezium":
        return DebeziumAdapter(settings, miner_settings, source_state)
    if settings.input == "mapping":
        return MappingAdapter(settings, miner_settings, source_state)
    return NativeAdapter(settings, miner_settings, raw_items)
