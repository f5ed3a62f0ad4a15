"""Compiled B-splines. SciPy's take one knot vector per call, and a grid has one per cell."""

from xdiff._jit import loop
from xdiff._types import Array


@loop
def fill_designs(breaks: Array, degree: int, x: Array, designs: Array) -> None:
    """Write the (series, point, function) design matrices into zeros, by de Boor's recursion.

    The knots are ``breaks`` with each end repeated. Beyond them, the end polynomials continue.
    """
    last = breaks.shape[1] - 1
    for s in range(x.shape[0]):
        own, span = s % breaks.shape[0], 0
        for i in range(x.shape[1]):
            while span > 0 and x[s, i] < breaks[own, span]:
                span -= 1
            while span < last - 1 and x[s, i] >= breaks[own, span + 1]:
                span += 1
            designs[s, i, span] = 1.0
            for j in range(1, degree + 1):
                carried = 0.0
                for k in range(span, span + j):
                    left = breaks[own, k + 1 - j if k >= j else 0]
                    right = breaks[own, k + 1 if k < last else last]
                    share = designs[s, i, k] / (right - left)
                    designs[s, i, k] = carried + (right - x[s, i]) * share
                    carried = (x[s, i] - left) * share
                designs[s, i, span + j] = carried
