"""Table layouts: order lines, one basket per row, and one-hot."""
