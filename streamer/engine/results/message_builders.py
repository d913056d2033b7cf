"""Builds the published message from the engine's update. Imports no numba at run time."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from streamer.model.format_v1 import UpdateMessage

if TYPE_CHECKING:
    from streamer.engine.results.rule_list import Rules
    from streamer.engine.results.update import Update


def build_update_message(
    update: Update, generation: str, seq: int, convert_rules: Callable[[Rules], Any] = list
) -> UpdateMessage:
    return UpdateMessage(
        generation=generation,
        seq=seq,
        baskets=update.baskets,
        min_count=update.min_count,
        limited=update.limited,
        added=convert_rules(update.added),
        changed=convert_rules(update.changed),
        removed=list(update.removed),
        strategy=update.strategy,
        reason=update.reason,
        work=update.work,
    )
