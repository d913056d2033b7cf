"""Clients of a running service, over HTTP or Kafka. Imports no numba."""
