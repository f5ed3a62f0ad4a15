"""The posterior, expressed in the basis that the user asked for."""

from typing import NamedTuple

import numpy as np

from xdiff._bases import Basis, BSpline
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
    shared = source @ rich.covariance
    variance = np.einsum("fxp,fxp->fx", shared, source)
    curve = (source @ rich.mean[..., None])[..., 0]
    variance = np.maximum(variance, 1e-12 * curve**2 + 1e-300)
    share = records["bin_count"] / np.maximum(records["bin_count"].sum(1, keepdims=True), 1)
    inner = variance[:, 1:-1].reshape(len(x), BINS, per_bin)
    records[f"{name}_risk"] = (share * inner.mean(-1)).sum(1)

    weight = (variance * x.shape[1]) ** -0.5
    source, shared, curve = source * weight[..., None], shared * weight[..., None], curve * weight
    whole = np.einsum("fxp,fxp->f", shared, source)
    size = records[f"{name}_params"].shape[1]
    mapping, best = np.zeros((len(x), size, source.shape[2])), np.full(len(x), np.inf)
    widest = (
        design(basis, candidates[usable - 1], x, records["origin"], records["scale"], edges)
        if basis.nested
        else None
    )
    for k, K in enumerate(candidates[:usable]):
        m = basis.dimension(K)
        target = (
            widest[..., :m]
            if widest is not None
            else design(basis, K, x, records["origin"], records["scale"], edges)
        )
        target = target * weight[..., None]
        gram = target.mT @ target
        diagonal = np.einsum("fii->fi", gram)
        diagonal += (
            1e-14 * (diagonal if not basis.nested else diagonal.max(1, keepdims=True)) + 1e-300
        )
        projection = (
            np.linalg.inv(gram) @ (target.mT @ source)
            if basis.compact
            else np.linalg.solve(gram, target.mT @ source)
        )
        missed = curve - (target @ (projection @ rich.mean[..., None]))[..., 0]
        kept = np.einsum("fmp,fmp->f", projection, target.mT @ shared)
        contrast = np.einsum("fx,fx->f", missed, missed) + np.maximum(whole - kept, 0)
        records[f"{name}_contrasts"][:, k], records[f"{name}_penalties"][:, k] = (
            contrast,
            PENALTY * m,
        )
        better = contrast + PENALTY * m < best
        best[better] = contrast[better] + PENALTY * m
        mapping[better, :m] = projection[better]
        records[f"{name}_K_hat"][better], records[f"{name}_penalty"][better] = K, PENALTY * m
    records[f"{name}_params"] = (mapping @ rich.mean[..., None])[..., 0]
    records[f"{name}_cov"] = mapping @ rich.covariance @ mapping.mT
    records[f"{name}_risk"] *= 1 + best - records[f"{name}_penalty"]
    return mapping
