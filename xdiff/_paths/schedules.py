"""Rules that continue a record's stamps: by the calendar's months or years, or by the open week.

Times here are whole microseconds since 1970-01-01 on the local clock.
"""

from dataclasses import dataclass

import cftime
import numpy as np

from xdiff._paths.axis import year_length
from xdiff._paths.markets import open_shares
from xdiff._paths.timing import GAP, SHORTEST_NIGHT
from xdiff._types import Array

MICROSECONDS = "microseconds since 1970-01-01"
MINUTE = 60 * 10**6
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
#: 5 January 1970 was a Monday, and 29 December 1969 one in the Julian calendar.
_MONDAY, _JULIAN_MONDAY = 4 * DAY, -2 * DAY
#: Since 1 January of a common year.
_FEBRUARY_28, _MARCH = 58 * DAY, 59 * DAY
#: This share of a year's stamps must have come again: a quarter of a second year.
_RECURRING = 0.25
#: A stamp may be this far from its place in the month, to avoid a long weekend.
_ROLLED = 4 * DAY
#: So many weeks show which hours are open now, whatever holidays fall in them.
_RECENT_WEEKS = 12
#: A slot is shut if it holds data at most this often, relative to the fullest one.
_RARELY = 0.3
#: Irregular stamps are counted in slots that hold about this many, so few are empty by chance.
_STAMPS_IN_SLOT = 3


@dataclass(frozen=True)
class Monthly:
    """stamp = start of the month + ``part`` of its length + ``offset``, every ``months``."""

    months: int
    part: float
    offset: int
    #: Whether the part is rounded down to whole days.
    whole_days: bool = False
    #: Whether a stamp that falls on a weekend moves to a weekday of the same month.
    weekdays: bool = False

    @classmethod
    def of(cls, times: Array, months: int, calendar: str) -> "Monthly":
        """The rule that reproduces most of these stamps."""
        own, found = _month_of(times, calendar), []
        for part, whole_days in ((0.0, False), (1.0, False), (0.5, False), (0.5, True)):
            offsets = times - cls(months, part, 0, whole_days)._stamps(own, calendar)
            values, counts = np.unique(offsets, return_counts=True)
            found.append((counts.max(), part, int(values[counts.argmax()]), whole_days))
        _, part, offset, whole_days = max(found, key=lambda rule: rule[0])
        rules = [cls(months, part, offset, whole_days, weekdays) for weekdays in (False, True)]
        return max(rules, key=lambda rule: np.count_nonzero(rule._stamps(own, calendar) == times))

    def following(self, starts: Array, leads: Array, calendar: str) -> Array:
        own = _month_of(starts, calendar)
        own -= (self.months == 1) & (self._stamps(own, calendar) > starts + _ROLLED)
        return self._stamps(own[:, None] + leads * self.months, calendar)

    def _stamps(self, months: Array, calendar: str) -> Array:
        start = _month_start(months, calendar)
        passed = (self.part * (_month_start(months + 1, calendar) - start)).astype(np.int64)
        stamps = start + (passed // DAY * DAY if self.whole_days else passed) + self.offset
        if not self.weekdays:
            return stamps
        day = (stamps - _monday(calendar)) // DAY % 7
        return stamps + DAY * np.where(day < 5, 0, 7 - day if self.part == 0 else 4 - day)


@dataclass(frozen=True)
class Yearly:
    """The same stamps each year, such as dekads or 8-day composites, as times since New Year."""

    common: tuple[int, ...]
    leap: tuple[int, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "common", tuple(self.common))
        object.__setattr__(self, "leap", tuple(self.leap))

    @classmethod
    def of(cls, times: Array, calendar: str) -> "Yearly | None":
        """The stamps of the usual year, or None unless they recur, and leave no season out."""
        years = _month_of(times, calendar) // 12
        since, in_leap = times - _month_start(12 * years, calendar), _is_leap(years, calendar)
        common, counts = np.unique(since[~in_leap], return_counts=True)
        if not common.size or np.mean(counts > 1) < _RECURRING:
            return None
        common = common[counts >= _RARELY * counts.max()]
        steps = np.diff(common, append=common[0] + round(year_length(calendar) * DAY))
        if steps.max() > 2 * np.median(steps):
            return None
        # After February, a leap year keeps either the days of the year or those of the month.
        leaps = [common + DAY * (common >= _FEBRUARY_28), common + DAY * (common >= _MARCH), common]
        if in_leap.any():
            leap = max(leaps, key=lambda leap: np.isin(since[in_leap], leap).sum())
        else:  # A pattern of the month has as many stamps in each.
            leap = leaps[1] if common.size % 12 == 0 else common
        return cls(tuple(common.tolist()), tuple(leap.tolist()))

    def following(self, starts: Array, leads: Array, calendar: str) -> Array:
        first, last = _month_of(np.array([starts.min(), starts.max()]), calendar) // 12
        years = np.arange(first, last + leads.max() // len(self.common) + 2)
        since = np.where(_is_leap(years, calendar)[:, None], self.leap, self.common)
        stamps = (_month_start(12 * years, calendar)[:, None] + since).ravel()
        return stamps[np.searchsorted(stamps, starts, side="right")[:, None] + leads - 1]


@dataclass(frozen=True)
class Weekly:
    """Stamps a ``step`` of open time apart. Each session is (opens, closes) after ``origin``."""

    step: int
    origin: int
    sessions: tuple[tuple[int, int], ...]
    #: How long after a session opens its first stamp comes.
    delay: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "sessions", tuple(map(tuple, self.sessions)))

    @classmethod
    def of(cls, times: Array, step: int, regular: bool, calendar: str) -> "Weekly | None":
        """The open week of the latest stamps, or None if they never shut."""
        times = times[times > times[-1] - _RECENT_WEEKS * WEEK] - _monday(calendar)
        width = _slot_width(step, regular)
        delay = width // 2 if width == step else 0
        # Stamps on a grid lie in the middle of their slots, so summer time moves none out.
        shift = int(times[-1] % width) - delay if delay else 0
        is_open = _open_slots(np.unique((times - shift) // width), DAY // width)
        if is_open.all() or not is_open.any():
            return None
        edges = np.flatnonzero(np.diff(np.r_[False, is_open, False])) * width
        sessions = tuple(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))
        return cls(step, _monday(calendar) + shift, sessions, delay)

    def following(self, starts: Array, leads: Array, calendar: str) -> Array:
        opens, closes = np.array(self.sessions).T
        before = np.r_[0, np.cumsum(closes - opens)]  # Open time in the week before each session.
        week, within = np.divmod(starts - self.origin, WEEK)
        session = np.searchsorted(closes, within, side="right")
        since = within - np.r_[opens, WEEK][session]
        # After a start in a closure comes the first stamp of the next session.
        elapsed = before[session] + np.where(since < 0, self.delay - self.step, since)
        weeks, elapsed = np.divmod(elapsed[:, None] + leads * self.step, before[-1])
        session = np.searchsorted(before, elapsed, side="right") - 1
        within = opens[session] + elapsed - before[session]
        return self.origin + (week[:, None] + weeks) * WEEK + within


def _slot_width(step: int, regular: bool) -> int:
    """A whole fraction of the day: the step itself where stamps lie on a grid."""
    if regular and step >= MINUTE and DAY % step == 0:
        return step
    widths = MINUTE * np.array([1, 30, 60, 120, 240, 360, 720, 1440])
    least = step if regular else max(_STAMPS_IN_SLOT * step, 30 * MINUTE)
    return int(widths[min(np.searchsorted(widths, least), widths.size - 1)])


def _open_slots(held: Array, in_day: int) -> Array:
    """Which slots of the week are open, from the numbers of those that hold data."""
    in_week = 7 * in_day
    counts = np.bincount(held % in_week, minlength=in_week)
    weeks = np.bincount(np.arange(held[0], held[-1] + 1) % in_week, minlength=in_week)
    start, end = held[:-1] / in_day, held[1:] / in_day
    shut = np.where(np.diff(held) > GAP, start + 1 / in_day, end)
    series = np.zeros(start.size, int)
    (share,) = open_shares(series, np.array([start, shut, end]), 1, 24 if in_day > 1 else 1)
    if not np.isnan(share) and weeks.min() > 0:
        return counts / weeks > _RARELY * np.max(counts / weeks)
    # Too few weeks to show their pattern may still show their nights.
    counts, weeks = counts.reshape(7, -1), weeks.reshape(7, -1)
    hours = counts.sum(0) > _RARELY * counts.sum(0).max()
    night = "0" * int(np.ceil(SHORTEST_NIGHT * in_day)) in "".join(map(str, hours * 1)) * 2
    if not night or end.size == 0 or end[-1] - start[0] < 1:
        return np.ones(in_week, bool)
    is_weekday = np.arange(7) < 5
    return np.outer(is_weekday | counts.any(axis=1), hours).ravel()


def _monday(calendar: str) -> int:
    return _JULIAN_MONDAY if calendar == "julian" else _MONDAY


def _is_leap(years: Array, calendar: str) -> Array:
    """Of years since 1970."""
    lengths = _month_start(12 * years + 12, calendar) - _month_start(12 * years, calendar)
    return lengths > year_length(calendar) * DAY


def _month_of(times: Array, calendar: str) -> Array:
    """Months since January 1970."""
    if calendar == "proleptic_gregorian":
        return times.astype("M8[us]").astype("M8[M]").astype(np.int64)
    dates = cftime.num2date(times, MICROSECONDS, calendar)
    return np.array([12 * (date.year - 1970) + date.month - 1 for date in dates])


def _month_start(months: Array, calendar: str) -> Array:
    if calendar == "proleptic_gregorian":
        return months.astype("M8[M]").astype("M8[us]").astype(np.int64)
    distinct, which = np.unique(months, return_inverse=True)
    dates = [cftime.datetime(1970 + m // 12, m % 12 + 1, 1, calendar=calendar) for m in distinct]
    return np.asarray(cftime.date2num(dates, MICROSECONDS, calendar))[which.reshape(months.shape)]
