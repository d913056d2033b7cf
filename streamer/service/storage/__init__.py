"""The state directory: an SQLite database and its high-water mark."""
