"""Cells: the narrow bins of each input, in which the pass adds up increments.

The cell of v is offset + gain × octaves((v − centre) × inverse). Cells are narrowest where the
data are densest, and grow in proportion to the distance from there, so few reach far.
octaves(y) is y for |y| < 1, and about ±log2 |y| beyond. It is read from the bits of 1 + |y|.

Nearly collinear variables would fill only the cells on a diagonal, and hide their differences. So
their cells lie along uncorrelated axes.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from xdiff._arrays import diagonal, ratio, to_correlation
from xdiff._jit import frozen, helper, loop
from xdiff._moments import layout as L
from xdiff._moments.inputs import Inputs
from xdiff._types import Array

_LEVELS = np.linspace(0, 1, 33)
#: For 1 to 5 inputs, the cells of each: in a small sample, a middling one, and a large one. A
#: bin's width costs a bias of (curvature × width²) / 24, which stays under the noise.
_COUNTS = {1: (96, 256, 512), 2: (20, 32, 64), 3: (12, 16, 28), 4: (8, 10, 14), 5: (6, 7, 9)}
_SIZES = (1500, 20_000)
#: A sample needs spare cells, for states that it missed.
_SPARE, _SPARE_REACH = 2, 0.3
#: A cycle has at least this many, so that its third harmonic keeps 97% of its amplitude.
_FEWEST_PHASES = 24
#: Variables are nearly collinear if their correlation matrix has an eigenvalue below this.
_COLLINEAR = 0.15
_BITS_OF_ONE = int(np.float64(1).view(np.int64))


@helper
def cell_of(
    v: float, centre: float, inverse: float, gain: float, offset: float, last: float
) -> Any:
    y = (v - centre) * inverse
    octaves = (np.float64(1.0 + abs(y)).view(np.int64) - _BITS_OF_ONE) * 2.0**-52
    place = offset + gain * math.copysign(octaves, y)
    return np.uint32(last if place > last else place if place > 0 else 0.0)


@loop
def _place(v: Array, spells: Array, warps: Array, widths: Array, bins: Array) -> None:
    for j in range(v.shape[0]):
        for spell in range(spells.shape[0]):
            f, width = spells[spell, 2], widths[j]
            centre, inverse, gain = warps[f, j, 0], warps[f, j, 1], warps[f, j, 2]
            offset, last = warps[f, j, 3], warps[f, j, 4] - 1
            for i in range(spells[spell, 0], spells[spell, 1]):
                bins[i] = bins[i] * width + cell_of(v[j, i], centre, inverse, gain, offset, last)


def step_class(step: Array) -> Array:
    """The class of each step: the power of two nearest to it."""
    return np.clip(np.frexp(step * np.sqrt(2))[1] - 1 + L.USUAL_CLASS, 0, L.CLASSES - 1)


@dataclass(frozen=True)
class Cells:
    #: (fit, input, 5): centre, inverse, gain, offset and the number of cells.
    warps: Array
    #: (fit, variable, variable): the matrix that takes the states to the axes of the cells.
    axes: Array

    @cached_property
    def turned(self) -> bool:
        return bool((self.axes != np.eye(self.axes.shape[-1])).any())

    def along_axes(self, v: Array) -> Array:
        """Inputs (fit, point, input) as the cells see them."""
        return _turn(v, self.axes) if self.turned else v

    @cached_property
    def widths(self) -> Array:
        """For each input, the most cells that any fit has."""
        return self.warps[..., 4].max(0).astype(int)

    def wrapped(self, turns: Array, owner: Array, j: int) -> Array:
        """A periodic input within its cells, whose first is centred on zero."""
        return turns - np.floor(turns + 0.5 / self.warps[:, j, 4][owner])

    def bins(self, v: Array, spells: Array) -> Array:
        """One index for the cells of points (axis, point). See `Increments` for spells."""
        bins = np.zeros(v.shape[1], np.uint32)
        _place(frozen(v), frozen(spells, np.uint32), frozen(self.warps), self.widths, bins)
        return bins

    def states(self, places: Array) -> Array:
        """The inputs (fit, input, point) at places counted in cells."""
        centre, inverse, gain, offset, _ = np.moveaxis(self.warps, -1, 0)[..., None]
        size = np.abs(places - offset) / gain
        whole = np.floor(np.minimum(size, 900))
        return centre + np.sign(places - offset) * (2**whole * (1 + size - whole) - 1) / inverse

    def reaching(self, low: Array, high: Array) -> "Cells":
        """As many cells, stretched to reach from low to high (fit, input) as well."""
        if self.turned:
            middle = self.along_axes((low + high)[:, None] / 2)[:, 0]
            half = _turn((high - low)[:, None] / 2, np.abs(self.axes))[:, 0]
            low, high = middle - half, middle + half
        centre, inverse, gain, offset, count = np.moveaxis(self.warps, -1, 0)
        below = np.fmax(offset / gain, _reach(np.maximum(centre - low, 0) * inverse))
        above = np.fmax((count - offset) / gain, _reach(np.maximum(high - centre, 0) * inverse))
        gain = count / (below + above)
        return replace(self, warps=np.stack([centre, inverse, gain, gain * below, count], -1))


def _reach(y: Array) -> Array:
    """A little more than octaves(y), by an odd amount, so that round values avoid the borders."""
    return 1.07 * np.log2(1 + np.abs(y)) + 0.013


def _turn(v: Array, axes: Array) -> Array:
    d = axes.shape[-1]
    return np.concatenate([v[..., :d] @ axes.mT, v[..., d:]], -1)


def _uncorrelated(states: Array) -> Array:
    """Axes for a sample (series, value, variable). The symmetric root favours no variable."""
    known = ~np.isnan(states).any(-1, keepdims=True)
    states = np.where(known, states, 0)
    centred = known * (states - ratio(states.sum(1), known.sum(1))[:, None])
    covariance = centred.mT @ centred
    size = np.sqrt(diagonal(covariance) + 1e-300)[:, None]
    values, vectors = np.linalg.eigh(np.nan_to_num(to_correlation(covariance)))
    axes = (vectors / np.sqrt(values.clip(1e-12))[:, None]) @ vectors.mT
    axes *= size.max(-1, keepdims=True) / size
    collinear = (values[:, 0] < _COLLINEAR) & (diagonal(covariance) > 0).all(1)
    return np.where(collinear[:, None, None], axes, np.eye(states.shape[-1]))


def cells_for(sample: list[Array], inputs: Inputs, whole: bool, groups: int) -> Cells:
    """The cells of each series, from a sample (series, value) of each input, with NaN for none."""
    if (d := inputs.variables) == 1:
        return lay_out([np.sort(values) for values in sample], inputs, whole, groups)
    states = np.stack(sample[:d], -1)
    axes = _uncorrelated(states)
    sample = [*np.moveaxis(states @ axes.mT, -1, 0), *sample[d:]]
    return replace(lay_out([np.sort(each) for each in sample], inputs, whole, groups), axes=axes)


def lay_out(ordered: list[Array], inputs: Inputs, whole: bool, groups: int) -> Cells:
    """Cells along the inputs themselves, from a sorted sample (series, value) of each, NaN last."""
    sizes = np.count_nonzero(ordered[0] == ordered[0], axis=1)
    counts = np.array(_COUNTS[min(len(inputs), len(_COUNTS))])
    count = counts[np.searchsorted(_SIZES, sizes, side="right")]
    spare = inputs.plain and not whole
    if spare:
        count = np.full(len(sizes), _SPARE * counts[-1] if groups <= 16 else counts[1])
    warps = []
    for values, kind in zip(ordered, inputs.kinds, strict=True):
        if kind in ("cycle", "angle", "time"):
            warps.append(_even(count, kind))
        else:
            warps.append(_warped(values, sizes, count, spare))
    axes = np.tile(np.eye(inputs.variables), (len(sizes), 1, 1))
    return Cells(np.moveaxis(np.array(warps), -1, 0), axes)


def _even(count: Array, kind: str) -> Array:
    """Cells of one width: on [−1, 1] for time, and otherwise on one turn."""
    zero = np.zeros(len(count))
    if kind == "time":
        return np.array([zero, zero + 0.5, count * 0.9991, count / 2, count])
    count = _FEWEST_PHASES * -(-count // _FEWEST_PHASES)
    return np.array([zero, zero + 1, count, zero + 0.5, count])


def _warped(ordered: Array, sizes: Array, count: Array, spare: bool) -> Array:
    last, rows = np.maximum(sizes - 1, 0)[:, None], np.arange(len(sizes))[:, None]
    quantiles = ordered[rows, (_LEVELS * last).astype(int)]
    bulk = ordered[rows, (np.array([0.004, 0.996]) * last).astype(int)]
    useless = ~(quantiles[:, -1] > quantiles[:, 0])
    quantiles[useless], bulk[useless] = _LEVELS, _LEVELS[[0, -1]]

    # The densest eighth of the data sets the centre and the width. Ties go to the first.
    widths = (quantiles[:, 4:] - quantiles[:, :-4]) * (1 + 1e-4 * np.arange(29))
    densest = np.argmin(np.where(widths > 0, widths, np.inf), axis=1)[:, None]
    width = widths[rows, densest]
    centre = quantiles[rows, densest] + 0.4871 * width
    # Where paths close in on a boundary, every order of magnitude needs cells of its own.
    for end, inner, window in ((0, 1, 0), (-1, -2, 28)):
        gap = np.abs(quantiles[:, [inner]] - quantiles[:, [end]])
        piled = (densest == window) & (gap > 1e-9 * width) & (gap < width / 12)
        centre = np.where(piled, quantiles[:, [end]], centre)
        width = np.where(piled, gap / 4, width)
    inverse = 1 / (3 * width)
    # A stray value may stretch the cells to 8 times the reach of the bulk, and no further.
    reach = np.minimum(
        _reach((quantiles[:, [0, -1]] - centre) * inverse), _reach((bulk - centre) * inverse) + 3
    )
    reach += _SPARE_REACH * spare * reach.sum(axis=1, keepdims=True)
    gain = count / reach.sum(axis=1)
    return np.array([centre[:, 0], inverse[:, 0], gain, gain * reach[:, 0], count])
