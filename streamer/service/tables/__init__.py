"""The tables that are published by item, beside the rules: the catalog and related items."""
