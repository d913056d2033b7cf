"""Fisher's one-sided exact test: P(count >= z) if antecedent and consequent are independent."""

from math import exp, lgamma

import numpy as np

from streamer.engine.runtime.arrays import Float64Array, Int64Array
from streamer.engine.runtime.jit import inline_kernel, kernel


def compute_p_values(z: Int64Array, a: Int64Array, c: Int64Array, n: Int64Array) -> Float64Array:
    counts = np.array(np.broadcast_arrays(z, a, c, n), np.float64)
    p_values = np.empty(counts.shape[1])
    _fill_p_values(p_values, *counts)
    return p_values


@inline_kernel
def _log_binomial(n: float, k: float) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)


@inline_kernel
def _sum_upper_tail(z: float, a: float, c: float, n: float) -> float:
    """Sum the hypergeometric tail from `z`, which must exceed the mean so that terms decrease."""
    if z > min(a, c):
        return 0.0
    first_term = exp(_log_binomial(c, z) + _log_binomial(n - c, a - z) - _log_binomial(n, a))
    total = term = 1.0
    while term > 1e-17 * total:
        term *= (a - z) * (c - z) / ((z + 1) * (n - a - c + z + 1))
        total, z = total + term, z + 1
    return first_term * total


@kernel
def compute_p_value(z: float, a: float, c: float, n: float) -> float:
    if z * n > a * c:
        return _sum_upper_tail(z, a, c, n)
    # Fewer than z baskets with the consequent means more than a - z without it.
    return 1 - _sum_upper_tail(a - z + 1, a, n - c, n)


@kernel
def _fill_p_values(
    p_values: Float64Array, z: Float64Array, a: Float64Array, c: Float64Array, n: Float64Array
) -> None:
    for i in range(len(p_values)):
        p_values[i] = compute_p_value(z[i], a[i], c[i], n[i])
