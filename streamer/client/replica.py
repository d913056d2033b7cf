"""A subscriber's replica of the rules, indexed by antecedent."""

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass

import msgspec

from streamer.model.events import Item
from streamer.model.format_v1 import Rule, SnapshotMessage, UpdateMessage
from streamer.model.text import ABSENT_PREFIX, normalize_item


@dataclass(frozen=True)
class ReplicaDelta:
    """The effect of one message. For a snapshot, its difference from the replica."""

    message: SnapshotMessage | UpdateMessage
    added: list[Rule]
    changed: list[Rule]
    removed: list[Rule]


class _TrieNode:
    """`rules` are those whose antecedent is the path from the root to this node."""

    __slots__ = ("children", "rules")

    def __init__(self) -> None:
        self.children: dict[Item, _TrieNode] = {}
        self.rules: dict[str, Rule] = {}


class Replica:
    """Stores the rules that contain all of `items`, on either side."""

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self.rules: dict[str, Rule] = {}
        self.absent_items: set[str] = set()
        """The items of the service's `absent` setting that have occurred in a rule so far."""
        self._item_filter = set(map(normalize_item, items))
        self._root = _TrieNode()

    def apply_message(self, message: SnapshotMessage | UpdateMessage) -> ReplicaDelta:
        rule_by_id = self.rules
        if isinstance(message, SnapshotMessage):
            rules = self._filter_rules(message.rules)
            message = msgspec.structs.replace(message, rules=rules)
            added = [rule for rule in rules if rule.id not in rule_by_id]
            changed = [rule for rule in rules if rule_by_id.get(rule.id, rule) != rule]
            removed_ids = list(rule_by_id.keys() - {rule.id for rule in rules})
        else:
            added, changed = self._filter_rules(message.added), self._filter_rules(message.changed)
            removed_ids = [rule_id for rule_id in message.removed if rule_id in rule_by_id]
            message = msgspec.structs.replace(
                message, added=added, changed=changed, removed=removed_ids
            )
        removed = list(map(self._remove_rule, removed_ids))
        for rule in added + changed:
            node = self._root
            for item in rule.antecedent:
                node = node.children.get(item) or node.children.setdefault(item, _TrieNode())
            node.rules[rule.id] = rule_by_id[rule.id] = rule
        names = map(str, {item for rule in added for item in rule.antecedent + rule.consequent})
        self.absent_items.update(
            name.removeprefix(ABSENT_PREFIX) for name in names if name.startswith(ABSENT_PREFIX)
        )
        return ReplicaDelta(message, added, changed, removed)

    def find_rules_for_cart(self, cart: Set[Item]) -> Iterator[Rule]:
        """Yield the rules whose antecedent is a subset of `cart`, without visiting any other."""
        nodes = [self._root]
        for node in nodes:
            yield from node.rules.values()
            nodes += map(node.children.__getitem__, node.children.keys() & cart)

    def _filter_rules(self, rules: list[Rule]) -> list[Rule]:
        if not self._item_filter:
            return rules
        return [rule for rule in rules if self._item_filter <= {*rule.antecedent, *rule.consequent}]

    def _remove_rule(self, rule_id: str) -> Rule:
        rule = self.rules.pop(rule_id)
        path = [self._root]
        for item in rule.antecedent:
            path.append(path[-1].children[item])
        del path[-1].rules[rule_id]
        for item in reversed(rule.antecedent):
            node = path.pop()
            if not (node.rules or node.children):
                del path[-1].children[item]
        return rule
