"""Compares the alert rules and the manual with a scrape of a real service on a real broker."""

import re
from contextlib import closing
from pathlib import Path

from streamer.kafka.admin_client import AdminClient
from streamer.settings.kafka_settings import ClusterSettings
from tests.support.processes import ServiceProcess, wait_until
from tests.support.stepped_service import make_orders

PROJECT_ROOT = Path(__file__).parents[3]


def read_metric_names(relative_path):
    names = set(re.findall(r"\bstreamer_\w+", (PROJECT_ROOT / relative_path).read_text()))
    assert names, f"{relative_path} names no metric"
    return names


def test_exported_metrics_match_manual_and_cover_alert_rules(broker, topics, tmp_path):
    orders_topic = f"{topics.name}.orders"  # Without one there is no waiting_rows gauge.
    with closing(AdminClient(ClusterSettings(kafka=broker.address))) as admin:
        admin.ensure_topic(orders_topic)
    flags = [
        *("--input", "debezium", "--basket", "order_id", "--item", "sku", "--window", "30d"),
        *("--orders-topic", orders_topic, "--orders-id", "id", "--orders-time", "ordered_at"),
    ]
    with ServiceProcess(tmp_path / "state", *topics.flags, *flags) as service:
        service.post_events(make_orders(1))  # An empty window has no watermark gauges.
        # The lag gauge is absent until the consumer has fetched the end offsets.
        wait_until(lambda: service.get_status()["kafka"]["lag"] is not None, timeout_seconds=120)
        exposition = service.http.get("/metrics").raise_for_status().text
    family_names = set(re.findall(r"^# TYPE (streamer_\w+) ", exposition, re.MULTILINE))
    sample_names = set(re.findall(r"^streamer_\w+", exposition, re.MULTILINE))
    assert family_names == read_metric_names("docs/operations.md")
    assert read_metric_names("config/alerts.yaml") <= sample_names
