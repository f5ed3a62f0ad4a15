"""The pass as a reduction: scan a chunk, carry its edges, add."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from xdiff._moments import layout as L
from xdiff._moments.blocks import Block, Context, slabs
from xdiff._moments.cells import tabulate_all
from xdiff._moments.describe import describe
from xdiff._moments.survey import Survey
from xdiff._moments.sweep import WORK, sweep
from xdiff._types import Array


@dataclass(frozen=True)
class PowerCells:
    """Cells on [0, 1] in which the papers' methods sum ``order`` powers of the position."""

    edges: Array
    order: int

    def lookup(self) -> tuple[Array, Array]:
        """Per cell, its start, its end and 2 / its width; and the first cell of each even slot."""
        breaks = np.c_[self.edges[:-1], self.edges[1:], 2 / np.diff(self.edges)]
        breaks[-1, 1] = np.inf
        slots = np.linspace(0, 1, 8 * len(breaks) + 1) - 1e-12
        return breaks, np.searchsorted(self.edges[1:-1], slots, side="right")


@dataclass
class Sums:
    """What a part of the data adds up to, with axes (series, group, ...)."""

    #: (tier, class, cell, lane), or for power sums (1, cell, order, lane).
    cells: Array
    totals: Array
    extents: Array
    #: Observations at the open ends, as (value / tick / label, series, path, time).
    edges: Array | None = None


def _aligned_zeros(shape: tuple[int, ...]) -> Array:
    """Zeros that start on a cache line, so that each vector of eight touches only one."""
    size = math.prod(shape)
    room = np.zeros(size + 8)
    return room[-room.ctypes.data % 64 // 8 :][:size].reshape(shape)


class _Sweeper:
    def __init__(self, survey: Survey, powers: PowerCells | None) -> None:
        self.survey = survey
        plans, lead = survey.plans, survey.screens.shape
        if powers is None:
            width = int(plans["cells"].max())
            classes = int(plans["classes"].max(initial=1, where=plans["status"] == 0))
            shape = (L.TIERS, classes, width)
            self.tables = np.zeros((*lead, width, 4))
            tabulate_all(plans, survey.screens, survey.roughs, self.tables)
            self.lookup = (np.empty((0, 3)), np.empty(0, np.intp))
        else:
            shape = (1, len(powers.edges), powers.order)
            self.tables, self.lookup = np.empty((*lead, 0, 4)), powers.lookup()
        self.sums = Sums(
            _aligned_zeros((*lead, *shape, L.LANES)),
            np.zeros((*lead, L.TOTALS)),
            np.full((*lead, 4), np.inf),
        )

    def add(self, block: Block, starts: bool, ends: bool, fresh: bool = True) -> Array:
        size = 0 if starts and ends else min(2 * L.EDGE, block.values.shape[-1])
        edges = np.full((3, *block.values.shape[:2], size), np.nan)
        sweep(
            block.values, block.ticks, block.labels, block.first_tick, (starts, ends, fresh),
            self.survey.plans, self.survey.screens, self.tables, *self.lookup,
            self.sums.cells, self.sums.totals, self.sums.extents, edges, _aligned_zeros(WORK),
        )  # fmt: skip
        return edges

    def join(self, edges: list[Array], starts: bool, ends: bool) -> Array:
        values, ticks, labels = np.concatenate(edges, axis=-1)
        return self.add(Block.of(values, ticks, np.nan_to_num(labels)), starts, ends, fresh=False)


def scan(
    powers: PowerCells | None,
    context: Context,
    starts: bool,
    ends: bool,
    survey: Survey,
    values: Array,
) -> Sums:
    """Sum a chunk. ``starts`` and ``ends`` say whether it holds the first and the last time."""
    sweeper = _Sweeper(survey, powers)
    handed = []
    for boxes in slabs(values, context):
        alone = len(boxes) == 1
        blocks = (context.within(box).block(values[box]) for box in boxes)
        edges = [sweeper.add(block, starts and alone, ends and alone) for block in blocks]
        handed.append(edges[0] if alone else sweeper.join(edges, starts, ends))
    if not (starts and ends):
        sweeper.sums.edges = np.concatenate(handed, axis=2)
    return sweeper.sums


def merge(
    powers: PowerCells | None, starts: bool, ends: bool, survey: Survey, *parts: Sums
) -> Sums:
    """Add sums. Parts that carry edges follow one another in time."""
    sweeper = _Sweeper(survey, powers)
    sums = sweeper.sums
    for part in parts:
        sums.cells += part.cells
        sums.totals += part.totals
        np.minimum(sums.extents, part.extents, out=sums.extents)
    if edges := [part.edges for part in parts if part.edges is not None]:
        joined = sweeper.join(edges, starts, ends)
        sums.edges = None if starts and ends else joined
    return sums


def measure(context: Context, values: Array) -> Array:
    """Each series' count, mean, sum of squared deviations, least and greatest value."""
    parts = []
    for box in itertools.chain.from_iterable(slabs(values, context)):
        block = context.within(box).block(values[box])
        parts.append(np.empty((5, len(block.values))))
        describe(block.values, block.ticks, parts[-1])
    return combine(*parts)


def combine(*parts: Array) -> Array:
    """Pool the results of ``measure``."""
    count, mean, scatter, low, high = np.stack(parts, axis=1)
    total = count.sum(0)
    with np.errstate(invalid="ignore"):  # Infinite values get their own status.
        pooled = (count * mean).sum(0) / np.maximum(total, 1)
        scatter = (scatter + count * (mean - pooled) ** 2).sum(0)
    return np.array([total, pooled, scatter, low.min(0), high.max(0)])
