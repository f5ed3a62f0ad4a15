"""The pilot of one input: a local line for the mean and a local level for the variance."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from xdiff._arrays import interpolate, ratio, sum_by
from xdiff._jit import frozen, loop
from xdiff._moments import layout as L
from xdiff._moments.cells import cell_of
from xdiff._moments.increments import Increments, spells_of
from xdiff._moments.lanes import entry
from xdiff._moments.pilot import Pilot, Residuals
from xdiff._moments.rows import Rows
from xdiff._types import Array

_INTERCEPT, _SLOPE, _PRECISION, _ZONE = range(4)
_LINE = np.dtype([(name, float) for name in ("intercept", "slope", "precision", "zone")], True)
#: A window holds 2√n increments, within these limits: enough to know a variance to 20%, and few
#: enough to see a rare well.
_WINDOW = (50, 400)
#: A local feature is kept as far as it exceeds this many times what noise would make.
_CAUTION = 1.5
#: The prior precisions of the log variance's polynomials, in increments.
_TREND_PRECISION = np.array([1e-3, 2.0, 5.0, 20.0, 40.0])


@dataclass(frozen=True)
class LocalPilot(Pilot):
    #: (fit, cell, 4): the mean's intercept and slope, 1 / sd, and the zone of the state axis.
    table: Array

    @staticmethod
    def flat(variance: Array, cells: int) -> Array:
        """The table of no drift and a constant variance."""
        table = np.zeros((len(variance), cells, 4))
        table[..., _PRECISION] = variance**-0.5
        return table

    def _cells_of(self, v: Array) -> Array:
        spells = spells_of(np.repeat(np.arange(len(v)), v.shape[1]))
        return self.cells.bins(v.reshape(1, -1), spells).reshape(v.shape[:2]).astype(np.intp)

    def rates(self, v: Array) -> tuple[Array, Array]:
        first = self.table.shape[1] * np.arange(len(v))[:, None]
        own = self.table.reshape(-1, 4, 1).take(first + self._cells_of(v), 0)
        return own[:, :, _INTERCEPT] + own[:, :, _SLOPE] * v, own[:, :, _PRECISION] ** -2

    def zones(self, fit: Array, v: Array) -> Array:
        return self.table[fit, self.cells.bins(v[None], spells_of(fit)), _ZONE].astype(int)

    def _residuals(self, increments: Increments, exposure: Array) -> Residuals:
        v, move, r, precision = (np.empty((1, increments.size)) for _ in range(4))
        bins = np.empty(increments.size, np.uint32)
        look_up(
            frozen(increments.x[0]), increments.step, exposure[0], increments.spells, self.frames,
            self.lines, v[0], move[0], r[0], precision[0], bins,
        )  # fmt: skip
        return Residuals(v, move, r, precision, bins)

    @cached_property
    def frames(self) -> Array:
        """For each fit, the centre and the inverse scale of the state, and then its cells."""
        return frozen(np.hstack([self.frame.centre, 1 / self.frame.scale, self.cells.warps[:, 0]]))

    @cached_property
    def lines(self) -> Array:
        """The table as (fit, cell) records, whose fixed size makes compiled look-ups faster."""
        return frozen(self.table).view(_LINE)[..., 0]

    def _fitted(self, rows: Rows, exposure: Array, weight: Array, squares: Array) -> Self:
        x, cell, width = rows.inputs[..., 0], self._cells_of(rows.inputs), self.table.shape[1]
        count = sum_by(cell, rows.count, width)
        n = count.sum(1, keepdims=True)
        size = np.clip(2 * np.sqrt(n), *_WINDOW)
        window, spent = _Window(count, size), n / size

        # Weighted least squares of the rate on (1, x): in each window, and over all.
        w, y = (weight * exposure**2)[..., 0], (rows.mean / exposure)[..., 0]
        sums = np.array([sum_by(cell, w * each, width) for each in (1, x, x * x, y, x * y)])
        line = _line(sums.sum(-1, keepdims=True))
        local = _line(window.sums(sums), line[1])
        centres = self.cells.states(np.arange(width) + 0.5)[:, 0]
        apart = (local[0] - line[0]) + (local[1] - line[1]) * ratio(sums[1], sums[0])
        kept = _kept((sums[0] * apart**2).sum(1, keepdims=True), spent, sums[0] * apart**2, window)
        intercept, slope = line + kept * (local - line)

        fits = np.arange(len(x))[:, None]
        mean = intercept[fits, cell] + slope[fits, cell] * x
        square = sum_by(
            cell, rows.count * self._squares(rows, squares, mean[..., None])[..., 0], width
        )
        level = ratio(square.sum(1, keepdims=True), n)
        trend = _variance_trend(count, ratio(square, level))
        # A stretch where nothing moves still needs a variance to divide by.
        logged = np.log(
            ratio(*window.sums(np.array([ratio(square, level) / trend, count]))).clip(1e-9)
        )
        surprise = count * logged**2 / 2
        local_share = _kept(surprise.sum(1, keepdims=True), spent, surprise, window)
        variance = level * trend * np.exp(local_share * logged)

        zone = np.minimum(ratio(np.cumsum(count, 1) - count / 2, n) * L.ZONES, L.ZONES - 1)
        table = np.stack([intercept, slope, ratio(1, np.sqrt(variance)), zone], -1)
        known = (n >= 4) & (level > 0)
        share, moved = ratio(count, n), intercept + slope * centres
        spread = share * (moved - (share * moved).sum(1, keepdims=True)) ** 2
        return replace(
            self,
            table=np.where(known[..., None], table, self.table),
            slope=(share * slope).sum(1, keepdims=True),
            pull=ratio(spread, variance).sum(1, keepdims=True),
            spent=2 + spent * (share * kept * (2 - kept)).sum(1, keepdims=True),
        )


class _Window:
    """For each cell, those around it that hold ``size`` increments. The outer two in part."""

    def __init__(self, count: Array, size: Array) -> None:
        running = np.cumsum(np.insert(count, 0, 0, 1), 1)
        total, size = running[:, -1:], np.maximum(count, size)
        start = np.clip(running[:, :-1] + (count - size) / 2, 0, np.maximum(total - size, 0))
        ends = np.concatenate([start, np.minimum(start + size, total)], 1)
        place = interpolate(ends, running, np.arange(running.shape[1], dtype=float))
        cell = np.minimum(place.astype(int), count.shape[1] - 1)
        self._cell = cell + count.shape[1] * np.arange(len(count))[:, None]  # Through all fits.
        self._rest = 1 - (place - cell)

    def sums(self, values: Array) -> Array:
        """Of values (lane, fit, cell)."""
        upto = values.cumsum(-1).reshape(len(values), -1).take(self._cell, 1)
        upto -= self._rest * values.reshape(len(values), -1).take(self._cell, 1)
        return upto[..., values.shape[-1] :] - upto[..., : values.shape[-1]]


def _variance_trend(count: Array, square: Array) -> Array:
    """A Gamma regression of the cells' squares on a quartic in their number.

    Windows are one-sided in the tails, and would miss a variance that rises there.
    """
    n, cells = np.maximum(count.sum(1, keepdims=True), 1), np.arange(count.shape[1])
    centred = cells - (count @ cells)[:, None] / n
    u = centred / np.sqrt((count * centred**2).sum(1, keepdims=True) / n + 1)
    ends = np.where(count > 0, u, 0)
    u = np.arcsinh(u.clip(ends.min(1, keepdims=True), ends.max(1, keepdims=True)) / 2)
    design = np.polynomial.chebyshev.chebvander(u, 4)
    gram = (design * count[..., None]).mT @ design + np.diag(_TREND_PRECISION)
    inverse, theta = np.linalg.inv(gram), np.zeros((len(n), 5, 1))
    logged = np.zeros(count.shape)
    for _ in range(5):
        score = design.mT @ (square * np.exp(-logged) - count)[..., None]
        change = inverse @ (score - _TREND_PRECISION[:, None] * theta)
        theta += change / np.maximum(np.abs(design @ change).max(1, keepdims=True) / 2, 1)
        logged = (design @ theta)[..., 0]
    return np.exp(logged)


def _line(sums: Array, prior: Array | float = 0.0) -> Array:
    """The intercept and slope from Σw (1, x, x², y, xy). The slope is drawn to the ``prior``,
    with the weight of the belief that it is off by at most 1 / 2 per step."""
    w, x, xx, y, xy = sums
    centre, level = ratio(x, w), ratio(y, w)
    slope = (xy - centre * y + 4 * prior) / (np.maximum(xx - centre * x, 0) + 4)
    return np.array([level - slope * centre, slope])


def _kept(chi2: Array, spent: Array, parts: Array, window: _Window) -> Array:
    """James and Stein's share of the local features to keep: of all, or of one that stands out."""
    overall = 1 - ratio(_CAUTION * (spent + 1), chi2, 1.0)
    alone = 1 - ratio(_CAUTION * 16, window.sums(parts[None])[0].clip(1e-9))  # Four deviations.
    return np.maximum(overall, alone).clip(0, 1)


@loop
def look_up(
    x: Array,
    step: Any,
    exposure: Any,
    spells: Array,
    frames: Array,
    lines: Array,
    v: Array,
    move: Array,
    r: Array,
    precision: Array,
    bins: Array,
) -> None:
    for spell in range(spells.shape[0]):
        start, stop, f = spells[spell, 0], spells[spell, 1], spells[spell, 2]
        origin, unit, centre, inverse = frames[f, 0], frames[f, 1], frames[f, 2], frames[f, 3]
        gain, offset, last = frames[f, 4], frames[f, 5], frames[f, 6] - 1
        for i in range(start, stop):  # Apart from the table, so that it takes many at a time.
            v[i] = state = (x[i] - origin) * unit
            move[i] = (x[i + 1] - x[i]) * unit if entry(step, i) > 0 else 0.0
            bins[i] = cell_of(state, centre, inverse, gain, offset, last)
        for i in range(start, stop):
            line = lines[f, bins[i]]
            r[i], precision[i] = line["intercept"] + line["slope"] * v[i], line["precision"]
        for i in range(start, stop):
            r[i] = move[i] - r[i] * entry(exposure, i)
