"""``linearize``: the linear model that a fit comes to, at each value of its covariates.

    J(u) = E[∂b/∂x | u],        Q(u) = E[σσᵀ | u],

over the states that the data visit at u. An eigenvalue λ of J has the restoring rate −Re λ and
the period 2π / |Im λ|.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from xdiff._arrays import diagonal, ratio
from xdiff._methods.likelihood.mixture import Mixture
from xdiff._results import surfaces
from xdiff._results.curves import Curve, with_doubt_on_speed
from xdiff._results.dynamics import DRAWS, in_batches, normals
from xdiff._results.estimates import DESCRIBED, Z95, curve_of
from xdiff._results.fitted import Fitted
from xdiff._results.model import Model, in_threads, succeeded
from xdiff._results.points import WANTED, Points, counts_within, covariate_axis, read_at
from xdiff._results.pull import believed, bin_centres, sampling
from xdiff._results.unit_root import rate_interval
from xdiff._types import Array

#: The most points over all covariates, for one variable. Each of several costs a matrix of draws.
_MOST_POINTS, _MOST_ENTRIES = 10**4, 10**5
#: The posterior smooths a rate that changes, and flattens a change that it can barely see, so its
#: own 95% band covers only 70 to 90% of one. The error is therefore taken as the first number times
#: the posterior's, with the second times that of a steady rate added in quadrature.
_SMOOTHED, _UNSEEN = 1.15, 1.2
_LONG_NAMES = {
    "jacobian": "mean derivative of the drift by the state",
    "sigma2": "mean squared diffusion coefficient",
    "restoring_rate": "restoring rate, positive when stable",
    "period": "period of oscillation",
}

#: For each quantity: its value, lower and upper bound, as (3, fit, point, ...).
Bands = dict[str, Array]


def linearize(model: Model, at: Mapping[Hashable, Any] | None) -> xr.Dataset:
    model.require("drift", purpose="linearize()")
    inputs = read_at(model, at)
    free = {j: WANTED[each.kind] for j, each in model.input_covariates.items() if j not in inputs}
    budget = min(_MOST_POINTS, _MOST_ENTRIES / len(model.names) ** 2)
    for j, count in zip(free, counts_within(list(free.values()), budget), strict=True):
        inputs[j] = covariate_axis(model, j, count)
    points = Points.of(model, dict(sorted(inputs.items())))
    found = _of_curves(model) if model.structure is None else _of_surfaces(points)

    variables, coords = {}, points.coords
    for name, band in found.items():
        dims, units, labels = model.layout(name)
        coords = coords.assign(labels)
        own = model.free(name, new=False)
        variables[own] = points.variable(band[0], *dims, long_name=_LONG_NAMES[name], **units)
        for values, bound in zip(band[1:], ("lower", "upper"), strict=True):
            variables[f"{own}_{bound}"] = points.variable(
                values, *dims, long_name=DESCRIBED[bound], **units
            )
    return xr.Dataset(variables, coords)


def averaged_given(model: Model, inputs: dict[int, xr.DataArray]) -> Bands:
    """The bands at the numbers of some inputs, averaged over the state and the other covariates."""
    return _of_surfaces(Points.of(model, inputs))


def _rate_band(records: Array, rate: Array, stderr: Array, overall: Array) -> Array:
    """The band (3, fit, ...) of restoring rates, with the bias of a short record.

    That bias belongs to the one rate that fits all the data best, whose standard error is
    ``overall``. It is a smaller part of a larger error, as it is with more paths.
    """
    shape = (-1, *[1] * (rate.ndim - 1))
    length, n_paths, step = (each.reshape(shape) for each in sampling(records))
    n_paths = n_paths * np.maximum(ratio(stderr, overall, np.inf), 1) ** 2
    lower, upper = rate_interval(rate, stderr, length, n_paths, step)
    return np.array([rate, np.minimum(lower, rate), np.maximum(upper, rate)])


def _with_jacobian(rates: Array) -> Bands:
    return {"jacobian": -rates[[0, 2, 1]], "restoring_rate": rates}


def _of_curves(model: Model) -> Bands:
    """For the two curves of a plain fit: sums over the bins of the state."""
    rates, sigma2 = np.full((2, 3, model.flat.size, 1), np.nan)

    def work(fits: Array, records: Array, _: int) -> None:
        x, edges = bin_centres(records), records["bin_edges"].copy()
        share = records["bin_count"] / records["bin_count"].sum(1, keepdims=True)
        edges[:, [0, -1]] = 2 * x[:, [0, -1]] - edges[:, [1, -2]]
        chords = np.divide(share, np.diff(edges), out=0 * share, where=np.diff(edges) > 0)
        drift = curve_of(model, "drift")
        rate, stderr = _weighted(drift, records, edges, np.diff(chords, prepend=0, append=0))
        offsets = x - (share * x).sum(1, keepdims=True)
        line = share * offsets / (share * offsets**2).sum(1, keepdims=True)
        overall = _weighted(drift, records, x, line)[1]
        kept = believed(records, rate, overall)
        # The bias comes from fitting the level to which paths return, which μx does not have.
        overall *= drift.family is None or drift.family.reverts
        band = _rate_band(records, rate, kept * stderr, kept * overall)
        rates[:, fits] = with_doubt_on_speed(records, band, 1)
        if "sigma2" in model.method.curves:
            curve = curve_of(model, "sigma2")
            value, stderr = _weighted(curve, records, x, share)
            sigma2[:, fits] = value, *curve.band(records, value, stderr, Z95)

    in_batches(model, work)
    return _with_jacobian(rates) | ({"sigma2": sigma2} if "sigma2" in model.method.curves else {})


def _weighted(curve: Curve, records: Array, x: Array, weights: Array) -> tuple[Array, Array]:
    """Σ wᵢ f(xᵢ) and its standard error, each (fit, 1)."""
    row = weights[:, None] @ curve.posterior.rows(records, x)[0]
    variance = (curve.posterior.covary(records, row) * row).sum(-1)
    return (weights * curve.rows(records, x)[1]).sum(1, keepdims=True), np.sqrt(variance.clip(0))


def _of_surfaces(points: Points) -> Bands:
    model, records, given = points.model, points.records, points.given
    d, count = len(model.names), points.raw.shape[1]
    raw = np.broadcast_to(points.raw, (len(records), *points.raw.shape[1:]))
    shapes = {"jacobian": (d, d), "sigma2": (d, d), "restoring_rate": (d,)}
    shapes |= {"period": (d,)} if model.several else {}
    out = {name: np.full((3, len(records), count, *own), np.nan) for name, own in shapes.items()}
    good, each = np.flatnonzero(succeeded(records)), (records["sample"].shape[1] + DRAWS) * d * d

    def piece(fits: Array, part: slice) -> None:
        some, at = records[fits], raw[fits, part]
        fitted, known = Fitted.of(model, some), np.isfinite(at).all(-1)
        mixture = fitted.mixture(np.nan_to_num(at, posinf=0, neginf=0), given)
        value, stderr = surfaces.sigma2_of(fitted, mixture, errors=True)
        assert stderr is not None
        found = {"sigma2": np.array([value, *surfaces.band(some, value, stderr, Z95)])}
        slopes = np.stack([mixture.slope_design(j) for j in range(d)], 2)
        if model.several:
            found |= modes(some, fitted, slopes)
        else:
            rate, stderr = (each[..., 0] for each in jacobian(fitted, slopes))
            overall = _overall_stderr(fitted, mixture)
            if given.any():
                stderr = np.hypot(_SMOOTHED * stderr, _UNSEEN * overall)
            rates = _rate_band(some, -rate, stderr, overall)
            found |= _with_jacobian(with_doubt_on_speed(some, rates, 1))
        for name, band in found.items():
            band[:, ~known] = np.nan
            out[name][:, fits, part] = band.reshape(*band.shape[:3], *shapes[name])

    if good.size > 1 and count * each < 1 << 22:
        in_threads(lambda part: piece(good[part], slice(None)), good.size, count * each)
    else:
        for fit in good[:, None]:
            in_threads(lambda part, fit=fit: piece(fit, part), count, each)  # type: ignore[misc]
    return out


def _overall_stderr(fitted: Fitted, mixture: Mixture) -> Array:
    """The standard error (fit, 1, 1) of the straight line nearest to b over all the data."""
    x = mixture.sample[..., :1] - mixture.sample[..., :1].mean(1, keepdims=True)
    design = fitted.equation.design("drift", fitted.equation.functions(mixture.sample))
    return jacobian(fitted, (x.mT @ design / (x.mT @ x + 1e-300))[:, None])[1][..., 0]


def _units(fitted: Fitted) -> Array:
    """What takes ∂η/∂v to ∂b/∂x, as (fit, 1, variable, variable)."""
    scale = fitted.state_scale
    of_drift = fitted.equation.unit * scale / fitted.step[:, None]
    return (of_drift[..., None] / scale[:, None])[:, None]


def jacobian(fitted: Fitted, slopes: Array) -> tuple[Array, Array]:
    """J (fit, point, variable, variable) and its standard error, from the derivatives of the
    drift's design by each state, (fit, point, variable, column)."""
    rows = slopes.reshape(len(slopes), -1, 1, slopes.shape[-1])
    stderr = surfaces.spread_of(rows, fitted.covariance[0]).reshape(*slopes.shape[:3], -1).mT
    return fitted.theta[0][:, None] @ slopes.mT * _units(fitted), stderr * _units(fitted)


def drift_errors(records: Array, fitted: Fitted) -> Array:
    """Zeros, then seeded errors of the drift's θ, as (fit, 1 + DRAWS, variable, column)."""
    d, columns = fitted.theta[0].shape[1:]
    # Each variable has the draws of its rank, so that their order does not change the bands.
    rank = np.argsort(np.argsort(diagonal(fitted.covariance[0]).sum(-1), axis=1), axis=1)
    z, root = normals(d * columns).reshape(d, columns, -1)[rank], records["frame_directions"]
    root = root / np.linalg.norm(root, axis=-1, keepdims=True)
    errors = fitted.errors("drift", root @ root.mT, z)
    return np.moveaxis(errors, -1, 1)


def modes(records: Array, fitted: Fitted, slopes: Array) -> Bands:
    """The Jacobian of several variables, and the rates and periods of its modes, slowest first."""
    J, stderr = jacobian(fitted, slopes)
    errors = drift_errors(records, fitted)[:, None] @ slopes.mT[:, :, None]
    values = np.linalg.eigvals(J[:, :, None] + errors * _units(fitted)[:, None])
    values = np.take_along_axis(values, np.argsort(-values.real, axis=-1, kind="stable"), -1)
    rates, turning = -values.real, np.abs(values.imag)

    # The draws scatter about the estimate. A short record's bias lowers the band further.
    rate, spread = rates[:, :, 0], rates[:, :, 1:].std(2)
    low, high = np.quantile(rates[:, :, 1:], [0.025, 0.975], axis=2)
    lowest = _rate_band(records, rate, spread, spread.min(-1, keepdims=True))[1]
    short = lowest - (rate - Z95 * spread)
    rate_band = [rate, np.minimum(low + short.clip(max=0), rate), np.maximum(high, rate)]

    # A draw's counterpart of a mode is its nearest eigenvalue, since two rates may change places.
    upper_half = values.real + 1j * turning
    apart = np.abs(upper_half[:, :, :1, :, None] - upper_half[:, :, 1:, None])
    drawn = np.take_along_axis(turning[:, :, 1:], apart.argmin(-1), -1)
    slow, fast = np.quantile(drawn, [0.025, 0.975], axis=2)
    own = turning[:, :, 0]
    with np.errstate(divide="ignore"):  # A mode that does not turn has an infinite period.
        period = 2 * np.pi / np.array([own, np.maximum(fast, own), np.minimum(slow, own)])
    return {
        "jacobian": np.array([J, J - Z95 * stderr, J + Z95 * stderr]),
        "restoring_rate": np.array(rate_band),
        "period": period,
    }
