"""Large increments: which are spikes, which may be jumps, and which belong to a volatile spell."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from xdiff._jit import frozen
from xdiff._moments import layout as L
from xdiff._moments.increments import Increments
from xdiff._moments.pilot import Residuals
from xdiff._moments.sweep import mark_large
from xdiff._types import Array

_AROUND = np.arange(1, L.NEIGHBOURS + 1) * np.array([[-1], [1]])
#: The neighbours' volatility comes from the smallest three quarters of their |z|, as the others
#: may be jumps themselves. For a normal z, those have this mean.
_TRIMMED, _TRIMMED_MEAN = 0.75, 0.53
#: Neighbours on one side with this many times the pilot's variance are a spell of their own.
_SPELL = 4.5
#: An increment of this size that the next one takes back is a spike; one of the second size may
#: be taken back by any neighbour, or end a run.
_SPIKE, _GLITCH = 7.0, 2 * L.HUGE_Z
#: The values then come back to within the first share of the increment, and by a move of at least
#: the second. A jump fades by smaller ones.
_UNDONE, _SUDDEN = 0.2, 0.5


class Outliers(NamedTuple):
    #: (variable, increment): CORE; LARGE; or HUGE for a jump, which no diffusion explains.
    marks: Array
    #: The large increments, their fits, their size |z| given their neighbours, and the part of that
    #: size that a diffusion cannot explain.
    at: Array
    fit: Array
    size: Array
    clear: Array
    #: The increments that lead to, between or from bad values.
    spikes: Array


def find_outliers(increments: Increments, found: Residuals, rules: Array) -> Outliers:
    """Judge each variable's increments. ``rules`` is (fit, variable, cut / trust / coarse)."""
    marks = np.empty(found.r.shape, np.int8)
    mark_large(found.r, found.precision, increments.spells, frozen(rules[..., 0]), marks)
    # These count through all variables, one after another.
    index, r, precision = marks.view(bool).ravel().nonzero()[0], found.r, found.precision
    variable, at = np.divmod(index, increments.size)
    if not at.size:
        return Outliers(marks, at, at, np.zeros(0), np.zeros(0), at)
    fit = increments.fit_at(at)
    cut, trust, coarse = rules[fit, variable].T
    sizes = _Neighbours(increments, found, index).sizes(r)
    both, spell = _variance(sizes.reshape(len(at), -1)), _variance(sizes).max(1)
    local = np.where(spell > _SPELL, spell, 1 + trust * np.maximum(both - 1, 0))
    z = np.abs(r.take(index) * precision.take(index))
    size, glitch = z / np.sqrt(local), z > _GLITCH
    if glitch.any():
        glitch[glitch] = _Neighbours(increments, found, index[glitch]).dwarfed()
        glitch |= size > _GLITCH

    large, spikes = size > cut, at[:0]
    if (wild := glitch | (size > _SPIKE)).any():
        spikes = _Neighbours(increments, found, index[wild]).spikes(glitch[wild])
        large &= ~np.isin(at, spikes)

    # A diffusion may take a long step into states where it is more volatile.
    landing = precision.take(index + 1) / precision.take(index)
    along = np.where(coarse, landing, 6 / (1 + 4 / np.sqrt(landing) + 1 / landing))
    clear = size * np.minimum(along, 1)
    marks[variable, at] = large * np.where(clear > cut + 1, L.HUGE, L.LARGE)
    return Outliers(marks, at[large], fit[large], size[large], clear[large], spikes)


@dataclass(frozen=True)
class _Neighbours:
    """The moves (increment, side, distance) around some increments.

    They reach over gaps, as bad values and absent ones often come together.
    """

    increments: Increments
    found: Residuals
    #: The increments, counted through all variables.
    index: Array

    @cached_property
    def at(self) -> Array:
        return self.index[:, None, None] % self.increments.size

    def _in_path(self, offset: Array) -> Array:
        first, place = self.increments.first, self.at + offset
        path = first.searchsorted(self.at, "right")
        return (first[path - 1] <= place) & (place + 1 < first[path])

    def _moved(self, first: Array | int, last: Array | int) -> Array:
        """How far the values are from the start of one move to the end of another."""
        own: Any = self.index[:, None, None]
        start, end = (self.found.v.take(own + k, mode="clip") for k in (first, last + 1))
        move = end - start
        return np.abs(move if self.increments.inputs.period is None else move - np.rint(move))

    def _undoes(self, offset: Array) -> Array:
        """Whether the move at each offset takes the increment back."""
        size, left = self._moved(0, 0), self._moved(offset.clip(max=0), offset.clip(0))
        sudden = self._moved(offset, offset) > _SUDDEN * size
        return self._in_path(offset) & (left < _UNDONE * size) & sudden

    def sizes(self, changes: Array) -> Array:
        """Their residuals or moves, in the pilot's deviations.

        Gaps are ∞, and so are likely spikes, as a crowd of them is no spell.
        """
        near, steps = self.index[:, None, None] + _AROUND, self.increments.step
        z = np.abs(changes.take(near, mode="clip") * self.found.precision.take(near, mode="clip"))
        used = self._in_path(_AROUND) & (steps.take(self.at + _AROUND, mode="clip") > 0)
        if (wild := used & (z > _SPIKE)).any():
            their = _Neighbours(self.increments, self.found, near[wild])
            used[wild] = ~their._undoes(_AROUND[:, :1]).any((1, 2))
        return np.where(used, z, np.inf)

    def dwarfed(self) -> Array:
        """Whether the moves on both sides are dwarfed by the increment's.

        Residuals would not tell: bad values in a row resist the pull back, and seem a spell.
        """
        moves, precision = self.found.moves, self.found.precision
        around = _variance(self.sizes(moves)).max(1).clip(1)
        own = np.abs(moves.take(self.index)) * precision.take(self.index)
        return own > _GLITCH * np.sqrt(around)

    def spikes(self, glitch: Array) -> Array:
        """All from each increment to the nearest move that takes it back, later ones first."""
        undoes = self._undoes(_AROUND) & ((np.abs(_AROUND) == 1) | glitch[:, None, None])
        between = (np.cumsum(undoes, -1) - undoes == 0) & undoes.any(-1, keepdims=True)
        between[:, 0] &= ~between[:, 1, :1]
        # A bad first or last value has nothing to take it back.
        around, steps = self.at + _AROUND, self.increments.step
        lone = glitch & (steps[around[..., 0]] == 0).any(1)
        spikes = np.union1d(around[between], self.at[between.any((1, 2)) | lone])
        return spikes[steps[spikes] > 0]


def _variance(sizes: Array) -> Array:
    """The variance that the |z| along the last axis suggest; 1 if too few of them are finite."""
    count = (sizes < np.inf).sum(-1)
    kept = np.rint(_TRIMMED * count)
    total = np.sort(sizes).sum(-1, where=np.arange(sizes.shape[-1]) < kept[..., None])
    mean = total / np.maximum(kept, 1)
    return np.where(count >= L.NEIGHBOURS // 2, (mean / _TRIMMED_MEAN) ** 2, 1.0)
