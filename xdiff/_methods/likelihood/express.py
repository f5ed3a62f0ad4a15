"""The posterior of two curves, expressed in the basis that the user asked for."""

import numpy as np

from xdiff._arrays import diagonal, interpolate, locate
from xdiff._bases import Basis
from xdiff._methods.design import design, spaced
from xdiff._methods.likelihood.curves import NodePosterior
from xdiff._methods.records import BINS
from xdiff._types import Array

#: The cost of a function, in units of the posterior variance. The estimate's risk grows by about
#: this much for each function that it saves.
PENALTY = 1.5e-3


def express(
    records: Array,
    nodes: Array,
    posterior: NodePosterior,
    basis: Basis,
    sizes: dict[str, list[int]],
) -> None:
    """Fill in both curves from their posterior at ``nodes``, choosing among ``sizes``.

    Each size gets the projection that is best in units of the posterior's standard deviation, and
    its contrast is what that loses of the mean. The largest also holds the posterior itself.
    """
    count, edges = nodes.shape[1], records["bin_edges"]
    largest = max(basis.dimension(own[-1]) for own in sizes.values())
    x = spaced(edges, (count - 1) * -(-3 * largest // (2 * count)))
    left, along = locate(nodes, x)
    source, (fits, points) = np.zeros((*x.shape, count)), np.indices(x.shape)
    source[fits, points, left], source[fits, points, left + 1] = 1 - along, along

    maps = {}
    blocks = {"sigma2": slice(0, count), "drift": slice(count, None)}
    for name, own in blocks.items():
        mean, covariance = posterior.mean[:, own, None], posterior.covariance[:, own, own]
        value = source @ mean
        variance = np.maximum(
            ((source @ covariance) * source).sum(-1), 1e-12 * value[..., 0] ** 2 + 1e-300
        )
        weight = (variance * x.shape[1])[..., None] ** -0.5
        maps[name], maps[f"{name}_posterior"], lost = _project(
            records, name, basis, sizes[name], x, weight, weight * source, weight * value
        )
        for key in (name, f"{name}_posterior"):
            records[f"{key}_params"] = (maps[key] @ mean)[..., 0]
            records[f"{key}_cov"] = maps[key] @ covariance @ maps[key].mT
        in_bins = interpolate(spaced(edges, 2 * BINS)[:, 1::2], x, variance)
        risk = (records["bin_count"] * in_bins).sum(1) / np.maximum(records["bin_count"].sum(1), 1)
        records[f"{name}_risk"] = risk * (1 + lost)
    across = posterior.covariance[:, blocks["sigma2"], blocks["drift"]]
    records["cross_cov"] = maps["sigma2"] @ across @ maps["drift"].mT
    records["posterior_cross_cov"] = maps["sigma2_posterior"] @ across @ maps["drift_posterior"].mT
    records["sigma2_edf"], records["drift_edf"] = posterior.edf.T


def _project(
    records: Array,
    name: str,
    basis: Basis,
    sizes: list[int],
    x: Array,
    weight: Array,
    source: Array,
    value: Array,
) -> tuple[Array, Array, Array]:
    """The maps from the nodes to the coefficients of the best size and of the largest, and the
    best one's contrast."""
    chosen, largest = np.zeros((2, len(x), records[f"{name}_params"].shape[1], source.shape[-1]))
    place = (x, records["origin"], records["scale"], records["bin_edges"])
    widest = design(basis, sizes[-1], *place) if basis.nested else None
    best, lost = np.full(len(x), np.inf), np.zeros(len(x))
    for k, K in enumerate(sizes):
        m = basis.dimension(K)
        target = weight * (design(basis, K, *place) if widest is None else widest[..., :m])
        gram = target.mT @ target
        own = diagonal(gram)
        own += 1e-13 * (own.max(1, keepdims=True) if basis.nested else own) + 1e-300
        solved = np.linalg.solve(gram, target.mT @ np.concatenate([source, value], -1))
        contrast = ((value - target @ solved[..., -1:]) ** 2).sum((1, 2))
        records[f"{name}_contrasts"][:, k], records[f"{name}_penalties"][:, k] = (
            contrast,
            PENALTY * m,
        )
        better = contrast + PENALTY * m < best
        best[better], lost[better] = contrast[better] + PENALTY * m, contrast[better]
        records[f"{name}_K_hat"][better], records[f"{name}_penalty"][better] = K, PENALTY * m
        largest[:, :m] = solved[..., :-1]
        chosen[better] = largest[better]
    records[f"{name}_posterior_K_hat"] = sizes[-1]
    return chosen, largest, lost
