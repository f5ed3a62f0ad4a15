"""Each series' clock: its usual step, and which of its steps are gaps.

The clock is read from the times that hold values, so NaN and an absent row are the same thing.
"""

import numpy as np

from xdiff._moments import layout as L
from xdiff._moments.blocks import Context
from xdiff._paths.timing import Timing
from xdiff._paths.units import TRADING_DAYS
from xdiff._types import Array

_GAP = 1.5
#: A market that is shut for longer than this many days had an outage, not a holiday.
_LONGEST_HOLIDAY = 7.5
_SLACK = 1 + 1e-6


def _skip_weekends(days: Array) -> Array:
    """Per series of daily times, counted from a Monday: whether two days of the week are shut.

    Another time zone, or another country, moves the weekend by a day. A few special sessions
    do not matter.
    """
    hour = (np.nanmin(days, axis=(1, 2), keepdims=True, initial=np.inf) + 1e-3) % 1
    weekday = np.rint(days - hour) % 7
    counts = np.array([np.count_nonzero(weekday == k, axis=(1, 2)) for k in range(7)])
    return (counts[[4, 5, 6]] + counts[[5, 6, 0]]).min(0) <= 0.01 * counts.sum(0)


def set_clocks(plans: Array, present: Array, ticks: Array, timing: Timing) -> None:
    """Fill in the clock fields of ``plans`` from a (series, stretch, time) sample."""
    scale = timing.scale
    usual, regular, varied = np.ones(len(plans)), np.ones(len(plans), bool), np.zeros(len(plans))
    trading = np.zeros(len(plans), bool)
    adjacent = np.count_nonzero(present[..., 1:] & present[..., :-1], axis=(1, 2))
    # On an even axis with few holes, the answer is known. Weekends would be a fifth of the steps.
    unsure = np.flatnonzero((adjacent < 0.86 * plans["sampled"]) | (not timing.even))
    unsure = unsure[plans["status"][unsure] == 0]
    if unsure.size:
        times = np.where(present[unsure], ticks[unsure % len(ticks)], np.nan)
        spans = times[..., 1:] - np.fmax.accumulate(times, axis=-1)[..., :-1]
        spans = np.sort(spans.reshape(unsure.size, -1))
        count = np.maximum(np.count_nonzero(spans > 0, axis=1), 1)
        middle = np.nan_to_num(np.take_along_axis(spans, (count[:, None] - 1) // 2, 1), nan=1.0)
        equal = np.count_nonzero(np.abs(spans - middle) <= 0.1201 * middle, axis=1)
        usual[unsure], regular[unsure] = middle[:, 0], equal > count / 2
        varied[unsure] = np.count_nonzero(spans < 0.7001 * middle, axis=1) / count
        if scale.weekday is not None:
            weekends = np.count_nonzero(spans * scale.tick > 2.5, axis=1)
            daily = np.abs(usual[unsure] * scale.tick - 1) < 0.1
            daily &= weekends >= 2
            trading[unsure[daily]] = _skip_weekends(scale.weekday + times[daily] * scale.tick)
    if timing.trading and scale.weekday is not None:
        trading[:] = True

    limit = np.where(regular, _GAP * _SLACK * usual, np.inf)
    if timing.nightly:
        limit = np.minimum(limit, np.maximum(3.9 / 24 / scale.tick, _GAP * usual))
    flat = np.zeros(len(plans))
    dt = usual * timing.tick_length()
    if timing.dt is not None:
        # Where values are scattered over an even axis, dt is the length of the axis' step.
        dt = timing.length(timing.dt, "dt") * np.where(regular, 1.0, usual if timing.even else 1.0)
        flat = np.where(regular, _GAP * _SLACK * usual, 0.0 if timing.even else np.inf)
    elif trading.any():
        dt[trading] = timing.tick_length(trading=True) / scale.tick
    flat[trading] = limit[trading] = _LONGEST_HOLIDAY / scale.tick
    if timing.max_gap is not None:
        longest = timing.length(timing.max_gap, "max_gap") * _SLACK
        by_calendar = timing.dt is None or not isinstance(timing.max_gap, int | float)
        limit = (
            np.full(len(plans), longest / timing.tick_length())
            if by_calendar
            else usual * longest / dt
        )
    usual[trading] = scale.year / TRADING_DAYS / scale.tick

    uneven = (limit > np.maximum(flat, _GAP * _SLACK * usual)) | ((varied > 0.02) & (flat == 0))
    plans["classes"] = np.where(uneven, L.CLASSES, 1)
    plans["usual"], plans["limit"], plans["flat"] = usual, limit, flat
    plans["trading"], plans["dt"] = trading, dt


def axis_step(context: Context, timing: Timing) -> float:
    """The usual step of a series that has a value at every time."""
    if (ticks := context.ticks) is None:
        return timing.tick_length() if timing.dt is None else timing.length(timing.dt, "dt")
    head = ticks[(0,) * (ticks.ndim - 1)][None, None, :2000]
    plans = np.zeros(1, L.PLAN)
    plans["sampled"] = head.size
    set_clocks(plans, head == head, (head - context.origin).astype(float), timing)
    return float(plans["dt"][0])
