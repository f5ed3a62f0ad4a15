"""The fit of several inputs, from a batch to its records."""

from dataclasses import replace

import numpy as np

from xdiff._arrays import choose, diagonal, ratio
from xdiff._errors import Status
from xdiff._methods.base import Request
from xdiff._methods.likelihood.averaging import Posterior, System, average
from xdiff._methods.likelihood.axes import axis_of, periodic_axis
from xdiff._methods.likelihood.batch import Batch, describe_states
from xdiff._methods.likelihood.checks import describe_checks
from xdiff._methods.likelihood.curves import NodePosterior
from xdiff._methods.likelihood.equation import Equation
from xdiff._methods.likelihood.general import GeneralProblem, Regression, choose_links
from xdiff._methods.likelihood.hypotheses import tests_of
from xdiff._methods.likelihood.long_run import slow_gains
from xdiff._methods.likelihood.linear import with_memory
from xdiff._methods.likelihood.mixture import Mixture
from xdiff._methods.likelihood.moment_equations import symmetric_root
from xdiff._methods.likelihood.newton import finite, maximise
from xdiff._methods.likelihood.plain_fit import NO_MATCH, finish_curves, state_axis
from xdiff._methods.likelihood.responses import describe_own_responses
from xdiff._methods.likelihood.terms import Catalogue
from xdiff._methods.records import NODES
from xdiff._methods.structure import Structure
from xdiff._moments.frame import Frame, mean_owners
from xdiff._types import Array

#: A substep spans at most this much decay, or this share of a cycle. A linear drift is exact, and
#: bears more. Past the most substeps, rows lose weight instead.
_DECAY, _LINEAR_DECAY, _TURN, _MOST_SUBSTEPS = 0.25, 0.7, 0.045, 6


def substeps_for(batch: Batch) -> Array:
    rows, frame = batch.rows, batch.pilot.frame
    decay = np.maximum(np.abs(with_memory(batch.observed.rows)[2]), batch.distortion.decay).max(1)
    needed = decay / (_LINEAR_DECAY if frame.inputs.linear else _DECAY)
    needed = np.maximum(needed, (frame.pace * frame.inputs.periodic).max(1) / _TURN)
    longest = np.sqrt((rows.share() * rows.length**2).sum(1))
    return np.ceil(needed * longest).clip(1, _MOST_SUBSTEPS).astype(int)


def _equation(batch: Batch, catalogue: Catalogue) -> Equation:
    rows, structure = batch.rows, catalogue.structure
    inputs, functions = structure.inputs, np.array(structure.functions)
    nodes, table = [], [np.ones((len(rows.count), NODES, 1))]
    for j in range(len(inputs)):
        orders = functions[functions[:, 0] == j, 1]
        count = orders.max(initial=1) + 1
        if inputs.periodic[j]:
            axis = periodic_axis(len(rows.count), NODES, count)
        else:
            axis = axis_of(
                rows.inputs[..., j], rows.time, batch.extents[:, j], NODES, count, degree=3
            )
        nodes.append(axis.nodes)
        table.append(axis.table[..., orders])
    level, unit = batch.natural_units()
    return Equation(
        structure, np.stack(nodes, 1), np.concatenate(table, -1), unit, level, 0 * level
    )


def problem_of(
    batch: Batch, catalogue: Catalogue, substeps: int
) -> tuple[GeneralProblem, list[Posterior]]:
    """The problem, and a start: the pilot, corrected for the step as if it were linear."""
    observed, frame, equation = batch.observed, batch.pilot.frame, _equation(batch, catalogue)
    rows, inputs, d = observed.rows, frame.inputs, frame.inputs.variables
    share, step = rows.share()[..., None], rows.step[..., None]
    drift = np.zeros(rows.mean.shape)
    if substeps and inputs.period is None:
        rows, A, _ = with_memory(rows)
        x = rows.inputs[..., :d]
        drift = (x - (share * x).sum(1, keepdims=True)) @ A.mT
    squares = rows.scatter + rows.residual[..., None] * rows.residual[..., None, :]
    covariance = np.einsum("fr,frij->fij", share[..., 0], squares)
    deviation = np.sqrt(diagonal(covariance) + 1e-300)[..., None]
    correlations = covariance / deviation / deviation.mT
    directions = symmetric_root(correlations)[0]

    blocks = equation.structure.blocks
    terms = [catalogue.terms(block, len(share)) for block in blocks]
    problem = GeneralProblem(
        replace(observed, rows=rows), equation, terms, frame.pace, directions, substeps
    )

    variance = batch.process_variance(batch.pilot.moments(batch.rows)[1] / step)
    pairs = np.arctanh(correlations[:, *np.triu_indices(d, 1)].clip(-0.9999, 0.9999))
    targets = [
        drift / equation.unit[:, None],
        np.log(variance / equation.level[:, None]),
        pairs[:, None] + 0 * share,
    ]
    functions, start = equation.functions(rows.inputs), []
    for block, target in zip(blocks, targets, strict=False):
        design = equation.design(block, functions)
        weighted = (design * share).mT
        degree = equation.structure.orders(block).sum(1)
        lines = 1e-9 if inputs.linear else 1e-3
        ridge = np.diag(
            np.select([degree == 0, (degree == 1) & (block == "drift")], [1e-9, lines], 1e-2)
        )
        start.append(
            Posterior.vague(np.linalg.solve(weighted @ design + ridge, weighted @ target).mT)
        )
    return problem, start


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
    problem, fitted, converged = _solve(problem, start)
    regressions, working = problem.compare([block.mean for block in fitted])
    # Where no diffusion matches the increments, the step is corrected as in a linear model.
    if (lost := ~converged & (substeps > 0)).any():
        plainer = replace(problem, substeps=0, decay=batch.distortion.decay)
        plainer = replace(
            plainer, equation=replace(problem.equation, link=0 * problem.equation.link)
        )
        second, again = maximise(plainer, start)
        found = plainer.compare([block.mean for block in second])
        problem = replace(problem, equation=choose(lost, plainer.equation, problem.equation))
        fitted, converged, regressions, working = choose(
            lost, [second, again, *found], [fitted, converged, regressions, working]
        )
    systems, sound = finite([regression.system() for regression in regressions])
    records["status"][~(converged & sound)] = Status.NO_CONVERGENCE

    equation, frame, structure = problem.equation, batch.pilot.frame, catalogue.structure
    edf = []
    for block, system, terms, before in zip(
        structure.blocks, systems, problem.terms, fitted, strict=True
    ):
        posterior = average(system, terms, before, final=True)
        covariance, own = posterior.moments(system)
        if block == "drift":  # The moving mean was fitted too, as freely as its columns could be.
            diagonal(covariance)[:] += ratio(_in_moving_mean(frame, structure), diagonal(system.H))
        if block == "variance":  # The doubt on how the values were observed is one on the level.
            covariance[..., 0, 0] += batch.excess.variance
        records[f"{block}_terms"], records[f"{block}_terms_cov"] = before.mean, covariance
        records[f"{block}_terms_edf"], records[f"{block}_terms_probability"] = (
            own,
            posterior.probability,
        )
        edf.append(own.sum((1, 2)))
    for name in ("nodes", "table", "unit", "level", "link"):
        records[f"equation_{name}"] = getattr(equation, name)
    for name in ("centre", "scale", "pace", "typical", "moving"):
        records[f"frame_{name}"] = (
            getattr(frame, name).reshape(records[f"frame_{name}"].shape)
            if getattr(frame, name).size
            else 0
        )
    records["frame_directions"], records["frame_step"] = problem.directions, batch.dt[:, 0]
    records["substeps"] = substeps
    records["sample"] = _sample(batch, records["sample"].shape[1])
    records["state_range"] = _state_range(batch)

    orders = [structure.orders(block) for block in structure.blocks]
    tested = [
        _in_raw_states(regressions[0], batch, equation) if frame.moving.any() else systems[0],
        systems[1],
    ]
    gains = [slow_gains(batch), regressions[1].caution]
    sites = [block.sites for block in fitted]
    records["hypothesis_statistic"], records["hypothesis_pvalue"] = tests_of(
        frame.inputs, tested, sites[:2], orders[:2], gains
    )

    size = np.zeros(batch.rows.count.shape)
    if structure.variables == 1:
        x = _raw_states(batch, batch.rows.inputs, records["state_range"])[..., 0]
        ends = (records["state_range"][:, 0] - frame.centre[:, :1]) / frame.scale[:, :1]
        axis = state_axis(batch, x, ends, 12 if frame.inputs.period is None else 24)
        size = describe_states(records, batch, request, axis, x)
        finish_curves(
            records,
            batch,
            request,
            axis.nodes,
            _given_state(records, batch, equation, axis.nodes),
            sizes,
        )
        describe_own_responses(records, batch, working, equation)
    records["drift_edf"], records["sigma2_edf"] = edf[0], sum(edf[1:])
    describe_checks(records, batch, working)
    records["llf"] = working.log_likelihood(batch.rows, batch.jumps, size)
    own = records["drift_terms_edf"][:, 0], records["variance_terms_edf"][:, 0]
    seen = sum(
        each[:, ~order[:, 1:].any(1)].sum(1) for each, order in zip(own, orders, strict=False)
    )
    return np.where(lost, [[NO_MATCH], [0]], working.misfit(batch.rows, seen))


def _solve(
    problem: GeneralProblem, start: list[Posterior]
) -> tuple[GeneralProblem, list[Posterior], Array]:
    """The problem with its links chosen, the posteriors, and whether each fit converged."""
    fitted, converged = maximise(problem, start)
    if problem.equation.structure.linear:
        return problem, fitted, converged
    linked, found = choose_links(problem, fitted)
    changed = linked.equation.link.any(1) & converged
    if changed.any():
        found, again = maximise(linked, found)
        changed &= again
    equation = choose(changed, linked.equation, problem.equation)
    return replace(problem, equation=equation), choose(changed, found, fitted), converged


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
    marks = (np.arange(size) + (np.arange(size) * 0.6180339887498949 + 0.5) % 1) / size
    picked = np.array([np.searchsorted(own, marks) for own in running]).clip(
        0, running.shape[1] - 1
    )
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
    values, gradients = [[], []], [[], []]
    for node in nodes.T:  # One at a time, since each holds a design for the whole sample.
        mixture = Mixture.of(equation, frame, records["sample"], node[:, None, None] * given, given)
        s, slope = mixture.variances(records["variance_terms"])
        b, design = mixture.drift(records["drift_terms"])
        values[0].append(mixture.mean(s)[:, 0, 0])
        values[1].append(b[:, 0, 0])
        gradients[0].append(mixture.design("variance", slope)[:, 0])
        gradients[1].append(design[:, 0] * equation.unit[:, None])
    count = nodes.shape[1]
    covariance = np.zeros((len(nodes), 2 * count, 2 * count))
    for k, block in enumerate(("variance", "drift")):
        own, rows = slice(k * count, (k + 1) * count), np.concatenate(gradients[k], 1)
        covariance[:, own, own] = rows @ records[f"{block}_terms_cov"][:, 0] @ rows.mT
    none = np.zeros((len(nodes), 2))
    return NodePosterior(np.transpose(values[0] + values[1]), covariance, none, none)
