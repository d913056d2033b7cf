"""Debezium input from two tables against one, in `streamer run` over a real broker."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from scripts.benchmarks import data
from scripts.benchmarks.report import (
    format_ratio,
    print_row,
    print_table_header,
    require_equal_results,
)
from scripts.benchmarks.serving import produce_records, run_service
from tests.support.broker import Broker

LINE_COUNT = 180_000
REPEAT_COUNT = 2
PARTITION_COUNT = 3
STATUS_FILTER = "status != 'cancelled'"


def _encode_inserts(table, rows):
    for row in rows:
        source = {"connector": "postgresql", "table": table, "ts_ms": 1, "lsn": row["id"]}
        change = {"before": None, "after": row, "source": source, "op": "c", "ts_ms": 1}
        yield msgspec.json.encode({"id": row["id"]}), msgspec.json.encode(change)


def _generate_tables(lines_per_order):
    """Each line repeats its order's status and time, so both runs read the same lines."""
    matrix = data.generate_shop(LINE_COUNT // lines_per_order)
    orders, lines = [], []
    for order_id, items in enumerate(matrix.tolil().rows):
        columns = {"status": "paid", "ordered_at": f"2026-01-01T00:00:00.{order_id:06}Z"}
        orders.append({"id": order_id, **columns})
        for item in items[:lines_per_order]:
            line = {"id": len(lines), "order_id": order_id, "sku": str(item), "quantity": 1}
            lines.append(line | columns)
    return orders, lines


def _time_backlog(broker, name, record_count, flags):
    """Return the seconds to apply and publish `record_count` records, and the final counts."""

    def get_consumed_count(kafka_status):
        return sum(kafka_status["offsets"]) + sum(kafka_status["orders_offsets"] or [])

    with run_service("--kafka", broker.address, "--name", name, *flags) as service:
        start_time, status = time.perf_counter(), service.get_status()
        timed_count = record_count - get_consumed_count(status["kafka"])
        while (
            get_consumed_count(status["kafka"]) < record_count
            or status["kafka"]["unpublished_bytes"]
        ):
            time.sleep(0.05)
            status = service.get_status()
        seconds = (time.perf_counter() - start_time) * record_count / timed_count
        return seconds, (status["baskets"], status["itemsets"], status["rules"])


def report_join():
    print_table_header(
        f"Debezium, {PARTITION_COUNT} partitions a topic, window 100,000 at 0.1%, in order lines/s",
        *("Lines per order", "One table", "Two tables", "Ratio"),
    )
    with TemporaryDirectory() as directory, Broker(Path(directory)) as broker:
        for lines_per_order in (10, 3):
            orders, lines = _generate_tables(lines_per_order)
            prefix = f"shop{lines_per_order}"
            for table, rows in (("orders", orders), ("lines", lines)):
                records = _encode_inserts(table, rows)
                produce_records(broker, f"{prefix}.{table}", records, PARTITION_COUNT)
            flags = [
                *("--input", "debezium", "--topic", f"{prefix}.lines", "--basket", "order_id"),
                *("--item", "sku", "--quantity", "quantity"),
            ]
            single_flags = [*flags, "--time", "ordered_at", "--where", STATUS_FILTER]
            join_flags = [
                *(*flags, "--orders-topic", f"{prefix}.orders", "--orders-id", "id"),
                *("--orders-time", "ordered_at", "--orders-where", STATUS_FILTER),
            ]
            single_runs, join_runs = [], []
            for index in range(REPEAT_COUNT):  # The first run may also compile kernels.
                name, join_count = f"{prefix}-{index}", len(lines) + len(orders)
                single_runs.append(_time_backlog(broker, f"{name}-1", len(lines), single_flags))
                join_runs.append(_time_backlog(broker, f"{name}-2", join_count, join_flags))
            single_seconds, single_counts = min(single_runs)
            join_seconds, join_counts = min(join_runs)
            require_equal_results(single_counts == join_counts, "one table and two")
            print_row(
                f"{len(lines) / len(orders):.1f}",
                *(
                    int(round(len(lines) / seconds, -3))
                    for seconds in (single_seconds, join_seconds)
                ),
                format_ratio(single_seconds / join_seconds),
            )
