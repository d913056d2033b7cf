"""Decodes Debezium change events for a table of order lines, and optionally one of orders."""
