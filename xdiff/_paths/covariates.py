"""``covariates=``: what b and σ² may depend on, beside the state."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._paths import Paths
from xdiff._paths.axis import TimeAxis, part_of_month
from xdiff._paths.drivers import check_drivers, named_driver, read_driver
from xdiff._paths.ruler import Ruler, head_of
from xdiff._paths.timing import Duration
from xdiff._types import Array

#: Terms are fitted for each pair of inputs, so their number grows as the square of this.
MOST_COVARIATES = 8
_KEYWORDS = ("season", "hour", "time", "memory")
#: The sine and cosine of a cycle can be told from a constant only at three phases or more.
_FEWEST_PHASES = 3
#: Phases count as one within this part of a turn, which is how far months and summer time wander.
_PHASE_BINS = 12
#: A record of one cycle may lack a holiday at each end.
_WHOLE_CYCLE = 0.98
#: A stamp this close to an end of its month, as a part of the month, marks that end.
_END_OF_MONTH = 0.05


@dataclass(frozen=True)
class Cycle:
    """A covariate that repeats: the phase of a cycle, on [0, 1).

    Parameters
    ----------
    period
        The cycle's length in ``time_unit``, or a duration such as ``"7D"``. The phase is 0 at the
        zero of the time axis, which for dates is 1970-01-01.
    name
        Its dimension in results, and its key in ``at=`` and ``test``.

    Examples
    --------
    >>> Cycle(12.42, name="tide")
    Cycle(period=12.42, name='tide')
    """

    period: Duration
    name: str = "phase"

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise TypeError(f"The name of a Cycle must be text, got {self.name!r}.")
        period: Any = self.period
        if not isinstance(period, Real) or isinstance(period, np.timedelta64):
            try:
                period = pd.Timedelta(period).total_seconds()
            except (ValueError, TypeError):
                period = math.nan
        if isinstance(period, bool) or not 0 < period < math.inf:
            raise ValueError(
                "The period of a Cycle must be a positive number, or a duration such as '7D', "
                f"got {self.period!r}."
            )


@dataclass(frozen=True)
class Covariate:
    """One covariate of a fit. ``Covariate(**dataclasses.asdict(c))`` is ``c``, through JSON too.

    Its *numbers* are what the model sees: unwrapped turns for a cycle, a place on the fixed axis
    of ``TimeAxis`` for time, and a driver's own values.
    """

    #: Its dimension in results.
    name: str
    #: What the user wrote: the key in ``at=`` and ``test``.
    keyword: str
    #: "cycle", "time", "memory" or "driver".
    kind: str
    long_name: str = ""
    units: str = ""
    #: What a cycle follows: the calendar's "year", the local "day", or a fixed "period".
    follows: str = ""
    #: The length of a cycle on the fixed axis.
    period: float = 1.0
    axis: TimeAxis = field(default_factory=TimeAxis)

    def __post_init__(self) -> None:
        if isinstance(self.axis, Mapping):
            object.__setattr__(self, "axis", TimeAxis(**self.axis))

    @property
    def turn(self) -> float:
        """A whole cycle, in the values of its coordinate."""
        return 24.0 if self.follows == "day" else 1.0

    def along(self, paths: Paths) -> "_Along":
        """The function from ``paths.ticks`` (or 0, 1, 2, ... if it has none) to numbers."""
        own = paths.timing.scale.axis
        if self.kind not in ("cycle", "time"):
            raise TypeError(f"{self.keyword!r} is not a function of time alone.")
        if (own.calendar is None) != (self.axis.calendar is None):
            had, has = ("with", "have none") if own.calendar is None else ("without", "have dates")
            raise ValueError(
                f"The covariate {self.keyword!r} was fitted on a time axis {had} dates, and these "
                f"data {has}. Give them a time coordinate of the same kind."
            )
        if self.follows not in ("year", "day") and own.year != self.axis.year:
            raise ValueError(
                f"The covariate {self.keyword!r} was fitted in the {self.axis.calendar} calendar, "
                f"and these data are in {own.calendar}. Convert them with convert_calendar."
            )
        zones = {own.zone, self.axis.zone}
        if None in zones and zones - {None, "UTC"} and self.follows in ("day", "period"):
            raise ValueError(
                f"The covariate {self.keyword!r} was fitted in {self.axis.zone or 'no time zone'}, "
                f"and these data are in {own.zone or 'none'}, so their times of day may differ. "
                "Add or remove their zone with tz_localize."
            )
        # Local time is that of the place where the fit was made.
        axis = replace(own, zone=own.zone and (self.axis.zone or own.zone))
        return _Along(replace(self, axis=axis), Ruler.of(paths))

    def shift_of_means(self, paths: Paths) -> float:
        """What moves the numbers from the stamps to midmonth, for monthly means."""
        scale = paths.timing.scale
        if self.kind not in ("cycle", "time") or scale.axis.calendar is None:
            return 0.0
        places, month = Ruler.of(paths)(head_of(paths)), scale.year / 12
        if places.size < 2 or abs(np.median(np.diff(places)) / month - 1) > 0.1:
            return 0.0
        dates = scale.axis.dates(scale.axis.local(places[:12]))
        passed = np.array([part_of_month(date) for date in dates])
        if not (np.all(passed < _END_OF_MONTH) or np.all(passed > 1 - _END_OF_MONTH)):
            return 0.0
        return float(0.5 - passed.mean()) * month / self.period

    def number(self, labels: Any) -> Array:
        """The numbers of values given under this covariate in ``at=``."""
        if self.kind == "time":
            return self.number_at_time(labels)
        values = np.asarray(labels)
        if values.dtype.kind not in "iufb":
            dates = " Dates go under 'time'." if self.kind == "cycle" else ""
            raise TypeError(f"at= needs numbers for {self.keyword!r}, got {labels!r}.{dates}")
        return values / self.turn

    def number_at_time(self, labels: Any) -> Array:
        """The numbers of a cycle, or of time, at labels of the time coordinate."""
        return self.number_at_place(self.axis.numbers(labels))

    def number_at_place(self, places: Array) -> Array:
        """The numbers of a cycle, or of time, at places on the fixed axis."""
        if self.follows == "year":
            return self.axis.years(self.axis.local(places))
        if self.follows == "day":
            return self.axis.local(places)
        return places / self.period

    def label(self, numbers: Any) -> Any:
        """The values of this covariate's coordinate at these numbers."""
        if self.kind == "time":
            return self.axis.labels(numbers)
        numbers = np.asarray(numbers, float)
        return numbers % 1 * self.turn if self.kind == "cycle" else numbers


@dataclass(frozen=True)
class _Along:
    covariate: Covariate
    ruler: Ruler
    origin: int = 0
    #: Added to the numbers.
    shift: float = 0.0

    def __call__(self, ticks: Array) -> Array:
        return self.covariate.number_at_place(self.ruler(np.add(ticks, self.origin))) + self.shift


def clocks_of(
    covariates: Sequence[Covariate], paths: Paths, shifts: Sequence[float] | None = None
) -> tuple[_Along, ...]:
    """For each cycle and for time, the function to its numbers from the ticks of a block.

    Those count from ``paths.origin``. ``shifts`` are those of a fit to monthly means: new means
    get the numbers that they would have had, were they stamped where in the month the fit's were.
    """
    clocks = []
    for k, each in enumerate(covariates):
        if each.kind in ("cycle", "time"):
            shift = 0.0 if shifts is None else each.shift_of_means(paths) - shifts[k]
            clocks.append(replace(each.along(paths), origin=paths.origin, shift=shift))
    return tuple(clocks)


def read_covariates(
    paths: Paths, covariates: Any, source: xr.Dataset | pd.DataFrame | None = None
) -> tuple[tuple[Covariate, ...], dict[str, Any]]:
    """The covariates, and each driver's values in time order, broadcastable against the data's."""
    items = covariates if isinstance(covariates, list | tuple) else [covariates]
    items = [] if covariates is None else items
    if len(items) > MOST_COVARIATES:
        raise ValueError(
            f"There are {len(items)} covariates, and the limit is {MOST_COVARIATES}. Keep those "
            "that matter most, or their leading principal components."
        )
    found: list[Covariate] = []
    drivers: dict[str, Any] = {}
    for item in items:
        if isinstance(item, Cycle) or (isinstance(item, str) and item in _KEYWORDS):
            covariate = _built_in(item, paths)
        else:
            driver = named_driver(item, paths, source)
            name, attrs = str(driver.name), driver.attrs
            long_name, units = str(attrs.get("long_name", name)), str(attrs.get("units", ""))
            covariate = Covariate(name, name, "driver", long_name, units)
            drivers[name] = read_driver(driver, paths)
        _check_new(covariate, found)
        found.append(covariate)
    check_drivers(drivers, paths, with_time=any(c.kind == "time" for c in found))
    return tuple(found), drivers


def _built_in(item: Cycle | str, paths: Paths) -> Covariate:
    scale, stamps = paths.timing.scale, paths.roles.stamps
    axis = scale.axis
    if item == "memory":
        return Covariate("memory", "memory", "memory", "memory of the last increments")
    if item == "time":
        counted = stamps is not None and axis.form in ("number", "months", "digits")
        units = str(paths.source[stamps].attrs.get("units", "")) if counted else ""
        name = str(paths.roles.time if stamps is None else stamps)
        return Covariate(name, "time", "time", "time", units, axis=axis)
    if isinstance(item, Cycle):
        period = _period_of(item, paths)
        long_name = f"phase of the cycle of {item.period}"
        cycle = Covariate(item.name, item.name, "cycle", long_name, "1", "period", period, axis)
    elif axis.calendar is None:
        raise ValueError(
            f"The covariate {item!r} needs dates, and the time axis {paths.roles.time!r} has none. "
            "Give it dates, or state the cycle's length with xdiff.Cycle(period)."
        )
    elif item == "season":
        cycle = Covariate(item, item, "cycle", "phase of the year", "1", "year", axis.year, axis)
    else:
        cycle = Covariate(item, item, "cycle", "time of day", "hour", "day", 1.0, axis)
    _check_sampled(cycle, paths)
    return cycle


def _period_of(cycle: Cycle, paths: Paths) -> float:
    """On the fixed axis. ``dt=`` sets the scale of any axis but dates with closures."""
    timing, scale = paths.timing, paths.timing.scale
    period = timing.length(cycle.period, "The period of a Cycle")
    if timing.dt is None or (scale.dated and timing.time_unit and not timing.even):
        return period / timing.tick_length() * scale.tick
    step = float(np.median(np.diff(head_of(paths))))
    return period / timing.length(timing.dt, "dt") * step * scale.tick


def _check_sampled(cycle: Covariate, paths: Paths) -> None:
    """Raise unless the record holds a whole cycle, and sees it at several phases."""
    along, ticks = cycle.along(paths), paths.ticks
    count = paths.values.shape[-1]
    ends = [0, count - 1] if ticks is None else [np.nanmin(ticks), np.nanmax(ticks)]
    # Stamps picked at random cannot fall in step with the cycle, as a stride could.
    picked = np.random.default_rng(0).integers(count if ticks is None else ticks.size, size=4096)
    turns = along(picked if ticks is None else ticks.flat[picked])
    turns = turns[np.isfinite(turns)]
    steps = np.diff(along(head_of(paths)))
    step = float(np.median(steps)) if steps.size else 0.0
    if (span := float(np.ptp(along(np.array(ends)))) + step) < _WHOLE_CYCLE:
        raise ValueError(
            f"The record is shorter than the cycle of {cycle.keyword!r}: it covers {span:.0%} of "
            "one. Give a longer record, or use the covariate 'time'."
        )
    bins = np.rint((turns - turns[0]) * _PHASE_BINS) % _PHASE_BINS
    aliased = step > 1 / (_FEWEST_PHASES - 0.5) and np.mean(np.abs(steps / step - 1) < 0.1) > 0.5
    if aliased and (np.unique(bins).size < _FEWEST_PHASES or step > 0.9):
        raise ValueError(
            f"The sampling cannot resolve the cycle of {cycle.keyword!r}: a step spans {step:.3g} "
            f"of its turns, and a turn needs at least {_FEWEST_PHASES} observations. Leave it out."
        )


def _check_new(new: Covariate, others: list[Covariate]) -> None:
    for other in others:
        if new.keyword == other.keyword:
            raise ValueError(
                f"The covariate {new.keyword!r} is given twice: one repeats the other's name. "
                "Leave one out, or rename it."
            )
        if new.kind == other.kind == "cycle" and math.isclose(
            new.period, other.period, rel_tol=1e-4
        ):
            raise ValueError(
                f"The covariate {new.keyword!r} repeats {other.keyword!r}: their cycles have the "
                "same length. Leave one out."
            )
