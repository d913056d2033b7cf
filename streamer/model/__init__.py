"""Plain data types that every layer shares. Imports no numba and performs no I/O."""
