"""Batch mining with `mine`: itemsets, rules, and each algorithm."""

from functools import partial

import fim

from scripts.benchmarks import data, peers
from scripts.benchmarks.report import (
    format_ratio,
    format_seconds,
    print_row,
    print_table_header,
    require_equal_results,
    time_best_of,
)
from scripts.benchmarks.summary import record_speedups
from streamer import mine
from streamer.settings.mining_settings import EXACT_ALGORITHMS

MINING_CASES = [
    ("retail", 0.001),
    ("retail", 0.0002),
    ("T10I4D100K", 0.001),
    ("groceries", 0.001),
    ("mushroom", 0.1),
    ("chess", 0.6),
    ("tiny shop", 0.01),
    ("kiosk, 2 items", 0.0005),
    ("grocer, 20 items", 0.0005),
    ("store, 70,000 items", 0.0005),
    ("deli, 1,200 items", 0.0005),
    ("large shop", 0.001),
    ("survey, 43 items", 0.87),
]


def report_mining():
    timing_columns = ("Its time", "Ours", "Ratio")
    print_table_header(
        "Mining from scratch",
        "Data",
        "Support",
        "Itemsets",
        "From lists: peer",
        *timing_columns,
        "From CSR: peer",
        *timing_columns,
    )
    ratios = []
    for name, matrix, support in data.load_available(MINING_CASES):
        cells, case_ratios = [], []
        mine(matrix, min_support=support)
        for input_form, baskets in (("lists", data.to_lists(matrix)), ("CSR", matrix)):
            own_seconds, result = time_best_of(partial(mine, baskets, min_support=support))
            peer, peer_seconds = peers.time_fastest_peer(matrix, result, [input_form])
            cells += [
                peer,
                format_seconds(peer_seconds),
                format_seconds(own_seconds),
                format_ratio(peer_seconds / own_seconds),
            ]
            case_ratios.append(peer_seconds / own_seconds)
        ratios.append(case_ratios)
        print_row(name, f"{100 * support:g}%", len(result.itemsets()), *cells)
    for input_form, column in zip(("lists", "CSR"), zip(*ratios, strict=True), strict=True):
        record_speedups(f"`mine` from {input_form}", "the faster peer", column)


def report_rules():
    print_table_header(
        "From lists to all rules with one consequent, at confidence 0.5",
        *("Data", "Support", "Rules", "PyFIM", "Ours", "Ratio", "Ours, as Python objects", "Ratio"),
    )
    cases = [
        ("retail", 0.001),
        ("T10I4D100K", 0.001),
        ("groceries", 0.001),
        ("mushroom", 0.2),
        ("chess", 0.7),
        ("shop", 0.0005),
    ]
    for name, matrix, support in data.load_available(cases):
        baskets = data.to_lists(matrix)

        def mine_rules(baskets=baskets, support=support):
            return mine(baskets, min_support=support, max_consequent=1).rules()

        threshold = mine(baskets, min_support=support).min_count
        peer_seconds, peer_result = time_best_of(
            partial(fim.arules, baskets, supp=-threshold, conf=50, zmin=2, report="ab", mode="o")
        )
        array_seconds, _ = time_best_of(mine_rules)
        object_seconds, own_result = time_best_of(lambda run=mine_rules: list(run()))
        expected = {
            (consequent, frozenset(antecedent), count, antecedent_count)
            for consequent, antecedent, count, antecedent_count in peer_result
        }
        actual = {
            (*rule.consequent, frozenset(rule.antecedent), rule.count, rule.antecedent_count)
            for rule in own_result
        }
        require_equal_results(actual == expected, f"the rules of {name}")
        cells = (
            format_seconds(array_seconds),
            format_ratio(peer_seconds / array_seconds),
            format_seconds(object_seconds),
            format_ratio(peer_seconds / object_seconds),
        )
        print_row(
            name, f"{100 * support:g}%", len(own_result), format_seconds(peer_seconds), *cells
        )


def report_algorithms():
    print_table_header(
        "The named miners against PyFIM's Apriori, from lists",
        "Data",
        "PyFIM",
        *EXACT_ALGORITHMS,
        "sample",
    )
    cases = [("retail", 0.001), ("T10I4D100K", 0.001), ("chess", 0.7)]
    for name, matrix, support in data.load_available(cases):
        baskets = data.to_lists(matrix)
        threshold = mine(baskets, min_support=support).min_count
        peer_seconds, peer_result = time_best_of(partial(fim.apriori, baskets, supp=-threshold))
        cells = []
        for algorithm in (*EXACT_ALGORITHMS, "sample"):
            own_seconds, result = time_best_of(
                partial(mine, baskets, min_support=support, algorithm=algorithm)
            )
            if result.complete:
                peers.require_same_itemsets(result, peer_result, algorithm)
            cells.append(format_seconds(own_seconds))
        print_row(f"{name}, {100 * support:g}%", format_seconds(peer_seconds), *cells)
