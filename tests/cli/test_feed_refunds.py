"""Feeding a second export in which 8 of 10 orders are fully refunded."""

from tests.support.processes import run_streamer

COLUMN_FLAGS = ("--basket", "order", "--item", "sku", "--quantity", "qty")
FIRST_EXPORT = "order,sku,qty\n" + "".join(f"{order},tea,1\n{order},jam,2\n" for order in range(10))
SECOND_EXPORT = FIRST_EXPORT + "".join(f"{order},tea,-1\n{order},jam,-2\n" for order in range(8))
RETURN_ONLY_EXPORT = "order,sku,qty\n9,tea,-1\n"


def feed_export(export, *target_flags):
    result = run_streamer("feed", "-", *COLUMN_FLAGS, *target_flags, input=export)
    assert result.returncode == 0, result.stderr
    return result.stderr


def test_feed_over_http_deletes_refunded_orders(service):
    feed_export(FIRST_EXPORT, "--url", service.url)
    assert service.get_status()["baskets"] == 10
    stderr = feed_export(SECOND_EXPORT, "--url", service.url)
    assert "8 orders with no positive net quantity" in stderr
    assert service.get_status()["baskets"] == 2
    assert "no purchase, skipped: 9" in feed_export(RETURN_ONLY_EXPORT, "--url", service.url)
    assert service.get_status()["baskets"] == 2


def test_feed_over_kafka_deletes_refunded_orders(topics, start_service):
    topics.create_topic(partitions=3)
    service = start_service()
    feed_export(FIRST_EXPORT, *topics.flags)
    assert topics.wait_until_caught_up(service)["baskets"] == 10
    feed_export(SECOND_EXPORT, *topics.flags)
    assert topics.wait_until_caught_up(service)["baskets"] == 2
