"""The problem of several inputs for a batch: its axes, its substeps and a start."""

from dataclasses import replace

import numpy as np

from xdiff._arrays import ramp, to_correlation
from xdiff._methods.likelihood.averaging import Posterior
from xdiff._methods.likelihood.axes import axis_of, periodic_axis
from xdiff._methods.likelihood.batch import Batch
from xdiff._methods.likelihood.equation import Equation
from xdiff._methods.likelihood.general import GeneralProblem
from xdiff._methods.likelihood.linear import with_memory
from xdiff._methods.likelihood.terms import Catalogue
from xdiff._methods.records import NODES
from xdiff._moments.inputs import FEW_VARIABLES
from xdiff._moments.rows import Rows
from xdiff._types import Array

#: A substep spans at most this much decay, or this share of a cycle. A linear drift is exact, and
#: bears more. Past the most substeps, rows lose weight instead.
_DECAY, _LINEAR_DECAY, _TURN, _MOST_SUBSTEPS = 0.25, 0.7, 0.045, 6
#: Where the decay varies with the state, a substep spans less of that variation.
_UNEVEN_DECAY = 0.1
#: The ridge of the start, which keeps nearly collinear columns from trading huge coefficients.
_RIDGE, _NO_RIDGE = 1e-2, 1e-9
#: A random walk seems to have under the first count of relaxation times. The second is far more.
_RELAXATIONS = (25.0, 55.0)


def substeps_for(batch: Batch) -> Array:
    rows, frame = batch.rows, batch.pilot.frame
    decay = np.maximum(np.abs(with_memory(batch.observed.rows)[2]), batch.distortion.decay).max(1)
    needed = decay / (_LINEAR_DECAY if frame.inputs.linear else _DECAY)
    needed = np.maximum(needed, (frame.pace * frame.inputs.periodic).max(1) / _TURN)
    if not frame.inputs.linear and frame.inputs.variables <= FEW_VARIABLES:
        needed = np.maximum(needed, _unevenness(batch) / _UNEVEN_DECAY)
    longest = np.sqrt((rows.share() * rows.length**2).sum(1))
    return np.ceil(needed * longest).clip(1, _MOST_SUBSTEPS).astype(int)


def _unevenness(batch: Batch) -> Array:
    """How far the pilot's decay in a step varies from state to state, where it varies most."""
    rows, nudge, found = batch.rows, 1e-3, []
    mean, share = batch.pilot.rates(rows.inputs)[0], rows.share()
    for i, direction in enumerate(np.eye(rows.inputs.shape[-1])[: mean.shape[-1]]):
        slope = (batch.pilot.rates(rows.inputs + nudge * direction)[0] - mean)[..., i] / nudge
        found.append((share * (slope - (share * slope).sum(1, keepdims=True)) ** 4).sum(1) ** 0.25)
    return np.max(found, 0)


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
    if (ties := batch.distortion.ties).any():  # Their slopes are those of their fastest mode.
        unit = np.hypot(unit, ties * np.abs(with_memory(rows)[2]).max(1, keepdims=True) / 2)
    return Equation(
        structure, np.stack(nodes, 1), np.concatenate(table, -1), unit, level, 0 * level
    )


def _wandering(batch: Batch, equation: Equation) -> Array:
    """From 0 to 1, whether a lone series with memory has too few relaxation times to show a pull.

    A standardised state that is held has the relaxation rate σ² / 2.
    """
    inputs = equation.structure.inputs
    if not inputs.remembers or inputs.variables > 1 or inputs.period is not None or inputs.linear:
        return np.zeros(len(equation.level))
    return 1 - ramp(equation.level[:, 0] / 2 * batch.rows.time.sum(1), *_RELAXATIONS)


def correlations_of(rows: Rows) -> Array:
    """The correlations (fit, variable, variable) of the pilot's residuals."""
    squares = rows.scatter + rows.residual[..., None] * rows.residual[..., None, :]
    return to_correlation(np.einsum("fr,frij->fij", rows.share(), squares))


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

    blocks = equation.structure.blocks
    wandering, ties = _wandering(batch, equation), batch.distortion.ties
    terms = [catalogue.terms(block, wandering, ties, frame.scale) for block in blocks]
    problem = GeneralProblem(replace(observed, rows=rows), equation, terms, frame.pace, substeps)

    variance = batch.process_variance(batch.pilot.moments(batch.rows)[1] / step)
    pairs = np.arctanh(correlations_of(rows)[:, *np.triu_indices(d, 1)].clip(-0.9999, 0.9999))
    targets = [
        drift / equation.unit[:, None],
        np.log(variance / equation.level[:, None]),
        pairs[:, None] + 0 * share,
    ]
    start = [_nearest(equation, rows, *each) for each in zip(blocks, targets, strict=False)]
    return problem, start


def _nearest(equation: Equation, rows: Rows, block: str, target: Array) -> Posterior:
    """A ridge regression of a block's η (fit, row, curve) on its columns."""
    design = equation.design(block, equation.functions(rows.inputs))
    weighted = (design * rows.share()[..., None]).mT
    degree = equation.structure.orders(block).sum(1)
    ridge = np.where(degree == 0, _NO_RIDGE, _RIDGE)
    if block == "drift":
        ridge[degree == 1] = _NO_RIDGE if equation.structure.linear else _RIDGE / 10
    return Posterior.vague(
        np.linalg.solve(weighted @ design + np.diag(ridge), weighted @ target).mT
    )
