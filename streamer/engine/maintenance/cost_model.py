"""Estimates the run time of each strategy from its recent measurements."""

from collections import deque

_REMINE_SAMPLE_COUNT, _BATCH_SAMPLE_COUNT = 3, 5
_REMINE_OVERHEAD_BASKETS = 2000  # The fixed cost of a re-mine.
_DEFAULT_COST_RATIO = 3  # Incremental cost over re-mine cost, per basket, until it is measured.


class _RecentSamples(deque[float]):
    median = 0.0

    def add_sample(self, value: float) -> None:
        self.append(value)
        self.median = sorted(self)[(len(self) - 1) // 2]


_NO_SAMPLES = _RecentSamples()


class CostModel:
    """Estimates are medians, in seconds, so that one slow run changes no decision."""

    def __init__(self) -> None:
        # Seconds per basket of the window, with and without rule generation.
        self._remine_samples = _RecentSamples(maxlen=_REMINE_SAMPLE_COUNT)
        self._mining_samples = _RecentSamples(maxlen=_REMINE_SAMPLE_COUNT)
        # Seconds per basket of the batch, by strategy and bit length of the batch size.
        self._batch_samples: dict[tuple[str, int], _RecentSamples] = {}

    def record_remine(self, basket_count: int, seconds: float) -> None:
        self._remine_samples.add_sample(seconds / (basket_count + _REMINE_OVERHEAD_BASKETS))

    def record_mining(self, basket_count: int, seconds: float) -> None:
        self._mining_samples.add_sample(seconds / (basket_count + _REMINE_OVERHEAD_BASKETS))

    def record_batch(self, strategy: str, batch_size: int, seconds: float) -> None:
        if (key := (strategy, batch_size.bit_length())) not in self._batch_samples:
            self._batch_samples[key] = _RecentSamples(maxlen=_BATCH_SAMPLE_COUNT)
        self._batch_samples[key].add_sample(seconds / (batch_size or 1))

    def clear_batch_costs(self) -> None:
        self._batch_samples.clear()

    def estimate_remine_seconds(self, basket_count: int) -> float:
        return self._remine_samples.median * (basket_count + _REMINE_OVERHEAD_BASKETS)

    def estimate_mining_seconds(self, basket_count: int) -> float:
        return self._mining_samples.median * (basket_count + _REMINE_OVERHEAD_BASKETS)

    def estimate_batch_seconds(self, strategy: str, batch_size: int, basket_count: int) -> float:
        samples = self._batch_samples.get((strategy, batch_size.bit_length()), _NO_SAMPLES)
        if len(samples) > 1:
            return samples.median * batch_size
        remine_seconds = self.estimate_remine_seconds(basket_count)
        default = remine_seconds * _DEFAULT_COST_RATIO * batch_size / max(basket_count, 1)
        if samples:
            return min(default, samples[0] * batch_size)
        # A larger batch costs no less than a smaller one in total, and no more per basket.
        for bit_length in reversed(range(batch_size.bit_length())):
            if len(samples := self._batch_samples.get((strategy, bit_length), _NO_SAMPLES)) > 1:
                upper_bound = min(default, samples.median * batch_size)
                return max(samples.median * (1 << bit_length) / 2, upper_bound)
        return default
