"""Converts records, files and data frames to events and baskets."""
