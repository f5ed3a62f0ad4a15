"""What bins of the state say of σ² and b, with no prior: the data of a test of a family."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from xdiff._arrays import locate, ratio, sum_by
from xdiff._methods.likelihood.axes import weighted_quantiles
from xdiff._methods.likelihood.batch import Batch
from xdiff._methods.likelihood.equation import Equation
from xdiff._methods.likelihood.working import Working
from xdiff._methods.records import BINS
from xdiff._moments.inputs import MEMORY_KINDS
from xdiff._types import Array

#: Less noise, a bin's variance may be negative. Its response keeps this share of the fitted σ².
_LEAST_RESPONSE = 0.01
#: A volatile spell is taken to last this many steps, about as long as the memory's longest mean.
_SPELL = 60


def describe_responses(
    records: Array, batch: Batch, working: Working, x: Array, curves: Callable[[Array], Array]
) -> None:
    """Fill in each bin's mean state, response and weight.

    A bin's response is the fitted curve at its mean state, moved by its mean working residual.
    ``x`` holds the rows' standard states, and ``curves`` gives (σ², b) at any such.
    """
    frame, count = batch.pilot.frame, batch.rows.count
    records["lowest_value"] = batch.extremes[:, 0, 0]
    centre, scale, dt = frame.centre[:, :1], frame.scale[:, :1], batch.dt
    edges = weighted_quantiles(x, count, np.c_[x.min(1), x.max(1)], np.linspace(0, 1, BINS + 1))
    bins, middle = locate(edges, x)[0], edges[:, [BINS // 2]]

    def binned(residual: Array, weight: Array) -> tuple[Array, Array, Array]:
        total, state, mean = (sum_by(bins, weight * each, BINS) for each in (1, x, residual))
        return np.where(total > 0, ratio(state, total), middle), ratio(mean, total), total

    state, mean, weight = binned(working.variance[..., 0], working.variance_weight[..., 0])
    # An increment's variance is earned along its way, on average at this state.
    decay = batch.distortion.decay
    state = state + curves(state)[1] * np.tanh(decay / 2) / decay
    state = state.clip(edges[:, :1], edges[:, -1:])
    value = curves(state)[0] * np.maximum(1 + mean, _LEAST_RESPONSE) * scale**2 / dt
    records["sigma2_responses"] = np.stack([centre + scale * state, value, weight], 1)
    state, mean, weight = binned(working.drift[..., 0], working.drift_weight[..., 0])
    value, weight = (curves(state)[1] + mean) * scale / dt, weight * (dt / scale) ** 2
    records["drift_responses"] = np.stack([centre + scale * state, value, weight], 1)


def describe_own_responses(
    records: Array, batch: Batch, working: Working, equation: Equation
) -> None:
    """The responses of one variable with covariates: those of its own terms, about its usual mean.

    The memory is an exception. It knows σ² at the states just past, and so takes over most of the
    dependence on the state. Its part stays in the response, as noise that lasts.
    """
    structure, v = equation.structure, batch.observed.rows.inputs
    usual = batch.pilot.frame.mean(records["sample"]).mean(1)

    def curves(v: Array, kinds: tuple[str, ...]) -> Array:
        """σ² and b, (2, fit, point), from the terms in inputs of these kinds alone."""
        others = ~np.isin(structure.inputs.kinds, kinds)
        theta = [
            records[f"{block}_terms"] * ~structure.orders(block)[:, others].any(1)
            for block in structure.blocks
        ]
        b, noise = equation.coefficients(v, theta)
        return np.array([noise[..., 0, 0], b[..., 0]])

    def own(x: Array) -> Array:
        return curves(
            np.pad((x - usual)[..., None], [(0, 0), (0, 0), (0, v.shape[-1] - 1)]), ("state",)
        )

    if structure.inputs.remembers:
        factor = curves(v, ("state", *MEMORY_KINDS))[0] / curves(v, ("state",))[0]
        working = _with_spells(batch, working, factor)
    describe_responses(records, batch, working, v[..., 0] + usual, own)


def _with_spells(batch: Batch, working: Working, factor: Array) -> Working:
    """Put a factor (fit, row) on σ² back into the residuals, and its variance into their weights.

    With c its relative variance, weighted as a tilt along the state weighs the rows, an increment
    adds c (1 + 2τ) and the share c of its own variance. Both the spell and the state last τ steps.
    """
    count, weight = batch.rows.count, working.variance_weight
    share = batch.rows.share(count)
    x, relative = batch.rows.inputs[..., 0], factor / (share * factor).sum(1, keepdims=True)
    leverage = batch.rows.share(count * (x - (share * x).sum(1, keepdims=True)) ** 2)
    spread = (leverage * (relative - 1) ** 2).sum(1)
    lasting = 1 / (batch.distortion.decay[:, 0] + 1 / _SPELL)
    inflation = 1 + spread * (1 + (1 + 2 * lasting) * weight.sum((1, 2)) / count.sum(1))
    return replace(
        working,
        variance=factor[..., None] * (1 + working.variance) - 1,
        variance_weight=weight / inflation[:, None, None],
    )
