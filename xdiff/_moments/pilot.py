"""The pilot: a rough fit of the mean and the variance of an increment.

The pass sums residuals from it, so that a bin's width adds nothing to the variance, and judges
increments by their size under it. It is fitted to rows, those of a sample or of a whole pass.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from xdiff._arrays import diagonal, ratio, sum_by
from xdiff._moments import layout as L
from xdiff._moments.cells import Cells, step_class
from xdiff._moments.frame import Frame
from xdiff._moments.increments import Increments
from xdiff._moments.rows import Rows
from xdiff._types import Array

#: Shorter steps count as this long in z, so that a tick of no duration is not wild for that.
SHORTEST = 2.0**-L.USUAL_CLASS
#: The weight, in increments, of the belief that a class of steps is like the others.
_CLASS_PRIOR = 5.0
#: One refit scales the mean of a class by a factor within these.
_MEAN_FACTORS = (0.05, 10.0)
#: The decay in a usual step is found in so many iterations from zero, and is at most the second.
_ITERATIONS, _FASTEST = 8, 5.0


class Residuals(NamedTuple):
    """Increments under a pilot, as (input, increment) or (variable, increment)."""

    v: Array
    moves: Array
    r: Array
    #: 1 / (the pilot's standard deviation), so that z = r × precision.
    precision: Array
    bins: Array


@dataclass(frozen=True)
class Pilot(ABC):
    """All arrays run over fits first."""

    frame: Frame
    cells: Cells
    #: (fit, class, variable, 2): factors of the mean and of the variance, for each class of step.
    by_class: Array
    #: (fit, variable): the mean derivative of the mean move by its own variable (with those that
    #: are `tied` to it), the variance of that mean over that of the residuals, and the degrees of
    #: freedom that it spent.
    slope: Array
    pull: Array
    spent: Array

    @property
    def uneven(self) -> bool:
        return self.by_class.shape[1] > 1

    @abstractmethod
    def rates(self, v: Array) -> tuple[Array, Array]:
        """The mean and the variance per usual step (fit, point, variable) at standard inputs."""

    @abstractmethod
    def _residuals(self, increments: Increments, exposure: Array) -> Residuals:
        """Residuals from ``exposure × rate``, with the precision of a usual step."""

    @abstractmethod
    def _fitted(self, rows: Rows, exposure: Array, weight: Array, squares: Array) -> Self:
        """Fit ``exposure × rate`` to the rows' means, and then a variance by `_squares`."""

    def zones(self, fit: Array, v: Array) -> Array:
        """The part of the state axis in which each state lies, for counting large increments."""
        return np.zeros(len(fit), int)

    def moments(self, rows: Rows) -> tuple[Array, Array]:
        """The mean and the variance of each row's increments."""
        mean, variance = self.rates(rows.inputs)
        exposure, spread = self._exposures(rows)
        return mean * exposure, variance * spread

    def _exposures(self, rows: Rows) -> tuple[Array, Array]:
        factors = self.by_class
        if self.uneven:
            factors = factors[np.arange(len(rows.count))[:, None], rows.step_class]
        step = rows.step[..., None]
        return step * factors[..., 0], np.maximum(step, SHORTEST) * factors[..., 1]

    def residuals(self, increments: Increments) -> Residuals:
        step = increments.step
        if not self.uneven:
            return self._residuals(increments, step[None])
        own = increments.fit * L.CLASSES + step_class(step)
        of_mean, of_variance = self.by_class.reshape(-1, *self.by_class.shape[2:]).T
        found = self._residuals(increments, step * of_mean.take(own, 1))
        found.precision[:] /= np.sqrt(np.maximum(step, SHORTEST) * of_variance.take(own, 1))
        return found

    def refitted(self, rows: Rows, under: "Pilot", cap: float = 1.0) -> Self:
        """A better pilot on these cells, from rows that were summed ``under`` a pilot."""
        exposure, variance = self._exposures(rows)[0], under.moments(rows)[1]
        core = (rows.tier == L.CORE)[..., None]
        # A large increment counts as ``cap`` deviations. At 1, jumps do not move the pilot.
        size = np.sqrt(np.abs(diagonal(rows.scatter) + rows.residual**2) / variance)
        kept = np.where(core, 1.0, cap / np.maximum(size, cap))
        tamed = replace(rows, mean=rows.mean - (1 - kept) * rows.residual)
        squares = diagonal(rows.scatter) * kept**2
        pilot = self._fitted(tamed, exposure, rows.count[..., None] / variance, squares)
        return pilot._with_classes(tamed, squares) if self.uneven else pilot

    def _squares(self, rows: Rows, squares: Array, mean: Array) -> Array:
        """The rows' mean squares about mean rates, per usual step."""
        exposure, spread = self._exposures(rows)
        return (squares + (rows.mean - mean * exposure) ** 2) / spread

    def _with_classes(self, rows: Rows, squares: Array) -> Self:
        """Let each class of step scale the mean and the variance as its rows ask."""
        mean, variance = self.moments(rows)
        weight = rows.count[..., None] / variance
        fits = np.arange(len(mean))[:, None]

        def by_class(values: Array) -> Array:
            sums = [sum_by(rows.step_class, each, L.CLASSES) for each in np.moveaxis(values, -1, 0)]
            return np.stack(sums, -1)

        def factor(above: Array, below: Array) -> Array:
            return ratio(by_class(above) + _CLASS_PRIOR, by_class(below) + _CLASS_PRIOR)

        of_mean = factor(weight * mean * rows.mean, weight * mean**2).clip(*_MEAN_FACTORS)
        square = squares + (rows.mean - mean * of_mean[fits, rows.step_class]) ** 2
        of_variance = factor(weight * square, weight * variance)
        factors = self.by_class * np.stack([of_mean, of_variance], -1)

        count = rows.count[..., None]
        step = ratio(by_class(rows.time[..., None]), by_class(count))
        slopes = self.slope[:, None] * factors[..., 0] * step
        usual = _slope_of_usual_step(slopes, step, by_class(weight) / of_variance)
        usual = np.where(self.slope < 0, usual, self.slope)
        pull = self.pull * ratio(usual, self.slope, 1.0)
        return replace(self, by_class=factors, slope=usual, pull=pull)


def _slope_of_usual_step(slopes: Array, step: Array, weight: Array) -> Array:
    """exp(−κ) − 1, from Gauss-Newton's fit of exp(−κΔ) − 1 to slopes (fit, class, variable).

    A long step goes no further than back to the mean, so a slope ∝ Δ would understate κ.
    """
    decay = np.zeros((len(slopes), 1, slopes.shape[-1]))
    for _ in range(_ITERATIONS):
        left = np.exp(-decay * step)
        score, information = (
            (weight * step * left * each).sum(1, keepdims=True)
            for each in (left - 1 - slopes, step * left)
        )
        decay = (decay + ratio(score, information)).clip(0, _FASTEST)
    return np.expm1(-decay[:, 0])
