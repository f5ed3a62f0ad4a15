"""A batch of fits that are ready to solve, and the fields of a record that describe their data."""

from dataclasses import dataclass

import numpy as np

from xdiff._arrays import interpolate, ratio, take
from xdiff._errors import FEWEST_INCREMENTS, Status
from xdiff._methods.base import Request
from xdiff._methods.likelihood.axes import Axis
from xdiff._methods.likelihood.jump_curve import jump_variance
from xdiff._methods.likelihood.jumps import JumpLaw
from xdiff._methods.likelihood.noise import Excess
from xdiff._methods.likelihood.observation import Distortion, Observed
from xdiff._methods.records import BINS
from xdiff._moments.pilot import Pilot
from xdiff._moments.rows import Rows
from xdiff._types import Array

#: Noise inflates the pull by exp(excess), but it also flattens wells. So only this power is undone.
_DEFLATED = 0.7


@dataclass(frozen=True)
class Batch:
    #: The rows as they were summed, and as the solver is to read them.
    rows: Rows
    observed: Observed
    pilot: Pilot
    jumps: JumpLaw
    excess: Excess
    #: The range of the standard inputs (fit, input, 2), and of the raw values (fit, variable, 2).
    extents: Array
    extremes: Array
    #: The usual step in the time unit, (fit, 1).
    dt: Array
    #: The number of unbroken runs of increments; infinite if groups take turns.
    runs: Array
    #: Whether the values do what no diffusion does: rest on a bound, or follow a smooth course.
    no_diffusion: Array

    @property
    def distortion(self) -> Distortion:
        return self.observed.distortion

    def natural_units(self) -> tuple[Array, Array]:
        """The typical σ², and the size of a drift that would matter, each (fit, variable).

        That drift is the one that would hold the data together, or the one that they show well
        beyond the pilot's own noise. Measurement noise makes both seem larger than they are.
        """
        rows, d = self.rows, self.rows.mean.shape[-1]
        (mean, variance), share = self.pilot.moments(rows), rows.share()[..., None]
        mean, variance = mean / rows.step[..., None], variance / rows.step[..., None]
        x = rows.inputs[..., :d]
        spread = (share * (x - (share * x).sum(1, keepdims=True)) ** 2).sum(1)
        holding = (share * variance).sum(1) / (2 * np.sqrt(spread + 1e-12))
        level = np.exp((share * np.log(self.process_variance(variance))).sum(1))
        noise = 3 * self.pilot.spent * (share * variance).sum(1) / rows.time.sum(1, keepdims=True)
        shown = np.maximum((share * mean**2).sum(1) - noise, 0)
        return level, np.sqrt(holding**2 + shown) * np.exp(-_DEFLATED * self.excess.mean.clip(0))

    def process_variance(self, observed: Array) -> Array:
        """Roughly σ², from variances (fit, point, variable) of an observed usual step."""
        own = self.distortion
        decay = 2 * own.decay[:, None]
        left = np.maximum(
            observed - own.offset[:, None], observed * np.exp(-self.excess.mean[:, None]) / 2
        )
        return left / own.factor[:, None] * decay / -np.expm1(-decay)


def describe_states(records: Array, batch: Batch, request: Request, axis: Axis, x: Array) -> Array:
    """Fill in the interval, the binned data and the jumps of one variable.

    ``axis`` and the rows' states ``x`` are in standard coordinates. Returns the mean square of a
    jump in each row.
    """
    rows, frame, dt = batch.rows, batch.pilot.frame, batch.dt
    centre, scale = frame.centre[:, :1], frame.scale[:, :1]
    nodes = centre + scale * axis.nodes
    edges = interpolate(np.linspace(0, 1, BINS + 1), np.linspace(0, 1, nodes.shape[1]), nodes)
    records["interval"] = records["support"] = records["data_range"] = edges[:, [0, -1]]

    move = rows.mean[..., 0] + rows.step * frame.mean_rate(rows.inputs)[..., 0]
    sums = rows.count * np.array([1 + 0 * move, rows.step, move, rows.scatter[..., 0, 0] + move**2])
    below = _Running(centre + scale * x, sums, edges[:, [0, -1]])
    if request.interval is not None:
        records["interval"] = request.interval
        support = np.clip(records["interval"], edges[:, :1], edges[:, -1:])
        empty = np.diff(below(support)[0])[:, 0] < FEWEST_INCREMENTS / 2
        records["status"][empty] = Status.NO_DATA_IN_INTERVAL
        records["support"][~empty] = support[~empty]
        places = interpolate(records["support"], edges, np.arange(BINS + 1.0))
        edges = interpolate(
            np.linspace(places[:, 0], places[:, 1], BINS + 1, axis=1), np.arange(BINS + 1.0), edges
        )
        edges[:, [0, -1]] = records["support"]
    count, time, moved, squared = np.diff(below(edges))
    time = np.where(count > 0, time * dt, np.nan)
    records["bin_edges"], records["bin_count"] = edges, count
    records["bin_drift"], records["bin_sigma2"] = scale * moved / time, scale**2 * squared / time

    low, width = edges[:, 0], edges[:, -1] - edges[:, 0]
    # Unbounded bases are scaled so that their larger sizes oscillate all over the interval.
    records["origin"] = low if request.basis.domain[0] == 0 else low + width / 2
    records["scale"] = width / {1.0: 1, np.inf: 8}[request.basis.domain[1]]
    return _describe_jumps(records, batch, axis, x, nodes)


class _Running:
    """The sums (lane, fit, row) of the rows below any state. Each row is spread a little."""

    def __init__(self, x: Array, sums: Array, ends: Array) -> None:
        x = np.where(sums[0] > 0, x.clip(ends[:, :1], ends[:, 1:]), ends[:, 1:])
        order = np.argsort(x, axis=1)
        sums = np.take_along_axis(sums, order[None], -1)
        running = np.cumsum(sums, -1)
        self.sums = np.concatenate([0 * sums[..., :1], running - sums / 2, running[..., -1:]], -1)
        self.x, self.ends = np.c_[ends[:, :1], np.take_along_axis(x, order, 1), ends[:, 1:]], ends

    def __call__(self, x: Array) -> Array:
        return interpolate(x, self.x, self.sums) * (x > self.ends[:, :1])


def _describe_jumps(records: Array, batch: Batch, axis: Axis, x: Array, nodes: Array) -> Array:
    rows, law, scale = batch.rows, batch.jumps, batch.pilot.frame.scale[:, :1]
    squares, rate = law.squares(rows, batch.pilot), np.zeros(nodes.shape)
    if (some := squares.sum(1) > 0).any():
        count = law.chance * rows.count.sum(1)
        rate[some] = jump_variance(*take((axis, x, rows.time, squares, count), some))
    records["jump_variance"] = interpolate(records["bin_edges"], nodes, rate) * scale**2 / batch.dt
    records["jump_rate"], records["jump_pvalue"] = law.chance / records["dt"], law.pvalue
    size = ratio(squares.sum(1), law.chance * rows.count.sum(1))
    records["jump_size_std"] = scale[:, 0] * np.sqrt(size)
    records["jump_size_mean"] = law.mean * records["jump_size_std"]
    return ratio(interpolate(x, axis.nodes, rate) * rows.step, law.chance[:, None])
