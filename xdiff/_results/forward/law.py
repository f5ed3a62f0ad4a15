"""The law of a step's standardised shock z, as a rising function z = T(u) of a normal score u.

log T′ is constant for a normal law, a line for a lognormal one, and rises on both sides where the
tails are fat. The spacings of the residuals' quantiles measure T′: they are nearly independent,
and each is a gamma variable whose shape is the count of residuals in it. So the departure of
log T′ from the model's own is a penalised gamma regression on u, and it is kept if it has the
evidence.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from xdiff._moments.screens import SCORES
from xdiff._types import Array

#: T is tabulated at these scores, and is straight beyond them.
GRID = np.linspace(-8, 8, 321)
_CHANCES = special.softmax(-(GRID**2) / 2)
_MIDDLES = (SCORES[1:] + SCORES[:-1]) / 2
#: The quantiles are those of a sample of about this many residuals, if the record is longer.
_SAMPLED = 1 << 16
#: A spacing is off by this much however long the record, as the residuals are the pilot's.
_ROUGH = 0.015
#: A departure needs this log Bayes factor, and this gain in log density for each residual, which
#: is that of a skew of 0.08.
_EVIDENCE, _TRIFLE = 1.0, 5e-4
#: The degrees of freedom that are usual for daily returns, once their volatility is taken out.
_DEGREES = 8
#: Iterations of the regression, and the most jumps in one step beyond their usual count.
_ITERATIONS, _MORE_JUMPS = 8, 4


def _features(u: Array) -> Array:
    """Functions of the score, each times the prior deviation of its coefficient.

    They are a level, a skew, fat tails (lognormal ones, then Student's) and local bumps.
    """
    size = np.hypot(1, u)
    student = np.where(size < 4, size**2, 8 * size - 16)
    bumps = np.exp(-(((u[:, None] - np.arange(-3, 4)) / 0.8) ** 2) / 2)
    return np.c_[np.full(u.size, 10.0), 0.12 * u, 0.3 * size, 0.03 * student, 0.08 * bumps]


def _shape_of_student(degrees: float) -> Array:
    """log T′ at GRID of Student's law, up to a constant."""
    t = special.stdtrit(degrees, special.ndtr(-np.abs(GRID)))
    return (degrees + 1) / 2 * np.log1p(t * t / degrees) - GRID**2 / 2


_AT_MIDDLES, _AT_GRID = _features(_MIDDLES), _features(GRID)


@dataclass(frozen=True)
class Law:
    """The laws of the variables, each with mean 0 and variance 1."""

    #: log T′ at GRID, (variable, score), up to a constant.
    shape: Array

    @classmethod
    def normal(cls, variables: int) -> "Law":
        return cls(np.zeros((variables, GRID.size)))

    @cached_property
    def _standardised(self) -> tuple[Array, Array]:
        slope = np.exp(self.shape)
        values = (slope.cumsum(1) - slope / 2) * (GRID[1] - GRID[0])
        values -= values @ _CHANCES[:, None]
        deviation = np.sqrt(values**2 @ _CHANCES[:, None])
        return values / deviation, self.shape - np.log(deviation)

    @property
    def quantiles(self) -> Array:
        """T at GRID, (variable, score)."""
        return self._standardised[0]

    def log_density(self, z: Array) -> Array:
        """Of independent shocks (point, variable): the sum of log φ(u) − log T′(u)."""
        total = np.zeros(len(z))
        for own, values, log_slope in zip(z.T, *self._standardised, strict=True):
            u = np.interp(own, values, GRID)
            slope = np.interp(u, GRID, log_slope)
            u += (own - own.clip(values[0], values[-1])) * np.exp(-slope)
            total -= (u * u + np.log(2 * np.pi)) / 2 + slope
        return total


def shape_of_cumulants(skew: Array, kurtosis: Array) -> Array:
    """log T′ (variable, score) for a small skew and excess kurtosis, after Cornish and Fisher.

    A lognormal law has log T′ = u skew / 3, and the kurtosis 16 skew² / 9. The rest adds u² / 8
    times itself near the centre.
    """
    skew = skew.clip(-1.5, 1.5)[:, None]
    rest = (kurtosis[:, None] - 16 / 9 * skew**2).clip(-0.3, 0.8)
    return skew / 3 * GRID + rest / 2 * np.hypot(2, GRID)


def jump_mixture(
    variance: Array, count: Array, mean: Array, square: Array
) -> tuple[Array, Array, Array]:
    """A centred step with jumps as normal laws: log weights, means and variances (jumps, point).

    The diffusion has a ``variance``. On average there are ``count`` jumps, whose sizes have a
    ``mean`` and a mean ``square``.
    """
    k = np.arange(int(3 * np.max(count)) + _MORE_JUMPS + 1)[:, None]
    weights = special.xlogy(k, count) - count - special.gammaln(k + 1)
    return weights, (k - count) * mean, variance + k * (square - mean**2)


def shape_of_mixture(log_weights: Array, means: Array, variances: Array) -> Array:
    """log T′ at GRID of a mixture of normal laws, given as (component, 1)."""
    deviations = np.sqrt(variances)
    reach = np.arcsinh(9 * (deviations + np.abs(means)).max() / deviations.min())
    z = (deviations.min() * np.sinh(np.linspace(-reach, reach, 801)) - means) / deviations
    weights = special.softmax(log_weights, 0)
    below, above = ((weights * special.ndtr(side * z)).sum(0).clip(1e-300) for side in (1, -1))
    u = np.where(below < above, special.ndtri(below), -special.ndtri(above))
    density = special.logsumexp(log_weights - z * z / 2 - np.log(deviations), 0)
    return np.interp(GRID, u, -u * u / 2 - density)


def departure(quantiles: Array, count: int, own: Array, clusters: bool) -> Array:
    """What the quantiles at SCORES of ``count`` residuals add to the model's ``own`` log T′.

    Three laws compete: the model's, a smooth change of it, and a smooth change of the normal one.
    Where volatility ``clusters``, the part of it that no memory foresees fattens the tails, and to
    miss them costs far more than to imagine them. A smooth change of Student's law then takes the
    place of the model's.
    """
    spacings = np.diff(quantiles)
    known, counts = np.isfinite(spacings), min(count, _SAMPLED) * np.diff(special.ndtr(SCORES))
    if np.count_nonzero(spacings > 0) < len(SCORES) // 4:  # Too few residuals, or too few values.
        return np.zeros(GRID.size)
    spacings, weights = spacings[known], 1 / (1 / counts[known] + _ROUGH**2)
    weights = weights / _overdispersion(spacings, weights)
    design, scores = _AT_MIDDLES[known], _MIDDLES[known]

    null = _regression(spacings, weights, design[:, :1], np.interp(scores, GRID, own))[0]
    best, shape = null + max(_EVIDENCE, _TRIFLE * weights.sum()), own
    bases = [own, 0 * own]
    if clusters:
        best, bases = -np.inf, [*bases, _shape_of_student(_DEGREES)]
    for base in bases:
        evidence, coefficients = _regression(
            spacings, weights, design, np.interp(scores, GRID, base)
        )
        if evidence > best:
            found = base + _AT_GRID @ coefficients
            # A tail that has not been seen is no thinner than the last part that has.
            held = np.interp(GRID.clip(scores[0], scores[-1]), GRID, found)
            best, shape = evidence, np.maximum(found, held)
    return shape - own


def _regression(
    spacings: Array, weights: Array, design: Array, offset: Array
) -> tuple[float, Array]:
    """The log evidence and the coefficients of a gamma regression with a standard normal prior."""
    precision = (design.T * weights) @ design + np.eye(design.shape[1])
    smoother = np.linalg.solve(precision, design.T * weights)
    offset = offset + np.log(np.average(spacings * np.exp(-offset), weights=weights))
    eta = offset
    for _ in range(_ITERATIONS):
        coefficients = smoother @ (eta - offset + np.minimum(spacings * np.exp(-eta) - 1, 1.5))
        eta = offset + design @ coefficients
    occam = coefficients @ coefficients + np.linalg.slogdet(precision)[1]
    return -weights @ (spacings * np.exp(-eta) + eta) - occam / 2, coefficients


def _overdispersion(spacings: Array, weights: Array) -> float:
    """How much rougher the spacings are than chance makes them, as they are for rounded values."""
    local = (spacings[:-2] + spacings[1:-1] + spacings[2:]) / 3
    rough = np.diff(spacings, 2) / np.maximum(local, 1e-9)
    return max(float(np.mean(rough**2 * weights[1:-1]) / 6) / 1.5, 1.0)
