"""After every batch of random events, the miner equals the oracle, and so does a subscriber."""

import random
from datetime import timedelta
from fractions import Fraction

import pytest

from streamer import Miner, mine
from streamer.engine.maintenance import negative_border
from streamer.engine.window import basket_window, row_store
from tests.support import oracle
from tests.support.recommendation_oracle import find_related, get_counts, summarize_related

ITEMS = ["a", "b", "c", "d", "e", "f", 7, "7", " a ", None, ""]
BASKET_SETTINGS = ("exclude", "absent", "ignore_baskets_over")
OPTIONAL_SETTINGS = {
    "max_consequent": [1, 2],
    "min_lift": [1, 1.2],
    "min_interest": [0.1, 0.25],
    "max_p_value": [0.2, 0.5],
    "antecedents": [["a", "b", "c", 7], ["a", "not:b", "d"]],
    "consequents": [["a"], ["b", "c", "not:a"]],
    "prune_redundant": [True],
    "prune_insignificant": [True],
    "min_length": [3],
    "exclude": [["c"], ["a", 7]],
    "absent": [["a"], ["b", "a"]],
    "ignore_baskets_over": [3, 4],
    "max_length": [1, 2, 3],
}
RULE_SETTINGS = OPTIONAL_SETTINGS.keys() - BASKET_SETTINGS


def select_settings(options, names):
    return {name: value for name, value in options.items() if name in names}


def generate_events(rng, event_count, id_count=40, now=None):
    events = []
    for _ in range(event_count):
        op = rng.choices(["insert", "delete", "add", "remove"], [5, 2, 2, 2])[0]
        key = rng.randrange(id_count)
        event = {"op": op, "id": rng.choice([key, str(key)])}
        if op != "delete":
            weights = [6, 5, 4, 3, 2, 1, 1, 1, 1, 1, 1]
            event["items"] = rng.choices(ITEMS, weights, k=rng.randrange(7))
        if now is not None and rng.random() < 0.8:
            event["time"] = now + rng.randrange(-40, 10)
        events.append(event)
    return events


def stringify_itemsets(mapping):
    return {frozenset(map(str, items)): count for items, count in mapping.items()}


def get_rule_sides(rule):
    return frozenset(map(str, rule.antecedent)), frozenset(map(str, rule.consequent))


def exceeds_tolerance(new, old, tolerance):
    def compute_measures(count, antecedent_count, consequent_count, basket_count):
        return (
            Fraction(count, basket_count),
            Fraction(count, antecedent_count),
            Fraction(count * basket_count, antecedent_count * consequent_count),
        )

    if not tolerance:
        return new != old
    pairs = zip(compute_measures(*new), compute_measures(*old), strict=True)
    return any(
        abs(current - previous) > Fraction(str(tolerance)) * previous for current, previous in pairs
    )


class Subscriber:
    def __init__(self):
        self.rules = {}

    def apply_update(self, update, tolerance):
        for rule_id in update.removed:
            del self.rules[rule_id]
        for rule in update.changed:
            assert exceeds_tolerance(get_counts(rule), get_counts(self.rules[rule.id]), tolerance)
            self.rules[rule.id] = rule
        for rule in update.added:
            assert self.rules.setdefault(rule.id, rule) is rule


def assert_equals_oracle(miner, update, window, subscriber, options):
    baskets = oracle.get_counted_baskets(
        window.baskets, **select_settings(options, BASKET_SETTINGS)
    )
    configured = oracle.get_threshold(len(baskets), options["min_support"], options["min_count"])
    threshold, max_length = update.min_count, options.get("max_length")
    assert threshold > configured if update.limited else threshold == configured
    assert len(miner) == update.baskets == len(baskets)
    frequent = oracle.mine_itemsets(baskets, threshold, max_length)
    assert stringify_itemsets(miner.itemsets()) == frequent
    border = oracle.find_negative_border(baskets, threshold, max_length)
    assert stringify_itemsets(miner.border()) == border
    assert len(miner.border()) == len(border)
    selection = select_settings(options, RULE_SETTINGS)
    rules = oracle.mine_rules(baskets, threshold, options["min_confidence"], **selection)
    assert {get_rule_sides(rule): get_counts(rule) for rule in miner.rules()} == rules
    assert len(miner.rules()) == len(rules)
    subscriber.apply_update(update, options["tolerance"])
    assert subscriber.rules == {rule.id: rule for rule in miner.view().get_published_rules()}
    assert {get_rule_sides(rule) for rule in subscriber.rules.values()} == rules.keys()
    for rule in subscriber.rules.values():
        assert not exceeds_tolerance(
            rules[get_rule_sides(rule)], get_counts(rule), options["tolerance"]
        )
    related_settings = select_settings(options, ("min_count", "antecedents", "consequents"))
    for item in "a", "c", "7", "not:b":
        expected = find_related(baskets, item, **related_settings)
        assert summarize_related(miner.related(item)) == expected
    return baskets, frequent


def generate_settings(rng, optional_count=0):
    options = {
        "min_support": rng.choice([0, 0.07, 0.15, 0.3]),
        "min_count": rng.choice([1, 2, 3]),
        "min_confidence": rng.choice([0, 1 / 3, 0.5, 0.8, 1]),
        "tolerance": rng.choice([0, 0.05, 0.5]),
        "strategy": rng.choice(["auto", "border", "border", "remine"]),
    }
    for name in rng.sample(list(OPTIONAL_SETTINGS), optional_count):
        options[name] = rng.choice(OPTIONAL_SETTINGS[name])
    if "max_length" in options and "min_length" in options:
        options["min_length"] = options["max_length"]
    return options


def run_random_batches(rng, options, batch_count=15, has_times=False):
    miner, window, subscriber = Miner(**options), oracle.Window(options.get("window")), Subscriber()
    for batch in range(batch_count):
        now = 1_700_000_000 + 10 * batch
        events = generate_events(
            rng, rng.choice([0, 1, 1, 2, 5, 30]), now=now if has_times else None
        )
        update = miner.apply(events, now=now)
        window.apply(events, now)
        yield miner, update, *assert_equals_oracle(miner, update, window, subscriber, options)


@pytest.fixture(autouse=True)
def force_frequent_rebuilds(monkeypatch):
    monkeypatch.setattr(row_store, "MIN_GARBAGE", 2)
    monkeypatch.setattr(basket_window, "MIN_GARBAGE", 2)
    monkeypatch.setattr(negative_border, "_LOOKUPS_PER_CHECK", 2)


@pytest.mark.parametrize("seed", range(60))
def test_miner_with_random_batches_equals_oracle(seed):
    rng = random.Random(seed)
    options = generate_settings(rng) | {"window": rng.choice([None, 1, 8, 20])}
    for miner, _, baskets, frequent in run_random_batches(rng, options):
        assert stringify_itemsets(miner.itemsets("closed")) == oracle.filter_closed(frequent)
        assert stringify_itemsets(miner.itemsets("maximal")) == oracle.filter_maximal(frequent)
        query = rng.sample(["a", "b", "c", "d", "e", "f", "7", "never"], rng.randrange(4))
        assert miner.count(query) == sum(set(query) <= basket for basket in baskets)


@pytest.mark.parametrize("seed", range(30))
def test_miner_with_time_window_equals_oracle(seed):
    rng = random.Random(seed)
    options = generate_settings(rng) | {"window": timedelta(seconds=rng.choice([5, 30]))}
    assert len(list(run_random_batches(rng, options, has_times=seed % 5 > 0))) == 15


@pytest.mark.parametrize("seed", range(100))
def test_miner_with_selection_and_absent_items_equals_oracle(seed):
    rng = random.Random(seed)
    options = generate_settings(rng, optional_count=1 + seed % 4) | {"window": 25}
    assert len(list(run_random_batches(rng, options, batch_count=10))) == 10


@pytest.mark.parametrize("seed", range(12))
def test_miner_with_prune_insignificant_equals_oracle(seed):
    rng = random.Random(seed)
    filters = {"prune_insignificant": True, "max_p_value": rng.choice([0.11, 0.31, 0.61])}
    options = generate_settings(rng, seed % 2) | {"min_support": 0, "min_confidence": 0.3}
    rule_count = 0
    for miner, *_ in run_random_batches(rng, options | filters | {"window": 25}):
        unfiltered = miner.rules(prune_insignificant=False, prune_redundant=False)
        assert set(miner.rules()) <= set(unfiltered.where(**filters))
        rule_count += len(miner.rules())
    assert rule_count


@pytest.mark.parametrize("seed", range(30))
def test_miner_when_limited_equals_oracle_at_raised_threshold(seed):
    rng = random.Random(seed)
    budgets = {"max_itemsets": rng.choice([3, 12, 30]), "max_rules": rng.choice([5, 40])}
    for miner, *_ in run_random_batches(rng, generate_settings(rng) | budgets | {"window": 20}):
        assert len(miner.itemsets()) <= budgets["max_itemsets"]
        assert len(miner.rules()) <= budgets["max_rules"]


@pytest.mark.parametrize("seed", range(40))
def test_miner_with_small_max_border_equals_oracle(seed):
    rng = random.Random(seed)
    options = generate_settings(rng) | {
        "strategy": "border",
        "max_border": rng.choice([0, 7, 15, 30]),
    }
    assert len(list(run_random_batches(rng, options))) == 15


@pytest.mark.parametrize("seed", range(30))
def test_configure_and_restore_updates_equal_oracle(seed):
    rng = random.Random(seed)
    options = generate_settings(rng) | {"window": 30}
    miner, window, subscriber = Miner(**options), oracle.Window(30), Subscriber()
    published_log = b""
    for _ in range(8):
        events = generate_events(rng, 12)
        window.apply(events)
        updates = [miner.apply(events)]
        assert_equals_oracle(miner, updates[0], window, subscriber, options)
        window.change_window(rng.choice([30, 10]))
        options = generate_settings(rng, optional_count=2) | {"window": window.window}
        new_miner = Miner(**options)
        if rng.random() < 0.5:
            update = miner.configure(new_miner.settings)
        else:
            update = new_miner._engine.restore_state(
                [miner.view().get_live_baskets()],
                miner._engine.committed.checkpoint,
                published_log + updates[0].published_log,
            )
            miner = new_miner
        assert_equals_oracle(miner, update, window, subscriber, options)
        published_log += updates[0].published_log + update.published_log


@pytest.mark.parametrize("seed", range(40))
def test_mine_with_random_settings_equals_oracle(seed):
    rng = random.Random(seed)
    options = generate_settings(rng, optional_count=seed % 3)
    del options["tolerance"], options["strategy"]
    # Thousands of baskets over few items are merged, and so counted with weights.
    raw_baskets = [
        event.get("items", []) for event in generate_events(rng, rng.choice([0, 9, 60, 14_000]))
    ]
    result = mine(raw_baskets, **options)
    baskets = oracle.get_counted_baskets(raw_baskets, **select_settings(options, BASKET_SETTINGS))
    selection = select_settings(options, RULE_SETTINGS)
    if len(raw_baskets) > 100:
        selection.pop("max_p_value", None)
    assert stringify_itemsets(result.itemsets()) == oracle.mine_itemsets(
        baskets, result.min_count, options.get("max_length")
    )
    rules = result.rules(max_p_value=selection.get("max_p_value"))
    assert {get_rule_sides(rule): get_counts(rule) for rule in rules} == oracle.mine_rules(
        baskets, result.min_count, options["min_confidence"], **selection
    )
