"""The variance rate of the jumps as a function of the state: a Gamma regression with a log link."""

from dataclasses import dataclass

import numpy as np

from xdiff._arrays import locate, ratio, sum_by
from xdiff._methods.likelihood.averaging import Posterior, System, Terms, free_terms
from xdiff._methods.likelihood.axes import Axis
from xdiff._methods.likelihood.curves import LONGEST_STEP
from xdiff._methods.likelihood.newton import maximise
from xdiff._methods.likelihood.priors import curve_terms
from xdiff._types import Array

#: A sum of squared jumps is like a Gamma variable whose shape is their number over this.
_JUMPS_PER_SHAPE = 3.5
_FUNCTIONS = 11


@dataclass(frozen=True)
class _Problem:
    table: Array
    #: At each node: the squared jumps over their mean rate, and the shape of that Gamma variable.
    response: Array
    shape: Array
    terms: list[list[Terms]]

    @property
    def nobs(self) -> Array:
        return self.shape.sum(1)

    def rate(self, theta: Array) -> Array:
        return np.exp((self.table @ theta.mT)[..., 0].clip(-20, 20))

    def linearise(self, theta: list[Array]) -> list[System]:
        weighted = (self.table * self.shape[..., None]).mT
        score = weighted @ (self.response / self.rate(theta[0]) - 1)[..., None]
        return [System.about(theta[0], (weighted @ self.table)[:, None], score.mT)]

    def excess(self, steps: list[Array]) -> list[Array]:
        return [np.abs(self.table @ steps[0].mT).max(1) / (LONGEST_STEP / 2)]


def jump_variance(axis: Axis, x: Array, time: Array, squares: Array, count: Array) -> Array:
    """At the nodes, from the rows' states, times and squared jumps, and the number of jumps."""
    (left, along), size = locate(axis.nodes, x), axis.nodes.shape[1]
    time, squares = (
        sum_by(left, each * (1 - along), size) + sum_by(left + 1, each * along, size)
        for each in (time, squares)
    )
    total, fits = time.sum(1, keepdims=True), len(x)
    level = squares.sum(1, keepdims=True) / total
    problem = _Problem(
        axis.table[..., :_FUNCTIONS],
        ratio(squares, level * time),
        count[:, None] * time / total / _JUMPS_PER_SHAPE,
        [[curve_terms(axis, 1, _FUNCTIONS, 0), free_terms(np.zeros(1, int), fits)]],
    )
    (posterior,), _ = maximise(problem, [Posterior.vague(np.zeros((fits, 1, _FUNCTIONS)))])
    rate = problem.rate(posterior.mean)
    # None of the jumps' variance is lost.
    return rate * squares.sum(1, keepdims=True) / (rate * time).sum(1, keepdims=True)
