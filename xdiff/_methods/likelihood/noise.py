"""Measurement noise and time averages, as one parameter with a posterior.

Both turn an Ornstein-Uhlenbeck process, whose lag-one autocorrelation is ρ, into one whose values
have the variance 1 and the autocovariances φ ρᵏ⁻¹. That is as if noise of variance N = 1 − φ / ρ
had been added, which for means is negative. The residuals of the regression on the last value have

    c₁ = φ² (φ − ρ) / (1 − φ²),        cₖ = φ (ρ − φ) (1 − φρ) ρᵏ⁻² / (1 − φ²).

The parameter is the *excess* ℓ = −log(1 − N / (1 − φ)), which at fine steps is the log of the
increments' variance over σ²Δ: zero for clean values, −log 1.5 for means, and positive for noise.
Its likelihood is that of each residual given the last LAGS.
"""

import itertools
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import special

from xdiff._arrays import ramp, ratio
from xdiff._methods.base import Switch
from xdiff._methods.residual_moments import ResidualMoments
from xdiff._moments import layout as L
from xdiff._types import Array

#: What the values may be: clean snapshots, noisy ones, clean means or noisy means.
_NOISY, _MEANS = np.array([0, 1, 0, 1], bool), np.array([0, 0, 1, 1], bool)
#: Their prior, without and with ``cell_methods`` that declare means. The first costs clean data
#: about 2% in squared error. The doubt that it hides is left to the band.
_PRIOR, _DECLARED = np.array([0.96, 0.02, 0.012, 0.008]), np.array([0.05, 0.005, 0.7, 0.245])
#: The likelihood is worked out at the first excesses, and interpolated to the second. Both are
#: stretched at coarse steps, so that the excess of means is always _OF_MEANS on them.
_OF_MEANS = -np.log(1.5)
_COARSE = np.r_[np.arange(-0.48, 0.3, 0.08), np.arange(0.32, 1, 0.15), np.arange(1.1, 7.5, 0.45)]
_FINE = np.r_[np.arange(-92, 120) * 0.005, np.arange(0.6, 7.2, 0.04)]
_WIDTHS = np.gradient(_FINE)
#: A grid's cells are a mixture of the four kinds in fifths. Each cell keeps _OWN of its own prior.
_FIFTHS = np.array([k for k in itertools.product(range(6), repeat=4) if sum(k) == 5])
_OWN = 0.03
_FAINT = (0.05, 0.25)
#: Up to this excess the linear model's correction will do: it is off by a tenth of itself.
_MARKED = 0.03
#: A nonlinear model's lag one is in doubt by this share of its correction, and of the next term.
_NEXT_ORDER = 0.3
#: It is read for the usual step alone. Uneven steps leave a next term of about this share of it.
_UNEVEN = 0.25


def lag_one_of_means(decay: Array) -> Array:
    """The lag-one autocorrelation of means over steps, when the process decays so much in one."""
    return np.expm1(-decay) ** 2 / (2 * (decay + np.expm1(-decay)))


def persistence(memory: Array, excess: Array) -> Array:
    """ρ, from φ and ℓ."""
    return memory / (1 + np.expm1(-excess) * (1 - memory))


def _stretch(memory: Array) -> Array:
    """The excess of means over _OF_MEANS, with a new last axis."""
    decay = -1.5 * np.log(memory)
    for _ in range(6):
        decay *= np.log(memory) / np.log(lag_one_of_means(decay))
    return -np.log1p((memory * np.exp(decay) - 1) / (1 - memory))[..., None] / _OF_MEANS


def autocorrelations(memory: Array, excess: Array) -> Array:
    """Those of the residuals at lags 0 to LAGS, along a new first axis."""
    phi, rho = memory, persistence(memory, excess)
    found = np.ones((L.LAGS + 1, *rho.shape))
    found[1] = phi**2 * (phi - rho) / (1 - phi**2)
    found[2] = phi * (rho - phi) * (1 - phi * rho) / (1 - phi**2)
    for lag in range(3, L.LAGS + 1):
        found[lag] = found[lag - 1] * rho
    return found


@cache
def _refiner() -> Array:
    from scipy.interpolate import CubicSpline

    return CubicSpline(_COARSE, np.eye(len(_COARSE)))(_FINE).T


def straightened(
    moments: ResidualMoments, leak: Array, bend: Array, uneven: Array
) -> tuple[ResidualMoments, Array]:
    """With the lag one of a linear model, where the data's is leak + bend × that; and its error.

    As far as later lags are trusted the model is linear, and the two are only chance.
    """
    found, phi = moments.autocorrelation[..., 1], moments.memory
    nonlinear = 1 - _trust(moments, _implied(moments))
    change, sums = nonlinear * ((found - leak) / bend - found), moments.sums.copy()
    variance = ratio(sums[..., L.PRODUCTS], sums[..., L.PAIRS])
    sums[..., L.PRODUCTS + 1] += change * variance * sums[..., L.PAIRS + 1]
    hidden = found * (1 - phi**2) / phi**2  # About the errors' share of the values' variance.
    following = found * np.hypot(nonlinear * hidden, _UNEVEN * uneven)
    return replace(moments, sums=sums), _NEXT_ORDER * np.hypot(change, following)


def _implied(moments: ResidualMoments) -> Array:
    """The autocorrelations of the linear model that has the residuals' lag one."""
    lag1, phi = moments.autocorrelation[..., 1], moments.memory
    rho = np.clip(phi - lag1 * (1 - phi**2) / phi**2, phi / 2, 1 - 0.01 * (1 - phi))
    return np.moveaxis(autocorrelations(phi, -np.log1p((phi / rho - 1) / (1 - phi))), 0, -1)


def _trust(moments: ResidualMoments, implied: Array) -> Array:
    """The weight of the residuals' later lags against that of lag one alone.

    The formula for c₁ holds for any model to first order, but that for later lags is the linear
    model's. It is in doubt as far as the residuals' variance is not the 1 − φ² of that model.
    """
    lag2, phi = implied[..., 2], moments.memory
    nonlinear = np.abs(np.log((moments.variance + 1e-300) / (1 - phi**2)))
    nonlinear = np.clip(nonlinear - 4 / np.sqrt(moments.n), 0.01, 1)  # Beyond what noise makes.
    nonlinear = nonlinear if phi.shape[-1] == 1 else 1.0  # Other variables bend later lags too.
    return 1 / (1 + moments.pairs * L.LAGS * (nonlinear * lag2) ** 2 / 4)


def _log_likelihood(moments: ResidualMoments, blur: Array) -> Array:
    """Over (fit, variable, fine excess). ``blur`` is how far c₁ may be off for other reasons."""
    model = autocorrelations(moments.memory[..., None], _COARSE * _stretch(moments.memory))
    # Durbin and Levinson's recursion for the filter that whitens the model's residuals.
    taps, left = np.zeros(model.shape), model[0].copy()
    taps[0] = 1
    for k in range(1, L.LAGS + 1):
        reflection = -np.einsum("k...,k...->...", taps[:k], model[k:0:-1]) / left
        taps[1 : k + 1] += reflection * taps[k - 1 :: -1][:k]
        left *= 1 - reflection**2
    lags = np.abs(np.subtract.outer(*2 * [np.arange(L.LAGS + 1)]))
    taps = np.moveaxis(taps, 0, -1)
    # Between gaps, few residuals have a long past, and the later lags count only for those.
    implied, counts = _implied(moments), moments.sums[..., L.PAIRS : L.PRODUCTS]
    found = implied + ratio(counts, counts[..., 1:2]) * (moments.autocorrelation - implied)
    innovation = np.einsum("...k,...k->...", taps @ found[..., lags], taps)
    # Lag one alone is about normal, with Bartlett's variance.
    lag1, trust = found[..., 1:2], _trust(moments, implied)[..., None]
    alone = (model[1] - lag1) ** 2 / (1 - 3 * lag1**2 + 4 * lag1**4)
    loss = trust * np.log(np.maximum(innovation, 0.1 * left)) + (1 - trust) * alone
    # Values that remember little say nothing on how they were observed.
    pairs = moments.pairs / (1 + moments.pairs * blur**2) * ramp(moments.memory, 0.15, 0.35)
    return -pairs[..., None] / 2 * (loss @ _refiner())


def _shapes(memory: Array, reach: Array) -> Array:
    """The prior of the excess under each kind of values, (fit, variable, kind, fine excess).

    Noisy means have an excess below ``reach``.
    """
    above = _FINE - _OF_MEANS

    def slab(excess: Array) -> Array:  # Mostly faint, but any strength is possible.
        return (np.exp(-excess.clip(0) / 0.3) + 0.03) * (excess > 0) * _WIDTHS

    # The excess of means is exact for a linear model, and otherwise at fine steps.
    means = np.exp(-(((above / (0.004 + 0.04 * (1 - memory[..., None]))) ** 2) / 2).clip(0, 700))
    means *= means > 1e-4
    shapes = np.stack(
        np.broadcast_arrays(_FINE == 0, slab(_FINE), means, slab(above) * (reach > _FINE)), -2
    )
    return shapes / shapes.sum(-1, keepdims=True)


@dataclass(frozen=True)
class Excess:
    """The posterior, over (fit, variable)."""

    mean: Array
    variance: Array
    noisy: Array
    means: Array
    #: How much of the smoothing of means the values have, from 0 to 1.
    smoothed: Array
    #: The mean and the deviation under a flat prior.
    free_mean: Array
    free_std: Array

    @property
    def marked(self) -> Array:
        """(fit,): whether it is large enough for the shape of the model to matter."""
        return np.abs(self.mean).max(1) > _MARKED


@dataclass(frozen=True)
class Evidence:
    """What each fit and variable says of how it was observed."""

    #: The prior chance of each kind.
    prior: Array
    likelihood: Array
    shapes: Array
    stretch: Array
    #: (variable,): whether means are declared or forced.
    known: Array

    @classmethod
    def of(
        cls,
        moments: ResidualMoments,
        blur: Array,
        even: Array,
        noise: Switch,
        averaged: Switch,
        declared: Array,
    ) -> "Evidence":
        prior = np.where(declared[:, None], _DECLARED, _PRIOR)
        for switch, kinds in ((noise, _NOISY), (averaged, _MEANS)):
            prior = prior if switch == "auto" else prior * (kinds == switch)
        # Noise on means can look like noise on snapshots, and counts as that unless they are known.
        known = declared | (averaged is True)
        shapes = _shapes(moments.memory, np.where(known, np.inf, 0.0)[:, None])
        shapes *= (prior > 0)[..., None]
        # Means have one length.
        shapes[..., _MEANS, :] *= (even | known)[..., None, None]
        logs = np.where(shapes.any(-2), _log_likelihood(moments, blur), -np.inf)
        likelihood = np.exp((logs - logs.max(-1, keepdims=True)).clip(-600))
        return cls(
            prior / prior.sum(-1, keepdims=True),
            likelihood,
            shapes,
            _stretch(moments.memory)[..., 0],
            known,
        )

    def of_mixtures(self) -> Array:
        """The log likelihood (fit, variable, mixture) of each mixture that the grid may be."""
        by_kind = (self.shapes @ self.likelihood[..., None])[..., 0]
        return np.log(np.einsum("fvk,vmk->fvm", by_kind, self._mixtures()) + 1e-300)

    def _mixtures(self) -> Array:
        return (1 - _OWN) * _FIFTHS / 5 + _OWN * self.prior[:, None]

    def posterior(self, of_others: Array) -> Excess:
        """Given what all other fits and variables say of the mixtures."""
        # Pólya's urn: the mean of the mixtures is the prior, and most grids are of one kind.
        urn = 0.3 * self.prior[:, None] + 1e-200
        chance = (
            special.gammaln(urn + _FIFTHS) - special.gammaln(urn) - special.gammaln(_FIFTHS + 1)
        )
        weights = special.softmax(chance.sum(-1) + of_others, axis=-1)
        prior = np.einsum("fvm,vmk->fvk", weights, self._mixtures())
        joint = prior[..., None] * self.shapes * self.likelihood[..., None, :]
        joint /= joint.sum((-2, -1), keepdims=True)
        # A faint chance of anything else is dropped, so that clean values are left exactly alone.
        if (possible := self.prior[:, 0] > 0).any():
            others = joint[..., 1:, :]
            others *= np.where(possible, ramp(others.sum((-2, -1)), *_FAINT), 1)[..., None, None]
            joint /= joint.sum((-2, -1), keepdims=True)
        kinds, flat = joint.sum(-1), self.likelihood * self.shapes.any(-2) * _WIDTHS
        mean, variance = _moments(joint.sum(-2), self.stretch)
        free_mean, free_variance = _moments(flat / flat.sum(-1, keepdims=True), self.stretch)
        noisy, means = kinds @ _NOISY, kinds @ _MEANS
        # Short of means, and with none known, the values are taken as partly smoothed. Noise of one
        # size would say more than the data do, and bend a σ² that depends on the state.
        partly = np.where(self.known, 0, kinds[..., -1])
        smoothed = means - partly + ~self.known * (joint[..., -1, :] @ _FINE) / _OF_MEANS
        return Excess(
            mean, variance, noisy - partly, means, smoothed, free_mean, np.sqrt(free_variance)
        )


def _moments(weights: Array, stretch: Array) -> tuple[Array, Array]:
    mean = weights @ _FINE
    return stretch * mean, stretch**2 * np.maximum(weights @ _FINE**2 - mean**2, 0)
