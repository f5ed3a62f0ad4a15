"""Compiled steps of a fitted model, for many paths abreast.

Each path is a *lane*, and the inner loops run over the lanes, which may differ in their
parameters. Time is in usual steps. A step has substeps h of Euler's scheme with a trapezoidal
drift. Their normal shocks gₖ become gₖ + wₖ (T(u) − u), where u = Σ wₖ gₖ is the normal score of
the whole step, which so has the law T (see ``law.py``).

One of ``curves`` and ``terms`` is None. numba drops a branch that tests only for that.
"""

import math
from typing import NamedTuple

import numpy as np

from xdiff._jit import helper, kernel
from xdiff._methods.likelihood.equation import SOFT, TIGHTEST, WIDEST
from xdiff._moments.inputs import MEMORY_KINDS
from xdiff._moments.memory import memory_inputs, remember
from xdiff._results.forward.law import GRID
from xdiff._types import Array

MEMORY_SIZE, _LEVEL = len(MEMORY_KINDS), MEMORY_KINDS.index("level")
_FIRST_SCORE, _SCORE_STEP = float(GRID[0]), float(GRID[1] - GRID[0])
_seen_of_memory = helper(memory_inputs)


class Curves(NamedTuple):
    """A plain fit: b and σ² as (node, draw), which hold their end values."""

    nodes: Array
    drift: Array
    variance: Array


class Block(NamedTuple):
    """Sums of products: the factors (column, 3), and the coefficients (curve, column, lane)."""

    factors: Array
    theta: Array


class Terms(NamedTuple):
    """A fit of several inputs: the fields of its `Equation` and of its `Frame`."""

    nodes: Array
    table: Array
    first: Array
    lasting: Array
    periodic: Array
    drift: Block
    variance: Block
    correlation: Block
    unit: Array
    level: Array
    link: Array
    #: Turns the shocks, so that with the Cholesky factor they are those of the symmetric root.
    #: Constant correlations need no factor, and this is that root itself.
    rotation: Array
    centre: Array
    scale: Array
    typical: Array
    #: The first input of the memory, or −1. Each level of volatility is held within its known
    #: range (2, variable), and beyond it scales σ² by a power.
    memory: int
    known: Array
    elasticity: float


class Scheme(NamedTuple):
    """How a step is taken and seen. Arrays are over the variables, unless they say otherwise."""

    substep: float
    #: Whether the drift changes enough in a substep to be taken at both of its ends.
    trapezoidal: bool
    #: w as (variable, substep), and T at GRID as (variable, score), or with no scores.
    weights: Array
    law: Array
    #: The factor of the shocks, and what is left of one after a substep.
    strength: Array
    fading: Array
    #: An observation is the state, plus ``echo`` times the step's shock, plus noise.
    echo: Array
    noise_std: Array
    observed: bool
    #: The user's units for one of the state's.
    scale: Array
    #: In the user's units: the walls below and above, and the one that absorbs, or NaN.
    walls: Array
    #: The rate of jumps, and their size's mean and deviation over γ; γ (2, node) under its nodes.
    jumps: Array
    gamma: Array
    #: Whether the jumps are in the law, so that they only add their variance.
    pooled: bool


class Work(NamedTuple):
    """Scratch arrays, each with the lanes last."""

    functions: Array
    left: Array
    along: Array
    values: Array
    eta: Array
    root: Array
    gain: Array


@helper
def _locate(nodes: Array, x: Array, lanes: int, work: Work) -> None:
    """The interval of each x, by bisection, and how far along it x lies."""
    left, size = work.left, len(nodes) - 1
    for m in range(lanes):
        left[m] = 0
    while size > 1:
        half = np.uint64(size // 2)
        for m in range(lanes):
            left[m] += half * np.uint64(x[m] >= nodes[left[m] + half])
        size -= size // 2
    for m in range(lanes):
        low = nodes[left[m]]
        work.along[m] = (x[m] - low) / (nodes[left[m] + np.uint64(1)] - low)


@helper
def _look_up(table: Array, work: Work, out: Array) -> None:
    """A table (node, draw) at the places last located."""
    varies = table.shape[1] > 1
    for m in range(len(out)):
        low, high = table[work.left[m], m * varies], table[work.left[m] + np.uint64(1), m * varies]
        out[m] = low + min(max(work.along[m], 0.0), 1.0) * (high - low)


@helper
def _set_input(terms: Terms, j: int, x: Array, lanes: int, work: Work) -> None:
    """The functions of input j, as in `Equation.functions`. One lane's value serves them all."""
    if terms.periodic[j]:
        for m in range(lanes):
            work.values[m] = x[m] - np.floor(x[m])
        x = work.values
    _locate(terms.nodes[j], x, lanes, work)
    left, along = work.left, work.along
    for k in range(terms.first[j], terms.first[j + 1]):
        table, out = terms.table[k], work.functions[k]
        least, most = (-np.inf, np.inf) if terms.lasting[k] else (0.0, 1.0)
        for m in range(lanes):
            low = table[left[m]]
            out[m] = low + min(max(along[m], least), most) * (table[left[m] + np.uint64(1)] - low)
        shared = out[0]
        for m in range(lanes, len(out)):
            out[m] = shared


@helper
def _sum(block: Block, curve: int, functions: Array, out: Array) -> None:
    for m in range(len(out)):
        out[m] = 0.0
    for column in range(len(block.factors)):
        own, theta = block.factors[column], block.theta[curve, column]
        first, second, third = functions[own[0]], functions[own[1]], functions[own[2]]
        for m in range(len(out)):
            out[m] += theta[m] * first[m] * second[m] * third[m]


@helper
def _drift(curves: Curves | None, terms: Terms | None, x: Array, work: Work, b: Array) -> None:
    d, lanes = x.shape
    if curves is not None:
        _locate(curves.nodes, x[0], lanes, work)
        _look_up(curves.drift, work, b[0])
    if terms is not None:
        for i in range(d):
            _set_input(terms, i, x[i], lanes, work)
        for i in range(d):
            _sum(terms.drift, i, work.functions, b[i])
            for m in range(lanes):
                b[i, m] *= terms.unit[i]


@helper
def _variance(curves: Curves | None, terms: Terms | None, work: Work, s: Array) -> None:
    """σ² where the drift was last taken. The link is that of `log_variance`."""
    if curves is not None:
        _look_up(curves.variance, work, s[0])
    if terms is not None:
        for i in range(len(s)):
            own, link, level = s[i], terms.link[i], terms.level[i]
            _sum(terms.variance, i, work.functions, own)
            for m in range(len(own)):
                if link == 0:
                    own[m] = level * math.exp(min(max(own[m], -WIDEST), WIDEST))
                else:
                    u = 1 + link * own[m]
                    bent = (u + math.sqrt(u * u + SOFT**2)) / 2
                    own[m] = level * (bent * bent if link == 0.5 else bent ** (1 / link))


@helper
def _correlate(terms: Terms, shocks: Array, work: Work) -> None:
    """Multiply independent shocks (variable, lane) by a root of the correlation matrix."""
    (d, lanes), root, turned = shocks.shape, work.root, work.eta
    for i in range(d):
        for m in range(lanes):
            turned[i, m], root[i, i, m] = 0.0, 1.0
        for j in range(d):
            for m in range(lanes):
                turned[i, m] += terms.rotation[i, j] * shocks[j, m]
    if len(terms.correlation.factors) == 1:
        for i in range(d):
            for m in range(lanes):
                shocks[i, m] = turned[i, m]
        return
    pair = 0
    for j in range(d):  # Cholesky's factor by columns, with each row kept to length 1.
        for m in range(lanes):
            root[j, j, m] = math.sqrt(max(root[j, j, m], 1e-12))
        for i in range(j + 1, d):
            entry = root[i, j]
            _sum(terms.correlation, pair, work.functions, entry)
            pair += 1
            for m in range(lanes):
                entry[m] = math.tanh(min(max(entry[m], -TIGHTEST), TIGHTEST))
            for k in range(j):
                for m in range(lanes):
                    entry[m] -= root[i, k, m] * root[j, k, m]
            for m in range(lanes):
                room = math.sqrt(max(root[i, i, m], 0.0))
                entry[m] = min(max(entry[m] / root[j, j, m], -room), room)
                root[i, i, m] -= entry[m] ** 2
        for m in range(lanes):
            shocks[j, m] = 0.0
        for k in range(j + 1):
            for m in range(lanes):
                shocks[j, m] += root[j, k, m] * turned[k, m]


@helper
def _recall(terms: Terms, memory: Array, work: Work) -> None:
    """Set the functions of the memory (variable, lane, 4)."""
    d, lanes = memory.shape[:2]
    for i in range(d):
        for m in range(lanes):
            seen = _seen_of_memory(memory[i, m])
            for k in range(MEMORY_SIZE):
                work.eta[k, m] = seen[k]
        for k in range(MEMORY_SIZE):
            j, own = terms.memory + MEMORY_SIZE * i + k, work.eta[k]
            for m in range(lanes):
                own[m] = (own[m] - terms.centre[j]) / terms.scale[j]
            for m in range(lanes * (k == _LEVEL)):
                held = min(max(own[m], terms.known[0, i]), terms.known[1, i])
                power = terms.elasticity * terms.scale[j] * (own[m] - held)
                own[m], work.gain[i, m] = held, math.exp(power) if power else 1.0
            _set_input(terms, j, own, lanes, work)


@helper
def _draw(scheme: Scheme, rng: np.random.Generator, shocks: Array, score: Array) -> None:
    """Fill in a step's independent shocks (substep, variable, lane)."""
    substeps, d, lanes = shocks.shape
    for k in range(substeps):
        for i in range(d):
            for m in range(lanes):
                shocks[k, i, m] = rng.standard_normal()
    law, last = scheme.law, scheme.law.shape[1] - 2
    for i in range(d if last > 0 else 0):
        for m in range(lanes):
            score[m] = 0.0
        for k in range(substeps):
            for m in range(lanes):
                score[m] += scheme.weights[i, k] * shocks[k, i, m]
        for m in range(lanes):
            place = (score[m] - _FIRST_SCORE) / _SCORE_STEP
            left = min(max(int(place), 0), last)
            score[m] = law[i, left] + (place - left) * (law[i, left + 1] - law[i, left]) - score[m]
        for k in range(substeps):
            for m in range(lanes):
                shocks[k, i, m] += scheme.weights[i, k] * score[m]


@helper
def _leaps(scheme: Scheme, rng: np.random.Generator, gamma: Array, shocks: Array) -> None:
    """Add a substep's centred jumps. They fall on the lanes as a Poisson process on a line."""
    count, mean, spread = scheme.jumps[0] * scheme.substep, scheme.jumps[1], scheme.jumps[2]
    for m in range(len(shocks)):
        shocks[m] -= count * mean * gamma[m]
    place = rng.standard_exponential() / count
    while place < len(shocks):
        shocks[int(place)] += gamma[int(place)] * (mean + spread * rng.standard_normal())
        place += rng.standard_exponential() / count


@helper
def _confine(scheme: Scheme, level: float, before: Array, x: Array) -> None:
    """Reflect states at the walls, and keep them at one that absorbs."""
    scale = scheme.scale[0]
    low, high = (scheme.walls[0] - level) / scale, (scheme.walls[1] - level) / scale
    end = (scheme.walls[2] - level) / scale
    for m in range(len(x)):
        if (x[m] - end) * (before[m] - end) <= 0:
            x[m] = end
        elif x[m] < low:  # A path that started beyond a wall may come in, but not go further.
            x[m] = min(max(x[m], 2 * min(low, before[m]) - x[m]), high)
        elif x[m] > high:
            x[m] = max(min(x[m], 2 * max(high, before[m]) - x[m]), low)


@kernel
def walk(
    curves: Curves | None,
    terms: Terms | None,
    scheme: Scheme,
    inputs: Array,
    pace: Array,
    levels: Array,
    states: Array,
    latest: Array,
    memories: Array,
    rng: np.random.Generator,
    out: Array,
) -> None:
    """Fill in ``out`` (start, step, variable, lane), in the user's units.

    The standard ``inputs`` (start, step, input) are those of the clocks and drivers, which advance
    at a ``pace`` within a step. ``levels`` (start, step + 1, variable) is the moving mean. The
    ``states`` and ``latest`` observations (start, variable, lane), and the ``memories``
    (start, variable, lane, 4), are moved on in place.
    """
    starts, steps, d, lanes = out.shape
    substeps, h, count = scheme.weights.shape[1], scheme.substep, 1
    if terms is not None:
        count = len(terms.table)
    work = Work(
        np.ones((count, lanes)), np.empty(lanes, np.uint64), np.empty(lanes), np.empty(lanes),
        np.empty((max(d, MEMORY_SIZE), lanes)), np.empty((d, d, lanes)), np.ones((d, lanes)),
    )  # fmt: skip
    shocks, scratch = np.empty((substeps, d, lanes)), np.empty((6, d, lanes))
    b, s, ahead, later, total = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    gamma, rate = scratch[5, 0], scheme.jumps[0]
    walled = np.isfinite(scheme.walls[0]) or np.isfinite(scheme.walls[1])
    walled = walled or np.isfinite(scheme.walls[2])
    for start in range(starts):
        x, level = states[start], levels[start]
        for step in range(steps):
            _draw(scheme, rng, shocks, gamma)
            if terms is not None:  # noqa: SIM102
                if terms.memory >= 0:
                    _recall(terms, memories[start], work)
            for k in range(substeps):
                if terms is not None:
                    for j in range(d, len(pace)):
                        if not np.isnan(inputs[start, step, j]) and (k == 0 or pace[j] != 0):
                            gamma[0] = inputs[start, step, j] + pace[j] * h * (k + 0.5)
                            _set_input(terms, j, gamma, 1, work)
                _drift(curves, terms, x, work, b)
                _variance(curves, terms, work, s)
                shock = shocks[k]
                if terms is not None:  # noqa: SIM102
                    if d > 1:
                        _correlate(terms, shock, work)
                if rate > 0:
                    for m in range(lanes):
                        gamma[m] = level[step, 0] + scheme.scale[0] * x[0, m]
                    _locate(scheme.gamma[0], gamma, lanes, work)
                    _look_up(scheme.gamma[1].reshape((-1, 1)), work, gamma)
                    for m in range(lanes * scheme.pooled):
                        s[0, m] += rate * gamma[m] ** 2
                for i in range(d):
                    for m in range(lanes):
                        shock[i, m] *= math.sqrt(s[i, m] * work.gain[i, m] * h)
                if rate > 0 and not scheme.pooled:
                    _leaps(scheme, rng, gamma, shock[0])
                for i in range(d):
                    strength, kept = scheme.strength[i], scheme.fading[i]
                    for m in range(lanes):
                        ahead[i, m] = x[i, m] + h * b[i, m] + strength * shock[i, m]
                        total[i, m] = kept * total[i, m] + shock[i, m] if k else shock[i, m]
                if scheme.trapezoidal:
                    _drift(curves, terms, ahead, work, later)
                    for i in range(d):
                        for m in range(lanes):
                            ahead[i, m] += h / 2 * (later[i, m] - b[i, m])
                if walled:
                    _confine(scheme, level[step + 1, 0], x[0], ahead[0])
                for i in range(d):
                    for m in range(lanes):
                        x[i, m] = ahead[i, m]

            for i in range(d):
                seen, mean, scale = ahead[i], level[step + 1, i], scheme.scale[i]
                for m in range(lanes):
                    seen[m] += scheme.echo[i] * total[i, m]
                if walled:
                    _confine(scheme, mean, x[0], seen)
                for m in range(lanes if scheme.noise_std[i] > 0 else 0):
                    seen[m] += scheme.noise_std[i] * rng.standard_normal()
                for m in range(lanes):
                    seen[m] = mean + scale * seen[m]
                    out[start, step, i, m] = seen[m] if scheme.observed else mean + scale * x[i, m]
                if terms is not None:  # noqa: SIM102
                    if terms.memory >= 0:
                        for m in range(lanes):
                            move = seen[m] - latest[start, i, m]
                            remember(memories[start, i, m], move / terms.typical[i])
                for m in range(lanes):
                    latest[start, i, m] = seen[m]
