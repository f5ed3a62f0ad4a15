"""Compiled steps of a fitted model: sample paths."""

import math

import numpy as np

from xdiff._jit import kernel
from xdiff._types import Array


@kernel
def walk(
    x: Array,
    table: Array,
    walls: Array,
    jumps: Array,
    dt: float,
    substeps: int,
    rng: np.random.Generator,
    paths: Array,
) -> None:
    """Continue ``paths`` from their first column, by Euler steps with a trapezoidal drift.

    ``table`` holds σ, b and γ at each x; ``jumps`` the rate and the mean and deviation of a size.
    Paths are reflected at ``walls``.
    """
    h, last = dt / substeps, x.size - 2
    root, (rate, mean, spread) = math.sqrt(h), jumps
    for path in paths:
        state, i = path[0], 0
        wait = rng.standard_exponential() / rate if rate else np.inf
        for step in range(1, path.size):
            for _ in range(substeps):
                start, shock, pull = state, 0.0, 0.0
                for stage in range(2):
                    while i > 0 and state < x[i]:
                        i -= 1
                    while i < last and state > x[i + 1]:
                        i += 1
                    t = min(max((state - x[i]) / (x[i + 1] - x[i]), 0.0), 1.0)
                    pull += h * ((1 - t) * table[i, 1] + t * table[i + 1, 1])
                    if stage == 0:
                        shock = (
                            ((1 - t) * table[i, 0] + t * table[i + 1, 0])
                            * root
                            * rng.standard_normal()
                        )
                        leap, wait = -rate * mean * h, wait - h
                        while wait < 0:
                            leap += mean + spread * rng.standard_normal()
                            wait += rng.standard_exponential() / rate
                        shock += leap * ((1 - t) * table[i, 2] + t * table[i + 1, 2])
                    state = start + shock + pull / (stage + 1)
                if state < walls[0] or state > walls[1]:
                    wall = walls[0] if state < walls[0] else walls[1]
                    state = min(max(2 * wall - state, walls[0]), walls[1])
            path[step] = state
