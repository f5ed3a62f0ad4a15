"""A short cut for long, even series of one variable: add the calm stretches as they are read.

Most of such a series lies far from any large increment and any absent value, and needs no judging.
There the loops of the pass follow one another on a strip that stays in the fastest cache. What is
left goes the long way, as *edges* do: see ``increments.py``.
"""

import numpy as np

from xdiff._jit import frozen, loop
from xdiff._moments import layout as L
from xdiff._moments.blocks import Block, Context
from xdiff._moments.increments import steps_of
from xdiff._moments.lanes import aligned_zeros
from xdiff._moments.local_pilot import LocalPilot, look_up
from xdiff._moments.rows import Lanes
from xdiff._moments.sums import Sums
from xdiff._moments.survey import Survey
from xdiff._moments.sweep import add_to_bins, add_z_sums
from xdiff._types import Array

#: Increments are calm by the *grain*, if it and the grains on both sides have no large one. A grain
#: is longer than the reach of a judgement. A strip has so many grains, and one more at each end.
_GRAIN, _GRAINS = 32, 30
_STRIP = _GRAIN * (_GRAINS + 2)
#: With a greater share of large or absent increments than this, little would be calm.
_MOST_ROUGH = 2e-3
_ROOM = Lanes(1, 1).room


def is_mostly_calm(survey: Survey, context: Context, length: int) -> bool:
    """Whether the short cut applies to paths of this length, and pays."""
    plans = survey.plans
    return bool(
        not survey.whole
        and length >= _STRIP
        and context.ticks is None
        and context.labels is None
        and isinstance(survey.pilot, LocalPilot)
        and not survey.pilot.uneven
        and np.isnan(plans["wall"]).all()
        and survey.rough < _MOST_ROUGH
    )


def add_calm(block: Block, survey: Survey, sums: Sums) -> Array:
    """Add the calm increments of a block. Returns the others and their neighbours, as edges."""
    pilot, plans, values = survey.pilot, survey.plans, block.values[0]
    assert isinstance(pilot, LocalPilot)
    step = steps_of(np.ones(1), plans["usual"], plans["limit"], plans["flat"])
    calm = np.zeros((*block.shape[:2], -(-block.shape[-1] // _GRAIN)), bool)
    work, bins = aligned_zeros((5, 1, _STRIP + _GRAIN)), np.empty(_STRIP, np.uint32)
    _add_calm(
        frozen(values), step * (plans["status"] == 0), pilot.frames, pilot.lines,
        frozen(survey.rules[..., 0]), work, bins, np.empty((_GRAINS, 4), np.uint32), calm,
        sums.bins.reshape(-1), sums.bins.shape[1], sums.z_sums, sums.extents,
    )  # fmt: skip
    kept = ~calm
    kept[..., 1:] |= ~calm[..., :-1]
    kept[..., :-1] |= ~calm[..., 1:]
    kept[plans["status"] != 0] = False
    row, grain = np.divmod(np.flatnonzero(kept), kept.shape[-1])
    series, path = np.divmod(row, kept.shape[1])
    place = np.arange(len(row)) - np.searchsorted(row, row)
    times = _GRAIN * grain[:, None] + np.arange(_GRAIN)
    edges = np.full((3, *block.shape[:2], place.max(initial=0) + 1, _GRAIN), np.nan)
    held = values[series[:, None], path[:, None], np.minimum(times, block.shape[-1] - 1)]
    edges[0, series, path, place] = np.where(times < block.shape[-1], held, np.nan)
    edges[1, series, path, place] = block.first_tick + times
    edges[2, series, path, place] = -2 * calm[series, path, grain, None]
    return edges.reshape(3, *block.shape[:2], -1)


@loop
def _add_calm(
    values: Array,
    steps: Array,
    frames: Array,
    lines: Array,
    cuts: Array,
    work: Array,
    bins: Array,
    runs: Array,
    calm: Array,
    sums: Array,
    per_fit: int,
    z_sums: Array,
    extents: Array,
) -> None:
    """Mark the calm grains (series, path, grain), and add them to the sums."""
    tamed, v, move, r, precision = work[0, 0], work[1, 0], work[2, 0], work[3], work[4]
    for f in range(values.shape[0]):
        step = steps[f]
        for path in range(values.shape[1] if step > 0 else 0):
            for first in range(0, (values.shape[2] - 1) // _GRAIN - 2, _GRAINS):
                x = values[f, path, _GRAIN * first :]
                grains = min((len(x) - 1) // _GRAIN, _GRAINS + 2)
                runs[0, 0], runs[0, 1], runs[0, 2] = 0, _GRAIN * grains, f
                look_up(x, step, step, runs[:1], frames, lines, v, move, r[0], precision[0], bins)

                count = quiet = 0
                for grain in range(grains):
                    ordinary = 0
                    for i in range(np.uint32(_GRAIN * grain), np.uint32(_GRAIN * (grain + 1))):
                        ordinary += abs(r[0, i] * precision[0, i]) <= cuts[f, 0]
                    quiet = quiet + 1 if ordinary == _GRAIN else 0
                    if quiet == 3:  # The grain before this one starts a run.
                        runs[count, 0], runs[count, 2] = _GRAIN * (grain - 1), f
                        runs[count, 3] = _STRIP
                        count += 1
                    if quiet >= 3:
                        calm[f, path, first + grain - 1], runs[count - 1, 1] = True, _GRAIN * grain

                add_z_sums(r, precision, L.CORE, runs[:count], cuts, tamed, z_sums)
                add_to_bins((v,), (move,), (r[0],), step, runs[:count], bins, per_fit, _ROOM, sums)
                for run in range(count):
                    low, high, beyond = extents[f, 0, 0], extents[f, 0, 1], 0
                    for i in range(runs[run, 0], runs[run, 1] + np.uint32(1)):
                        beyond += (v[i] < low) | (v[i] > high)
                    for i in range(runs[run, 0], runs[run, 1] + 1 if beyond else 0):
                        low, high = min(low, v[i]), max(high, v[i])
                    extents[f, 0, 0], extents[f, 0, 1] = low, high
