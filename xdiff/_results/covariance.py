"""The joint covariance of both curves' coefficients, and the roots from which draws are made."""

import numpy as np

from xdiff._types import Array

#: A direction whose deviation is this far below those of the coefficients has none.
_NEGLIGIBLE = 1e-6
#: The most that a canonical correlation between the curves may be, so that their law has a density.
_TIGHTEST = 0.999


def square_root(covariance: Array) -> tuple[Array, Array]:
    """R with R Rᵀ = covariance, and its pseudo-inverse, whatever the scales of the variables."""
    scale = np.sqrt(np.maximum(np.einsum("...ii->...i", covariance), 1e-300))[..., None]
    values, vectors = np.linalg.eigh(covariance / scale / scale.mT)
    roots = np.sqrt(np.maximum(values, 0))[..., None, :]
    inverse = np.where(roots > _NEGLIGIBLE, 1 / np.maximum(roots, _NEGLIGIBLE), 0)
    return scale * (vectors * roots) @ vectors.mT, (vectors * inverse) @ vectors.mT / scale.mT


def joint_covariance(records: Array, terms: dict[str, int]) -> Array:
    """The covariance of all coefficients of fits that succeeded."""
    size, start = sum(terms.values()), 0
    joint = np.zeros((len(records), size, size))
    for name, m in terms.items():
        block = records[f"{name}_cov"]
        own = block[:, :m, :m] if block.ndim == 3 else block[:, :m, None] * np.eye(m)
        joint[:, start : start + m, start : start + m], start = own, start + m
    across = "cross_cov" if "sigma2" in terms else "posterior_cross_cov"
    if len(terms) == 2 and across in (records.dtype.names or ()):
        # The blocks come from different mixtures, so a canonical correlation may pass 1. Trim it.
        m = next(iter(terms.values()))
        (left, unleft), (right, unright) = (
            square_root(joint[:, :m, :m]),
            square_root(joint[:, m:, m:]),
        )
        u, correlations, v = np.linalg.svd(
            unleft @ records[across][:, :m, : size - m] @ unright.mT, full_matrices=False
        )
        joint[:, :m, m:] = left @ (u * np.minimum(correlations, _TIGHTEST)[:, None]) @ v @ right.mT
        joint[:, m:, :m] = joint[:, :m, m:].mT
    return (joint + joint.mT) / 2
