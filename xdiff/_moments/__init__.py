"""A survey, then one pass: sums per cell of the state axis, which add across blocks."""
