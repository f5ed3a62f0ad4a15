"""All that a linear model needs of the increments: their moments up to the second.

For each fit and class of step, the pass adds up u uᵀ, where u holds 1, Δ, the following Δ,
and then for each variable the state, the residual and the following rate.
"""

import numpy as np

from xdiff._arrays import ratio
from xdiff._moments.increments import Increments
from xdiff._moments.pilot import Residuals
from xdiff._moments.rows import Rows
from xdiff._types import Array


def width(variables: int) -> int:
    """The length of u."""
    return 3 + 3 * variables


def add(increments: Increments, found: Residuals, kind: Array | int, sums: Array) -> None:
    """Add to sums (fit, class, u, u), given the class of each step."""
    step, d = increments.step, len(found.r)
    u = np.empty((width(d), increments.size))
    after, used = np.roll(step, -1), increments.counted & (step > 0)
    u[0], u[1], u[2] = 1, step, after
    np.stack([*found.v, *found.r], out=u[3:-d])
    np.multiply(found.moves[:, 1:], ratio(1, after[:-1]), out=u[-d:, :-1])
    u[:, np.flatnonzero(~used)] = 0

    key = increments.fit * sums.shape[1] + kind
    if (key[1:] < key[:-1]).any():
        order = np.argsort(key, kind="stable")
        key, u = key[order], u[:, order]
    starts = np.flatnonzero(np.diff(key, prepend=-1))
    for own, part in zip(key[starts], np.split(u, starts[1:], axis=1), strict=False):
        sums[divmod(own, sums.shape[1])] += part @ part.T


def sigma_rows(sums: Array) -> Rows:
    """2d rows for each class of step that have these moments. The mean lacks the pilot's part.

    Their states are sigma points: the mean state ± the columns of √(d × its covariance). All else
    lies on its regression on the state, and the scatter is what that leaves of the residuals.
    """
    kinds = np.flatnonzero(sums[..., 0, 0].any(0) | ~sums.any())
    sums, d = sums[:, kinds], (sums.shape[-1] - 3) // 3
    count, moments = sums[..., 0, 0], ratio(sums, sums[..., :1, :1])
    mean = moments[..., :1, 3:]
    covariance = moments[..., 3:, 3:] - mean.mT * mean
    slopes = np.linalg.solve(covariance[..., :d, :d] + 1e-12 * np.eye(d), covariance[..., :d, d:])
    scatter = (covariance[..., d:, d:] - covariance[..., d:, :d] @ slopes)[..., :d, :d]
    values, vectors = np.linalg.eigh(covariance[..., :d, :d])
    root = (vectors * np.sqrt(d * values.clip(0))[..., None, :]) @ vectors.mT
    offsets = np.concatenate([root, -root], -2)
    points = mean + np.concatenate([offsets, offsets @ slopes], -1)
    states, residual, following = np.split(points.reshape(len(sums), -1, 3 * d), 3, -1)

    def each(of_class: Array) -> Array:
        return np.repeat(of_class, 2 * d, 1)

    step, kind = moments[..., 0, 1], each(np.tile(kinds, (len(sums), 1)))
    return Rows(
        each(count / (2 * d)), each(np.where(step > 0, step, 1)),
        each(ratio(moments[..., 1, 1], step, 1.0)), kind, 0 * kind, states, residual, residual,
        each(scatter), following, each(moments[..., 0, 2]),
    )  # fmt: skip
