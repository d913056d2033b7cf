"""Reading a `Miner` from one thread while another writes."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamer import Miner, StreamerError

BATCH_SIZE = 500


def make_baskets(batch_index):
    return {f"{batch_index}-{n}": ["p", "q", f"r{n % 7}"] for n in range(BATCH_SIZE)}


def test_reads_during_apply_return_last_committed_state(monkeypatch):
    miner = Miner(min_count=2)
    miner.apply(insert=make_baskets(0))
    committed_view = miner.view()
    has_edited, may_continue = threading.Event(), threading.Event()
    mine_at_threshold = miner._engine._mine_at_threshold

    def pause_then_mine(*arguments):
        has_edited.set()
        assert may_continue.wait(60)
        return mine_at_threshold(*arguments)

    monkeypatch.setattr(miner._engine, "_mine_at_threshold", pause_then_mine)
    with ThreadPoolExecutor() as pool:
        update = pool.submit(miner.apply, insert=make_baskets(1))
        assert has_edited.wait(60)
        observed = len(miner), miner.view(), miner.count(["p", "r0"])
        may_continue.set()
    assert observed == (BATCH_SIZE, committed_view, 72)
    assert update.result().baskets == len(miner) == miner.count(["p"]) == 2 * BATCH_SIZE


def test_concurrent_readers_and_writers_lose_no_batch():
    miner, is_done = Miner(min_count=2), threading.Event()

    def read_until_done():
        while not is_done.wait(0.0005):
            view = miner.view()
            assert view.baskets % BATCH_SIZE == len(miner) % BATCH_SIZE == 0
            assert view.count(["p", "q"]) == view.baskets

    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(read_until_done) for _ in range(2)]
        try:
            list(pool.map(lambda index: miner.apply(insert=make_baskets(index)), range(100)))
        finally:
            is_done.set()
    for reader in readers:
        reader.result()
    assert len(miner) == miner.count(["p", "q"]) == 100 * BATCH_SIZE


def test_nested_call_raises_and_changes_nothing(monkeypatch):
    miner = Miner()
    with monkeypatch.context() as patch:
        patch.setattr(miner._engine, "_mine_at_threshold", lambda *_: miner.apply(delete=["a"]))
        with pytest.raises(StreamerError, match="within one of its own calls"):
            miner.apply(insert={"a": ["p"]})
    assert miner.apply(insert={"b": ["p"]}).baskets == 1
