"""The increments of a block, as flat arrays with one entry for each observation that is present.

An increment is judged together with its neighbours, so a block does not count those near an open
end, and hands on its *edges*: the observations there. The joined edges of adjacent blocks are a
block again, whose increments finish the job. In edges, the label −2 − g marks an increment of
group g that has been counted.

Compiled loops go through *spells*, which are consecutive increments of one fit, or through *runs*,
which are the parts of spells that are counted and have no gap. Both are tables whose lines begin
with a start, a stop and a fit. These are unsigned, which spares the loops a test of each index.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xdiff._moments import layout as L
from xdiff._moments import memory
from xdiff._moments.blocks import Block
from xdiff._moments.inputs import Inputs
from xdiff._types import Array

#: The second leg of a spike is found from the first, which has neighbours of its own.
_HALO = 2 * L.NEIGHBOURS + 2
#: A run is no longer than this, so that it stays in the fastest cache while its lags are summed.
LONGEST_RUN = 1024


def steps_of(spans: Array, usual: Array, limit: Array, flat: Array) -> Array:
    """The lengths of steps in usual steps, or 0 for a gap, from their spans in ticks."""
    return np.where(spans <= limit, np.where(spans <= flat, 1.0, spans / usual), 0.0)


@dataclass
class Increments:
    """The increment that starts at each observation. Paths follow one another."""

    block: Block
    plans: Array
    inputs: Inputs
    groups: int = 1
    #: Whether the paths start, and whether they end, in this block.
    starts: bool = True
    ends: bool = True

    def __post_init__(self) -> None:
        block, d = self.block, self.inputs.variables
        series, paths, length = block.shape
        timed = block.ticks is None or not np.isnan(block.ticks.min())
        #: Where the observations are in the block, or None if none is absent.
        self.present: Array | None = None
        counts = np.full((series, paths), length)
        if not (timed and np.isfinite(block.ranges[:d]).all() and not self.plans["status"].any()):
            self.present = np.logical_and.reduce([np.isfinite(v) for v in block.values[:d]])
            self.present[self.plans["status"] != 0] = False
            if not timed:
                self.present &= ~np.isnan(block.times)
            self._places = self.present.ravel().nonzero()[0]
            ends = self._places.searchsorted(length * np.arange(series * paths + 1))
            counts = np.diff(ends).reshape(series, paths)
        #: Path k holds the observations from first[k] to first[k + 1].
        self.first = np.concatenate([[0], counts.cumsum()])
        self.per_series, self.size = counts.sum(1), int(self.first[-1])
        self.last = self.first[1:][counts.ravel() > 0] - 1
        self.x = tuple(self.pack(values) for values in block.values[:d])
        #: In usual steps; 0 for a gap, and at the end of a path.
        self.step = self._steps()
        #: Where the step is 0.
        self.gaps = (self.step == 0).nonzero()[0]
        self._label()

    def leave_out(self, at: Array) -> None:
        """Make gaps of some increments."""
        if at.size:
            self.step[at] = 0
            self.gaps = (self.step == 0).nonzero()[0]

    def pack(self, array: Array) -> Array:
        """The entries of a (series, path, time) array at the observations."""
        if array.shape != self.block.shape:
            array = np.broadcast_to(array, self.block.shape)
        return array.reshape(-1) if self.present is None else array.take(self._places)

    def unpack(self, flat: Array) -> Array:
        """The inverse of `pack`, with NaN where there is no observation."""
        if self.present is None:
            return flat.reshape(self.block.shape)
        out = np.full(self.block.shape, np.nan)
        out[self.present] = flat
        return out

    def spread(self, per_series: Array) -> Array:
        """A value of each series, at its observations; or that of the only series."""
        return per_series if len(per_series) == 1 else np.repeat(per_series, self.per_series, 0)

    @cached_property
    def tick(self) -> Array:
        return self.pack(self.block.times)

    def _steps(self) -> Array:
        clock = [self.plans[name] for name in ("usual", "limit", "flat")]
        step = np.empty(self.size)
        if self.present is None:
            spans = np.ones(1) if self.block.ticks is None else np.diff(self.block.ticks)
            if spans.size and spans.min() == spans.max():
                spans = spans[..., :1]
            lengths = steps_of(spans, *(each[:, None, None] for each in clock))
            step.reshape(self.block.shape)[..., :-1] = lengths
        elif self.block.ticks is None:  # All spans are one tick, except over absent values.
            spans = np.diff(self._places)
            over = (spans > 1).nonzero()[0]
            series = self.per_series.cumsum().searchsorted(over, "right")
            step[:] = self.spread(steps_of(np.ones(1), *clock))
            step[over] = steps_of(spans[over], *(each[series] for each in clock))
        else:
            step[:] = steps_of(np.diff(self.tick, append=0.0), *map(self.spread, clock))
        step[self.last] = 0
        return step

    def _label(self) -> None:
        """Set the ``spells``, and whether each increment is ``counted`` here."""
        borders = self.first[:: self.block.shape[1]]
        fits = np.arange(len(self.plans)) * self.groups
        self.spells, self.counted = (
            _table(borders[:-1], borders[1:], fits),
            np.ones(self.size, bool),
        )
        if self.block.labels is not None:
            labels = self.pack(self.block.labels).astype(np.int32)
            self.counted = labels >= 0
            if self.groups > 1:
                group = np.maximum(np.maximum(labels, -2 - labels), 0)
                self.spells = spells_of(group + self.spread(fits))
        self.counted[self.last] = False
        if not self.starts:
            self.counted[self._near(self._reach, 0)[1]] = False
        if not self.ends:
            self.counted[self._near(0, _HALO)[1]] = False

    @cached_property
    def fit(self) -> Array:
        """The index of each increment's fit."""
        start, stop, fit = self.spells.T.astype(np.intp)
        return np.repeat(fit.astype(np.int32), stop - start)

    def fit_at(self, at: Array) -> Array:
        """``fit[at]``, for a few increments."""
        return self.spells[self.spells[:, 1].searchsorted(at, "right"), 2].astype(np.intp)

    def runs(self) -> Array:
        """The runs, each with a fourth entry: where the next gap or end of a path is."""
        used, gaps = self.counted.copy(), self.gaps
        used[gaps] = False
        changes = np.zeros(self.size + 1, bool)
        np.not_equal(used[1:], used[:-1], out=changes[1:-1])
        changes[::LONGEST_RUN] = changes[self.spells[:, 0]] = True
        borders = changes.nonzero()[0]
        own = used[borders[:-1]]
        start, stop = borders[:-1][own], borders[1:][own]
        return _table(start, stop, self.fit_at(start), gaps[gaps.searchsorted(start)])

    @property
    def _reach(self) -> int:
        """How many observations before an increment bear on it."""
        return _HALO + memory.REACH * self.inputs.remembers

    def _near(self, head: int, tail: int) -> tuple[Array, Array]:
        """The first and last observations of each path: a (path, head + tail) mask, and where."""
        start, stop = self.first[:-1, None], self.first[1:, None]
        heads, tails = start + np.arange(head), stop - tail + np.arange(tail)
        kept = np.concatenate([heads < stop, tails >= start + head], 1)
        return kept, np.concatenate([heads, tails], 1)[kept]

    def edges(self) -> Array:
        """The values, ticks and labels near the ends of paths, as (array, series, path, time)."""
        block, width = self.block, min(self._reach + _HALO + 1, self.block.shape[-1])
        kept, at = self._near(width, min(width, block.shape[-1] - width))
        place = at if self.present is None else self._places[at]
        where = np.unravel_index(place, block.shape)

        def pick(array: Array) -> Array:
            if array.shape != block.shape:
                array = np.broadcast_to(array, block.shape)
            return array[where]

        ticks = block.first_tick + where[-1] if block.ticks is None else pick(block.ticks)
        labels = 0 if block.labels is None else pick(block.labels)
        labels = np.where(self.counted[at], -2 - labels, labels)
        picked = [*map(pick, block.values), ticks, labels]
        out = np.full((len(picked), *kept.shape), np.nan)
        out[:, kept] = picked
        return out.reshape(len(picked), *block.shape[:2], -1)

    def difference(self, values: Array, period: float | None = None) -> Array:
        """The change of values (..., observation), the short way round if they have a period."""
        change = np.empty(values.shape)
        np.subtract(values[..., 1:], values[..., :-1], out=change[..., :-1])
        change[..., self.gaps] = 0
        return change if period is None else change - period * np.rint(change / period)

    def memory(self, typical: Array) -> Array:
        """The running means (variable, 4, observation), given typical sizes (series, variable)."""
        means = np.empty((len(self.x), 4, self.size))
        root = np.sqrt(np.where(self.step > 0, self.step, 1))
        for x, size, out in zip(self.x, typical.T, means, strict=True):
            m = self.difference(x, self.inputs.period) / (root * self.spread(size))
            memory.running_means(m, self.step, self.first, out)
        return means

    def covariates(self, typical: Array) -> list[Array]:
        """The numbers of each input after the state. A driver that is absent leaves a gap."""
        clocks, drivers = iter(self.inputs.clocks), iter(self.block.values[len(self.x) :])
        numbers: list[Array] = []
        unknown = []
        for kind in self.inputs.covariates:
            if kind == "memory":
                for means in self.memory(typical):
                    numbers += memory.memory_inputs(means)
            elif kind == "driver":
                values = self.pack(next(drivers))
                unknown.append(~np.isfinite(values))
                numbers.append(np.where(unknown[-1], 0.0, values))
            else:
                times = self.block.times
                known = times if self.present is None else np.nan_to_num(times)
                numbers.append(self.pack(next(clocks)(known)))
        for mask in unknown:
            self.leave_out(mask.nonzero()[0])
        return numbers


def spells_of(fit: Array) -> Array:
    """The spells of points that belong to these fits."""
    first = np.ones(len(fit) + 1, bool)
    first[1:-1] = fit[1:] != fit[:-1]
    borders = first.nonzero()[0]
    return _table(borders[:-1], borders[1:], fit[borders[:-1]])


def _table(*columns: Array) -> Array:
    return np.array(columns, np.uint32).T.copy()


def joined(edges: list[Array]) -> Block:
    """The block that the edges of adjacent blocks make."""
    *values, ticks, labels = np.concatenate(edges, axis=-1)
    return Block(tuple(values), ticks, np.nan_to_num(labels))


def side_by_side(edges: list[Array]) -> Array:
    """The edges of several sets of paths, as those of one."""
    width = max(each.shape[-1] for each in edges)
    out = np.full((*edges[0].shape[:2], sum(each.shape[2] for each in edges), width), np.nan)
    for each, stop in zip(edges, np.cumsum([each.shape[2] for each in edges]), strict=True):
        out[:, :, stop - each.shape[2] : stop, : each.shape[3]] = each
    return out
