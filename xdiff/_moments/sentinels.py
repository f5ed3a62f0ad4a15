"""Extreme values: walls, and sentinels that stand for "missing" without being declared."""

from dataclasses import dataclass

import numpy as np

from xdiff._moments.blocks import Block
from xdiff._types import Array

#: Customary codes for a missing value.
_CODES = [99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 99999, 999999, 32767, 32768, 9.99e8]
_CODES += [1e20, 1e30, 1e33, 1e34, 1e35, 1e36, 1e37, 1e38]
_CUSTOMARY = np.array([-99, *_CODES, *np.negative(_CODES)])
#: A customary code is a sentinel this far from the other values, in units of their range. Any
#: value is one if it is _FAR from them and occurs _OFTEN times.
_APART, _FAR, _OFTEN = 0.25, 2.0, 5
#: A wall holds paths for at least this many steps.
STAYS = 3
_OUTWARD = np.array([-1.0, 1.0])


@dataclass(frozen=True)
class Extremes:
    """The least and greatest value (variable, series, 2), and what paths do there."""

    values: Array
    #: How often each occurs, and how often a path moves on from it, if beyond the usual range.
    counts: Array | float = 0.0
    departures: Array | float = 0.0

    @classmethod
    def none(cls, variables: int, series: int) -> "Extremes":
        return cls(np.full((variables, series, 2), -np.inf) * _OUTWARD)

    def including(self, block: Block, usual: Array) -> "Extremes":
        """With those of a block, given the usual range of the values, of the same shape."""
        values, (counts, departures) = (
            block.ranges[: len(usual)].copy(),
            np.zeros((2, *usual.shape)),
        )
        for k in np.flatnonzero(np.isnan(values).any((1, 2))):
            values[k, :, 0] = np.fmin.reduce(block.values[k], (1, 2), initial=np.inf)
            values[k, :, 1] = np.fmax.reduce(block.values[k], (1, 2), initial=-np.inf)
        if (_OUTWARD * values < _OUTWARD * self.values).all():
            return self
        beyond = (_distance(values, usual) > 0) & (_OUTWARD * values >= _OUTWARD * self.values)
        for at in map(tuple, np.argwhere(beyond)):
            own = block.values[at[0]][at[1]]
            path, time = np.divmod(np.flatnonzero(own == values[at]), own.shape[1])
            following = own[path, np.minimum(time + 1, own.shape[1] - 1)]
            counts[at], departures[at] = len(time), np.sum(np.abs(following - values[at]) > 0)
        return self | Extremes(values, counts, departures)

    def __or__(self, other: "Extremes") -> "Extremes":
        values = _OUTWARD * np.maximum(_OUTWARD * self.values, _OUTWARD * other.values)
        ours, theirs = self.values == values, other.values == values
        return Extremes(
            values,
            ours * self.counts + theirs * other.counts,
            ours * self.departures + theirs * other.departures,
        )

    def walls(self) -> Array:
        """For each series, an extreme of the first variable that stops paths for good, or NaN."""
        absorbs = (self.counts > STAYS) & (self.departures == 0)
        return np.fmax.reduce(np.where(absorbs, self.values, np.nan)[0], axis=1)

    def sentinels(self, usual: Array) -> Array:
        """For each series, an extreme that is a sentinel, or NaN."""
        distance = _distance(self.values, usual)
        coded = np.abs(self.values[..., None] - _CUSTOMARY) <= 1e-6 * np.abs(_CUSTOMARY)
        found = (coded.any(-1) & (distance > _APART)) | (
            (self.counts >= _OFTEN) & (distance > _FAR)
        )
        return np.fmax.reduce(np.where(found, self.values, np.nan), axis=(0, 2))


def _distance(values: Array, usual: Array) -> Array:
    with np.errstate(invalid="ignore", divide="ignore"):  # Series without a range have a status.
        return _OUTWARD * (values - usual) / np.diff(usual)


def sentinels_in(ordered: Array, sizes: Array) -> Array:
    """A sentinel of each series or NaN, from sorted samples (series, value) of these sizes."""
    rows, last = np.arange(len(sizes))[:, None], np.maximum(sizes - 1, 0)[:, None]
    ends = ordered[rows, np.c_[0 * last, last]]
    counts = np.count_nonzero(ordered[:, None] == ends[..., None], axis=-1)
    inner = np.c_[counts[:, :1], last - counts[:, 1:]].clip(0, last)
    # A signal that only switches between a few levels has no sentinel for being far.
    varied = np.count_nonzero(np.diff(ordered) > 0, axis=1) > 11
    found = np.full(len(sizes), np.nan)
    for end in range(2):
        others = np.where(np.arange(2) == end, ordered[rows, inner], ends)
        extremes = Extremes(ends[None], (counts * varied[:, None])[None])
        found = np.fmax(found, extremes.sentinels(others[None]))
    return np.where(sizes - counts.max(1) >= 2, found, np.nan)
