"""The sums of the papers' methods: powers of the position in a cell, times each of eight series."""

from dataclasses import dataclass

import numpy as np

from xdiff._jit import frozen, kernel
from xdiff._moments import layout as L
from xdiff._moments.increments import Increments
from xdiff._types import Array


@dataclass(frozen=True)
class PowerCells:
    """Cells on [0, 1] in which to sum ``order`` Chebyshev polynomials of the position."""

    edges: Array
    order: int

    def add(self, increments: Increments, sums: Array) -> None:
        """Add to sums (fit, cell, order, lane). The last cell takes the states outside [0, 1]."""
        slots = np.linspace(0, 1, 8 * len(self.edges) + 1) - 1e-12
        guesses = np.searchsorted(self.edges[1:-1], slots, side="right")
        frames = np.c_[increments.plans["start"], increments.plans["width"]]
        _add(
            frozen(increments.x[0]), increments.step, increments.counted, increments.fit,
            np.repeat(frames, increments.groups, 0), frozen(self.edges), guesses,
            sums.reshape(*sums.shape[:2], -1),
        )  # fmt: skip


@kernel
def _add(
    x: Array,
    step: Array,
    counted: Array,
    fit: Array,
    frames: Array,
    edges: Array,
    guesses: Array,
    sums: Array,
) -> None:
    cells, order = edges.size - 1, sums.shape[2] // L.LANES
    for i in range(x.size):
        if not (counted[i] and step[i] > 0):
            continue
        place, cell, t = (x[i] - frames[fit[i], 0]) / frames[fit[i], 1], cells, 0.0
        if 0.0 <= place <= 1.0:
            cell = guesses[int(place * (guesses.size - 1))]
            while cell < cells - 1 and place >= edges[cell + 1]:
                cell += 1
            t = 2 * (place - edges[cell]) / (edges[cell + 1] - edges[cell]) - 1
        move = x[i + 1] - x[i]
        square, square_bias, move_bias = move * move / step[i], 0.0, 0.0
        if step[i + 1] > 0:
            both, share = x[i + 2] - x[i], 1 / (step[i] + step[i + 1])
            square_bias, move_bias = both * both * share - square, both * share * step[i] - move
        terms = (1.0, step[i], move, move * move, square, square * square, square_bias, move_bias)
        out, before, now = sums[fit[i], cell], t, 1.0
        for k in range(order):
            for lane in range(L.LANES):
                out[k * L.LANES + lane] += now * terms[lane]
            before, now = now, 2 * t * now - before
