"""What the papers' methods share: power sums as a quadrature rule, and their estimated risk.

Sums of the first q powers of the position within a cell give weights at q nodes, such that
Σ weight · f(node) equals Σ f(X) over the cell's increments for every polynomial f of degree
below q. A regression on the increments thus becomes a weighted one on the nodes.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from xdiff._arrays import interpolate
from xdiff._errors import FEWEST_INCREMENTS, Status
from xdiff._methods.base import Solver
from xdiff._methods.diagnose import diagnose
from xdiff._methods.records import BINS, start_records, store_fits
from xdiff._methods.residual_moments import ResidualMoments
from xdiff._moments import layout as L
from xdiff._moments.powers import PowerCells
from xdiff._moments.sums import Sums
from xdiff._moments.survey import Survey
from xdiff._types import Array

#: Per estimate: the lanes of the weight, the response, its square, and its finite-step bias.
LANES = {
    "sigma2": [L.ONES, L.SQUARE, L.SQUARE2, L.SQUARE_BIAS],
    "drift": [L.TIME, L.MOVE, L.MOVE2, L.MOVE_BIAS],
}
#: The noise of each estimate of the finite-step bias, relative to that of the estimate itself.
_BIAS_NOISE = {"sigma2": 0.8, "drift": 0.3}


def nodes_of(edges: Array, order: int) -> Array:
    """The Chebyshev nodes of each cell, in one row."""
    within = (1 + np.cos(np.pi * (np.arange(order) + 0.5) / order)) / 2
    return (edges[:-1, None] + np.diff(edges)[:, None] * within).ravel()


def to_weights(order: int) -> Array:
    """Maps the sums of Chebyshev polynomials over a cell to weights at its nodes."""
    k = np.arange(order)
    return np.cos(np.pi * k * (k[:, None] + 0.5) / order) * np.where(k, 2, 1) / order


@dataclass
class Rule:
    """The sums of several fits, with time in the user's unit."""

    plans: Array
    #: (lane, fit, node), and (lane, fit, cell).
    weights: Array
    cells: Array
    #: (lane, fit), with the increments outside the cells.
    totals: Array

    def squared_residuals(self, curve: str, fitted: Array) -> Array:
        """Weights of the squared residual at each node, given the fit there."""
        weight, response, square, _ = self.weights[LANES[curve]]
        lever = (self.totals[LANES[curve][0]] / self.totals[L.ONES])[:, None]
        return square - lever * fitted * (2 * response - fitted * weight)


class PowerSolver(Solver):
    powers: PowerCells

    @abstractmethod
    def place(self, records: Array, plans: Array) -> None:
        """Fill in the fit's interval and support, and its basis' origin and scale."""

    @abstractmethod
    def estimate(self, records: Array, rule: Rule) -> None: ...

    def solve(self, survey: Survey, sums: Sums, evidence: Array) -> Array:
        moments = sums.bins
        counts = moments[..., 0, L.ONES]
        records = start_records(self.dtype, survey, sums, counts.sum(-1), self.request.size)
        status = records["status"]
        status[(status == 0) & (moments[..., 0, L.MOVE2].sum(-1) == 0)] = Status.CONSTANT
        status[(status == 0) & (counts[..., :-1].sum(-1) < FEWEST_INCREMENTS / 2)] = (
            Status.NO_DATA_IN_INTERVAL
        )
        if (at := status == 0).any():
            part, plans = records[at], np.repeat(survey.plans, survey.groups)[at]
            powers = np.zeros(L.LANES)
            powers[[L.TIME, L.SQUARE, L.SQUARE2, L.SQUARE_BIAS]] = 1, -1, -2, -1
            moments = (
                np.moveaxis(moments[at], -1, 0) * (plans["dt"] ** powers[:, None])[..., None, None]
            )
            # Doubling the step adds less bias than the step has, by what the process forgets.
            memory = np.clip(1 + survey.pilot.slope[at, 0], 0.5, 1)[:, None, None]
            moments[L.SQUARE_BIAS] /= memory**1.7
            moments[L.MOVE_BIAS] /= memory**0.7
            weights = moments[:, :, :-1] @ to_weights(self.powers.order).T
            rule = Rule(
                plans,
                weights.reshape(L.LANES, len(part), -1),
                moments[:, :, :-1, 0],
                moments[..., 0].sum(-1),
            )
            part["dt"] = rule.totals[L.TIME] / rule.totals[L.ONES]
            self.place(part, plans)
            self._bin(part, rule)
            self.estimate(part, rule)
            store_fits(records, at, part)
        diagnose(records, survey, ResidualMoments.of(survey))
        return records

    def _bin(self, records: Array, rule: Rule) -> None:
        plans, occupied = rule.plans, rule.cells[L.ONES] > 0
        edges = plans["start"][:, None] + plans["width"][:, None] * self.powers.edges
        whole = np.c_[plans["low"], plans["high"]]
        ends = np.c_[occupied.argmax(1), occupied.shape[1] - occupied[:, ::-1].argmax(1)]
        covered = np.clip(np.take_along_axis(edges, ends, 1), whole[:, :1], whole[:, 1:])
        # A group covers less than its series does, by more than the cell that holds a last value.
        apart = np.abs(covered - whole) > 0.1 * np.diff(whole)
        records["data_range"] = np.where(
            apart & (rule.totals[L.ONES] == rule.cells[L.ONES].sum(1))[:, None], covered, whole
        )
        records["bin_edges"] = np.linspace(covered[:, 0], covered[:, 1], BINS + 1, axis=1)
        running = np.cumsum(np.insert(rule.cells[[L.ONES, L.TIME, L.MOVE, L.SQUARE]], 0, 0, -1), -1)
        edges = np.clip(edges, covered[:, :1], covered[:, 1:])
        binned = interpolate(records["bin_edges"], edges, running)
        binned[..., 0], binned[..., -1] = 0, running[..., -1]
        count, time, moved, squared = np.diff(binned)
        records["bin_count"] = count
        records["bin_drift"] = moved / np.where(count > 0, time, np.nan)
        records["bin_sigma2"] = squared / np.where(count > 0, count, np.nan)

    def assess(
        self,
        records: Array,
        rule: Rule,
        curve: str,
        fitted: Array,
        variance: Array,
        optimism: Array,
        step_bias: Array,
    ) -> None:
        """Estimate the risk from the fit at the nodes, and its variance and bias in mean square.

        ``optimism`` is how much fitting the noise lowers the misfit that the cells show.
        """
        weight, response = rule.weights[LANES[curve][:2]]
        total = rule.totals[LANES[curve][0]]
        parts = np.array(
            [weight, response - fitted * weight, rule.squared_residuals(curve, fitted)]
        )
        parts = parts.reshape(3, len(total), -1, self.powers.order).sum(-1)
        counts = rule.cells[L.ONES]
        misfit = np.zeros(len(total))
        # The cells' means against the fit, beyond their noise: in wide cells it is least.
        for merged in (1, 4):
            starts = np.arange(0, counts.shape[1], merged)
            n, (size, missed, noise) = (
                np.add.reduceat(counts, starts, 1),
                np.add.reduceat(parts, starts, 2),
            )
            size = np.where(n > 0, size, np.inf)
            excess = ((missed**2 - noise) / size).sum(1) / total + optimism
            error = np.sqrt(2 * ((noise / size) ** 2 * (1 - 1 / np.maximum(n, 1))).sum(1)) / total
            shrunk = excess - error**2 / np.where(excess > error, excess, np.inf)
            misfit = np.maximum(misfit, np.where(excess > error, shrunk, 0))
        step_bias = np.maximum(step_bias - _BIAS_NOISE[curve] * variance, 0)
        records[f"{curve}_variance"], records[f"{curve}_approximation"] = variance, misfit
        records[f"{curve}_step_bias"], records[f"{curve}_risk"] = (
            step_bias,
            variance + misfit + step_bias,
        )
