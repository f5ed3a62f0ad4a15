"""The pass as a reduction: scan a chunk block by block, carry its edges, add."""

import itertools
from collections.abc import Sequence

import numpy as np

from xdiff._moments import layout as L
from xdiff._moments.blocks import Block, Context, slabs
from xdiff._moments.calm import add_calm, is_mostly_calm
from xdiff._moments.increments import Increments, joined, side_by_side
from xdiff._moments.powers import PowerCells
from xdiff._moments.sums import Sums
from xdiff._moments.survey import Survey
from xdiff._threads import checkpoint
from xdiff._types import Array

# glibc hands freed memory back to the system, and each block would pay for its pages anew, which
# triples the time of a pass. Once it has seen an array of this size freed, it keeps twice as much.
np.empty(30 << 20, np.uint8)

#: Edges are finished once they hold this many observations.
_MOST_WAITING = 1 << 16


class _Scanner:
    def __init__(self, survey: Survey, powers: PowerCells | None) -> None:
        self.survey, self.powers = survey, powers
        self.sums = Sums.zero(survey.pilot, len(survey.plans), powers)
        self.of_series = self.sums.counts[:: survey.groups]

    def add(self, block: Block, starts: bool, ends: bool, fresh: bool = True) -> Array:
        """Add a block of data (``fresh``) or of joined edges, and return its edges."""
        checkpoint()
        survey, sums = self.survey, self.sums
        increments = Increments(block, survey.plans, survey.inputs, survey.groups, starts, ends)
        if fresh:
            self._count(block, increments.per_series)
        if starts and ends:
            lengths = np.diff(increments.first).reshape(block.shape[:2])
            self.of_series[:, L.PATHS] += (lengths > 1).sum(1)
        if self.powers is None:
            sums.add(increments, survey.pilot, survey.rules)
        else:
            sums.tally(L.GAPS, increments, increments.gaps)
            self.powers.add(increments, sums.bins)
        return np.empty(0) if starts and ends else increments.edges()

    def skim(self, block: Block) -> Array:
        """Add the calm part of a block of data, and return the rest as edges."""
        checkpoint()
        present = np.full(block.shape[0], block.values[0][0].size)
        if not np.isfinite(block.ranges).all():
            present = np.isfinite(block.values[0]).sum((1, 2))
        self._count(block, present * (self.survey.plans["status"] == 0))
        return add_calm(block, self.survey, self.sums)

    def _count(self, block: Block, values: Array) -> None:
        self.of_series[:, L.VALUES] += values
        self.sums.extremes = self.sums.extremes.including(block, self.survey.ranges)


def scan(
    powers: PowerCells | None,
    context: Context,
    starts: bool,
    ends: bool,
    survey: Survey,
    arrays: Sequence[Array],
) -> Sums:
    """Sum a chunk. ``starts`` and ``ends`` say whether it holds the first and the last time."""
    scanner = _Scanner(survey, powers)
    calm = powers is None and is_mostly_calm(survey, context, arrays[0].shape[-1])
    # The edges of the sets of paths that are finished, and of those that are not.
    handed: list[Array] = []
    waiting: list[Array] = []

    def finish() -> None:
        handed.append(scanner.add(joined([side_by_side(waiting)]), starts, ends, fresh=False))
        waiting.clear()

    for boxes in slabs(arrays[0], context, 1 / 2 if calm else len(survey.inputs)):
        blocks = (context.within(box).block([array[box] for array in arrays]) for box in boxes)
        if len(boxes) == 1 and not calm:
            handed.append(scanner.add(next(blocks), starts, ends))
            continue
        edges: list[Array] = []
        for block in blocks:
            edges.append(scanner.skim(block) if calm else scanner.add(block, False, False))
            if _are_many(edges):
                edges = [scanner.add(joined(edges), False, False, fresh=False)]
        waiting.append(np.concatenate(edges, -1))
        if _are_many(waiting):
            finish()
    if waiting:
        finish()
    if not (starts and ends):
        scanner.sums.edges = side_by_side(handed)
    return scanner.sums


def _are_many(edges: list[Array]) -> bool:
    return sum(each[0].size for each in edges) > _MOST_WAITING


def merge(
    powers: PowerCells | None, starts: bool, ends: bool, survey: Survey, *parts: Sums
) -> Sums:
    """Add sums. Parts that carry edges follow one another in time."""
    scanner = _Scanner(survey, powers)
    for part in parts:
        scanner.sums.include(part)
    if edges := [part.edges for part in parts if part.edges is not None]:
        left = scanner.add(joined(edges), starts, ends, fresh=False)
        scanner.sums.edges = None if starts and ends else left
    return scanner.sums


def measure(context: Context, arrays: Sequence[Array]) -> Array:
    """Each series' count, mean, sum of squared deviations, least and greatest value.

    They are those of the first component, where all components are present.
    """
    parts, states = [], arrays[: len(context.fills)]
    for box in itertools.chain.from_iterable(slabs(arrays[0], context, len(states))):
        block = context.within(box).block([array[box] for array in states])
        values = block.values[0].reshape(block.shape[0], -1)
        count, (low, high), present = values.shape[1], block.ranges[0].T, None
        if np.isnan(block.ranges).any() or (
            block.ticks is not None and np.isnan(block.ticks).any()
        ):
            present = ~np.isnan(sum(block.values, block.times)).reshape(values.shape)
            count, held = present.sum(1), np.where(present, values, np.nan)
            low, high = (
                np.fmin.reduce(held, 1, initial=np.inf),
                np.fmax.reduce(held, 1, initial=-np.inf),
            )
            values = np.where(present, values, 0)
        with np.errstate(invalid="ignore"):  # Infinite values get their own status.
            mean = np.einsum("si->s", values) / np.maximum(count, 1)
            deviations = values - mean[:, None]
            if present is not None:
                deviations *= present
            scatter = np.einsum("si,si->s", deviations, deviations)
        parts.append(np.array(np.broadcast_arrays(count, mean, scatter, low, high)))
    return combine(*parts)


def combine(*parts: Array) -> Array:
    """Pool the results of ``measure``."""
    count, mean, scatter, low, high = np.stack(parts, axis=1)
    total = count.sum(0)
    with np.errstate(invalid="ignore"):
        pooled = (count * mean).sum(0) / np.maximum(total, 1)
        scatter = (scatter + count * (mean - pooled) ** 2).sum(0)
    return np.array([total, pooled, scatter, low.min(0), high.max(0)])
