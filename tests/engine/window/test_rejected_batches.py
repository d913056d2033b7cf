"""A rejected batch or setting changes no state and retains no memory."""

import pickle
import random

import pytest

from streamer import InvalidEvent, InvalidSetting, Miner
from tests.support import oracle


@pytest.mark.parametrize(
    "invalid_event",
    [
        {"id": "z", "items": ["x" * 2000]},
        {"id": "z" * 2000, "items": []},
        {"id": "z", "items": ["not:p"]},
        {"id": "z", "items": list(range(11))},
        {"id": "full", "op": "add", "items": ["one more"]},
        {"id": "z", "items": [], "time": "2999-01-01"},
    ],
)
def test_apply_rejected_batches_retain_no_memory(invalid_event):
    miner = Miner(window="1d", absent=["p"], max_basket_items=10, max_length=1)
    miner.apply(insert={"full": range(10)})
    size_before = len(pickle.dumps(miner))
    for batch in range(5):
        events = [{"id": f"{batch}-{n}", "items": [f"item {batch}-{n}"]} for n in range(5000)]
        with pytest.raises(InvalidEvent):
            miner.apply([*events, invalid_event])
    assert len(pickle.dumps(miner)) == size_before


@pytest.mark.parametrize("seed", range(10))
def test_apply_after_rejected_batches_equals_oracle(seed):
    rng = random.Random(seed)
    miner, expected = Miner(min_count=2, window=300), oracle.Window(300)
    for batch in range(20):
        names = range(100 * batch + 100)
        events = [
            {"id": rng.choice(names), "items": rng.sample(names, 2)}
            for _ in range(rng.choice([1, 30, 600]))
        ]
        if rng.random() < 0.5:
            with pytest.raises(InvalidEvent):
                miner.apply([*events, {"id": "z", "items": [1.5]}])
        else:
            miner.apply(events)
            expected.apply(events)
        window = miner.view().get_live_baskets()
        baskets = zip(map(str, window.ids), map(oracle.normalize_basket, window.table), strict=True)
        assert dict(baskets) == expected.baskets


def test_configure_absent_with_stored_reserved_name_changes_nothing():
    miner = Miner(min_count=1, strategy="border")
    miner.apply(insert={"a": ["not:x", "p"]})
    settings = miner.settings
    with pytest.raises(InvalidSetting, match="'not:x'"):
        miner.configure(absent=["x"])
    assert miner.settings == settings
    assert miner.apply(insert={"b": ["not:x", "p"]}).baskets == miner.count(["not:x"]) == 2
