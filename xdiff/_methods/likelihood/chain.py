"""The transition of one variable: the cumulants of an increment, and their derivatives.

With L = b ∂ + (s / 2) ∂² and s = σ², the mean move μ(t, x) and the variance v(t, x) solve

    ∂μ/∂t = L μ + b,        ∂v/∂t = L v + s (1 + ∂μ)²,        μ = v = 0 at t = 0.

The third and fourth cumulants have the sources 3 s (1 + ∂μ) ∂v and s (4 (1 + ∂μ) ∂κ₃ + 3 (∂v)²).

L becomes a birth-death chain on the nodes, and time advances by an L-stable scheme of order two.
The grid's own diffusion enters no source, so it cannot pass for σ².
"""

import math
from typing import NamedTuple

import numpy as np

from xdiff._jit import frozen, helper, kernel
from xdiff._types import Array

_GAMMA = 1 - math.sqrt(0.5)
#: Pieces of time for each relaxation time, which keep the scheme's error near 0.1%; and the most
#: between two times, by when the slow modes are all that is left.
_PIECES, _MOST_PIECES = 7, 12


class Cumulants(NamedTuple):
    #: (fit, time, 4, node): μ, v, κ₃ and κ₄.
    values: Array
    #: (fit, time, 2, node, coefficient): the derivatives of μ and v.
    changes: Array


def cumulants(
    x: Array,
    s: Array,
    b: Array,
    times: Array,
    rate: Array,
    ds: Array | None = None,
    db: Array | None = None,
) -> Cumulants:
    """Those of the diffusion with σ² = s and drift b at nodes x (fit, node), after times (fit, time).

    ``rate`` is about the fastest relaxation rate of each fit. ``ds`` and ``db`` are the derivatives
    of s and b, as (fit, node, coefficient).
    """
    if ds is None or db is None:
        ds = db = np.empty((*x.shape, 0))
    order = np.argsort(times, axis=1)
    spans = np.diff(np.take_along_axis(times, order, 1), prepend=0)
    pieces = np.ceil(_PIECES * rate[:, None] * spans).clip(1, _MOST_PIECES).astype(np.int64)
    values = np.empty((*times.shape, 4, x.shape[1]))
    changes = np.empty((*times.shape, 2, *ds.shape[1:]))
    arrays = (_generator(x, s, b), s, b, ds, db, spans, pieces * (spans > 0), order)
    _advance(*map(frozen, arrays), values, changes)
    return Cumulants(values, changes)


def frozen_cumulants(
    s: Array, b: Array, times: Array, rate: Array, ds: Array | None = None, db: Array | None = None
) -> Cumulants:
    """Those of `cumulants` if every state relaxed at the one given rate. Rate 0 is Euler's step."""
    if ds is None or db is None:
        ds = db = np.empty((*s.shape, 0))
    decay = np.maximum(rate[:, None] * times, 1e-12)[..., None]
    of_mean, of_variance = (-np.expm1(-k * decay) / (k * decay) * times[..., None] for k in (1, 2))
    mean = of_mean * b[:, None]
    return Cumulants(
        np.stack([mean, of_variance * s[:, None], 0 * mean, 0 * mean], 2),
        np.stack([of_mean[..., None] * db[:, None], of_variance[..., None] * ds[:, None]], 2),
    )


def _generator(x: Array, s: Array, b: Array) -> Array:
    """The weights (fit, node, operator, side) of the node below and above in L, ∂ and ∂²."""
    gaps = np.diff(x)
    left, right = gaps[:, :-1], gaps[:, 1:]
    slope, bend = np.zeros((2, *x.shape, 2))
    bend[:, 1:-1] = 2 / ((left + right)[..., None] * np.stack([left, right], -1))
    slope[:, 1:-1] = bend[:, 1:-1] * np.stack([-right, left], -1) / 2
    slope[:, 0, 1], slope[:, -1, 0] = 1 / gaps[:, 0], -1 / gaps[:, -1]
    # Just enough added diffusion to keep both rates positive. The ends only drift inwards.
    least = np.abs(b) * np.c_[gaps[:, :1], np.maximum(left, right), gaps[:, -1:]]
    spread = np.sqrt(np.hypot(s * s, least * least))
    rates = np.maximum(spread[..., None] * bend / 2 + b[..., None] * slope, 0)
    return np.stack([rates, slope, bend], 2)


@helper
def _solve(chain: Array, time: float, rows: Array, upper: Array) -> None:
    """rows = (I − time L)⁻¹ rows, by Thomas' algorithm."""
    size, width = rows.shape
    carried = 0.0
    for i in range(size):
        below, above = time * chain[i, 0, 0], time * chain[i, 0, 1]
        inverse = 1 / (1 + above + below * (1 - carried))
        upper[i] = carried = above * inverse
        here, before = rows[i], rows[i - 1]
        for k in range(width):
            here[k] = (here[k] + below * before[k]) * inverse
    for i in range(size - 2, -1, -1):
        here, after, weight = rows[i], rows[i + 1], upper[i]
        for k in range(width):
            here[k] += weight * after[k]


@helper
def _apply(weights: Array, f: Array, i: int) -> float:
    """∂f or ∂²f at node i. The weights of a side that is missing are zero."""
    return weights[0] * (f[i - 1, 0] - f[i, 0]) + weights[1] * (f[(i + 1) % len(f), 0] - f[i, 0])


@helper
def _stage(
    chain: Array,
    s: Array,
    b: Array,
    ds: Array,
    db: Array,
    h: float,
    values: Array,
    changes: Array,
    work: Array,
) -> None:
    """One implicit Euler step of length h, for the cumulants and then for their derivatives."""
    size = len(s)
    for order in range(4):
        for i in range(size):
            stretch = 1 + _apply(chain[i, 1], values[0], i)
            source = b[i] if order == 0 else s[i] * stretch**2
            if order > 1:
                source = (order + 1) * stretch * _apply(chain[i, 1], values[order - 1], i)
                source = s[i] * (source + 3 * (order - 2) * _apply(chain[i, 1], values[1], i) ** 2)
            values[order, i, 0] += h * source
        _solve(chain, h, values[order], work)
    for order in range(2):
        for i in range(size):
            stretch = 1 + _apply(chain[i, 1], values[0], i)
            by_s = h * (_apply(chain[i, 2], values[order], i) / 2 + order * stretch**2)
            by_b = h * (_apply(chain[i, 1], values[order], i) + 1 - order)
            pull = 2 * order * h * s[i] * stretch
            below, above = pull * chain[i, 1, 0], pull * chain[i, 1, 1]
            lower, middle, upper = changes[0, i - 1], changes[0, i], changes[0, (i + 1) % size]
            row, of_s, of_b = changes[order, i], ds[i], db[i]
            for k in range(row.size):
                row[k] += by_s * of_s[k] + by_b * of_b[k]
            for k in range(row.size * order):
                row[k] += below * (lower[k] - middle[k]) + above * (upper[k] - middle[k])
        _solve(chain, h, changes[order], work)


@kernel
def _advance(
    chains: Array,
    s: Array,
    b: Array,
    ds: Array,
    db: Array,
    spans: Array,
    pieces: Array,
    order: Array,
    values: Array,
    changes: Array,
) -> None:
    size, width = ds.shape[1:]
    state, before, work = (
        np.empty(size * (4 + 2 * width)),
        np.empty(size * (4 + 2 * width)),
        np.empty(size),
    )
    own, moved = (
        state[: 4 * size].reshape((4, size, 1)),
        state[4 * size :].reshape((2, size, width)),
    )
    for f in range(len(s)):
        for i in range(state.size):
            state[i] = 0.0
        for t in range(spans.shape[1]):
            for turn in range(2 * pieces[f, t]):
                # Alexander's scheme: two implicit stages, the second from an extrapolated start.
                for i in range(state.size):
                    if turn % 2:
                        state[i] = before[i] + (1 - _GAMMA) / _GAMMA * (state[i] - before[i])
                    else:
                        before[i] = state[i]
                h = _GAMMA * spans[f, t] / pieces[f, t]
                _stage(chains[f], s[f], b[f], ds[f], db[f], h, own, moved, work)
            to_values, to_changes = (
                values[f, order[f, t]].reshape(-1),
                changes[f, order[f, t]].reshape(-1),
            )
            for i in range(to_values.size):
                to_values[i] = state[i]
            for i in range(to_changes.size):
                to_changes[i] = state[4 * size + i]
