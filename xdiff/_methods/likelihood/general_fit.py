"""The fit of several inputs, from a batch to its records."""

from dataclasses import replace

import numpy as np

from xdiff._arrays import GOLDEN, choose, diagonal, put, ratio, take
from xdiff._errors import Status
from xdiff._methods.base import Request
from xdiff._methods.likelihood.averaging import Posterior, System, average
from xdiff._methods.likelihood.batch import Batch, describe_states
from xdiff._methods.likelihood.checks import describe_checks
from xdiff._methods.likelihood.curves import NodePosterior
from xdiff._methods.likelihood.equation import Equation
from xdiff._methods.likelihood.general import GeneralProblem, Regression, choose_links
from xdiff._methods.likelihood.general_start import correlations_of, problem_of
from xdiff._methods.likelihood.hypotheses import tests_of
from xdiff._methods.likelihood.linear import with_memory
from xdiff._methods.likelihood.mixture import Mixture, left_out_moves_mean
from xdiff._methods.likelihood.newton import finite, maximise
from xdiff._methods.likelihood.plain_fit import NO_MATCH, finish_curves, state_axis
from xdiff._methods.likelihood.responses import describe_own_responses
from xdiff._methods.likelihood.terms import Catalogue
from xdiff._methods.likelihood.working import Working
from xdiff._methods.structure import Structure
from xdiff._moments.frame import Frame, mean_owners
from xdiff._types import Array

#: The curves of one variable with covariates are like splines of so many intervals. Those of an
#: angle go all the way round.
_KNOTS, _KNOTS_OF_ANGLE = 12, 24
#: The work space of so many nodes is about that of the solve.
_NODES_AT_ONCE = 5
#: The share of the identity in the stored root of the increments' correlation.
_WIDENED = 0.02


def curve_knots(period: float | None) -> int:
    """How rich the curves over one variable are, once the covariates are averaged out."""
    return _KNOTS if period is None else _KNOTS_OF_ANGLE


def fit_general(
    records: Array,
    batch: Batch,
    request: Request,
    catalogue: Catalogue,
    substeps: int,
    sizes: dict[str, list[int]],
) -> Array:
    """Fill in the records. Returns the misfit of the moments and its p-value, (2, fit)."""
    problem, start = problem_of(batch, catalogue, substeps)
    try:
        equation, fitted, converged = _solve(problem, start)
    except np.linalg.LinAlgError:
        if len(records) > 1 or not substeps:  # The solver splits the batch, to find the one.
            raise
        equation, fitted, converged = problem.equation, start, np.zeros(1, bool)
    regressions, working = replace(problem, equation=equation).compare([p.mean for p in fitted])
    # Where no diffusion matches the increments, the step is corrected as in a linear model.
    if (lost := ~converged & (substeps > 0)).any():
        linear = with_memory(batch.observed.rows)[1] * (request.inputs.period is None)
        plainer = take(replace(problem, substeps=0, linear=linear), lost)
        second, again = maximise(plainer, take(start, lost))
        found = (plainer.equation, second, again, plainer.compare([p.mean for p in second]))
        first = (equation, fitted, converged, (regressions, working))
        equation, fitted, converged, (regressions, working) = put(lost, found, first)
    systems, sound = finite([regression.system() for regression in regressions])
    records["status"][~(converged & sound)] = Status.NO_CONVERGENCE

    _describe_equation(records, batch, replace(problem, equation=equation))
    edf = _describe_terms(records, batch, problem, systems, fitted)
    _describe_tests(records, batch, equation, regressions, systems, fitted)
    size = np.zeros(batch.rows.count.shape)
    if equation.structure.variables == 1:
        size = _describe_curves(records, batch, request, equation, working, sizes)
    records["drift_edf"] = edf[0].sum((1, 2))
    records["sigma2_edf"] = sum(each.sum((1, 2)) for each in edf[1:])
    describe_checks(records, batch, working)
    records["llf"] = working.log_likelihood(batch.rows, batch.distortion, batch.jumps, size)

    # The check bins the first variable, so only its terms in itself use up degrees of freedom.
    alone = [~equation.structure.orders(block)[:, 1:].any(1) for block in ("drift", "variance")]
    spent = edf[0][:, 0] @ alone[0] + edf[1][:, 0] @ alone[1]
    misfit = np.array(working.misfit(batch.rows, spent))
    misfit[0, lost], misfit[1, lost] = NO_MATCH, 0
    return misfit


def _solve(
    problem: GeneralProblem, start: list[Posterior]
) -> tuple[Equation, list[Posterior], Array]:
    """The equation with its links chosen, the posteriors, and whether each fit converged."""
    fitted, converged = maximise(problem, start)
    # Volatility that feeds on itself is a power of the last sizes, which only the logarithm gives.
    if problem.equation.structure.linear or problem.equation.structure.inputs.remembers:
        return problem.equation, fitted, converged
    linked, found = choose_links(problem, fitted)
    changed = converged & linked.equation.link.any(1)
    if changed.any():
        some, again = maximise(*take((linked, found), changed))
        found, changed = put(changed, (some, again), (found, changed))
    return *choose(changed, (linked.equation, found), (problem.equation, fitted)), converged


def _describe_equation(records: Array, batch: Batch, problem: GeneralProblem) -> None:
    frame = batch.pilot.frame
    for name in ("nodes", "table", "unit", "level", "link"):
        records[f"equation_{name}"] = getattr(problem.equation, name)
    for name in ("centre", "scale", "pace", "typical"):
        records[f"frame_{name}"] = getattr(frame, name)
    records["frame_moving"] = frame.moving if frame.moving.size else 0
    values, vectors = np.linalg.eigh(correlations_of(batch.observed.rows))
    roots = np.sqrt(values.clip(0) * (1 - _WIDENED) + _WIDENED)[:, None]
    records["frame_directions"] = (vectors * roots) @ vectors.mT
    records["frame_step"] = batch.dt[:, 0]
    records["substeps"] = problem.substeps
    records["sample"] = _sample(batch, records["sample"].shape[1])
    records["state_range"] = _state_range(batch)


def _describe_terms(
    records: Array,
    batch: Batch,
    problem: GeneralProblem,
    systems: list[System],
    fitted: list[Posterior],
) -> list[Array]:
    """Fill in each block's posterior. Returns its columns' effective degrees of freedom."""
    structure = problem.equation.structure
    for block, system, terms, before in zip(
        structure.blocks, systems, problem.terms, fitted, strict=True
    ):
        posterior = average(system, terms, before, final=True)
        covariance, edf = posterior.moments(system)
        if block == "drift":  # The moving mean was fitted too, as freely as its columns could be.
            moving = _in_moving_mean(batch.pilot.frame, structure)
            diagonal(covariance)[:] += ratio(moving, diagonal(system.H))
        if block == "variance":  # The doubt on how the values were observed is one on the level.
            covariance[..., 0, 0] += batch.excess.variance
        records[f"{block}_terms"], records[f"{block}_terms_cov"] = before.mean, covariance
        records[f"{block}_terms_edf"] = edf
        records[f"{block}_terms_probability"] = posterior.probability
    return [records[f"{block}_terms_edf"] for block in structure.blocks]


def _describe_tests(
    records: Array,
    batch: Batch,
    equation: Equation,
    regressions: list[Regression],
    systems: list[System],
    fitted: list[Posterior],
) -> None:
    frame = batch.pilot.frame
    drift = _in_raw_states(regressions[0], batch, equation) if frame.moving.any() else systems[0]
    records["hypothesis_statistic"], records["hypothesis_pvalue"] = tests_of(
        batch,
        [drift, systems[1]],
        [block.sites for block in fitted[:2]],
        [equation.structure.orders(block) for block in ("drift", "variance")],
        regressions[1].caution,
    )


def _describe_curves(
    records: Array,
    batch: Batch,
    request: Request,
    equation: Equation,
    working: Working,
    sizes: dict[str, list[int]],
) -> Array:
    """Fill in the fields of a plain fit, for one variable. Returns what `describe_states` does."""
    frame = batch.pilot.frame
    x = _raw_states(batch, batch.rows.inputs, records["state_range"])[..., 0]
    ends = (records["state_range"][:, 0] - frame.centre[:, :1]) / frame.scale[:, :1]
    axis = state_axis(batch, x, ends, curve_knots(frame.inputs.period))
    size = describe_states(records, batch, request, axis, x)
    posterior = _given_state(records, batch, equation, axis.nodes)
    finish_curves(records, batch, request, axis.nodes, posterior, sizes)
    describe_own_responses(records, batch, working, equation)
    return size


def _in_moving_mean(frame: Frame, structure: Structure) -> Array:
    """Whether each column of the drift (fit, variable, column) is a function of the moving mean."""
    orders, owners = structure.orders("drift"), mean_owners(frame.inputs)
    found = np.zeros((len(frame.moving), structure.variables, len(orders)), bool)
    for k, j in enumerate(owners):
        own = (orders[:, j] == k - owners.index(j) + 1) & (orders[:, j] == orders.sum(1))
        found[..., own] = frame.moving[:, k, :, None] != 0
    return found


def _in_raw_states(drift: Regression, batch: Batch, equation: Equation) -> System:
    """The drift's system with lines in the states rather than in their anomalies.

    A mean that moves is itself a dependence on the clock, which a test must see.
    """
    rows, frame = batch.observed.rows, batch.pilot.frame
    orders, design = equation.structure.orders("drift"), drift.design.copy()
    shifted = rows.inputs.copy()
    shifted[..., : frame.inputs.variables] += frame.mean(rows.inputs)
    lines = (orders.sum(1) == 1) & orders[:, : frame.inputs.variables].any(1)
    change = equation.design("drift", equation.functions(shifted)) - equation.design(
        "drift", equation.functions(rows.inputs)
    )
    design[..., lines] += change[..., lines]
    eta = drift.eta + frame.mean_rate(rows.inputs) / equation.unit[:, None]
    return finite([replace(drift, design=design, eta=eta).system()])[0][0]


def _sample(batch: Batch, size: int) -> Array:
    """Standard inputs (fit, size, input) that stand for the data's: rows picked by their count."""
    rows = batch.observed.rows
    running = np.cumsum(rows.share(rows.count), 1)
    marks = (np.arange(size) + (np.arange(size) * GOLDEN + 0.5) % 1) / size
    picked = np.array([np.searchsorted(own[:-1], marks) for own in running])
    return np.take_along_axis(rows.inputs, picked[..., None], 1)


def _state_range(batch: Batch) -> Array:
    """The least and the greatest value (fit, variable, 2), spikes aside; one turn of an angle."""
    frame = batch.pilot.frame
    d, period = frame.inputs.variables, frame.inputs.period
    if period is not None:
        return period * (np.floor(2 * batch.extremes[..., :1] / period + 0.01) / 2 + [0, 1])
    mean = np.where(batch.rows.count[..., None] > 0, frame.mean(batch.rows.inputs), np.nan)
    ends = batch.extents[:, :d] + np.stack([np.nanmin(mean, 1), np.nanmax(mean, 1)], -1)
    ends = frame.centre[:, :d, None] + frame.scale[:, :d, None] * ends
    return ends.clip(batch.extremes[..., :1], batch.extremes[..., 1:])


def _raw_states(batch: Batch, v: Array, ranges: Array) -> Array:
    """The states (fit, point, variable) with their moving mean, still centred and scaled."""
    frame = batch.pilot.frame
    x = v[..., : frame.inputs.variables] + frame.mean(v)
    if frame.inputs.period is None:
        return x
    start = ranges[:, None, :, 0] / frame.inputs.period
    return (x - start) % 1 + start


def _given_state(records: Array, batch: Batch, equation: Equation, nodes: Array) -> NodePosterior:
    """The posterior of σ² and b at the nodes, each averaged over the covariates given the state."""
    frame = batch.pilot.frame
    given = np.arange(len(frame.inputs)) == 0
    values: list[list[Array]] = [[], []]
    gradients: list[list[Array]] = [[], []]
    # A mean that moves gives each node functions for the whole sample, so few go at a time.
    parts = nodes.shape[1] // _NODES_AT_ONCE if left_out_moves_mean(frame, given) else 1
    for some in np.array_split(nodes, parts, 1):
        mixture = Mixture.of(equation, frame, records["sample"], some[..., None] * given, given)
        s, slope = mixture.variances(records["variance_terms"])
        b, design = mixture.drift(records["drift_terms"])
        values[0].append(mixture.mean(s)[..., 0])
        values[1].append(b[..., 0])
        gradients[0].append(mixture.design("variance", slope)[:, :, 0])
        gradients[1].append(design[:, :, 0] * equation.unit[:, None])
    count = nodes.shape[1]
    covariance = np.zeros((len(nodes), 2 * count, 2 * count))
    for k, block in enumerate(("variance", "drift")):
        own, rows = slice(k * count, (k + 1) * count), np.concatenate(gradients[k], 1)
        covariance[:, own, own] = rows @ records[f"{block}_terms_cov"][:, 0] @ rows.mT
    none = np.zeros((len(nodes), 2))
    return NodePosterior(np.hstack(values[0] + values[1]), covariance, none, none)
