"""Queries and filters on a `Miner`'s view."""

import random
from statistics import median

from scripts.benchmarks import data
from scripts.benchmarks.report import format_seconds, print_row, print_table_header, time_call
from streamer import Miner
from streamer.engine.warmup import warm_up_kernels


def _get_first_page(rules, by="lift"):
    return list(rules.sorted(by, limit=100))


def _explain_rule(view, rule):
    return view.rules().find(rule.id), view.supporting(rule.antecedent, 10, rule.consequent)


QUERIES = {
    "count, 2 or 3 items": lambda view, cart, _: view.count(cart[:3]),
    "recommend, rules only": lambda view, cart, _: view.recommend(cart, fill=False),
    "explain a rule": lambda view, _, rule: _explain_rule(view, rule),
    "top 100 by lift": lambda view, *_: _get_first_page(view.rules()),
    "top 100 by p_value": lambda view, *_: _get_first_page(view.rules(), "p_value"),
    "item": lambda view, cart, _: _get_first_page(view.rules().containing(cart[:1])),
    "search": lambda view, *_: _get_first_page(view.rules().matching("12")),
    "min_lift": lambda view, *_: _get_first_page(view.rules().where(min_lift=3)),
    "min_interest": lambda view, *_: _get_first_page(view.rules().where(min_interest=0.6)),
    "max_p_value": lambda view, *_: _get_first_page(view.rules().where(max_p_value=1e-9)),
    "antecedents": lambda view, cart, _: _get_first_page(view.rules().where(antecedents=cart)),
    "consequents": lambda view, cart, _: _get_first_page(view.rules().where(consequents=cart)),
    "prune_redundant": lambda view, *_: _get_first_page(view.rules().where(prune_redundant=True)),
    "top 100 closed itemsets": lambda view, *_: view.itemsets("closed").get_page(limit=100),
    "preview": lambda view, *_: view.preview(),
}


def report_queries():
    baskets = data.make_inserts(data.generate_shop(100_000, items=5_000), 0, 100_000)
    views = []
    for min_rule_count, support, confidence in (
        (1_000, 0.003, 0.5),
        (100_000, 0.0002, 0.5),
        (1_000_000, 0.00005, 0.5),
    ):
        miner = Miner(
            min_support=support, min_confidence=confidence, max_rules=10**7, strategy="remine"
        )
        warm_up_kernels(miner.settings)
        miner.apply(insert=baskets)
        while len(miner.rules()) < min_rule_count:
            miner.configure(min_support=None, min_count=miner.view().min_count * 9 // 10)
        views.append(miner.view())
    print_table_header(
        "Queries on 100,000 baskets: the median, and the first on a new view",
        *("Query", *(f"{len(view.rules()):,} rules" for view in views)),
    )
    carts = random.Random(0).sample([cart for cart in baskets.values() if len(cart) > 1], 1000)
    for name, query in QUERIES.items():
        print_row(name, *(_time_query(query, view, carts) for view in views))


def _time_query(query, view, carts):
    rule, durations = view.rules()[0], []
    for cart in carts:
        durations.append(time_call(lambda cart=cart: query(view, cart, rule))[0])
        if sum(durations) > 1:
            break
    return f"{format_seconds(median(durations))} ({format_seconds(durations[0])})"
