"""A time coordinate of any kind, as plain numbers in order: "ticks"."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._paths.dims import holds_dates
from xdiff._paths.units import days_in, time_unit_named
from xdiff._types import Array

_YEAR = {"noleap": 365.0, "365_day": 365.0, "all_leap": 366.0, "366_day": 366.0, "360_day": 360.0}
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


@dataclass(frozen=True)
class Stamps:
    """Times as numbers, NaN where absent, with time along the last axis."""

    numbers: Array
    scale: Scale
    #: How far the way they were stored may have moved a stamp, in ticks.
    rounding: float = 0.0


def read_stamps(coord: xr.Variable, name: object) -> Stamps:
    """Turn dates, durations or numbers into numbers, without copying a clean axis."""
    units = str(coord.attrs.get("units", "")).strip()
    if coord.dtype.kind in "iuf" and " since " in units.lower():
        if time_unit_named(units.split()[0]) in ("month", "year"):
            return _from_numbers(coord, units.split()[0], name)
        plain = xr.Variable(coord.dims, coord.values, {**coord.attrs, "units": units.lower()})
        coord = xr.coders.CFDatetimeCoder(use_cftime=True).decode(plain).load()
        coord.encoding["dtype"] = plain.dtype
    if coord.dtype.kind in "iuf":
        return _from_numbers(coord, units, name)
    if not holds_dates(coord):
        raise TypeError(
            f"The time coordinate {name!r} holds {coord.values.flat[0]!r}, which cannot be read "
            "as a time. Convert it, for example with pd.to_datetime, or drop it and give dt=."
        )
    first = coord.values.flat[0]
    stamps = _from_cftime(coord.values) if hasattr(first, "calendar") else _from_pandas(coord)
    stored = time_unit_named(str(coord.encoding.get("units", "")).partition(" ")[0])
    if stored and coord.encoding.get("dtype") == np.float32 and stamps.scale.dated:
        stamps = replace(stamps, rounding=_stored_rounding(coord, stored) / stamps.scale.tick)
    return stamps


def _stored_rounding(coord: xr.Variable, unit: str) -> float:
    """The spacing, in days, of the float32 numbers from which these dates were decoded."""
    ends = xr.Variable("end", coord.values.flat[[0, -1]], encoding=coord.encoding)
    stored = xr.coders.CFDatetimeCoder().encode(ends).values.astype(np.float32)
    return float(np.spacing(np.nanmax(np.abs(stored)))) * days_in(unit, 365.25)


def _from_numbers(coord: xr.Variable, units: str, name: object) -> Stamps:
    numbers = coord.values
    if "%" in units or (not units and _look_like_dates(numbers)):
        raise ValueError(
            f"The time coordinate {name!r} holds undecoded dates such as {numbers.flat[0]}. "
            "Convert them, for example with pd.to_datetime(..., format='%Y%m%d')."
        )
    year = _YEAR.get(str(coord.attrs.get("calendar", "")).lower(), 365.25)
    unit = time_unit_named(units)
    scale = Scale(days_in(unit, year), True, unit, year) if unit else Scale(unit=units or "1")
    rounding = 0.0
    if numbers.dtype.kind == "f":
        rounding = float(np.spacing(np.fmax.reduce(np.abs(numbers[..., [0, -1]]), axis=None)))
    wide = np.float64 if numbers.dtype.kind == "f" else np.int64
    return Stamps(numbers.astype(wide, copy=False), scale, np.nan_to_num(rounding))


def _look_like_dates(numbers: Array) -> bool:
    """Whether numbers spell YYYYMM, YYYYDDD, or YYYYMMDD with or without a time of day."""
    head = numbers.flat[:2000]
    formats = {7: "%Y%j"} | {n: "%Y%m%d%H%M%S"[: n - 2] for n in range(6, 15, 2)}
    if not np.all((head >= 1e5) & (head < 1e14)) or np.any(head != np.floor(head)):
        return False
    text = head.astype(np.int64).astype(str)
    form = formats.get(len(text[0]))
    return form is not None and not pd.to_datetime(text, format=form, errors="coerce").hasnans


def _from_cftime(dates: Array) -> Stamps:
    present = ~pd.isna(dates)
    first = dates[present][0]
    seconds = np.full(dates.shape, np.nan)
    seconds[present] = [(date - first).total_seconds() for date in dates[present]]
    year = _YEAR.get(first.calendar, 365.25)
    weekday = first.dayofwk + (first.hour + first.minute / 60) / 24 if year == 365.25 else None
    return Stamps(seconds, Scale(1 / 86400, True, "day", year, True, weekday), 1e-5)


def _from_pandas(coord: xr.Variable) -> Stamps:
    index = coord.to_index() if coord.ndim == 1 else pd.Index(coord.values.ravel(), copy=False)
    index = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    if index.dtype.kind == "O":
        index = pd.to_datetime(index, utc=getattr(index[0], "tzinfo", None) is not None)
    tick = days_in(str(time_unit_named(index.unit)), 365.25)
    numbers = index.asi8.reshape(coord.shape)
    first = index[0]
    if index.hasnans:
        first = index.min()
        numbers = np.asarray((index - first) / pd.Timedelta(1, index.unit)).reshape(coord.shape)
    if index.dtype.kind == "m" or pd.isna(first):
        return Stamps(numbers, Scale(tick, True, "day"))
    # A local day has 23 to 25 hours, and is one day all the same.
    daily = index.tz is not None and abs(index[1:50] - index[:-1][:49]).min() >= pd.Timedelta("23h")
    weekday = first.weekday() + (first.hour + first.minute / 60) / 24
    weekday -= (numbers.flat[0] if not index.hasnans else 0) * tick % 7
    scale = Scale(tick, True, "day", 365.25, True, weekday % 7)
    return Stamps(numbers, scale, 1 / 24 / tick if daily else 0.0)


def to_ticks(stamps: Stamps, shortest: float, longest: float) -> tuple[Array | None, Scale]:
    """Ticks of ordered stamps: None where they are even, and whole where they are meant to be."""
    numbers, scale = stamps.numbers, stamps.scale
    count = numbers.shape[-1]
    if longest - shortest <= 2 * stamps.rounding and (numbers.size == count or not scale.dated):
        row = numbers.reshape(-1, count)[0]
        if longest < 1.9 * shortest and not _are_years(longest * scale.tick, scale):
            step = float(row[-1] - row[0]) / (count - 1)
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
    return replace(scale, tick=scale.tick * step, weekday=weekday)
