"""b and σσᵀ of fits of several inputs, with their errors, on plain arrays.

Points are *raw* inputs (fit or 1, point, input): states, and covariates' numbers at an instant.
``given`` (input,) says which of them count. The rest are averaged over the data near each point.
"""

from typing import NamedTuple

import numpy as np

from xdiff._arrays import diagonal
from xdiff._methods.likelihood.equation import assemble, valid
from xdiff._methods.likelihood.mixture import Mixture, left_out_moves_mean
from xdiff._results.curves import variance_band
from xdiff._results.fitted import Fitted
from xdiff._results.model import Model, in_threads, succeeded
from xdiff._types import Array

#: One piece of work holds about this many numbers in its largest array.
_PIECE = 1 << 21


class Estimate(NamedTuple):
    """b as (fit, point, variable), or σσᵀ as (fit, point, variable, variable)."""

    value: Array
    stderr: Array | None = None


def spread_of(design: Array, covariance: Array) -> Array:
    """√(gᵀ C g) as (fit, point, curve), for g (fit, point, curve or 1, column) and each C."""
    design = np.swapaxes(design, 1, 2)
    return np.sqrt(((design @ covariance) * design).sum(-1).clip(0)).mT


def drift_of(fitted: Fitted, mixture: Mixture, errors: bool) -> Estimate:
    b, design = mixture.drift(fitted.theta[0])
    unit = fitted.state_scale[:, None] / fitted.step[:, None, None]
    if not errors:
        return Estimate(b * unit)
    stderr = fitted.equation.unit[:, None] * spread_of(design, fitted.covariance[0])
    return Estimate(b * unit, np.hypot(stderr, _beyond(mixture) * b) * unit)


def sigma2_of(fitted: Fitted, mixture: Mixture, errors: bool) -> Estimate:
    """The posterior holds each curve apart. The errors of log σᵢ², log σⱼ² and ρ are joined with
    the correlations that they have in a normal sample: ρ², and ρ / √2 with ρ."""
    variances, slopes = mixture.variances(fitted.theta[1])
    s, (i, j) = mixture.mean(variances), np.triu_indices(variances.shape[2], 1)
    sizes = np.sqrt(s[..., i] * s[..., j])
    rho = np.empty(sizes.shape)
    if i.size:
        rhos, rho_slopes = mixture.correlations(fitted.theta[2])
        rho = mixture.mean(rhos * np.sqrt(variances[:, :, i] * variances[:, :, j])) / sizes
    scale = fitted.state_scale
    unit = (scale[:, :, None] * scale[:, None] / fitted.step[:, None, None])[:, None]
    value = valid(assemble(s, rho)) * unit
    if not errors:
        return Estimate(value)

    relative = spread_of(mixture.design("variance", slopes), fitted.covariance[1]) / s
    # The sample itself is an estimate of where the inputs that are left out lie.
    scatter = np.einsum("fpcs,fps->fpc", (variances / s[..., None] - 1) ** 2, mixture.weights**2)
    relative = np.sqrt(relative**2 + scatter + _beyond(mixture) ** 2)
    stderr = np.empty(value.shape)
    diagonal(stderr)[:] = relative * s
    if i.size:
        a, b = (np.abs(rho) * relative[..., k] / 2 for k in (i, j))
        c = spread_of(mixture.design("correlation", rho_slopes), fitted.covariance[2])
        squared = a**2 + b**2 + c**2 + 2 * rho**2 * a * b + np.sqrt(2) * np.abs(rho) * c * (a + b)
        stderr[..., i, j] = stderr[..., j, i] = sizes * np.sqrt(squared)
    return Estimate(value, stderr * unit)


def _beyond(mixture: Mixture) -> Array:
    """A relative doubt (fit, point, 1) that grows to ½ beyond the data, as for plain curves."""
    structure, ends = mixture.equation.structure, mixture.equation.nodes[:, None, None, :, [0, -1]]
    open_ended = mixture.given & np.isin(structure.inputs.kinds, ("state", "driver"))
    outside = np.maximum(ends[..., 0] - mixture.points, mixture.points - ends[..., 1]).clip(0)
    far = (outside / np.diff(ends)[..., 0] * open_ended).max(-1) * (not structure.linear)
    return (mixture.weights * np.tanh(2 * far)).sum(-1, keepdims=True) / 2


def surface(
    model: Model, records: Array, name: str, raw: Array, given: Array, errors: bool
) -> Array:
    """Values, then standard errors if asked, as (1 or 2, fit, point, variable[, variable]).

    They are NaN where there is no fit, or where a given input is.
    """
    assert model.structure is not None
    count, d = raw.shape[1], model.structure.variables
    raw = np.broadcast_to(raw, (len(records), *raw.shape[1:]))
    shape = (d, d) if name == "sigma2" else (d,)
    out = np.full((1 + errors, len(records), count, *shape), np.nan)
    good = np.flatnonzero(succeeded(records))
    if not (good.size and count):
        return out

    columns = max(map(len, model.structure.factors.values()))
    samples = 1 if given.all() else records["sample"].shape[1]
    each = (columns + samples) * (int(np.prod(shape)) + given.sum())
    if left_out_moves_mean(Fitted.of(model, records).frame, given):
        each = samples * max(columns, int(np.prod(shape)))
    compute, step = sigma2_of if name == "sigma2" else drift_of, max(_PIECE // each, 1)

    def piece(fits: Array, points: slice) -> None:
        fitted, at = Fitted.of(model, records[fits]), raw[fits, points]
        known = np.isfinite(at[..., given]).all(-1)
        mixture = fitted.mixture(np.where(known[..., None] & given, at, 0.0), given)
        found = np.array(compute(fitted, mixture, errors)[: 1 + errors])
        found[:, ~known] = np.nan
        out[:, fits, points] = found

    together = max(step // count, 1)
    pieces = [
        (good[k : k + together], slice(start, start + step))
        for k in range(0, good.size, together)
        for start in range(0, count, step)
    ]

    def work(part: slice) -> None:
        for fits, points in pieces[part]:
            piece(fits, points)

    in_threads(work, len(pieces), _PIECE)
    return out


def band(records: Array, value: Array, stderr: Array, z: Array | float) -> tuple[Array, Array]:
    """The bounds z standard errors from b or σσᵀ. The variances' are those of `variance_band`."""
    lower, upper = value - z * stderr, value + z * stderr
    if value.ndim == 4:
        excess, doubt = (
            records[field].reshape(len(records), 1, -1)
            for field in ("free_excess", "free_excess_std")
        )
        z = z[..., 0] if np.ndim(z) else z  # type: ignore[index]
        diagonal(lower)[:], diagonal(upper)[:] = variance_band(
            diagonal(value), diagonal(stderr), z, excess, doubt
        )
    return lower, upper


def risk(model: Model, name: str) -> Array:
    """The posterior variance of b or σσᵀ, averaged over the data: (fit, variable, ...)."""
    d, compute = len(model.names), sigma2_of if name == "sigma2" else drift_of
    out = np.full((model.flat.size, *[d] * (2 if name == "sigma2" else 1)), np.nan)
    for i, record in model.fitted():
        fitted = Fitted.of(model, record)
        u, given = fitted.sample.copy(), np.ones(fitted.sample.shape[-1], bool)
        u[..., :d] += fitted.frame.mean(u)
        mixture = Mixture.of(fitted.equation, fitted.frame, fitted.sample, u, given)
        out[i] = np.square(np.asarray(compute(fitted, mixture, True).stderr)).mean(1)[0]
    return out
