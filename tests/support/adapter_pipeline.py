"""Runs an adapter and a real engine with the same call sequence as the service."""

import json
import time
from functools import partial

import streamer
from streamer.engine.incremental_engine import IncrementalEngine
from streamer.ingest.records.adapter_factory import create_adapter
from streamer.kafka.record_batches import Record
from streamer.settings.input_settings import InputSettings
from streamer.settings.mining_settings import IncrementalSettings


def make_record(value, key=None, timestamp_ms=-1):
    key, value = (
        part if part is None or type(part) is bytes else json.dumps(part).encode()
        for part in (key, value)
    )
    return Record("events", 0, 0, key, value, 0, timestamp_ms)


class AdapterPipeline:
    def __init__(self, input_settings, **miner_settings):
        self.settings = InputSettings(**input_settings)
        self.engine = IncrementalEngine(
            IncrementalSettings(min_count=2, **miner_settings), as_text=True
        )
        self.source_state = {}
        self.restart()

    def restart(self):
        self.adapter = create_adapter(
            self.settings, self.engine.committed.settings, self.source_state.items()
        )

    def send_records(self, *records, now=None):
        """Apply `records` as one batch. Returns the invalid field by index of rejected record."""
        engine, now = self.engine, now or time.time()
        self.adapter.set_miner_state(engine.committed.settings, engine.get_watermark(now), now)
        self.adapter.owner_key = engine.committed.checkpoint.owner_key
        decoded = self.adapter.decode_records(records)
        self.attempt_count = 0
        while True:
            try:
                self.attempt_count += 1
                self.commit_update(engine.apply_batch(decoded.batch, now=now))
                return {index: error.field for index, error in decoded.rejects.items()}
            except streamer.InvalidEvent as error:
                validate = partial(engine.find_invalid_records, now=now)
                decoded = self.adapter.reject_records(decoded, error, validate)

    def commit_update(self, update):
        merged = self.source_state | self.adapter.commit_batch(update.deleted_ids)
        self.source_state = {key: value for key, value in merged.items() if value is not None}

    @property
    def baskets(self):
        window = self.engine.get_view().get_live_baskets()
        return dict(zip(window.ids, map(set, window.table), strict=True))
