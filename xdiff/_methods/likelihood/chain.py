"""The transition of one variable: the cumulants of an increment, and their derivatives.

With L = b ∂ + (s / 2) ∂² and s = σ², the mean move μ(t, x) and the variance v(t, x) solve

    ∂μ/∂t = L μ + b,        ∂v/∂t = L v + s (1 + ∂μ)²,        μ = v = 0 at t = 0.

The third and fourth cumulants have the sources 3 s (1 + ∂μ) ∂v and s (4 (1 + ∂μ) ∂κ₃ + 3 (∂v)²).

L becomes a birth-death chain on the nodes, and time advances by an L-stable scheme of order two.
The grid's own diffusion enters no source, so it cannot pass for σ².
"""

import math
from typing import Any, NamedTuple

import numpy as np

from xdiff._jit import frozen, helper, inlined, loop
from xdiff._types import Array

_GAMMA = 1 - math.sqrt(0.5)
_AHEAD = (1 - 2 * _GAMMA) / _GAMMA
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
    """Those for σ² = s and the drift b at nodes x (fit, node), after times (fit, time).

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
    state, before = np.empty((2, x.shape[1], 4 + 2 * ds.shape[2]))
    written = [state, before, np.empty((x.shape[1], 3)), values, changes]
    _advance(*map(frozen, arrays), *written)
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


# Below, the state is (node, column). Its columns are the four cumulants, then the derivatives of μ,
# and then those of v. The source of each needs only columns before it.


@helper
def _apply(chain: Array, i: int, operator: int, state: Array, k: int) -> float:
    """∂ (operator 1) or ∂² (2) of column k at node i. The weight of a missing side is zero."""
    below, above = state[i - 1, k] - state[i, k], state[i + 1 - state.shape[0], k] - state[i, k]
    return chain[i, operator, 0] * below + chain[i, operator, 1] * above


@helper
def _factorise(chain: Array, h: float, factors: Array) -> None:
    """Thomas' algorithm for (I − h L)⁻¹: each node's scale, and the weights of its neighbours."""
    carried = 0.0
    for i in range(factors.shape[0]):
        below, above = h * chain[i, 0, 0], h * chain[i, 0, 1]
        scale = 1 / (1 + above + below * (1 - carried))
        carried = above * scale
        factors[i, 0], factors[i, 1], factors[i, 2] = scale, below * scale, carried


@inlined
def _solve(factors: Array, state: Array, first: Any, count: int) -> None:
    """Apply (I − h L)⁻¹ to some columns."""
    for i in range(state.shape[0]):
        scale, below = factors[i, 0], factors[i, 1]
        for k in range(first, first + count):
            state[i, k] = scale * state[i, k] + below * state[i - 1, k]
    for i in range(state.shape[0] - 2, -1, -1):
        above = factors[i, 2]
        for k in range(first, first + count):
            state[i, k] += above * state[i + 1, k]


@helper
def _source(chain: Array, i: int, s: float, b: float, state: Array, order: int) -> float:
    """That of a cumulant at node i."""
    if order == 0:
        return b
    stretch = 1 + _apply(chain, i, 1, state, 0)
    if order == 1:
        return s * stretch * stretch
    slope = _apply(chain, i, 1, state, 1)
    if order == 2:
        return 3 * s * stretch * slope
    return s * (4 * stretch * _apply(chain, i, 1, state, 2) + 3 * slope * slope)


@inlined
def _add_changes(
    chain: Array, s: Array, ds: Array, db: Array, h: float, state: Array, order: int, first: Any
) -> None:
    """Add h times the sources of the derivatives of μ (order 0) or of v (1)."""
    size, width = ds.shape
    for i in range(size):
        stretch = 1 + _apply(chain, i, 1, state, 0)
        by_s = h * (_apply(chain, i, 2, state, order) / 2 + order * stretch * stretch)
        by_b = h * (_apply(chain, i, 1, state, order) + 1 - order)
        for k in range(width):
            state[i, first + k] += by_s * ds[i, k] + by_b * db[i, k]
        pull = 2 * h * s[i] * stretch
        for k in range(width * order):
            state[i, first + k] += pull * _apply(chain, i, 1, state, 4 + k)


@loop
def _advance(
    chains: Array,
    s: Array,
    b: Array,
    ds: Array,
    db: Array,
    spans: Array,
    pieces: Array,
    order: Array,
    state: Array,
    before: Array,
    factors: Array,
    values: Array,
    changes: Array,
) -> None:
    fits, size, width = ds.shape
    for f in range(fits):
        chain = chains[f]
        for i in range(size):
            for k in range(state.shape[1]):
                state[i, k] = 0.0
        for t in range(spans.shape[1]):
            h = _GAMMA * spans[f, t] / pieces[f, t] if pieces[f, t] else 0.0
            _factorise(chain, h, factors)
            # Alexander's scheme: two implicit Euler steps, the second from an extrapolated start.
            for turn in range(2 * pieces[f, t]):
                for i in range(size):
                    for k in range(state.shape[1]):
                        now = state[i, k]
                        state[i, k] = now + _AHEAD * (now - before[i, k]) if turn % 2 else now
                        before[i, k] = now
                for part in range(6):
                    first = np.uint32(4 + width if part == 5 else part)
                    if part < 4:
                        for i in range(size):
                            state[i, part] += h * _source(chain, i, s[f, i], b[f, i], state, part)
                    else:
                        _add_changes(chain, s[f], ds[f], db[f], h, state, part - 4, first)
                    _solve(factors, state, first, 1 if part < 4 else width)
            for i in range(size):
                for k in range(4):
                    values[f, order[f, t], k, i] = state[i, k]
                for k in range(width):
                    changes[f, order[f, t], 0, i, k] = state[i, 4 + k]
                    changes[f, order[f, t], 1, i, k] = state[i, 4 + width + k]
