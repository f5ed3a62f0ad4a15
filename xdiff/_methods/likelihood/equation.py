"""The equation of a model with several inputs: from coefficients to b and σσᵀ.

In standard coordinates and per usual step, with η a sum of terms,

    bᵢ = unitᵢ ηᵢ,        σᵢ² = levelᵢ (1 + k ηᵢ)^(1 / k),        ρᵢⱼ = tanh ηᵢⱼ.

The power k of the link is 0 (the exponential), ½ or 1.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from xdiff._arrays import SHARED, diagonal
from xdiff._jit import frozen, loop
from xdiff._methods.structure import Structure
from xdiff._products import products, sums_of_products
from xdiff._types import Array

#: 1 + kη is bent over this width, so that it nears zero and never passes it.
SOFT = 0.06
#: log σ² stays within this of its level, and |η| of a correlation within the second.
WIDEST, TIGHTEST = 40.0, 8.0


def log_variance(eta: Array, link: Array) -> tuple[Array, Array]:
    """log(σ² / level), and its derivative by η."""
    if not link.any():
        return eta.clip(-WIDEST, WIDEST), np.ones(eta.shape)
    u, power = 1 + link * eta, np.where(link > 0, link, 1)
    logged = (np.arcsinh(u / SOFT) + np.log(SOFT / 2)) / power
    return np.where(link > 0, logged, eta).clip(-WIDEST, WIDEST), np.where(
        link > 0, 1 / np.hypot(u, SOFT), 1
    )


def predictor(logged: Array, link: float) -> Array:
    """The inverse of `log_variance`."""
    return (SOFT * np.sinh(link * logged - np.log(SOFT / 2)) - 1) / link if link else logged


def correlation(eta: Array) -> Array:
    return np.tanh(eta.clip(-TIGHTEST, TIGHTEST))


def assemble(variances: Array, correlations: Array) -> Array:
    """Matrices (..., variable, variable) from (..., variable) and (..., pair)."""
    d = variances.shape[-1]
    matrices, (i, j) = np.empty((*variances.shape, d)), np.triu_indices(d, 1)
    matrices[..., i, j] = matrices[..., j, i] = correlations * np.sqrt(
        variances[..., i] * variances[..., j]
    )
    diagonal(matrices)[:] = variances
    return matrices


def valid(matrices: Array) -> Array:
    """The same variances, with the correlations made positive semi-definite.

    Correlations that are fitted pair by pair need not fit together. Raising the negative
    eigenvalues to zero mends that, whatever the order of the variables.
    """
    if matrices.shape[-1] < 3:
        return matrices
    deviations = np.sqrt(diagonal(matrices))[..., None]
    values, vectors = np.linalg.eigh(matrices / deviations / deviations.mT)
    roots = vectors * np.sqrt(values.clip(0))[..., None, :]
    roots *= deviations / np.linalg.norm(roots, axis=-1, keepdims=True)
    return roots @ roots.mT


@dataclass(frozen=True)
class Equation:
    """All but the coefficients, for a batch of fits. Points are (fit, point, ...)."""

    structure: Structure = field(metadata=SHARED)
    #: (fit, input, node), and the functions there (fit, node, function). They are linear between.
    nodes: Array
    table: Array
    #: (fit, variable).
    unit: Array
    level: Array
    link: Array

    @cached_property
    def spans(self) -> tuple[Array, Array]:
        """The first function of each input, and which functions go on beyond the nodes."""
        inputs, _, lasting = np.transpose(self.structure.functions)
        first = 1 + np.searchsorted(inputs, np.arange(self.nodes.shape[1] + 1))
        return first, np.append(0.0, lasting)

    def functions(self, v: Array) -> Array:
        """(fit, point, function) at standard inputs (fit, point, input), or the first of them."""
        periodic, (first, lasting) = self.structure.inputs.periodic, self.spans
        out = np.empty((*v.shape[:2], first[v.shape[-1]]))
        _tabulate(
            frozen(v), frozen(self.nodes), frozen(self.table),
            frozen(periodic), frozen(first), frozen(lasting), out,
        )  # fmt: skip
        return out

    def design(self, block: str, functions: Array) -> Array:
        return products(functions, self.structure.columns[block])

    def sums(self, block: str, functions: Array, theta: Array) -> Array:
        """η (fit, point, curve), for θ as (fit, curve, column), or (fit, draw, curve, column).

        Point i has draw i modulo the number of draws.
        """
        (fits, points), draws = functions.shape[:2], theta[0, ..., 0, 0].size
        owner = draws * np.arange(fits)[:, None] + np.arange(points) % draws
        found = sums_of_products(
            functions.reshape(fits * points, -1), self.structure.columns[block],
            theta.reshape(-1, *theta.shape[-2:]).mT, owner.ravel(),
        )  # fmt: skip
        return found.T.reshape(fits, points, -1)

    def drift(self, functions: Array, theta: Array) -> Array:
        return self.unit[:, None] * self.sums("drift", functions, theta)

    def variances(self, functions: Array, theta: Array) -> Array:
        eta = self.sums("variance", functions, theta)
        return self.level[:, None] * np.exp(log_variance(eta, self.link[:, None])[0])

    def correlations(self, functions: Array, theta: list[Array]) -> Array:
        """(fit, point, pair), given the coefficients of all blocks."""
        if len(theta) < 3:
            return np.empty((*functions.shape[:2], 0))
        return correlation(self.sums("correlation", functions, theta[2]))

    def coefficients(self, v: Array, theta: list[Array]) -> tuple[Array, Array]:
        """b (fit, point, variable) and σσᵀ (fit, point, variable, variable) of the anomalies."""
        functions = self.functions(v)
        matrices = assemble(
            self.variances(functions, theta[1]), self.correlations(functions, theta)
        )
        return self.drift(functions, theta[0]), valid(matrices)


@loop
def _tabulate(
    v: Array, nodes: Array, table: Array, periodic: Array, first: Array, lasting: Array, out: Array
) -> None:
    for f in range(v.shape[0]):
        for i in range(v.shape[1]):
            out[f, i, 0] = 1.0
            for j in range(v.shape[2]):
                x = v[f, i, j] - np.floor(v[f, i, j]) if periodic[j] else v[f, i, j]
                left, width = 0, nodes.shape[2] - 1
                while width > 1:  # The number of intervals is a power of two.
                    width //= 2
                    left += width * (x >= nodes[f, j, left + width])
                along = (x - nodes[f, j, left]) / (nodes[f, j, left + 1] - nodes[f, j, left])
                held = min(max(along, 0.0), 1.0)
                for k in range(first[j], first[j + 1]):
                    below, above = table[f, left, k], table[f, left + 1, k]
                    out[f, i, k] = below + (held + lasting[k] * (along - held)) * (above - below)
