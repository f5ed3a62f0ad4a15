"""Halconruy and Marie's estimator of the drift (arXiv 2210.13164).

Ψ is the Gram matrix of m orthonormal functions over the data, NT the total time, and L(m) the
greatest sum of their squares.
"""

import math
from functools import cache

import numpy as np

from xdiff._bases import Basis
from xdiff._methods.base import Method, Request
from xdiff._methods.least_squares import Choice, LeastSquaresSolver, Normal
from xdiff._methods.quadrature import Rule
from xdiff._types import Array

#: The paper's open constants, from ``benchmarks/calibrate_projection.py``. Its appendix A.3 asks
#: that d_T ≤ c_T / 2.
C_CAL = 4.0
D_T = 1e8
C_T = 2 * D_T


@cache
def geometry(basis: Basis, K: int) -> tuple[Array, float]:
    """On the reference domain: the matrix that makes the functions orthonormal, and L(m)."""
    m = basis.dimension(K)
    if not basis.compact:
        reach = 2 * m + 10
        functions = basis.evaluate(
            np.linspace(max(basis.domain[0], -reach), reach, 40 * reach + 1), K
        )
        return np.eye(m), float((functions**2).sum(-1).max())
    breaks = basis.breaks(K)
    t, weights = np.polynomial.legendre.leggauss(4 * m // (len(breaks) - 1) + 12)
    widths = np.diff(breaks)[:, None]
    functions = basis.evaluate(np.append(breaks[:-1, None] + widths * (t + 1) / 2, [0, 1]), K)
    gram = (functions[:-2].T * (widths * weights / 2).ravel()) @ functions[:-2]
    orthonormalise = np.linalg.inv(np.linalg.cholesky(gram)).T
    return orthonormalise, float(((functions @ orthonormalise) ** 2).sum(-1).max())


class ProjectionSolver(LeastSquaresSolver):
    def __init__(
        self, method: Method, request: Request, *, kappa: float | None, standardize: bool
    ) -> None:
        candidates = list(request.K or request.basis.candidates())
        super().__init__(method, request, candidates, standardize)
        self._kappa = C_CAL if kappa is None else kappa
        self._checked = request.K is None or len(request.K) > 1

    def _stability(self, records: Array, K: int, normal: Normal) -> tuple[Array, Array]:
        """The left sides of the stability event and of admissibility, each over its right side."""
        basis = self.request.basis
        orthonormalise, greatest = geometry(basis, K)
        width = records["scale"] / records["state_unit"]
        least = normal.values[:, 0]
        if not basis.orthonormal:
            gram = orthonormalise.T @ normal.gram @ orthonormalise
            least = np.linalg.eigvalsh(gram)[:, 0] / width
        inverse = 1 / np.maximum(least, 1e-100)
        time = records["total_time"] / records["time_scale"]
        room = time / np.log(np.maximum(time, math.e)) * width / greatest
        return inverse / (C_T * room), np.maximum(inverse**2, 1) / (D_T * room)

    def choose(self, records: Array, K: int, normal: Normal) -> Choice:
        unstable, inadmissible = (side > 1 for side in self._stability(records, K, normal))
        m = self.request.basis.dimension(K)
        penalty = self._kappa * m * records["time_scale"] / records["total_time"]
        ridge = np.where(unstable & self._checked, np.inf, 0.0)
        return Choice(ridge, penalty, ~(inadmissible & self._checked))

    def finish(
        self, records: Array, K: int, normal: Normal, ridge: Array, fitted: Array, rule: Rule
    ) -> Array:
        records["instability"], inadmissible = self._stability(records, K, normal)
        records["admissible"] = inadmissible <= 1
        known = records["bin_count"] >= np.minimum(20, records["bin_count"].max(1, keepdims=True))
        records["largest_variance"] = np.max(records["bin_sigma2"], axis=1, initial=0, where=known)
        return fitted
