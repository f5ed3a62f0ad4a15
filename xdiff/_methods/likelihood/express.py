"""The posterior, expressed in the basis that the user asked for."""

import math
from typing import NamedTuple

import numpy as np

from xdiff._bases import Basis, BSpline
from xdiff._jit import kernel
from xdiff._methods.algebra import cholesky, dot, product, sandwich, solved, transposed
from xdiff._methods.design import design, spaced
from xdiff._methods.records import BINS
from xdiff._types import Array

#: Per function, in units of the posterior variance.
PENALTY = 4e-4


class Rich(NamedTuple):
    """One curve of several fits, on the solver's spline."""

    knots: int
    edges: Array
    mean: Array
    covariance: Array


def express(
    records: Array, name: str, rich: Rich, basis: Basis, candidates: list[int], usable: int
) -> Array:
    """Fill in one curve from the first ``usable`` candidates; return the map to its coefficients.

    Each size gets the projection that is best in units of the posterior's standard deviation. Its
    contrast is what that loses, of the mean and of the uncertainty, in the same units.
    """
    edges = records["bin_edges"]
    per_bin = -(-max(2 * rich.knots, 3 * basis.dimension(candidates[usable - 1]) // 2, 48) // BINS)
    x = spaced(edges, 2 * per_bin * BINS)[:, 1::2]
    x = np.concatenate([edges[:, :1], x, edges[:, -1:]], axis=1)
    source = design(
        BSpline(), rich.knots, x, rich.edges[:, 0], np.ptp(rich.edges, axis=1), rich.edges
    )
    weight, whole = np.empty(x.shape), np.zeros(len(x))
    _spread(source, rich.mean, rich.covariance, weight, whole)
    share = records["bin_count"] / np.maximum(records["bin_count"].sum(1, keepdims=True), 1)
    variance = weight[:, 1:-1].reshape(len(x), BINS, per_bin) ** -2 / x.shape[1]
    records[f"{name}_risk"] = (share * variance.mean(-1)).sum(1)

    size = records[f"{name}_params"].shape[1]
    mapping, best = np.zeros((len(x), size, source.shape[2])), np.full(len(x), np.inf)
    place = (x, records["origin"], records["scale"], edges)
    widest = design(basis, candidates[usable - 1], *place) if basis.nested else None
    contrast = np.empty(len(x))
    for k, K in enumerate(candidates[:usable]):
        m = basis.dimension(K)
        target = design(basis, K, *place) if widest is None else widest[..., :m]
        _project(
            np.array(target, order="C"), source, weight, whole, rich.mean, rich.covariance,
            basis.nested, best - PENALTY * m, contrast, mapping,
        )  # fmt: skip
        records[f"{name}_contrasts"][:, k] = contrast
        records[f"{name}_penalties"][:, k] = PENALTY * m
        better = contrast < best - PENALTY * m
        best[better] = contrast[better] + PENALTY * m
        records[f"{name}_K_hat"][better], records[f"{name}_penalty"][better] = K, PENALTY * m
    records[f"{name}_params"] = np.einsum("fmp,fp->fm", mapping, rich.mean)
    records[f"{name}_cov"] = sandwich(mapping, rich.covariance, mapping)
    records[f"{name}_risk"] *= 1 + best - records[f"{name}_penalty"]
    return mapping


@kernel
def _spread(source: Array, mean: Array, covariance: Array, weight: Array, whole: Array) -> None:
    """Give each point the weight with which the posterior's variances add up to one.

    ``source`` is multiplied by it, and ``whole`` gets that sum, which a floor may lower.
    """
    for f in range(len(source)):
        shared = product(source[f], covariance[f])
        for i in range(source.shape[1]):
            row = source[f, i]
            variance = max(dot(row, shared[i]), 1e-12 * dot(row, mean[f]) ** 2 + 1e-300)
            weight[f, i] = 1 / math.sqrt(variance * source.shape[1])
            whole[f] += dot(row, shared[i]) * weight[f, i] ** 2
            for j in range(row.size):
                row[j] *= weight[f, i]


@kernel
def _project(
    target: Array,
    source: Array,
    weight: Array,
    whole: Array,
    mean: Array,
    covariance: Array,
    nested: bool,
    to_beat: Array,
    contrast: Array,
    mapping: Array,
) -> None:
    """The contrast of one size; and its map from the rich coefficients, where it is the best."""
    _, points, m = target.shape
    for f in range(len(target)):
        own = target[f]
        for i in range(points):
            for j in range(m):
                own[i, j] *= weight[f, i]
        across = transposed(own)
        gram, largest = product(across, own), 0.0
        for j in range(m):
            largest = max(largest, gram[j, j])
        for j in range(m):
            gram[j, j] += 1e-14 * (largest if nested else gram[j, j]) + 1e-300
        cross = product(across, source[f])
        projection = solved(cholesky(gram, 0.0)[0], cross)
        shared, coefficients, lost = product(cross, covariance[f]), np.empty(m), whole[f]
        for j in range(m):
            coefficients[j] = dot(mean[f], projection[j])
            lost -= dot(shared[j], projection[j])
        lost = max(lost, 0.0)
        for i in range(points):
            lost += (dot(mean[f], source[f, i]) - dot(coefficients, own[i])) ** 2
        contrast[f] = lost
        for j in range(m if lost < to_beat[f] else 0):
            for k in range(projection.shape[1]):
                mapping[f, j, k] = projection[j, k]
