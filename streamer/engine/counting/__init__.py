"""Data structures and kernels that count the support of itemsets."""
