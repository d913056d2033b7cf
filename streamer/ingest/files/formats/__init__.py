"""File formats: delimited text, JSON, Excel, Parquet and event files."""
