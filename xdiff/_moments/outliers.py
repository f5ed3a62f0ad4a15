"""Large increments: which are spikes, which may be jumps, and which belong to a volatile spell."""

from typing import NamedTuple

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
#: be taken back by any neighbour. The return matches it to within the share _UNDONE.
_SPIKE, _GLITCH, _UNDONE = 7.0, 50.0, 0.2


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
    # The last step is zero, so what lies beyond either end is cut off with it.
    inside = increments.step.take(at[:, None, None] + _AROUND, mode="wrap") > 0
    inside, near = np.logical_and.accumulate(inside, axis=-1), index[:, None, None] + _AROUND
    sizes = np.abs(r.take(near, mode="clip") * precision.take(near, mode="clip"))
    sizes[~inside] = np.inf
    both, spell = _variance(sizes.reshape(len(at), -1)), _variance(sizes).max(1)
    local = np.where(spell > _SPELL, spell, 1 + trust * np.maximum(both - 1, 0))
    size = np.abs(r.take(index) * precision.take(index)) / np.sqrt(local)

    large, spikes = size > cut, at[:0]
    if (wild := size > _SPIKE).any():
        spikes = _spikes(found.moves, index[wild], inside[wild], size[wild]) % increments.size
        spikes = np.unique(spikes)
        large &= ~np.isin(at, spikes)

    # A diffusion may take a long step into states where it is more volatile.
    landing = precision.take(index + 1) / precision.take(index)
    along = np.where(coarse, landing, 6 / (1 + 4 / np.sqrt(landing) + 1 / landing))
    clear = size * np.minimum(along, 1)
    marks[variable, at] = large * np.where(clear > cut + 1, L.HUGE, L.LARGE)
    return Outliers(marks, at[large], fit[large], size[large], clear[large], spikes)


def _spikes(moves: Array, index: Array, inside: Array, size: Array) -> Array:
    """All from each wild increment to the nearest one that takes it back, later ones first."""
    own, near = moves.take(index)[:, None, None], index[:, None, None] + _AROUND
    undoes = inside & (np.abs(moves.take(near, mode="clip") + own) < _UNDONE * np.abs(own))
    undoes &= (np.abs(_AROUND) == 1) | (size > _GLITCH)[:, None, None]
    between = (np.cumsum(undoes, -1) - undoes == 0) & undoes.any(-1, keepdims=True)
    between[:, 0] &= ~between[:, 1, :1]
    lone = ~inside[..., 0].all(1) & (size > 2 * L.HUGE_Z)  # A bad first or last value.
    return np.concatenate([near[between], index[between.any((1, 2)) | lone]])


def _variance(sizes: Array) -> Array:
    """The variance that the |z| along the last axis suggest; 1 if too few of them are finite."""
    count = (sizes < np.inf).sum(-1)
    kept = np.rint(_TRIMMED * count)
    total = np.sort(sizes).sum(-1, where=np.arange(sizes.shape[-1]) < kept[..., None])
    mean = total / np.maximum(kept, 1)
    return np.where(count >= L.NEIGHBOURS // 2, (mean / _TRIMMED_MEAN) ** 2, 1.0)
