"""Measures the accuracy of recommendations on later baskets than those they are learned from."""
