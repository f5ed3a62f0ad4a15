"""The increments of a block, as flat arrays with one entry for each observation that is present.

An increment is judged together with its neighbours, so a block does not count those near an open
end, and hands on its *edges*: the observations there. The joined edges of adjacent blocks are a
block again, whose increments finish the job. In edges, the label −2 − g marks an increment of
group g that has been counted.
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
            self.present &= ~np.isnan(block.times) & (self.plans["status"] == 0)[:, None, None]
            counts = self.present.sum(-1)
        #: Path k holds the observations from first[k] to first[k + 1].
        self.first = np.append(0, np.cumsum(counts))
        self.per_series, self.size = counts.sum(1), int(self.first[-1])
        self.last = self.first[1:][counts.ravel() > 0] - 1
        self.x = tuple(self.pack(values) for values in block.values[:d])
        #: In usual steps; 0 for a gap, and at the end of a path.
        self.step = self._steps()
        self._label()

    def pack(self, array: Array) -> Array:
        """The entries of a (series, path, time) array at the observations."""
        array = np.broadcast_to(array, self.block.shape)
        return array.reshape(-1) if self.present is None else array[self.present]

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
            lengths = steps_of(spans, *(each[:, None, None] for each in clock))
            step.reshape(self.block.shape)[..., :-1] = lengths
        else:
            step[:] = steps_of(np.diff(self.tick, append=0.0), *map(self.spread, clock))
        step[self.last] = 0
        return step

    def _label(self) -> None:
        """Set ``fit``, the index of each increment's fit, and whether it is ``counted`` here."""
        self.fit = np.repeat(np.arange(len(self.plans), dtype=np.int32), self.per_series)
        self.fit *= self.groups
        self.counted = np.ones(self.size, bool)
        if self.block.labels is not None:
            labels = self.pack(self.block.labels).astype(np.int32)
            self.fit += np.maximum(np.maximum(labels, -2 - labels), 0)
            self.counted = labels >= 0
        self.counted[self.last] = False
        if not self.starts:
            self.counted[self._near(self._reach, 0)[1]] = False
        if not self.ends:
            self.counted[self._near(0, _HALO)[1]] = False

    @property
    def _reach(self) -> int:
        """How many observations before an increment bear on it."""
        return _HALO + memory.REACH * self.inputs.remembers

    def _near(self, head: int, tail: int) -> tuple[Array, Array]:
        """The first and last observations of each path: a (path, head + tail) mask, and where."""
        start, stop = self.first[:-1, None], self.first[1:, None]
        heads, tails = start + np.arange(head), stop - tail + np.arange(tail)
        kept = np.c_[heads < stop, tails >= start + head]
        return kept, np.c_[heads, tails][kept]

    def edges(self) -> Array:
        """The values, ticks and labels near the ends of paths, as (array, series, path, time)."""
        block, width = self.block, min(self._reach + _HALO + 1, self.block.shape[-1])
        kept, at = self._near(width, min(width, block.shape[-1] - width))
        place = at if self.present is None else np.flatnonzero(self.present)[at]
        where = np.unravel_index(place, block.shape)
        arrays = (*block.values, block.times, 0 if block.labels is None else block.labels)
        picked = np.array([np.broadcast_to(array, block.shape)[where] for array in arrays], float)
        picked[-1] = np.where(self.counted[at], -2 - picked[-1], picked[-1])
        out = np.full((len(arrays), *kept.shape), np.nan)
        out[:, kept] = picked
        return out.reshape(len(arrays), *block.shape[:2], -1)

    def difference(self, values: Array, period: float | None = None) -> Array:
        """The change of values over each increment, the short way round if they have a period."""
        change = np.zeros(self.size)
        np.subtract(values[1:], values[:-1], out=change[:-1], where=self.step[:-1] > 0)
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
        numbers, unknown = [], []
        for kind in self.inputs.covariates:
            if kind == "memory":
                for means in self.memory(typical):
                    numbers += memory.memory_inputs(means)
            elif kind == "driver":
                values = self.pack(next(drivers))
                unknown.append(~np.isfinite(values))
                numbers.append(np.where(unknown[-1], 0.0, values))
            else:
                numbers.append(self.pack(next(clocks)(np.nan_to_num(self.block.times))))
        for mask in unknown:
            self.step[mask] = 0
        return numbers


def joined(edges: list[Array]) -> Block:
    """The block that the edges of adjacent blocks make."""
    *values, ticks, labels = np.concatenate(edges, axis=-1)
    return Block(tuple(values), ticks, np.nan_to_num(labels))
