"""The items of the rules that updates remove, which an update identifies by id only."""

import sys
import threading

import msgspec
import numpy as np

from streamer.engine.rules.itemset_index import ITEMSET
from streamer.model.published_log import format_rule_ids
from streamer.service.committed_view import CommittedView
from streamer.service.http.message_index import Itemset, decode_rule_items
from streamer.service.update_buffer import EncodedUpdate, UpdateBuffer

_TRIM_INTERVAL_RULES = 4096  # A trim takes time linear in the buffer size, so it is amortized.


class _MembershipChanges(msgspec.Struct):
    added: list[msgspec.Raw]
    removed: list[str]


class RemovedRuleTracker:
    """Replays the update buffer over one table of every rule's itemset. Thread-safe."""

    def __init__(self, update_buffer: UpdateBuffer, generation: str) -> None:
        self._update_buffer = update_buffer
        self._generation = generation
        self._lock = threading.Lock()
        self._seq = -1
        self._itemset_by_id: dict[str, Itemset] = {}
        self._removed_by_seq: dict[int, list[Itemset]] = {}
        self._untrimmed_count = 0

    def advance_to(self, view: CommittedView) -> None:
        """Make the removals of the updates after `view` available."""
        with self._lock:
            if 0 <= self._seq < view.seq:
                updates = self._update_buffer.get_updates_since(self._generation, self._seq)
                for update in updates or ():
                    self._apply_update(update)
            if self._seq < view.seq:
                rules = view.result.get_published_rules()
                nodes, indices = np.unique(rules.rule_nodes[:, ITEMSET], return_inverse=True)
                itemsets = [
                    tuple(map(str, items)) for items in rules.itemset_index.get_items(nodes)
                ]
                rule_itemsets = map(itemsets.__getitem__, indices.tolist())
                self._itemset_by_id = dict(
                    zip(format_rule_ids(rules.keys), rule_itemsets, strict=True)
                )
                self._seq = view.seq

    def get_removed_itemsets(self, update: EncodedUpdate) -> list[Itemset] | None:
        """In the order of the update's `removed`. None if that is empty or was not tracked."""
        with self._lock:
            if update.seq == self._seq + 1:
                self._apply_update(update)
            return self._removed_by_seq.get(update.seq)

    def _apply_update(self, update: EncodedUpdate) -> None:
        if self._untrimmed_count >= _TRIM_INTERVAL_RULES:
            self._trim_history()
        changes = msgspec.json.decode(update.body, type=_MembershipChanges)
        if changes.removed:
            self._removed_by_seq[update.seq] = list(map(self._itemset_by_id.pop, changes.removed))
            self._untrimmed_count += len(changes.removed)
        interned: dict[Itemset, Itemset] = {}
        for rule in map(decode_rule_items, changes.added):
            itemset = tuple(sorted(map(sys.intern, rule.antecedent + rule.consequent)))
            self._itemset_by_id[rule.id] = interned.setdefault(itemset, itemset)
        self._seq = update.seq

    def _trim_history(self) -> None:
        """Drop the removals of updates that are no longer in the update buffer."""
        self._untrimmed_count = 0
        for seq in list(self._removed_by_seq):
            if self._update_buffer.get_updates_since(self._generation, seq - 1) is not None:
                break
            del self._removed_by_seq[seq]
