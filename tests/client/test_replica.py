import random
from itertools import combinations

import pytest

from streamer.client.replica import Replica
from streamer.model.format_v1 import Rule, SnapshotMessage, UpdateMessage

MESSAGE_FIELDS = {"generation": "g", "seq": 1, "baskets": 9, "min_count": 1, "limited": False}
RULE_SIDES = [
    (antecedent, (consequent,))
    for size in (1, 2, 3)
    for antecedent in combinations("pqrst", size)
    for consequent in "pqrst"
    if consequent not in antecedent
]


@pytest.mark.parametrize("items", [(), ("p",), (" p", "q")])
def test_replica_after_random_messages_matches_source_rules(items):
    rng = random.Random(len(items))
    item_filter = {item.strip() for item in items}
    replica, old_rules = Replica(items), {}

    def filter_rules(rules):
        return {rule for rule in rules if item_filter <= {*rule.antecedent, *rule.consequent}}

    for _ in range(200):
        new_rules = {
            str(sides): Rule(str(sides), *sides, rng.randint(1, 2), 3, 3, 9, 0.1, 0.5, 1.5, 0.1)
            for sides in rng.sample(RULE_SIDES, rng.choice([0, 5, 40]))
        }
        added = [rule for rule_id, rule in new_rules.items() if rule_id not in old_rules]
        changed = [
            rule for rule_id, rule in new_rules.items() if old_rules.get(rule_id, rule) != rule
        ]
        removed = [rule_id for rule_id in old_rules if rule_id not in new_rules]
        if rng.random() < 0.2:
            delta = replica.apply_message(
                SnapshotMessage(**MESSAGE_FIELDS, rules=list(new_rules.values()))
            )
        else:
            delta = replica.apply_message(
                UpdateMessage(**MESSAGE_FIELDS, added=added, changed=changed, removed=removed)
            )
        assert set(delta.added) == filter_rules(added)
        assert set(delta.changed) == filter_rules(changed)
        assert set(delta.removed) == filter_rules(map(old_rules.get, removed))
        assert set(replica.rules.values()) == filter_rules(new_rules.values())
        cart = set(rng.sample("pqrstu", rng.randint(0, 5)))
        assert set(replica.find_rules_for_cart(cart)) == {
            rule for rule in filter_rules(new_rules.values()) if cart >= {*rule.antecedent}
        }
        old_rules = new_rules
