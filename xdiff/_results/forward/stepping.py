"""Compiled steps of a fitted model, for many paths abreast: the lanes of ``coefficients.py``.

Time is in usual steps. A step has substeps h of the scheme in ``xdiff/_euler.py``. Their normal
shocks gₖ become gₖ + wₖ (T(u) − u), where u = Σ wₖ gₖ is the normal score of the whole step, which
so has the law T (see ``law.py``).
"""

import math
from typing import NamedTuple

import numpy as np

from xdiff._euler import SCRATCH, euler_scheme
from xdiff._jit import helper, inlined, loop
from xdiff._moments.memory import remember
from xdiff._results.forward.coefficients import (
    MEMORY_SIZE,
    Curves,
    Terms,
    Work,
    correlate,
    drift_at,
    locate,
    look_up,
    recall,
    set_input,
    variance_at,
)
from xdiff._results.forward.law import GRID
from xdiff._types import Array

_FIRST_SCORE, _SCORE_STEP = float(GRID[0]), float(GRID[1] - GRID[0])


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
    walled: bool
    #: The rate of jumps, and their size's mean and deviation over γ; γ (2, node) under its nodes.
    jumps: Array
    gamma: Array
    #: Whether that γ is a multiple of σ.
    relative: bool
    #: Whether the jumps are in the law, so that they only add their variance.
    pooled: bool


class Step(NamedTuple):
    """One step of the lanes of one start."""

    curves: Curves | None
    terms: Terms | None
    scheme: Scheme
    work: Work
    rng: np.random.Generator
    #: As in `walk`: (input,) at the step's start, and the moving mean (2, variable) at its ends.
    inputs: Array
    pace: Array
    level: Array
    #: The independent shocks (substep, variable, lane), and what is left of them all at the end.
    shocks: Array
    total: Array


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
def _set_clocks(
    terms: Terms | None, inputs: Array, pace: Array, h: float, k: int, work: Work
) -> None:
    """Set the functions of the clocks and the drivers, at the middle of substep k."""
    if terms is not None:
        for j in range(len(terms.unit), len(pace)):
            if not np.isnan(inputs[j]) and (k == 0 or pace[j] != 0):
                work.values[0] = inputs[j] + pace[j] * h * (k + 0.5)
                set_input(terms, j, work.values, 1, work)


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
    walls, scale = scheme.walls, scheme.scale[0]
    low, high = (walls[0] - level) / scale, (walls[1] - level) / scale
    end = (walls[2] - level) / scale
    for m in range(len(x)):
        if (x[m] - end) * (before[m] - end) <= 0:
            x[m] = end
        elif x[m] < low:  # A path that started beyond a wall may come in, but not go further.
            x[m] = min(max(x[m], 2 * min(low, before[m]) - x[m]), high)
        elif x[m] > high:
            x[m] = max(min(x[m], 2 * max(high, before[m]) - x[m]), low)


@inlined
def _drift(step: Step, k: int, x: Array, b: Array) -> None:
    _set_clocks(step.terms, step.inputs, step.pace, step.scheme.substep, k, step.work)
    drift_at(step.curves, step.terms, x, step.work, b)


@inlined
def _shock(step: Step, k: int, x: Array, move: Array) -> None:
    (d, lanes), scheme, work, shock = x.shape, step.scheme, step.work, step.shocks[k]
    s, total, gamma, rate = move, step.total, work.values, scheme.jumps[0]
    variance_at(step.curves, step.terms, x, work, s)
    if d > 1:
        correlate(step.terms, shock, work)
    if rate > 0:
        for m in range(lanes):
            gamma[m] = step.level[0, 0] + scheme.scale[0] * x[0, m]
        locate(scheme.gamma[0], gamma, lanes, work)
        look_up(scheme.gamma[1][:, None], work, gamma)
        for m in range(lanes * scheme.relative):
            gamma[m] *= math.sqrt(s[0, m])
        for m in range(lanes * scheme.pooled):
            s[0, m] += rate * gamma[m] ** 2
    for i in range(d):
        for m in range(lanes):
            shock[i, m] *= math.sqrt(s[i, m] * scheme.substep)
    if rate > 0 and not scheme.pooled:
        _leaps(scheme, step.rng, gamma, shock[0])
    for i in range(d):
        strength, kept = scheme.strength[i], scheme.fading[i]
        for m in range(lanes):
            move[i, m] = strength * shock[i, m]
            total[i, m] = kept * total[i, m] + shock[i, m] if k else shock[i, m]


@helper
def _add(total: Array, factor: float, term: Array) -> None:
    for i in range(total.shape[0]):
        for m in range(total.shape[1]):
            total[i, m] += factor * term[i, m]


@inlined
def _settle(step: Step, x: Array, ahead: Array) -> None:
    if step.scheme.walled:
        _confine(step.scheme, step.level[1, 0], x[0], ahead[0])
    for i in range(x.shape[0]):
        for m in range(x.shape[1]):
            x[i, m] = ahead[i, m]


_integrate = inlined(euler_scheme(_drift, _shock, _add, _settle))


@inlined
def _observe(step: Step, x: Array, seen: Array, out: Array) -> None:
    """What is ``seen`` of the states x after the step, and what is kept, in the user's units."""
    (d, lanes), scheme = x.shape, step.scheme
    for i in range(d):
        mean, scale = step.level[1, i], scheme.scale[i]
        for m in range(lanes):
            seen[i, m] = x[i, m] + scheme.echo[i] * step.total[i, m]
        if scheme.walled:
            _confine(scheme, mean, x[0], seen[i])
        for m in range(lanes if scheme.noise_std[i] > 0 else 0):
            seen[i, m] += scheme.noise_std[i] * step.rng.standard_normal()
        for m in range(lanes):
            seen[i, m] = mean + scale * seen[i, m]
            out[i, m] = seen[i, m] if scheme.observed else mean + scale * x[i, m]


@helper
def _memorise(terms: Terms, seen: Array, latest: Array, memory: Array) -> None:
    """Move the memory (variable, lane, 4) and the ``latest`` observations on to those ``seen``."""
    for i in range(seen.shape[0]):
        for m in range(seen.shape[1]):
            remember(memory[i, m], (seen[i, m] - latest[i, m]) / terms.typical[i])
            latest[i, m] = seen[i, m]


@loop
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
    work: Work,
    scratch: Array,
    out: Array,
) -> None:
    """Fill in ``out`` (start, step, variable, lane), in the user's units.

    The standard ``inputs`` (start, step, input) are those of the clocks and drivers, which advance
    at a ``pace`` within a step. ``levels`` (start, step + 1, variable) is the moving mean. The
    ``states`` (start, variable, lane) are moved on in place. Only with memory, so are the
    ``latest`` observations and the ``memories`` (start, variable, lane, 4). `room_for` makes the
    ``scratch``.
    """
    total, seen, shocks = scratch[SCRATCH], scratch[SCRATCH + 1], scratch[SCRATCH + 2 :]
    for start in range(out.shape[0]):
        x = states[start]
        for n in range(out.shape[1]):
            clocks, level = inputs[start, n], levels[start, n : n + 2]
            step = Step(curves, terms, scheme, work, rng, clocks, pace, level, shocks, total)
            _draw(scheme, rng, shocks, work.values)
            if terms is not None:  # noqa: SIM102
                if terms.memory >= 0:
                    recall(terms, memories[start], work)
            _integrate(step, x, scheme.substep, len(shocks), scheme.trapezoidal, scratch)
            _observe(step, x, seen, out[start, n])
            if terms is not None:  # noqa: SIM102
                if terms.memory >= 0:
                    _memorise(terms, seen, latest[start], memories[start])


def room_for(terms: Terms | None, scheme: Scheme, lanes: int) -> tuple[Work, Array]:
    """The arrays that `walk` works in."""
    d, substeps = scheme.weights.shape
    work = Work(
        functions=np.ones((1 if terms is None else len(terms.table), lanes)),
        left=np.empty(lanes, np.uint64),
        along=np.empty(lanes),
        values=np.empty(lanes),
        eta=np.empty((max(d, MEMORY_SIZE), lanes)),
        root=np.empty((d, d, lanes)),
        gain=np.ones((d, lanes)),
    )
    return work, np.empty((SCRATCH + 2 + substeps, d, lanes))
