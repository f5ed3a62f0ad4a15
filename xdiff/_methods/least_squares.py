"""Least squares on a basis, for all candidate sizes: what `Ridge` and `Projection` share."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from xdiff._bases import Knotted
from xdiff._errors import Status
from xdiff._methods.base import Method, Request
from xdiff._methods.design import design
from xdiff._methods.quadrature import LANES, PowerSolver, Rule, nodes_of
from xdiff._moments import layout as L
from xdiff._moments.powers import PowerCells
from xdiff._moments.survey import Survey
from xdiff._types import Array


class Normal(NamedTuple):
    """Normal equations of one size, in standardised units, on the Gram matrix's eigenvectors."""

    gram: Array
    #: Eigenvalues, ascending; those that are zero to rounding are zero.
    values: Array
    vectors: Array
    pull: Array


class Choice(NamedTuple):
    #: What to add to the eigenvalues; infinite for an estimate of zero.
    ridge: Array
    penalty: Array
    #: Whether the size may be selected.
    allowed: Array


def weighted_gram(functions: Array, weights: Array) -> Array:
    """Φᵀ diag(w) Φ, as (fit, m, m), from Φ (fit or 1, node, m) and w (fit, node)."""
    return (functions.mT * weights[:, None]) @ functions


class LeastSquaresSolver(PowerSolver):
    def __init__(
        self, method: Method, request: Request, candidates: list[int], standardize: bool
    ) -> None:
        self.method, self.request, (self.curve,) = method, request, method.curves
        self.standardize = standardize
        self.candidates = {self.curve: candidates}
        basis, largest = request.basis, max(candidates)
        if isinstance(basis, Knotted):
            order, fine = (
                max(8, 2 * basis.degree + 2),
                np.linspace(0, 1, 33 if largest <= 8 else 129),
            )
        else:  # Global functions oscillate fastest near the ends.
            order, fine = (
                8,
                np.sin(np.linspace(0, np.pi / 2, 8 * max(basis.dimension(largest), 6) + 1)) ** 2,
            )
        edges = np.unique(np.concatenate([fine, *(basis.breaks(K) for K in candidates)]))
        self.powers = PowerCells(edges[np.append(np.diff(edges) > 1e-13, True)], order)
        self.unsuitable = (
            f"The {basis.name} basis lives on {basis.domain}, and near zero, which the data do "
            "not. Use standardize=True, or another basis."
        )

    @abstractmethod
    def choose(self, records: Array, K: int, normal: Normal) -> Choice: ...

    @abstractmethod
    def finish(
        self, records: Array, K: int, normal: Normal, ridge: Array, fitted: Array, rule: Rule
    ) -> Array:
        """Fill in the method's own fields for fits of size K; return the final fit at the nodes."""

    def half_width(self, plans: Array) -> Array | float:
        """Half the standardised width of a named interval."""
        raise NotImplementedError

    def _frame(self, plans: Array) -> tuple[Array, Array, Array]:
        """Per series: the standardised state's zero and unit, and the interval."""
        basis, interval = self.request.basis, self.request.interval
        zero, unit = np.zeros(len(plans)), np.ones(len(plans))
        if self.standardize:
            zero = plans["low" if basis.domain == (0, np.inf) else "mean"]
            unit = plans["std"]
        if interval is None:
            return zero, unit, np.c_[plans["low"], plans["high"]]
        if not isinstance(interval, str):
            return zero, unit, np.broadcast_to(interval, (len(plans), 2))
        ends = np.multiply.outer(self.half_width(plans) * np.ones(len(plans)), [-1, 1])
        if not basis.compact:
            ends = np.clip(ends * (np.inf if interval == "real" else 1), *basis.domain)
        return zero, unit, zero[:, None] + unit[:, None] * ends

    def prepare(self, survey: Survey) -> None:
        basis, usable = self.request.basis, np.flatnonzero(survey.plans["status"] == 0)
        plans = survey.plans[usable]
        zero, unit, ends = self._frame(plans)
        if not basis.compact:
            ends = np.clip(ends, plans["low"][:, None], plans["high"][:, None])
            middle = design(
                basis, max(self.candidates[self.curve]), ends.mean(1, keepdims=True), zero, unit
            )
            out_of_reach = np.abs(middle).max((1, 2), initial=0) < 1e-6 * (not self.standardize)
            plans["status"][out_of_reach | (ends[:, 0] < zero + basis.domain[0] * unit)] = (
                Status.UNSUITABLE_SETTINGS
            )
        plans["start"], plans["width"] = ends[:, 0], ends[:, 1] - ends[:, 0]
        plans["status"][plans["width"] <= 0] = Status.NO_DATA_IN_INTERVAL
        survey.plans[usable] = plans

    def place(self, records: Array, plans: Array) -> None:
        zero, unit, ends = self._frame(plans)
        basis = self.request.basis
        records["interval"] = records["support"] = ends
        records["state_unit"] = unit
        records["origin"], records["scale"] = (
            (plans["start"], plans["width"]) if basis.compact else (zero, unit)
        )
        if self.request.interval is None and not basis.compact:
            records["support"] = zero[:, None] + unit[:, None] * basis.domain

    def _design(self, K: int, records: Array, plans: Array) -> Array:
        """The functions at the nodes, on the reference domain; shared by all fits if compact."""
        basis, t = self.request.basis, nodes_of(self.powers.edges, self.powers.order)[None]
        if not basis.compact:
            t = (
                plans["start"][:, None] + plans["width"][:, None] * t - records["origin"][:, None]
            ) / records["scale"][:, None]
        return design(basis, K, t, np.zeros(1), np.ones(1))

    def estimate(self, records: Array, rule: Rule) -> None:
        curve, basis, candidates = self.curve, self.request.basis, self.candidates[self.curve]
        weight, response, _, _ = rule.weights[LANES[curve]]
        total, _, square, _ = rule.totals[LANES[curve]]
        unit = records["state_unit"]
        records["total_time"] = rule.totals[L.TIME]
        records["time_scale"] = (
            unit**2 * rule.totals[L.ONES] / rule.totals[L.SQUARE] if self.standardize else 1
        )
        # The estimate's standardised unit, and what the standardised functions are multiplied by.
        size = unit ** (2 if curve == "sigma2" else 1) / records["time_scale"]
        stretch = np.sqrt(unit / records["scale"]) if basis.orthonormal else np.ones(len(unit))
        weight = weight * (stretch**2 / total)[:, None]
        response = response * (stretch / size / total)[:, None]

        def equations(K: int) -> tuple[Array, Array]:
            functions = self._design(K, records, rule.plans)
            return weighted_gram(functions, weight), (response[:, None] @ functions)[:, 0]

        widest = equations(max(candidates)) if basis.nested else None
        solved, criteria = [], []
        for k, K in enumerate(candidates):
            m = basis.dimension(K)
            gram, pull = (widest[0][:, :m, :m], widest[1][:, :m]) if widest else equations(K)
            values, vectors = np.linalg.eigh(gram)
            values[values < 1e-14 * values[:, -1:]] = 0
            normal = Normal(
                gram, values, vectors, np.where(values > 0, (pull[:, None] @ vectors)[:, 0], 0)
            )
            choice = self.choose(records, K, normal)
            a = normal.pull / np.where(values > 0, values + choice.ridge[:, None], 1)
            contrast = (a * (a * values - 2 * normal.pull)).sum(1)
            if curve == "sigma2":  # The drift's contrast has no such term: dX has no square.
                contrast += square / total / size**2
            records[f"{curve}_contrasts"][:, k] = np.where(choice.allowed, contrast, np.nan)
            records[f"{curve}_penalties"][:, k] = np.where(choice.allowed, choice.penalty, np.nan)
            criteria.append(np.where(choice.allowed, contrast + choice.penalty, np.inf))
            solved.append((normal, choice))

        selected = np.argmin(criteria, axis=0)
        records[f"{curve}_params"] = records[f"{curve}_cov"] = 0
        for k in np.unique(selected):
            at, (normal, choice) = selected == k, solved[k]
            part = records[at]
            part[f"{curve}_K_hat"], part[f"{curve}_penalty"] = candidates[k], choice.penalty[at]
            own = Rule(rule.plans[at], rule.weights[:, at], rule.cells[:, at], rule.totals[:, at])
            self._report(
                part,
                own,
                candidates[k],
                Normal(*(array[at] for array in normal)),
                choice.ridge[at],
                size[at],
                stretch[at],
            )
            records[at] = part

    def _report(
        self,
        records: Array,
        rule: Rule,
        K: int,
        normal: Normal,
        ridge: Array,
        size: Array,
        stretch: Array,
    ) -> None:
        """Coefficients, their sandwich covariance and the risk, in the data's units."""
        curve, basis = self.curve, self.request.basis
        m, total = basis.dimension(K), rule.totals[LANES[curve][0]]
        inverse = np.where(
            normal.values > 0, 1 / np.maximum(normal.values + ridge[:, None], 1e-300), 0
        )
        functions = self._design(K, records, rule.plans)
        rotation = normal.vectors * stretch[:, None, None]
        a = (rotation @ (inverse * normal.pull * size[:, None])[..., None])[..., 0]
        fitted = (functions @ a[..., None])[..., 0]

        squared = rule.squared_residuals(curve, fitted)
        meat = weighted_gram(functions, squared) / total[:, None, None] ** 2
        # The quadrature is not exact at this degree, so rounding could leave it indefinite.
        values, vectors = np.linalg.eigh(meat)
        root = (
            inverse[..., None] * (rotation.mT @ vectors) * np.sqrt(np.maximum(values, 0))[:, None]
        )
        variance = (normal.values[..., None] * root**2).sum((1, 2))
        bias = (rule.weights[LANES[curve][3]][:, None] @ functions @ rotation)[:, 0] / total[
            :, None
        ]
        norm = np.sqrt(records["scale"]) if basis.orthonormal else np.ones(len(a))
        root = rotation @ root * norm[:, None, None]
        records[f"{curve}_params"][:, :m], records[f"{curve}_cov"][:, :m, :m] = (
            a * norm[:, None],
            root @ root.mT,
        )
        records[f"{curve}_edf"] = (inverse * normal.values).sum(1)

        n, outside = (
            records["nobs"],
            rule.totals[LANES[curve][2]] - rule.cells[LANES[curve][2]].sum(1),
        )
        records["llf"] = (
            -n / 2 * (1 + np.log(2 * np.pi * np.maximum((squared.sum(1) + outside) / n, 1e-300)))
        )
        fitted = self.finish(records, K, normal, ridge, fitted, rule)
        self.assess(
            records,
            rule,
            curve,
            fitted,
            variance,
            variance,
            (normal.values * (inverse * bias) ** 2).sum(1),
        )
