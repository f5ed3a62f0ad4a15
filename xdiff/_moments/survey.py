"""The survey: from a bounded sample, each series' clock, coordinates, cells, pilot and screens."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xdiff._arrays import choose, ratio, take
from xdiff._errors import Status
from xdiff._moments import layout as L
from xdiff._moments import screens as S
from xdiff._moments.blocks import Block
from xdiff._moments.cells import cells_for, lay_out
from xdiff._moments.clock import set_clocks
from xdiff._moments.frame import frame_of
from xdiff._moments.increments import Increments
from xdiff._moments.inputs import Inputs
from xdiff._moments.local_pilot import LocalPilot
from xdiff._moments.ordinary import odd_stretches
from xdiff._moments.outages import limit_to_memory
from xdiff._moments.pilot import Pilot, Residuals
from xdiff._moments.polynomial_pilot import PolynomialPilot
from xdiff._moments.rows import Rows, padded
from xdiff._moments.sentinels import STAYS, Extremes, sentinels_in
from xdiff._moments.sums import Sums
from xdiff._paths.stamps import Scale
from xdiff._paths.timing import Timing, open_hours
from xdiff._types import Array

#: The pilot has missed something if this many increments, and this share of them, lie where it
#: is off by a deviation in the mean or by a factor of _OFF in the variance, or beyond its cells.
_MANY, _SHARE, _OFF = 100, 1e-4, 4.0
#: A pilot whose variance falls by this factor in a round gets another, up to so many in all.
_SHRUNK, _MOST_ROUNDS = 1.3, 5
#: A step that forgets more than this blurs the pilot at the state where it lands.
_COARSE = 0.05
#: With this share of the steps at rest, none is large or a spike.
_RESTING, _NO_CUT = 0.1, 1e6
#: The screens read at most this many values of a series, in stretches of this length.
_MOST_SCREENED, _STRETCH = 1 << 18, 1024
#: Periods within this share of each other are one cycle, as holidays and months make steps uneven.
_SAME_CYCLE = 0.1


@dataclass
class Survey:
    #: For each series.
    plans: Array
    #: The range of the sample, (variable, series, 2).
    ranges: Array
    pilot: Pilot
    #: (fit, variable), and the sample's sums of z.
    screens: Array
    z_sums: Array
    #: The hours of the day that hold data, one bit each, for intraday data with holes.
    hours: int = 0
    whole: bool = True
    #: The length of a tick in days, if the axis has dates; otherwise negative.
    tick: float = -1.0
    #: The share of the sample's increments that are large or absent.
    rough: float = 1.0

    @property
    def inputs(self) -> Inputs:
        return self.pilot.frame.inputs

    @property
    def groups(self) -> int:
        return len(self.screens) // len(self.plans)

    @cached_property
    def resting(self) -> Array:
        """Whether each (fit, variable) often rests: on a bound as rain does, or between spells."""
        return self.screens["stuck"] > _RESTING

    @cached_property
    def rules(self) -> Array:
        """How large increments are judged: (fit, variable, cut / trust / coarse)."""
        # Between rests, a lone burst is the process itself.
        cut = np.where(self.resting, _NO_CUT, self.screens["cut"])
        return _rules(self.pilot, cut, self.screens["trust"])

    def with_extremes(self, extremes: Extremes) -> "Survey":
        """Flag the series with an infinite value, a sentinel or moves that the sample missed."""
        plans, sentinel = self.plans.copy(), extremes.sentinels(self.ranges)
        found = (plans["status"] == 0) & ~np.isnan(sentinel)
        plans["status"][found], plans["sentinel"][found] = (
            Status.UNDECLARED_SENTINEL,
            sentinel[found],
        )
        moves = (extremes.values[..., 0] < extremes.values[..., 1]).all(0)
        plans["status"][(plans["status"] == Status.CONSTANT) & moves] = Status.MOSTLY_CONSTANT
        infinite = (extremes.values == [-np.inf, np.inf]).any((0, 2))
        plans["status"][infinite] = Status.INFINITE_VALUES
        return replace(self, plans=plans)

    def corrected(self, sums: Sums) -> "Survey | None":
        """A survey with a new pilot or wall wherever the sums of all data ask for one, or None."""
        if self.whole:
            return None
        old, rows = self.pilot, sums.rows(self.pilot)
        lost = _many(rows, _beyond_cells(old, rows))
        reach = np.where(lost[:, None, None] & ~self.inputs.periodic[:, None], sums.extents, np.nan)
        cells = choose(lost, old.cells.reaching(reach[..., 0], reach[..., 1]), old.cells)
        new = replace(old, cells=cells).refitted(rows, under=old)
        (mean, variance), (new_mean, new_variance) = old.moments(rows), new.moments(rows)
        off = ((new_mean - mean) ** 2 > variance) | (
            np.abs(np.log(new_variance / variance)) > np.log(_OFF)
        )
        # A group that the sample hardly saw has no pilot of its own.
        unseen = self.screens["n"][:, 0] < np.minimum(_MANY, rows.count.sum(1) / 4)
        wrong = lost | _many(rows, off.any(-1)) | unseen
        plans, walls = self.plans.copy(), sums.extremes.walls()
        walled = ~np.isnan(walls) & (walls != plans["wall"]) & self.inputs.may_have_wall
        plans["wall"][walled] = walls[walled]
        if wrong.any() or walled.any():
            return replace(self, plans=plans, pilot=choose(wrong, new, old))
        return None


def _many(rows: Rows, which: Array) -> Array:
    return (rows.count * which).sum(1) > _MANY + _SHARE * rows.count.sum(1)


def _beyond_cells(pilot: Pilot, rows: Rows) -> Array:
    count = pilot.cells.warps[..., 4:]
    ends = pilot.cells.states(np.concatenate([0 * count - 1, count + 1], -1))[:, None]
    places = pilot.cells.along_axes(rows.inputs)
    beyond = (places < ends[..., 0]) | (places > ends[..., 1])
    return np.any(beyond & pilot.frame.inputs.binned, axis=-1)


def _rules(pilot: Pilot, cut: Array | float, trust: Array | float) -> Array:
    coarse = np.maximum(2 * pilot.pull, -pilot.slope) > _COARSE
    return np.stack(np.broadcast_arrays(cut, trust, coarse), -1).astype(float)


def take_survey(sample: Block, inputs: Inputs, whole: bool, groups: int, timing: Timing) -> Survey:
    count, states = sample.shape[0], sample.values[: inputs.variables]
    present = np.logical_and.reduce([values == values for values in states]) & ~np.isnan(
        sample.times
    )
    plans = np.zeros(count, L.PLAN)
    plans["sampled"], plans["wall"] = np.count_nonzero(present, axis=(1, 2)), np.nan
    ordered = [np.sort(np.where(present, values, np.nan).reshape(count, -1)) for values in states]
    ranges = _set_status(plans, ordered)
    set_clocks(plans, present, sample.times, timing)
    limit_to_memory(plans, sample, inputs, timing)

    scale, hours = timing.scale, 0
    if timing.even and scale.tick < 1 / 16 and scale.weekday is not None and not present.all():
        times = np.broadcast_to(sample.times, present.shape)[present]
        hours = open_hours(np.unique(times), scale) if scale.tick > 0.9 / 1440 else 0

    increments = Increments(sample, plans, inputs, groups)
    if inputs.may_have_wall:
        _look_at_ends(plans, increments)
    # What is odd among all groups may be ordinary in one.
    if not whole and groups == 1 and (odd := odd_stretches(states)[..., None]).any():
        sample = replace(sample, values=tuple(np.where(odd, np.nan, v) for v in sample.values))
        ordered = [np.sort(np.where(present & ~odd, states[0], np.nan).reshape(count, -1))]
        increments = Increments(sample, plans, inputs, groups)
    pilot = _first_pilot(increments, ordered[0], whole)
    # The first round finds the pilot. The second finds it without the outliers, and screens. It is
    # repeated for the fits in which so many of them had inflated the first that others hid.
    for done in range(_MOST_ROUNDS):
        sums, judged, under = Sums.zero(pilot, count), copy(increments), pilot
        judged.step = increments.step.copy()
        found = sums.add(judged, under, _rules(under, S.CUT, 0.5))
        rows = sums.rows(under)
        pilot = under.refitted(rows, under=under, cap=1.0 if done else S.CUT)
        if done:
            again = _has_shrunk(pilot, under, rows)
            if again.any():  # Among rests all moves are large, and it would shrink without end.
                again &= _still_share(judged, found) < _RESTING
            if not again.any() or done + 1 == _MOST_ROUNDS:
                break
            pilot = choose(again, pilot, under)
    screens = _screens(judged, found, _periods(pilot, plans["usual"].repeat(groups), scale))
    return Survey(
        plans,
        ranges,
        pilot,
        screens,
        sums.z_sums,
        hours,
        whole,
        scale.tick if scale.dated else -1.0,
        (sums.sizes.sum() + np.count_nonzero(~present[plans["status"] == 0])) / present.size,
    )


def _has_shrunk(new: Pilot, old: Pilot, rows: Rows) -> Array:
    """(fit,): whether some variance is typically much smaller under the new pilot."""
    change = np.log(old.rates(rows.inputs)[1] / new.rates(rows.inputs)[1])
    return (rows.share(rows.count)[..., None] * change).sum(1).max(1) > np.log(_SHRUNK)


def _still_share(sample: Increments, found: Residuals) -> Array:
    """(fit,): the share of the steps in which some variable does not move."""
    used, fits = sample.step > 0, len(sample.plans) * sample.groups
    still = used & (found.moves == 0).any(0)
    return ratio(np.bincount(sample.fit, still, fits), np.bincount(sample.fit, used, fits))


def _set_status(plans: Array, ordered: list[Array]) -> Array:
    """Flag the series that cannot be fitted, from sorted samples. Returns their ranges."""
    sizes, status = plans["sampled"], plans["status"]
    last = np.maximum(sizes - 1, 0)
    ranges = np.array([np.c_[each[:, 0], each[np.arange(len(last)), last]] for each in ordered])
    plans["low"], plans["high"] = ranges[0].T
    status[(ranges[..., 0] == ranges[..., 1]).any(0)] = Status.CONSTANT
    with np.errstate(invalid="ignore"):
        sentinel = np.fmax.reduce([sentinels_in(each, sizes) for each in ordered])
    found = ~np.isnan(sentinel) & (status == 0)
    status[found], plans["sentinel"][found] = Status.UNDECLARED_SENTINEL, sentinel[found]
    status[np.isinf(ranges).any((0, 2))] = Status.INFINITE_VALUES
    status[sizes < 4] = Status.TOO_FEW_DATA
    status[sizes == 0] = Status.NO_DATA
    return ranges


def _look_at_ends(plans: Array, sample: Increments) -> None:
    """See what paths do at the ends of their range: stop for good, or come in at the other."""
    x, series = sample.x[0], sample.fit // sample.groups
    size, width = np.abs(sample.difference(x)), sample.spread(plans["high"] - plans["low"])

    def total(which: Array, weights: Array | None = None) -> Array:
        at = np.flatnonzero(which)
        return np.bincount(series[at], None if weights is None else weights[at], len(plans))

    for end in ("low", "high"):
        there = (x == sample.spread(plans[end])) & (sample.step > 0)
        absorbs = (total(there) >= STAYS) & (total(there & (size > 0)) == 0)
        plans["wall"][absorbs] = plans[end][absorbs]
    np.maximum.at(plans["longest"], series, size)
    # The short way round, the leaps of a wrapped angle are like its other moves.
    if (leaps := size > 0.7 * width).any():
        small = (size < 0.3 * width) & (sample.step > 0)
        like = total(leaps, width - size) * total(small) < 3 * total(small, size) * total(leaps)
        between = total(~leaps & (size >= 0.3 * width))
        plans["wraps"] = (
            like & (total(leaps) >= 3 + 10 * between) & (total(small) > 2 * total(leaps))
        )


def _first_pilot(sample: Increments, ordered: Array, whole: bool) -> Pilot:
    """No drift, and the variance that the typical size of a move suggests."""
    inputs, plans, groups = sample.inputs, sample.plans, sample.groups
    frame, d = frame_of(sample), sample.inputs.variables
    if inputs.plain:
        standard = [(ordered - frame.centre) / frame.scale]
        standard[0][plans["status"] > 0] = np.nan
        cells = lay_out(standard, inputs, whole, groups)
    elif inputs.binned:
        standard = [sample.unpack(v).reshape(len(plans), -1) for v in frame.of(sample)[0]]
        cells = cells_for(standard, inputs, whole, groups)
    else:  # The cells go unused.
        cells = lay_out([np.zeros((len(plans), 1))] * len(inputs), inputs, whole, groups)
    each_fit = np.repeat(np.arange(len(plans)), groups)
    cells, frame = take(cells, each_fit), take(frame, each_fit)
    variance = np.pi / 2 * (frame.typical / frame.scale[:, :d]) ** 2
    classes = plans["classes"].max(initial=1, where=plans["status"] == 0)
    by_class, (slope, pull, spent) = (
        np.ones((len(each_fit), classes, d, 2)),
        np.zeros((3, *variance.shape)),
    )
    common = (frame, cells, by_class, slope, pull, spent)
    if inputs.plain:
        return LocalPilot(*common, LocalPilot.flat(variance, cells.widths[0]))
    return PolynomialPilot(*common, *PolynomialPilot.flat(variance, inputs))


def _periods(pilot: Pilot, usual: Array, scale: Scale) -> Array:
    """The cycles (fit, period) in ticks that the steps resolve, and that the model lacks."""
    periods = np.array([scale.year, 1.0]) / scale.tick if scale.timed else [12, 24, 365.25]
    steps = ratio(np.array(periods), usual[:, None])
    paces = pilot.frame.pace[:, None, np.equal(pilot.frame.inputs.kinds, "cycle")]
    followed = (np.abs(steps[..., None] * paces - 1) < _SAME_CYCLE).any(-1)
    return np.where((steps >= 3.9) & ~followed, periods, np.nan)


def _screens(sample: Increments, found: Residuals, periods: Array) -> Array:
    at = np.flatnonzero(sample.counted & (sample.step > 0))
    if sample.groups == 1:  # Long records of many variables are screened in some stretches.
        stride = -(-int(sample.per_series.max()) * len(found.r) // _MOST_SCREENED)
        at = at[at // _STRETCH % stride == 0] if stride > 1 else at
    else:
        at = at[np.argsort(sample.fit[at], kind="stable")]
    used, where = padded(sample.fit[at], len(periods), np.ones(len(at), bool), at)

    def table(values: Array) -> Array:
        return values.take(where) * used if at.size else np.zeros(used.shape)

    tick, driven = table(sample.tick), "driver" in sample.inputs.kinds
    screens = [
        S.screen(used, S.Steps(*map(table, own)), tick, periods, driven)
        for own in zip(
            found.r * found.precision, found.v, found.moves, found.precision, strict=False
        )
    ]
    return np.stack(screens, -1)
