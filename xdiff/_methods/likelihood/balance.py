"""A third source of information at very coarse steps: on long paths, no probability flows.

Two moments of an increment say little about a drift that has done its work within the step. But
for any function h, the sum of h b + h' σ² / 2 over a long path is zero up to noise, and that ties
b / σ² to where the states lie. The h are the drift's splines.
"""

import numpy as np

from xdiff._jit import helper
from xdiff._methods.algebra import cholesky, product, transposed, whitened
from xdiff._methods.likelihood import data as D
from xdiff._methods.likelihood import model as M
from xdiff._splines import spline_values
from xdiff._types import Array


@helper
def add_balance(
    model: M.Model,
    breaks: Array,
    theta: Array,
    link: int,
    weight: float,
    root: Array,
    system: Array,
) -> float:
    """Add these conditions to the system; return what they add to its constant.

    ``root`` is the square root of their covariance, as the log link last left it.
    """
    data, split, size = model.data, model.split, model.nodes.size
    cells, count, width = data.shape[1], theta.size - split, theta.size
    eta, beta = (
        M.evaluate(model.eta, theta, size + cells),
        M.evaluate(model.beta, theta[split:], size + cells),
    )
    shifted, small = np.empty(cells), 1e-7 * (breaks[-1] - breaks[0])
    for c in range(cells):
        shifted[c] = data[D.X, c] + small
    ahead, ahead_first = spline_values(breaks, 3, shifted)

    # Per condition: its derivatives by θ, then minus its value.
    rows, noise, slope = np.zeros((count, width + 1)), np.zeros((count, count)), np.empty(4)
    for c in range(cells):
        at, n = size + c, data[D.COUNT, c]
        h, first = model.beta[0][at], model.beta[1][at]
        value, tangent = M.linked(eta[at], link, model.knee)
        s, b = model.level * value, model.unit * beta[at]
        for j in range(4):
            k = j - (ahead_first[c] - first)
            slope[j] = ((ahead[c, k] if k >= 0 else 0.0) - h[j]) / small / 2
        for j in range(4):
            term = h[j] * b + slope[j] * s
            rows[first + j, width] -= n * term
            for k in range(4):
                rows[first + j, model.eta[1][at] + k] += (
                    n * slope[j] * model.level * tangent * model.eta[0][at, k]
                )
                rows[first + j, split + first + k] += n * h[j] * model.unit * h[k]
                # The noise of the continuous path, and that of sampling it.
                noise[first + j, first + k] += (
                    n * (h[j] * h[k] * s / model.step + term * (h[k] * b + slope[k] * s)) / weight
                )
    if link == M.LOG:
        low = cholesky(noise, 0.3 * model.level / model.step)[0]
        for j in range(count):
            for k in range(count):
                root[j, k] = low[j, k]
    white = whitened(root, rows)
    added = product(transposed(white), white)
    constant = M.about_zero(added, theta) - 0.5 * added[width, width]
    for j in range(width + 1):
        for k in range(width + 1):
            system[j, k] += added[j, k]
    return constant
