"""A time coordinate of any kind, as plain numbers in order: "ticks"."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from xdiff._paths.axis import (
    EPOCH,
    TimeAxis,
    as_index,
    refuse_unclear_dates,
    ticks_in_day,
    year_length,
    zone_name,
)
from xdiff._paths.dims import holds_dates
from xdiff._paths.units import days_in, time_unit_named
from xdiff._paths.values import FLOAT_FILL, UNDECODED, decoded
from xdiff._types import Array

#: Dates written as numbers, by their count of digits.
_SPELLINGS = {7: "%Y%j"} | {n: "%Y%m%d%H%M%S"[: n - 2] for n in range(6, 15, 2)}
#: Units of an age, such as "years BP", "cal yr B.P.", "ka b2k" or "Myr ago".
_AGE = re.compile(
    r"(?:(?:cal\w*\.?|14C)[ _]+)?(?P<unit>.*?)[ _(]*(?:cal\.?[ _]*)?"
    r"(?:(?-i:B\.?P)\b|(?<=[ _])(?:bp|before|ago)(?![a-z])|b2k).*",
    re.IGNORECASE,
)
#: The same in a name, such as "Age_BP", "yrBP" or "Age before present".
_NAMED_AGE = re.compile(
    r"(?:age|year|yr|ka|time)s?[ _(]*(?:cal[ _.]*)?"
    r"(?:b\.?p|b2k|ago|before[ _]present)(?![a-z])",
    re.IGNORECASE,
)
#: Calendars as the IRI Data Library and Ferret name them.
_CALENDARS = {"360": "360_day", "365": "365_day", "366": "366_day"}
#: 1 January 1970 was a Thursday.
_EPOCH_WEEKDAY = 3
_BLOCK = 1 << 16


@dataclass(frozen=True)
class Scale:
    """What one tick means."""

    #: Its length: in days if ``timed``, otherwise in the coordinate's own unit.
    tick: float = 1.0
    timed: bool = False
    #: The unit in which rates are given by default.
    unit: str = "step"
    year: float = 365.25
    #: Whether the stamps are dates, which have seasons.
    dated: bool = False
    #: Days since a Monday's midnight at tick zero, in calendars that have a real week.
    weekday: float | None = None
    #: Tick t stands at ``origin + t * tick`` on the fixed axis of ``axis``.
    origin: float = 0.0
    axis: TimeAxis = field(default_factory=TimeAxis)

    def days_since_monday(self, ticks: Array) -> Array:
        return (self.weekday or 0.0) + ticks * self.tick


@dataclass(frozen=True)
class Stamps:
    """Times as numbers, NaN where absent, with time along the last axis."""

    numbers: Array
    scale: Scale
    #: How far the way they were stored may have moved a stamp, in ticks.
    rounding: float = 0.0


def read_stamps(coord: xr.Variable, name: object) -> Stamps:
    """Turn dates, durations or numbers into numbers, without copying a clean axis."""
    if coord.dtype.kind in "iuf":
        return _from_numbers(coord, name)
    if not holds_dates(coord):
        raise TypeError(
            f"The time coordinate {name!r} holds {coord.values.item(0)!r}, which cannot be read "
            "as a time. Convert it to dates, or drop it and give dt=."
        )
    index = as_index(coord)
    if index.dtype == object and isinstance(index.dropna()[0], cftime.datetime):
        stamps = _from_cftime(coord.values)
    else:
        stamps = _from_pandas(index, coord.shape)
    stored = time_unit_named(str(coord.encoding.get("units", "")).partition(" ")[0])
    if stored and coord.encoding.get("dtype") == np.float32 and stamps.scale.dated:
        stamps = replace(stamps, rounding=_stored_rounding(coord, stored) / stamps.scale.tick)
    return stamps


def local_dates(coord: xr.Variable, name: object) -> xr.Variable:
    """Dates of any type in one that has ``.dt``, as the local clock shows them."""
    if coord.dtype.kind in "iuf":
        stamps = _from_numbers(coord, name)
        scale = stamps.scale
        if scale.axis.calendar is None:
            return coord
        places = scale.origin + stamps.numbers * scale.tick
        # An observation without a time is dropped, so any date will do for it.
        return xr.Variable(coord.dims, scale.axis.dates(np.fmax(places, np.nanmin(places))))
    index = as_index(coord)
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    elif getattr(index, "tz", None) is not None:
        index = index.tz_localize(None)
    elif index.inferred_type == "date":
        index = pd.to_datetime(index)
    else:
        return coord
    return xr.Variable(coord.dims, index.to_numpy().reshape(coord.shape))


def dated_for(coord: xr.Variable, name: object, wanted: Sequence[Any]) -> xr.Variable:
    """The labels among which to look for ``wanted``.

    Counts become dates unless numbers are wanted, and periods and days do where text is.
    """
    refuse_unclear_dates(wanted)
    kinds = {np.asarray(each).dtype.kind for each in wanted if each is not None}
    if coord.dtype.kind in "iuf":
        return coord if kinds <= set("iuf") else local_dates(coord, name)
    return local_dates(coord, name) if kinds == {"U"} and coord.dtype.kind == "O" else coord


def _stored_rounding(coord: xr.Variable, unit: str) -> float:
    """The spacing, in days, of the float32 numbers from which these dates were decoded."""
    ends = xr.Variable("end", coord.values.flat[[0, -1]], encoding=coord.encoding)
    stored = xr.coders.CFDatetimeCoder().encode(ends).values.astype(np.float32)
    return float(np.spacing(np.nanmax(np.abs(stored)))) * days_in(unit, 365.25)


def _from_numbers(coord: xr.Variable, name: object) -> Stamps:
    numbers = (decoded(coord) if UNDECODED & set(coord.attrs) else coord).values
    units = str(coord.attrs.get("units", "")).strip()
    if numbers.dtype == object:  # One of pandas' nullable types.
        numbers = pd.to_numeric(numbers)
    if np.any(numbers[..., [0, -1]] == FLOAT_FILL):  # Records that were never written.
        numbers = np.where(numbers == FLOAT_FILL, np.nan, numbers)
    if spelling := _spelling_in(units):
        return _from_digits(numbers, spelling, name)
    counts = time_unit_named(units) or " since " in units.lower() or _AGE.fullmatch(units)
    if not counts and _look_like_dates(numbers):
        raise ValueError(
            f"The time coordinate {name!r} holds undecoded dates such as {numbers.flat[0]}. Say "
            "how they are written in its units attribute, such as 'YYYYMM' or 'YYYYMMDD', or "
            "convert them to dates."
        )
    if " since " not in units.lower() and _look_like_dotted_months(numbers):
        raise ValueError(
            f"The time coordinate {name!r} holds undecoded dates such as {numbers.flat[0]:.2f}, "
            "whose decimals count months and are no fraction of a year. Convert them to dates."
        )
    age, named = _AGE.fullmatch(units), f"{name} {coord.attrs.get('long_name', '')}"
    backwards = age or (" since " not in units.lower() and _NAMED_AGE.search(named))
    # An age is mostly positive, so one that is mostly negative has been negated.
    if backwards and np.nanmax(numbers) > -np.nanmin(numbers.astype(float)):
        said = f"in {units!r}" if age else "by its name"
        raise ValueError(
            f"The time coordinate {name!r} is an age {said}, which runs backwards in time. "
            "Negate it, so that the oldest value comes first."
        )
    if age:
        units = age["unit"] or "year"
    rounding = 0.0
    if numbers.dtype.kind == "f":
        rounding = float(np.spacing(np.fmax.reduce(np.abs(numbers[..., [0, -1]]), axis=None)))
    wide = np.float64 if numbers.dtype.kind == "f" else np.int64
    calendar = str(coord.attrs.get("calendar", "standard")).strip().lower()
    scale = _scale_of_count(units, _CALENDARS.get(calendar, calendar))
    return Stamps(numbers.astype(wide, copy=False), scale, np.nan_to_num(rounding))


def _scale_of_count(units: str, calendar: str) -> Scale:
    """Of numbers in "<unit>" or "<unit> since <origin>". They are dates if the origin is one."""
    counted, *since = re.split(r"\s+since\s+", units, maxsplit=1, flags=re.IGNORECASE)
    if (unit := time_unit_named("year" if counted.lower() == "yyyy" else counted)) is None:
        return Scale(unit=counted or "1")
    year = year_length(calendar)
    length = days_in(unit, year)
    months = unit in ("month", "year")
    if not since or (start := _date_in(since[0], "360_day" if months else calendar)) is None:
        return Scale(length, True, unit, year, axis=TimeAxis(spelling=unit, length=length))
    origin = float(cftime.date2num(start, EPOCH, start.calendar))
    if months:
        origin *= year / 360
        known = calendar if _date_in("2000-01-01", calendar) else "standard"
        axis = TimeAxis("months", known, length=length, origin=origin)
        return Scale(length, True, unit, year, origin=origin, axis=axis)
    axis = TimeAxis("number", start.calendar, length=length, origin=origin)
    unit = "week" if unit == "week" else "day"
    return Scale(length, True, unit, year, True, _weekday(start), origin, axis)


def _date_in(text: str, calendar: str) -> cftime.datetime | None:
    """The origin in CF units, or None if it is no date of a known calendar."""
    if re.fullmatch(r"\d{1,4}(-\d\d?)?", text):  # A year or a month stands for its first day.
        text += "-01" * (2 - text.count("-"))
    try:
        return cftime.num2date(0, f"days since {text.upper()}", calendar)
    except (ValueError, TypeError, KeyError):
        return None


def _weekday(date: cftime.datetime) -> float | None:
    if year_length(date.calendar) != 365.25:
        return None
    return date.dayofwk + (date.hour + date.minute / 60 + date.second / 3600) / 24


def _spelling_in(units: str) -> str | None:
    """The format of dates written as numbers, from units such as "YYYYMM" or "day as %Y%m%d.%f"."""
    if found := re.search(r"%Y(%[mdjHMS])*", units):
        return found[0]
    found = re.search(r"\byyyy(ddd|mm(dd(hh(mm(ss)?)?)?)?)\b", re.sub("[-/:]", "", units.lower()))
    return _SPELLINGS[len(found[0])] if found else None


def _from_digits(numbers: Array, spelling: str, name: object) -> Stamps:
    """Dates such as 20010131. Decimals, which CDO writes, are a fraction of the last field."""
    axis = TimeAxis("digits", "proleptic_gregorian", spelling=spelling)
    whole = np.floor(numbers.ravel())
    try:
        index = axis.datetimes_of(pd.Index(whole))
    except ValueError:
        raise ValueError(
            f"The units of the time coordinate {name!r} say that it holds dates written as "
            f"{spelling}, but its values, from {np.nanmin(whole):.0f} to {np.nanmax(whole):.0f}, "
            "are not all such dates. Mend the values or the units."
        ) from None
    if np.any((fraction := numbers.ravel() - whole) > 0):
        days = {"m": index.days_in_month, "Y": 365, "H": 1 / 24, "M": 1 / 1440, "S": 1 / 86400}
        seconds = np.rint(fraction * days.get(spelling[-1], 1) * 86400)
        index = index + pd.to_timedelta(seconds, unit="s")
    stamps = _from_pandas(index, numbers.shape)
    return replace(stamps, scale=replace(stamps.scale, axis=axis))


def _look_like_dates(numbers: Array) -> bool:
    """Whether numbers spell YYYYMM, YYYYDDD, or YYYYMMDD with or without a time of day."""
    head = numbers.flat[:2000]
    if not np.all((head >= 1e5) & (head < 1e14)) or np.any(head != np.floor(head)):
        return False
    text = head.astype(np.int64).astype(str)
    form = _SPELLINGS.get(len(text[0]))
    return form is not None and not pd.to_datetime(text, format=form, errors="coerce").hasnans


def _look_like_dotted_months(numbers: Array) -> bool:
    """Whether numbers spell YYYY.MM: several years, whose decimals are .01 to .12 and no others."""
    head = numbers.flat[:2000].astype(float)
    if not np.all((head >= 1000) & (head < 1e4)):
        return False
    years, months = np.divmod(np.round(100 * head, 1), 100)
    return bool(np.ptp(years) > 0 and set(months) == set(range(1, 13)))


def _from_cftime(dates: Array) -> Stamps:
    present = ~pd.isna(dates)
    first = dates[present][0]
    seconds = np.full(dates.shape, np.nan)
    seconds[present] = [(date - first).total_seconds() for date in dates[present]]
    axis = TimeAxis("cftime", first.calendar)
    origin = float(axis.numbers(first))
    scale = Scale(1 / 86400, True, "day", axis.year, True, _weekday(first), origin, axis)
    return Stamps(seconds, scale, 1e-5)


def _from_pandas(index: pd.Index, shape: tuple[int, ...]) -> Stamps:
    frequency = index.freqstr if isinstance(index, pd.PeriodIndex) else None
    index = index.to_timestamp() if frequency else index
    if index.dtype.kind == "O":
        index = pd.to_datetime(index, utc=getattr(index[0], "tzinfo", None) is not None)
    spelling = frequency or index.unit
    ends = index[[0, -1]].dropna().asi8.astype(float)
    if index.unit == "ns" and ends.size and np.ptp(ends) >= 2.0**63:
        index = index.as_unit("us")  # Nanoseconds overflow in a difference of 292 years.
    per_day = ticks_in_day(index.unit)
    numbers, zero = index.asi8.reshape(shape), 0
    first = index[0]
    if _has_nat(numbers):
        first = index.min()
        zero = 0 if pd.isna(first) else int(first.asm8.view("i8"))
        numbers = np.where(index.isna().reshape(shape), np.nan, numbers - float(zero))
        exact = np.abs(numbers) < 2.0**62  # Where the difference fits, take it without rounding.
        numbers[exact] = index.asi8.reshape(shape)[exact] - zero
    if index.dtype.kind == "m" or pd.isna(first):
        axis = TimeAxis("duration", spelling=spelling)
        return Stamps(numbers, Scale(1 / per_day, True, "day", origin=zero / per_day, axis=axis))
    form = "period" if frequency else "datetime"
    axis = TimeAxis(form, "proleptic_gregorian", zone_name(index.tz), spelling)
    # A local day has 23 to 25 hours, and is one day all the same.
    daily = index.tz is not None and abs(index[1:50] - index[:-1][:49]).min() >= pd.Timedelta("23h")
    ahead = first.utcoffset() / pd.Timedelta(days=1) if index.tz is not None else 0.0
    weekday = (_EPOCH_WEEKDAY + zero / per_day + ahead) % 7
    scale = Scale(1 / per_day, True, "day", 365.25, True, weekday, zero / per_day, axis)
    return Stamps(numbers, scale, per_day / 24 if daily else 0.0)


def _has_nat(numbers: Array) -> bool:
    """NaT is the least integer, and a minimum needs no array of flags."""
    return bool(numbers.min() == np.iinfo(np.int64).min)


def to_ticks(stamps: Stamps, shortest: float, longest: float) -> tuple[Array | None, Scale]:
    """Ticks of ordered stamps: None where they are even, and whole where they are meant to be."""
    numbers, scale = stamps.numbers, stamps.scale
    count = numbers.shape[-1]
    together = numbers.size == count or (not scale.dated and np.ptp(numbers[..., 0]) == 0)
    if longest - shortest <= 2 * stamps.rounding and together:
        row = numbers.reshape(-1, count)[0]
        if longest < 1.9 * shortest and not _are_years(longest * scale.tick, scale):
            step = (row[-1].item() - row[0].item()) / (count - 1)
            days = round(step * scale.tick) / scale.tick
            whole = scale.timed and days and abs(days - step) * (count - 1) <= 2 * stamps.rounding
            return None, _rescaled(scale, row[0], days if whole else step)
    head = np.diff(numbers[..., :_BLOCK]).ravel()
    head = head[head > 0]
    if not head.size:
        return numbers, scale
    month = scale.year / 12 / scale.tick
    usual = np.median(head)
    if scale.dated and usual > 0.9 * month:
        step, slack = month, 3.5 / scale.tick
        # Four-weekly data with a gap are not monthly: real months differ in length.
        if usual < 2 * month and np.mean(head == usual) > 0.75 and scale.year != 360:
            return numbers, scale
    elif stamps.rounding > 1e-7 * usual:
        step, slack = head[head < 1.5 * usual].mean(), 2 * stamps.rounding
        if scale.timed and abs(step * scale.tick - 1) < 0.01:
            step = 1 / scale.tick
    else:
        return numbers, scale
    steps = np.diff(numbers)
    whole = np.rint(steps / step)
    if np.any(np.abs(steps - whole * step) > slack + 1e-4 * steps) or np.any(whole < 1):
        return numbers, scale
    origin = np.nanmin(numbers)
    ticks = np.cumsum(np.insert(whole, 0, 0, -1), -1) + np.rint((numbers[..., :1] - origin) / step)
    even = numbers.size == count and np.all(whole == 1)
    return None if even else ticks, _rescaled(scale, origin, step)


def _are_years(days: float, scale: Scale) -> bool:
    return scale.dated and days in (365, 366) and scale.year == 365.25


def _rescaled(scale: Scale, origin: float, step: float) -> Scale:
    """The scale of ticks that count ``step`` from ``origin``."""
    weekday = None if scale.weekday is None else (scale.weekday + origin * scale.tick) % 7
    start = scale.origin + float(origin) * scale.tick
    return replace(scale, tick=scale.tick * step, weekday=weekday, origin=start)
