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
#: A site holds at least this share of the information. A smaller one would round to nothing.
_LEAST_SHARE = 1e-12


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
        kept = np.linalg.inv(_plus_identity(system.H @ self.sites)).mT
        covariance = kept @ (self.sites + self.spread @ kept.mT)
        return (covariance + covariance.mT) / 2, 1 - diagonal(kept)

    def log_evidence(self, system: System) -> Array:
        volume = np.linalg.slogdet(_plus_identity(self.sites @ system.H))[1]
        return ((system.h * self.mean).sum(-1) - volume) / 2 + self.surplus


def _plus_identity(matrices: Array) -> Array:
    """Solve with I + HP, not I + PH: wide priors then scale columns, which costs no digits."""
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
    mean = (sites @ np.linalg.solve(_plus_identity(H @ sites), h))[..., 0]
    return Posterior(mean, sites, spread, probability, surplus)


def _mix(data: System, terms: Terms, final: bool) -> Posterior:
    """The posterior of each term (fit, curve, term, ...), from the data that bear on it alone."""
    ranks = [p.features.shape[-1] for p in terms.catalogue for _ in range(p.chance.shape[1])]
    owner = np.repeat(np.arange(len(ranks)), ranks)
    information, modes = _modes(data, terms.catalogue)
    signal = data.h[..., None, :] @ modes
    # As (..., amplitude, mode): the posterior variance of each mode, and twice its log evidence.
    gain = 1 / (AMPLITUDES[:, None] ** -2 + information[..., None, :])
    twice = gain * signal**2 + np.log(gain)
    twice = _times(twice, np.eye(len(ranks))[owner]) - np.outer(np.log(AMPLITUDES**2), ranks)
    weights, log_evidence = _weigh(twice.mT / 2, terms)

    weight = _times(weights.mT, np.eye(len(ranks))[:, owner])
    within = (modes * np.einsum("...am,...am->...m", weight, gain)[..., None, :]) @ modes.mT
    mean = (within @ data.h[..., None])[..., 0]
    left = (1 + _LEAST_SHARE) * np.eye(mean.shape[-1]) - within @ data.H
    undo = np.linalg.inv(left)
    site, spread, surplus = undo @ within, 0 * within, np.zeros(log_evidence.shape)
    if final:
        second = _second_moment(np.sqrt(weight) * gain * signal, modes, terms.catalogue)
        spread = undo @ (second - mean[..., None] * mean[..., None, :]) @ undo.mT
        surplus = log_evidence - ((data.h * mean).sum(-1) + np.linalg.slogdet(left)[1]) / 2
    return Posterior(mean, (site + site.mT) / 2, spread, weights.sum((-2, -1)), surplus)


def _modes(data: System, catalogue: list[Priors]) -> tuple[Array, Array]:
    """The eigenvalues (..., mode) of ΦᵀHΦ, and Φ times its eigenvectors (..., coefficient, mode).

    The modes of all priors stand side by side.
    """
    values, modes, lead = [], [], data.h.shape[:-1]
    for priors in catalogue:
        features = priors.features[:, None, None]
        information, rotation = np.linalg.eigh(features.mT @ (data.H[..., None, :, :] @ features))
        values.append(information.reshape(*lead, -1))
        modes.append((rotation.mT @ features.mT).reshape(*lead, -1, features.shape[-2]))
    return np.concatenate(values, -1).clip(0), np.concatenate(modes, -2).mT


def _second_moment(sizes: Array, modes: Array, catalogue: list[Priors]) -> Array:
    """Σ m mᵀ over amplitudes and priors, where m sums a prior's modes with these ``sizes``."""
    second, first = 0.0, 0
    for priors in catalogue:
        count, _, rank = priors.features.shape[1:]
        own, first = slice(first, first + count * rank), first + count * rank
        size = sizes[..., own].reshape(*sizes.shape[:-1], count, rank).swapaxes(-2, -3)
        mode = modes.mT[..., own, :]
        summed = size.mT @ size @ mode.reshape(*mode.shape[:-2], count, rank, -1)
        second = second + mode.mT @ summed.reshape(mode.shape)
    return np.asarray(second)


def _times(stack: Array, matrix: Array) -> Array:
    """``stack @ matrix`` as one product, which is much faster than many small ones."""
    return (stack.reshape(-1, len(matrix)) @ matrix).reshape(*stack.shape[:-1], -1)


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
