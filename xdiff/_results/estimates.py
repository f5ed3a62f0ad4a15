"""The two curves of one variable as labelled arrays, on the states of the report."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xdiff._arrays import interpolate
from xdiff._errors import Status
from xdiff._families import FAMILIES
from xdiff._methods.records import LONG_NAMES, RATE
from xdiff._methods.settings import Kernel, Likelihood, Ridge
from xdiff._paths.units import difference_attrs
from xdiff._results.curves import Curve, below, jump_variance
from xdiff._results.model import Model, in_threads, succeeded
from xdiff._types import Array

QUANTILES = np.arange(1, 100) / 100
Z95 = 1.959963984540054
_COLUMNS = ("value", "stderr", "lower", "upper", "count", "jump_variance", "state")
_PER_FIT = {"jumps": "jump_rate", "noise": "noise_std"}
DESCRIBED = {
    "stderr": "standard error",
    "lower": "lower 95% pointwise bound",
    "upper": "upper 95% pointwise bound",
    "jump_variance": "variance rate of the jumps",
}


def curve_of(model: Model, name: str) -> Curve:
    return Curve(name, model.method, model.basis, FAMILIES.get(model.about.family or ""))


def shared_states(records: Array, count: int, given: bool) -> Array:
    """States over all fits' intervals: even, unless long tails would starve the bulk."""
    records = records[succeeded(records)]
    ends = np.where(np.isfinite(records["interval"]), records["interval"], records["data_range"])
    even = np.linspace(ends[:, 0].min(), ends[:, 1].max(), count)
    some = records[:: -(-len(records) // 500)]
    edges = np.unique(np.append(some["bin_edges"], even[[0, -1]]))
    edges = np.unique(edges[np.linspace(0, edges.size - 1, 1000).astype(int)])
    shares = interpolate(edges, some["bin_edges"], below(some)).sum(0)
    shares /= shares[-1]
    # Even states starve the bulk if a quarter of the data lie between a handful of them.
    quarter = np.diff(np.interp([0, 0.25, 0.5, 0.75, 1], shares, edges)).min()
    if given or quarter > 0.02 * np.ptp(even):
        return even
    return np.interp(
        np.linspace(0, 1, count), 0.7 * shares + 0.3 * (edges - even[0]) / np.ptp(even), edges
    )


def states_of(records: Array, x: Array | None) -> Array:
    """The states of the report, as (fit or 1, point)."""
    if x is not None:
        return x[None]
    running = below(records)
    return interpolate(QUANTILES * running[:, -1:], running, records["bin_edges"])


def own_range(records: Array, grid: bool) -> Array:
    """Where each fit reports. On a grid that is no further than its own data."""
    if not grid:
        return records["interval"]
    return np.clip(records["interval"], records["data_range"][:, :1], records["data_range"][:, 1:])


def within(ends: Array, x: Array) -> Array:
    slack = 1e-9 * np.nan_to_num(np.diff(ends), posinf=0)
    return (x >= ends[:, :1] - slack) & (x <= ends[:, 1:] + slack)


def _counts(records: Array, x: Array) -> Array:
    """Increments that start nearer to each state than to its neighbours."""
    order = np.argsort(x, axis=1)
    x = np.take_along_axis(x, order, 1)
    if x.shape[1] > 1:
        padded = np.c_[2 * x[:, :1] - x[:, 1:2], x, 2 * x[:, -1:] - x[:, -2:-1]]
        cuts = (padded[:, 1:] + padded[:, :-1]) / 2
    else:
        cuts = x + np.diff(records["support"]) * [-0.01, 0.01]
    counts = np.diff(np.rint(interpolate(cuts, records["bin_edges"], below(records))))
    return np.nan_to_num(
        np.take_along_axis(counts, np.broadcast_to(np.argsort(order), counts.shape), 1)
    )


def _table(curve: Curve, x: Array | None, grid: bool, records: Array) -> Array:
    """The columns of an estimate, as (column, fits..., point)."""
    flat, size = records.reshape(-1), len(QUANTILES if x is None else x)
    table = np.empty((len(_COLUMNS) - (x is not None), len(flat), size))

    def fill(part: slice) -> None:
        states = states_of(flat[part], x)
        inside = within(own_range(flat[part], grid), states)
        # Points outside a fit's range are NaN whatever they hold, so they need no extrapolating.
        value, stderr = curve.evaluate(flat[part], np.where(inside, states, np.nan), errors=True)
        table[:4, part] = value, stderr, *curve.band(flat[part], value, stderr, Z95)
        table[4, part] = _counts(flat[part], states)
        table[5, part] = jump_variance(flat[part], states) + 0 * value
        table[6:, part] = states

    in_threads(fill, len(flat), 16 * size)
    return table.reshape(-1, *records.shape, size)


def _status(x: Array | None, records: Array) -> Array:
    flat = records.reshape(-1)
    status = flat["status"].copy()
    if x is not None:
        ends, ordered = own_range(flat, True), np.sort(x)
        touched = np.searchsorted(ordered, ends[:, 1], "right") - np.searchsorted(
            ordered, ends[:, 0]
        )
        status[(status == 0) & (touched < min(5, max(x.size // 4, 1)))] = Status.BARELY_ON_X
    return status.reshape(records.shape)


def status_variable(model: Model) -> xr.Variable:
    flags = partial(_status, model.x)
    return model.variable(
        model.records.map_blocks(flags, meta=np.empty((0,) * len(model.dims), "i1"))
        if model.lazy
        else flags(model.records),
        long_name="status of the fit",
        flag_values=np.array(list(Status), "i1"),
        flag_meanings=" ".join(status.name.lower() for status in Status),
    )


def report_axis(model: Model, states: Any = None) -> tuple[str, dict[str, Any]]:
    """The dimension along which estimates are reported, and its coordinates."""
    name = model.about.state_dim
    if model.x is not None:
        return name, {name: xr.Variable(name, model.x, model.state_attrs())}
    states = states_of(model.flat, None) if states is None else states
    return "quantile", {
        "quantile": QUANTILES,
        name: model.variable(states, "quantile", **model.state_attrs()),
    }


def corrections(records: Array) -> list[str]:
    """The corrections that are in force in these likelihood fits, for any variable.

    Jumps and noise count if one fit has them. Averaging belongs to the whole record, so most must.
    """
    good = records[[*_PER_FIT.values(), "averaged"]].reshape(-1)[succeeded(records).reshape(-1)]
    found = {name: np.any(good[field] > 0) for name, field in _PER_FIT.items()}
    found["averaged"] = np.any(2 * good["averaged"].sum(0) > len(good))
    return [name for name, holds in found.items() if holds]


def typical_dt(model: Model) -> float:
    if model.lazy:
        return model.about.nominal_dt
    return float(np.median(model.flat["dt"][succeeded(model.flat)]))


def estimate(model: Model, name: str) -> xr.DataArray:
    records = model.records
    tabulate = partial(_table, curve_of(model, name), model.x, bool(model.dims))
    if model.lazy:
        size = len(QUANTILES if model.x is None else model.x)
        chunks = ((len(_COLUMNS) - (model.x is not None),), *records.chunks, (size,))
        meta = np.empty((0,) * len(chunks))
        table = records.map_blocks(
            tabulate, new_axis=[0, records.ndim + 1], chunks=chunks, meta=meta
        )
    else:
        table = tabulate(records)
    dim, coords = report_axis(model, table[-1])
    units = difference_attrs(model.units(*RATE[name]))
    for column, long_name in DESCRIBED.items():
        if column != "jump_variance" or name == "sigma2":
            coords[column] = model.variable(
                table[_COLUMNS.index(column)], dim, long_name=long_name, **units
            )
    coords["count"] = model.variable(
        table[4].astype(np.int64), dim, long_name="increments near the state"
    )

    attrs, more = facts(model, name)
    return model.array(model.variable(table[0], dim, **attrs), name, **coords, **more)


def facts(model: Model, name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """An estimate's attributes, and the coordinates that stand for some of them on a grid."""
    records, method, about = model.records, model.method, model.about
    attrs: dict[str, Any] = {"long_name": f"{LONG_NAMES[name]} of {about.long_name}"}
    attrs, coords = attrs | model.layout(name)[1], {}
    keys = ("edf",) if model.several else ("K_hat", "penalty", "edf")
    fields = {key: f"{name}_{key}" for key in keys} | {"nobs": "nobs"}
    if isinstance(method, Ridge):
        fields |= {"constrained": "constrained", "capped": "capped"}
    if isinstance(method, Kernel):
        fields |= {"bandwidth": "bandwidth"}
    for key, field in fields.items():
        if model.dims:
            coords[key] = model.variable(records[field].copy())
        else:
            attrs[key] = records[field].item()
    if model.dims:
        coords["status"] = status_variable(model)
    attrs |= {
        "method": method.name,
        "basis": "none" if isinstance(method, Kernel) or model.several else model.basis.name,
    }
    attrs |= {"dt": typical_dt(model), "time_unit": about.time_unit, "history": about.history}
    if isinstance(method, Likelihood) and not model.lazy:
        attrs["corrections"] = " ".join(corrections(records)) or "none"
    return attrs, coords
