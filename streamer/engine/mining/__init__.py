"""Algorithms that mine frequent itemsets from scratch."""
