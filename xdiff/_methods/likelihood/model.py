"""The quasi-likelihood of the two curves, and its quadratic approximation.

The coefficients θ are those of η, then those of β, on cubic splines: σ² = level · link(η) and
b = unit · β. The mean rate of each cell is normal, and its variance rate is Gamma.
"""

import math
from typing import NamedTuple

import numpy as np

from xdiff._jit import helper
from xdiff._methods.likelihood import data as D
from xdiff._methods.likelihood.algebra import product, transposed
from xdiff._methods.likelihood.chain import advance, generator
from xdiff._types import Array

LOG, ROOT, IDENTITY = range(3)
#: How the finite step enters: not at all, in the moments only, or in their derivatives too.
IGNORED, MOMENTS, EXACT = range(3)
#: Columns of the schedule, which has a row for each stretch of time through which the chain runs.
#: At its end it is compared with the cells from FIRST to LAST, which have steps of length STEP.
DURATION, FORCING, FIRST, LAST, STEP, USE_MEAN, USE_VARIANCE = range(7)


class Model(NamedTuple):
    data: Array
    schedule: Array
    nodes: Array
    #: Per cell: its interval between nodes, how far along that, and its rate of jump variance.
    interval: Array
    along: Array
    jumps: Array
    #: Per node, a variance added on both sides of the likelihood: the cells cannot follow σ²
    #: all the way to zero, and the weights must not try to.
    floor: Array
    #: The splines that are not zero, and the index of the first: for η and β, at nodes then cells.
    eta: tuple[Array, Array]
    beta: tuple[Array, Array]
    split: int
    level: float
    unit: float
    knee: float
    factor: float
    offset: float
    dispersion: float
    mean_dispersion: float
    decay: float


@helper
def linked(eta: float, link: int, knee: float) -> tuple[float, float]:
    """link(η) and its derivative. Every link is 1 at zero, with slope 1."""
    if link == LOG:
        value = math.exp(min(max(eta, -60.0), 60.0))
        return value, value
    if link == ROOT:
        return (1 + eta / 2) ** 2 + 1e-3 * knee, 1 + eta / 2
    root = math.sqrt((1 + eta) ** 2 + 4 * knee * knee)
    value = (1 + eta + root) / 2 if eta > -1 else 2 * knee * knee / (root - 1 - eta)
    return value, value / root


@helper
def unlinked(value: float, link: int, knee: float) -> float:
    if link == LOG:
        return math.log(value)
    return (
        2 * math.sqrt(value) - 2
        if link == ROOT
        else max(value, knee) - knee**2 / max(value, knee) - 1
    )


@helper
def evaluate(splines: tuple[Array, Array], coefficients: Array, count: int) -> Array:
    values, first = splines
    out = np.empty(count)
    for i in range(count):
        out[i] = 0.0
        for k in range(4):
            out[i] += values[i, k] * coefficients[first[i] + k]
    return out


@helper
def add_channel(system: Array, rows: Array, tally: Array) -> None:
    """Add cells whose derivatives are interpolated from ``rows``, one for each node.

    ``tally`` holds their weights at each node, those between it and the next, and their scores.
    """
    size, width = rows.shape
    weighted = np.empty((size, width + 1))
    for i in range(size):
        j, k = max(i - 1, 0), min(i + 1, size - 1)
        here, below, above = tally[0, i], tally[1, j] if i else 0.0, tally[1, i]
        for c in range(width):
            weighted[i, c] = here * rows[i, c] + below * rows[j, c] + above * rows[k, c]
        weighted[i, width] = tally[2, i]
    block = product(transposed(rows), weighted)
    for r in range(width):
        for c in range(width + 1):
            system[r, c] += block[r, c]


@helper
def note(tally: Array, i: int, t: float, weight: float, residual: float) -> None:
    """Share a cell's weight and score between nodes i and i + 1."""
    tally[0, i] += weight * (1 - t) ** 2
    tally[0, i + 1] += weight * t * t
    tally[1, i] += weight * t * (1 - t)
    tally[2, i] += weight * residual * (1 - t)
    tally[2, i + 1] += weight * residual * t


@helper
def about_zero(system: Array, theta: Array) -> float:
    """Turn a system for the change in θ into one for θ; return the constant that this adds."""
    constant = 0.0
    for r in range(theta.size):
        pull = 0.0
        for c in range(theta.size):
            pull += system[r, c] * theta[c]
        constant -= theta[r] * (system[r, theta.size] + 0.5 * pull)
        system[r, theta.size] += pull
        system[theta.size, r] = system[r, theta.size]
    return constant


@helper
def linearise(
    model: Model, theta: Array, link: int, mode: int, overfit: float
) -> tuple[Array, float, float]:
    """The system at θ, its constant term, and the Gaussian log likelihood of the increments."""
    data, size, width, split = model.data, model.nodes.size, theta.size, model.split
    count = size + data.shape[1]
    s, b = evaluate(model.eta, theta, count), evaluate(model.beta, theta[split:], count)
    jacobian = np.zeros((size, width))
    for i in range(count):
        value, slope = linked(s[i], link, model.knee)
        s[i], b[i] = model.level * value, model.unit * b[i]
        for k in range(4 if i < size else 0):
            jacobian[i, model.eta[1][i] + k] = model.level * slope * model.eta[0][i, k]
            jacobian[i, split + model.beta[1][i] + k] = model.unit * model.beta[0][i, k]

    chain = generator(model.nodes, s, b)
    moments, changes = np.zeros((2, size, 1)), np.zeros((2, size, width if mode == EXACT else 0))
    system, rows = np.zeros((width + 1, width + 1)), np.empty((size, width))
    mean, variance = np.zeros(count), np.empty(count)
    quasi = llf = 0.0
    for stretch in model.schedule:
        time, step = stretch[DURATION], stretch[STEP]
        pieces = min(
            int(model.decay * time / 0.2) + (1 if mode < EXACT or time < 0.7 * step else 2), 10
        )
        for _ in range(pieces if mode and time > 0 else 0):
            advance(chain, s, b, jacobian, split, time / pieces, stretch[FORCING], moments, changes)
        for i in range(size):
            mean[i] = moments[0, i, 0] / step if mode else b[i]
            variance[i] = max(moments[1, i, 0] / step, 1e-3 * s[i]) if mode else s[i]
        tallies = np.zeros((2, 3, size))
        for c in range(int(stretch[FIRST]), int(stretch[LAST])):
            i, t, at = model.interval[c], model.along[c], size + c
            mean[at] = b[at] + (1 - t) * (mean[i] - b[i]) + t * (mean[i + 1] - b[i + 1])
            miss = data[D.MEAN, c] - mean[at]
            if stretch[USE_VARIANCE]:
                # The correction is interpolated as a factor where it shrinks σ², else as a term.
                value = 0.0
                for j, share in ((i, 1 - t), (i + 1, t)):
                    more = variance[j] - s[j]
                    value += share * (s[at] + (more if more > 0 else more * s[at] / s[j]))
                value = model.factor * value + model.offset
                floor = (1 - t) * model.floor[i] + t * model.floor[i + 1]
                variance[at] = value + floor
                seen = data[D.SCATTER, c] + data[D.LEVER, c] * miss * miss
                ratio = (seen * (overfit if data[D.LEVER, c] else 1.0) + floor) / variance[at]
                weight = data[D.COUNT, c] / (2 * model.dispersion)
                note(tallies[1], i, t, weight, ratio - 1)
                logged = math.log(variance[at] / model.level)
                quasi -= weight * (logged + ratio)
                llf -= (
                    0.5
                    * data[D.COUNT, c]
                    * (
                        logged
                        + (seen + floor) / variance[at]
                        + math.log(2 * math.pi * model.level * step)
                    )
                )
            if stretch[USE_MEAN]:
                weight = data[D.MEAN_TIME, c] / (
                    model.mean_dispersion * variance[at] + model.jumps[c]
                )
                note(tallies[0], i, t, weight, miss)
        for which in range(2):
            if stretch[USE_MEAN + which]:
                for i in range(size):
                    scale = (
                        model.factor / (model.factor * variance[i] + model.offset + model.floor[i])
                        if which
                        else 1.0
                    )
                    for k in range(width):
                        if mode == EXACT:
                            rows[i, k] = scale / step * changes[which, i, k]
                        else:
                            rows[i, k] = scale * jacobian[i, k] if (k < split) == which else 0.0
                add_channel(system, rows, tallies[which])
    return system, quasi + about_zero(system, theta), llf
