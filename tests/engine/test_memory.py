"""Budget overflows release their arrays by reference counting alone."""

import gc
import random
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

from streamer import Miner
from streamer.engine.rules import itemset_index
from streamer.engine.runtime import thread_pool
from streamer.settings.mining_settings import EXACT_ALGORITHMS, STRATEGIES
from tests.support.basket_generators import generate_shop_baskets, make_inserts


@pytest.fixture
def collector_disabled():
    gc.collect()
    gc.disable()
    yield
    gc.set_debug(0)
    gc.garbage.clear()
    gc.enable()


def force_overflow(miner, rng, length):
    """Add copies of one long basket until it is frequent, which raises the threshold again."""
    items = [f"long {number}" for number in range(length)]
    min_count = miner.view().min_count
    copy_count = min_count - miner.count(items)
    update = miner.apply(
        insert={rng.getrandbits(60): rng.sample(items, length) for _ in range(copy_count)}
    )
    assert update.limited
    assert update.min_count > min_count


def find_cyclic_garbage():
    """The frames and the project's objects that only the cyclic collector can free."""
    gc.set_debug(gc.DEBUG_SAVEALL)
    gc.collect()
    types = {f"{type(value).__module__}.{type(value).__name__}" for value in gc.garbage}
    return {name for name in types if name.startswith("streamer.") or name == "builtins.frame"}


def test_miner_with_200_overflows_and_no_collector_retains_bounded_memory(collector_disabled):
    rng, miner = random.Random(0), Miner(min_count=5, max_itemsets=20_000)
    force_overflow(miner, rng, 30)  # Loads the kernels.
    tracemalloc.start()
    try:
        for _ in range(200):
            force_overflow(miner, rng, 30)
        retained_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # The window contains a few hundred baskets; the arrays of a single overflow exceed 300 kB.
    assert retained_bytes < 2_000_000


@pytest.mark.parametrize(("budget", "length"), [("max_itemsets", 14), ("max_rules", 9)])
@pytest.mark.parametrize(
    ("strategy", "algorithm"),
    [(name, "auto") for name in STRATEGIES]
    + [("remine", name) for name in EXACT_ALGORITHMS if name != "auto"],
)
def test_miner_after_overflows_leaves_no_reference_cycle(
    collector_disabled, strategy, algorithm, budget, length
):
    def run_overflows():
        rng = random.Random(0)
        miner = Miner(min_count=20, strategy=strategy, remine_algorithm=algorithm, **{budget: 3000})
        # Large enough for Eclat to use the thread pool.
        miner.apply(insert=make_inserts(generate_shop_baskets(4000)))
        for _ in range(3):
            force_overflow(miner, rng, length)
        miner.apply(delete=miner.view().supporting(["long 0"]) + list(range(250)))
        assert not miner.view().limited

    run_overflows()  # Compiling a kernel leaves cycles of its own.
    gc.collect()
    run_overflows()
    assert find_cyclic_garbage() == set()


@pytest.mark.skipif(thread_pool.CPU_COUNT < 2, reason="needs a pool thread")
@pytest.mark.parametrize("failing", [{"caller"}, {"pool"}, {"caller", "pool"}])
def test_parallel_map_with_failing_task_releases_its_arrays(collector_disabled, failing):
    caller, barrier, references = threading.current_thread(), threading.Barrier(2), []

    def run_task(_task):
        array = np.zeros(10)
        references.append(weakref.ref(array))
        barrier.wait(timeout=60)
        if ("caller" if threading.current_thread() is caller else "pool") in failing:
            raise MemoryError

    try:
        thread_pool.parallel_map(run_task, range(2))
    except MemoryError:
        pass
    else:
        pytest.fail("the task's exception was not raised")
    assert [reference() for reference in references] == [None, None]


@pytest.fixture
def linked_node_counts(monkeypatch):
    """The size of each tree for which links are built."""
    node_counts, build_subset_links = [], itemset_index.build_subset_links

    def record_links(children, *arguments):
        node_counts.append(len(children.parent))
        return build_subset_links(children, *arguments)

    monkeypatch.setattr(itemset_index, "build_subset_links", record_links)
    return node_counts


def test_miner_with_certain_rule_overflow_builds_no_links(linked_node_counts):
    update = Miner(min_count=5).apply(insert=make_inserts([range(18)] * 5 + [["p", "q"]] * 9))
    assert (update.limited, update.min_count, len(update.added)) == (True, 6, 2)
    assert max(linked_node_counts) == 4


def test_threshold_search_links_only_the_frequent_itemsets(linked_node_counts):
    update = Miner(min_count=5).apply(insert=make_inserts([range(18)] * 8 + [["p", "q"]] * 20))
    assert (update.limited, update.min_count, len(update.added)) == (True, 9, 2)
    assert max(linked_node_counts) == 4


@pytest.mark.parametrize(("max_consequent", "rule_count"), [(None, 50), (1, 28), (2, 46)])
def test_miner_with_rules_exactly_at_budget_is_not_limited(max_consequent, rule_count):
    miner = Miner(min_count=2, max_rules=rule_count, max_consequent=max_consequent)
    update = miner.apply(insert=make_inserts([list("abcd")] * 2))
    assert (update.limited, len(update.added)) == (False, rule_count)
