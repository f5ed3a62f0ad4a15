"""The user's ``dt``, ``time_unit`` and ``max_gap``, checked against the time coordinate."""

import datetime
import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from xdiff._paths.markets import open_shares
from xdiff._paths.stamps import Scale
from xdiff._paths.units import TIME_UNITS, days_in, time_unit_named
from xdiff._types import Array

Duration: TypeAlias = float | str | datetime.timedelta | np.timedelta64

#: A market's night closes it for at least this many whole hours.
NIGHT_HOURS = 4
#: The same in days, less a few minutes for stamps that are late.
SHORTEST_NIGHT = (NIGHT_HOURS - 0.1) / 24
#: Where steps are regular, one this many times the usual lacks a value.
GAP = 1.5
#: Steps within this part of the usual one are about equal. February is 10% short.
ABOUT_EQUAL = 0.1201
#: The axis' first years show its week: so many hours of them are read.
_HOURS_READ = 1 << 15
#: So many stamps show the usual step of an axis.
HEAD = 2000


@dataclass(frozen=True)
class Timing:
    scale: Scale
    #: Whether all stamps are one tick apart.
    even: bool
    dt: Duration | None
    time_unit: str | None
    max_gap: Duration | None
    #: Whether the data are intraday with nightly gaps.
    nightly: bool = False
    #: Whether dates are known to be trading days, however few they are.
    trading: bool = False
    #: The share of the week that is open, for a market whose series are too short to show it.
    open_share: float | None = None

    def __post_init__(self) -> None:
        unit, scale = self.time_unit, self.scale
        if unit is not None and self.dt is None:
            if not scale.timed and unit != scale.unit:
                raise ValueError(
                    f"time_unit={unit!r} cannot be reached from a time axis without known units. "
                    f"Give the length of a step with dt=, or set the coordinate's units attribute."
                )
            if self.nightly and days_in(unit, scale.year) > 1 / 24:
                raise ValueError(
                    f"These intraday data have nightly gaps, so the length of a {unit} of open "
                    f"time is unknown. Use time_unit='hour', or give the step in {unit}s with dt=."
                )
        if self.dt is not None and self.length(self.dt, "dt") == math.inf:
            raise ValueError("dt must be finite. Give the length of one step.")
        if self.max_gap is not None:
            self.length(self.max_gap, "max_gap")

    @property
    def unit(self) -> str:
        """The unit of time in which rates are given."""
        if self.time_unit is not None:
            return self.time_unit
        if self.scale.unit == "step" and self.dt is not None:
            return "1"
        return "hour" if self.nightly else self.scale.unit

    def length(self, value: Duration, name: str) -> float:
        """A positive number or duration, in ``unit``."""
        if isinstance(value, Real) and not isinstance(value, np.timedelta64):
            number = float(value)
        elif self.unit in TIME_UNITS:
            try:
                days = pd.Timedelta(value) / pd.Timedelta(days=1)
            except ValueError:
                raise ValueError(
                    f"{name}={value!r} is not a number or a duration such as '6h'."
                ) from None
            number = days / days_in(self.unit, self.scale.year)
        else:
            raise TypeError(f"{name}={value!r} must be a number, as the time axis has no units.")
        if not number > 0:
            raise ValueError(f"{name} must be positive, got {value!r}.")
        return number

    def tick_length(self, year: Any = None, week: Any = 7.0) -> Any:
        """One tick in ``unit``, for a year and a week of so many days (the calendar's)."""
        if not self.scale.timed or self.unit not in TIME_UNITS:
            return self.scale.tick
        return self.scale.tick / days_in(self.unit, self.scale.year if year is None else year, week)

    def survives(self, open_hours: int) -> bool:
        """Whether rates keep their unit if the data turn out to lie in these hours."""
        try:
            return self.with_hours(open_hours).unit == self.unit
        except ValueError:
            return False

    def with_hours(self, open_hours: int) -> "Timing":
        """This timing, nightly if the hours of the day that hold data (one bit each) say so."""
        twice = f"{open_hours:024b}" * 2
        return replace(self, nightly=True) if open_hours and "0" * NIGHT_HOURS in twice else self


def open_hours(ticks: Array, scale: Scale) -> int:
    """The hours of the day in which intraday stamps fall, one bit each; 0 for other data."""
    if scale.weekday is None or ticks.size < 20:
        return 0
    days = (ticks - ticks[0]) * scale.tick
    if days[-1] < 1 or np.median(np.diff(days)) > 1.5 / 24:
        return 0
    start = (scale.weekday + ticks[0] * scale.tick) % 1
    hours = np.bincount(((start + days) * 24 + 1e-3).astype(int) % 24, minlength=24)
    # A few scattered stamps leave hours empty by chance.
    return int((hours > 0) @ (1 << np.arange(24))) if hours.max() >= 4 else 0


def _open_share(ticks: Array, scale: Scale) -> float | None:
    """The open share of the week on an intraday axis, from the stamps on each side of each hour."""
    if ticks.size < HEAD or scale.weekday is None:
        return None
    step = float(np.median(np.diff(ticks[:HEAD]))) * scale.tick
    if not step < SHORTEST_NIGHT:
        return None
    hours = min((ticks[-1].item() - ticks[0].item()) * scale.tick * 24, _HOURS_READ)
    marks = ticks[0] + (np.arange(1, hours) / 24 / scale.tick).astype(ticks.dtype)
    after = np.searchsorted(ticks, marks).clip(1, ticks.size - 1)
    days = scale.days_since_monday(ticks[np.unique([after - 1, after])])
    start, end = days[:-1], days[1:]
    shut = np.where(end - start > max(GAP * step, 1.01 / 24), start + step, end)
    (share,) = open_shares(np.zeros(start.size, int), np.array([start, shut, end]), 1, 24)
    return None if np.isnan(share) else float(share)


def _scalar(value: Any) -> Any:
    return np.asarray(value)[()] if hasattr(value, "shape") else value


def read_timing(
    scale: Scale,
    ticks: Array | None,
    dt: Duration | None,
    time_unit: str | None,
    max_gap: Duration | None,
) -> Timing:
    if time_unit is not None:
        if not isinstance(time_unit, str):
            raise TypeError(f"time_unit must be a name such as 'day', got {time_unit!r}.")
        time_unit = time_unit_named(time_unit) or time_unit
        if scale.timed and time_unit not in TIME_UNITS:
            raise ValueError(f"time_unit={time_unit!r} is unknown. Choose among {TIME_UNITS}.")
    timing = Timing(scale, ticks is None, _scalar(dt), time_unit, _scalar(max_gap))
    if ticks is None or scale.weekday is None:
        return timing
    row = ticks[(0,) * (ticks.ndim - 1)]
    row = row[: np.searchsorted(row, np.nan)] if row.dtype.kind == "f" else row
    if not row.size:
        return timing
    timing = replace(timing, open_share=_open_share(row, scale))
    # Three weeks of stamps, thinned to a few thousand, show every hour that is ever open.
    row = row[: np.searchsorted(row, row[0] + row.dtype.type(21 / scale.tick))]
    row = row[:: max(1, row.size // 4000)]
    return timing.with_hours(open_hours(row, scale))
