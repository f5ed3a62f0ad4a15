"""Averaging over priors: the posterior of a linear model whose terms have uncertain priors.

A *term* owns some coefficients, and has a catalogue of priors on them: nothing, or θ = a Φ ε with
features Φ, an amplitude a and standard normal ε. With the other terms integrated out, the data say
exp(hᵀθ − θᵀHθ / 2), and one eigendecomposition of ΦᵀHΦ gives the evidence of every amplitude.

To the other terms, the mixture then looks like one normal prior, its *site* P, which gives the
same posterior mean. This is expectation propagation. Arrays have the axes (fit, curve, ...).
"""

from dataclasses import dataclass, field

import numpy as np

from xdiff._arrays import SHARED, diagonal
from xdiff._types import Array

#: The log of an amplitude is Student's t with 4 degrees about −0.7, with scale 1.3: features are
#: usually about half the curve's natural unit, and seldom a hundredth of it or ten times it.
AMPLITUDES = np.exp(np.linspace(-5.5, 4.5, 21))
_AMPLITUDE_PRIOR = (1 + ((np.log(AMPLITUDES) + 0.7) / 1.3) ** 2 / 4) ** -2.5
_AMPLITUDE_PRIOR /= _AMPLITUDE_PRIOR.sum()
#: A free coefficient has this amplitude, which no data notice.
_FREE = 18
#: Terms of one kind learn their prior from each other. The catalogue counts as this many of them.
_CONFIDENCE = 10.0


@dataclass(frozen=True)
class System:
    """A log likelihood hᵀθ − θᵀHθ / 2."""

    H: Array
    h: Array

    @classmethod
    def about(cls, theta: Array, H: Array, score: Array) -> "System":
        """From the information and the score at θ."""
        return cls(H, score + (H @ theta[..., None])[..., 0])


@dataclass(frozen=True)
class Priors:
    """Priors of one rank."""

    #: (fit, prior, coefficient, rank), scaled to unit variance over the data.
    features: Array
    #: (fit, prior).
    chance: Array


@dataclass(frozen=True)
class Terms:
    """Terms that share a catalogue."""

    #: (term, coefficient): the coefficients that each owns.
    columns: Array = field(metadata=SHARED)
    catalogue: list[Priors]
    #: (fit, curve or 1, term or 1): whether a term is free, with the widest prior and no other.
    #: The others are nothing with the chance that the catalogue leaves.
    free: Array
    #: Which of the amplitudes that prior has.
    widest: int = field(default=_FREE, metadata=SHARED)


@dataclass(frozen=True)
class Posterior:
    mean: Array
    sites: Array
    #: The variance between the priors' posterior means, carried back to the sites.
    spread: Array
    #: For each coefficient, the probability that its term is more than nothing.
    probability: Array
    #: The log evidence of the mixtures, over that of their sites.
    surplus: Array

    @classmethod
    def vague(cls, mean: Array) -> "Posterior":
        """A start, in which every term is present."""
        sites = np.zeros((*mean.shape, mean.shape[-1]))
        diagonal(sites)[:] = 0.25
        return cls(mean, sites, 0 * sites, np.ones(mean.shape), np.zeros(mean.shape[:-1]))

    def moments(self, system: System) -> tuple[Array, Array]:
        """The covariance, and the effective degrees of freedom of each coefficient."""
        kept = np.linalg.inv(_plus_identity(self.sites @ system.H))
        covariance = kept @ (self.sites + self.spread @ kept.mT)
        return (covariance + covariance.mT) / 2, 1 - diagonal(kept)

    def log_evidence(self, system: System) -> Array:
        volume = np.linalg.slogdet(_plus_identity(self.sites @ system.H))[1]
        return ((system.h * self.mean).sum(-1) - volume) / 2 + self.surplus


def _plus_identity(matrices: Array) -> Array:
    return matrices + np.eye(matrices.shape[-1])


def average(
    system: System, terms: list[Terms], before: Posterior, final: bool = False
) -> Posterior:
    """Update the sites of these terms, each given the others' as they were.

    The spread and the evidence are worked out only for a ``final`` posterior.
    """
    H, h, size = system.H, system.h[..., None], system.h.shape[-1]
    # With Q = (I + HP)⁻¹, a term's own data are Q_tt⁻¹ (QH)_tt and Q_tt⁻¹ (Qh)_t.
    right = np.concatenate([H, np.broadcast_to(np.eye(size), H.shape), h], -1)
    solved = np.linalg.solve(_plus_identity(H @ before.sites), right)
    sites, spread, probability = (
        before.sites.copy(),
        before.spread.copy(),
        before.probability.copy(),
    )
    surplus = np.zeros(before.surplus.shape)
    for kind in terms:
        i, j = kind.columns[:, :, None], kind.columns[:, None, :]
        given = solved[..., i, np.concatenate([j, np.full((len(j), 1, 1), -1)], -1)]
        own = np.linalg.solve(solved[..., i, size + j], given)
        mixture = _mix(System((own[..., :-1] + own[..., :-1].mT) / 2, own[..., -1]), kind, final)
        sites[..., i, j], spread[..., i, j] = mixture.sites, mixture.spread
        probability[..., kind.columns] = mixture.probability[..., None]
        surplus += mixture.surplus.sum(-1)
    mean = np.linalg.solve(_plus_identity(sites @ H), sites @ h)[..., 0]
    return Posterior(mean, sites, spread, probability, surplus)


def _mix(data: System, terms: Terms, final: bool) -> Posterior:
    """The posterior of each term (fit, curve, term, ...), from the data that bear on it alone."""
    H, h = data.H[..., None, :, :], data.h[..., None, None, :]
    modes, gains, signals, log_ratios = [], [], [], []
    for priors in terms.catalogue:
        features = priors.features[:, None, None]
        information, rotation = np.linalg.eigh(features.mT @ H @ features)
        modes.append(features @ rotation)
        signals.append(h @ modes[-1])
        stretch = 1 + AMPLITUDES[:, None] ** 2 * information.clip(0)[..., None, :]
        # The posterior variance of each mode, as (..., prior, amplitude, mode).
        gains.append(AMPLITUDES[:, None] ** 2 / stretch)
        log_ratios.append(((gains[-1] @ signals[-1].mT ** 2)[..., 0] - np.log(stretch).sum(-1)) / 2)
    weights, log_evidence = _weigh(np.concatenate(log_ratios, -2), terms)

    within, second, first = np.zeros(data.H.shape), np.zeros(data.H.shape), 0
    for mode, gain, signal in zip(modes, gains, signals, strict=True):
        weight = weights[..., first : first + mode.shape[-3], :]
        first += mode.shape[-3]
        within += ((mode * (weight[..., None, :] @ gain)) @ mode.mT).sum(-3)
        if final:
            means = (np.sqrt(weight)[..., None] * gain * signal) @ mode.mT
            means = means.reshape(*means.shape[:-3], -1, means.shape[-1])
            second += means.mT @ means
    mean = (within @ data.h[..., None])[..., 0]
    left = _plus_identity(-within @ data.H)
    undo = np.linalg.inv(left)
    site, spread, surplus = undo @ within, second, np.zeros(log_evidence.shape)
    if final:
        spread = undo @ (second - mean[..., None] * mean[..., None, :]) @ undo.mT
        surplus = log_evidence - ((data.h * mean).sum(-1) + np.linalg.slogdet(left)[1]) / 2
    return Posterior(mean, (site + site.mT) / 2, spread, weights.sum((-2, -1)), surplus)


def _weigh(log_ratio: Array, terms: Terms) -> tuple[Array, Array]:
    """The posterior weight of each (prior, amplitude), and the log evidence against nothing."""
    chance = np.concatenate([priors.chance for priors in terms.catalogue], -1)[:, None, None]
    usual = (chance[..., None] * _AMPLITUDE_PRIOR).reshape(*chance.shape[:3], -1)
    usual = np.concatenate([usual, 1 - usual.sum(-1, keepdims=True)], -1).clip(0)
    widest = np.zeros(usual.shape)
    widest[..., terms.widest] = 1
    flat = log_ratio.reshape(*log_ratio.shape[:3], -1)
    flat = np.concatenate([flat, 0 * flat[..., :1]], -1)
    free = np.broadcast_to(terms.free[..., None], (*flat.shape[:3], 1))
    peak = np.where(np.where(free, widest, usual) > 0, flat, -np.inf).max(-1, keepdims=True)
    likelihood = np.exp((flat - peak).clip(-600, 0))

    prior = usual
    for _ in range(4 if flat[0, ..., 0].size > 1 else 1):
        joint = np.where(free, widest, prior) * likelihood
        total = joint.sum(-1, keepdims=True)
        votes = joint / total * ~free
        prior = _CONFIDENCE * usual + votes.sum((1, 2), keepdims=True) - votes
        prior /= prior.sum(-1, keepdims=True)
    return (joint / total)[..., :-1].reshape(log_ratio.shape), (np.log(total) + peak)[..., 0]


def free_terms(columns: Array, fits: int) -> Terms:
    """Coefficients that are always present, each a term of its own."""
    priors = Priors(np.ones((fits, 1, 1, 1)), np.ones((fits, 1)))
    return Terms(np.asarray(columns)[:, None], [priors], np.ones((fits, 1, 1), bool))
