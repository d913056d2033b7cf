"""The benchmarks behind `scripts/bench`. Each checks its results before it reports a time."""
