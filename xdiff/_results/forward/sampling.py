"""`simulate`: paths of a fitted model."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._paths.axis import as_index
from xdiff._paths.dims import holds_dates
from xdiff._paths.drivers import as_driver
from xdiff._paths.future import Cadence
from xdiff._paths.schedules import Weekly
from xdiff._paths.stamps import Scale
from xdiff._paths.timing import Duration, Timing
from xdiff._results.estimates import typical_dt
from xdiff._results.forward import course
from xdiff._results.forward.ensemble import LANES, Stepper, Walkers, require_own_step, run, wrap
from xdiff._results.forward.fits import processes
from xdiff._results.forward.labels import by_variable
from xdiff._results.forward.process import Process
from xdiff._results.model import Model, in_threads, succeeded
from xdiff._simulate import check_counts, time_coordinate
from xdiff._types import Array, Seed

#: Marks a time axis to which the ``dt`` of the fit does not apply.
SIMULATED = "time of the fitted model"


def simulate(
    model: Model,
    n_paths: int,
    n_steps: int,
    dt: Duration | None,
    x0: Any,
    rng: Seed,
    start: Any,
    at: Any,
    observed: bool,
) -> xr.DataArray | xr.Dataset:
    model.require("sigma2", "drift", purpose="simulate()")
    flat, d, at = model.flat, len(model.names), course.checked_at(model, at)
    check_counts(flat.size * d, n_paths=n_paths, n_steps=n_steps)
    # Covariates run on the axis' own step, from which the mean step of uneven data differs.
    usual = model.about.nominal_dt if model.covariates else typical_dt(model)
    step = usual if dt is None else _length(model, dt)
    taken = {*model.coords, *model.dims, *model.names}
    path_dim, time_dim = (f"simulated_{n}" if n in taken else n for n in ("path", "time"))
    cadence, stamps = _stamps(model, start, at, None if dt is None else step, n_steps)
    if cadence is None:
        stamps = step * stamps
        times = time_coordinate(time_dim, stamps[0], model.about.time_unit)
        times.attrs["comment"] = SIMULATED
    else:
        times = xr.Variable(time_dim, as_index(stamps[0]), cadence.axis.attrs)
    numbers = _covariates(model, at, cadence, stamps)

    paths, fits = np.full((d, flat.size, n_paths, n_steps + 1), np.nan), succeeded(flat)
    if x0 is not None:
        paths[:, fits, :, 0] = _starts(model, x0, n_paths)[:, fits].swapaxes(0, 1)
    seed, fits = int(np.random.default_rng(rng).integers(2**63)), np.flatnonzero(fits)

    def some(part: slice) -> None:
        for f, process in zip(fits[part], processes(model, fits[part]), strict=True):
            own = {name: values[f % len(values)] for name, values in numbers.items()}
            if all(np.isfinite(values[:, :-1]).all() for values in own.values()):
                way = course.standard_course(process, own, at, stamps.shape, not observed)
                _fill(process, step, observed, *way, x0 is None, [seed, f], paths[:, f])

    in_threads(some, fits.size, 4000 + 4 * n_paths * n_steps)
    dims = (*model.dims, path_dim, time_dim)
    paths = paths.reshape(d, *model.records.shape, n_paths, n_steps + 1)
    return by_variable(model, paths, dims, model.coords.assign({time_dim: times}))


def _length(model: Model, dt: Duration) -> float:
    """A step in the time unit. A duration is read on the record's calendar.

    That of the record's own step is one step, as a day is one of a year's 252 trading days.
    """
    cadence = Cadence(**(model.about.cadence or {}))
    timing = Timing(Scale(year=cadence.axis.year), True, dt, model.about.time_unit, None)
    length, duration = timing.length(dt, "dt"), np.asarray(dt).dtype.kind not in "iuf"
    if duration and isinstance(cadence.schedule, Weekly) and cadence.axis.form == "datetime":
        own = pd.Timedelta(dt) == pd.Timedelta(microseconds=cadence.step)
        return model.about.nominal_dt if own else length
    return length


def _stamps(
    model: Model, start: Any, at: Mapping[Hashable, Any], step: float | None, n_steps: int
) -> tuple[Cadence | None, Array]:
    """The stamps (1, step + 1) in the record's labels; or without a clock, the steps counted."""
    clocks = [c for c in model.covariates if c.kind in ("cycle", "time") and c.keyword not in at]
    dated = any(
        holds_dates(coord.variable) and coord.ndim == 1 and coord.dims[0] not in model.dims
        for name, value in at.items()
        if isinstance(value, xr.DataArray | pd.Series) and value.dtype.kind in "iufb"
        for coord in as_driver(value, name).coords.values()
    )
    if start is None and not clocks and not dated:
        return None, np.arange(n_steps + 1)[None]
    if model.about.cadence is None:
        raise ValueError(
            "This fit was saved without its record's dates, so start= cannot be placed. Fit again, "
            "or leave start= out."
        )
    cadence = Cadence(**model.about.cadence)
    if step is not None:
        cadence = course.stretched(cadence, step, model.about.nominal_dt, model.about.time_unit)
    first = cadence.parse(cadence.first if start is None else start)
    return cadence, course.stamps_from(cadence, [first], n_steps)


def _covariates(
    model: Model, at: Mapping[Hashable, Any], cadence: Cadence | None, stamps: Array
) -> dict[str, Array]:
    """The numbers of each clock and driver, as (fit or 1, 1, step + 1)."""
    numbers, cells = {}, model.array(model.variable(np.zeros(model.records.size)))
    middles = stamps if cadence is None else cadence.middles(stamps)
    for covariate in model.covariates:
        name = covariate.keyword
        if covariate.kind == "driver":
            given = at.get(name, np.nan)
            numbers[name] = course.driver_along(name, given, cadence, stamps, cells, 0, None)
            course.require_driver(model, name, numbers[name], stamps)
        elif covariate.kind != "memory":
            numbers[name] = course.clock_along(covariate, at, middles)[None]
    return numbers


def _starts(model: Model, x0: Any, n_paths: int) -> Array:
    """As (variable, fit, path)."""
    names = list(model.names)
    if isinstance(x0, xr.DataArray) and model.several:
        holders = [dim for dim in x0.dims if dim in ("variable", model.about.variable_dim)]
        x0 = x0.to_dataset(holders[0]) if holders and holders[0] in x0.indexes else x0
    if isinstance(x0, Mapping) or (model.several and isinstance(x0, pd.Series)):
        given = {str(name): x0[name] for name in x0.keys()}  # noqa: SIM118
        if missing := [name for name in names if name not in given]:
            raise ValueError(f"x0 lacks {missing}. Give a start for each of {names}.")
        parts = [given[name] for name in names]
    elif model.several and np.ndim(x0):
        if np.shape(x0)[-1] != len(names):
            raise ValueError(f"x0 has shape {np.shape(x0)}. Map each of {names} to its start.")
        parts = list(np.moveaxis(np.asarray(x0), -1, 0))
    else:
        parts = [x0] * len(names)
    return np.array([_spread(model, part, n_paths) for part in parts], float)


def _spread(model: Model, x0: Any, n_paths: int) -> Array:
    """As (fit, path). A DataArray's dimension that the fit lacks runs over the paths."""
    try:
        if isinstance(x0, xr.DataArray):
            x0 = x0.reindex({d: model.coords[d] for d in model.dims if d in x0.indexes}).variable
            (own,) = [dim for dim in x0.dims if dim not in model.dims] or ["__path__"]
            sizes = dict(zip(model.dims, model.records.shape, strict=True))
            x0 = x0.set_dims({**sizes, own: n_paths}).values
        return np.broadcast_to(x0, (*model.records.shape, n_paths)).reshape(-1, n_paths)
    except ValueError:
        raise ValueError(
            f"x0 has shape {np.shape(x0)}. Give one number, one for each of the {n_paths} paths, "
            "or a DataArray over the fit's cells."
        ) from None


def _fill(
    process: Process,
    step: float,
    observed: bool,
    inputs: Array,
    pace: Array,
    draw: bool,
    seed: list[int],
    paths: Array,
) -> None:
    """Fill in the paths (variable, path, time) of one fit, from their first values or a draw."""
    count, level, scale = paths.shape[1], process.level(inputs[:, 0]).T, process.scale[:, None]
    if draw:
        states = process.draw_states(np.random.default_rng(seed), count, inputs[0, 0])
        paths[..., 0] = level + scale * states
    walkers = Walkers.at_rest(((paths[..., 0] - level) / scale)[None], paths[None, ..., 0])
    require_own_step(process, step)
    stepper = Stepper(process, step, observed, min(count, LANES), None)
    out = paths[None, ..., 1:].transpose(0, 3, 1, 2)
    run([stepper], np.zeros(out.shape[:2], np.int8), walkers, inputs, pace, [*seed, 1], out)
    wrap(process, paths)
