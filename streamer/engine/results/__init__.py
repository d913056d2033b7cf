"""Immutable results for callers: itemsets, rules and recommendations."""
