"""The priors on a curve. Each is a few features, with independent normal weights.

A prior's features are rows of spline coefficients, scaled to unit variance over the data, so one
grid of amplitudes serves them all.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from xdiff._jit import helper
from xdiff._methods.algebra import product
from xdiff._types import Array

_WARPED, _PLAIN = 0, 1
_GAUSSIAN, _MATERN = 0, 1
#: (kernel, axis, length scale as a share of the range, prior probability)
_SMOOTH = (
    (_GAUSSIAN, _PLAIN, 0.8, 0.03),
    (_GAUSSIAN, _PLAIN, 0.35, 0.03),
    (_GAUSSIAN, _WARPED, 0.5, 0.03),
    (_GAUSSIAN, _WARPED, 0.24, 0.03),
    (_GAUSSIAN, _WARPED, 0.15, 0.03),
    (_GAUSSIAN, _WARPED, 0.095, 0.02),
    (_GAUSSIAN, _WARPED, 0.06, 0.02),
    (_GAUSSIAN, _WARPED, 0.04, 0.01),
    (_MATERN, _WARPED, 1.5, 0.03),
    (_MATERN, _WARPED, 0.45, 0.03),
    (_MATERN, _WARPED, 0.18, 0.02),
    (_MATERN, _WARPED, 0.07, 0.01),
)
#: (axis, degree, prior probability)
_POLYNOMIAL = (
    (_PLAIN, 1, 0.12),
    (_PLAIN, 2, 0.12),
    (_PLAIN, 3, 0.05),
    (_PLAIN, 4, 0.02),
    (_WARPED, 1, 0.03),
    (_WARPED, 2, 0.03),
)
_NOTHING = 0.35
#: Local priors add a step, a bump or a kink to a gentle background. Their widths, in knot
#: intervals, and their total probability:
_WIDTHS, _LOCAL_CHANCE = (1.0, 1.7, 3.0, 5.0), 0.1
_LOCAL_RANK = 8
#: Kinds of prior, in the order in which the solver admits them.
POLYNOMIAL, SMOOTH, LOCAL = range(3)
_POINTS = 513


class Catalogue(NamedTuple):
    """Eigenfunctions of the smooth kernels on an even grid over [0, 1], and who owns which rows."""

    rows: Array
    starts: Array


class Priors(NamedTuple):
    #: Features that every prior has, with a wide fixed variance: a constant, or a line.
    base: Array
    features: Array
    #: Prior k owns features[starts[k]:starts[k + 1]].
    starts: Array
    #: The same for the entries of their Gram matrices.
    squares: Array
    log_prior: Array
    kind: Array
    #: For ``fill_local``: each local prior's centre, width and shape, and polynomials.
    sites: Array
    background: Array


@cache
def catalogue() -> Catalogue:
    nodes, grid = np.linspace(0, 1, 80), np.linspace(0, 1, _POINTS)
    blocks = []
    for kind, _, length, _ in _SMOOTH:

        def kernel(points: Array, kind: int = kind, length: float = length) -> Array:
            r = np.abs(points[:, None] - nodes) / length
            if kind == _GAUSSIAN:
                return np.exp(-r * r / 2)
            return (1 + 5**0.5 * r + 5 / 3 * r * r) * np.exp(-(5**0.5) * r)

        values, vectors = np.linalg.eigh(kernel(nodes))
        rank = np.count_nonzero(values > 1e-7 * values[-2])
        modes = vectors[:, : -rank - 1 : -1] / np.sqrt(values[: -rank - 1 : -1])
        blocks.append(np.einsum("gn,nr->rg", kernel(grid), modes))
    return Catalogue(np.concatenate(blocks), np.cumsum([0, *map(len, blocks)]))


@helper
def _orthogonalise(row: Array, others: Array, mass: Array) -> float:
    """Remove from ``row`` its parts along orthonormal ``others``; return its mean square."""
    for k in range(others.shape[0]):
        along = 0.0
        for j in range(mass.size):
            along += mass[j] * row[j] * others[k, j]
        for j in range(mass.size):
            row[j] -= along * others[k, j]
    square = 1e-300
    for j in range(mass.size):
        square += mass[j] * row[j] ** 2
    return square


@helper
def _polynomials(u: Array, mass: Array) -> Array:
    """Polynomials of degree 0 to 4, orthonormal over the data."""
    rows = np.empty((5, u.size))
    for degree in range(5):
        for j in range(u.size):
            rows[degree, j] = rows[degree - 1, j] * u[j] if degree else 1.0
        scale = 1 / math.sqrt(_orthogonalise(rows[degree], rows[:degree], mass))
        for j in range(u.size):
            rows[degree, j] *= scale
    return rows


@helper
def make_priors(
    known: Catalogue, axes: Array, mass: Array, interpolate: Array, fixed: int, local: bool
) -> Priors:
    """The priors of one curve, whose polynomials below degree ``fixed`` are free.

    ``axes`` holds the warped and the plain position in [0, 1] of each spline's Greville point,
    ``mass`` the share of the data there, and ``interpolate`` maps values there to coefficients.
    """
    size = mass.size
    powers = (_polynomials(axes[_WARPED], mass), _polynomials(axes[_PLAIN], mass))
    base = powers[_PLAIN][:fixed]
    most = len(_POLYNOMIAL) + len(_SMOOTH) + 1
    places = 7 * size if local else 0
    rows = np.empty((most * size + _LOCAL_RANK * places, size))
    starts, kind = np.zeros(most + places + 1, np.int64), np.zeros(most + places, np.int64)
    log_prior, sites = np.empty(most + places), np.empty((most + places, 3))
    log_prior[0], count = math.log(_NOTHING), 1
    for k in range(most - 1):
        first = last = starts[count]
        if k < len(_POLYNOMIAL):
            axis, degree, chance = _POLYNOMIAL[k]
            for d in range(fixed, degree + 1):
                for j in range(size):
                    rows[last, j] = powers[axis][d, j]
                last += 1
        else:
            k -= len(_POLYNOMIAL)
            _, axis, length, chance = _SMOOTH[k]
            rank = min(known.starts[k + 1] - known.starts[k], size, int(10 + 2.5 / length))
            for r in range(rank if length * size > 0.75 else 0):
                table, kind[count] = known.rows[known.starts[k] + r], SMOOTH
                for j in range(size):
                    place = axes[axis, j] * (_POINTS - 1)
                    i = min(int(place), _POINTS - 2)
                    rows[last, j] = table[i] + (place - i) * (table[i + 1] - table[i])
                last += 1
        if last > first:
            variance = 0.0
            for r in range(first, last):
                variance += _orthogonalise(rows[r], base, mass)
            scale = 1 / math.sqrt(variance)
            for r in range(first, last):
                for j in range(size):
                    rows[r, j] *= scale
            log_prior[count], starts[count + 1] = math.log(chance), last
            count += 1
    features = product(rows[: starts[count]], interpolate)
    for r in range(features.shape[0]):
        for j in range(size):
            rows[r, j] = features[r, j]
    background = product(powers[_PLAIN], interpolate)
    for width in _WIDTHS:
        stride = int(width * 0.7 + 0.5)
        for centre in range(2, size - 2 if local and 5 * width < size else 0, stride):
            for shape in range(3 if width == _WIDTHS[0] else 2):
                sites[count, 0], sites[count, 1], sites[count, 2] = centre, width, shape
                log_prior[count] = math.log(_LOCAL_CHANCE * stride / (2 * len(_WIDTHS) * size))
                starts[count + 1], kind[count] = starts[count] + _LOCAL_RANK, LOCAL
                count += 1
    squares = np.zeros(count + 1, np.int64)
    for k in range(count):
        squares[k + 1] = squares[k] + (starts[k + 1] - starts[k]) ** 2
    return Priors(
        background[:fixed],
        rows[: starts[count]],
        starts[: count + 1],
        squares,
        log_prior[:count],
        kind[:count],
        sites,
        background,
    )


@helper
def fill_local(priors: Priors, axes: Array, mass: Array) -> None:
    """Work out the features of the local priors, once the solver admits them."""
    for k in range(priors.kind.size):
        if priors.kind[k] == LOCAL:
            rows, (centre, width, shape) = priors.features[priors.starts[k] :], priors.sites[k]
            if shape < 2:
                _local(rows, axes[_WARPED], int(centre), width, int(shape), priors.background)
            else:
                _kink(rows, axes[_PLAIN], mass, int(centre), priors.background)


@helper
def _local(rows: Array, u: Array, centre: int, width: float, bump: int, background: Array) -> None:
    """A step or a bump, its shift and its stretch; a faint line and parabola; and, as no real
    feature has just that shape, two wider ones and a narrower."""
    scale = 2 / (width * (u[centre + 1] - u[centre - 1]))
    for j in range(u.size):
        z = min(max((u[j] - u[centre]) * scale, -20.0), 20.0)
        decay = math.exp(-z * z / 2 if bump else -2 * z) if abs(z) < 7 else 0.0
        if bump:
            rows[0, j], rows[1, j], rows[2, j] = 2 * decay, 0.7 * z * decay, 0.5 * z * z * decay
        else:
            step = (1 - decay) / (1 + decay) if z > -7 else -1.0
            rows[0, j], rows[1, j], rows[2, j] = step, 0.4 * (1 - step**2), 0.3 * z * (1 - step**2)
        rows[3, j], rows[4, j] = 0.08 * background[1, j], 0.03 * background[2, j]
        wide, narrow = 1 / (1 + z * z / 5), 1 / (1 + 4 * z * z) ** 2
        rows[5, j] = (0.5 if bump else 0.08) * wide
        rows[6, j] = 0.05 * z * wide if bump else 0.06 * z * math.sqrt(wide)
        rows[7, j] = 0.3 * narrow if bump else 0.4 * z * narrow


@helper
def _kink(rows: Array, u: Array, mass: Array, centre: int, background: Array) -> None:
    """A corner, its shift and its rounding, a bend on each side, and a line and a faint cubic."""
    width, spread = (u[centre + 1] - u[centre - 1]) / 2, 0.0
    for j in range(u.size):
        spread += mass[j] * abs(u[j] - u[centre])
    for j in range(u.size):
        y, z = (u[j] - u[centre]) / spread, (u[j] - u[centre]) / width
        rows[0, j], rows[1, j] = abs(y), 0.4 * width / spread * np.sign(y)
        rows[2, j] = 0.5 * width / spread / (1 + z * z)
        rows[3, j], rows[4, j] = 0.15 * max(y, 0.0) ** 2, 0.15 * min(y, 0.0) ** 2
        rows[5, j], rows[6, j] = 0.8 * background[1, j], 0.04 * background[3, j]
        rows[7, j] = 0.02 * background[4, j]
