"""The survey: from a bounded sample, each series' clock, cells, rough fit and screens."""

from dataclasses import dataclass, replace

import numpy as np

from xdiff._errors import Status
from xdiff._moments import layout as L
from xdiff._moments.blocks import Block
from xdiff._moments.clock import set_clocks
from xdiff._moments.rough import survey_all
from xdiff._paths.timing import Timing, open_hours
from xdiff._types import Array

#: Customary codes for a missing value.
_CODES = [99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 99999, 999999, 32767, 32768, 9.99e8]
_CODES += [1e20, 1e30, 1e33, 1e34, 1e35, 1e36, 1e37, 1e38]
_SENTINELS = np.array([-99, *_CODES, *np.negative(_CODES)])
_LEVELS = np.linspace(0, 1, 33)


@dataclass
class Survey:
    plans: Array
    screens: Array
    roughs: Array
    #: The hours of the day that hold data, one bit each, for intraday data with holes.
    hours: int = 0
    whole: bool = True

    def with_extremes(self, *extremes: Array) -> "Survey":
        """Flag the series whose least or greatest value is a sentinel that the sample missed."""
        plans = self.plans.copy()
        for value in extremes:
            known = np.flatnonzero((plans["status"] == 0) & np.isfinite(value))
            found = known[is_sentinel(value[known], plans["low"][known], plans["high"][known])]
            plans["status"][found], plans["sentinel"][found] = (
                Status.UNDECLARED_SENTINEL,
                value[found],
            )
        return replace(self, plans=plans)


def cells_for(size: Array | int, whole: bool, groups: int) -> Array:
    """How many cells a series gets. A sample needs spare ones, for states that it missed."""
    if not whole:
        return np.full(np.shape(size), 1024 if groups <= 16 else 256)
    return np.select([np.less(size, 1500), np.less(size, 20_000)], [96, 256], 512)


def take_survey(sample: Block, whole: bool, groups: int, timing: Timing) -> Survey:
    count = len(sample.values)
    values = sample.values
    if (absent := (values == L.FILL) | np.isnan(sample.ticks)).any():
        values = np.where(absent, np.nan, values)
        values.flags.writeable = False
    present = values == values
    plans = np.zeros(count, L.PLAN)
    plans["sampled"] = np.count_nonzero(present, axis=(1, 2))
    _lay_out(plans, np.sort(values.reshape(count, -1)), whole, groups)
    set_clocks(plans, present, sample.ticks, timing)

    screens = np.zeros((count, groups), L.SCREEN)
    nodes = min(L.NODES, values[0].size // 20 + 3)
    roughs = np.zeros((count, groups, nodes, 3))
    scale = timing.scale
    periods = (
        np.array([scale.year, 1.0]) / scale.tick if scale.timed else np.array([12, 24, 365.25])
    )
    survey_all(values, sample.ticks, sample.labels, periods, plans, screens, roughs)

    hours = 0
    if timing.even and scale.tick < 1 / 16 and scale.weekday is not None and not present.all():
        times = np.broadcast_to(sample.ticks, present.shape)[present]
        hours = open_hours(np.unique(times), scale) if scale.tick > 0.9 / 1440 else 0
    return Survey(plans, screens, roughs, hours, whole)


def is_sentinel(value: Array, low: Array | float, high: Array | float) -> Array:
    """Whether each value is a customary code, far outside the range of the others."""
    coded = np.any(np.abs(value[:, None] - _SENTINELS) <= 1e-6 * np.abs(_SENTINELS), axis=1)
    return coded & (np.maximum(low - value, value - high) > 0.25 * (high - low))


def _lay_out(plans: Array, ordered: Array, whole: bool, groups: int) -> None:
    """Set each series' status and cells, from its sorted sample."""
    last = np.maximum(plans["sampled"] - 1, 0)[:, None]
    rows = np.arange(len(plans))[:, None]
    quantiles = ordered[rows, (_LEVELS * last).astype(int)]
    low, high = quantiles[:, 0], quantiles[:, -1]
    status = plans["status"]
    status[low == high] = Status.CONSTANT
    fifth = ordered[rows, np.clip(np.c_[0 * last + 4, last - 4], 0, last)]
    for end, repeated in ((low, fifth[:, 0] == low), (high, fifth[:, 1] == high)):
        for s in np.flatnonzero((is_sentinel(end, 0.0, 0.0) | repeated) & (status == 0)):
            others = ordered[s][(ordered[s] != end[s]) & np.isfinite(ordered[s])]
            if others.size < 2:
                continue
            # Any value is a code if it recurs, far from others that vary freely.
            apart = max(others[0] - end[s], end[s] - others[-1]) > 2 * (others[-1] - others[0])
            dropout = repeated[s] and apart and np.count_nonzero(np.diff(others)) > 10
            if dropout or is_sentinel(end[s : s + 1], others[0], others[-1]):
                status[s], plans["sentinel"][s] = Status.UNDECLARED_SENTINEL, end[s]
    status[np.isinf(low) | np.isinf(high)] = Status.INFINITE_VALUES
    status[plans["sampled"] < 4] = Status.TOO_FEW_DATA
    status[plans["sampled"] == 0] = Status.NO_DATA
    plans["low"], plans["high"] = low, high
    quantiles[status != 0] = _LEVELS

    # Cells are narrowest where the data are densest. Ties go to the first such place.
    widths = (quantiles[:, 4:] - quantiles[:, :-4]) * (1 + 1e-4 * np.arange(29))
    densest = np.argmin(np.where(widths > 0, widths, np.inf), axis=1)[:, None]
    width = widths[rows, densest]
    centre = quantiles[rows, densest] + 0.4871 * width
    # Where paths close in on a boundary, every order of magnitude needs cells of its own.
    for end, inner, window in ((0, 1, 0), (-1, -2, 28)):
        gap = np.abs(quantiles[:, [inner]] - quantiles[:, [end]])
        piled = (densest == window) & (gap > 1e-9 * width) & (gap < width / 12)
        centre, width = (
            np.where(piled, quantiles[:, [end]], centre),
            np.where(piled, gap / 4, width),
        )
    ends = np.c_[
        quantiles[:, [0, -1]], ordered[rows, (np.array([0.004, 0.996]) * last).astype(int)]
    ]
    reach = np.log2(1 + np.abs(np.where(status[:, None], 1.0, ends) - centre) / (3 * width))
    reach = 1.07 * np.minimum(reach[:, :2], reach[:, 2:] + 3) + 0.013
    if not whole:
        reach += 0.3 * reach.sum(axis=1, keepdims=True)
    plans["cells"] = cells_for(plans["sampled"], whole, groups)
    plans["centre"], plans["inverse"] = centre[:, 0], 1 / (3 * width[:, 0])
    plans["gain"] = plans["cells"] / reach.sum(axis=1)
    plans["offset"] = plans["gain"] * reach[:, 0]
