"""Large increments: which are spikes, which may be jumps, and which belong to a volatile spell."""

from typing import NamedTuple

import numpy as np

from xdiff._arrays import ratio
from xdiff._moments import layout as L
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
    #: The large increments, their size |z| given their neighbours, and the part of that size
    #: that a diffusion cannot explain.
    at: Array
    size: Array
    clear: Array
    #: The increments that lead to, between or from bad values.
    spikes: Array


def find_outliers(
    z: Array, precision: Array, move: Array, step: Array, fit: Array, rules: Array
) -> Outliers:
    """Judge the increments of one variable. ``rules`` holds each fit's cut, trust and coarseness."""
    at = np.flatnonzero(np.abs(z) > rules[:, 0].min())
    at = at[np.abs(z[at]) > rules[fit[at], 0]]
    if not at.size:
        return Outliers(at, np.zeros(0), np.zeros(0), at)
    cut, trust, coarse = rules[fit[at]].T
    near = at[:, None, None] + _AROUND
    inside = (near >= 0) & (step.take(near, mode="clip") > 0)
    inside = np.logical_and.accumulate(inside, axis=-1)
    sizes = np.where(inside, np.abs(z.take(near, mode="clip")), np.inf)
    both, spell = _variance(sizes.reshape(len(at), -1)), _variance(sizes).max(1)
    local = np.where(spell > _SPELL, spell, 1 + trust * np.maximum(both - 1, 0))
    size = np.abs(z[at]) / np.sqrt(local)

    own = move[at, None, None]
    undoes = inside & (np.abs(move.take(near, mode="clip") + own) < _UNDONE * np.abs(own))
    undoes &= (np.abs(_AROUND) == 1) | (size > _GLITCH)[:, None, None]
    undoes &= (size > _SPIKE)[:, None, None]
    # All from the increment to the nearest one that takes it back, later ones first.
    between = (np.cumsum(undoes, -1) - undoes == 0) & undoes.any(-1, keepdims=True)
    between[:, 0] &= ~between[:, 1, :1]
    lone = ~inside[..., 0].all(1) & (size > 2 * L.HUGE_Z)  # A bad first or last value.
    spikes = np.union1d(near[between], at[between.any((1, 2)) | lone])

    # A diffusion may take a long step into states where it is more volatile.
    landing = precision[at + 1] / precision[at]
    along = np.where(coarse, landing, 6 / (1 + 4 / np.sqrt(landing) + 1 / landing))
    large = (size > cut) & ~np.isin(at, spikes)
    return Outliers(at[large], size[large], (size * np.minimum(along, 1))[large], spikes)


def _variance(sizes: Array) -> Array:
    """The variance that the |z| along the last axis suggest; 1 if too few of them are finite."""
    count = np.count_nonzero(sizes < np.inf, axis=-1)
    kept = np.arange(sizes.shape[-1]) < np.rint(_TRIMMED * count)[..., None]
    mean = ratio(np.where(kept, np.sort(sizes), 0).sum(-1), kept.sum(-1))
    return np.where(count >= L.NEIGHBOURS // 2, (mean / _TRIMMED_MEAN) ** 2, 1.0)
