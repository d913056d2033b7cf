"""Exact incremental mining of association rules over a changing set of baskets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamer.errors import (
    BudgetExceeded,
    InvalidEvent,
    InvalidInput,
    InvalidSetting,
    StreamerError,
)

if TYPE_CHECKING:
    from streamer.batch_mining import mine
    from streamer.client.subscription import subscribe
    from streamer.engine.results.comparison import compare
    from streamer.engine.results.result import Result
    from streamer.engine.results.update import Update
    from streamer.evaluation.accuracy import evaluate
    from streamer.miner import Miner
    from streamer.model.format_v1 import Rule

__all__ = [
    "BudgetExceeded",
    "InvalidEvent",
    "InvalidInput",
    "InvalidSetting",
    "Miner",
    "Result",
    "Rule",
    "StreamerError",
    "Update",
    "compare",
    "evaluate",
    "mine",
    "subscribe",
]

# Imported lazily, so that subscribers and client commands do not import numba.
_MODULE_BY_NAME = {
    "Miner": "streamer.miner",
    "Result": "streamer.engine.results.result",
    "Rule": "streamer.model.format_v1",
    "Update": "streamer.engine.results.update",
    "compare": "streamer.engine.results.comparison",
    "evaluate": "streamer.evaluation.accuracy",
    "mine": "streamer.batch_mining",
    "subscribe": "streamer.client.subscription",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'streamer' has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)
