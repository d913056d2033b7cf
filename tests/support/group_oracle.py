"""A reference window whose baskets have a group, in the field `store`, and an owner."""

from tests.support import oracle
from tests.support.catalog_oracle import WindowWithCatalog

GROUPS = ["group-north", "group-south", 330]
OWNERS = ["owner-ann", "owner-bob", "owner-cyd", 900]
TAG_SETTINGS = {"group_by": "store", "owner_field": "customer"}


class WindowWithGroups(WindowWithCatalog):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.tags = {"store": {}, "customer": {}}
        self.move_count = self.owned_deletion_count = 0

    def get_groups(self):
        """Return the baskets by id, by group."""
        groups = {}
        for key, items in self.baskets.items():
            if group := self.tags["store"][key]:
                groups.setdefault(group, {})[key] = items
        return groups

    def _apply_event(self, event, arrival):
        op = event.get("op", "insert")
        if op == "delete_owner":
            owners = self.tags["customer"]
            for key in [key for key in self.baskets if owners[key] == str(event["owner"])]:
                del self.baskets[key]
                self.owned_deletion_count += 1
            return False
        is_created = super()._apply_event(event, arrival)
        for field, values in self.tags.items():
            key, value = str(event["id"]), event.get(field)
            value = None if value is None else oracle.normalize_item(value)
            if is_created:
                values[key] = value
            elif op == "insert" and value:
                self.move_count += field == "store" and values[key] != value
                values[key] = value
        return is_created


def add_random_tags(random, event):
    """Return `event` with a group and an owner, each usually; or sometimes a delete_owner."""
    if random.random() < 0.04:
        return {"op": "delete_owner", "owner": random.choice(OWNERS)}
    tags = {"store": random.choice(GROUPS), "customer": random.choice(OWNERS)}
    return event | {field: value for field, value in tags.items() if random.random() < 0.8}


def get_rule_counts(rules):
    """Convert `Rule`s to the form that `oracle.mine_rules` returns."""
    return {
        (frozenset(map(str, rule.antecedent)), frozenset(map(str, rule.consequent))): (
            rule.count,
            rule.antecedent_count,
            rule.consequent_count,
            rule.baskets,
        )
        for rule in rules
    }
