"""The labels of a time coordinate of any type, as numbers on one fixed axis, and back.

The fixed axis counts days: since 1970-01-01 in the data's calendar for dates (in UTC, if they have
a zone), and since zero for durations. Numbers that have no unit of time stay as they are.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from xdiff._paths.units import TIME_UNITS, days_in
from xdiff._types import Array

EPOCH = "days since 1970-01-01"
_EPOCH_YEAR = 1970
_YEAR = {"noleap": 365.0, "365_day": 365.0, "all_leap": 366.0, "366_day": 366.0, "360_day": 360.0}
#: The first year of the standard calendar that began by the Gregorian rule.
_FIRST_GREGORIAN_YEAR = 1583
#: By 1970 the Julian calendar had fallen this many days behind.
_JULIAN_LAG = 13
#: The fields of dates written as numbers, as strftime and as units write them.
_FIELD = re.compile("%(.)")
_LETTERS = {"Y": "YYYY", "m": "MM", "d": "DD", "j": "DDD", "H": "HH", "M": "MM", "S": "SS"}
#: A float holds a date to about a microsecond, so labels are rounded to ten.
_GRAINS_IN_SECOND = 10**5
_GRAINS_IN_DAY = 86400 * _GRAINS_IN_SECOND


def year_length(calendar: str | None) -> float:
    """In days."""
    return _YEAR.get(str(calendar).lower(), 365.25)


def ticks_in_day(resolution: str) -> int:
    """For one of NumPy's resolutions, such as "ns"."""
    return int(np.timedelta64(1, "D") // np.timedelta64(1, resolution))  # type: ignore[call-overload]


def zone_name(zone: Any) -> str | None:
    """The text from which pandas makes this time zone again."""
    if zone is None:
        return None
    if file := re.fullmatch(r"tzfile\('(?:.*zoneinfo/)?(.*)'\)", str(zone)):
        return f"dateutil/{file[1]}"
    if (offset := zone.utcoffset(None)) is not None:
        hours, minutes = divmod(abs(round(offset.total_seconds() / 60)), 60)
        return f"{'-' if offset.days < 0 else '+'}{hours:02}:{minutes:02}" if offset else "UTC"
    return "tzlocal()" if "tzlocal" in str(zone) else str(zone)


def refuse_unclear_dates(labels: Iterable[Any]) -> None:
    """pandas would guess the order of 01/02/2020, and anew for each date."""
    for label in labels:
        if isinstance(label, str) and re.match(r"\s*\d\d?[-/.]\d\d?[-/.]\d", label):
            raise ValueError(
                f"In a date such as {label!r}, the day or the month may come first. Write dates "
                "as YYYY-MM-DD."
            )


def as_index(labels: Any) -> pd.Index:
    """Labels of any shape as a flat index, which keeps their zone or period."""
    if isinstance(labels, xr.DataArray | xr.Variable):
        labels = labels.to_index() if labels.ndim == 1 else labels.values
    if isinstance(labels, pd.Index | pd.Series | pd.api.extensions.ExtensionArray):
        index = pd.Index(labels, copy=False)
    else:
        index = pd.Index(np.ravel(labels), copy=False)
    return index.infer_objects() if index.dtype == object else index


@dataclass(frozen=True)
class TimeAxis:
    """How a time coordinate writes its labels. Every field can be stored as JSON."""

    #: "datetime", "period", "cftime", "duration", "digits" (such as YYYYMM), "months" (a count of
    #: months or years since a date) or "number" (any other count).
    form: str = "number"
    #: None if the labels are not dates.
    calendar: str | None = None
    zone: str | None = None
    #: The resolution of datetimes and durations, the frequency of periods, the digits' format, or
    #: the unit of a count without dates.
    spelling: str = ""
    #: A count n stands at ``origin + n * length`` on the fixed axis.
    length: float = 1.0
    origin: float = 0.0

    @property
    def year(self) -> float:
        return year_length(self.calendar)

    @property
    def timed(self) -> bool:
        """Whether the fixed axis counts days."""
        return bool(self.calendar or self.spelling)

    @property
    def attrs(self) -> dict[str, str]:
        """The CF attributes without which labels that are numbers could not be read as dates."""
        if self.form == "digits":
            return {"units": _FIELD.sub(lambda field: _LETTERS[field[1]], self.spelling)}
        if self.form not in ("number", "months") or self.calendar is None:
            return {}
        unit = min(TIME_UNITS, key=lambda unit: abs(days_in(unit, self.year) - self.length))
        origin = self.dates(np.array([self.origin]))[0]
        return {"units": f"{unit}s since {origin}", "calendar": self.calendar}

    def check_type(self, index: pd.Index) -> None:
        """Raise for plain numbers where the labels are none: pandas would take nanoseconds."""
        if index.dtype.kind in "iuf" and self.form not in ("number", "months", "digits"):
            kind = "durations" if self.calendar is None else "dates"
            raise TypeError(f"The times are {kind}, so {index[0]} cannot be one of them.")

    def numbers(self, labels: Any) -> Array:
        """Where labels stand on the fixed axis. Dates may be of any type, or text."""
        index = as_index(labels)
        self.check_type(index)
        if index.dtype.kind in "iuf" and self.form != "digits":
            numbers = self.origin + index.to_numpy(float) * self.length
        elif self.calendar is None:
            numbers = _days(self.durations_of(index))
        elif self.form == "months":
            numbers = self._months(index)
        elif self.form in ("cftime", "number"):
            numbers = np.full(len(index), np.nan)
            if (present := ~index.isna()).any():
                dates = [self.cftime_of(label) for label in index[present]]
                numbers[present] = cftime.date2num(dates, EPOCH, self.calendar)
        else:
            numbers = _days(self.datetimes_of(index))
        return numbers.reshape(np.shape(labels))

    def labels(self, numbers: Any) -> Any:
        """The labels at places on the fixed axis: an array, or an index for zones and periods."""
        numbers = np.asarray(numbers, float)
        if self.form in ("number", "months"):
            return (numbers - self.origin) / self.length
        if self.form == "duration":
            return _durations(numbers).astype(f"m8[{self.spelling}]")
        if self.form == "cftime":
            return self.dates(numbers)
        stamps = np.datetime64(0, "us") + _durations(numbers)
        return self.from_datetimes(pd.DatetimeIndex(stamps.ravel()), numbers.shape)

    def from_datetimes(self, utc: pd.DatetimeIndex, shape: tuple[int, ...]) -> Any:
        """Datetimes in UTC as the labels of an axis of datetimes, periods or digits."""
        if self.form == "digits":
            return utc.strftime(self.spelling).astype(np.int64).to_numpy().reshape(shape)
        if self.form == "period":
            index = utc.to_period(self.spelling)
        else:
            with suppress(pd.errors.OutOfBoundsDatetime):  # Nanoseconds end in the year 2262.
                utc = utc.as_unit(self.spelling)
            if not self.zone:
                return utc.to_numpy().reshape(shape)
            index = utc.tz_localize("UTC").tz_convert(self.zone)
        return index if len(shape) == 1 else index.to_numpy(object).reshape(shape)

    def dates(self, numbers: Array) -> Array:
        """Places on the fixed axis as cftime dates. A count of months has months of 30 days."""
        calendar = self.calendar
        if self.form == "months":
            numbers, calendar = numbers * 360 / self.year, "360_day"
        microseconds = _durations(numbers).astype(np.int64)
        return np.asarray(
            cftime.num2date(microseconds, EPOCH.replace("days", "microseconds"), calendar)
        )

    def local(self, numbers: Array) -> Array:
        """What the local clock shows, on the fixed axis."""
        numbers = np.rint(numbers * _GRAINS_IN_DAY)  # So that midnight is not the day before.
        if self.zone in (None, "UTC"):
            return numbers / _GRAINS_IN_DAY
        seconds = np.nan_to_num(numbers / _GRAINS_IN_SECOND).astype(np.int64)
        utc = pd.DatetimeIndex(seconds.ravel().view("M8[s]"), tz="UTC")
        shown = utc.tz_convert(self.zone).tz_localize(None).asi8.reshape(seconds.shape)
        return (numbers + (shown - seconds) * _GRAINS_IN_SECOND) / _GRAINS_IN_DAY

    def from_local(self, shown: Array) -> Array:
        """The inverse of ``local``."""
        if self.zone is None:
            return shown
        return self.numbers(np.datetime64(0, "us") + _durations(shown))

    def same_dates(self, other: "TimeAxis", numbers: Array) -> Array:
        """The places of the dates that stand at ``numbers`` on another axis.

        A date that this calendar lacks, such as 30 February, is NaN.
        """
        kinds = {(a.form == "months", a.year, a.calendar == "julian") for a in (self, other)}
        if len(kinds) == 1 or None in (self.calendar, other.calendar):
            return numbers
        places, present = np.full(numbers.shape, np.nan), np.flatnonzero(~np.isnan(numbers))
        dates = dict(zip(present, other.dates(numbers[present]), strict=True))
        if self.form != "months":
            dates = {k: own for k, date in dates.items() if (own := self._if_a_date(date))}
        own_axis = self if self.form == "months" else TimeAxis("cftime", self.calendar)
        places[list(dates)] = own_axis.numbers(np.array(list(dates.values()), object))
        return places

    def _if_a_date(self, date: cftime.datetime) -> cftime.datetime | None:
        try:
            return self.cftime_of(date)
        except ValueError:
            return None

    def years(self, numbers: Array) -> Array:
        """Years since 1970 by the calendar: whole on each 1 January, and linear in between."""
        if self.form == "months" or self.year != 365.25 or np.isnan(numbers).all():
            return numbers / self.year
        first, last = np.nanmin(numbers) / self.year, np.nanmax(numbers) / self.year
        years = np.arange(int(first) - 2, int(last) + 3)
        starts = years.astype("M8[Y]").astype("M8[D]").astype(np.int64)
        julian = 365 * years + (years + 1) // 4
        if self.calendar == "julian":
            starts = julian
        elif self.calendar == "standard":
            gregorian = years + _EPOCH_YEAR >= _FIRST_GREGORIAN_YEAR
            starts = np.where(gregorian, starts, julian + _JULIAN_LAG)
        return np.interp(numbers, starts, years)

    def datetimes_of(self, index: pd.Index) -> pd.DatetimeIndex:
        """Dates of any type as datetimes. Those without a zone are in the axis' zone."""
        if isinstance(index, pd.PeriodIndex):
            index = index.to_timestamp()
        elif index.dtype.kind in "iuf":
            text = index.to_series().astype("Int64").astype("string")
            index = pd.DatetimeIndex(pd.to_datetime(text, format=self.spelling))
        elif not isinstance(index, pd.DatetimeIndex):
            dates = [d.isoformat() if isinstance(d, cftime.datetime) else d for d in index]
            refuse_unclear_dates(dates[:1])
            try:
                aware = pd.Timestamp(dates[0]).tz is not None
                index = pd.to_datetime(dates, format="mixed", utc=aware)
            except (ValueError, TypeError) as error:
                raise ValueError(f"These times cannot be read as dates: {error}") from None
        if index.tz is None and self.zone:
            summer = np.ones(len(index), bool)
            return index.tz_localize(self.zone, ambiguous=summer, nonexistent="shift_forward")
        return index if self.zone else index.tz_localize(None)

    def cftime_of(self, label: Any, calendar: str | None = None) -> cftime.datetime:
        """One date of any type, with the same year, month and day in the axis' calendar."""
        calendar = calendar or self.calendar
        if isinstance(label, cftime.datetime) and label.calendar == calendar:
            return label
        try:
            if isinstance(label, str):
                return xr.date_range(label, periods=1, calendar=calendar, use_cftime=True)[0]
            label = label.to_timestamp() if isinstance(label, pd.Period) else label
            return cftime.datetime(*label.timetuple()[:6], calendar=calendar)
        except (ValueError, AttributeError):
            raise ValueError(f"{label!r} is not a date of the {calendar} calendar.") from None

    def _months(self, index: pd.Index) -> Array:
        """Dates on an axis whose months are all a twelfth of the year."""
        dates = [d if isinstance(d, cftime.datetime) else self.cftime_of(d) for d in index]
        months = [12 * (d.year - _EPOCH_YEAR) + d.month - 1 + part_of_month(d) for d in dates]
        return np.array(months) * self.year / 12

    def durations_of(self, index: pd.Index) -> pd.TimedeltaIndex:
        try:
            return pd.to_timedelta(index)
        except (ValueError, TypeError):
            raise ValueError(
                f"The time axis has no dates, so {index[0]!r} cannot be placed on it. Give times "
                "as the time coordinate writes them."
            ) from None


def part_of_month(date: cftime.datetime) -> float:
    """How much of its month has passed, on [0, 1)."""
    return (date.day - 1 + (date.hour + date.minute / 60) / 24) / date.daysinmonth


def _days(index: pd.DatetimeIndex | pd.TimedeltaIndex) -> Array:
    return np.where(index.isna(), np.nan, index.asi8 / ticks_in_day(index.unit))


def _durations(days: Array) -> Array:
    """Days as timedelta64. Far from the epoch floats are coarser, and so is the rounding."""
    blur = np.spacing(np.nanmax(np.abs(days), initial=1.0)) * _GRAINS_IN_DAY
    grains = 10.0 ** max(np.ceil(np.log10(8 * blur)), 0)
    return np.rint(days * (_GRAINS_IN_DAY / grains)).astype("m8[us]") * int(10 * grains)
