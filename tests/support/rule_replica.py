"""A subscriber's replica of the rules, with counts in the oracle's format."""

import json


def get_rule_counts(rules):
    """Convert decoded rule messages to the format of `oracle.mine_rules`."""
    return {
        (frozenset(rule["antecedent"]), frozenset(rule["consequent"])): (
            rule["count"],
            rule["antecedent_count"],
            rule["consequent_count"],
            rule["baskets"],
        )
        for rule in rules
    }


def apply_update(rules, update):
    """Apply `update` in place to `rules`, keyed by id. Fails on an inconsistent change."""
    for rule_id in update["removed"]:
        del rules[rule_id]
    assert not any(rule["id"] in rules for rule in update["added"])
    assert all(rule["id"] in rules for rule in update["changed"])
    rules |= {rule["id"]: rule for rule in update["added"] + update["changed"]}


class RuleReplica:
    """Applies snapshots and updates, and asserts that no update is skipped or repeated."""

    def __init__(self):
        self.generation, self.seq, self.rules = None, 0, {}

    def apply_message(self, body):
        message = json.loads(body)
        if "rules" in message:
            self.rules = {rule["id"]: rule for rule in message["rules"]}
        else:
            assert self.generation in (None, message["generation"])
            assert message["seq"] == self.seq + 1
            apply_update(self.rules, message)
        self.generation, self.seq = message["generation"], message["seq"]

    def get_counts(self):
        return get_rule_counts(self.rules.values())


def get_measures(rule_counts):
    """Return each rule's support, confidence and lift, which `tolerance = 0` keeps exact."""
    return {
        rule: (
            count / basket_count,
            count / antecedent_count,
            count * basket_count / (antecedent_count * consequent_count),
        )
        for rule, (count, antecedent_count, consequent_count, basket_count) in rule_counts.items()
    }
