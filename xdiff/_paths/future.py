"""The stamps that would come next in a record, for forecasts and simulations."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from xdiff._paths import Paths
from xdiff._paths.axis import TimeAxis, as_index, ticks_in_day
from xdiff._paths.order import Ordering
from xdiff._paths.schedules import DAY, HOUR, MICROSECONDS, Monthly, Weekly, Yearly
from xdiff._paths.stamps import read_stamps
from xdiff._paths.timing import ABOUT_EQUAL, GAP
from xdiff._types import Array

#: The rule is read from this many of the latest stamps, and from the longer tail if they have gaps:
#: two months of sessions at one bar a second.
_TAIL, _LONG_TAIL = 1 << 17, 1 << 20
#: So many series show which times hold values.
_SERIES = 64
#: Four years of months show their rule, leap days included.
_MONTHS_READ = 48
#: Eight years show a yearly pattern, in two leap years too.
_YEARS_READ = 8
#: A usual step of fewer days than this may be that of several stamps a week.
_WEEKDAYS = 5
#: In days.
_SECOND = 1 / 86400
#: A run of whole months differs from as many mean months by less than this many days.
_MONTHS_SLACK = 3.5
#: At most 7 of 12 months are equally long. Steps that are equal more often than this are fixed.
_MOSTLY = 0.75


@dataclass(frozen=True)
class Cadence:
    """How a record's stamps go on. ``Cadence(**asdict(c))`` is ``c``, through JSON too."""

    axis: TimeAxis = field(default_factory=TimeAxis)
    #: The record's ends, as numbers or text that ``parse`` turns into labels.
    first: float | str = 0
    last: float | str = 0
    #: The usual step: in the labels' own numbers, or else in microseconds.
    step: float = 1
    #: The rule, if the step is not a fixed one.
    schedule: Monthly | Yearly | Weekly | None = None
    #: How far the middle of a stamp's bounds lies after it, on the fixed axis.
    lag: float = 0.0
    #: Whether the stamps named bounds that had been left behind, as a DataArray's are.
    lacked_bounds: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.axis, Mapping):
            object.__setattr__(self, "axis", TimeAxis(**self.axis))
        if isinstance(self.schedule, Mapping):
            keys = self.schedule
            rule = Monthly if "months" in keys else Yearly if "leap" in keys else Weekly
            object.__setattr__(self, "schedule", rule(**self.schedule))

    def on(self, axis: TimeAxis) -> "Cadence":
        """The same steps, for labels that another axis writes."""
        if axis.timed != self.axis.timed or axis == self.axis:
            return replace(self, axis=axis)
        old, new = (
            a.length * DAY if a.form in ("number", "months") else 1 for a in (self.axis, axis)
        )
        schedule = self.schedule if axis.calendar and axis.form != "months" else None
        return replace(self, axis=axis, step=self.step * (old / new), schedule=schedule)

    def middles(self, labels: Array) -> Array:
        """Where the values with these labels stand in time, as labels."""
        if not self.lag:
            return labels
        return np.asarray(self.axis.labels(self.axis.numbers(labels) + self.lag))

    def placing(self, stamps: xr.Variable, middles: xr.Variable) -> xr.Variable:
        """Where new values stand. Those that are stamped as the record's were stand as those did.

        That matters where only one of the two has kept the bounds that both name.
        """
        named = "bounds" in stamps.attrs | stamps.encoding and stamps.ndim == 1
        if not named or not (self.lag if middles.equals(stamps) else self.lacked_bounds):
            return middles
        own = self.on(read_stamps(stamps, "time").scale.axis)
        head = as_index(stamps).dropna().sort_values()[:_MONTHS_READ]
        if own.share_followed(head) < _MOSTLY:
            return middles
        return xr.Variable(stamps.dims, own.middles(stamps.values), stamps.attrs, stamps.encoding)

    def share_followed(self, labels: pd.Index) -> float:
        """How many of these labels are the stamp that follows the one before."""
        if len(labels) < 2:
            return 1.0
        places, expected = map(self.axis.numbers, (labels, self.following(labels[:-1], 1)[:, 0]))
        return float(np.mean(np.isclose(expected - places[:-1], np.diff(places), atol=0)))

    def parse(self, label: Any) -> Any:
        """One time of any type, or text, in the type of the record's labels."""
        if np.size(label) != 1 or (index := as_index(label)).hasnans:
            raise ValueError(f"Expected one time, got {label!r}.")
        return self._own(index)[0]

    def following(self, starts: Any, n_steps: int) -> Array:
        """The labels of the ``n_steps`` stamps after each start, with shape (starts, n_steps)."""
        own, leads = self._own(as_index(starts)), np.arange(1, n_steps + 1)
        shape, axis = (len(own), n_steps), self.axis
        if self.schedule is not None:
            local = self.schedule.following(self._local(own), leads, str(axis.calendar))
            return self._labels(local)
        if axis.form in ("number", "months"):
            return own[:, None] + leads * self.step
        if axis.spelling == "ns" and not (axis.zone and self.step % DAY == 0):
            offsets = pd.to_timedelta(np.tile(leads * round(1000 * self.step), len(own)))
            return (pd.Index(own).repeat(n_steps) + offsets).to_numpy().reshape(shape)
        offsets = leads * round(self.step)
        if axis.zone and self.step % DAY:  # Hours pass evenly, whatever the local clock shows.
            utc = pd.DatetimeIndex(own).as_unit("us").asi8[:, None] + offsets
            return axis.from_datetimes(pd.DatetimeIndex(utc.ravel().view("M8[us]")), shape)
        return self._labels(self._local(own)[:, None] + offsets)

    def _own(self, index: pd.Index) -> Any:
        """Times of any type as a flat array or index of the record's labels."""
        axis, numeric = self.axis, index.dtype.kind in "iuf"
        if axis.form in ("number", "months"):
            return index.to_numpy() if numeric else axis.labels(axis.numbers(index))
        axis.check_type(index)
        if axis.form == "cftime":
            return np.array([axis.cftime_of(label) for label in index])
        if axis.form == "duration":
            return axis.durations_of(index).as_unit(axis.spelling).to_numpy()
        dates = axis.datetimes_of(index)
        return axis.from_datetimes(dates.tz_convert(None) if axis.zone else dates, dates.shape)

    def _local(self, own: Any) -> Array:
        """Labels as microseconds since 1970 on the local clock."""
        axis = self.axis
        if axis.form == "duration":
            return own.astype("m8[us]").astype(np.int64)
        if axis.form in ("cftime", "number"):
            dates = own if axis.form == "cftime" else axis.dates(axis.numbers(own))
            return np.asarray(cftime.date2num(dates, MICROSECONDS, axis.calendar), np.int64)
        return axis.datetimes_of(as_index(own)).tz_localize(None).as_unit("us").asi8

    def _labels(self, local: Array) -> Array:
        """The inverse of ``_local``, for a 2-D array."""
        axis = self.axis
        if axis.form == "duration":
            return local.astype("m8[us]").astype(f"m8[{axis.spelling}]")
        if axis.form == "cftime":
            return np.asarray(cftime.num2date(local, MICROSECONDS, axis.calendar))
        if axis.form == "number":
            return (local - round(axis.origin * DAY)) / round(axis.length * DAY)
        dates = axis.datetimes_of(pd.DatetimeIndex(local.ravel().view("M8[us]")))
        return axis.from_datetimes(dates.tz_convert(None) if axis.zone else dates, local.shape)


def cadence_of(paths: Paths) -> Cadence:
    """The cadence of the times that hold values. Without a coordinate, they are 0, 1, 2, ..."""
    if (ordering := paths.ordering) is None:
        return Cadence(last=paths.values.shape[-1] - 1)
    scale = ordering.stamps.scale
    rows = ordering.stamps.numbers.reshape(-1, paths.values.shape[-1])
    row = int(np.isfinite(rows).sum(axis=1).argmax()) if len(rows) > 1 else 0
    held = _held(paths, rows[row], _TAIL)
    spans = np.diff(rows[row, held])
    usual = np.quantile(spans, 0.5, method="lower").item() if spans.size else 1
    equal = spans[np.abs(spans - usual) <= ABOUT_EQUAL * usual]
    regular, axis = equal.size > spans.size / 2, scale.axis
    if regular and rows.dtype.kind == "f" and axis.form in ("number", "months"):
        usual = float(equal.mean())  # Rounding in the stamps cancels.
    elif regular and ordering.stamps.rounding * scale.tick > _SECOND and usual * scale.tick < 0.9:
        usual = round(equal.mean() * scale.tick / _SECOND) * _SECOND / scale.tick  # From float32.
    days = usual * scale.tick
    step = usual if axis.form in ("number", "months") else _in_microseconds(days, axis)
    cadence = Cadence(axis, *_ends(paths, ordering, rows), step, lacked_bounds=paths.lacks_bounds)
    if paths.times is not None and "bounds" in paths.times.attrs | paths.times.encoding:
        last = held[-_MONTHS_READ:]
        places = axis.numbers(_labels_at(paths, ordering, row, last))
        lag = float(np.mean(scale.origin + rows[row, last] * scale.tick - places))
        cadence = replace(cadence, lag=lag if abs(lag) > ABOUT_EQUAL * days else 0.0)
    if not scale.dated or not spans.size:
        return cadence

    calendar, months = str(axis.calendar), round(days / scale.year * 12)
    latest = cadence._local(cadence._own(_labels_at(paths, ordering, row, held[-_MONTHS_READ:])))
    if months and abs(days - months * scale.year / 12) < _MONTHS_SLACK:
        rule = Monthly.of(latest, months, calendar)
        # Steps of 28 or 30 days are not months: a fixed step predicts them better.
        fixed = np.mean(np.diff(latest) == round(days * DAY))
        if _share_predicted(rule, latest, calendar) >= fixed or fixed < _MOSTLY:
            return replace(cadence, schedule=rule)
    if days > 1 + ABOUT_EQUAL and np.any(spans % usual):
        last = held[-round(_YEARS_READ * scale.year / days) - 1 :]
        times = cadence._local(cadence._own(_labels_at(paths, ordering, row, last)))
        patterns: list[Yearly | Weekly | None] = [Yearly.of(times, calendar)]
        if scale.weekday is not None and days < _WEEKDAYS:
            patterns.append(Weekly.of(times, DAY, True, calendar))
        least = max(_MOSTLY, float(np.mean(np.diff(times) == round(days * DAY))))
        for pattern in patterns:
            if pattern and _share_predicted(pattern, times, calendar) > least:
                return replace(cadence, schedule=pattern)
    if scale.weekday is None or days > 1 + ABOUT_EQUAL:
        return cadence
    if spans.max() <= GAP * usual and (paths.timing.even or held.size < _TAIL):
        return cadence
    stamps = rows[row, _held(paths, rows[row], _LONG_TAIL)]
    local = axis.local(scale.origin + stamps * scale.tick)
    # Seconds are enough to find the sessions, and hide the rounding of the floats.
    times = latest[-1] + np.rint((local - local[-1]) * 86400).astype(np.int64) * 10**6
    whole = DAY if abs(days - 1) <= ABOUT_EQUAL else round(days * DAY)
    return replace(cadence, schedule=Weekly.of(times, whole, regular, calendar) if whole else None)


def _share_predicted(rule: Monthly | Yearly | Weekly, times: Array, calendar: str) -> float:
    """How many of the stamps the rule tells from the one before."""
    return float(np.mean(rule.following(times[:-1], np.array([1]), calendar)[:, 0] == times[1:]))


def _in_microseconds(days: float, axis: TimeAxis) -> float:
    """A step as a whole number of the labels' resolution. Local days of 23 hours are whole."""
    if axis.zone and round(days) and abs(days - round(days)) <= 1.01 * HOUR / DAY:
        return round(days) * DAY
    if axis.spelling == "ns" and days < 1:
        return round(days * ticks_in_day("ns")) / 1000
    return round(days * DAY)


def _held(paths: Paths, stamps: Array, count: int) -> Array:
    """The positions among the last ``count`` at which some series has a value."""
    end = int(np.searchsorted(stamps, np.nan)) if stamps.dtype.kind == "f" else stamps.size
    positions = np.arange(max(end - count, 0), end)
    shared = paths.ordering is not None and paths.ordering.stamps.numbers.size == stamps.size
    if paths.chunked or not shared:
        return positions
    tail = np.atleast_2d(paths.values[..., positions[0] : end])
    series = int(np.prod(tail.shape[:-1]))
    some = np.linspace(0, series - 1, min(series, _SERIES)).astype(int)
    present = np.zeros(len(positions), bool)
    for own in zip(*np.unravel_index(some, tail.shape[:-1]), strict=True):
        present |= np.isfinite(tail[own])
        if present.all():
            break
    return positions[present] if np.count_nonzero(present) > 1 else positions


def _labels_at(paths: Paths, ordering: Ordering, row: int, positions: Array) -> pd.Index:
    """The time coordinate's own labels, at positions in time order along one of its rows."""
    coord = paths.source[paths.roles.stamps].variable
    given = ordering.given_positions(row, positions)
    others = [dim for dim in paths.roles.order[:-1] if dim in coord.dims]
    where = np.unravel_index(row, [coord.sizes[dim] for dim in others]) if others else ()
    return as_index(coord.isel({**dict(zip(others, where, strict=True)), paths.roles.time: given}))


def _ends(paths: Paths, ordering: Ordering, rows: Array) -> tuple[float | str, float | str]:
    """The first and the last label, as JSON can hold them."""
    ends = [(0, 0), (0, rows.shape[1] - 1)]  # One row is in order, and has no absent stamp.
    if len(rows) > 1:
        ends = [divmod(int(find(rows)), rows.shape[1]) for find in (np.nanargmin, np.nanargmax)]
    first, last = (_labels_at(paths, ordering, row, np.array([at]))[0] for row, at in ends)
    return _as_json(first), _as_json(last)


def _as_json(label: Any) -> float | str:
    if isinstance(label, np.number | int | float):
        return np.asarray(label).item()
    return (label.to_timestamp() if isinstance(label, pd.Period) else label).isoformat()
