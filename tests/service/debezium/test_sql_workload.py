"""The window equals a SQL query after a random workload through real PostgreSQL and Debezium."""

from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial

import pytest

from streamer.model.verification_snapshot import VerificationSnapshot
from streamer.service.storage.state_store import StateStore
from tests.support import sql_workload
from tests.support.processes import ServiceProcess, wait_until
from tests.support.sql_workload import LINE_FILTER, ORDER_FILTER, SqlWorkload

CONNECTOR_PROPERTIES = {
    "schemas_on": {},
    "schemas_off": {
        "key.converter.schemas.enable": "false",
        "value.converter.schemas.enable": "false",
        "decimal.handling.mode": "double",
    },
    "flattened": {
        "transforms": "unwrap",
        "transforms.unwrap.type": "io.debezium.transforms.ExtractNewRecordState",
        "transforms.unwrap.replace.null.with.default": "false",
    },
}
ROUND_COUNT, STATEMENTS_PER_ROUND = 4, 250


def make_services(stack, database, directory, window="30d"):
    """Return a service that reads only `order_lines`, and one that joins it with `orders`."""
    common_flags = [
        *("--kafka", stack.kafka_address, "--topic", f"{database}.public.order_lines"),
        *("--input", "debezium", "--basket", "order_id", "--item", "sku", "--quantity", "quantity"),
        *("--window", window, "--timezone", sql_workload.TIMEZONE),
    ]
    flags_by_name = {
        "one_table": ["--time", "ordered_at", "--where", f"{ORDER_FILTER} && {LINE_FILTER}"],
        "two_tables": [
            *("--where", LINE_FILTER, "--orders-topic", f"{database}.public.orders"),
            *("--orders-id", "id", "--orders-time", "ordered_at", "--orders-where", ORDER_FILTER),
        ],
    }
    return [
        ServiceProcess(directory / name, "--name", f"{database}.{name}", *common_flags, *flags)
        for name, flags in flags_by_name.items()
    ]


def query_baskets(stack, database):
    """Return (time, items) by order id."""
    baskets = {}
    for order_id, sku, time_us in stack.run_sql(database, sql_workload.BASKET_QUERY):
        baskets.setdefault(order_id, (int(time_us), set()))[1].add(sku)
    return baskets


def read_stored_baskets(service):
    with StateStore(service.state) as store:
        return {
            basket_id: (time_us, set(items))
            for block in store.blocks.load_baskets()
            for basket_id, time_us, items in zip(block.ids, block.times, block.table, strict=True)
        }


def has_consumed(service, record_count):
    kafka_status = service.get_status()["kafka"]
    return sum(kafka_status["offsets"] + (kafka_status["orders_offsets"] or [])) == record_count


def assert_window_equals(service, expected):
    """Wait for the expected items, then stop `service` to compare the ids and times too."""
    expected_counts = Counter(frozenset(items) for _, items in expected.values())

    def is_caught_up():
        snapshot = VerificationSnapshot.decode(service.http.get("/v1/verify").content)
        return Counter(map(frozenset, snapshot.to_basket_table())) == expected_counts

    with suppress(AssertionError):  # After a timeout, the comparison below shows the difference.
        wait_until(is_caught_up, timeout_seconds=60)
    kafka_status = service.get_status()["kafka"]
    service.kill()
    assert read_stored_baskets(service) == expected
    assert kafka_status["rejects"] == 0
    assert kafka_status["waiting_rows"] == (0 if kafka_status["orders_topic"] else None)


@pytest.mark.parametrize(("seed", "database"), list(enumerate(CONNECTOR_PROPERTIES)))
def test_window_after_workload_with_kills_equals_sql(debezium_stack, seed, database, tmp_path):
    stack, workload = debezium_stack, SqlWorkload(seed)
    stack.run_sql("postgres", f"CREATE DATABASE {database}")
    stack.run_sql(
        database, sql_workload.SCHEMA + workload.generate_statements(STATEMENTS_PER_ROUND)
    )
    services = make_services(stack, database, tmp_path)
    with ExitStack() as resources:
        resources.enter_context(stack.run_connector(database, CONNECTOR_PROPERTIES[database]))
        for service in services:
            resources.enter_context(service)
        for round_index in range(ROUND_COUNT):
            sql = workload.generate_statements(STATEMENTS_PER_ROUND)
            if round_index == 2:  # ExtractNewRecordState drops a TRUNCATE.
                sql += workload.empty_tables(can_truncate=database != "flattened")
                sql += workload.generate_statements(STATEMENTS_PER_ROUND)
            stack.run_sql(database, sql)
            # An even round is killed in flight. An odd one is compared, which also kills.
            expected = query_baskets(stack, database)
            for service in services:
                if round_index % 2:
                    assert len(expected) > 50
                    assert_window_equals(service, expected)
                else:
                    seq = service.get_status()["seq"]
                    with suppress(AssertionError):  # The service may have caught up already.
                        wait_until(lambda s=service, seq=seq: s.get_status()["seq"] > seq, 1)
                    service.kill()
            if round_index < ROUND_COUNT - 1:
                for service in services:
                    service.start(wait=False)
                for service in services:
                    service.wait_until_ready()


def test_count_window_after_backlog_on_three_partitions_has_whole_baskets(debezium_stack, tmp_path):
    stack, database = debezium_stack, "backlog"
    stack.run_sql("postgres", f"CREATE DATABASE {database}")
    rows = """
        INSERT INTO orders SELECT n, 'paid', '2026-01-01' FROM generate_series(0, 4999) n;
        INSERT INTO order_lines SELECT n, n / 3, n % 3, 1, 0, 'web', 'paid', '2026-01-01'
        FROM generate_series(0, 14999) n;
    """
    stack.run_sql(database, sql_workload.SCHEMA + rows)
    with stack.run_connector(database, CONNECTOR_PROPERTIES["schemas_off"]):
        for service, record_count in zip(
            make_services(stack, database, tmp_path, window=1000), (15_000, 20_000), strict=True
        ):
            with service:
                wait_until(partial(has_consumed, service, record_count), timeout_seconds=120)
            baskets = [items for _, items in read_stored_baskets(service).values()]
            assert baskets == [{"0", "1", "2"}] * 1000
