"""The fit of one variable without covariates, from a batch to its records."""

from dataclasses import replace
from functools import partial

import numpy as np

from xdiff._arrays import choose, interpolate, put, ramp, ratio, take
from xdiff._errors import Status
from xdiff._methods.base import Request
from xdiff._methods.design import design
from xdiff._methods.diagnose import is_short
from xdiff._methods.likelihood.averaging import Posterior
from xdiff._methods.likelihood.axes import Axis, axis_of
from xdiff._methods.likelihood.balance import Balance, balance_weight
from xdiff._methods.likelihood.batch import Batch, describe_states
from xdiff._methods.likelihood.checks import describe_checks
from xdiff._methods.likelihood.curves import Curves, NodePosterior, average_links
from xdiff._methods.likelihood.express import express
from xdiff._methods.likelihood.hidden import left_over
from xdiff._methods.likelihood.hypotheses import tests_of
from xdiff._methods.likelihood.newton import maximise
from xdiff._methods.likelihood.plain import Layout, PlainProblem
from xdiff._methods.likelihood.responses import describe_responses
from xdiff._methods.likelihood.working import Working
from xdiff._methods.residual_moments import weakest_memory
from xdiff._types import Array

#: A decay in a step beyond which the moments are far from linear in the curves.
_COARSE = 0.15
#: A lag-one autocorrelation that stands for none, and for any below it.
_FORGOTTEN = 1e-3
#: Between these probabilities, a drift goes from possibly to clearly bent.
_BENT = (0.9, 0.999)
#: The misfit that stands for a fit that found no diffusion to match the increments.
NO_MATCH = 10.0
#: Between these numbers of standard errors, a loss of variance goes from chance to a fault.
_BEYOND_CHANCE = (1.5, 3.5)
#: Any loss is one where clusters inflate the variance of z² by this much.
_SPELLS = (2.0, 6.0)


def is_memoryless(batch: Batch) -> Array:
    """Whether a step forgets so much that the data cannot say how much."""
    return 1 + batch.pilot.slope[:, 0] < weakest_memory(batch.observed.nobs)


def is_linearised(batch: Batch) -> Array:
    """Whether the chain is of no use, so that the step is corrected as in a linear model."""
    return is_memoryless(batch) | batch.no_diffusion


def state_axis(batch: Batch, x: Array, ends: Array, knots: int) -> Axis:
    """An axis as rich as a cubic spline of so many intervals."""
    return axis_of(x, batch.rows.time, ends, 2 * knots + 1, knots + 3, degree=4)


def problem_of(
    batch: Batch, knots: int, exact: bool, finite_step: bool
) -> tuple[PlainProblem, Posterior]:
    """The problem of free curves, and a start from the pilot."""
    observed, pilot = batch.observed, batch.pilot
    axis = state_axis(batch, batch.rows.inputs[..., 0], batch.extents[:, 0], knots)
    rate = batch.distortion.decay[:, 0]
    rate = np.minimum(rate, -np.log(weakest_memory(observed.nobs))) * finite_step
    level, unit = batch.natural_units()
    equation = Curves.on(axis, level[:, 0], unit[:, 0])

    mean, variance = pilot.rates(axis.nodes[..., None])
    usual = pilot.by_class[:, None, min(pilot.by_class.shape[1] - 1, 4)]
    decay = batch.distortion.decay
    b = (mean * usual[..., 0])[..., 0] * decay / -np.expm1(-decay * batch.distortion.lag)
    theta = equation.coefficients(batch.process_variance(variance * usual[..., 1])[..., 0], b)
    layout = Layout.of(axis.nodes, observed)
    # The rate is only a lower bound where nothing is remembered. σ² / b must still be the data's.
    shown = -np.log(np.maximum(1 + pilot.slope[:, 0], _FORGOTTEN))
    haste = np.where(is_memoryless(batch), ratio(shown, rate, 1.0).clip(1), 1.0)
    balance = _balance(batch, axis, rate)
    problem = PlainProblem(observed, layout, equation, rate, exact, balance, haste)
    return problem, Posterior.vague(theta[:, None])


def _balance(batch: Batch, axis: Axis, rate: Array) -> Balance:
    """It holds for the states themselves, and without jumps. Uneven steps do without it."""
    n, rows = batch.observed.nobs, batch.rows
    weight = balance_weight(np.maximum(rate, 1e-9), n, batch.runs)
    weight *= (1 - batch.excess.noisy - batch.excess.means)[:, 0].clip(0) * (
        1 - batch.jumps.weights.max(1)
    )
    weight *= np.ptp(np.where(rows.count > 0, rows.step_class, rows.step_class[:, :1]), axis=1) == 0
    return Balance.on(axis, axis.mass * (weight * n)[:, None])


def fit_plain(
    records: Array,
    batch: Batch,
    request: Request,
    knots: int,
    sizes: dict[str, list[int]],
    finite_step: bool,
) -> Array:
    """Fill in the records. Returns the misfit of the moments and its p-value, (2, fit)."""
    memoryless = is_memoryless(batch)
    exact = finite_step and not is_linearised(batch).any()
    problem, start = problem_of(batch, knots, exact, finite_step)
    if exact and (coarse := np.maximum(problem.rate, batch.pilot.pull[:, 0]) > _COARSE).any():
        # A straight drift needs no balance, which would only bend σ² to fit shocks of other shapes.
        start = _by_polynomials(_balanced(problem, np.zeros(len(coarse))), start, coarse)
        bent = coarse * ramp(start.probability[:, 0, -1], *_BENT)
        problem = _balanced(problem, bent)
        if (again := problem.balance.count.sum(1) > 0).any():
            start = _by_polynomials(problem, start, again)
    posterior, tests, misfit = _solve(batch, problem, start)
    # Where no diffusion matches the increments, the step is corrected as in a linear model.
    linear = np.full(len(records), finite_step and not exact)
    if exact and (lost := ~(misfit[:, 0] < np.inf) | is_short(misfit[:, 0], problem.nobs)).any():
        plainer = _solve(*take((batch, _as_linear(problem), start), lost))
        second = put(lost, plainer, (posterior, tests, misfit))
        linear = lost & (second[2][:, 0] < misfit[:, 0] / 2)
        posterior, tests = choose(linear, second[:2], (posterior, tests))
        misfit[:, 0] = np.where(linear, np.minimum(misfit[:, 0], NO_MATCH), misfit[:, 0])
    records["status"][~(misfit[:, 0] < np.inf)] = Status.NO_CONVERGENCE
    records["hypothesis_statistic"], records["hypothesis_pvalue"] = np.moveaxis(tests, 1, 0)

    # How fast the process is, which both curves share, is in doubt beyond what the rows say.
    speed = np.where(memoryless, 2, linear * (1.3 - np.exp(-problem.rate)))[:, None]
    s = np.split(posterior.mean, 2, 1)[0]
    # Next to a state where it vanishes, σ² changes faster than the nodes can follow.
    of_nodes = np.nan_to_num(np.gradient(np.log(s), axis=1) ** 2 / 25).clip(0, 0.5)
    doubts = [speed * posterior.mean, np.c_[of_nodes * s, 0 * s]]
    for doubt in (*doubts, *_observation_doubts(batch, problem, posterior)):
        posterior.covariance[:] += doubt[..., None] * doubt[:, None]

    assert isinstance(problem.equation, Curves)
    x = batch.rows.inputs[..., 0]
    size = describe_states(records, batch, request, problem.equation.axis, x)
    s, b = finish_curves(records, batch, request, problem.layout.nodes, posterior, sizes)
    working = problem.working(s, b)
    if linear.any() and exact:
        working = choose(linear, _as_linear(problem).working(s, b), working)
    describe_checks(records, batch, working)
    records["llf"] = working.log_likelihood(batch.rows, batch.distortion, batch.jumps, size)
    curves = partial(interpolate, nodes=problem.layout.nodes, values=np.array([s, b]))
    describe_responses(records, batch, working, batch.observed.rows.inputs[..., 0], curves)
    return misfit.T


def _observation_doubts(batch: Batch, problem: PlainProblem, fitted: NodePosterior) -> list[Array]:
    """Standard errors (fit, 2 × node) from the size of the excess, and from how means are read."""
    assert isinstance(problem.equation, Curves)
    (s, b), excess, layout = np.split(fitted.mean, 2, 1), batch.excess, problem.layout
    # Smoothing takes the same share of σ² at every state, but noise takes the same amount.
    level = (problem.equation.axis.mass * s).sum(1, keepdims=True)
    of_s, of_b = s + excess.noisy * (level - s), b * (1 - batch.observed.instrument[:, None])
    doubts = [np.sqrt(excess.variance) * np.c_[of_s, of_b]]
    if (layout.doubt < 0).any():
        doubts.append(left_over(layout.nodes, layout.doubt, s, b, layout.fastest(b)))
    return doubts


def _as_linear(problem: PlainProblem) -> PlainProblem:
    """The problem with the step, noise and averaging all corrected as in a linear model."""
    layout = replace(problem.layout, doubt=0 * problem.layout.doubt)
    return replace(problem, exact=False, layout=layout)


def _balanced(problem: PlainProblem, weight: Array) -> PlainProblem:
    balance = replace(problem.balance, count=problem.balance.count * weight[:, None])
    return replace(problem, balance=balance)


def _by_polynomials(problem: PlainProblem, start: Posterior, coarse: Array) -> Posterior:
    """A start for the fits at coarse steps.

    Many curves then match the rows about equally, and the evidence of a prior is right only near
    the curve at which the likelihood is linearised. So the simple ones get their chance first.
    """
    some = take(problem, coarse)
    assert isinstance(some.equation, Curves)
    simple = replace(some, equation=replace(some.equation, stacks=1))
    (found,), converged = maximise(simple, [take(start, coarse)])
    return put(coarse, choose(converged, found, take(start, coarse)), start)


def _solve(
    batch: Batch, problem: PlainProblem, start: Posterior
) -> tuple[NodePosterior, Array, Array]:
    """The posterior, the tests, and the misfit with its p-value, which is ∞ if there is no fit."""
    (fitted,), converged = maximise(problem, [start])
    fitted = choose(converged, fitted, start)
    posterior, system = average_links(problem, fitted)
    split = problem.layout.nodes.shape[1] // 2 + 3
    order = np.r_[np.arange(split), np.arange(system.h.shape[-1] - split)][:, None]
    of_drift = (np.arange(len(order)) >= split)[:, None]
    orders = [np.where(of_drift, order, -1), np.where(of_drift, -1, order)]
    tests = tests_of(batch, [system] * 2, [fitted.sites] * 2, orders, caution=1.0)
    working = problem.working(*np.split(posterior.mean, 2, 1))
    _conserve_variance(posterior, problem, working)
    misfit = np.transpose(working.misfit(batch.rows, posterior.edf.sum(1)))
    converged &= np.isfinite(posterior.covariance).all((1, 2))
    misfit[~converged] = np.inf, 0
    return posterior, np.stack(tests, 1), misfit


def _conserve_variance(posterior: NodePosterior, problem: PlainProblem, working: Working) -> None:
    """Move σ², along its own uncertainty, until the increments have the variance that they show.

    The likelihood weighs errors by 1 / σ⁴. Where volatility comes in spells, the prior flattens the
    curve at the states that only a spell reaches, and their variance would be lost.
    """
    assert isinstance(problem.equation, Curves)
    count, mass = problem.observed.variance_count[..., 0], problem.equation.axis.mass
    inflation = ratio(problem.nobs, count.sum(1))
    count = count * inflation[:, None]
    variance, nodes, spells = (
        working.covariance[..., 0, 0],
        mass.shape[1],
        ramp(inflation, *_SPELLS),
    )
    if spells.any():  # Those do not diffuse from state to state as the chain would have them.
        linear = replace(problem, exact=False).working(*np.split(posterior.mean, 2, 1))
        variance = variance + spells[:, None] * (linear.covariance[..., 0, 0] - variance)
    lost = (count * (working.square[..., 0, 0] - variance)).sum(1)
    surprise = ramp(np.abs(lost) / np.sqrt(2 * (count * variance**2).sum(1)), *_BEYOND_CHANCE)
    lost *= np.maximum(surprise, spells)
    s = posterior.mean[:, :nodes]
    along = (posterior.covariance[:, :nodes, :nodes] @ mass[..., None])[..., 0]
    wanted = (mass * s).sum(1) * (1 + lost / (count * variance).sum(1))
    s += np.maximum(
        ratio(wanted - (mass * s).sum(1), (mass * along).sum(1))[:, None] * along, -s / 2
    )
    s *= (wanted / (mass * s).sum(1))[:, None]


def finish_curves(
    records: Array,
    batch: Batch,
    request: Request,
    nodes: Array,
    posterior: NodePosterior,
    sizes: dict[str, list[int]],
) -> tuple[Array, Array]:
    """Express a posterior at standard nodes in the user's units and basis.

    Returns σ² and b as they are reported, at the nodes and in standard coordinates.
    """
    frame, count = batch.pilot.frame, nodes.shape[1]
    scale, x = frame.scale[:, :1], frame.centre[:, :1] + frame.scale[:, :1] * nodes
    units = np.repeat(np.c_[scale**2, scale] / batch.dt, count, 1)
    mean, covariance = np.nan_to_num(posterior.mean), np.nan_to_num(posterior.covariance)
    # Whether heavy tails are jumps is in doubt too.
    doubt = np.c_[interpolate(x, records["bin_edges"], records["jump_variance"]), 0 * x]
    doubt *= batch.jumps.doubt[:, None]
    covariance = covariance * units[..., None] * units[:, None] + doubt[..., None] * doubt[:, None]
    express(
        records,
        x,
        replace(posterior, mean=mean * units, covariance=covariance),
        request.basis,
        sizes,
    )

    curves = np.split(mean * units, 2, 1)
    inside = (x >= records["support"][:, :1]) & (x <= records["support"][:, 1:])
    for name, curve in zip(("sigma2", "drift"), curves, strict=True):
        for K in np.unique(records[f"{name}_K_hat"]):
            at = records[f"{name}_K_hat"] == K
            own = records[at]
            functions = design(
                request.basis, K, x[at], own["origin"], own["scale"], own["bin_edges"]
            )
            found = (functions @ own[f"{name}_params"][:, : functions.shape[-1], None])[..., 0]
            curve[at] = np.where(inside[at], found, curve[at])
    return curves[0] / units[:, :count], curves[1] / units[:, count:]
