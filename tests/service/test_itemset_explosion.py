"""Inputs with exponentially many frequent itemsets, in a process limited to 2 GB."""

import pytest

from tests.support.process_memory import get_peak_rss_bytes, requires_procfs
from tests.support.processes import ServiceProcess
from tests.support.stepped_service import make_orders

MEMORY_LIMIT_BYTES = 2 * 10**9
pytestmark = requires_procfs


def create_limited_service(state_directory, *flags):
    return ServiceProcess(
        state_directory, *flags, prefix=["prlimit", f"--data={MEMORY_LIMIT_BYTES}"]
    )


def make_item_names(count):
    return [f"item {index}" for index in range(count)]


@pytest.mark.parametrize(
    ("flags", "item_count", "basket_count"),
    [(["--min-count", "1", "--min-support", "0.01"], 30, 1), ([], 60, 10), ([], 10_000, 10)],
)
def test_service_with_long_identical_baskets_is_limited_until_they_are_deleted(
    state_directory, flags, item_count, basket_count
):
    with create_limited_service(state_directory, *flags) as service:
        service.post_events(
            make_orders(basket_count, make_item_names(item_count))
            + make_orders(20, start=basket_count)
        )
        status = service.get_status()
        assert (status["limited"], status["rules"]) == (True, 2)
        assert basket_count < status["min_count"] <= 20
        assert "ignore_baskets_over" in status["advice"]
        assert get_peak_rss_bytes(service) < MEMORY_LIMIT_BYTES

        service.kill()
        restarted_status = service.start().get_status()
        assert [restarted_status[name] for name in ("seq", "limited", "min_count")] == [
            status[name] for name in ("seq", "limited", "min_count")
        ]
        assert "limited at min_count" in service.read_log()

        service.post_events([{"op": "delete", "id": f"o-{index}"} for index in range(basket_count)])
        status = service.get_status()
        assert (status["limited"], status["min_count"]) == (False, 1 if flags else 5)


def test_service_over_rule_budget_but_within_itemset_budget_is_limited(state_directory):
    with create_limited_service(state_directory) as service:
        # 262,143 itemsets, and 387 million rules.
        service.post_events(make_orders(10, make_item_names(18)))
        status = service.get_status()
        assert (status["limited"], status["rules"]) == (True, 0)
        assert get_peak_rss_bytes(service) < MEMORY_LIMIT_BYTES


def test_service_with_billion_border_pairs_stays_within_memory_limit(state_directory):
    with create_limited_service(state_directory, "--min-count", "2") as service:
        service.post_events([{"id": index, "items": [index // 2]} for index in range(100_000)])
        status = service.get_status()
        assert (status["limited"], status["itemsets"]) == (False, 50_000)
        assert get_peak_rss_bytes(service) < MEMORY_LIMIT_BYTES
