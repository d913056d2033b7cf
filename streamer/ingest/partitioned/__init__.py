"""SON over hash partitions, for data that exceeds memory and for Dask."""
