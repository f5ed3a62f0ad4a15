"""Sums to coefficients, on bases. Plain NumPy and numba, with no xarray."""
