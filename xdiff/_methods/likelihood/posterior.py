"""The posterior of one curve under a quadratic log likelihood, averaged over priors.

A *system* is [[H, g], [gᵀ, 0]] for the log likelihood gᵀθ − θᵀHθ / 2.
"""

import math
from typing import NamedTuple

import numpy as np

from xdiff._jit import helper
from xdiff._methods.algebra import (
    cholesky,
    dot,
    product,
    transposed,
    tridiagonal,
    whitened,
)
from xdiff._methods.likelihood.priors import Priors
from xdiff._types import Array

#: Amplitudes, as root mean squares over the data, and their log prior probabilities.
_LOG_AMPLITUDE = np.linspace(-5.5, 4.5, 32)
_VARIANCE = np.exp(2 * _LOG_AMPLITUDE)
_LOG_CHANCE = -2.5 * np.log1p(((_LOG_AMPLITUDE + 0.7) / 2.6) ** 2)
_LOG_CHANCE -= np.log(np.exp(_LOG_CHANCE).sum())


class Posterior(NamedTuple):
    #: Of all coefficients, this curve's and the others'.
    mean: Array
    covariance: Array
    log_evidence: float
    edf: float
    #: Each prior's log posterior probability.
    log_weights: Array
    #: The average prior covariance of this curve, beyond its base.
    spread: Array


@helper
def posterior(
    system: Array, start: int, nuisance: Array, priors: Priors, alive: Array, full: bool
) -> Posterior:
    """Average over the priors, which apply to the coefficients from ``start`` on.

    The rows of ``nuisance`` are features with unit variance that are integrated out first: the
    base, and the other curve. Only priors that are ``alive`` are weighed. Unless ``full``, the
    covariance and the degrees of freedom are left at zero.
    """
    total, size = system.shape[0] - 1, priors.features.shape[1]
    pulled = product(nuisance, system)
    low, half = cholesky(product(nuisance, transposed(pulled)), 1.0)
    white, carried = whitened(low, pulled), whitened(low, nuisance)
    own, rest = np.empty((white.shape[0], size)), np.empty(white.shape[0])
    for r in range(white.shape[0]):
        rest[r] = white[r, total]
        for j in range(size):
            own[r, j] = white[r, start + j]
    own_t = transposed(own)
    curvature, slope = product(own_t, own), np.empty(size)
    for i in range(size):
        slope[i] = system[start + i, total] - dot(rest, own_t[i])
        for j in range(size):
            curvature[i, j] = system[start + i, start + j] - curvature[i, j]

    log_weights, variances, grams, evidence = _weigh(curvature, slope, priors, alive)
    mean, within, between, spread = _average(slope, priors, log_weights, variances, grams, full)

    # Given this curve, the nuisance is normal and linear in it.
    for r in range(rest.size):
        evidence += 0.5 * rest[r] ** 2
        rest[r] -= dot(mean, own[r])
    carried_t = transposed(carried)
    joint = np.empty(total)
    for i in range(total):
        joint[i] = dot(rest, carried_t[i]) + (mean[i - start] if start <= i < start + size else 0.0)
    edf, covariance = float(priors.base.shape[0]), np.zeros((0, 0))
    if full:
        mapping = product(carried_t, own)
        for i in range(size):
            mapping[start + i, i] -= 1.0
            edf += dot(curvature[i], within[i])
            for j in range(size):
                within[i, j] += between[i, j]
        covariance = product(product(mapping, within), transposed(mapping))
        conditional = product(carried_t, carried)
        for i in range(total):
            for j in range(total):
                covariance[i, j] += conditional[i, j]
    return Posterior(joint, covariance, evidence - half, edf, log_weights, spread)


@helper
def _weigh(
    curvature: Array, slope: Array, priors: Priors, alive: Array
) -> tuple[Array, Array, Array, float]:
    """Each prior's weight, two variances that stand for its amplitudes, and its Gram matrix.

    One reduction to tridiagonal form gives the evidence of every amplitude.
    """
    count, steps = priors.log_prior.size, _VARIANCE.size
    log_weights, variances = np.empty(count), np.zeros((count, 2))
    grams = np.empty(priors.squares[-1])
    pivot, running, logs = np.empty(steps), np.empty(steps), np.empty(steps)
    best = -np.inf
    for k in range(count):
        first, rank = priors.starts[k], priors.starts[k + 1] - priors.starts[k]
        log_weights[k] = priors.log_prior[k] if alive[k] else -np.inf
        if alive[k] and rank:
            features = priors.features[first : first + rank]
            gram = product(features, transposed(product(features, curvature)))
            pull = np.empty(rank)
            for i in range(rank):
                pull[i] = dot(slope, features[i])
                for j in range(rank):
                    grams[priors.squares[k] + i * rank + j] = gram[i, j]
            diagonal, off = tridiagonal(gram, pull)
            for a in range(steps):
                pivot[a], running[a], logs[a] = 1.0, 1.0, _LOG_CHANCE[a]
            for i in range(rank - 1, -1, -1):
                here, link = diagonal[i], off[i + 1] if i + 1 < rank else 0.0
                for a in range(steps):
                    value = 1 + _VARIANCE[a] * (here - _VARIANCE[a] * link / pivot[a])
                    pivot[a] = value if value > 1.0 else 1.0
                    running[a] *= pivot[a]
                if i % 12 == 0:
                    for a in range(steps):
                        logs[a] -= 0.5 * math.log(running[a])
                        running[a] = 1.0
            top = -np.inf
            for a in range(steps):
                logs[a] += 0.5 * _VARIANCE[a] * off[0] / pivot[a]
                top = max(top, logs[a])
            mass = centre = square = 0.0
            for a in range(steps):
                if logs[a] > top - 25:
                    weight, place = math.exp(logs[a] - top), _LOG_AMPLITUDE[a]
                    mass, centre, square = (
                        mass + weight,
                        centre + weight * place,
                        square + weight * place**2,
                    )
            centre /= mass
            width = math.sqrt(max(square / mass - centre**2, 0.0) + 1e-4)
            variances[k, 0], variances[k, 1] = (
                math.exp(2 * (centre - width)),
                math.exp(2 * (centre + width)),
            )
            log_weights[k] += top + math.log(mass)
        best = max(best, log_weights[k])
    mass = 0.0
    for k in range(count):
        mass += math.exp(log_weights[k] - best)
    evidence = best + math.log(mass)
    for k in range(count):
        log_weights[k] -= evidence
    return log_weights, variances, grams, evidence


@helper
def _average(
    slope: Array, priors: Priors, log_weights: Array, variances: Array, grams: Array, full: bool
) -> tuple[Array, Array, Array, Array]:
    """The mixture's mean, its covariance within and between priors, and its prior covariance."""
    size = slope.size
    means, weights = np.zeros((2 * log_weights.size, size)), np.zeros(2 * log_weights.size)
    within, spread, mean = np.zeros((size, size)), np.zeros((size, size)), np.zeros(size)
    mass = 0.0
    for k in range(2 * log_weights.size):
        weights[k] = max(math.exp(log_weights[k // 2]) - 1e-3 / log_weights.size, 0.0)
        mass += weights[k]
    for k in range(2 * log_weights.size):
        weight = weights[k] = weights[k] / mass
        first, rank = priors.starts[k // 2], priors.starts[k // 2 + 1] - priors.starts[k // 2]
        if weight == 0 or rank == 0:
            continue
        features = priors.features[first : first + rank]
        gram = grams[priors.squares[k // 2] : priors.squares[k // 2 + 1]].reshape(rank, rank)
        low, _ = cholesky(gram, 1 / variances[k // 2, k % 2])
        z = np.empty(rank)
        for i in range(rank):
            z[i] = (dot(slope, features[i]) - dot(z[:i], low[i])) / low[i, i]
        for i in range(rank - 1, -1, -1):
            value = z[i] / low[i, i]
            for j in range(i):
                z[j] -= value * low[i, j]
            for j in range(size):
                means[k, j] += value * features[i, j]
        for j in range(size):
            mean[j] += weight * means[k, j]
        if full or (k % 2 and weight > 0.005):
            root = whitened(low, features) if full else features
            square = product(transposed(root), root)
            target = within if full else spread
            factor = (
                weight
                if full
                else 2 * weight * math.sqrt(variances[k // 2, 0] * variances[k // 2, 1])
            )
            for i in range(size):
                for j in range(size):
                    target[i, j] += factor * square[i, j]
    for k in range(weights.size):
        root_weight = math.sqrt(weights[k])
        for j in range(size):
            means[k, j] = root_weight * (means[k, j] - mean[j])
    between = product(transposed(means), means) if full else within
    return mean, within, between, spread


@helper
def nuisance_rows(
    width: int, start: int, base: Array, size: float, other: Array, other_start: int
) -> Array:
    """Rows for ``posterior``: a base of the given size, and the other curve's prior."""
    rows = np.zeros((base.shape[0] + other.shape[1], width))
    for r in range(base.shape[0]):
        for j in range(base.shape[1]):
            rows[r, start + j] = size * base[r, j]
    for r in range(other.shape[1]):
        for j in range(other.shape[0]):
            rows[base.shape[0] + r, other_start + j] = other[j, r]
    return rows


@helper
def prior_root(priors: Priors, size: float, spread: Array) -> Array:
    """A square root of the average prior covariance of a curve."""
    covariance, trace = product(transposed(priors.base), priors.base), 0.0
    for i in range(spread.shape[0]):
        for j in range(spread.shape[0]):
            covariance[i, j] = size**2 * covariance[i, j] + spread[i, j]
        trace += covariance[i, i]
    return cholesky(covariance, 1e-13 * trace)[0]
