"""Raises the threshold to keep results within `max_itemsets` and `max_rules`."""
