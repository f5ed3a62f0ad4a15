"""The quasi-likelihood of the two curves, and its quadratic approximation.

The coefficients θ are those of η, then those of β, on cubic splines: σ² = level · link(η) and
b = unit · β. The mean rate of each cell is normal, and its variance rate is Gamma.
"""

import math
from typing import NamedTuple

import numpy as np

from xdiff._jit import helper
from xdiff._methods.algebra import product, transposed
from xdiff._methods.likelihood import data as D
from xdiff._methods.likelihood.chain import Flow, State, advance, generator
from xdiff._types import Array, Record

LOG, ROOT, IDENTITY = range(3)
#: How the finite step enters: not at all, in the moments only, or in their derivatives too.
IGNORED, MOMENTS, EXACT = range(3)
#: Columns of the classes of steps: the cells from FIRST to LAST have steps of about STEP, and
#: this SHARE of the time.
FIRST, LAST, STEP, SHARE = range(4)


class Model(NamedTuple):
    data: Array
    classes: Array
    nodes: Array
    #: Per cell: its interval between nodes, how far along that, and its rate of jump variance.
    interval: Array
    along: Array
    jumps: Array
    #: Per cell, as the log link last left them: the weight and the skewness of its increments, its
    #: variance, and the relative residual of that. The other links are judged on the same terms.
    shape: Array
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
    #: The mean step.
    step: float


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
def _hidden_state(nodes: Array, flow: Flow, seen: Record, step: float) -> Flow:
    """The diffusion that takes an observed value, in unit time, to the state behind it.

    That state is drawn towards where the process spends its time, and spread by the noise and by
    the part of the step that a mean covers.
    """
    s, b = np.empty(nodes.size), np.empty(nodes.size)
    most = 2 * math.sqrt(seen.noise) + 1e-300
    for i in range(nodes.size):
        j, k = max(i - 1, 0), min(i + 1, nodes.size - 1)
        score = (2 * flow.b[i] - (flow.s[k] - flow.s[j]) / (nodes[k] - nodes[j])) / flow.s[i]
        b[i] = seen.mean_pull * step * flow.b[i] + most * math.tanh(seen.noise_pull * score / most)
        s[i] = seen.mean_spread * step * flow.s[i] + seen.noise_spread
    shares = (seen.mean_spread * step, seen.mean_pull * step)
    return Flow(generator(nodes, s, b), s, b, flow.jacobian, flow.split, shares[0], shares[1])


@helper
def _add_state(target: State, source: State, weight: float) -> None:
    for k in range(2):
        into, out_of = target[k].ravel(), source[k].ravel()
        for i in range(into.size):
            into[i] += weight * out_of[i]


@helper
def _blank(size: int, width: int, cumulants: int) -> State:
    return np.zeros((cumulants, size, 1)), np.zeros((2, size, width))


@helper
def _shapes(model: Model, cumulants: Array, group: Array, shapes: Array) -> float:
    """Per node, the skewness γ and the excess kurtosis less γ²; return the dispersion due."""
    for i in range(model.nodes.size):
        variance = max(cumulants[1, i, 0], 0.0) + model.floor[i] * group[STEP]
        skew = shapes[0, i] = min(max(cumulants[2, i, 0] / variance**1.5, -3.0), 3.0)
        shapes[1, i] = min(max(cumulants[3, i, 0] / variance**2 - skew**2, -1.3), 30.0)
    count = excess = 1e-300
    for c in range(int(group[FIRST]), int(group[LAST])):
        i, n = model.interval[c], model.data[D.COUNT, c]
        count, excess = count + n, excess + n * (shapes[1, i] + shapes[0, i] ** 2)
    return max(1 + excess / count / 2, 1.0)


@helper
def linearise(
    model: Model, seen: Record, theta: Array, link: int, mode: int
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
    flow = hidden = Flow(generator(model.nodes, s, b), s, b, jacobian, split, 1.0, 1.0)
    indirect, columns = seen.indirect and mode != IGNORED, width if mode == EXACT else 0
    instrument = indirect and seen.instrument
    if indirect:
        hidden = _hidden_state(model.nodes, flow, seen, model.step)
    # A mean over the step is an increment whose weight rises over one step and falls over another.
    edge = 0.0 if seen.averaged else 1.0
    factor, offset = 1.0 if mode else seen.factor, seen.noise if mode else seen.offset

    system, rows, spread = (
        np.zeros((width + 1, width + 1)),
        np.empty((size, width)),
        np.empty(count),
    )
    # After a long step, increments are skewed, and the errors of their two moments go together.
    skewed = mode == EXACT and not indirect and not seen.jumps
    state = _blank(size, columns, 4 if skewed else 2)
    following, shapes = _blank(size, columns if instrument else 0, 2), np.zeros((2, size))
    quasi = llf = 0.0
    # With an instrument, a second sweep carries the following step's mean through this step.
    for sweep in range(2 if instrument else 1):
        elapsed = 0.0
        for group in model.classes:
            step = group[STEP]
            pieces = int(seen.decay * (step - elapsed) / 0.15) + (
                1 if mode < EXACT or elapsed else 2
            )
            ramp = (1.0 - edge, 0.0) if sweep else (edge, 1.0)
            if mode:
                advance(flow, step - elapsed, min(pieces + 2 * seen.averaged, 10), ramp, state)
            elapsed, observed = step, state
            if indirect:
                if instrument and not sweep:
                    _add_state(following, state, group[SHARE] / step)
                observed = _blank(size, columns, 2)
                _add_state(observed, state, 1.0)
                advance(hidden, 1.0, 2, (1.0 - sweep, 1.0 - sweep), observed)
            moments, changes = observed
            per_step = 1.0 if sweep else 1 / step
            tallies, dispersion = np.zeros((2, 3, size)), seen.dispersion
            if skewed:
                dispersion = max(dispersion / _shapes(model, moments, group, shapes), 1.0)
            for c in range(int(group[FIRST]), int(group[LAST])):
                i, t, at = model.interval[c], model.along[c], size + c
                mean, variance, floor = b[at], s[at], 0.0
                for j, share in ((i, 1 - t), (i + 1, t)):
                    floor += share * model.floor[j]
                    if mode:
                        # The correction is a term, or a factor where it shrinks σ².
                        mean += share * (moments[0, j, 0] * per_step - b[j])
                        more = max(moments[1, j, 0] * per_step, 1e-3 * s[j]) - s[j]
                        variance += share * (more if more > 0 else more * s[at] / s[j])
                miss = data[D.MEAN, c] - mean
                if not sweep:
                    spread[at] = factor * variance + offset / step + floor
                    ratio = (data[D.SCATTER, c] + data[D.LEVER, c] * miss * miss + floor) / spread[
                        at
                    ]
                    shape = model.shape[c]
                    if link == LOG:
                        extra = (1 - t) * shapes[1, i] + t * shapes[1, i + 1]
                        shape[0] = data[D.COUNT, c] / (dispersion * (2 + extra))
                        shape[1] = (1 - t) * shapes[0, i] + t * shapes[0, i + 1]
                        shape[2], shape[3] = spread[at], ratio - 1
                    weight, skew = shape[0], shape[1]
                    z = miss * math.sqrt(step / shape[2])
                    note(tallies[1], i, t, weight, ratio - 1 - skew * z)
                    deviance = math.log(spread[at] / model.level) + ratio
                    quasi -= weight * deviance
                    if skewed:
                        quasi += weight * skew * z * (shape[3] - math.log(spread[at] / shape[2]))
                        quasi -= 0.5 * (data[D.COUNT, c] + weight * (skew**2 - 2)) * z * z
                    bare = max(spread[at] - floor, 0.99 * spread[at]) * step
                    llf -= 0.5 * data[D.COUNT, c] * (math.log(2 * math.pi * bare) + ratio)
                noise = seen.mean_dispersion * spread[at] + model.jumps[c]
                note(tallies[0], i, t, data[D.MEAN_TIME, c] / noise, miss)
                quasi -= 0.5 * sweep * data[D.MEAN_TIME, c] / noise * miss * miss
            for which in range(2):
                if instrument and which == sweep:
                    continue
                for i in range(size):
                    variance = max(moments[1, i, 0] * per_step, 1e-3 * s[i]) if mode else s[i]
                    scale = (
                        factor / (factor * variance + offset / step + model.floor[i])
                        if which
                        else 1.0
                    )
                    if mode == EXACT:
                        tilt = which * shapes[0, i] * math.sqrt(scale / step)
                        for k in range(width):
                            rows[i, k] = (
                                scale * per_step * changes[which, i, k] - tilt * changes[0, i, k]
                            )
                    else:
                        scale *= 2 / 3 if which and mode and seen.averaged else 1.0
                        for k in range(width):
                            rows[i, k] = scale * jacobian[i, k] if (k < split) == which else 0.0
                add_channel(system, rows, tallies[which])
        state = following
    return system, quasi + about_zero(system, theta), llf
