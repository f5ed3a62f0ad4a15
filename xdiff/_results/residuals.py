"""Standardised residuals of any paths under a fit."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._methods.likelihood.chain import cumulants
from xdiff._methods.settings import Likelihood
from xdiff._moments import layout as L
from xdiff._moments.blocks import context_of, sample_block
from xdiff._moments.clock import set_clocks
from xdiff._moments.increments import steps_of
from xdiff._paths import Paths, checked, read_paths
from xdiff._paths.dims import assign_roles
from xdiff._paths.labels import is_plain, plain_values
from xdiff._paths.units import NAMELESS
from xdiff._results.curves import jump_variance
from xdiff._results.dynamics import coefficients, domain
from xdiff._results.model import Model, in_threads, succeeded
from xdiff._results.sampling import SIMULATED
from xdiff._types import Array


def _read(model: Model, array: xr.DataArray, by: Any) -> Paths:
    """The paths, read as the fit's were. Dimensions that the fit lacks are pooled."""
    about, reading = model.about, dict(model.about.reading)
    saved = reading.pop("by")
    by = saved if by is None else by
    if about.group_dim and by is None:
        raise ValueError(
            "The fit was grouped by an array of labels. Pass the labels again with by=."
        )
    if reading["time_dim"] not in getattr(array, "dims", ()):
        reading["time_dim"] = None
    array, roles = assign_roles(checked(array), reading.pop("time_dim"), ())
    if array[roles.time].attrs.get("comment") == SIMULATED:
        reading["dt"] = None
    cells = set(model.dims) - {about.group_dim}
    pooled = [dim for dim in roles.cells if not {dim, f"{dim}_input"} & cells]
    unit = about.time_unit if reading["dt"] or about.time_unit not in NAMELESS else None
    paths = read_paths(array, roles.time, pooled, time_unit=unit, by=by, **reading)
    trading = bool(model.flat["trading_days"][succeeded(model.flat)].all())
    return replace(paths, timing=replace(paths.timing, trading=trading))


def _fit_of(model: Model, paths: Paths) -> Array:
    """The flat index of the fit for each (series, group) of the paths, or -1."""
    index, group = model.array(model.variable(np.arange(model.records.size))), model.about.group_dim
    index = index.drop_vars([name for name in index.coords if name not in index.xindexes])
    source = paths.source
    index = index.rename({f"{d}_input": d for d in paths.roles.cells if f"{d}_input" in index.dims})
    if missing := [dim for dim in index.dims if dim != group and dim not in paths.roles.cells]:
        raise ValueError(
            f"The paths lack the dimensions {missing} of the fit. Pass data with the fit's cells."
        )
    labels = {
        d: source.indexes[d] if is_plain(source[d]) else pd.Index(plain_values(source[d].values))
        for d in index.dims
        if d != group and d in source.indexes and d in index.indexes
    }
    labels = {d: own for d, own in labels.items() if not own.equals(index.indexes[d])}
    if paths.groups is not None:
        labels[group] = paths.groups.labels
    index = index.reindex(labels, fill_value=-1)
    sizes = {dim: source.sizes[dim] for dim in paths.roles.cells}
    sizes[group or "__group__"] = index.sizes.get(group, 1)
    return index.variable.set_dims(sizes).values.reshape(-1, sizes[group or "__group__"])


def ordered_resid(model: Model, array: xr.DataArray, by: Any) -> tuple[Paths, Array]:
    """The paths as they were read, and their residuals in the same layout."""
    paths = _read(model, array, by)
    context, timing = context_of(paths)
    block = sample_block([np.asarray(paths.values)], context, None)
    present = np.isfinite(block.values[0]) & ~np.isnan(block.ticks)
    plans = np.zeros(len(present), L.PLAN)
    plans["sampled"] = present.sum((1, 2))
    set_clocks(plans, present, block.ticks, timing)

    # Each increment is stored at its start, and ends at the next value that is present.
    row = np.flatnonzero(present) // present.shape[-1]
    series = row // present.shape[1]
    values, ticks = block.values[0][present], np.broadcast_to(block.ticks, present.shape)[present]
    own = plans[series[:-1]]
    steps = own["dt"] * steps_of(np.diff(ticks), own["usual"], own["limit"], own["flat"])
    groups = (
        np.broadcast_to(block.labels, present.shape)[present][:-1].astype(int)
        if paths.groups
        else 0
    )
    fits = _fit_of(model, paths)[series[:-1], groups]
    used = np.flatnonzero(
        (steps > 0)
        & (np.diff(row) == 0)
        & (groups >= 0)
        & (fits >= 0)
        & succeeded(model.flat)[fits]
    )
    used = used[np.argsort(fits[used], kind="stable")]
    which, firsts = np.unique(fits[used], return_index=True)
    shares, z = np.split(used, firsts[1:]), np.full(values.size, np.nan)

    def standardise(part: slice) -> None:
        records = model.flat[which[part]]
        x = domain(model, records).x
        for k, (s, b, jumps, own) in enumerate(
            zip(
                *coefficients(model, records, x),
                jump_variance(records, x),
                shares[part],
                strict=True,
            )
        ):
            mean, variance = _moments(model, records[k], x[k], s, b, jumps, values[own], steps[own])
            z[own] = (values[own + 1] - values[own] - mean) / np.sqrt(variance)

    in_threads(standardise, which.size, 8000)
    out = np.full(present.shape, np.nan)
    out[present] = z
    return paths, out.reshape(paths.values.shape)


def resid(model: Model, array: xr.DataArray, by: Any) -> xr.DataArray:
    paths, out = ordered_resid(model, array, by)
    order = paths.roles.order
    if paths.ordering is not None:
        out = paths.ordering.put_back(out, tuple(paths.source.sizes[dim] for dim in order))
    attrs = {"long_name": "standardised residual", "units": "1"}
    labelled = xr.DataArray(
        xr.Variable(order, out, attrs).transpose(*paths.source.dims),
        paths.source.coords,
        name="resid",
    )
    for dim in (dim for dim in array.dims if dim not in labelled.dims):
        labelled = labelled.stack({dim: array.indexes[dim].names}).sel({dim: array.indexes[dim]})
    return labelled.transpose(*array.dims)


def _moments(
    model: Model,
    record: Any,
    x: Array,
    s: Array,
    b: Array,
    jumps: Array,
    states: Array,
    steps: Array,
) -> tuple[Array, Array]:
    """The mean and the variance of observed increments."""
    method = model.method
    factor, offset, lag = 1.0, 0.0, 1.0
    if isinstance(method, Likelihood):
        factor, offset, lag = (record[f"observed_{name}"] for name in ("factor", "offset", "lag"))
    if not (isinstance(method, Likelihood) and method.finite_step):
        return np.interp(states, x, b) * steps, factor * np.interp(
            states, x, s + jumps
        ) * steps + offset
    even = np.ptp(steps) < 1e-3 * steps[0]
    times = (
        steps[:1]
        if even
        else np.geomspace(max(steps.min(), 0.02 * np.median(steps)), steps.max(), 16)
    )
    # Noise and averaging change how far the mean has moved, too.
    both = np.r_[times, times + (lag - 1) * np.minimum(times, record["dt"])]
    found = cumulants(x[None], (s + jumps)[None], b[None], both[None], 1 / times[:1]).values[0]
    tables = found.reshape(2, times.size, 4, -1).swapaxes(1, 2)
    rates = (
        np.array([tables[1, 0], np.maximum(tables[0, 1], 1e-3 * s * times[:, None])])
        / times[:, None]
    )
    if even:
        mean, variance = (np.interp(states, x, rate[0]) for rate in rates)
    else:
        from scipy.interpolate import interpn

        points = np.c_[steps.clip(times[0], times[-1]), states.clip(x[0], x[-1])]
        mean, variance = (interpn((times, x), rate, points) for rate in rates)
    return mean * steps, factor * variance * steps + offset
