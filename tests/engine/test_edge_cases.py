"""Small edge-case inputs with their expected results."""

import itertools
import math
import pickle
import time
from datetime import UTC, datetime
from fractions import Fraction
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from streamer import BudgetExceeded, InvalidEvent, InvalidInput, InvalidSetting, Miner, mine
from streamer.engine import incremental_engine
from streamer.engine.maintenance.planner import Planner
from streamer.engine.rules.generation import round_up_ratio
from streamer.engine.rules.measures import compute_all_measures, compute_measure
from tests.support.basket_generators import make_inserts


def parse_baskets(text):
    """Parse 'pq*2 r' as two baskets of p and q and one of r. Return a list unchanged."""
    if not isinstance(text, str):
        return text
    parts = (part.partition("*") for part in text.split())
    return [list(items) for items, _, repeat_count in parts for _ in range(int(repeat_count or 1))]


def make_miner(baskets, **settings):
    miner = Miner(**settings)
    miner.apply(insert=make_inserts(parse_baskets(baskets)))
    return miner


def format_counts(mapping):
    return " ".join(
        sorted(
            "".join(sorted(map(str, itemset))) + str(count) for itemset, count in mapping.items()
        )
    )


def get_confidences(rules):
    return {
        f"{''.join(rule.antecedent)}>{''.join(rule.consequent)}": rule.confidence for rule in rules
    }


@pytest.fixture(params=["mine", "Miner"])
def get_result(request):
    if request.param == "mine":
        return lambda baskets, **settings: mine(parse_baskets(baskets), **settings)
    return lambda baskets, **settings: make_miner(baskets, **settings).view()


@pytest.mark.parametrize(
    ("baskets", "settings", "expected"),
    [
        ("pq*7 r*93", {"min_support": 0.07}, "p7 pq7 q7 r93"),
        ([["p", "q", "q"], ["p"]], {}, "p2 pq1 q1"),
        ([["p", None], ["q", ""], [" p "]], {}, "p2 q1"),
        ([[7, "p"], ["7", "p"]], {}, "72 7p2 p2"),
        ([["e\u0301"], ["\u00e9"]], {}, "\u00e92"),
        ([["p", "q"], ["p", "q"], [], [], []], {"min_support": 0.5}, ""),
        ([[2**70], [str(2**70)]], {}, f"{2**70}2"),
        ([np.array([5, 6]), (np.int64(5),), {6}, range(5, 6)], {}, "53 561 62"),
    ],
)
def test_itemsets_of_edge_case_baskets_match_expected(get_result, baskets, settings, expected):
    assert format_counts(get_result(baskets, **settings).itemsets()) == expected


@pytest.mark.parametrize(
    ("baskets", "settings", "expected"),
    [
        ("pq*4 p r", {"min_confidence": 0.8}, {"p>q": 0.8, "q>p": 1}),
        ("pq*2 q", {"min_confidence": 1}, {"p>q": 1}),
        ("pq*2 p*2", {"consequents": ["q"]}, {"p>q": 0.5}),
        ("pq*2 p*4", {"min_confidence": 1 / 3}, {"p>q": 1 / 3, "q>p": 1}),
        ("pq*2 p*4", {"min_confidence": "0.3333333333333334"}, {"q>p": 1}),
    ],
)
def test_rules_at_confidence_boundary_match_expected(get_result, baskets, settings, expected):
    assert get_confidences(get_result(baskets, min_count=2, **settings).rules()) == expected


def test_round_up_ratio_of_long_fraction_fits_int32():
    for fraction in (
        Fraction(1, 3) + Fraction(1, 10**30),
        Fraction(1, 10**40),
        Fraction("0.7071067811865476"),
    ):
        numerator, denominator = round_up_ratio(*fraction.as_integer_ratio())
        assert 0 <= Fraction(numerator, denominator) - fraction < Fraction(1, 2**30)
        assert denominator < 2**31


def test_miner_sliding_window_example_matches_expected():
    miner = make_miner("ABC AF ABCE ABDF CF ABC ABCE CDE BDE", min_support=0.4, strategy="border")
    assert format_counts(miner.itemsets()) == "A6 AB5 ABC4 AC4 B6 BC4 C6 E4"
    assert format_counts(miner.border()) == "AE2 BE3 CE3 D3 F3"
    assert miner.border()[frozenset("AE")] == 2
    assert frozenset("AD") not in miner.border()
    miner.apply(insert={10: list("BD"), 11: list("DF"), 12: list("ABCD")})
    assert format_counts(miner.itemsets()) == "A7 AB6 ABC5 AC5 B8 BC5 C7 D6"
    assert format_counts(miner.border()) == "AD2 BD4 CD2 E4 F4"
    miner.apply(delete=[0, 1, 2])
    assert format_counts(miner.itemsets()) == "A4 AB4 B6 BD4 C5 D6"
    assert format_counts(miner.border()) == "AC3 AD2 BC3 CD2 E3 F3"


def test_rules_textbook_interest_example_matches_expected(get_result):
    baskets = "mcb mpj mb cj mpb mcbj cbj bc"
    result = get_result(baskets, min_count=3)
    assert format_counts(result.itemsets()) == "b6 bc4 bm4 c5 cj3 j4 m5"
    assert format_counts(result.border()) == "bj2 cm2 jm2 p2"
    assert get_confidences(result.rules())["m>b"] == 0.8
    [rule] = [rule for rule in get_result(baskets, min_count=2).rules() if str(rule) == "b, m → c"]
    assert (rule.confidence, rule.interest) == (0.5, -0.125)


def test_itemsets_closed_and_maximal_match_expected(get_result):
    result = get_result("ABC*2 AB*2 BC", min_count=3)
    assert format_counts(result.itemsets("closed")) == "AB4 B5 BC3"
    assert format_counts(result.itemsets("maximal")) == "AB4 BC3"
    result = get_result("pqr*2 pq p", min_count=2)
    assert format_counts(result.itemsets("closed")) == "p4 pq3 pqr2"
    assert format_counts(result.itemsets("maximal")) == "pqr2"
    assert get_confidences(result.rules())["p>q"] == 0.75


def test_prune_redundant_drops_longer_rule_of_equal_confidence(get_result):
    result = get_result("pqr*2 pr*2 pq p s*4", min_count=2)
    assert "pq>r" in get_confidences(result.rules())
    assert get_confidences(result.rules(prune_redundant=True)).keys() & {"pq>r", "p>r"} == {"p>r"}


def test_conviction_when_infinite_is_none_and_sorts_first(get_result):
    rules = get_result("pq*2 q r*3", min_count=2).rules().sorted("conviction")
    assert str(rules[0]) == "p → q"
    assert compute_all_measures(rules[0])["conviction"] is None


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((3, 4, 5, 10), [3 / 4, 3 / 2, 1 / 10, 2, 5 / 9, 1 / 2, 1 / 2, 27 / 40, 11 / 42]),
        ((4, 4, 5, 10), [1, 2, 1 / 5, math.inf, 5 / 6, 4 / 5, 1, 9 / 10, 1 / 42]),
        ((4, 4, 10, 10), [1, 1, 0, math.inf, 0, 2 / 5, 0, 7 / 10, 1]),
        ((5, 10, 5, 10), [1 / 2, 1, 0, 1, 0, 1 / 2, 0, 3 / 4, 1]),
    ],
)
def test_compute_measure_matches_expected(counts, expected):
    names = "confidence lift leverage conviction zhang jaccard certainty kulczynski p_value"
    actual = [compute_measure(name, *np.array(counts)[:, None])[0] for name in names.split()]
    assert actual == pytest.approx(expected)


def test_apply_ids_beyond_float_precision_stay_distinct():
    miner = Miner()
    miner.apply([{"id": 900719925474099301 + n, "items": ["p"]} for n in range(2)])
    assert miner.view().supporting(["p"]) == [900719925474099301, 900719925474099302]


def test_miner_with_emptied_window_returns_empty_results():
    miner = make_miner("p q r", min_count=2)
    update = miner.apply(delete=[0, 1, 2, 3])
    assert (update.baskets, update.skipped.unknown_ids, update.removed) == (0, 1, [])
    assert (miner.itemsets(), miner.border(), miner.rules()) == ({}, {}, [])
    assert (miner.count(["p"]), miner.recommend(["p"], fill=True)) == (0, [])


@pytest.mark.parametrize("support", [25, 0])
def test_min_support_out_of_range_suggests_min_count(support):
    with pytest.raises(InvalidSetting, match=r"fraction.*min_count"):
        Miner(min_support=support)


def test_mine_with_misspelled_setting_suggests_name():
    with pytest.raises(InvalidSetting, match="did you mean min_support"):
        mine([], min_suport=0.1)


@pytest.mark.parametrize("strategy", ["border", "auto"])
def test_apply_delete_promotes_untouched_itemsets(strategy):
    miner = make_miner("pq r r", min_support=0.5, strategy=strategy)
    miner.apply(delete=[2])
    assert format_counts(miner.itemsets()) == "p1 pq1 q1 r1"


def test_apply_itemset_infrequent_per_batch_becomes_frequent():
    miner = make_miner("pq r r", min_count=2, strategy="border")
    miner.apply(insert=dict(zip("xyz", parse_baskets("pq s s"), strict=True)))
    assert miner.itemsets()[frozenset("pq")] == 2


@pytest.mark.parametrize("is_one_batch", [True, False])
def test_apply_expires_after_each_event(is_one_batch):
    miner = make_miner("a b", window=2)
    events = [{"id": "c", "items": ["c"]}, {"op": "delete", "id": "c"}]
    for batch in [events] if is_one_batch else [events[:1], events[1:]]:
        miner.apply(batch)
    assert format_counts(miner.itemsets()) == "b1"


@pytest.mark.parametrize(
    ("event", "field"),
    [
        ({"id": "o-1", "status": "shipped"}, "items"),
        ({"id": "x", "items": "tea"}, "items"),
        ({"id": "x", "items": [1.0]}, "items"),
        ({"id": "x", "items": [True]}, "items"),
        ({"id": "x", "items": [["nested"]]}, "items"),
        ({"id": "x", "items": [b"bytes"]}, "items"),
        ({"id": "x", "items": ["\ud800"]}, "items"),
        ({"id": "x", "items": ["x" * 1025]}, "items"),
        ({"id": "x", "items": list(range(10_001))}, "items"),
        ({"id": "o-1", "op": "add", "items": list(range(2, 10_002))}, "items"),
        ({"id": "x", "items": ["not:tea"]}, "items"),
        ({"items": ["tea"]}, "id"),
        ({"id": "", "items": ["tea"]}, "id"),
        ({"id": 1.5, "items": ["tea"]}, "id"),
        ({"id": True, "items": ["tea"]}, "id"),
        ({"id": "é" * 513, "items": ["tea"]}, "id"),
        ({"id": "x", "op": "upsert", "items": []}, "op"),
        ({"id": "x", "items": [], "time": "yesterday"}, "time"),
        ({"id": "x", "items": [], "time": time.time() + 86400}, "time"),
        ({"id": "x", "items": [], "time": "0001-01-01T00:00+05:00"}, "time"),
        ({"id": "x", "items": [], "time": pd.NaT}, "time"),
        ({"id": "x", "items": iter(["jam"])}, "items"),
        ("tea", "event"),
    ],
)
def test_apply_invalid_event_reports_field_and_changes_nothing(event, field):
    miner = Miner(window="30d", absent=["tea"])
    miner.apply(insert={"o-1": [1, "tea"]})
    with pytest.raises(InvalidEvent) as raised:
        miner.apply([{"id": "valid", "items": ["jam"]}, event])
    assert (raised.value.position, raised.value.field) == (1, field)
    assert not miner.apply([]).window_changed
    assert list(miner.view().get_live_baskets().table) == [[1, "tea"]]


@pytest.mark.parametrize(
    "event_time",
    [
        "2027-01-04T09:30:00Z",
        "2027-01-04 09:30",
        "2027-01-04T10:30:00+01:00",
        datetime(2027, 1, 4, 9, 30),
        1799055000,
        1799055000_000,
        1799055000_000_000,
        "1799055000",
        np.int32(1799055000),
        np.datetime64("2027-01-04T09:30", "ns"),
    ],
)
def test_apply_parses_each_time_format(event_time):
    miner = Miner(window="1d")
    miner.apply([{"id": 1, "items": ["p"], "time": event_time}], now=1799055000)
    assert miner.view().get_time_range()[0] == datetime(2027, 1, 4, 9, 30, tzinfo=UTC)


def test_mine_and_count_reject_string_as_item_list():
    for invalid_baskets in (["tea", "jam"], "tea"):
        with pytest.raises(InvalidInput, match="not str"):
            mine(invalid_baskets)
    with pytest.raises(InvalidInput, match="not a string"):
        mine([["tea"]]).count("tea")


def test_mine_consumes_lazy_baskets_in_order():
    lines = [(1, "p"), (1, "q"), (2, "p")]
    groups = ((item for _, item in group) for _, group in itertools.groupby(lines, lambda x: x[0]))
    assert format_counts(mine(groups).itemsets()) == "p2 pq1 q1"
    assert format_counts(mine([iter("pq"), iter("p")]).itemsets()) == "p2 pq1 q1"


def test_apply_accepts_numpy_values():
    miner = Miner()
    miner.apply([{"id": np.int64(9), "items": np.array([1, 2])}])
    assert miner.view().supporting([1, 2]) == [9]


def test_apply_interleaved_adds_use_bounded_capacity():
    miner = Miner(min_count=100)
    miner.apply([{"op": "add", "id": b, "items": [i]} for i in range(1000) for b in range(20)])
    assert list(miner.view().get_live_baskets().table) == [list(range(1000))] * 20
    assert len(miner._engine._window.store.rows.codes) < 500_000


@pytest.mark.parametrize("method_name", ["_write_rows", "_finalize_batch"])
def test_apply_when_interrupted_changes_nothing(monkeypatch, method_name):
    miner = make_miner("pq*2 r", min_count=2, window=3, strategy="border")
    original = getattr(miner._engine._window, method_name)

    def run_then_interrupt(*arguments):
        original(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(miner._engine._window, method_name, run_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        miner.apply(insert={"x": ["r", "s"], "y": ["r", "s"]})
    assert format_counts(miner.itemsets()) == "p2 pq2 q2"
    assert len(miner.apply(insert={"x": ["r"]}).removed) == 2


def test_miner_and_result_survive_pickling():
    miner = make_miner("pq*2 r", min_count=2)
    miner.count(["p", "q"]), miner.related("p"), miner.recommend(["p"])  # These fill caches.
    copy, result = pickle.loads(pickle.dumps((miner, mine(parse_baskets("pq*2 r"), min_count=2))))
    copy.apply(insert={"x": ["p", "r"], "y": ["r", "p"]})
    assert format_counts(copy.itemsets()) == "p4 pq2 pr2 q2 r3"
    assert (result.rules(), result.count(["r"])) == (miner.rules(), 1)


def test_mine_matrix_uses_column_indexes_as_items():
    dense = np.array([[1, 0, 1], [1, 0, 1], [0, 1, 0]])
    stored_zero = sparse.csr_array(([1, 1, 1, 0, 1, 1], [0, 2, 0, 1, 2, 1], [0, 2, 5, 6]))
    for matrix in (dense, dense.astype(bool), sparse.csc_matrix(dense), stored_zero):
        assert dict(mine(matrix, min_count=2).itemsets()) == {
            frozenset({0}): 2,
            frozenset({2}): 2,
            frozenset({0, 2}): 2,
        }


@pytest.mark.parametrize(("item_count", "copy_count"), [(30, 1), (60, 10), (18, 10)])
def test_miner_is_limited_until_long_baskets_are_deleted(item_count, copy_count):
    long_baskets = [list(range(item_count))] * copy_count
    with pytest.raises(BudgetExceeded, match="ignore_baskets_over") as raised:
        mine(long_baskets).rules()
    assert raised.value.min_count == copy_count + 1
    miner = make_miner("pq*11 rs*10 tu", min_count=1)
    update = miner.apply(insert={f"long {n}": basket for n, basket in enumerate(long_baskets)})
    assert (update.limited, update.min_count) == (True, copy_count + 1)
    assert "ignore_baskets_over" in miner.view().advice()
    assert miner.apply(insert={"more": ["p"]}).limited
    update = miner.apply(delete=[f"long {n}" for n in range(copy_count)])
    assert (update.limited, update.min_count, len(miner.rules())) == (False, 1, 6)


def test_miner_near_budget_recovers_after_overflow():
    miner = make_miner([[n // 2] for n in range(190)], min_count=2, max_itemsets=100)
    assert miner.apply(insert={f"x{n}": range(100, 130) for n in range(10)}).limited
    assert not miner.apply(delete=[f"x{n}" for n in range(10)]).limited
    assert len(miner.itemsets()) == 95


def test_miner_at_budget_does_not_oscillate():
    miner = make_miner([[n // 2] for n in range(200)], min_count=2, max_itemsets=100)
    for _ in range(3):
        assert miner.apply(insert={f"x{n}": ["one more"] for n in range(20)}).limited
        assert miner.apply(delete=[f"x{n}" for n in range(20)]).limited
    assert not miner.apply(delete=range(40)).limited


def test_miner_with_colliding_pair_cells_equals_mine():
    rng = np.random.default_rng(0)
    baskets = np.concatenate([rng.permutation(30_000) for _ in range(2)]).reshape(-1, 20).tolist()
    miner = make_miner(baskets, min_count=2)
    miner.apply(insert={"again": baskets[0][:3]})
    assert miner.itemsets() == mine([*baskets, baskets[0][:3]], min_count=2).itemsets()


def test_miner_while_limited_makes_no_passes():
    miner = make_miner([list(range(14))] * 10, min_count=5, max_rules=200_000, strategy="border")
    updates = [miner.apply(insert={f"x{n}": ["p", "q"]}) for n in range(8)]
    assert [(update.limited, update.work.passes) for update in updates] == [(True, 0)] * 8


def test_advice_among_medium_baskets_reports_long_baskets():
    medium_baskets = [list(range(100 * n, 100 * n + 25)) for n in range(1, 900)]
    miner = make_miner(medium_baskets + [list(range(41))] * 90)
    assert "90 long baskets of over 40 items" in miner.view().advice()


def test_border_with_billion_pairs_is_not_materialized(monkeypatch):
    # With the real clock, a busy machine makes the border time out.
    monkeypatch.setattr(incremental_engine, "Planner", partial(Planner, clock=lambda: 0.0))
    miner = make_miner([[n // 2] for n in range(100_000)], min_count=2)
    assert len(miner.itemsets()) == 50_000
    assert len(miner.border()) == 50_000 * 49_999 // 2
    assert miner.border()[frozenset({3, 4})] == 0
    update = miner.apply(insert={"x": [3, 49_000], "y": [3, 49_000]})
    assert (update.strategy, len(update.added)) == ("border", 2)


def test_rule_id_depends_only_on_antecedent_and_consequent():
    [rule] = mine([["tea", "jam"], ["tea"]], min_confidence=1).rules()
    [other_rule] = mine([["x"], ["x"], ["tea"], ["jam", "tea"]], min_confidence=1).rules()
    assert rule.id == other_rule.id == "eb5bd5d511f6b0a15e7e852a98b0508d"
