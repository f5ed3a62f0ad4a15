"""What the diagnostics need to know of the final fit, beside the statistics of the pilot's z."""

import numpy as np

from xdiff._arrays import diagonal, ratio
from xdiff._methods.likelihood.batch import Batch
from xdiff._methods.likelihood.working import Working
from xdiff._moments import layout as L
from xdiff._moments.screens import CUT
from xdiff._types import Array


def describe_checks(records: Array, batch: Batch, working: Working) -> None:
    records["pilot_clustering"] = _pilot_clustering(batch, working)
    describe_simulations(records, batch, working)


def describe_simulations(records: Array, batch: Batch, working: Working) -> None:
    one_line = batch.pilot.frame.inputs.variables == 1 and batch.pilot.frame.inputs.period is None
    errors = _simulation_errors(batch, working) if one_line else (0, 0)
    records["simulation_error"], records["simulation_stderr"] = errors


def _pilot_clustering(batch: Batch, working: Working) -> Array:
    """How much of the clustering in the pilot's z is gone from the fit's own, (fit, variable).

    Where the fit's variance is h times the pilot's, z² has the mean h, and clusters for as long as
    the state remembers. Single increments are in order, and show the difference itself.
    """
    rows, inputs = batch.rows, batch.pilot.frame.inputs
    weight = rows.share(rows.count * (1 - batch.jumps.set_aside(rows)))[..., None]
    variance = batch.pilot.moments(rows)[1]

    def relative(values: Array) -> Array:
        return ratio(values, (weight * values).sum(1, keepdims=True))

    square = (diagonal(rows.scatter) + rows.residual**2) / variance
    if inputs.remembers and not inputs.binned:
        own = diagonal(working.square) / diagonal(working.covariance)
        return _clustering(square, weight > 0) - _clustering(own, weight > 0)
    h = relative(diagonal(working.covariance) / variance)
    gain = (weight * (h - 1) * (2 * relative(square) - h - 1)).sum(1)
    # A fit that does worse than its pilot is left to the test of the moments, but for the noise
    # that the pilot has followed.
    gain = np.maximum(gain, -2 * batch.pilot.spent / rows.count.sum(1, keepdims=True))
    memory = np.clip(1 + batch.pilot.slope, 0, 1)[..., None]
    return gain * np.mean(memory ** np.arange(1, L.CLUSTER + 1), -1)


def _clustering(square: Array, used: Array) -> Array:
    """E[z² z′²] / E[z²]² − 1 over the first lags, from z² (fit, increment, variable) in order."""
    square = np.where(used, np.minimum(square, CUT**2), 0)
    products, pairs = (
        sum((each[:, lag:] * each[:, :-lag]).sum(1) for lag in range(1, L.CLUSTER + 1))
        for each in (square, used)
    )
    return ratio(products * used.sum(1) ** 2, pairs * square.sum(1) ** 2, 1.0) - 1


def _simulation_errors(batch: Batch, working: Working) -> tuple[Array, Array]:
    """Simulations less data in the moments E yᵏ, k = 2 to 4, and standard errors, each (fit, 3).

    Here y is the state, standardised. Nothing is simulated. Curves that are off by δb and δσ² let
    a moment gain g = E[k yᵏ⁻¹ δb + k (k − 1) / 2 · yᵏ⁻² δσ²] in unit time, and to first order a
    pull of rate κ = E σ² / 2 balances that at an error of g / (k κ).
    """
    rows, k = batch.rows, np.array([2, 3, 4])
    share, step = rows.share()[..., None], rows.step[..., None]

    def mean(values: Array) -> Array:
        return (share * values).sum(1, keepdims=True)

    y = rows.inputs[..., :1] - mean(rows.inputs[..., :1])
    deviation = np.sqrt(mean(y * y))
    y = ratio(y, deviation)
    sigma2 = batch.process_variance(diagonal(working.covariance) / step)
    total = mean(sigma2 + batch.observed.jumps / step)
    powers = np.concatenate([1 + 0 * y, y, y * y, y * y * y], -1)
    by_drift = share * 2 * (powers - mean(powers))[..., 1:] * deviation / total
    by_variance = share * (k - 1) * powers[..., :3] * sigma2 / total * (working.variance_weight > 0)
    error = -(by_drift * working.drift + by_variance * working.variance).sum(1)
    spread = ratio(by_drift**2, working.drift_weight) + ratio(
        by_variance**2, working.variance_weight
    )
    return error, np.sqrt(spread.sum(1))
