"""The formula of each rule measure, following mlxtend's definitions.

Of `n` baskets, `a` contain the antecedent, `c` the consequent and `z` both.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.errors import InvalidInput
from streamer.model.format_v1 import Rule


def _divide_or_fill(dividend: Any, divisor: Any, fill: float) -> Any:
    """Divide elementwise, with `fill` where `divisor` is 0."""
    return np.divide(dividend, divisor, out=np.full(np.shape(dividend), fill), where=divisor != 0)


def _compute_p_value(z: Any, a: Any, c: Any, n: Any) -> NDArray[np.float64]:
    from streamer.engine.rules.fisher import compute_p_values  # Deferred: it imports numba.

    return compute_p_values(z, a, c, n)


_FORMULAS: dict[str, Callable[[Any, Any, Any, Any], Any]] = {
    "support": lambda z, a, c, n: z / n,
    "confidence": lambda z, a, c, n: z / a,
    "lift": lambda z, a, c, n: z * n / (a * c),
    "interest": lambda z, a, c, n: (z * n - a * c) / (a * n),
    "leverage": lambda z, a, c, n: (z * n - a * c) / (n * n),
    "conviction": lambda z, a, c, n: _divide_or_fill(a * (n - c), n * (a - z), math.inf),
    "zhang": lambda z, a, c, n: _divide_or_fill(
        z * n - a * c, np.maximum(z * (n - a), a * (c - z)), 0.0
    ),
    "jaccard": lambda z, a, c, n: z / (a + c - z),
    "certainty": lambda z, a, c, n: _divide_or_fill(z * n - a * c, a * (n - c), 0.0),
    "kulczynski": lambda z, a, c, n: z * (a + c) / (2 * a * c),
    "p_value": _compute_p_value,
}
MEASURES = tuple(_FORMULAS)


def compute_measure(name: str, z: Any, a: Any, c: Any, n: Any) -> NDArray[np.float64]:
    """Return the measure `name` for int64 count arrays. Raises InvalidInput if it is unknown."""
    if name not in _FORMULAS:
        raise InvalidInput(f"unknown measure {name!r}; expected one of {', '.join(MEASURES)}")
    values: NDArray[np.float64] = _FORMULAS[name](z, a, c, n)
    return values


def compute_all_measures(rule: Rule) -> dict[str, float | None]:
    """Return every measure of `rule` by name, with None for an infinite value."""
    counts = np.array([[rule.count, rule.antecedent_count, rule.consequent_count, rule.baskets]]).T
    values = {name: float(compute_measure(name, *counts)[0]) for name in MEASURES}
    return {name: value if math.isfinite(value) else None for name, value in values.items()}
