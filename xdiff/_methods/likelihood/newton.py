"""The Gauss-Newton loop: linearise, average over the priors, step."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from xdiff._arrays import map_arrays, take
from xdiff._methods.likelihood.averaging import Posterior, System, Terms, average
from xdiff._threads import checkpoint
from xdiff._types import Array

#: A fit has converged when its step, in standard errors, has a squared length below this for each
#: curve, or below 1. Terms that compete can trade places without end, to no effect, so from
#: _PATIENCE steps on the tolerance grows.
_TOLERANCE = 0.3
_PATIENCE, _MOST_STEPS = 8, 30
#: A fit that is still moving by more than so many tolerances, and this per increment, has failed.
_RESTLESS, _HOPELESS = 20, 2e-3
#: Steps halve when they overshoot, and otherwise grow back by this factor.
_RECOVERY = 1.3


class Problem(Protocol):
    """A batch of fits, as a dataclass. Its coefficients fall in blocks, each (fit, curve, size)."""

    @property
    def terms(self) -> list[list[Terms]]:
        """The terms of each block."""

    @property
    def nobs(self) -> Array: ...

    def linearise(self, theta: list[Array]) -> list[System]:
        """The quadratic approximation of each block's log likelihood at θ."""

    def excess(self, steps: list[Array]) -> list[Array]:
        """Each step (fit, curve) as a multiple of the longest that the approximation can bear."""


def maximise(problem: Problem, start: list[Posterior]) -> tuple[list[Posterior], Array]:
    """The posteriors at the fixed point, and whether each fit found one.

    Fits stop one by one, so none depends on the others in its batch.
    """
    count = len(start[0].mean)
    result, converged = map_arrays(np.copy, start), np.zeros(count, bool)
    active, current = np.arange(count), start
    rate, previous = np.ones(count), [0 * block.mean for block in start]
    tolerance = max(_TOLERANCE * sum(block.mean.shape[1] for block in start), 1)
    for done in range(_MOST_STEPS):
        checkpoint()
        systems, sound = finite(problem.linearise([block.mean for block in current]))
        targets = [average(*each) for each in zip(systems, problem.terms, current, strict=True)]
        steps = [new.mean - old.mean for new, old in zip(targets, current, strict=True)]
        length, turn = _product(steps, systems, steps), _product(steps, systems, previous)
        # A step that undoes much of the last has overshot.
        rate = np.where(turn < -0.5 * length, rate / 2, np.minimum(_RECOVERY * rate, 1))
        previous = [
            step * (rate[:, None] / np.maximum(excess, 1))[..., None]
            for step, excess in zip(steps, problem.excess(steps), strict=True)
        ]
        # Terms that explain the same thing take turns at it, unless their priors are damped too.
        kept = 1 - rate[:, None, None, None]
        current = [
            replace(new, mean=old.mean + step, sites=new.sites + kept * (old.sites - new.sites))
            for new, old, step in zip(targets, current, previous, strict=True)
        ]
        map_arrays(lambda whole, part, at=active: whole.__setitem__(at, part), result, current)
        converged[active] = sound & (length < _RESTLESS * tolerance + _HOPELESS * problem.nobs)
        going = sound & (length > tolerance * max(done / _PATIENCE, 1) ** 2)
        if not going.any():
            break
        if not going.all():
            active, problem, current, rate, previous = take(
                (active, problem, current, rate, previous), going
            )
    return result, converged


def finite(systems: list[System]) -> tuple[list[System], Array]:
    """The systems with those of overflowed fits emptied, and which fits are sound."""
    sound = np.all(
        [np.abs(s.H).sum((1, 2, 3)) + np.abs(s.h).sum((1, 2)) < 1e30 for s in systems], 0
    )
    if not sound.all():
        systems = map_arrays(lambda array: np.where(sound, array.T, 0).T, systems)
    return systems, sound


def _product(left: list[Array], systems: list[System], right: list[Array]) -> Array:
    blocks = zip(left, systems, right, strict=True)
    return np.sum([np.einsum("fci,fcij,fcj->f", a, s.H, b) for a, s, b in blocks], 0)
