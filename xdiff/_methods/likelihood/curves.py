"""Free curves of one variable: their equation, and the average over the links of σ²."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import special

from xdiff._arrays import choose, in_parts, map_arrays, put, ramp, take
from xdiff._methods.likelihood.averaging import (
    Posterior,
    Priors,
    System,
    Terms,
    average,
    free_terms,
)
from xdiff._methods.likelihood.axes import Axis
from xdiff._methods.likelihood.newton import finite
from xdiff._methods.likelihood.plain import PlainProblem
from xdiff._methods.likelihood.priors import curve_terms, local_priors
from xdiff._methods.likelihood.working import Working
from xdiff._types import Array

#: The priors act on (σ²ᵏ − 1) / k for each of these powers k, of which 0 is the logarithm. A line
#: or a parabola in σ², or in σ, is then as simple as one in log σ².
LINKS = (0.0, 0.5, 1.0)
#: One step may change log σ² by this much at a node.
LONGEST_STEP = 2.0
#: log σ² stays within this of its level, far beyond any fit, so that nothing overflows.
WIDEST = 60.0
#: The weight that a start spreads over all nodes, beside that of the data.
_EVERYWHERE = 0.01
#: How often the average over the links may be linearised anew. Only a σ² that vanishes needs it.
_MOST_ROUNDS = 4
#: A smoother curve may lose this much deviance for each function of the axis, as in Akaike's rule.
_SMOOTHER = 2.0
#: Links that differ by less than this χ² are not told apart.
_ALIKE = 0.005
#: Where a link runs out, σ² falls to this share of the last curve, and twice at most.
_LOWEST = 0.01
#: Between these decays in a step, an increment goes from seeing σ² at its start to seeing it far
#: from there.
_LOCAL = (0.05, 0.2)
#: A kernel of a higher rank than this is as rough under any link, so the logarithm takes all of
#: its chance. So it does of the local priors, on an axis of no more functions than the second.
_GENTLE, _BLURRED = 4, 25


@dataclass(frozen=True)
class Curves:
    """σ² = level × exp(η) and b = unit × β, with η and β sums of the axis' functions.

    η has all of them, and comes first in θ. β has the first half.
    """

    axis: Axis
    level: Array
    unit: Array
    #: The terms of σ² and of b with all their priors, and the free coefficients.
    catalogue: list[Terms]
    #: How many stacks of priors serve to find the curve at which the likelihood is linearised.
    stacks: int | None = None

    @classmethod
    def on(cls, axis: Axis, level: Array, unit: Array) -> "Curves":
        size = axis.table.shape[-1]
        # The level of σ², and a straight line in b, are free.
        terms = [curve_terms(axis, 1, size, 0), curve_terms(axis, 2, (size + 3) // 2, size)]
        return cls(
            axis, level, unit, [*terms, free_terms(np.array([0, size, size + 1]), len(level))]
        )

    @cached_property
    def terms(self) -> list[Terms]:
        """The polynomials and a few smooth priors: enough to come near the posterior."""
        found = []
        for terms in self.catalogue:
            polynomials, *smooth = terms.catalogue[: self.stacks]
            # The roughest prior of two stacks stands for both.
            roughest = [
                Priors(
                    pair[-1].features[:, -1:], np.hstack([p.chance for p in pair]).sum(1)[:, None]
                )
                for pair in (smooth[k : k + 2] for k in range(0, len(smooth), 2))
            ]
            found.append(replace(terms, catalogue=[polynomials, *roughest]))
        return found

    @property
    def split(self) -> int:
        return self.axis.table.shape[-1]

    @property
    def drift_table(self) -> Array:
        return self.axis.table[..., : (self.split + 3) // 2] * self.unit[:, None, None]

    def coefficients(self, s: Array, b: Array) -> Array:
        """Those nearest to curves at the nodes. Nodes without data count too, or a projection
        could miss them by any amount."""
        eta, beta = np.log(s / self.level[:, None]), b / self.unit[:, None]
        table, found = self.axis.table, []
        weighted = (table * (self.axis.mass + _EVERYWHERE / s.shape[1])[..., None]).mT
        gram = weighted @ table
        for curve, size in ((eta, self.split), (beta, (self.split + 3) // 2)):
            right = weighted[:, :size] @ curve[..., None]
            found.append(np.linalg.solve(gram[:, :size, :size], right)[..., 0])
        return np.hstack(found)

    def curves(self, theta: Array) -> tuple[Array, Array]:
        eta = (self.axis.table @ theta[:, : self.split, None])[..., 0]
        b = (self.drift_table @ theta[:, self.split :, None])[..., 0]
        return self.level[:, None] * np.exp(eta.clip(-WIDEST, WIDEST)), b

    def derivatives(self, theta: Array) -> tuple[Array, Array]:
        return _side_by_side(self.curves(theta)[0][..., None] * self.axis.table, self.drift_table)

    def excess(self, step: Array) -> Array:
        change = self.axis.table @ step[:, : self.split, None]
        return np.abs(change).max((1, 2)) / LONGEST_STEP


def _side_by_side(of_s: Array, of_b: Array) -> tuple[Array, Array]:
    """The derivatives of s and b by all coefficients, when each has its own."""
    return np.concatenate([of_s, 0 * of_b], -1), np.concatenate([0 * of_s, of_b], -1)


@dataclass(frozen=True)
class NodePosterior:
    """The posterior of σ² and then b at the nodes."""

    #: (fit, 2 × node), and their covariance.
    mean: Array
    covariance: Array
    #: (fit, 2): the effective degrees of freedom of each, and the chance that it is more than a
    #: constant, or a straight line.
    edf: Array
    probability: Array


def average_links(problem: PlainProblem, fitted: Posterior) -> tuple[NodePosterior, System]:
    """The posterior over all links and priors, and the system of the logarithm.

    The likelihood is linearised in σ² at one curve for every link, so that their evidences compare.
    That curve is the fit of the logarithm, and then the average itself if it lies far from there.
    """
    assert isinstance(problem.equation, Curves)
    first = s, b = problem.equation.curves(fitted.mean[:, 0])
    weight = problem.equation.axis.mass * problem.nobs[:, None]

    def bend(ratio: Array) -> Array:
        """The χ² of what a linearisation leaves out of this change in σ²: half its log squared."""
        return (weight * np.log(ratio) ** 4).sum(1) / 8

    # Where σ² is all but constant the links agree, and one will do.
    varies = (
        bend(s / np.exp((problem.equation.axis.mass * np.log(s)).sum(1, keepdims=True))) > _ALIKE
    )
    posterior, system = in_parts(
        varies, (problem, fitted, s, b), _average_at, partial(_average_at, links=LINKS[:1])
    )
    for done in range(_MOST_ROUNDS):
        before, (s, b) = s, np.split(posterior.mean, 2, 1)
        far = varies & (bend(s / before) > 1)
        if not far.any():
            break
        if done:  # A curve that moves far again may swing to and fro, so go halfway.
            s = np.sqrt(s * before)
        again = _average_at(*take((problem, fitted, s, b), far))[0]
        posterior = put(far, again, posterior)
    if (moved := bend(np.split(posterior.mean, 2, 1)[0] / first[0]) > 1).any():
        checked = _unless_worse(*take((problem, fitted, system, posterior), moved))
        posterior = put(moved, checked, posterior)
    return posterior, system


def _unless_worse(
    problem: PlainProblem, fitted: Posterior, system: System, averaged: NodePosterior
) -> NodePosterior:
    """The average, or else the fit of the logarithm if that is far nearer to the data.

    Each round of the average is a full step with no safeguard, and a few wild rows at rare states
    can lead it astray. The fit of the logarithm has converged.
    """
    equation = problem.equation
    assert isinstance(equation, Curves)
    own = average(system, equation.terms, fitted, final=True)
    first = equation.curves(fitted.mean[:, 0])
    loss = problem.deviance(*np.split(averaged.mean, 2, 1)) - problem.deviance(*first)
    unlimited = np.zeros(1), np.full(1, np.exp(WIDEST))
    logarithm = _at_nodes(equation, 0.0, unlimited, replace(own, mean=fitted.mean), system)
    allowed = _SMOOTHER * equation.split * problem.observed.dispersion[:, 0]
    return choose(loss < allowed, averaged, logarithm)


def _average_at(
    problem: PlainProblem, fitted: Posterior, s: Array, b: Array, links: tuple[float, ...] = LINKS
) -> tuple[NodePosterior, System]:
    """With f = (σ²ᵏ − 1) / k, a link changes σ² by σ²⁽¹⁻ᵏ⁾ (f − its value at the curve s)."""
    equation = problem.equation
    assert isinstance(equation, Curves)
    axis, split, relative = equation.axis, equation.split, s / equation.level[:, None]
    tangents = [(s * relative**-power)[..., None] * axis.table for power in links]
    # After the links' functions come log s itself, the drift's functions, and b itself.
    of_s = np.concatenate([*tangents, (s * np.log(relative))[..., None]], -1)
    of_b = np.concatenate([equation.drift_table, b[..., None]], -1)
    found = problem.compare(s, b, *_side_by_side(of_s, of_b))
    drift = np.arange(of_s.shape[-1], found.score.shape[1] - 1)

    systems, constants = [], []
    for k, power in enumerate(links):
        here = np.zeros(found.score.shape)
        here[:, -1] = 1
        if power:
            here[:, 0], here[:, k * split] = 1 / power, -1 / power
        else:
            here[:, drift[0] - 1] = 1
        whole = System.about(here, found.information, found.score)
        own = np.r_[k * split : (k + 1) * split, drift]
        systems.append(System(whole.H[:, None, own[:, None], own], whole.h[:, None, own]))
        constants.append(-((whole.h + found.score) * here).sum(1) / 2)
    systems, _ = finite(systems)

    shape = System(systems[0].H[:, 0, 1:split, 1:split], systems[0].h[:, 0, 1:split])
    variance, *others = equation.catalogue
    gentle = [p for p in variance.catalogue if p.features.shape[-1] <= _GENTLE]
    rough = variance.catalogue[len(gentle) :]
    (gentle if split > _BLURRED else rough).append(local_priors(axis, shape))
    rough = [replace(priors, chance=len(links) * priors.chance) for priors in rough]
    first = equation.curves(fitted.mean[:, 0])[0] / equation.level[:, None]
    limits = np.maximum(_LOWEST * relative, _LOWEST**2 * first), np.exp(LONGEST_STEP) * relative
    fitted = average(systems[0], others, fitted, final=True)
    parts, evidences = [], []
    for power, system, constant in zip(links, systems, constants, strict=True):
        terms = replace(variance, catalogue=gentle if power else gentle + rough)
        posterior = average(system, [terms], fitted, final=True)
        parts.append(_at_nodes(equation, power, limits, posterior, system))
        evidence = posterior.log_evidence(system)[:, 0] + constant
        eta = (axis.table @ posterior.mean[:, 0, :split, None])[..., 0]
        linear = s * (eta - special.boxcox(relative, power)) * relative**-power
        changes = (linear, parts[-1].mean[:, : s.shape[1]] - s)
        at_rows = [problem.layout.on_nodes(each) / problem.layout.on_nodes(s) for each in changes]
        exact = _exact_evidence(evidence, found.working, *at_rows)
        evidences.append(exact + ramp(problem.rate, *_LOCAL) * (evidence - exact))
    weights = special.softmax(np.nan_to_num(evidences, nan=-np.inf), axis=0)
    mean, covariance, edf, probability = vars(
        map_arrays(lambda *each: np.array(each), *parts)
    ).values()
    centre = np.einsum("kf,kfi->fi", weights, mean)
    covariance += (mean - centre)[..., None] * (mean - centre)[..., None, :]
    mixed = map_arrays(
        lambda each: np.einsum("kf,kf...->f...", weights, each), [covariance, edf, probability]
    )
    return NodePosterior(centre, *mixed), systems[0]


def _exact_evidence(evidence: Array, working: Working, linear: Array, change: Array) -> Array:
    """The log evidence, with the Gamma likelihood at its mean in place of the quadratic one.

    That has no barrier at σ² = 0, and would favour a link that runs out. ``change`` is the relative
    change of σ² in each row, and ``linear`` what the linearisation takes it to be.
    """
    residual, weight = working.variance[..., 0].clip(-1), working.variance_weight[..., 0]
    exact = (weight * ((1 + residual) * change / (1 + change) - np.log1p(change))).sum(1)
    quadratic = (weight * linear * (residual - linear / 2)).sum(1)
    # A prior can only cost. Rounding says otherwise where σ² spans too many orders for a link.
    return exact + np.minimum(evidence - quadratic, 0)


def _at_nodes(
    equation: Curves,
    power: float,
    limits: tuple[Array, Array],
    posterior: Posterior,
    system: System,
) -> NodePosterior:
    split, theta = equation.split, posterior.mean[:, 0]
    covariance, edf = (each[:, 0] for each in posterior.moments(system))
    eta = (equation.axis.table @ theta[:, :split, None])[..., 0]
    if power:
        s = np.maximum(1 + power * eta, limits[0] ** power) ** (1 / power)
    else:
        s = np.exp(eta.clip(-WIDEST, np.log(limits[1])))
    tangent = (equation.level[:, None] * s ** (1 - power))[..., None] * equation.axis.table
    jacobian = np.concatenate(_side_by_side(tangent, equation.drift_table), 1)
    return NodePosterior(
        np.c_[equation.level[:, None] * s, equation.curves(theta)[1]],
        jacobian @ covariance @ jacobian.mT,
        np.c_[edf[:, :split].sum(1), edf[:, split:].sum(1)],
        posterior.probability[:, 0, [1, -1]],
    )
