"""Reads files and data frames as baskets or events."""
