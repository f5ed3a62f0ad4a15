"""The state behind a noisy or averaged value of one variable, in a model that need not be linear.

A value y is the state x plus an error of variance N(y), which for means is negative and goes with
σ². With p the density of the values, Tweedie's formulas are

    E[x | y] = y + shift,    shift = (N p)′ / p,        Var[x | y] = N (1 + shift′).

So a value on the flank of a well comes from further in, and one on a barrier is more in doubt.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from xdiff._arrays import interpolate, locate, ratio, sum_by
from xdiff._methods.likelihood.axes import Axis, axis_of
from xdiff._moments import layout as L
from xdiff._moments.pilot import Pilot
from xdiff._moments.rows import Rows
from xdiff._types import Array

#: The density and the pilot are smoothed to so many functions on so many nodes: enough for a few
#: wells, or for a wall.
_NODES, _FUNCTIONS = 49, 10
#: Noise is at most nine tenths of the values' variance anywhere, and smoothing at most doubles it.
_SLOPES = (-0.9, 1.0)
#: The derivative φ of a step's expected end by its start is taken to lie within these.
_MEMORIES = (0.3, 1.3)
#: A feature of the residuals counts as far as its square exceeds this many times its variance. One
#: of the density must pass three standard errors, as strong noise magnifies those of chance.
_CAUTION, _CAUTION_OF_SHIFT = 2, 9
#: Gauss and Hermite's rule for the end of a step.
_SHOCKS, _CHANCES = hermegauss(5)
#: Beyond this factor and this skewness, an expansion about the linear model is no guide.
_MOST_BEND, _MOST_SKEW = 1.5, 1.5


@dataclass(frozen=True)
class Values:
    """Smooth curves of the values themselves, over (fit, node)."""

    axis: Axis
    #: The mean move in a usual step and its variance, jumps aside.
    move: Array
    variance: Array
    #: What the pilot's mean lacks of that move, and the pilot's standard deviation.
    missed: Array
    scale: Array
    #: (fit, 1): the number of values.
    count: Array

    @classmethod
    def of(cls, rows: Rows, pilot: Pilot) -> "Values":
        y, n = rows.inputs[..., 0], rows.count.sum(1, keepdims=True)
        held = np.where(rows.count > 0, y, y[:, :1])
        axis = axis_of(y, rows.count, np.c_[held.min(1), held.max(1)], _NODES, _FUNCTIONS, degree=3)
        (left, along), share = locate(axis.nodes, y), rows.share(rows.count)

        def smoothed(values: Array, chance: Array | float = 0.0) -> Array:
            level = (share * values).sum(1, keepdims=True)
            part = share * (values - level)
            sums = sum_by(left, part * (1 - along), _NODES) + sum_by(left + 1, part * along, _NODES)
            theta = _beyond_chance((sums[:, None] @ axis.table)[:, 0], chance)
            return level + (axis.table @ theta[..., None])[..., 0]

        # Noise does not grow with the step, so the pilot's own factors give the usual one.
        usual = pilot.by_class[:, None, L.USUAL_CLASS * pilot.uneven, 0]
        move, variance = (
            rate[..., 0] * usual[..., k] for k, rate in enumerate(pilot.rates(rows.inputs))
        )
        logs, weight = np.log(variance), (rows.tier == L.CORE) / pilot.moments(rows)[1][..., 0]
        scale = np.exp(smoothed(logs).clip(logs.min(1)[:, None], logs.max(1)[:, None]) / 2)
        z = rows.residual[..., 0] * np.sqrt(weight)
        missed = scale * smoothed(z, _CAUTION / n)
        square = (z**2 + weight * rows.scatter[..., 0, 0]) * variance
        square /= interpolate(y, axis.nodes, scale) ** 2
        variance = scale**2 * smoothed(square, 2 * _CAUTION / n).clip(0.5, 2)
        return cls(axis, smoothed(move) + missed, variance, missed, scale, n)

    def mean(self, values: Array) -> Array:
        return (self.axis.mass * values).sum(1, keepdims=True)

    def slope(self, values: Array) -> Array:
        """The derivative of values (..., fit, node)."""
        return np.gradient(values, axis=-1) / np.gradient(self.axis.nodes, axis=-1)

    def error(self, noise: Array, smoothing: Array) -> Array:
        """N, from the mean variances (fit, 1) of its two parts.

        Smoothing is −σ²Δ / 6, and an increment of means has the variance σ²Δ φ^1.5 / 1.5.
        """
        phi = (1 + self.slope(self.move)).clip(*_MEMORIES)
        own = np.maximum(self.variance - 2 * noise, self.variance / 10) / phi**1.5
        return noise + smoothing * own / self.mean(own)

    def shift(self, error: Array) -> Array:
        """By parts, its coefficient on a function f is −E[N f′].

        Each is kept as far as it stands out from chance, so few values give the normal's line.
        """
        table = np.moveaxis(self.axis.table, -1, 0)
        terms = -error * self.slope(table)
        theta = (self.axis.mass * terms).sum(-1, keepdims=True)
        chance = (self.axis.mass * (terms - theta) ** 2).sum(-1, keepdims=True)
        chance *= _CAUTION_OF_SHIFT / self.count
        found = (_beyond_chance(theta, chance) * table).sum(0)
        gaps = np.diff(self.axis.nodes)
        rises = (np.diff(found) / gaps).clip(*_SLOPES) * gaps
        found = np.cumsum(np.insert(rises, 0, 0, 1), 1)
        return found - self.mean(found)

    def at(self, y: Array, values: Array) -> Array:
        return interpolate(y, self.axis.nodes, values)

    def lag_one(self, error: Array, linear: Array) -> tuple[Array, Array]:
        """The residuals' lag-one autocorrelation is leak + bend × (the linear model's), (fit, 1).

        The leak is what the pilot's mean missed. The error of a value enters the residual that ends
        there, and the next one by the state's persistence ρ = (1 + move′) / (1 + shift′). With
        w = 1 / scale, Stein's lemma gives

            E[z₀ z₁] = −E[w₀ (N w ρ)₁ + z₀ (w ρ shift + N (w ρ)′)₁],

        which the linear model takes to be −E[w₀ (N w)₁] times ``linear``, its φ²ρ.
        """
        shift, sd, w = self.shift(error), np.sqrt(self.variance), 1 / self.scale
        carried = w * ((1 + self.slope(self.move)) / (1 + self.slope(shift))).clip(0, 2)
        # A step that is normal about its midpoint has the third cumulant 1.5 V V′.
        skew = (3 * self.slope(sd)).clip(-_MOST_SKEW, _MOST_SKEW)[..., None]
        r = sd[..., None] * (_SHOCKS + skew / 6 * (_SHOCKS**2 - 1)) / np.sqrt(1 + skew**2 / 18)
        ends = (self.axis.nodes + self.move)[..., None] + r

        def paired(start: Array | float, end: Array) -> Array:
            """E[w₀ start₀ end₁]."""
            later = self.at(ends.reshape(len(w), -1), end).reshape(ends.shape)
            return self.mean(w * ((start * later) @ _CHANCES) / _CHANCES.sum())

        found = paired(1, error * carried) + paired(
            r, carried * shift + error * self.slope(carried)
        )
        bend = ratio(found, linear * paired(1, error * w), 1.0)
        leak = paired(r + self.missed[..., None], w * self.missed)
        return leak, bend.clip(1 / _MOST_BEND, _MOST_BEND)


def _beyond_chance(theta: Array, chance: Array | float) -> Array:
    """James and Stein's share of coefficients whose errors have the variance ``chance``."""
    return theta * (1 - ratio(chance, theta**2)).clip(0)


@dataclass(frozen=True)
class Doubt:
    """Var[x | y] as a curve of E[x | y], over (fit, node). It is 0 for exact values."""

    states: Array
    variance: Array

    @classmethod
    def none(cls, fits: int) -> "Doubt":
        return cls(*np.zeros((2, fits, _NODES)))

    def at(self, x: Array) -> Array:
        found = np.zeros(x.shape)
        if (some := self.variance.any(1)).any():
            found[some] = interpolate(x[some], self.states[some], self.variance[some])
        return found


def left_over(nodes: Array, variance: Array, s: Array, b: Array, fastest: Array) -> Array:
    """The likely bias of σ² and then b (fit, 2 × node), where the ``variance`` is negative.

    Means are a negative noise only to first order in the step. These are terms of the next order.
    """

    def slope(values: Array) -> Array:
        return np.gradient(values, axis=1) / np.gradient(nodes, axis=1)

    half = -variance.clip(max=0) / 2
    of_b = half * (slope(slope(b)) + slope(s) / s) * np.minimum(fastest, 1)[:, None]
    return np.c_[np.minimum(half * slope(s) ** 2 / s, s / 2), of_b]


def blurring(nodes: Array, variance: Array) -> Array:
    """The matrices (fit, node, node) that take f to E f(x + e), where e has a variance (fit, node).

    They are two implicit steps of the heat equation, and exact for parabolas. A negative variance
    sharpens by as much as its size would blur.
    """
    gaps, identity = np.diff(nodes), np.eye(nodes.shape[1])
    bends = np.zeros((*nodes.shape, nodes.shape[1]))
    slopes = np.diff(identity, axis=0) / gaps[..., None]
    bends[:, 1:-1] = 2 * np.diff(slopes, axis=1) / (gaps[:, 1:] + gaps[:, :-1])[..., None]
    half = np.linalg.inv(identity - np.abs(variance)[..., None] / 4 * bends)
    return identity + np.sign(variance)[..., None] * (half @ half - identity)
