"""Groups and owners in the service's state, and on real data."""

import polars as pl
import pytest

import streamer
from streamer.model.tags import hash_owner
from streamer.service.kafka.prefetch_buffer import RecordBatch
from streamer.service.kafka.record_processor import RecordProcessor
from streamer.service.storage.state_store import StateStore
from streamer.settings.input_settings import InputSettings
from streamer.settings.kafka_settings import KafkaSettings
from streamer.settings.service_settings import build_miner_settings
from tests.support.debezium_records import DEBEZIUM_SETTINGS, make_upsert
from tests.support.file_fixtures import invoke_cli
from tests.support.group_oracle import TAG_SETTINGS
from tests.support.http_service import get_json
from tests.support.processes import ServiceProcess
from tests.support.stepped_service import (
    find_stored_strings,
    make_orders,
    open_service,
    read_state_files,
)


def test_changed_tag_setting_needs_confirmation_and_keeps_baskets(tmp_path):
    with open_service(tmp_path) as service:
        service.post_events(make_orders(3))
    with (
        pytest.raises(streamer.StreamerError, match="group_by from unset to store"),
        open_service(tmp_path, **TAG_SETTINGS),
    ):
        pass
    with open_service(tmp_path, confirmed=True, **TAG_SETTINGS) as service:
        for start in range(3, 43):  # Enough blocks to be merged with the untagged one.
            service.post_events(make_orders(1, start=start, store="a", customer=start % 2))
        service.advance_clock(2)
    with open_service(tmp_path, **TAG_SETTINGS) as service:
        service.post_events([{"op": "delete_owner", "owner": 1}])
        result = service.committed_view.result
        assert (result.baskets, result.groups()) == (23, {"a": 20})
    with (
        pytest.raises(streamer.StreamerError, match="owner_field from customer to unset"),
        open_service(tmp_path, group_by="store"),
    ):
        pass


def test_delete_owner_erases_debezium_orders_that_are_not_baskets(tmp_path):
    input_settings, settings = (
        InputSettings(**DEBEZIUM_SETTINGS),
        build_miner_settings(TAG_SETTINGS),
    )
    source = RecordProcessor(KafkaSettings(), input_settings, lambda: settings)
    rows = [("bought-by-ann", 1, "ann"), ("returned-by-ann", 0, "ann"), ("kept-for-bob", 0, "bob")]
    records = [
        make_upsert(n, order_id, "x", quantity, store="a", customer=owner)
        for n, (order_id, quantity, owner) in enumerate(rows)
    ]
    options = {"source": source, "input_config": input_settings.get_input_config()}
    order_ids = {row[0] for row in rows}
    with open_service(tmp_path, erase_after="10s", **options, **TAG_SETTINGS) as service:
        service.submit_job(
            lambda context: source.process_records(context, RecordBatch(records, {}))
        )
        service.advance_clock(1)
        assert find_stored_strings(tmp_path, order_ids) == order_ids
        service.post_events([{"op": "delete_owner", "owner": "ann"}])
        service.advance_clock(10)
        assert find_stored_strings(tmp_path, order_ids) == {"kept-for-bob"}


def test_online_retail_by_country_equals_mine_and_owner_is_erased(tmp_path, get_data_path):
    path, state = get_data_path("online_retail.csv.gz"), tmp_path / "state"
    rows = pl.read_csv(path, infer_schema=False, encoding="utf8-lossy")
    columns = {"basket": "InvoiceNo", "item": "StockCode", "quantity": "Quantity"}
    thresholds = {"min_support": 0.02, "min_count": 5, "max_length": 3}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in thresholds.items()]

    def check_countries(rows):
        assert {group["group"] for group in get_json(service, "/v1/groups")["groups"]} == set(
            rows["Country"]
        )
        for (country,), country_rows in rows.group_by("Country"):
            expected = streamer.mine(country_rows, **columns, **thresholds)
            with streamer.subscribe(service.url, group=country) as subscription:
                assert (subscription.baskets, subscription.limited) == (expected.baskets, False)
                assert set(subscription.rules()) == set(expected.rules())

    with ServiceProcess(state, "--group-by=Country", "--owner-field=CustomerID", *flags) as service:
        invoke_cli("feed", path, "--url", service.url, *(f"--{k}={v}" for k, v in columns.items()))
        check_countries(rows)
        is_owned = rows["CustomerID"].eq_missing("14911.0")
        invoices = {key for key in rows.filter(is_owned)["InvoiceNo"] if not key.startswith("C")}
        assert len(find_stored_strings(state, invoices)) > 100
        service.post_events([{"op": "delete_owner", "owner": 14911}])
        check_countries(rows.filter(~is_owned))
        assert service.stop() == 0
    assert not find_stored_strings(state, {*invoices, "14911.0", "17850.0"})
    with StateStore(state) as store:
        key = store.metadata.miner_checkpoint.owner_key
    content = b"".join(read_state_files(state).values())
    assert hash_owner("14911", key).to_bytes(8, "little") not in content
    assert hash_owner("17850", key).to_bytes(8, "little") in content
