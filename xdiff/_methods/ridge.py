"""Ella-Mintsa's estimator (arXiv 2307.03960). Equation numbers are the paper's.

N is the number of paths, n the increments in each, and m the number of functions.
"""

import math

import numpy as np

from xdiff._bases import Knotted
from xdiff._methods.base import Interval, Method, Request
from xdiff._methods.least_squares import Choice, LeastSquaresSolver, Normal
from xdiff._methods.quadrature import Rule
from xdiff._moments import layout as L
from xdiff._types import Array


def default_penalty(interval: Interval, one_path: bool) -> str:
    if one_path:
        return "one_path"
    # The experiments on the real line use equation 16, and only the theorem uses 17.
    return "growing" if isinstance(interval, str) else "compact"


def penalty_of(name: str, kappa: float | None, m: int, N: Array, Nn: Array) -> Array:
    if name == "real":
        shape = np.sqrt(m * np.log(Nn) ** 2 / Nn)
    elif name == "one_path":
        shape = m * np.log(Nn / N) / (Nn / N)
    else:
        shape = m * np.log(N) ** (2 if name == "growing" else 1) / Nn
    return shape * (kappa if kappa is not None else 5 if name in ("growing", "real") else 4)


def multiplier(values: Array, pull: Array, bound: Array) -> Array:
    """The least μ ≥ 0 with Σ (pull / (values + μ))² ≤ bound.

    Newton's method on the reciprocal of the norm, which is concave in μ, climbs to it from zero.
    """
    mu, values = np.zeros(len(bound)), np.where(values > 0, values, np.inf)
    for _ in range(100):
        squares = (pull / (values + mu[:, None])) ** 2
        norm = squares.sum(1)
        if not (over := norm > bound * (1 + 1e-13)).any():
            break
        slope = (squares / (values + mu[:, None])).sum(1)
        mu[over] += ((np.sqrt(norm / bound) - 1) * norm)[over] / slope[over]
    return mu


class RidgeSolver(LeastSquaresSolver):
    def __init__(
        self,
        method: Method,
        request: Request,
        *,
        kappa: float | None,
        bound: float | None,
        penalty: str | None,
        standardize: bool,
    ) -> None:
        if request.interval == "growing" and request.paths == 1:
            raise ValueError(
                "interval='growing' is ±√(log N), which is empty for one path. Use 'real' or "
                "(a, b)."
            )
        candidates = list(request.K or request.basis.candidates())
        self._limited = request.K is None and isinstance(request.basis, Knotted)
        if self._limited and request.paths == 1:
            n = max(request.size, 3)
            candidates = [K for K in candidates if K == 1 or math.sqrt(n) / math.log(n) >= K]
        super().__init__(method, request, candidates, standardize)
        self._kappa, self._bound, self._penalty = kappa, bound, penalty

    def half_width(self, plans: Array) -> Array | float:
        paths = self.request.paths
        if self.request.interval == "growing":
            return math.sqrt(math.log(paths))
        return math.log(paths) if paths > 1 else np.log(plans["count"] - 1)

    def choose(self, records: Array, K: int, normal: Normal) -> Choice:
        m = self.request.basis.dimension(K)
        N, Nn = records["n_paths"], records["nobs"]
        records["L"] = self._bound or np.log(Nn)
        one, many = (
            penalty_of(
                self._penalty or default_penalty(self.request.interval, alone),
                self._kappa,
                m,
                N,
                Nn,
            )
            for alone in (True, False)
        )
        allowed = (N > 1) | (np.sqrt(Nn) / np.log(Nn) >= K) | (K == 1 or not self._limited)
        return Choice(
            multiplier(normal.values, normal.pull, m * records["L"]),
            np.where(N > 1, many, one),
            allowed,
        )

    def finish(
        self, records: Array, K: int, normal: Normal, ridge: Array, fitted: Array, rule: Rule
    ) -> Array:
        records["constrained"], records["cap"] = ridge > 0, np.inf
        if self.request.interval == "real":  # Equation 12.
            records["cap"] = (
                np.sqrt(records["L"]) * records["state_unit"] ** 2 / records["time_scale"]
            )
        observed = np.repeat(rule.cells[L.ONES] > 0, self.powers.order, axis=1)
        records["capped"] = np.any(observed & (fitted > records["cap"][:, None]), axis=1)
        return np.minimum(fitted, records["cap"][:, None])
