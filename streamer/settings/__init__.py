"""Declaration, parsing and loading of settings. Imports no numba."""
