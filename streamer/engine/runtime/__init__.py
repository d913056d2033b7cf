"""Kernel compilation, array helpers, the thread pool and locking."""
