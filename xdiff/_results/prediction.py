"""``predict``: the estimates at any states and covariates."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from xdiff._methods.records import LONG_NAMES
from xdiff._methods.settings import Likelihood
from xdiff._results.estimates import DESCRIBED, Z95, curve_of, within
from xdiff._results.model import Model, succeeded
from xdiff._results.points import Points, read_at, read_states
from xdiff._results.walls import approach, find_walls
from xdiff._types import Array


def predict(
    model: Model, x: Any, extrapolate: bool, at: Mapping[Hashable, Any] | None, bands: bool
) -> xr.Dataset:
    if isinstance(extrapolate, Mapping):
        raise TypeError("The second argument of predict is extrapolate. Give covariates as at=.")
    points = Points.of(model, read_states(model, x) | read_at(model, at))
    variables, coords = {}, points.coords
    for name in model.method.curves:
        table = evaluate(model, points.records, name, points.raw, points.given, extrapolate, bands)
        dims, units, labels = model.layout(name)
        coords = coords.assign(labels)
        variables[name] = points.variable(table[0], *dims, long_name=LONG_NAMES[name], **units)
        for values, column in zip(table[1:], DESCRIBED, strict=False):
            variables[f"{name}_{column}"] = points.variable(
                values, *dims, long_name=DESCRIBED[column], **units
            )
    return xr.Dataset(variables, coords)


def evaluate(
    model: Model,
    records: Array,
    name: str,
    raw: Array,
    given: Array,
    extrapolate: bool,
    bands: bool,
) -> Array:
    """The value, and with ``bands`` its standard error and bounds, as (column, fit, point, ...)."""
    x = raw[..., 0]
    if _on_curves(model, given):
        curve = curve_of(model, name)
        states = x if extrapolate else np.where(within(records["interval"], x), x, np.nan)
        table = curve.evaluate(records, states, bands)
        if bands:
            table = np.array([*table, *curve.band(records, table[0], table[1], Z95)])
    else:
        from xdiff._results import surfaces  # It loads numba.

        table = surfaces.surface(model, records, name, raw, given, bands)
        if bands:
            table = np.array([*table, *surfaces.band(records, table[0], table[1], Z95)])
        if not extrapolate:
            table[:, ~inside(model, records, raw)] = np.nan
    if isinstance(model.method, Likelihood) and not model.several:
        factor = _near_walls(model, records, name, x, extrapolate)
        table *= factor.reshape(factor.shape + (1,) * (table.ndim - 3))
        table[:, np.broadcast_to(x == records["wall"][:, None], table.shape[1:3])] = 0
    return table


def _on_curves(model: Model, given: Array) -> bool:
    """Whether the answer is on the two curves over the state that the record holds."""
    structure = model.structure
    if structure is None:
        return True
    return not (model.several or structure.linear or structure.period or given[1:].any())


def inside(model: Model, records: Array, raw: Array) -> Array:
    """Whether the states lie within each fit's interval or ranges, as (fit, point)."""
    if model.period is not None:
        return np.ones((len(records), raw.shape[1]), bool)
    ranges = records["state_range"] if model.several else records["interval"][:, None]
    return np.all([within(ranges[:, j], raw[..., j]) for j in range(ranges.shape[1])], axis=0)


def _near_walls(model: Model, records: Array, name: str, x: Array, extrapolate: bool) -> Array:
    """The factor (fit, point) by which a curve falls between the data and a wall."""
    factor = np.ones((len(records), x.shape[1]))
    formula = curve_of(model, name).family or (model.structure and model.structure.linear)
    if not extrapolate or formula or model.period:
        return factor
    fits = np.flatnonzero(succeeded(records) & ~within(records["support"], x).all(1))
    if not fits.size:
        return factor
    some, x = records[fits], np.broadcast_to(x, factor.shape)[fits]
    free = curve_of(model, name).evaluate(some, x)[0]
    curves = {"sigma2": np.ones(free.shape), "drift": np.ones(free.shape), name: free.copy()}
    approach(find_walls(model, some), x, curves["sigma2"][..., None], curves["drift"][..., None])
    factor[fits] = np.divide(curves[name], free, out=np.ones(free.shape), where=free != 0)
    return factor
