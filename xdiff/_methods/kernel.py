"""Nadaraya-Watson estimators with a Gaussian kernel, from the quadrature of the power sums.

The value at a state is a ratio of two sums over the nodes. Its errors come from the coarser view
of it as a weighted mean of the cells' means, which are the fit's ``params``.
"""

import math
from typing import Self

import numpy as np

from xdiff._errors import Status
from xdiff._jit import kernel
from xdiff._methods.base import Method, Request
from xdiff._methods.quadrature import LANES, PowerSolver, Rule, nodes_of
from xdiff._moments import layout as L
from xdiff._moments.powers import PowerCells
from xdiff._moments.survey import Survey
from xdiff._types import Array

ORDER = 8
_MOST_CELLS = 4096


def _weights(x: Array, points: Array, used: Array, bandwidth: Array) -> Array:
    """The kernel between states (fit, x) and points, over its value at the nearest point in use."""
    distance = ((x[..., None] - points[:, None]) / bandwidth[:, None, None]) ** 2
    distance += np.where(used, 0, np.inf)[:, None]
    return np.exp(-0.5 * np.minimum(distance - distance.min(-1, keepdims=True), 1000))


def _states(records: Array, t: Array) -> Array:
    return records["origin"][:, None] + records["scale"][:, None] * t


def kernel_values(records: Array, curve: str, x: Array) -> Array:
    sums = records[f"{curve}_sums"]
    t = nodes_of(np.linspace(0, 1, sums.shape[-1] // ORDER + 1), ORDER)
    order, scale = np.argsort(t), records["scale"]
    places = (x - records["origin"][:, None]) / scale[:, None]
    arrays = (t[order], sums[..., order], records["bandwidth"] / scale, places)
    return _ratios(*map(np.ascontiguousarray, arrays))


@kernel
def _ratios(nodes: Array, sums: Array, bandwidths: Array, x: Array) -> Array:
    """Numerator over denominator at each x, from the nodes whose weight is not lost in rounding."""
    out = np.empty(x.shape)
    for f in range(len(x)):
        used, rate = np.flatnonzero(sums[f, 1]), 0.5 / bandwidths[f] ** 2
        own = nodes[used]
        for i in range(x.shape[1]):
            right = min(np.searchsorted(own, x[f, i]), own.size - 1)
            nearest = min((x[f, i] - own[right]) ** 2, (x[f, i] - own[max(right - 1, 0)]) ** 2)
            above = below = 0.0
            for j, step in ((right, 1), (right - 1, -1)):
                while 0 <= j < own.size:
                    exponent = rate * ((x[f, i] - own[j]) ** 2 - nearest)
                    if exponent > 36:
                        break
                    weight = math.exp(-exponent)
                    above += weight * sums[f, 0, used[j]]
                    below += weight * sums[f, 1, used[j]]
                    j += step
            out[f, i] = above / below
    return out


def kernel_design(records: Array, curve: str, x: Array) -> Array:
    """The weight of each cell's mean in the estimate at states (fit, x)."""
    mass = records[f"{curve}_sums"][:, 1].reshape(len(records), -1, ORDER).sum(-1)
    centres = _states(records, (np.arange(mass.shape[1]) + 0.5) / mass.shape[1])
    weights = _weights(x, centres, mass > 0, records["bandwidth"]) * mass[:, None]
    return weights / weights.sum(-1, keepdims=True)


def _blurred(cells: Array, widths: Array) -> Array:
    """Each row, summed under a Gaussian of height one and of its own width, in cells."""
    out = np.empty(cells.shape)
    for row, width in enumerate(widths):
        reach = min(int(9 * width) + 1, cells.shape[1])
        window = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
        out[row] = np.convolve(cells[row], window)[reach:-reach]
    return out


class KernelSolver(PowerSolver):
    unsuitable = (
        "The bandwidth is too small for the range of the data (the limit is 1/8192 of it; less on "
        "a lazy grid). Give a larger one with Kernel(bandwidth=...), or remove outliers."
    )

    def __init__(
        self, method: Method, request: Request, *, bandwidth: float | None, cells: int | None = None
    ) -> None:
        if request.K is not None:
            raise ValueError("The kernel method has no size K. Set Kernel(bandwidth=...) instead.")
        self.method, self.request, self._bandwidth = method, request, bandwidth
        self.cells = cells or 8 * int(2.5 * request.size**0.2)
        self.candidates = {curve: [self.cells] for curve in method.curves}
        self.powers = PowerCells(np.linspace(0, 1, self.cells + 1), ORDER)

    @property
    def sizes(self) -> dict[str, int]:
        sizes = {"part": 2, "node": self.cells * ORDER}
        for curve in self.method.curves:
            sizes |= {f"{curve}_term": self.cells, f"{curve}_K": 1}
        return sizes

    def prepare(self, survey: Survey) -> None:
        plans, usable = survey.plans, survey.plans["status"] == 0
        plans["start"] = plans["low"]
        plans["width"][usable] = plans["high"][usable] - plans["low"][usable]

    def refined(self, surveys: list[Survey]) -> Self:
        """With enough cells that none is wider than its bandwidth."""
        plans = np.concatenate([survey.plans[survey.plans["status"] == 0] for survey in surveys])
        bandwidth = self._bandwidth or plans["std"] * plans["count"] ** -0.2
        needed = min(int(np.max(plans["width"] / bandwidth, initial=0)) + 1, _MOST_CELLS)
        if needed <= self.cells:
            return self
        return type(self)(self.method, self.request, bandwidth=self._bandwidth, cells=needed)

    def place(self, records: Array, plans: Array) -> None:
        whole, interval = np.c_[plans["low"], plans["high"]], self.request.interval
        records["interval"] = whole if interval is None else interval
        records["support"] = np.clip(records["interval"], whole[:, :1], whole[:, 1:])
        records["origin"], records["scale"] = plans["start"], plans["width"]
        records["status"][np.diff(records["support"])[:, 0] <= 0] = Status.NO_DATA_IN_INTERVAL

    def estimate(self, records: Array, rule: Rule) -> None:
        n, t = records["nobs"], nodes_of(self.powers.edges, ORDER)
        mean = rule.weights[L.ONES] @ t / n
        spread = np.sqrt(np.abs((rule.weights[L.ONES] * (t - mean[:, None]) ** 2).sum(1)) / (n - 1))
        records["bandwidth"] = self._bandwidth or records["scale"] * spread * n**-0.2
        narrow = records["bandwidth"] < 0.5 * records["scale"] / self.cells
        records["status"][narrow] = Status.UNSUITABLE_SETTINGS
        records["bandwidth"][narrow] = records["scale"][narrow]

        fitted = {curve: self._smooth(records, rule, curve, t) for curve in self.method.curves}
        variance = (
            np.maximum(fitted["sigma2"], 1e-12 * fitted["sigma2"].max(1, keepdims=True))
            * records["dt"][:, None]
        )
        squared = rule.squared_residuals("drift", fitted["drift"])
        records["llf"] = -0.5 * (
            rule.weights[L.ONES] * np.log(2 * np.pi * variance) + squared / variance
        ).sum(1)

    def _smooth(self, records: Array, rule: Rule, curve: str, t: Array) -> Array:
        """Fill in one estimate; return it at the nodes, to first order within each cell."""
        weight, response, _, bias = rule.cells[LANES[curve]]
        total, size = rule.totals[LANES[curve][0]], np.where(weight > 0, weight, np.inf)
        records[f"{curve}_sums"] = rule.weights[LANES[curve][1::-1]].swapaxes(0, 1)
        records[f"{curve}_params"], records[f"{curve}_K_hat"] = response / size, self.cells
        records[f"{curve}_penalty"] = records[f"{curve}_penalties"] = 0

        widths = records["bandwidth"] / records["scale"] * self.cells
        mass = np.maximum(_blurred(weight, widths), 1e-100 * total[:, None])

        def smoothed(cells: Array, power: int = 1) -> Array:
            return _blurred(cells * weight**power, widths / power**0.5) / mass**power

        value, step_bias = smoothed(response / size), smoothed(bias / size)
        within = (
            t.reshape(self.cells, ORDER) - (np.arange(self.cells)[:, None] + 0.5) / self.cells
        ) * self.cells
        fitted = (value[..., None] + np.gradient(value, axis=1)[..., None] * within).reshape(
            len(value), -1
        )
        squared = np.maximum(
            rule.squared_residuals(curve, fitted).reshape(*value.shape, ORDER).sum(-1), 0
        )
        records[f"{curve}_contrasts"][:, 0] = squared.sum(1) / total
        # In the tails a cell has too few residuals, so its variance borrows from its neighbours.
        noise = smoothed(squared / size)
        records[f"{curve}_cov"] = noise / size
        variance = (weight * smoothed(records[f"{curve}_cov"], 2)).sum(1) / total
        own = weight / mass
        records[f"{curve}_edf"] = own.sum(1)
        optimism = 2 * (own * noise).sum(1) / total - variance
        self.assess(
            records, rule, curve, fitted, variance, optimism, (weight * step_bias**2).sum(1) / total
        )
        return fitted
