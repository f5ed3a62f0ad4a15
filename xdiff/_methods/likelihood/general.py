"""The problem of several inputs: sums of terms, and the moment equations.

The errors of a row's mean and covariance are carried back through the step's gain G, which makes
them errors of b and of σσᵀ. Each curve is then a weighted regression of its own. The residuals use
the full moments, so the rough Jacobian costs iterations but no bias.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from xdiff._arrays import SHARED, diagonal, ratio
from xdiff._methods.likelihood.averaging import Posterior, System, Terms, average
from xdiff._methods.likelihood.curves import LINKS, LONGEST_STEP
from xdiff._methods.likelihood.equation import Equation, correlation, log_variance, predictor
from xdiff._methods.likelihood.moment_equations import Step, advance, apply, euler, sandwich
from xdiff._methods.likelihood.newton import finite
from xdiff._methods.likelihood.observation import Observed
from xdiff._methods.likelihood.working import Working
from xdiff._types import Array

#: One step may change the drift by this many standard deviations of the state in a usual step.
_LONGEST_DRIFT = 1.5
#: Steps whose lengths have less variance than this differ only by rounding.
_EVEN = 1e-9
#: The variance of a correlation's residual is at least this share of (1 − ρ²)², its value in a
#: normal sample.
_LEAST_NOISE = 0.1
#: A row asks for a change of at most this in the η of a variance or a correlation, and one step
#: changes that η by at most the second at any row.
_LARGEST_RESIDUAL, _LONGEST_ANYWHERE = 3.0, 3.0


@dataclass(frozen=True)
class Regression:
    """One block: its design (fit, row, column), and η, residuals and weights (fit, row, curve)."""

    design: Array
    eta: Array
    residual: Array
    weight: Array
    #: (fit, curve): by how much the weights understate what the rows know of the curve's changes.
    caution: Array | float = 1.0

    def tempered(self) -> "Regression":
        """The same score, with wild residuals cut down and their weights raised to match.

        Where a variance is far too small, the likelihood curves far more than it is expected to.
        """
        stretch = np.maximum(np.abs(self.residual) / _LARGEST_RESIDUAL, 1)
        return replace(self, residual=self.residual / stretch, weight=self.weight * stretch)

    def system(self) -> System:
        design, weight = self.design, self.weight
        H = np.stack([(design * weight[..., [k]]).mT @ design for k in range(weight.shape[-1])], 1)
        return System(H, (weight * (self.eta + self.residual)).mT @ design)


@dataclass(frozen=True)
class GeneralProblem:
    observed: Observed
    equation: Equation
    terms: list[list[Terms]]
    #: As in `advance`.
    pace: Array
    substeps: int = field(metadata=SHARED)
    #: Without substeps: the matrix of the linear drift that the step is corrected for, if any.
    linear: Array | None = None

    @property
    def nobs(self) -> Array:
        return self.observed.nobs

    @cached_property
    def _functions(self) -> Array:
        return self.equation.functions(self.observed.rows.inputs)

    def excess(self, steps: list[Array]) -> list[Array]:
        # The columns are about orthonormal, so a step's length is the curve's typical change.
        drift, *others = (np.linalg.norm(step, axis=-1) for step in steps)
        found = [drift * self.equation.unit / _LONGEST_DRIFT]
        # In the tails, products of functions are many times their typical size.
        rows, blocks = self.observed.rows, self.equation.structure.blocks
        for block, step, typical in zip(blocks[1:], steps[1:], others, strict=True):
            change = np.abs(self.equation.sums(block, self._functions, step))
            largest = (change * (rows.count > 0)[..., None]).max(1)
            found.append(np.maximum(2 * typical / LONGEST_STEP, largest / _LONGEST_ANYWHERE))
        return found

    def linearise(self, theta: list[Array]) -> list[System]:
        return [regression.system() for regression in self.compare(theta)[0]]

    def _errors(self, step: Step, following: Array) -> tuple[Array, Array]:
        """As `Observed.errors`, for rows that pool steps whose lengths have the variance v.

        The mean move m gains v m″ / 2. The residuals are from a pilot with a steady rate p, so
        they gain the covariance v (m′ − p) (m′ − p)ᵀ, which is large where the state turns.
        """
        rows = self.observed.rows
        v = (rows.step * (rows.length - rows.step))[..., None]
        if v.max() < _EVEN:
            return self.observed.errors(step.mean, following)
        error, square = self.observed.errors(step.mean + v * step.bend / 2, following)
        apart = np.sqrt(v.clip(0)) * (
            step.rate - (rows.mean - rows.residual) / rows.step[..., None]
        )
        return error, square - apart[..., None] * apart[..., None, :]

    def compare(self, theta: list[Array]) -> tuple[list[Regression], Working]:
        observed, equation, rows = self.observed, self.equation, self.observed.rows
        v, length, course = rows.inputs, rows.step, (self.pace, self.substeps)
        step = (
            advance(equation, theta, v, length, *course)
            if self.substeps
            else euler(equation, theta, v, length, self.linear)
        )

        def design_along(block: str, path: list[Array]) -> Array:
            first, *others = (equation.design(block, functions) for functions in path)
            return sum(others, first) / len(path)

        designs = [design_along(block, step.path) for block in equation.structure.blocks]
        following, gain = step.mean / length[..., None], step.gain
        if self.substeps and observed.instrument.any():
            weight = observed.instrument[:, None, None]
            later = v + self.pace[:, None] * length[..., None]
            pause = ratio(rows.time.sum(1), self.nobs)[:, None] + 0 * length
            second = advance(equation, theta, later, pause, *course, before=step)
            following = (second.mean - step.mean) / pause[..., None]
            designs[0] = (1 - weight) * designs[0] + weight * design_along("drift", second.path)
            gain = (1 - weight[..., None]) * gain + weight[..., None] * step.propagator @ gain
        error, square = self._errors(step, following)
        V = observed.variance(step.covariance, step.propagator)
        undo, back = _inverse(gain), _inverse(step.gain) * np.sqrt(length)[..., None, None]
        eta = [design @ own.mT for design, own in zip(designs, theta, strict=True)]
        reliability = step.reliability[..., None]

        # Correlations that do not fit together can make the first part negative.
        spread = diagonal(sandwich(undo, V)).clip(0) + apply(
            undo**2, observed.jumps + observed.floor
        )
        drift, of_drift = apply(undo, error), reliability * observed.mean_count / spread
        unit = equation.unit[:, None]
        regressions = [Regression(designs[0], eta[0], drift / unit, of_drift * unit**2)]

        # The excess of the mean square, and the covariance itself, in units of the deviations.
        logged, slope = log_variance(eta[1], equation.link[:, None])
        scale = (equation.level[:, None] * np.exp(logged) * observed.factor) ** -0.5
        back = back * scale[..., None]
        excess, whole = sandwich(back, square - V), sandwich(back, V)
        size = np.maximum(diagonal(whole), 1e-12) + observed.floor * scale**2 / length[..., None]
        # The variance is also as uncertain as the decay that hides part of it.
        forgotten = (rows.share()[..., None] * np.abs(1 - diagonal(step.propagator))).sum(1)
        hidden = 1 + forgotten.clip(0, 1)
        count = reliability * observed.variance_count / (observed.dispersion * hidden)[:, None]
        variance, of_variance = diagonal(excess), count / (2 * size**2)
        regressions.append(
            Regression(
                designs[1], eta[1], variance / slope, of_variance * slope**2, hidden
            ).tempered()
        )

        if len(theta) > 2:
            (i, j), rho = np.triu_indices(V.shape[-1], 1), correlation(eta[2])
            change = excess[..., i, j] - rho * (variance[..., i] + variance[..., j]) / 2
            a, b, c = (whole[..., i, i], whole[..., j, j], whole[..., i, j])
            # The variance of z₁z₂ − ρ (z₁² + z₂²) / 2 for normal z of that covariance.
            noise = a * b + c * c - 2 * rho * c * (a + b) + rho**2 * (a * a + b * b + 2 * c * c) / 2
            room = 1 - rho**2
            weight = (
                np.sqrt(count[..., i] * count[..., j])
                * room**2
                / np.maximum(noise, _LEAST_NOISE * room**2)
            )
            regressions.append(Regression(designs[2], eta[2], change / room, weight).tempered())
        return regressions, Working(drift, of_drift, variance, of_variance, V, square)


def _inverse(matrices: Array) -> Array:
    return (
        1 / matrices
        if matrices.shape[-1] == 1
        else np.linalg.inv(np.nan_to_num(matrices) + 1e-12 * np.eye(matrices.shape[-1]))
    )


def choose_links(
    problem: GeneralProblem, fitted: list[Posterior]
) -> tuple[GeneralProblem, list[Posterior]]:
    """Give each variance the link with the most evidence, from a fit with the logarithm.

    As in `average_links`, one linearisation in σ² serves them all.
    """
    found = problem.compare([block.mean for block in fitted])[0][1]
    design, logged, residual, weight = found.design, found.eta, found.residual, found.weight
    posteriors, evidences = [], []
    for power in LINKS:
        eta = predictor(logged, power)
        slope = log_variance(eta, np.array(power))[1]
        own = Regression(design, eta, residual / slope, weight * slope**2)
        (system,), _ = finite([own.system()])
        posterior = average(
            system, problem.terms[1], average(system, problem.terms[1], fitted[1]), final=True
        )
        posteriors.append(posterior)
        evidences.append(
            posterior.log_evidence(system) - (own.weight * (eta + own.residual) ** 2).sum(1) / 2
        )
    # The logarithm keeps a tie, as it is the safest far from the data.
    best = np.nan_to_num(np.array(evidences) - np.sign(LINKS)[:, None, None], nan=-np.inf).argmax(0)
    fits, curves = np.indices(best.shape)
    chosen = Posterior(
        *(
            np.array([getattr(p, name) for p in posteriors])[best, fits, curves]
            for name in vars(fitted[1])
        )
    )
    equation = replace(problem.equation, link=np.array(LINKS)[best])
    return replace(problem, equation=equation), [fitted[0], chosen, *fitted[2:]]
