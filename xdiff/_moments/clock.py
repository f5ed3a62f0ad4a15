"""Each series' clock: its usual step, which of its steps are gaps, and how long its year is.

The clock is read from the times that hold values, so NaN and an absent row are the same thing.
A *span* is the time from one value to the next, in ticks.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xdiff._moments import layout as L
from xdiff._paths.markets import LONGEST_HOLIDAY, open_shares
from xdiff._paths.stamps import Scale
from xdiff._paths.timing import ABOUT_EQUAL, GAP, HEAD, SHORTEST_NIGHT, Timing
from xdiff._paths.units import TRADING_DAYS
from xdiff._types import Array

#: Rounding must not turn a span that is exactly at a limit into a gap.
_SLACK = 1 + 1e-6
#: Spans under this part of the usual one are short, and this share of them makes a series uneven.
_SHORT, _MANY_SHORT = 0.7001, 0.02
#: So many long spans in a row are a coarser resolution. With 30% of the values absent at random,
#: that happens once in two million times.
_RUN = 12
#: A market is shut for a seventh of the week or more. This leaves room for a sample's error.
_FEW_HOLES = 0.1
#: Daily bars on five days a week, give or take holidays and special sessions, have 252 in a year.
_ORDINARY_WEEK, _SPECIAL_DAYS = 5, 0.3
#: Daily values on fewer than half of the week's days are a sampling plan, not a market.
_LEAST_OPEN_SHARE = 0.5

#: What the times of a series show, before the user's options apply.
_RHYTHM = np.dtype(
    [
        ("usual", "f8"),  # the median span
        ("rows", "f8"),  # steps of the axis in a usual span
        ("regular", "?"),  # whether most spans are about equal
        ("varied", "?"),  # whether many are short
        ("coarsest", "f8"),  # the usual span where the resolution is coarsest
        ("open_share", "f8"),  # of the week, for a market; otherwise NaN
        ("bars", "f8"),  # spans in a calendar year, outages aside
    ]
)


def set_clocks(plans: Array, present: Array, ticks: Array, timing: Timing) -> None:
    """Fill in ``usual``, ``limit``, ``flat``, ``classes``, ``trading`` and ``dt`` of ``plans``.

    ``present`` has shape (series, stretch, time), and ``ticks`` may have 1 for either of the first.
    """
    scale = timing.scale
    rhythm = _rhythms(present, ticks, timing, plans["status"] == 0)
    usual, regular, coarsest = rhythm["usual"].copy(), rhythm["regular"], rhythm["coarsest"]
    market, year, week = _open_days(rhythm, timing)
    # New data for a market's fit may be weekly or coarser. A span is then partly open time.
    sparse = market & regular & (usual * scale.tick > 7 * (1 - ABOUT_EQUAL))
    bars = market & ~sparse & ~_is_intraday(usual, scale)
    changes = coarsest > usual

    limit = np.where(regular, GAP * _SLACK * coarsest, np.inf)
    closure = np.maximum(SHORTEST_NIGHT / scale.tick, GAP * coarsest)
    limit = np.where(market | timing.nightly, np.minimum(limit, closure), limit)
    flat = np.zeros(len(plans))
    if timing.dt is None:
        open_span = np.where(sparse, usual * year / scale.year, usual)
        dt = np.where(bars, 1 / scale.tick, open_span) * timing.tick_length(year, week)
    else:
        dt = timing.length(timing.dt, "dt") * rhythm["rows"]
        scattered = 0.0 if timing.even else np.inf
        flat = np.where(regular, np.where(changes, 0.0, GAP * _SLACK * usual), scattered)
    # Between daily bars, a weekend or a holiday is one step. A week between weekly ones is not.
    holiday = LONGEST_HOLIDAY / scale.tick
    flat[bars] = np.where(changes, np.minimum(holiday, _SHORT * coarsest), holiday)[bars]
    limit[bars] = np.maximum(holiday, GAP * _SLACK * coarsest[bars])
    if timing.max_gap is not None:
        longest = timing.length(timing.max_gap, "max_gap") * _SLACK
        by_calendar = timing.dt is None or not isinstance(timing.max_gap, int | float)
        limit[:] = longest / timing.tick_length() if by_calendar else usual * longest / dt
    usual[bars] = scale.year / year[bars] / scale.tick

    uneven = (limit > np.maximum(flat, GAP * _SLACK * usual)) | (rhythm["varied"] & (flat == 0))
    plans["classes"] = np.where(uneven, L.CLASSES, 1)
    plans["usual"], plans["limit"], plans["flat"] = usual, limit, flat
    plans["trading"], plans["dt"] = market, dt
    plans["open_share"] = np.where(market, year / scale.year, np.nan)


def axis_step(context: Any, timing: Timing) -> float:
    """The usual step of a series that has a value at each of ``context.ticks``."""
    if (ticks := context.ticks) is None:
        return timing.tick_length() if timing.dt is None else timing.length(timing.dt, "dt")
    head = ticks[(0,) * (ticks.ndim - 1)][None, None, :HEAD]
    plans = np.zeros(1, L.PLAN)
    set_clocks(plans, head == head, (head - context.origin).astype(float), timing)
    return float(plans["dt"][0])


def _is_intraday(usual: Array, scale: Scale) -> Array:
    return usual * scale.tick < 1 - ABOUT_EQUAL


def _open_days(rhythm: Array, timing: Timing) -> tuple[Array, Array, Array]:
    """Whether each series is a market's, and the days of open time in its year and its week."""
    scale, share = timing.scale, rhythm["open_share"]
    intraday = _is_intraday(rhythm["usual"], scale)
    if timing.open_share is not None:
        share = np.where(np.isnan(share) & (intraday | timing.trading), timing.open_share, share)
    if timing.trading and scale.weekday is not None:
        share = np.nan_to_num(share, nan=_ORDINARY_WEEK / 7)
    market = ~np.isnan(share)
    share = np.nan_to_num(share, nan=1.0)
    year, week = scale.year * share, 7 * share
    counted = market & ~intraday & ~np.isnan(rhythm["open_share"])
    year[counted] = rhythm["bars"][counted]
    ordinary = ~intraday & (np.abs(week - _ORDINARY_WEEK) < _SPECIAL_DAYS)
    year[ordinary], week[ordinary] = TRADING_DAYS, _ORDINARY_WEEK
    return market, year, week


def _rhythms(present: Array, ticks: Array, timing: Timing, wanted: Array) -> Array:
    """The rhythm of each series. Those without holes share that of the axis."""
    rhythm = np.ones(len(present), _RHYTHM)
    rhythm["varied"], rhythm["open_share"] = False, np.nan
    holes = present[0].size - np.count_nonzero(present, axis=(1, 2))
    whole = np.flatnonzero(wanted & (holes == 0) & (len(ticks) == 1))
    if timing.even:
        unsure = wanted & (holes > 0)
        unsure[unsure] = _holes_may_matter(present[unsure])
    else:
        unsure = np.ones(len(present), bool)
        unsure[whole[1:]] = False
    if (read := np.flatnonzero(unsure & wanted)).size:
        times = np.broadcast_to(ticks, present.shape)[read]
        rhythm[read] = _read_rhythms(present[read], times, timing)
    rhythm[whole] = rhythm[whole[:1]]
    return rhythm


def _holes_may_matter(present: Array) -> Array:
    """On an even axis, whether each series may be a market's or have another step than the axis."""
    count = np.count_nonzero(present, axis=(1, 2))
    matter = count < (1 - _FEW_HOLES) * np.prod(present.shape[1:])
    before_hole = ~np.roll(present, -1, axis=-1)[present]
    runs = before_hole[: before_hole.size // _RUN * _RUN].reshape(-1, _RUN).all(axis=1)
    matter[np.searchsorted(count.cumsum(), _RUN * np.flatnonzero(runs), side="right")] = True
    return matter


@dataclass(frozen=True)
class _Spans:
    """The spans of all series, one series after another and in time order."""

    series: Array
    start: Array
    length: Array
    #: How many steps of the axis each takes.
    rows: Array
    count: int

    @classmethod
    def between(cls, present: Array, ticks: Array) -> "_Spans":
        count, stretches, times = present.shape
        position = np.flatnonzero(present)
        stretch, stamps = position // times, ticks[present]
        first = np.flatnonzero(stretch[1:] == stretch[:-1])
        length, rows = np.diff(stamps)[first], np.diff(position)[first]
        return cls(stretch[first] // stretches, stamps[first], length, rows, count)

    def total(self, values: Array) -> Array:
        return np.bincount(self.series, values, self.count)

    def mean(self, values: Array, among: Array | None = None, empty: float = 1.0) -> Array:
        among = np.ones(values.size) if among is None else among
        number = self.total(among)
        return np.where(number > 0, self.total(values * among) / np.maximum(number, 1), empty)

    def median(self) -> Array:
        """The lower median of each series' lengths, or 1 if it has none."""
        number = np.bincount(self.series, minlength=self.count)
        table = np.full((self.count, max(number.max(), 1)), np.inf)
        table[np.arange(table.shape[1]) < number[:, None]] = self.length
        table.sort()
        return np.where(number > 0, table[np.arange(self.count), (number - 1) // 2], 1.0)


def _read_rhythms(present: Array, ticks: Array, timing: Timing) -> Array:
    spans, scale = _Spans.between(present, ticks), timing.scale
    rhythm = np.zeros(spans.count, _RHYTHM)
    rhythm["usual"] = usual = spans.median()
    relative = spans.length / usual[spans.series]
    equal = np.abs(relative - 1) <= ABOUT_EQUAL
    rhythm["regular"] = regular = spans.mean(equal) > 0.5
    rhythm["varied"] = spans.mean(relative < _SHORT, empty=0.0) > _MANY_SHORT
    # With dt=, every span of an irregular axis counts the same, so it takes their mean.
    rhythm["rows"] = spans.mean(spans.rows, equal | ~regular[spans.series])
    if timing.even:
        rhythm["rows"] = np.where(regular, rhythm["rows"], usual)
    coarse, coarsest = _coarser_runs(spans, relative > GAP * _SLACK)
    rhythm["coarsest"] = np.where(regular, np.maximum(usual, coarsest), usual)
    rhythm["open_share"] = np.nan
    if scale.weekday is not None:
        rhythm["open_share"] = _open_shares(spans, ~coarse, rhythm, present, ticks, timing)
        days = spans.length * scale.tick
        rhythm["bars"] = scale.year / spans.mean(days, ~coarse & (days <= LONGEST_HOLIDAY))
    return rhythm


def _coarser_runs(spans: _Spans, is_long: Array) -> tuple[Array, Array]:
    """Which spans lie in runs of long ones, and each series' greatest median of such a run."""
    size = is_long.size // _RUN * _RUN
    series = spans.series[:size].reshape(-1, _RUN)
    runs = is_long[:size].reshape(-1, _RUN).all(axis=1) & (series[:, 0] == series[:, -1])
    coarsest, coarse = np.zeros(spans.count), np.zeros(is_long.size, bool)
    medians = np.median(spans.length[:size].reshape(-1, _RUN)[runs], axis=1)
    np.maximum.at(coarsest, series[runs, 0], medians)
    coarse[:size] = np.repeat(runs, _RUN)
    return coarse, coarsest


def _open_shares(
    spans: _Spans, kept: Array, rhythm: Array, present: Array, ticks: Array, timing: Timing
) -> Array:
    """The open share of the week for daily and intraday series, and NaN if they never shut."""
    scale, count = timing.scale, spans.count
    step = rhythm["usual"] * scale.tick
    gap = np.where(rhythm["regular"], GAP * step, np.maximum(GAP * step, SHORTEST_NIGHT))
    series, days = spans.series[kept], spans.length[kept] * scale.tick
    start = scale.days_since_monday(spans.start[kept])
    is_gap = days > gap[series]
    intervals = np.array([start, start + np.where(is_gap, step[series], days), start + days])
    shares = np.full(count, np.nan)

    has_gaps = np.bincount(series, is_gap, count) > 0
    daily = has_gaps & (np.abs(step - 1) <= ABOUT_EQUAL)
    if (own := daily[series]).any():
        # Each series' first stamp goes to noon, so that summer time moves none to another day.
        firsts = start[np.minimum(np.searchsorted(series, np.arange(count)), start.size - 1)]
        at_noon = intervals[:, own] + (0.5 - firsts % 1)[series[own]]
        shares = open_shares(series[own], at_noon, count, 1)
        shares[shares < _LEAST_OPEN_SHARE] = np.nan

    intraday = _is_intraday(rhythm["usual"], scale)
    is_short = np.fmax.reduce(ticks[..., -1] - ticks[..., 0], axis=1) * scale.tick < 2 * 7
    if timing.open_share is not None:  # The whole axis says more than stretches of a few days.
        intraday &= ~is_short
    if (intraday := intraday & (has_gaps | is_short)).any():
        own = intraday[series]
        empty_series, empty = _empty_ends(present, ticks, intraday & is_short, scale)
        series, intervals = np.r_[series[own], empty_series], np.c_[intervals[:, own], empty]
        shares = np.where(intraday, open_shares(series, intervals, count, 24), shares)
    return shares


def _empty_ends(present: Array, ticks: Array, wanted: Array, scale: Scale) -> tuple[Array, Array]:
    """The shut intervals at the ends of stretches, which may be too short to span a weekend."""
    held = np.where(present[wanted], ticks[wanted], np.nan)
    begin, end = ticks[wanted, :, 0], np.fmax.reduce(ticks[wanted], axis=-1)
    first = np.fmin(np.fmin.reduce(held, axis=-1), end)
    last = np.fmax(np.fmax.reduce(held, axis=-1), first)
    start, stop = np.c_[begin, last], np.c_[first, end]
    series, which = np.nonzero(stop > start)
    intervals = np.array([start, start, stop])[:, series, which]
    return np.flatnonzero(wanted)[series], scale.days_since_monday(intervals)
