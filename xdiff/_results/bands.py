"""Confidence bands at any level, pointwise or simultaneous."""

import numpy as np
import xarray as xr
from scipy import special

from xdiff._methods.design import spaced
from xdiff._methods.records import BINS, RATE
from xdiff._methods.settings import Likelihood
from xdiff._paths.units import difference_attrs
from xdiff._results.curves import Curve
from xdiff._results.estimates import curve_of, report_axis
from xdiff._results.model import Model, in_threads, succeeded
from xdiff._results.report import has_surfaces
from xdiff._types import Array

#: Length added for features of σ² that are too faint for the posterior to weigh.
_UNSEEN = 20


def _turning(curve: Curve, records: Array) -> Array:
    """The length of the path that the standardised error traces on the unit sphere."""
    lengths = np.full(len(records), np.nan)
    sizes = np.where(succeeded(records), records[f"{curve.name}_K_hat"], 0)
    for K in np.unique(sizes[sizes > 0]):
        which = np.flatnonzero(sizes == K)

        def measure(part: slice, which: Array = which) -> None:
            some = records[which[part]]
            rows = curve.rows(some, spaced(some["bin_edges"], 8 * BINS))[0]
            covaried = curve.covary(some, rows)
            variance = np.einsum("fxm,fxm->fx", covaried, rows)
            spread = np.sqrt(np.maximum(variance, 1e-24 * variance.max(1, keepdims=True) + 1e-300))
            cosine = (
                np.einsum("fxm,fxm->fx", covaried[:, 1:], rows[:, :-1])
                / spread[:, 1:]
                / spread[:, :-1]
            )
            lengths[which[part]] = np.arccos(np.clip(cosine, -1, 1)).sum(1)

        in_threads(measure, len(which), 8 * BINS * curve.terms(K))
    return lengths


def critical_value(length: Array, alpha: float) -> Array:
    """The c with P(max |error| > c standard errors) = alpha, by Hotelling's tube formula."""
    c = np.full(length.shape, -special.ndtri(alpha / 2))
    for _ in range(20):
        c = np.sqrt(2 * np.log((special.erfcx(c / np.sqrt(2)) + length / np.pi) / alpha).clip(0))
    return c


def conf_int(
    model: Model, estimates: dict[str, xr.DataArray], alpha: float, simultaneous: bool
) -> xr.Dataset:
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1, got {alpha!r}. For 95% bands use 0.05.")
    of_fit = _of_surfaces if has_surfaces(model) else _of_curves
    bands = of_fit(model, estimates, alpha, simultaneous).assign_coords(bound=["lower", "upper"])
    return bands.assign_attrs(alpha=alpha, band="simultaneous" if simultaneous else "pointwise")


def _of_surfaces(
    model: Model, estimates: dict[str, xr.DataArray], alpha: float, simultaneous: bool
) -> xr.Dataset:
    from xdiff._results import surfaces  # It loads numba.

    variables, d = {}, len(model.names)
    coords: dict[str, xr.Variable] = {}
    for name, estimate in estimates.items():
        shape = (model.records.size, -1, *[d] * (2 if name == "sigma2" else 1))
        z = np.full(shape[0], -special.ndtri(alpha / 2))
        z = np.maximum(_scheffe(model, name, alpha), z) if simultaneous else z
        value, stderr = (each.values.reshape(shape) for each in (estimate, estimate["stderr"]))
        bounds = surfaces.band(model.flat, value, stderr, z.reshape(-1, *[1] * (len(shape) - 1)))
        _, units, labels = model.layout(name)
        table = np.stack(bounds, -1).reshape(*estimate.shape, 2)
        variables[name] = xr.Variable((*estimate.dims, "bound"), table, units)
        axes = {*estimate.dims, *model.state_dims} - set(model.dims)
        coords |= {str(dim): estimate[dim].variable for dim in axes} | labels
    return model.dataset(variables, **coords)


def _scheffe(model: Model, name: str, alpha: float) -> Array:
    """Scheffé's multiple of the standard error for each fit: it holds all along a curve."""
    edf = model.flat[f"{'variance' if name == 'sigma2' else name}_terms_edf"].sum(-1).max(-1)
    # The prior's own share of the error has directions that the degrees of freedom do not count.
    return np.sqrt(special.chdtri(2 * edf + 1, alpha))


def _of_curves(
    model: Model, estimates: dict[str, xr.DataArray], alpha: float, simultaneous: bool
) -> xr.Dataset:
    dim, coords = report_axis(model)
    variables = {}
    for name, estimate in estimates.items():
        curve, z = curve_of(model, name), -special.ndtri(alpha / 2)
        if simultaneous:
            length = _turning(curve.posterior, model.flat)
            length += _UNSEEN * (name == "sigma2" and isinstance(model.method, Likelihood))
            z = np.maximum(critical_value(length, alpha), z)[:, None]
        value, stderr = (
            each.values.reshape(model.records.size, -1) for each in (estimate, estimate["stderr"])
        )
        bounds = np.stack(curve.band(model.flat, value, stderr, z), axis=-1)
        variables[name] = model.variable(
            bounds, dim, "bound", **difference_attrs(model.units(*RATE[name]))
        )
    return model.dataset(variables, **coords)
