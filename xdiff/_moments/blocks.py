"""Parts of the data: N-dimensional chunks as they are stored, and 3-D blocks for the kernels."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from xdiff._arrays import GOLDEN
from xdiff._paths import Paths
from xdiff._paths.timing import Timing
from xdiff._paths.values import FLOAT_FILL
from xdiff._types import Array

Box = tuple[slice, ...]

#: Values in a block: few enough to stay in the CPU's cache, and enough to hide Python's overhead.
_BLOCK = 1 << 18
#: A block of many series holds at least this many values of each.
_LEAST_BLOCK = 4096
#: A series is surveyed whole up to this size; beyond it, by a sample.
_WHOLE, _SAMPLE, _STRETCHES = 1 << 17, 1 << 15, 32


@dataclass(frozen=True)
class Block:
    """Arrays of shape (series, path, time); ticks and labels may have 1 for either of the first."""

    #: The components of the state and then the drivers, with NaN for whatever is absent.
    values: tuple[Array, ...]
    #: None for times that count up from ``first_tick``.
    ticks: Array | None
    #: The group of each increment, or −1 for none. None puts all in group 0.
    labels: Array | None
    first_tick: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values[0].shape

    @property
    def times(self) -> Array:
        if self.ticks is not None:
            return self.ticks
        return np.arange(self.first_tick, self.first_tick + self.shape[-1], dtype=float)[None, None]

    @cached_property
    def ranges(self) -> Array:
        """The least and the greatest value as (array, series, 2); NaN if any value is."""
        return np.array([[each.min((1, 2)), each.max((1, 2))] for each in self.values]).mT


@dataclass(frozen=True)
class Context:
    """What goes with the values in a box of (cells..., paths..., time)."""

    cell_axes: int
    ticks: Array | None
    labels: Array | None
    #: Integer ticks are counted from here, so that they keep their precision as floats.
    origin: int
    #: For each component, a value that means absent, and its tolerance.
    fills: tuple[tuple[float, float] | None, ...]
    first_tick: int = 0

    def within(self, box: Box) -> "Context":
        def cut(array: Array | None) -> Array | None:
            if array is None:
                return None
            return array[
                tuple(s if n > 1 else slice(None) for s, n in zip(box, array.shape, strict=True))
            ]

        first = self.first_tick + box[-1].start
        return replace(self, ticks=cut(self.ticks), labels=cut(self.labels), first_tick=first)

    def block(self, arrays: Sequence[Array]) -> Block:
        """The components and drivers in this box, with every sign of absence made NaN."""
        shape = arrays[0].shape
        ticks = self.ticks - self.origin if self.ticks is not None and self.origin else self.ticks
        ticks = self._flat(None if ticks is None else np.asarray(ticks, float), shape)
        values = []
        for array, fill in itertools.zip_longest(arrays, self.fills):
            array = np.ascontiguousarray(array, np.float64)
            if fill is not None:
                array = np.where(np.abs(array - fill[0]) < fill[1], np.nan, array)
            values.append(array.reshape(math.prod(shape[: self.cell_axes]), -1, shape[-1]))
        block = Block(tuple(values), ticks, self._flat(self.labels, shape), self.first_tick)
        if np.all(block.ranges < FLOAT_FILL) or not any(
            (each == FLOAT_FILL).any() for each in values
        ):
            return block
        return replace(block, values=tuple(np.where(v == FLOAT_FILL, np.nan, v) for v in values))

    def _flat(self, array: Array | None, shape: tuple[int, ...]) -> Array | None:
        """As (series or 1, paths or 1, time), spread out only where it varies."""
        if array is None:
            return None
        parts = (slice(self.cell_axes), slice(self.cell_axes, -1))
        cells, paths = ((shape if math.prod(array.shape[p]) > 1 else array.shape)[p] for p in parts)
        full = (*cells, *paths, shape[-1])
        spread = array if array.shape == full else np.broadcast_to(array, full)
        return spread.reshape(math.prod(cells), math.prod(paths), shape[-1])


def context_of(paths: Paths) -> tuple[Context, Timing]:
    """The context of all the data, and their timing with tick zero at its origin."""
    origin, timing, scale = paths.origin, paths.timing, paths.timing.scale
    if origin and scale.weekday is not None:
        scale = replace(scale, weekday=(scale.weekday + origin * scale.tick) % 7)
    labels = paths.groups.codes if paths.groups else None
    context = Context(len(paths.cell_shape), paths.ticks, labels, origin, paths.fills)
    return context, replace(timing, scale=scale)


def arrays_of(paths: Paths, drivers: Sequence[Any]) -> list[Any]:
    """The components and then the drivers, all of one shape, and of one chunking if any."""
    values = paths.values
    if not paths.chunked:
        return [*paths.components, *(np.broadcast_to(np.asarray(d), values.shape) for d in drivers)]
    import dask.array

    arrays = list(paths.components)
    for driver in drivers:
        chunks = [c if n > 1 else (1,) for c, n in zip(values.chunks, driver.shape, strict=True)]
        own = dask.array.asarray(driver).rechunk(tuple(chunks))
        arrays.append(dask.array.broadcast_to(own, values.shape, values.chunks))
    return arrays


def split(lengths: Sequence[int], most: int) -> list[list[slice]]:
    """Cuts of each axis into boxes of at most ``most`` entries, keeping the last axes whole."""
    cuts = []
    for length in reversed(lengths):
        parts = -(-length // max(most, 1))
        cuts.append([slice(length * i // parts, length * (i + 1) // parts) for i in range(parts)])
        most //= length
    return cuts[::-1]


def slabs(values: Array, context: Context, cost: float = 1) -> Iterator[list[Box]]:
    """Boxes that cover a chunk: one list for each set of paths, in time order.

    ``cost`` is the work space that a value needs, over that of the plain pass.
    """
    axes, length = context.cell_axes, values.shape[-1]
    series = math.prod(values.shape[:axes])
    most = max(int(_BLOCK / (series * cost)), _LEAST_BLOCK)
    # Where time is not the fastest axis, a block takes some neighbouring paths along.
    along = most if abs(values.strides[-1]) == values.itemsize else max(most // 32, 1024)
    along = min(length, along if values.size > series * length else most)
    cells = tuple(slice(0, n) for n in values.shape[:axes])
    (times,) = split([length], along)
    for paths in itertools.product(*split(values.shape[axes:-1], most // along)):
        yield [(*cells, *paths, time) for time in times]


def sample_positions(shape: tuple[int, ...], series: int, boost: int) -> tuple[Array, ...] | None:
    """Indices (stretch, time) into (paths..., time) of the survey's sample; None for everything.

    They depend on the shape alone, not on chunks. Very large grids get smaller samples.
    """
    paths, length = math.prod(shape[:-1]), shape[-1]
    if paths * length <= boost * min(_WHOLE, max((1 << 28) // series, 4096)):
        return None
    size = boost * min(_SAMPLE, max((1 << 26) // series, 1024))
    stretch = min(length, max(size // (boost * _STRETCHES), 128))
    count = size // stretch
    rank = np.arange(count)
    if stretch == length:  # Whole paths, in clusters, which touch few chunks.
        cluster = -(-count // _STRETCHES)
        path = rank // cluster * paths // -(-count // cluster) + rank % cluster
    else:
        path = rank * paths // count
    start = (rank * GOLDEN % 1 * (length - stretch)).astype(int)
    which = np.unravel_index(path, shape[:-1]) if shape[:-1] else ()
    return (*(axis[:, None] for axis in which), start[:, None] + np.arange(stretch))


def sample_block(
    arrays: Sequence[Array], context: Context, positions: tuple[Array, ...] | None
) -> Block:
    """The survey's input, from arrays of shape (cells..., stretch, time), or from whole series."""
    values = arrays[0]

    def pick(array: Array | None) -> Array | None:
        if array is None:
            return None
        cells, rest = array.shape[: context.cell_axes], array.shape[context.cell_axes :]
        if positions is not None:
            array = array[..., *(i if n > 1 else 0 for i, n in zip(positions, rest, strict=True))]
        return np.broadcast_to(array, (*cells, *values.shape[context.cell_axes :]))

    ticks = pick(context.ticks)
    if ticks is None:
        times = np.arange(values.shape[-1]) if positions is None else positions[-1]
        ticks = np.broadcast_to(times, (1,) * context.cell_axes + values.shape[context.cell_axes :])
    return replace(context, ticks=ticks, labels=pick(context.labels)).block(arrays)
