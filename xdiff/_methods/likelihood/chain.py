"""The conditional mean and variance of an increment after a finite time, and their derivatives.

With L = b ∂ + (s / 2) ∂² and s = σ², the mean move μ(t, x) and the variance v(t, x) solve

    ∂μ/∂t = L μ + b,        ∂v/∂t = L v + s (1 + ∂μ)²,        μ = v = 0 at t = 0.

The third and fourth cumulants, which weigh the two, have the sources 3 s (1 + ∂μ) ∂v and
s (4 (1 + ∂μ) ∂κ₃ + 3 (∂v)²).

L becomes a birth-death chain on the nodes, and time advances by an L-stable scheme of order two.
The grid's own diffusion enters neither source, so it cannot pass for σ².
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from xdiff._jit import helper
from xdiff._types import Array

_GAMMA = 1 - math.sqrt(0.5)
_BELOW, _ABOVE, _SLOPE_BELOW, _SLOPE_ABOVE, _BEND_BELOW, _BEND_ABOVE = range(6)

#: μ, v and optionally κ₃ and κ₄, as columns; and the derivatives of μ and v by the coefficients.
State: TypeAlias = tuple[Array, Array]


class Flow(NamedTuple):
    """A diffusion on the nodes."""

    chain: Array
    s: Array
    b: Array
    #: The first ``split`` columns, times ``s_share``, are derivatives of s. The others, times
    #: ``b_share``, are those of b.
    jacobian: Array
    split: int
    s_share: float
    b_share: float


@helper
def generator(x: Array, s: Array, b: Array) -> Array:
    """Per node: the chain's two rates, and the weights of the first and second derivative."""
    last = x.size - 1
    chain = np.zeros((x.size, 6))
    for i in range(1, last):
        left, right = x[i] - x[i - 1], x[i + 1] - x[i]
        chain[i, _BEND_BELOW] = 2 / (left * (left + right))
        chain[i, _BEND_ABOVE] = 2 / (right * (left + right))
        chain[i, _SLOPE_BELOW] = -right * chain[i, _BEND_BELOW] / 2
        chain[i, _SLOPE_ABOVE] = left * chain[i, _BEND_ABOVE] / 2
        # Just enough added diffusion to keep both rates positive.
        least = abs(b[i]) * max(left, right)
        larger = max(s[i], least)
        spread = 0.5 * larger * math.sqrt(math.sqrt(1 + (min(s[i], least) / larger) ** 4))
        chain[i, _BELOW] = spread * chain[i, _BEND_BELOW] + b[i] * chain[i, _SLOPE_BELOW]
        chain[i, _ABOVE] = spread * chain[i, _BEND_ABOVE] + b[i] * chain[i, _SLOPE_ABOVE]
    chain[0, _SLOPE_ABOVE], chain[last, _SLOPE_BELOW] = (
        1 / (x[1] - x[0]),
        -1 / (x[last] - x[last - 1]),
    )
    chain[0, _ABOVE] = max(b[0], 0.0) * chain[0, _SLOPE_ABOVE]
    chain[last, _BELOW] = min(b[last], 0.0) * chain[last, _SLOPE_BELOW]
    return chain


@helper
def _solve(chain: Array, time: float, rows: Array) -> None:
    """rows = (I − time L)⁻¹ rows."""
    size, width = rows.shape
    upper = np.empty(size)
    for i in range(size):
        below, above, j = time * chain[i, _BELOW], time * chain[i, _ABOVE], max(i - 1, 0)
        inverse = 1 / (1 + above + below * (1 - upper[j] if i else 0.0))
        upper[i] = above * inverse
        for k in range(width):
            rows[i, k] = (rows[i, k] + below * rows[j, k]) * inverse
    for i in range(size - 2, -1, -1):
        weight = upper[i]
        for k in range(width):
            rows[i, k] += weight * rows[i + 1, k]


@helper
def _derivatives(chain: Array, f: Array, i: int) -> tuple[float, float]:
    below, above = f[max(i - 1, 0), 0] - f[i, 0], f[min(i + 1, f.shape[0] - 1), 0] - f[i, 0]
    slope = chain[i, _SLOPE_BELOW] * below + chain[i, _SLOPE_ABOVE] * above
    return slope, chain[i, _BEND_BELOW] * below + chain[i, _BEND_ABOVE] * above


@helper
def advance(flow: Flow, time: float, pieces: int, ramp: tuple[float, float], state: State) -> None:
    """Move μ, v and their derivatives on by ``time``.

    The sources are those of the increment ∫ w dX, where w runs linearly over ``ramp``: (1, 1) for
    a plain increment, (0, 1) for a mean, and (0, 0) to let the process carry the moments along.
    """
    chain, s, b, jacobian, split = flow.chain, flow.s, flow.b, flow.jacobian, flow.split
    moments, changes = state
    size, width = changes.shape[1], changes.shape[2]
    mean, variance, h = moments[0], moments[1], _GAMMA * time / pieces
    before, changes_before = np.empty(moments.size), np.empty(changes.size)
    for turn in range(2 * pieces):
        for now, then in ((moments.ravel(), before), (changes.ravel(), changes_before)):
            for i in range(now.size):
                if turn % 2:
                    now[i] = then[i] + (1 - _GAMMA) / _GAMMA * (now[i] - then[i])
                else:
                    then[i] = now[i]
        w = ramp[0] + (ramp[1] - ramp[0]) * (turn // 2 + (1.0 if turn % 2 else _GAMMA)) / pieces
        for i in range(size):
            mean[i, 0] += h * w * b[i]
        _solve(chain, h, mean)
        for order in range(1, moments.shape[0]):
            for i in range(size):
                stretch = w + _derivatives(chain, mean, i)[0]
                source = stretch**2
                if order > 1:
                    source = (order + 1) * stretch * _derivatives(chain, moments[order - 1], i)[0]
                    source += 3 * (order - 2) * _derivatives(chain, variance, i)[0] ** 2
                moments[order, i, 0] += h * s[i] * source
            _solve(chain, h, moments[order])
        for which in range(2 if width else 0):
            rows, moved = changes[which], changes[0]
            for i in range(size):
                slope, bend = _derivatives(chain, moments[which], i)
                stretch = w + _derivatives(chain, mean, i)[0]
                by_s = h * flow.s_share * (0.5 * bend + which * stretch**2)
                by_b = h * flow.b_share * (slope + (1 - which) * w)
                row, own = rows[i], jacobian[i]
                for k in range(width):
                    row[k] += (by_s if k < split else by_b) * own[k]
                if which:
                    pull = 2 * h * s[i] * stretch
                    below, above = pull * chain[i, _SLOPE_BELOW], pull * chain[i, _SLOPE_ABOVE]
                    lower, middle = moved[max(i - 1, 0)], moved[i]
                    upper = moved[min(i + 1, size - 1)]
                    for k in range(width):
                        row[k] += below * (lower[k] - middle[k]) + above * (upper[k] - middle[k])
            _solve(chain, h, rows)
