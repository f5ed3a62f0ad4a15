"""An axis for each input: nodes that follow the data, and orthonormal functions on them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial.polynomial import polyvander
from scipy import special

from xdiff._arrays import interpolate, locate, ratio, sum_by
from xdiff._methods.design import spaced
from xdiff._methods.records import BINS
from xdiff._moments.frame import harmonics
from xdiff._types import Array

#: The levels of the quantiles that stand for the data. They are dense in the tails.
_LEVELS = np.r_[0, special.ndtr(np.linspace(-3.6, 3.6, 49)), 1]
#: Nodes follow the root of the data's density by this share, and are even on the warped axis by
#: the rest, so that no stretch is without any.
_BY_DENSITY = 0.7
#: Scales of the warp, as multiples of the range. The first leaves the axis straight.
_WARP_SCALES = 8 * 2.5 ** -np.arange(14)
#: The weight that is spread over all nodes, so that functions stay tame where there are no data.
_EVERYWHERE = 1e-5


@dataclass(frozen=True)
class Axis:
    """Arrays over (fit, node, ...). Functions are linear between nodes."""

    nodes: Array
    #: The place of each node on the warped axis, from 0 to 1.
    warped: Array
    #: Each node's share of the data.
    mass: Array
    #: (fit, node, function): a constant, rising powers of the input, then rising frequencies.
    table: Array

    @cached_property
    def projector(self) -> Array:
        """(fit, function, node): the weights of the coefficients of values at the nodes."""
        return (self.table * self.mass[..., None]).mT

    def project(self, values: Array) -> Array:
        """The coefficients (fit, function, k) of values at the nodes (fit, node, k)."""
        return self.projector @ values


def weighted_quantiles(x: Array, weight: Array, ends: Array, levels: Array) -> Array:
    """Quantiles (fit, level) of weighted points (fit, point), between the given ends."""
    x = np.where(weight > 0, x, ends[:, 1:])
    order = np.argsort(x, axis=1)
    x, weight = np.take_along_axis(x, order, 1), np.take_along_axis(weight, order, 1)
    below = ratio(np.cumsum(weight, 1) - weight / 2, weight.sum(1, keepdims=True))
    zero = 0 * ends[:, :1]
    x = np.c_[ends[:, :1], x.clip(ends[:, :1], ends[:, 1:]), ends[:, 1:]]
    return interpolate(levels, np.c_[zero, below, zero + 1], x)


def axis_of(x: Array, weight: Array, ends: Array, nodes: int, functions: int, degree: int) -> Axis:
    """The axis of weighted points (fit, point) within ends (fit, 2).

    Its functions are the polynomials up to ``degree``, and then cosines of the node's number.
    """
    ends = ends + np.where(np.diff(ends) > 1e-9, 0, [-1e-3, 1e-3])
    quantiles = weighted_quantiles(x, weight, ends, _LEVELS)
    quantiles = 0.9999 * quantiles + 1e-4 * (ends[:, :1] + np.diff(ends) * _LEVELS)  # No ties.
    warp = _choose_warp(quantiles, weight.sum(1))
    u = _warped(quantiles, warp)
    root = np.cumsum(np.sqrt(np.diff(_LEVELS, prepend=0) * np.diff(u, prepend=0).clip(0)), 1)
    measure = _BY_DENSITY * root / root[:, -1:] + (1 - _BY_DENSITY) * u
    # Between the quantiles the nodes are even on the warped axis.
    places = interpolate(np.linspace(0, 1, BINS + 1), measure, u)
    points = spaced(_unwarped(places, warp, ends), nodes - 1)

    left, along = locate(points, x)
    share = ratio(weight, weight.sum(1, keepdims=True))
    mass = sum_by(left, share * (1 - along), nodes) + sum_by(left + 1, share * along, nodes)
    mass = (mass + _EVERYWHERE / nodes) / (1 + _EVERYWHERE)
    degree = min(degree, functions - 1)
    waves = np.cos(
        np.pi * np.outer(np.linspace(0, 1, nodes), np.arange(functions - degree - 1) + 1)
    )
    raw = np.concatenate([powers(points, mass, degree), waves + 0 * points[..., None]], -1)
    return Axis(points, _warped(points, warp), mass, orthonormal(raw, mass))


def periodic_axis(fits: int, nodes: int, functions: int) -> Axis:
    """The axis of a phase in turns, whose functions are a constant and harmonics."""
    turns = np.linspace(0, 1, nodes)
    table = np.transpose([np.ones(nodes), *harmonics(turns, functions // 2)])
    return Axis(*(np.repeat(a[None], fits, 0) for a in (turns, turns, table[:, 0] / nodes, table)))


def powers(x: Array, mass: Array, degree: int) -> Array:
    """1, x, x², ... along a new last axis, with x about its mean and within ±1."""
    centred = x - (mass * x).sum(1, keepdims=True)
    return polyvander(centred / np.abs(centred).max(1, keepdims=True), degree)


def orthonormal(functions: Array, mass: Array) -> Array:
    """Gram and Schmidt's functions (fit, node, function) under the mass."""
    root = np.sqrt(mass)[..., None]
    q, r = np.linalg.qr(root * functions)
    return q / root * np.where(np.einsum("fii->fi", r) < 0, -1, 1)[:, None]


def _choose_warp(quantiles: Array, count: Array) -> Array:
    """The centre and scale (2, fit, 1) with which asinh((x − centre) / scale) is most normal."""
    mass, x = np.diff(_LEVELS), (quantiles[:, 1:] + quantiles[:, :-1]) / 2
    centres = np.c_[quantiles[:, 0], x @ mass, quantiles[:, -1]][:, :, None]
    scales = np.ptp(quantiles, axis=1)[:, None, None] * _WARP_SCALES
    y = (x[:, None, None] - centres[..., None]) / scales[..., None]
    u = np.arcsinh(y)
    variance = (u - (u @ mass)[..., None]) ** 2 @ mass
    score = -np.log(scales) - (np.log1p(y * y) @ mass + np.log(variance + 1e-300)) / 2
    # A straight axis is preferred, and a tighter warp counts only while the score keeps rising.
    rising = np.logical_and.accumulate(np.diff(score, prepend=-np.inf) > -1e-3, axis=-1)
    score -= np.arange(len(_WARP_SCALES)) * (0.004 + 1 / count[:, None, None])
    score -= 1e-6 * np.arange(3)[:, None]
    best = np.where(rising, score, -np.inf).reshape(len(x), -1).argmax(1)
    fits, (centre, scale) = np.arange(len(x)), np.divmod(best, len(_WARP_SCALES))
    return np.array([centres[fits, centre], scales[fits, :, scale]])


def _warped(x: Array, warp: Array) -> Array:
    u = np.arcsinh((x - warp[0]) / warp[1])
    return (u - u[:, :1]) / (u[:, -1:] - u[:, :1])


def _unwarped(u: Array, warp: Array, ends: Array) -> Array:
    reach = np.arcsinh((ends - warp[0]) / warp[1])
    x = warp[0] + warp[1] * np.sinh(reach[:, :1] + np.diff(reach) * u)
    x[:, [0, -1]] = ends
    return x
