"""The course that paths will take: their stamps, and the covariates at those."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._moments.sentinels import Extremes
from xdiff._paths.axis import as_index
from xdiff._paths.conventions import with_coordinates
from xdiff._paths.covariates import Covariate
from xdiff._paths.dims import find_stamps
from xdiff._paths.drivers import as_driver
from xdiff._paths.future import Cadence
from xdiff._paths.matching import Times, at_labels, at_times
from xdiff._paths.schedules import DAY, Monthly, Weekly
from xdiff._paths.tables import from_pandas
from xdiff._paths.units import days_in, require_units
from xdiff._results.forward.process import Process
from xdiff._results.model import Model, succeeded
from xdiff._results.points import numbers_at
from xdiff._types import Array

_WITH_WEEKENDS = ("week", "month", "year")
#: A driver's usual range, in standard deviations about its mean.
_USUAL_DEVIATIONS = 5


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
    if isinstance(at, pd.DataFrame):  # A range of rows is no time, but a column may be.
        at = from_pandas(at.reset_index(drop=True) if isinstance(at.index, pd.RangeIndex) else at)
    at = with_coordinates(at) if isinstance(at, xr.Dataset) else at
    known = [*(each.keyword for each in model.covariates if each.kind != "memory"), *extra]
    keywords: dict[Hashable, str] = {each.name: each.keyword for each in model.covariates}
    given = {name if name in known else keywords.get(name, name): at[name] for name in at}
    unknown = [name for name in given if name not in known]
    if unknown and not isinstance(at, xr.Dataset):
        takes = f"can be given only {known}" if known else "has no covariate that at= can set"
        raise ValueError(f"at= has {unknown[0]!r}, and this fit {takes}.")
    for each in (each for each in model.covariates if each.kind == "driver"):
        units = getattr(given.get(each.keyword), "attrs", {}).get("units", "")
        require_units(each.keyword, each.units, str(units))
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
    if not isinstance(given, xr.DataArray | pd.Series):
        given = xr.DataArray(np.asarray(given))
    if given.dtype.kind not in "iufb":
        raise TypeError(f"at= needs numbers for {name!r}, got {given.dtype} values.")
    given = as_driver(given, name)
    given = at_labels(given, cells, cells.dims, f"The driver {name!r} in at=")
    along = [dim for dim in given.dims if dim not in cells.dims]
    if len(along) > 1:
        raise ValueError(
            f"The driver {name!r} has the dimensions {along} in at=. It may vary along time and "
            "over the cells; for several scenarios, call once for each."
        )
    sizes = dict(cells.sizes) if given.ndim > len(along) else {}
    own = find_stamps(given, along[0]) if along and along[0] != lead else None
    if own is not None and given[own].ndim == 1 and cadence is not None:
        wanted = Times(cadence.axis, cadence.axis.numbers(stamps))
        steps = dict(zip(("__start__", "__step__"), stamps.shape, strict=True))
        found, _ = at_times(given, own, wanted, tuple(steps))
        return found.set_dims(sizes | steps).values.reshape(-1, *stamps.shape)

    sizes |= {dim: given.sizes[dim] for dim in along}
    values = given.variable.set_dims(sizes).values.reshape(-1, sizes[along[0]] if along else 1)
    if not along:
        return np.broadcast_to(values[..., None], (len(values), *stamps.shape))
    if values.shape[1] < count - 1 - first:
        raise ValueError(
            f"at= has {values.shape[1]} values of {name!r}, too few for {count - 1} steps."
        )
    places = np.arange(count) - first
    places = np.broadcast_to(np.where(places < values.shape[1], places, -1), stamps.shape)
    return np.where(places >= 0, values[:, places], np.nan)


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


def require_driver(model: Model, name: Hashable, values: Array, stamps: Array) -> None:
    """Raise unless some cell has the driver at the start of each step, and none has a code."""
    assert model.structure is not None
    owner = [each.keyword for each in model.covariates].index(str(name))
    fits, j = model.flat[succeeded(model.flat)], list(model.structure.inputs.owners).index(owner)
    centre, reach = fits["frame_centre"][:, j], _USUAL_DEVIATIONS * fits["frame_scale"][:, j]
    usual = np.array([[[np.min(centre - reach), np.max(centre + reach)]]])
    ends = np.array([[[np.fmin.reduce(values, None), np.fmax.reduce(values, None)]]])
    if not np.isnan(code := Extremes(ends).sentinels(usual)[0]):
        raise ValueError(
            f"The driver {name!r} has the value {code:g}, which lies far from the fitted data and "
            "looks like an undeclared missing-value sentinel. Replace it."
        )
    if (unknown := ~np.isfinite(values[..., :-1]).any(0)).any():
        raise ValueError(
            f"The driver {name!r} has no value at {stamps[:, :-1][unknown][0]}. Give its future "
            f"with at={{{name!r}: ...}}: a number, or values over time."
        )
