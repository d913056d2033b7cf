"""SON over chunked files, locally and on a real Dask scheduler with two workers."""

import json
import os
import random
import signal
import subprocess
import sys
from contextlib import contextmanager

import dask.bag
import pytest
from distributed import Client, WorkerPlugin

from streamer import mine
from streamer.errors import BudgetExceeded, InvalidInput, InvalidSetting, StreamerError
from streamer.ingest.files.reader import discard_report
from streamer.ingest.partitioned import dask_bags
from streamer.ingest.partitioned.file_partitions import mine_files, mine_files_on_cluster
from streamer.ingest.partitioned.hash_partitioning import get_partition_slice
from streamer.model.basket_table import BasketTable
from streamer.settings.file_settings import FileSettings
from streamer.settings.mining_settings import BatchSettings
from tests.support import oracle
from tests.support.basket_generators import generate_shop_baskets, get_itemset_counts
from tests.support.processes import find_free_port, run_streamer, wait_until

BASKETS = sorted(generate_shop_baskets(20_000), key=sorted)
EXPECTED = oracle.mine_itemsets(BASKETS, 40)


def write_baskets(path, baskets):
    path.write_text("".join(" ".join(map(str, basket)) + "\n" for basket in baskets))
    return str(path)


def mine_paths(paths, file_settings=None, **settings):
    file_settings = FileSettings(**(file_settings or {"layout": "baskets"}))
    return mine_files(paths, file_settings, BatchSettings(**settings), discard_report)


def parse_itemset_output(result):
    assert result.returncode == 0, result.stderr
    return {
        frozenset(itemset["items"]): itemset["count"]
        for itemset in map(json.loads, result.stdout.splitlines())
    }


@pytest.fixture(scope="module")
def basket_file(tmp_path_factory):
    return write_baskets(tmp_path_factory.mktemp("son") / "baskets.txt", BASKETS)


@contextmanager
def run_module(*arguments):
    # By default a worker retries the connection to a dead peer for 30 s.
    env = os.environ | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"}
    command = [sys.executable, "-m", *arguments]
    process = subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def run_worker(scheduler_address):
    flags = ["--host", "127.0.0.1", "--no-nanny", "--no-dashboard", "--nthreads", "1"]
    with run_module("distributed.cli.dask_worker", scheduler_address, *flags) as process:
        yield process


@pytest.fixture(scope="module")
def scheduler_address():
    port = str(find_free_port())
    flags = ["--host", "127.0.0.1", "--port", port, "--dashboard-address", "127.0.0.1:0"]
    scheduler_address = f"tcp://127.0.0.1:{port}"
    with (
        run_module("distributed.cli.dask_scheduler", "--no-dashboard", *flags),
        run_worker(scheduler_address),
    ):
        yield scheduler_address


@pytest.fixture
def client(scheduler_address):
    with Client(scheduler_address, timeout=60) as client:
        yield client


@contextmanager
def run_crashing_worker(client, task_prefix, task_count):
    """Add a worker that gets SIGKILL before it reports its `task_count`th matching task."""

    class CrashPlugin(WorkerPlugin):
        def __init__(self, pid):
            self.pid, self.remaining_count = pid, task_count

        def transition(self, key, start, finish, **_):
            if (
                os.getpid() == self.pid
                and start == "executing"
                and str(key).startswith(task_prefix)
            ):
                self.remaining_count -= 1
                if not self.remaining_count:
                    os.kill(self.pid, signal.SIGKILL)

    with run_worker(client.scheduler.address) as process:
        wait_until(lambda: len(client.nthreads()) == 2, 60)
        client.register_plugin(CrashPlugin(process.pid), name="crash")
        yield
        assert process.wait(5) == -signal.SIGKILL
        client.unregister_worker_plugin("crash")


@pytest.mark.parametrize("memory", ["1GB", "1MB"])
def test_mine_files_sorted_input_takes_two_passes(basket_file, memory):
    result = mine_paths([basket_file], min_count=40, memory=memory)
    assert get_itemset_counts(result) == EXPECTED
    assert result.baskets == len(BASKETS)
    assert result.work.passes == 2


def test_mine_files_basket_settings_match_in_memory_result(basket_file):
    settings = {"exclude": "i1", "absent": "i0", "ignore_baskets_over": 8, "max_length": 3}
    settings |= {"min_support": 0.004}
    result = mine_paths([basket_file], memory="1MB", **settings)
    expected = mine(BASKETS, **settings)
    assert get_itemset_counts(result) == get_itemset_counts(expected)
    assert sorted(rule.id for rule in result.rules()) == sorted(
        rule.id for rule in expected.rules()
    )


def test_mine_files_shuffled_order_lines_matches_oracle(tmp_path):
    lines = [f"o{order},{item}\n" for order, basket in enumerate(BASKETS) for item in basket]
    random.Random(0).shuffle(lines)
    (tmp_path / "lines.csv").write_text("order,item\n" + "".join(lines))
    columns = {"basket": "order", "item": "item"}
    result = mine_paths([str(tmp_path / "lines.csv")], columns, min_count=40, memory="1MB")
    assert get_itemset_counts(result) == EXPECTED


def test_mine_files_partition_overflow_falls_back_to_apriori(basket_file, monkeypatch):
    monkeypatch.setattr("streamer.engine.mining.partitioned_apriori._PAIRS_PER_PASS", 20_000)
    settings = {"min_count": 40, "memory": "1MB"}
    result = mine_paths([basket_file], max_itemsets=len(EXPECTED), **settings)
    assert get_itemset_counts(result) == EXPECTED
    assert result.work.passes > 2
    with pytest.raises(BudgetExceeded) as error:
        mine_paths([basket_file], max_itemsets=len(EXPECTED) - 1, **settings)
    assert 40 < error.value.min_count < 44


@pytest.mark.parametrize("baskets", [[], [["p"], ["q"]], [["p", "q"]] * 2])
def test_mine_files_minimal_input_matches_oracle(tmp_path, baskets):
    result = mine_paths([write_baskets(tmp_path / "few.txt", baskets)], min_count=2)
    assert get_itemset_counts(result) == oracle.mine_itemsets(baskets, 2)


def test_border_after_partitioned_mining_is_rejected(basket_file):
    with pytest.raises(StreamerError, match="does not keep"):
        mine_paths([basket_file], min_count=40).border()
    result = run_streamer("mine", basket_file, "--memory", "1MB", "--show", "border")
    assert result.returncode != 0
    assert "--show border" in result.stderr


def test_mine_command_local_and_cluster_match_oracle(basket_file, scheduler_address, tmp_path):
    flags = [basket_file, "--min-count=40", "--show=frequent", "--format=jsonl", "--memory=1MB"]
    for mode_flags in (["--algorithm", "son"], ["--cluster", scheduler_address]):
        result = run_streamer(
            "mine", *flags, *mode_flags, env=os.environ | {"TMPDIR": str(tmp_path)}
        )
        assert parse_itemset_output(result) == EXPECTED
        assert not list(tmp_path.glob("streamer-*"))


def test_cluster_unreachable_scheduler_or_unreadable_file_raises(
    basket_file, scheduler_address, tmp_path
):
    def mine_on_cluster(cluster, path):
        return mine_files_on_cluster(
            cluster, [path], FileSettings(), BatchSettings(), discard_report
        )

    short_timeout = dask.config.set({"distributed.comm.timeouts.connect": "200ms"})
    with short_timeout, pytest.raises(StreamerError, match="cannot reach a Dask scheduler"):
        mine_on_cluster(f"tcp://127.0.0.1:{find_free_port()}", basket_file)
    with pytest.raises(InvalidInput, match="workers can open"):
        mine_on_cluster(scheduler_address, "-")
    (tmp_path / "latin.txt").write_bytes(b"caf\xe9 tea\n")
    with pytest.raises(InvalidInput, match="--encoding"):
        mine_on_cluster(scheduler_address, str(tmp_path / "latin.txt"))


def test_mine_files_worker_crash_matches_oracle(basket_file, client):
    settings = BatchSettings(min_count=40, memory="500kB")
    with run_crashing_worker(client, "_run_task", task_count=2):
        result = mine_files_on_cluster(
            client.scheduler.address, [basket_file], FileSettings(), settings, discard_report
        )
    assert get_itemset_counts(result) == EXPECTED


def test_mine_bag_worker_crash_matches_oracle(client):
    bag = dask.bag.from_sequence(BASKETS, npartitions=6)
    with run_crashing_worker(client, "_run_task", task_count=2):
        result = mine(bag, min_count=40, memory="500kB")
    assert get_itemset_counts(result) == EXPECTED


def test_partition_chunk_reordered_input_gives_same_partition():
    frequent_items = [f"i{index}" for index in range(50)]

    def get_first_partition(partition):
        chunk = dask_bags._partition_chunk(
            dask_bags._read_chunk(partition, BatchSettings()), 0, frequent_items
        )
        baskets = dask_bags._assemble_slices(
            [get_partition_slice(chunk, 0, 2)], len(frequent_items)
        )
        return list(map(set, BasketTable(baskets.offsets, baskets.codes, frequent_items)))

    partition = generate_shop_baskets(500)
    assert get_first_partition([basket[::-1] for basket in partition[::-1]]) == get_first_partition(
        partition
    )
    assert 200 < len(get_first_partition(partition)) < 300


def test_mine_bag_over_max_itemsets_raises_budget_exceeded(client):
    bag = dask.bag.from_sequence([list(range(60))] * 10, npartitions=3)
    with pytest.raises(BudgetExceeded) as error:
        mine(bag, min_count=5, max_itemsets=10_000)
    assert error.value.min_count == 11


def test_mine_bag_without_cluster_preserves_item_labels():
    bag = dask.bag.from_sequence([[7, "p"], ["7", " p"], [], ["q", None], [7]], npartitions=5)
    result = mine(bag, min_support=0.4, absent=["q"], exclude=["x"], max_length=1)
    assert get_itemset_counts(result) == {
        frozenset([7]): 3,
        frozenset("p"): 2,
        frozenset(["not:q"]): 4,
    }
    assert mine(bag.filter(lambda _: False)).baskets == 0
    with pytest.raises(InvalidSetting, match="son or auto"):
        mine(bag, algorithm="pcy")
