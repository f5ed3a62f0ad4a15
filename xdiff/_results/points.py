"""The labelled points at which results are given: the user's, or the axes of a report."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._paths.covariates import Covariate
from xdiff._results.model import Model, succeeded
from xdiff._types import Array

#: Points on an axis that has room. A cycle's hold each midmonth, and each half hour.
WANTED = {"state": 41, "cycle": 48, "time": 101, "driver": 41}
#: What to give for a cycle, by what it follows.
_PHASES = {
    "year": "Give a fraction of the year: (month - 0.5) / 12 is the middle of a month.",
    "day": "Give the hour of the day, as 13.5 for 13:30.",
    "period": "Give a fraction of the cycle: time / period % 1.",
}
#: Columns of an estimate. They come along when its axis is passed in, and are not wanted then.
_COLUMNS = (
    "stderr", "lower", "upper", "count", "jump_variance", "sigma2", "drift", "sigma2_units",
    "drift_units",
)  # fmt: skip


@dataclass(frozen=True)
class Points:
    """Points over the fit's own dimensions and any others."""

    model: Model
    #: The fits that they concern, and the raw inputs (fit or 1, point, input).
    records: Array
    raw: Array
    #: (input,): which inputs have values.
    given: Array
    #: The sizes of the fit's dimensions and then the others, and the order in which to show them.
    sizes: dict[Hashable, int]
    order: tuple[Hashable, ...]
    coords: xr.Coordinates

    @classmethod
    def of(cls, model: Model, inputs: dict[int, xr.DataArray]) -> "Points":
        """From the numbers of some inputs, which broadcast against each other and the fits."""
        index = model.array(model.variable(np.arange(model.records.size)))
        index, *arrays = xr.align(index, *inputs.values(), join="inner", copy=False)
        for array, before in zip(arrays, inputs.values(), strict=True):
            if index.size == 0 or (array.size == 0 and before.size > 0):
                raise ValueError(
                    "x and at= have no labels in common with the fit, or with each other, along "
                    f"{list(before.dims)}. Check their coordinates."
                )
        named = {dim: size for array in arrays for dim, size in array.sizes.items()}
        others = {dim: size for dim, size in named.items() if dim not in model.dims}
        shared = bool(set(model.dims) & set(named))
        cells = {dim: index.sizes[dim] if shared else 1 for dim in model.dims}
        width = 1 if model.structure is None else len(model.structure.inputs)
        raw = np.zeros((math.prod(cells.values()), math.prod(others.values()), width))
        coords: xr.Coordinates = index.coords
        for j, array in zip(inputs, arrays, strict=True):
            raw[..., j] = array.variable.set_dims(cells | others).values.reshape(raw.shape[:2])
            unwanted = [name for name in _COLUMNS if name not in array.dims]
            coords = coords.merge(array.drop_vars(unwanted, errors="ignore").coords).coords
        fits = index.values.ravel()
        whole = fits.size == model.records.size and np.all(np.diff(fits) > 0)
        return cls(
            model,
            model.flat if whole else model.flat[fits],
            raw,
            np.isin(np.arange(width), list(inputs)),
            dict(index.sizes) | others,
            (*(dim for dim in model.dims if dim not in named), *named),
            coords,
        )

    def variable(self, values: Array, *dims: str, **attrs: Any) -> xr.Variable:
        """From values (fit, point, ...), whose last axes are ``dims``, or else of length one."""
        shape = (*self.sizes.values(), *values.shape[2 : 2 + len(dims)])
        labelled = xr.Variable((*self.sizes, *dims), values.reshape(shape), attrs)
        return labelled.transpose(*self.order, *dims)


def _labelled(values: Any, name: str, attrs: dict[str, str]) -> xr.DataArray:
    """A DataArray or a Series keeps its labels. Other values are their own, under ``name``."""
    if isinstance(values, xr.DataArray):
        return values
    if isinstance(values, pd.Series):
        return xr.DataArray(values)
    values = values if isinstance(values, pd.Index) else np.asarray(values)
    dims = [name] if values.ndim == 1 else [f"dim_{axis}" for axis in range(values.ndim)]
    labels = xr.DataArray(values, {name: values} if values.ndim == 1 else {}, dims)
    return labels.assign_coords(
        {name: (labels[name] if values.ndim == 1 else labels).assign_attrs(attrs)}
    )


def read_states(model: Model, x: Any) -> dict[int, xr.DataArray]:
    """The states of ``predict``, by the index of their input."""
    variables = model.about.variables
    if isinstance(x, xr.DataArray) and model.several:
        holders = [
            dim for dim in (model.about.variable_dim, model.variable_dims[0]) if dim in x.dims
        ]
        if holders:
            labels = x.get_index(holders[0])
            x = {label: x.isel({holders[0]: k}, drop=True) for k, label in enumerate(labels)}
    if isinstance(x, Mapping | pd.DataFrame) and (model.several or not isinstance(x, pd.DataFrame)):
        known = {" ".join(map(str, key)) if isinstance(key, tuple) else str(key): key for key in x}
        keys = [
            next((key for key in (each["name"], str(each["label"]), dim) if key in known), None)
            for each, dim in zip(variables, model.state_dims, strict=True)
        ]
        if None in keys:
            raise ValueError(
                f"x lacks {variables[keys.index(None)]['name']!r}. It needs a value for each of "
                f"{list(model.names)}, and has {list(known)}."
            )
        parts = [x[known[str(key)]] for key in keys]
    elif model.several:
        raise TypeError(
            f"For several variables, x is a Dataset or a mapping with {list(model.names)}, got "
            f"{type(x).__name__}."
        )
    else:  # A Series keeps its index only where there may be covariates to match it with.
        parts = [np.asarray(x) if isinstance(x, pd.Series) and not model.covariates else x]
    states = {}
    for j, (part, dim) in enumerate(zip(parts, model.state_dims, strict=True)):
        part = part if isinstance(part, xr.DataArray | pd.Series) else np.asarray(part, float)
        states[j] = _labelled(part, dim, model.state_attrs(j))
    return states


def read_at(model: Model, at: Mapping[Hashable, Any] | None) -> dict[int, xr.DataArray]:
    """The numbers of the covariates in ``at=``, by the index of their input."""
    if at is None:
        return {}
    if not isinstance(at, Mapping | pd.DataFrame):
        raise TypeError(f"at= maps covariates to values, as in {{'season': 0.5}}; got {at!r}.")
    covariates = model.input_covariates
    numbers: dict[int, xr.DataArray] = {}
    clocks = {j: each for j, each in covariates.items() if each.kind in ("cycle", "time")}
    keys = {each.name: j for j, each in covariates.items()}
    keys |= {each.keyword: j for j, each in covariates.items()}
    for key in at:
        own = covariates[keys[str(key)]] if key in keys else None
        timed = own.kind == "time" if own else key in ("time", model.about.reading["time_dim"])
        if timed and clocks:
            labels = _labelled(at[key], own.name if own else model.free(str(key), False), {})
            for j, clock in clocks.items():
                numbers.setdefault(j, _like(labels, clock.number_at_time(labels.variable)))
        elif own:
            labels = _labelled(at[key], own.name, attrs_of(own))
            numbers[keys[str(key)]] = _like(labels, numbers_at(own, labels.values))
        else:
            raise ValueError(_unknown(model, key))
    return numbers


def numbers_at(covariate: Covariate, values: Any) -> Array:
    """The numbers of a covariate's values in ``at=``. A phase beyond one turn is in other units."""
    numbers = covariate.number(values)
    if covariate.kind == "cycle" and (outside := (numbers < 0) | (numbers > 1)).any():
        raise ValueError(
            f"at= has {np.asarray(values)[outside][0]:g} for {covariate.keyword!r}, which runs "
            f"from 0 to {covariate.turn:g}. {_PHASES[covariate.follows]} Or give dates under "
            "'time' in predict() or linearize()."
        )
    return numbers


def _like(labels: xr.DataArray, numbers: Array) -> xr.DataArray:
    return xr.DataArray(np.reshape(numbers, labels.shape), labels.coords, labels.dims)


def _unknown(model: Model, key: Hashable) -> str:
    if key == "memory" and model.remembers:
        return "at= cannot set 'memory': it follows from the series' past. Use forecast for that."
    keywords = [each.keyword for each in model.input_covariates.values()]
    has = f"It takes {keywords}." if keywords else "The fit has none that at= can set."
    return f"{key!r} in at= is not a covariate of this fit. {has}"


def attrs_of(covariate: Covariate) -> dict[str, str]:
    return {"long_name": covariate.long_name} | (
        {"units": covariate.units} if covariate.units else {}
    )


def counts_within(wanted: list[int], budget: float) -> list[int]:
    """As many points on each axis as it wants, but with a product of at most ``budget``."""
    counts = [0] * len(wanted)
    for done, k in enumerate(np.argsort(wanted, kind="stable")):
        counts[k] = max(min(wanted[k], int(budget ** (1 / (len(wanted) - done)) + 1e-9)), 2)
        budget /= counts[k]
    return counts


def covariate_axis(model: Model, j: int, count: int) -> xr.DataArray:
    """At most ``count`` numbers that span a covariate, labelled by its values."""
    covariate = model.input_covariates[j]
    if covariate.kind == "cycle":
        count = count if count < 12 else count // 12 * 12
        labels: Any = np.arange(count) * covariate.turn / count
    elif covariate.kind == "time":
        assert model.about.cadence is not None
        first, last = covariate.axis.numbers([model.about.cadence[k] for k in ("first", "last")])
        labels = covariate.label(np.linspace(first, last, count))
        labels = labels[~pd.Index(labels).duplicated()]
    else:
        low, high = _driver_span(model, j)
        labels = np.linspace(low, high, count)
    axis = _labelled(labels, covariate.name, attrs_of(covariate))
    return _like(axis, covariate.number(labels))


def _driver_span(model: Model, j: int) -> Array:
    if (span := model.about.spans.get(model.input_covariates[j].keyword)) is not None:
        return np.array(span)
    records = model.flat[succeeded(model.flat)]
    centre, scale = records["frame_centre"][:, j, None], records["frame_scale"][:, j, None]
    ends = centre + scale * records["equation_nodes"][:, j, [0, -1]]
    return np.array([ends.min(), ends.max()])


def state_axis(model: Model, j: int, count: int) -> xr.DataArray:
    """Even states over the range of one of several variables."""
    ends = model.flat["state_range"][succeeded(model.flat), j]
    states = np.linspace(ends.min(), ends.max(), count)
    return _labelled(states, model.state_dims[j], model.state_attrs(j))
