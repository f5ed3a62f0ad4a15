"""Compiled steps of a fitted model: sample paths, and the exact moments of an increment."""

import math

import numpy as np

from xdiff._jit import kernel
from xdiff._methods.likelihood.chain import Flow, advance, generator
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


@kernel
def transition(x: Array, s: Array, b: Array, times: Array, pieces: int, out: Array) -> None:
    """Write the mean and the variance of an increment, as (moment, time, state)."""
    flow = Flow(generator(x, s, b), s, b, np.zeros((x.size, 0)), x.size, 1.0, 1.0)
    moments, changes = np.zeros((2, x.size, 1)), np.zeros((2, x.size, 0))
    for k in range(times.size):
        advance(
            flow, times[k] - (times[k - 1] if k else 0.0), pieces, (1.0, 1.0), (moments, changes)
        )
        for i in range(x.size):
            out[0, k, i], out[1, k, i] = moments[0, i, 0], moments[1, i, 0]
