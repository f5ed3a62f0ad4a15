"""Compiled B-splines. SciPy's take one knot vector per call, and a grid has one per cell."""

import numpy as np

from xdiff._jit import helper, kernel
from xdiff._types import Array


@helper
def spline_values(breaks: Array, degree: int, x: Array) -> tuple[Array, Array]:
    """The ``degree + 1`` B-splines that are not zero at each x, and the index of the first.

    The knots are ``breaks`` with each end repeated. Beyond them, the end polynomials continue.
    """
    values, first = np.empty((x.size, degree + 1)), np.empty(x.size, np.int64)
    last, span = breaks.size - 1, 0
    for i in range(x.size):
        while span > 0 and x[i] < breaks[span]:
            span -= 1
        while span < last - 1 and x[i] >= breaks[span + 1]:
            span += 1
        first[i], values[i, 0] = span, 1.0
        for j in range(1, degree + 1):
            carried = 0.0
            for k in range(j):
                left, right = breaks[max(span + 1 + k - j, 0)], breaks[min(span + 1 + k, last)]
                share = values[i, k] / (right - left)
                values[i, k] = carried + (right - x[i]) * share
                carried = (x[i] - left) * share
            values[i, j] = carried
    return values, first


@kernel
def fill_designs(breaks: Array, degree: int, x: Array, designs: Array) -> None:
    """Write the (series, point, function) design matrices into zeros."""
    for s in range(x.shape[0]):
        values, first = spline_values(breaks[s % breaks.shape[0]], degree, x[s])
        for i in range(x.shape[1]):
            for k in range(degree + 1):
                designs[s, i, first[i] + k] = values[i, k]
