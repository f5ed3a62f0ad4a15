"""Compiled pieces that the survey, the pass and the solver must agree on."""

import math

import numpy as np

from xdiff._jit import helper, kernel
from xdiff._moments import layout as L
from xdiff._types import Array, Record


@helper
def ramp(value: float, start: float, end: float) -> float:
    """A smooth step from 0 at ``start`` to 1 at ``end``."""
    t = min(max((value - start) / (end - start), 0.0), 1.0)
    return t * t * (3 - 2 * t)


@helper
def log2_by_bits(value: float) -> float:
    """log2, linear between powers of two. It is read from the float's bits, so it vectorises."""
    return (np.float64(value).view(np.int64) - 0x3FF0000000000000) * 2.0**-52


@helper
def octaves(y: float) -> float:
    """The warp of the cells: y near zero, about ±log2 |y| far from it."""
    return math.copysign(log2_by_bits(1.0 + abs(y)), y)


@helper
def cell_of(y: float, gain: float, offset: float, last: float) -> np.int32:
    place = offset + gain * octaves(y)
    place = place if place > 0.0 else 0.0
    return np.int32(place if place < last else last)


@helper
def step_of(span: float, per_tick: float, limit: float, flat: float) -> float:
    """The length of a step in usual steps, or 0 for a gap."""
    length = 1.0 if span <= flat else span * per_tick
    return length if span <= limit else 0.0


@helper
def undoes(other: float, move: float) -> bool:
    """Whether another increment takes ``move`` back, as the second leg of a spike does."""
    return abs(other + move) < 0.2 * abs(move)


@helper
def class_of(step: float) -> np.int32:
    place = log2_by_bits(step * 1.4142) + L.USUAL_CLASS
    place = place if place > 0.0 else 0.0
    return np.int32(place if place < L.CLASSES - 1.0 else L.CLASSES - 1.0)


@helper
def step_factors(plan: Record) -> Array:
    """Per class, what turns Δ into the factors of the rough mean and of the rough variance."""
    factors = np.zeros((L.CLASSES, 4))  # Rows of four, for ``look_up``.
    for k in range(L.CLASSES):
        decay = plan.decay * 2.0 ** (k - L.USUAL_CLASS) + 1e-12
        for moment in range(2):
            factors[k, moment] = math.expm1(-(moment + 1) * decay) / decay
            factors[k, moment] /= math.expm1(-(moment + 1) * (plan.decay + 1e-12))
            factors[k, moment] *= plan.decay + 1e-12
    return factors


@helper
def tabulate(plan: Record, screen: Record, rough: Array, table: Array) -> None:
    """Spread a rough fit over the cells: linear in the mean, and in the log of the variance."""
    count = screen.nodes
    j = 0
    for cell in range(plan.cells):
        place = (cell + 0.5 - plan.offset) / plan.gain
        while j < count - 2 and octaves(rough[j + 1, 0] * plan.inverse) < place:
            j += 1
        k = min(j + 1, count - 1)
        left, right = octaves(rough[j, 0] * plan.inverse), octaves(rough[k, 0] * plan.inverse)
        share = (place - left) / (right - left) if k > j else 0.5
        near = j if share < 0.5 else k
        slope = screen.slope
        log_variance = rough[j, 2] + share * (rough[k, 2] - rough[j, 2])
        if share < 0 or share > 1:
            log_variance = min(max(log_variance, rough[near, 2] - 0.5), rough[near, 2] + 3.0)
        elif k > j:
            slope = (rough[k, 1] - rough[j, 1]) / (rough[k, 0] - rough[j, 0])
        table[cell, L.INTERCEPT] = rough[near, 1] - slope * rough[near, 0]
        table[cell, L.SLOPE] = slope
        table[cell, L.PRECISION] = math.exp(-0.5 * log_variance)
        table[cell, L.ZONE] = near * L.ZONES // count


@kernel
def tabulate_all(plans: Array, screens: Array, roughs: Array, tables: Array) -> None:
    for s in range(screens.shape[0]):
        if plans[s].status == 0:
            for g in range(screens.shape[1]):
                tabulate(plans[s], screens[s, g], roughs[s, g], tables[s, g])


@kernel
def step_lengths(plans: Array, series: Array, ticks: Array, lengths: Array) -> None:
    """The time from each tick to the next, by the clock of its series; 0 for a gap."""
    for i in range(lengths.size):
        plan = plans[series[i]]
        lengths[i] = plan.dt * step_of(
            ticks[i + 1] - ticks[i], 1 / plan.usual, plan.limit, plan.flat
        )
