"""The sums of the papers' methods: powers of the position in a cell, times each of eight series."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xdiff._jit import frozen, loop
from xdiff._moments import layout as L
from xdiff._moments.increments import Increments
from xdiff._moments.lanes import add_lanes
from xdiff._types import Array


@dataclass(frozen=True)
class PowerCells:
    """Cells on [0, 1] in which to sum ``order`` Chebyshev polynomials of the position."""

    edges: Array
    order: int

    @cached_property
    def _guesses(self) -> Array:
        """The cells of evenly spaced positions, from which a search is short."""
        slots = np.linspace(0, 1, 64 * len(self.edges) + 1) - 1e-12
        return np.searchsorted(self.edges[1:-1], slots, side="right").astype(np.uint32)

    def add(self, increments: Increments, sums: Array) -> None:
        """Add to sums (fit, cell, order, lane). The last cell takes the states outside [0, 1]."""
        frames = np.stack([increments.plans["start"], increments.plans["width"]], -1)
        _add(
            frozen(increments.x[0]), increments.step, increments.runs(),
            np.repeat(frames, increments.groups, 0), frozen(self.edges), self._guesses,
            self.order, sums.reshape(-1),
        )  # fmt: skip


@loop
def _add(
    x: Array,
    step: Array,
    runs: Array,
    frames: Array,
    edges: Array,
    guesses: Array,
    order: int,
    sums: Array,
) -> None:
    cells = edges.size - 1
    for run in range(runs.shape[0]):
        f = runs[run, 2]
        start, width = frames[f, 0], frames[f, 1]
        for i in range(runs[run, 0], runs[run, 1]):
            place, cell, t = (x[i] - start) / width, cells, 0.0
            if 0.0 <= place <= 1.0:
                cell = int(guesses[np.uint32(place * (guesses.size - 1))])
                while cell < cells - 1 and place >= edges[cell + 1]:
                    cell += 1
                t = 2 * (place - edges[cell]) / (edges[cell + 1] - edges[cell]) - 1
            move = x[i + 1] - x[i]
            square, of_square, of_move = move * move / step[i], 0.0, 0.0
            if step[i + 1] > 0:
                both, share = x[i + 2] - x[i], 1 / (step[i] + step[i + 1])
                of_square, of_move = both * both * share - square, both * share * step[i] - move
            terms = (1.0, step[i], move, move * move, square, square * square, of_square, of_move)
            at, before, now = (int(f) * (cells + 1) + cell) * order * L.LANES, t, 1.0
            for k in range(order):
                add_lanes(sums, at + k * L.LANES, now, terms)
                before, now = now, 2 * t * now - before
