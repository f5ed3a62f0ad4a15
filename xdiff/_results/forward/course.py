"""The course that paths will take: their stamps, and the covariates at those."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._paths.axis import as_index
from xdiff._paths.covariates import Covariate
from xdiff._paths.future import Cadence
from xdiff._paths.schedules import DAY, Monthly, Weekly
from xdiff._paths.units import days_in
from xdiff._results.forward.process import Process
from xdiff._results.model import Model
from xdiff._results.points import numbers_at
from xdiff._types import Array

#: A driver's label is a stamp's within this part of a step.
_SAME_TIME = 1e-3
_WITH_WEEKENDS = ("week", "month", "year")


def stamps_from(cadence: Cadence, starts: Any, n_steps: int) -> Array:
    """Labels (start, n_steps + 1): each start, and the stamps that follow it."""
    try:
        later = cadence.following(starts, n_steps)
    except (OverflowError, pd.errors.OutOfBoundsDatetime, pd.errors.OutOfBoundsTimedelta):
        if cadence.axis.spelling != "ns":
            raise
        # Nanoseconds end in the year 2262.
        return stamps_from(
            replace(cadence, axis=replace(cadence.axis, spelling="us")), starts, n_steps
        )
    first = np.asarray(as_index(starts))
    if later.dtype.kind in "mM":
        first = first.astype(later.dtype)
    return np.concatenate([first[:, None], later], axis=1)


def stretched(cadence: Cadence, dt: float, usual: float, unit: str) -> Cadence:
    """A cadence of fixed steps ``dt`` in place of the ``usual`` ones, both in this time unit."""
    if np.isclose(factor := dt / usual, 1, rtol=1e-3):
        return cadence
    step, rule = cadence.step, cadence.schedule
    # A market's week, month and year are the calendar's, with the days that are shut.
    if isinstance(rule, Weekly) and unit in _WITH_WEEKENDS and cadence.axis.form != "number":
        step = usual * days_in(unit, cadence.axis.year) * DAY
    if isinstance(rule, Monthly):
        if np.isclose(months := rule.months * factor, round(months), rtol=0.01):
            return replace(cadence, schedule=replace(rule, months=round(months)))
        if cadence.axis.form not in ("number", "months"):
            step = rule.months * cadence.axis.year / 12 * DAY
    return replace(cadence, step=step * factor, schedule=None)


def checked_at(model: Model, at: Any, extra: tuple[Hashable, ...] = ()) -> dict[Hashable, Any]:
    if at is None:
        return {}
    if not isinstance(at, Mapping | pd.DataFrame):
        raise TypeError(f"at= maps the names of covariates to values, got {type(at).__name__}.")
    known = [*(each.keyword for each in model.covariates if each.kind != "memory"), *extra]
    keywords: dict[Hashable, str] = {each.name: each.keyword for each in model.covariates}
    given = {name if name in known else keywords.get(name, name): at[name] for name in at}
    unknown = [name for name in given if name not in known]
    if unknown and not isinstance(at, xr.Dataset | pd.DataFrame):
        takes = f"can be given only {known}" if known else "has no covariate that at= can set"
        raise ValueError(f"at= has {unknown[0]!r}, and this fit {takes}.")
    return {name: value for name, value in given.items() if name in known}


def driver_along(
    name: Hashable,
    given: Any,
    cadence: Cadence | None,
    stamps: Array,
    cells: xr.DataArray,
    first: int,
    lead: Hashable,
) -> Array:
    """A driver at ``stamps`` (start, step + 1), as (cell or 1, start, step + 1); NaN if unknown.

    It is a number, values by time's labels, or values in order from the stamp ``first`` on. A
    DataArray may also have the dimensions of ``cells``.
    """
    count = stamps.shape[1]
    if isinstance(given, pd.Series):
        labelled = not isinstance(given.index, pd.RangeIndex)
        given = xr.DataArray(
            given.to_numpy(), {"time": given.index} if labelled else None, ["time"]
        )
    elif not isinstance(given, xr.DataArray):
        given = xr.DataArray(np.asarray(given))
    if given.dtype.kind not in "iufb":
        raise TypeError(f"at= needs numbers for {name!r}, got {given.dtype} values.")
    shared = {dim: cells.indexes[dim] for dim in given.indexes if dim in cells.indexes}
    given = given.astype(float).reindex(shared)
    along = [dim for dim in given.dims if dim not in cells.dims]
    if len(along) > 1:
        raise ValueError(
            f"The driver {name!r} has the dimensions {along} in at=. It may vary along time and "
            "over the cells; for several scenarios, call once for each."
        )
    sizes = dict(cells.sizes) if given.ndim > len(along) else {}
    sizes |= {dim: given.sizes[dim] for dim in along}
    values = given.variable.set_dims(sizes).values.reshape(-1, sizes[along[0]] if along else 1)
    if not along:
        return np.broadcast_to(values[..., None], (len(values), *stamps.shape))

    if along[0] in given.indexes and along[0] != lead and cadence is not None:
        places, own = cadence.axis.numbers(stamps), pd.Index(cadence.axis.numbers(given[along[0]]))
        if own.has_duplicates:
            raise ValueError(f"The driver {name!r} has a repeated time in at=. Keep one of each.")
        order, near = own.argsort(), _SAME_TIME * np.diff(places).min()
        found = own[order].get_indexer(places.ravel(), method="nearest", tolerance=near)
        found = np.where(found >= 0, order[found], -1).reshape(stamps.shape)
    else:
        if values.shape[1] < count - 1 - first:
            raise ValueError(
                f"at= has {values.shape[1]} values of {name!r}, too few for {count - 1} steps."
            )
        found = np.arange(count) - first
        found = np.broadcast_to(np.where(found < values.shape[1], found, -1), stamps.shape)
    return np.where(found >= 0, values[:, found], np.nan)


def clock_along(covariate: Covariate, at: Mapping[Hashable, Any], stamps: Array) -> Array:
    """A clock's numbers at the stamps, or the one at which ``at`` holds it."""
    if covariate.keyword not in at:
        return covariate.number_at_time(stamps)
    if np.size(held := at[covariate.keyword]) != 1:
        raise ValueError(
            f"at= holds {covariate.keyword!r} at one value. To let it run, leave it out, and give "
            "the first date."
        )
    if np.isnan(number := np.ravel(numbers_at(covariate, held))[0]):
        raise ValueError(f"at= cannot hold {covariate.keyword!r} at a missing value.")
    return np.full(stamps.shape, number)


def standard_course(
    process: Process,
    numbers: Mapping[str, Array],
    at: Mapping[Hashable, Any],
    shape: tuple[int, ...],
    instants: bool = False,
) -> tuple[Array, Array]:
    """Standard inputs (start, step + 1, input) from each covariate's numbers, and their pace.

    The state and the memory are NaN. Numbers are those of stamps, or with ``instants`` of the
    process itself, which differs where monthly means stand at midmonth. So do those in ``at``.
    """
    frame, covariates = process.frame, process.model.covariates
    inputs, pace = np.full((*shape, len(frame.inputs)), np.nan), frame.pace[0].copy()
    for j, owner in enumerate(frame.inputs.owners):
        if owner >= 0 and (name := covariates[owner].keyword) in numbers:
            shift = process.shift[j] if instants or name in at else 0.0
            inputs[..., j] = (numbers[name] - shift - frame.centre[0, j]) / frame.scale[0, j]
            pace[j] *= name not in at
    return inputs, pace


def require_driver(name: Hashable, values: Array, stamps: Array) -> None:
    """Raise unless some cell has the driver at the start of each step."""
    if (unknown := ~np.isfinite(values[..., :-1]).any(0)).any():
        raise ValueError(
            f"The driver {name!r} has no value at {stamps[:, :-1][unknown][0]}. Give its future "
            f"with at={{{name!r}: ...}}: a number, or values over time."
        )
