"""``sigma2`` and ``drift`` over all their axes: the states, and the covariates that have one."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy
import xarray as xr

from xdiff._results import estimates
from xdiff._results.estimates import DESCRIBED, QUANTILES, Z95, own_range, states_of, within
from xdiff._results.model import Model, succeeded
from xdiff._results.points import WANTED, counts_within, covariate_axis, state_axis
from xdiff._results.prediction import inside
from xdiff._types import Array

MOST_AXES = 4
#: The most numbers in one fit's σσᵀ: by default (a second's work), and if x= asks for more.
_USUAL_NUMBERS, _MOST_NUMBERS = 250_000, 10**6
#: The most in those of a whole grid, each of which has four columns.
_MOST_ON_GRID = 10**7
#: A point that is averaged over memory costs about as much as this many that are not.
_COST_OF_MEMORY = 50


def has_surfaces(model: Model) -> bool:
    """Whether the estimates are more than the two curves of a record."""
    return model.several or bool(model.input_covariates) or model.period is not None


def count_axes(model: Model) -> int:
    return len(model.names) + len(model.input_covariates)


def estimate(model: Model, name: str, most: int | None = None) -> xr.DataArray:
    """One estimate with its band. Each fit's σσᵀ would have at ``most`` so many numbers."""
    if not has_surfaces(model):
        return estimates.estimate(model, name)
    if count_axes(model) > MOST_AXES:
        raise ValueError(
            f"{name} would have {count_axes(model)} axes of states and covariates, and the limit "
            f"is {MOST_AXES}. Use predict() at the points that you need, or linearize()."
        )
    axes = _axes(model, most or (_MOST_NUMBERS if model.about.points else _USUAL_NUMBERS))
    trailing, units, coords = model.layout(name)
    dims = [axis.dims[0] for axis in axes.values()]
    shape = [axis.size for axis in axes.values()] + [len(model.names)] * len(trailing)
    for axis in axes.values():
        coords |= {str(dim): axis[dim] for dim in axis.dims}
    if model.several:
        attrs, facts = estimates.facts(model, name)
        coords |= facts | {"count": _counts(model, axes)}
    else:
        # The curve that is averaged over the covariates lends its axis, its counts and its facts.
        curve = estimates.estimate(model, name)
        attrs, dims, shape = curve.attrs, [curve.dims[-1], *dims], [curve.shape[-1], *shape]
        coords = {str(key): coord for key, coord in curve.coords.items()} | coords

    numbers = {j: axis.values for j, axis in axes.items()}
    # A task must not hold the whole grid's records or labels.
    bare = replace(model, records=None, coords=xr.Coordinates())
    tabulate, records = partial(_table, bare, name, numbers, shape), model.records
    if model.lazy:
        chunks = ((4,), *records.chunks, *((size,) for size in shape))
        new = [0, *range(records.ndim + 1, len(chunks))]
        meta = np.empty((0,) * len(chunks))
        table = records.map_blocks(tabulate, new_axis=new, chunks=chunks, meta=meta)
    else:
        table = tabulate(records)
    every = (*model.dims, *dims, *trailing)
    for k, column in enumerate(("stderr", "lower", "upper"), 1):
        coords[column] = xr.Variable(every, table[k], {"long_name": DESCRIBED[column], **units})
    return model.array(xr.Variable(every, table[0], attrs), name, **coords)


def _axes(model: Model, most: int) -> dict[int, xr.DataArray]:
    """The axes by their input, but for the states of one variable, which the fit has chosen."""
    assert model.structure is not None
    d = len(model.names)
    budget = min(most, _MOST_ON_GRID / model.records.size) / d**2
    if model.structure.inputs.remembers:
        budget = min(budget, _MOST_NUMBERS / _COST_OF_MEMORY / d**2)
    wanted = {j: WANTED[each.kind] for j, each in model.input_covariates.items()}
    if model.several:
        wanted = dict.fromkeys(range(d), model.about.points or WANTED["state"]) | wanted
    else:
        budget /= len(QUANTILES if model.x is None else model.x)
    counts = counts_within(list(wanted.values()), budget)
    return {
        j: (state_axis if j < d else covariate_axis)(model, j, count)
        for j, count in zip(wanted, counts, strict=True)
    }


def _table(
    model: Model, name: str, numbers: dict[int, Array], shape: list[int], records: Array
) -> Array:
    """The value, its standard error and its bounds, as (column, fits..., axes...)."""
    from xdiff._results import surfaces  # It loads numba.

    assert model.structure is not None
    flat, width = records.reshape(-1), len(model.structure.inputs)
    axes = {} if model.several else {0: states_of(flat, model.x)}
    axes |= {j: values[None] for j, values in numbers.items()}
    raw = np.zeros((len(axes[0]), *shape[: len(axes)], width))
    for k, (j, values) in enumerate(axes.items()):
        raw[..., j] = np.expand_dims(values, [1 + i for i in range(len(axes)) if i != k])
    raw = raw.reshape(len(raw), -1, width)
    given = np.isin(np.arange(width), list(axes))
    value, stderr = surfaces.surface(model, flat, name, raw, given, errors=True)
    table = np.array([value, stderr, *surfaces.band(flat, value, stderr, Z95)])
    shown = inside(model, flat, raw)
    if not model.several and model.period is None:
        shown &= within(own_range(flat, bool(model.dims)), raw[..., 0])
    table[:, ~shown] = np.nan
    return table.reshape(4, *records.shape, *shape)


def _counts(model: Model, axes: dict[int, xr.DataArray]) -> xr.Variable:
    """About how many increments start near each state of several variables.

    The fit keeps only a sample of them, so this is a kernel density of Scott's bandwidth.
    """
    from xdiff._results.fitted import Fitted

    d, good = len(model.names), succeeded(model.flat)
    records = model.flat[good]
    states = Fitted.of(model, records).states
    width = states.std(1, keepdims=True) * states.shape[1] ** (-1 / (d + 4)) + 1e-300
    operands: list[Any] = []
    for j in range(d):
        x = axes[j].values
        cuts = np.r_[-np.inf, (x[1:] + x[:-1]) / 2, np.inf]
        operands += [
            np.diff(scipy.special.ndtr((cuts - states[..., [j]]) / width[..., [j]])),
            [0, 1, 2 + j],
        ]
    shares = np.einsum(*operands, [0, *range(2, 2 + d)], optimize=True) / states.shape[1]
    counts = np.zeros((good.size, math.prod(shares.shape[1:])), np.int64)
    counts[good] = np.rint(shares.reshape(len(records), -1) * records["nobs"][:, None])
    return model.variable(
        counts.reshape(-1, *shares.shape[1:]),
        *model.state_dims,
        long_name="estimated number of increments near the state",
    )
