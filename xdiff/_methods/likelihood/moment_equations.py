"""The transition of any model: the mean m, the covariance V and the third cumulants K of a move.

    dm/dt = E b,        dV/dt = A V + V Aᵀ + E σσᵀ + {H : K},        dK/dt = 3 {A K + V H V + V D}.

A = E ∂b, H = E ∂²b and D = E ∂σσᵀ, and braces make a tensor symmetric. Without K, a curved drift
would seem to need a tenth more noise at coarse steps. Each substep takes the expectations at its
midpoint, and then solves the linear equations that they give, so a linear model is exact.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import expm

from xdiff._arrays import diagonal, ramp
from xdiff._methods.likelihood.equation import Equation, assemble, log_variance
from xdiff._methods.likelihood.expectations import Spread
from xdiff._moments.inputs import FEW_VARIABLES
from xdiff._types import Array

#: K changes the noise of a variable by at most this share. Beyond it, higher cumulants would count.
_MOST_SKEWED = 0.75
#: D is that of the columns up to this order. The wiggles of the others would feed on themselves.
_SMOOTH = 2
#: The expected variance is at most so many times that at the expected η.
_MOST_CONVEX = 10.0
#: Between these decays in a substep, the series for exp(Ah) goes from good to useless.
_STIFF = (2.0, 3.0)


class Step(NamedTuple):
    """Arrays over (fit, point, ...)."""

    mean: Array
    covariance: Array
    #: ∫ exp(A t) dt, which takes a change of b to a change of the mean; and exp(AΔ).
    gain: Array
    propagator: Array
    #: The expected functions at the midpoint of each substep.
    path: list[Array]
    #: 1, or less where the step is too long for its substeps.
    reliability: Array
    #: The first and the second derivative of the mean by the length of the step.
    rate: Array
    bend: Array


def _times(a: Array, b: Array) -> Array:
    return a * b if a.shape[-1] == 1 else a @ b


def apply(matrices: Array, vectors: Array) -> Array:
    return np.einsum("...ij,...j->...i", matrices, vectors)


def sandwich(outer: Array, inner: Array) -> Array:
    return _times(_times(outer, inner), outer.mT)


def euler(
    equation: Equation, theta: list[Array], v: Array, length: Array, linear: Array | None = None
) -> Step:
    """The moments of an infinitesimal step; or, given the matrix A of a ``linear`` drift, those of
    a step that passes b and σ through that drift's gain in a usual step."""
    functions, span = equation.functions(v), length[..., None, None]
    b, s = equation.drift(functions, theta[0]), equation.variances(functions, theta[1])
    d = b.shape[-1]
    joint = np.zeros((len(b), 2 * d, 2 * d))
    joint[:, :d, :d], joint[:, :d, d:] = 0 if linear is None else linear, np.eye(d)
    propagator, gain = np.split(expm(joint)[:, None, :d] + 0 * span, 2, -1)
    noise = sandwich(gain, assemble(s, equation.correlations(functions, theta)))
    mean, sure = apply(gain * span, b), np.ones(length.shape)
    return Step(
        mean, noise * span, gain * span, propagator, [functions], sure, apply(gain, b), 0 * b
    )


def advance(
    equation: Equation,
    theta: list[Array],
    v: Array,
    length: Array,
    pace: Array,
    substeps: int,
    before: Step | None = None,
) -> Step:
    """The moments after steps of a ``length`` (fit, point) from standard inputs v.

    ``pace`` (fit, input) is how fast the clocks run, and ``before`` a step to go on from.
    """
    d, h = equation.structure.variables, (length / substeps)[..., None]
    one = np.eye(d)
    m, V = (np.zeros((*length.shape, d)), 0 * one) if before is None else before[:2]
    centre = v.copy()
    centre[..., :d] += m
    functions = equation.functions(centre)
    b, s = equation.drift(functions, theta[0]), equation.variances(functions, theta[1])
    noise = assemble(s, equation.correlations(functions, theta))
    gain, propagator, path, reliability = 0 * one, one, [], np.ones(length.shape)
    series = halfway = one
    K, curved = None, substeps > 1 and d <= FEW_VARIABLES and not equation.structure.linear
    smooth = equation.structure.orders("variance").sum(1) <= _SMOOTH
    for k in range(substeps):
        # The midpoint is foreseen by the linear equations of the substep before.
        ahead, added = h / 2 * apply(series, b), noise * (h / 4)[..., None]
        centre = v + pace[:, None] * h * (k + 0.5)
        centre[..., :d] += m + ahead
        midway = sandwich(halfway, V + added) + added
        spread = Spread(equation, centre, midway, K)
        path.append(spread.functions)
        b = equation.unit[:, None] * spread.mean("drift", theta[0])
        A = equation.unit[:, None, :, None] * spread.gradient("drift", theta[0])
        s, slope = _variances(equation, spread, theta[1], midway)
        noise = source = assemble(s, equation.correlations(spread.functions, theta))
        if curved:
            H = equation.unit[:, None, :, None, None] * spread.hessian("drift", theta[0])
            source = noise if K is None else noise + _from_skew(H, K, s)

        decay = h[..., 0] * np.sqrt(np.abs(np.einsum("...ij,...ji->...i", A, A)).max(-1))
        reliability = np.minimum(reliability, 1 - 0.999 * ramp(decay, *_STIFF))
        A /= np.maximum(decay / _STIFF[1], 1)[..., None, None]
        half = A * (h / 2)[..., None]
        series = one + half / 6
        for order in (5, 4, 3, 2):
            series = one + _times(half, series) / order
        halfway = one + _times(half, series)
        whole, response = (
            _times(halfway, halfway),
            _times(series, one + halfway) * (h / 2)[..., None],
        )
        m = m + apply(response, b - apply(A, ahead))
        # Simpson's rule for the noise that the substep adds.
        added = source * (h / 6)[..., None]
        V = sandwich(halfway, sandwich(halfway, V + added) + 4 * added) + added
        gain, propagator = _times(whole, gain) + response, _times(whole, propagator)
        b = apply(halfway, b)
        if curved and k + 1 < substeps:  # K leaps from midpoint to midpoint.
            growth = slope[..., None] * spread.gradient("variance", theta[1] * smooth)
            gained = _skewing(H, V, noise, growth) * h[..., None, None]
            K = _carried(halfway, gained if K is None else gained + _carried(halfway, K))
            K = (K + np.moveaxis(K, -1, -3) + np.moveaxis(K, -3, -1)) / 3
    return Step(m, V, gain, propagator, path, reliability, b, apply(A, b))


def _variances(equation: Equation, spread: Spread, theta: Array, V: Array) -> tuple[Array, Array]:
    """The expected variances, and the derivatives of their logarithms by η."""
    link = equation.link[:, None]
    logged, slope = log_variance(spread.mean("variance", theta), link)
    growth = slope[..., None] * spread.gradient("variance", theta)
    convexity = 1 + (1 - link) / 2 * np.einsum("...ij,...ij->...i", _times(growth, V), growth)
    return equation.level[:, None] * np.exp(logged) * convexity.clip(1, _MOST_CONVEX), slope


def _flat(tensor: Array) -> Array:
    """(..., i, j, k) as the matrices (..., i, jk)."""
    return tensor.reshape(*tensor.shape[:-2], -1)


def _from_skew(H: Array, K: Array, variances: Array) -> Array:
    """{H : K}, cut down for the variables whose noise it would overwhelm."""
    found = _times(_flat(H), _flat(K).mT)
    kept = np.maximum(np.abs(diagonal(found)) / (_MOST_SKEWED * variances), 1)[..., None] ** -0.5
    return (found + found.mT) / 2 * kept * kept.mT


def _skewing(H: Array, V: Array, noise: Array, growth: Array) -> Array:
    """3 (V H V + V D), symmetric in its last two indices. D holds the correlations fixed."""
    towards = _times(V, growth.mT)
    varying = noise[..., None, :, :] * (towards[..., None] + towards[..., None, :]) / 2
    return 3 * (_turned(_turned(H, V), V) + varying)


def _turned(tensor: Array, matrix: Array) -> Array:
    """Σₖ tensor[i, j, k] matrix[l, k] as [i, l, j]. Twice over, it turns the last two indices."""
    d = tensor.shape[-1]
    return _times(tensor.reshape(*tensor.shape[:-3], -1, d), matrix.mT).reshape(tensor.shape).mT


def _carried(propagator: Array, K: Array) -> Array:
    """The third cumulants of propagator × X."""
    first = _times(propagator, _flat(K)).reshape(K.shape)
    return _turned(_turned(first, propagator), propagator)
