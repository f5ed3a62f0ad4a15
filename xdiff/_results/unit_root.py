"""Inference on a restoring rate κ that stays valid down to a random walk, κ = 0.

For dX = −κ (X − θ) dt + σ dW on N paths of length T, with θ unknown, t = (κ̂ − κ) / stderr is
not standard normal. Its law depends on c = κT and on N alone (it is "local to unity"), and is
Dickey and Fuller's at c = 0, N = 1. It is always close to a normal law, whose mean and spread
`t_law` gives. An interval holds the rates that this law does not reject.

The estimate must be that of maximum likelihood, or have a flat prior. All arguments broadcast.
"""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from xdiff._types import Array

#: The mean and the standard deviation of Dickey and Fuller's t with a constant, sign reversed.
_WALK_MEAN, _WALK_SPREAD = 1.533, 0.840
#: To first order the mean of t is this over √N for many walks from one point,
_MANY_WALKS = 5 / 18**0.5
#: and this over √(Nc) for long records.
_LONG_RECORD = 3 / 2**0.5
#: The standard deviation of t for many walks is 1 + this / N, by simulation.
_MANY_WALKS_SPREAD = 0.42
#: A growth of so many e-folds in a step is as explosive as any, and more would overflow.
_EXPLOSIVE = 50.0
#: Dickey and Fuller's t is a little skewed. So many deviations from its mean, its normal score is
#: greater by so much (from 400,000 simulated walks).
_DEVIATIONS = (-3, -2, -1, 0, 1, 2, 3)
_SURPLUS = (0.29, 0.13, -0.02, -0.04, 0.04, 0.08, 0.06)
#: A random walk's (error × length)² is the inverse of ∫ W², about its mean: very rarely over this.
_WIDEST_WALK = 60
#: Bisections of an interval a few standard errors wide.
_HALVINGS = 32


def t_law(c: ArrayLike, n_paths: ArrayLike = 1) -> tuple[Array, Array]:
    """The mean and the standard deviation of t, joining their limits at c = 0 and c = ∞.

    The bias fades on the explosive side too, and is taken to do so at the same pace.
    """
    n_paths = np.maximum(n_paths, 1)
    walk = _MANY_WALKS + (_WALK_MEAN - _MANY_WALKS) / n_paths
    excess = _MANY_WALKS_SPREAD + (_WALK_SPREAD - 1 - _MANY_WALKS_SPREAD) / n_paths
    fading = 1 / (1 + np.abs(c) * (walk / _LONG_RECORD) ** 2)
    return walk * np.sqrt(fading / n_paths), 1 + excess * fading / n_paths


def walk_pvalue(t: Array, n_paths: ArrayLike = 1) -> Array:
    """The chance of a greater t for random walks, with the skew that `t_law` leaves out.

    Without it, a test at 5% would have the level 4.4%, and less power than theirs.
    """
    mean, spread = t_law(0.0, n_paths)
    z = (t - mean) / spread
    return scipy.special.ndtr(-z - np.interp(z, _DEVIATIONS, _SURPLUS) / np.maximum(n_paths, 1))


def _regression(rate: ArrayLike, stderr: ArrayLike, step: ArrayLike) -> tuple[Array, Array]:
    """The slope (1 − exp(−κΔ)) / Δ of −ΔX / Δ on X, whose t has the law, and its error."""
    decay = np.maximum(np.multiply(rate, step), -_EXPLOSIVE)
    error = np.maximum(stderr * np.exp(-decay), 1e-12 * np.abs(rate) + 1e-300)
    return rate * scipy.special.exprel(-decay), error


def no_pull_pvalue(
    rate: ArrayLike, stderr: ArrayLike, n_paths: ArrayLike = 1, step: ArrayLike = 0.0
) -> Array:
    """The p-value of κ = 0 against κ > 0. ``step`` is the time between values."""
    slope, error = _regression(rate, stderr, step)
    mean, spread = t_law(0.0, n_paths)
    return scipy.special.ndtr((mean - slope / error) / spread)


def rate_interval(
    rate: ArrayLike,
    stderr: ArrayLike,
    length: ArrayLike,
    n_paths: ArrayLike = 1,
    step: ArrayLike = 0.0,
    alpha: float = 0.05,
) -> tuple[Array, Array]:
    """The lower and the upper limit of κ, at level 1 − alpha, from paths of that ``length`` each.

    The lower limit is positive exactly when `no_pull_pvalue` is under alpha / 2. The upper one is
    infinite when values a ``step`` apart may be independent.
    """
    slope, error = _regression(rate, stderr, step)

    def limit(z: float, least: Array | float) -> Array:
        def rejected_as_low(candidate: Array) -> Array:
            mean, spread = t_law(np.maximum(np.abs(candidate * length), least), n_paths)
            return (slope - candidate) / error > mean + z * spread

        # The sign is settled first, since the test need not be monotone very near zero.
        positive = rejected_as_low(np.zeros(()))
        reach = np.abs(slope) + error * (_WALK_MEAN + abs(z))
        low, high = np.where(positive, 0, -reach), np.where(positive, reach, 0)
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            raised = rejected_as_low(middle)
            low, high = np.where(raised, middle, low), np.where(raised, high, middle)
        found = (low + high) / 2
        with np.errstate(divide="ignore"):  # Back from the slope to κ.
            return found / scipy.special.exprel(np.log1p(-np.minimum(found * step, 1)))

    z = -scipy.special.ndtri(alpha / 2)
    # A record with c has (error × length)² N ≈ 2c. Far more than a walk's is measurement noise,
    # whose error has no such bias, so a slightly explosive estimate does not exclude a pull.
    noisy = (np.minimum(error * length, 1e6) ** 2 * n_paths - _WIDEST_WALK) / 2
    return limit(z, 0.0), limit(-z, noisy)
