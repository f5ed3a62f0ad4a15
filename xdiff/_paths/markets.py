"""Whether a series is shut for a part of each week, and how much of the week is open.

The week is cut into slots: 7 days for daily data, or 168 hours. A slot's *occupancy* is the share
of the weeks in which it holds data. Values that are absent at random lower all occupancies alike,
while a market's closures empty some slots. So

    open share = mean occupancy / occupancy of an open slot,

whichever slots are shut, and also if they moved during the record.
"""

import numpy as np
import scipy

from xdiff._types import Array

#: A market that is shut for longer than this many days had an outage, not a holiday.
LONGEST_HOLIDAY = 7.5
#: Two weekends: the fewest shut days that show a pattern.
_FEWEST_SHUT_DAYS = 4
#: A short record is a market's if the slot explains this much of the variance of presence.
_EXPLAINED = 0.75
#: A longer one is also if chance would leave its emptiest slot so empty less often than this.
_CHANCE = 1e-4


def open_shares(series: Array, intervals: Array, count: int, slots_in_day: int) -> Array:
    """The open share of the week for each of ``count`` series, or NaN where it never shuts.

    ``intervals`` has the rows start, shut and end, in days since a Monday's midnight. Each belongs
    to one of ``series``, is open from start to shut, and holds no data from there to its end.
    """
    kept = intervals[2] - intervals[0] <= LONGEST_HOLIDAY
    series, (start, shut, end) = series[kept], intervals[:, kept]
    weeks = _times_covered(series, start, end, count, slots_in_day)
    held = _times_covered(series, start, shut, count, slots_in_day)
    with np.errstate(invalid="ignore", divide="ignore"):
        occupancy = held / weeks
        is_open = occupancy > 0.5 * np.fmax.reduce(occupancy, axis=1, keepdims=True)
        level = (held * is_open).sum(1) / (weeks * is_open).sum(1)
        # A slot that was open for only a part of the record must not lower the level.
        is_full = occupancy >= 0.9 * level[:, None]
        level = (held * is_full).sum(1) / (weeks * is_full).sum(1)
        shares = np.nansum(occupancy, 1) / np.count_nonzero(weeks, axis=1) / level
        return np.where(_shuts_weekly(held, weeks, is_open), shares, np.nan)


def _shuts_weekly(held: Array, weeks: Array, is_open: Array) -> Array:
    """Whether the empty slots are a pattern of the week: not chance, and not of every day."""
    count, slots = held.shape
    held, weeks = held * (weeks > 1), weeks * (weeks > 1)  # Seen once, a slot shows no pattern.
    open_some_day = np.tile(is_open.reshape(count, 7, -1).any(axis=1), 7)
    is_shut = ~is_open & open_some_day & (weeks > 0)
    shut_days = ((weeks - held) * is_shut).sum(1) * 7 / slots
    mean = held.sum(1) / weeks.sum(1)
    unexplained = np.nansum(held * (1 - held / weeks), 1) / (held.sum(1) * (1 - mean))
    chance = slots * np.where(is_shut, scipy.special.bdtr(held, weeks, mean[:, None]), 1.0).min(
        axis=1
    )
    return (shut_days >= 0.9 * _FEWEST_SHUT_DAYS) & (
        (unexplained < 1 - _EXPLAINED) | (chance < _CHANCE)
    )


def _times_covered(series: Array, start: Array, end: Array, count: int, slots_in_day: int) -> Array:
    """How often the intervals cover each slot of the week, with shape (count, slots)."""
    slots = 7 * slots_in_day
    changes, whole_weeks = np.zeros(count * slots, np.int64), np.zeros(count, np.int64)
    for sign, days in ((1, start), (-1, end)):
        # Rounding must not put a stamp on the hour into the hour before.
        week, slot = np.divmod(np.floor(days * slots_in_day + 1e-4).astype(np.int64), slots)
        changes += sign * np.bincount(series * slots + slot, minlength=changes.size)
        whole_weeks -= sign * np.bincount(series, week, count).astype(np.int64)
    return changes.reshape(count, slots).cumsum(axis=1) + whole_weeks[:, None]
