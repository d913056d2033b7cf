"""Typed wrappers of kafka-python's clients. Independent of the service."""
