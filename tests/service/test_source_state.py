"""HTTP deletes erase the order rows that the Debezium adapter stores as source state."""

from functools import partial

import pytest

from streamer.kafka.record_batches import Record
from streamer.service.kafka.prefetch_buffer import RecordBatch
from streamer.service.kafka.record_processor import RecordProcessor
from streamer.settings.input_settings import InputSettings
from streamer.settings.kafka_settings import KafkaSettings
from streamer.settings.mining_settings import IncrementalSettings
from tests.support.debezium_records import DEBEZIUM_SETTINGS, make_upsert
from tests.support.stepped_service import find_stored_strings, get_baskets, open_service

DEBEZIUM_INPUT = InputSettings(**DEBEZIUM_SETTINGS)
SENSITIVE_STRINGS = {"alice", "insulin", "bob", "statins", "eve-5"}
ROWS = [
    make_upsert(1, "alice-17", "insulin", -1),
    make_upsert(2, "bob-3", "statins"),
    make_upsert(3, "eve-5", "tea", -1),
]


def open_with_input(state_directory, input_settings=DEBEZIUM_INPUT):
    source = input_settings and RecordProcessor(
        KafkaSettings(), input_settings, IncrementalSettings
    )
    input_config = (input_settings or DEBEZIUM_INPUT).get_input_config()
    return open_service(
        state_directory, source=source, input_config=input_config, confirmed=True, erase_after="10s"
    )


@pytest.mark.parametrize(
    "input_settings",
    [DEBEZIUM_INPUT, InputSettings(), None],
    ids=["same input", "different input", "no Kafka"],
)
def test_http_delete_erases_order_rows_even_if_all_are_returns(tmp_path, input_settings):
    records = [Record("lines", 0, offset, row.key, row.value, 0) for offset, row in enumerate(ROWS)]
    with open_with_input(tmp_path) as service:
        service.submit_job(partial(service.source.process_records, batch=RecordBatch(records, {})))
        service.advance_clock(1)
        assert get_baskets(service) == {"bob-3": {"statins"}}
    assert find_stored_strings(tmp_path, SENSITIVE_STRINGS) == SENSITIVE_STRINGS
    with open_with_input(tmp_path, input_settings) as service:
        service.post_events(
            [{"op": "delete", "id": order_id} for order_id in ("alice-17", "bob-3")]
        )
        service.advance_clock(9)
        assert find_stored_strings(tmp_path, SENSITIVE_STRINGS) == {"eve-5"}
