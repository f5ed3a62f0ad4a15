"""The transition of any model: the mean m and the covariance V of an increment, from

    dm/dt = E b,        dV/dt = A V + V Aᵀ + E σσᵀ,        A = E ∂b.

Each substep takes the expectations at its midpoint, over 2d + 1 sigma points, and then solves the
linear equations that they give. So V stays positive, and a linear model is exact.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import expm

from xdiff._arrays import diagonal, ramp
from xdiff._methods.likelihood.equation import Equation, assemble
from xdiff._types import Array

#: Sigma points this many deviations out have a normal variable's fourth moment.
_OUT = np.sqrt(3)
#: The least deviation at which a slope is taken, in standard coordinates.
_NEAREST = 1e-3
#: Sigma points follow each row's own correlation for up to _FEW variables, whose drift may curve
#: in many ways, and otherwise the typical one. Either has this share of the identity mixed in.
_FEW, _WIDENED = 4, 0.02
#: Between these decays in a substep, the series for exp(Ah) goes from good to useless.
_STIFF = (2.0, 3.0)


class Step(NamedTuple):
    """Arrays over (fit, point, ...)."""

    mean: Array
    covariance: Array
    #: ∫ exp(A t) dt, which takes a change of b to a change of the mean; and exp(AΔ).
    gain: Array
    propagator: Array
    #: The functions at the midpoint of each substep.
    path: list[Array]
    #: 1, or less where the step is too long for its substeps.
    reliability: Array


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
    return Step(mean, noise * span, gain * span, propagator, [functions], sure)


def advance(
    equation: Equation,
    theta: list[Array],
    v: Array,
    length: Array,
    pace: Array,
    directions: Array,
    substeps: int,
    before: Step | None = None,
) -> Step:
    """The moments after steps of a ``length`` (fit, point) from standard inputs v.

    ``pace`` (fit, input) is how fast the clocks run, and ``directions`` (fit, variable, variable)
    a root of the increments' typical correlation. ``before`` is a step to go on from.
    """
    d, h = directions.shape[-1], (length / substeps)[..., None]
    one = np.eye(d)
    m, V = (np.zeros((*length.shape, d)), 0 * one) if before is None else before[:2]
    centre = v.copy()
    centre[..., :d] += m
    functions = equation.functions(centre)
    b, s = equation.drift(functions, theta[0]), equation.variances(functions, theta[1])
    noise = assemble(s, equation.correlations(functions, theta))
    gain, propagator, path, reliability = 0 * one, one, [], np.ones(length.shape)
    series = halfway = one
    curved = 1 < d <= _FEW and not equation.structure.linear
    for k in range(substeps):
        # The midpoint is foreseen by the linear equations of the substep before.
        ahead, added = h / 2 * apply(series, b), noise * (h / 4)[..., None]
        centre = v + pace[:, None] * h * (k + 0.5)
        centre[..., :d] += m + ahead
        root, undo = _root(sandwich(halfway, V + added) + added, None if curved else directions)
        path.append(equation.functions(centre))
        b, s, slopes = _expect(equation, theta, centre, path[-1], root)
        noise = assemble(s, equation.correlations(path[-1], theta))
        A = _times(slopes, undo)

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
        added = noise * (h / 6)[..., None]
        V = sandwich(halfway, sandwich(halfway, V + added) + 4 * added) + added
        gain, propagator = _times(whole, gain) + response, _times(whole, propagator)
        b = apply(halfway, b)
    return Step(m, V, gain, propagator, path, reliability)


def _root(V: Array, directions: Array | None) -> tuple[Array, Array]:
    """R with R Rᵀ about V, and its inverse. Neither depends on the order of the variables."""
    deviation = np.sqrt(np.maximum(diagonal(V), _NEAREST**2))[..., None]
    if directions is None:
        root, undo = symmetric_root(np.nan_to_num(V / deviation / deviation.mT).clip(-1, 1))
    else:
        root, undo = directions[:, None], np.linalg.inv(directions)[:, None]
    return deviation * root, undo / deviation.mT


def symmetric_root(correlations: Array) -> tuple[Array, Array]:
    """The root of correlation matrices, widened a little so that it has an inverse, and that."""
    values, vectors = np.linalg.eigh(correlations)
    roots = np.sqrt(values.clip(0) * (1 - _WIDENED) + _WIDENED)[..., None, :]
    return (vectors * roots) @ vectors.mT, (vectors / roots) @ vectors.mT


def _expect(
    equation: Equation, theta: list[Array], centre: Array, functions: Array, root: Array
) -> tuple[Array, Array, Array]:
    """E b, the expected variances, and E b εᵀ, for states that lie root ε from the centre."""
    d = root.shape[-1]
    b, s = equation.drift(functions, theta[0]), equation.variances(functions, theta[1])
    mean_b, mean_s, slopes = b.copy(), s.copy(), np.empty((*b.shape, d))
    for j in range(d):
        points = np.repeat(centre[:, None], 2, 1)
        points[..., :d] += np.array([_OUT, -_OUT])[:, None, None] * root[:, None, ..., j]
        there = equation.functions(points.reshape(len(b), -1, centre.shape[-1]))
        up, down = np.split(equation.drift(there, theta[0]), 2, 1)
        mean_b += (up + down - 2 * b) / (2 * _OUT**2)
        slopes[..., j] = (up - down) / (2 * _OUT)
        mean_s += (sum(np.split(equation.variances(there, theta[1]), 2, 1)) - 2 * s) / (2 * _OUT**2)
    return mean_b, mean_s.clip(s / 3, 10 * s), slopes
