"""A loaded `Miner` continues exactly as the one that was saved."""

import random

import pytest

from streamer import InvalidInput, Miner

START_TIME = 1_770_000_000


def generate_batches(seed):
    rng = random.Random(seed)
    for step in range(12):
        now = START_TIME + 10 * step
        events = [
            {
                "op": rng.choice(["insert", "insert", "add", "remove", "delete"]),
                "id": rng.choice([int, "o{}".format])(rng.randrange(15)),
                "items": rng.sample(["p", "q", "r", 7, 8], rng.randint(1, 4)),
                "time": now - rng.randrange(20),
            }
            for _ in range(10)
        ]
        yield [*events, {"op": "upsert_item", "item": "p", "label": f"P{step}"}], now


def describe_update(update):
    return set(update.added), set(update.changed), set(update.removed), update.baskets


@pytest.mark.parametrize(
    "settings",
    [
        {"min_count": 2, "window": 12, "absent": ["q"], "exclude": [8]},
        {"min_support": 2 / 7, "window": "45s", "tolerance": 0.5},
        {"min_count": 2, "window": "45s", "clock": "wall", "timezone": "Asia/Tokyo"},
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_miner_reloaded_before_each_batch_gives_same_updates(tmp_path, settings, seed):
    expected, actual = Miner(**settings), Miner(**settings)
    for events, now in generate_batches(seed):
        actual.save(tmp_path / "miner")
        actual = Miner.load(tmp_path / "miner")
        assert (actual.settings, dict(actual.catalog)) == (
            expected.settings,
            dict(expected.catalog),
        )
        assert set(actual.rules()) == set(expected.rules())
        assert set(actual.view().supporting([7])) == set(expected.view().supporting([7]))
        assert describe_update(actual.apply(events, now=now)) == describe_update(
            expected.apply(events, now=now)
        )
    assert [path.name for path in tmp_path.iterdir()] == ["miner"]


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (lambda data: data[:-1], "fails its checksum"),
        (lambda data: data.replace(b"figs", b"fogs"), "fails its checksum"),
        (lambda data: data.replace(b"\n\x01", b"\n\x02", 1), "needs a later release"),
        (lambda data: b"", "was not written by Miner.save"),
    ],
)
def test_load_of_invalid_file_reports_cause(tmp_path, corrupt, expected_message):
    miner, path = Miner(), tmp_path / "miner"
    miner.apply(insert={1: ["figs"]})
    miner.save(path)
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(InvalidInput, match=expected_message):
        Miner.load(path)
