"""The warm-up loads every kernel that the engine needs."""

import subprocess
import sys
from pathlib import Path

import streamer

PACKAGE_DIRECTORY = Path(streamer.__file__).parent


def test_miner_after_warm_up_loads_no_kernel():
    program = """
from itertools import islice
from numba.core import event
from streamer import Miner
from streamer.engine.warmup import warm_up_kernels
from tests.engine.test_long_runs import generate_drifting_baskets

miner = Miner(min_support=0.004, window=5000, max_itemsets=20_000)
stream = generate_drifting_baskets(0)
warm_up_kernels(miner.settings)
with event.install_recorder("numba:compiler_lock") as loads:
    for size in [1, 5000, 10, 3000, 3000, 3000, 100]:
        update = miner.apply(insert=dict(islice(stream, size)))
        update.inserted_baskets, update.deleted_serials, update.deleted_ids, update.published_log
        list(update.added)
    miner.apply(insert={n: range(40) for n in range(40)}, delete=["o14000"])
    view = miner.view()
    view.recommend([1], fill=True), view.preview(), view.itemsets("closed").get_page()
print(len(loads.buffer))
"""
    process = subprocess.run(
        [sys.executable, "-c", program],
        capture_output=True,
        text=True,
        cwd=PACKAGE_DIRECTORY.parent,
    )
    assert process.stdout == "0\n", process.stderr


def test_declared_signatures_equal_those_that_the_warm_up_uses():
    """Otherwise a first start would compile a kernel twice, once with a wrong annotation."""
    program = """
from streamer.engine.runtime.jit import list_declared_kernels
from streamer.engine.warmup import warm_up_kernels
from streamer.settings.mining_settings import IncrementalSettings

warm_up_kernels(IncrementalSettings())
used = [(kernel, signature) for kernel, signature in list_declared_kernels() if kernel.signatures]
print(len(used) > 40, [kernel for kernel, signature in used if signature not in kernel.signatures])
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert process.stdout == "True []\n", process.stderr
