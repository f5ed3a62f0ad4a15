"""`forecast`: ensembles of future observations, each from what was known at its start."""

import math
import os
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._moments.memory import AT_REST
from xdiff._paths import Paths
from xdiff._paths.axis import as_index
from xdiff._paths.drivers import named_driver, read_driver
from xdiff._paths.future import Cadence, cadence_of
from xdiff._paths.stamps import local_dates
from xdiff._paths.tables import from_pandas
from xdiff._results.forward import course
from xdiff._results.forward.ensemble import LANES, OWN_STEP, Stepper, Walkers, run, wrap
from xdiff._results.forward.innovations import Innovations
from xdiff._results.forward.labels import by_variable
from xdiff._results.forward.process import processes
from xdiff._results.forward.reading import CLOCK, MARGIN, Reading, boxes, group_codes, read
from xdiff._results.model import Model, in_threads, untaken
from xdiff._simulate import check_counts
from xdiff._types import Array, Seed

#: A history of fewer times may not show its own cadence, and takes the fit's if they agree.
_SHORT = 64
#: The history is filtered in blocks of about so many values.
_BLOCK = 1 << 16
#: A forecast may take this share of the machine's memory. Whoever scores it needs the rest.
_SHARE_OF_MEMORY = 0.5


@dataclass(frozen=True)
class _Origins:
    """What is known at each start, as (series, path, init, ...); NaN where there is no value."""

    state: Array
    doubt: Array
    value: Array
    memory: Array


def forecast(
    model: Model, history: Any, n_steps: int, init: Any, n_paths: int, at: Any, rng: Seed
) -> xr.DataArray | xr.Dataset:
    model.require("sigma2", "drift", purpose="forecast()")
    check_counts(0, n_paths=n_paths, n_steps=n_steps)
    group = model.about.group_dim
    at = course.checked_at(model, at, (group,) if group else ())
    history, single = _two_times(model, history)
    stand_ins = {name: partial(_past_driver, name, value) for name, value in at.items()}
    reading = read(model, history, drivers=stand_ins)
    paths, d = reading.paths, reading.inputs.variables
    labels = _labels(paths)
    places = _places(labels[:1] if single else labels, init)
    outer = reading.shape[:-1]
    _check_size(d * math.prod(outer) * len(places) * int(n_steps) * int(n_paths))

    taken = {*paths.source.dims, *paths.source.coords, *(each.name for each in paths.variables)}
    taken -= {paths.roles.time, paths.roles.stamps}
    dims = tuple(untaken(name, taken) for name in ("init", "lead", "member"))
    template = _template(paths)
    cadence = _cadence(model, paths, labels)
    stamps = course.stamps_from(cadence, labels[places], n_steps)
    numbers = _covariates(model, reading, at, cadence, stamps, places, template, dims[1])
    fits = _fits(model, reading, at, stamps, places)
    clocks = np.asarray(reading.clocks)
    origins = _origins(model, reading, clocks, places)
    if np.isnan(origins.state).all():
        raise ValueError(
            f"The history has no value with a fit at {labels[places[-1]]}, so nothing can start "
            "there. Choose a time that has one with init=."
        )

    out = np.empty((d, *fits.shape, n_paths))
    seed, steps = int(np.random.default_rng(rng).integers(2**63)), clocks[..., CLOCK.index("dt")]

    def some(part: slice) -> None:
        for k in range(part.start, part.stop):
            own = {name: values[k] for name, values in numbers.items()}
            _of_series(model, origins, k, fits[k], own, at, steps.flat[k], [seed, k], out[:, k])

    in_threads(some, len(fits), out[:, 0].size + 20_000)
    coords = template.coords.assign(
        {
            dims[0]: (dims[0], labels[places], {"long_name": "time of the last value used"}),
            dims[1]: (dims[1], np.arange(1, n_steps + 1), {"long_name": "steps ahead"}),
            dims[2]: np.arange(n_paths),
            untaken("valid_time", taken): (dims[:2], stamps[:, 1:]),
        }
    )
    values = out.reshape(d, *outer, len(places), n_steps, n_paths)
    dataset = paths.state.dataset is not None and paths.state.holder is None
    return by_variable(model, values, (*template.dims, *dims), coords, dataset)


def _check_size(values: int) -> None:
    try:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError):  # Windows does not say.
        memory = 1 << 34
    if 8 * values > _SHARE_OF_MEMORY * memory:
        raise ValueError(
            f"This forecast is too large: it would take {8 * values / 1e9:,.1f} GB, and the limit "
            f"is half of the memory, {_SHARE_OF_MEMORY * memory / 1e9:,.1f} GB. Ask for fewer "
            "starts with init=, or fewer members with n_paths=."
        )


def _two_times(model: Model, history: Any) -> tuple[Any, bool]:
    """A history of one time gets the next too, without a value. Also says whether it did."""
    if model.about.cadence is None:
        return history, False
    if isinstance(history, pd.Series | pd.DataFrame) and len(history) == 1:
        table = from_pandas(history)
        history = table["values"] if isinstance(history, pd.Series) else table
    if not isinstance(history, xr.DataArray | xr.Dataset):
        return history, False
    time = model.about.reading["time_dim"]
    if time in history.coords and not history[time].ndim:
        history = history.expand_dims(time)
    if history.sizes.get(time) != 1:
        return history, False
    history = history if time in history.coords else history.assign_coords({time: [0]})
    stamps = course.stamps_from(Cadence(**model.about.cadence), history[time], 1)
    return history.reindex({time: as_index(stamps[0])}), True


def _labels(paths: Paths) -> pd.Index:
    """The history's times, in order."""
    if paths.roles.stamps is None or paths.ordering is None:
        return pd.RangeIndex(paths.values.shape[-1])
    coord = paths.source[paths.roles.stamps].variable
    if coord.ndim > 1:
        raise ValueError(
            "A forecast needs times that all paths share, and these have their own. Pick one."
        )
    return as_index(coord)[paths.ordering.take(np.arange(coord.size))]


def _places(labels: pd.Index, init: Any) -> Array:
    """The positions among the labels that ``init`` names."""
    if init is None:
        return np.array([len(labels) - 1])
    positions = xr.DataArray(np.arange(len(labels)), {"time": labels.rename("time")}, ["time"])
    if isinstance(init, xr.DataArray) or (not isinstance(init, slice) and np.ndim(init)):
        init = as_index(init)
    try:
        places = np.ravel(positions.sel(time=init))
    except (KeyError, TypeError, ValueError):
        places = np.empty(0, int)
    if not places.size:
        raise ValueError(
            f"init= must be among the history's times, which run from {labels[0]} to {labels[-1]}."
        )
    return places


def _template(paths: Paths) -> xr.DataArray:
    """An array over the cells and the paths, with their coordinates."""
    source, time = paths.source, paths.roles.time
    dims = paths.roles.order[:-1]
    timed = [name for name, coord in source.coords.items() if time in coord.dims]
    values = np.broadcast_to(0, [source.sizes[dim] for dim in dims])
    return xr.DataArray(values, source.coords.to_dataset().drop_vars(timed).coords, dims)


def _cadence(model: Model, paths: Paths, labels: pd.Index) -> Cadence:
    own = cadence_of(paths)
    if len(labels) >= _SHORT or model.about.cadence is None:
        return own
    fitted = Cadence(**model.about.cadence)
    if (fitted.axis.form, fitted.axis.calendar) != (own.axis.form, own.axis.calendar):
        return own
    fitted = Cadence(own.axis, own.first, own.last, fitted.step, fitted.schedule)
    expected = own.axis.numbers(fitted.following(labels[:-1], 1)[:, 0])
    return fitted if np.mean(expected == own.axis.numbers(labels[1:])) >= 0.5 else own


def _past_driver(name: Hashable, given: Any, paths: Paths) -> Any:
    """For a history without the driver: what ``at`` says of its times, which may be nothing."""
    values = np.full((1,) * paths.values.ndim, given if np.isscalar(given) else np.nan, float)
    if isinstance(given, xr.DataArray | pd.Series):
        with suppress(ValueError):
            values = read_driver(named_driver(given.rename(name), paths, None), paths)
    return values


def _covariates(
    model: Model,
    reading: Reading,
    at: Mapping[Hashable, Any],
    cadence: Cadence,
    stamps: Array,
    places: Array,
    template: xr.DataArray,
    lead: Hashable,
) -> dict[str, Array]:
    """The numbers of each clock and driver, as (series, path, init, step + 1)."""
    numbers, past = {}, iter(reading.arrays[reading.inputs.variables :])
    series = math.prod(reading.paths.cell_shape)
    for covariate in model.covariates:
        name = covariate.keyword
        if covariate.kind == "memory":
            continue
        if covariate.kind == "driver":
            given = at.get(name, np.nan)
            values = course.driver_along(name, given, cadence, stamps, template, 1, lead)
            values = np.broadcast_to(values, (template.size, *stamps.shape)).copy()
            # The first step starts in the history, which knows its driver.
            known = np.asarray(next(past)[..., places]).reshape(values.shape[:2])
            values[..., 0] = np.where(np.isnan(known), values[..., 0], known)
            course.require_driver(name, values, stamps)
        else:
            values = course.clock_along(covariate, at, stamps)
            if name not in at:  # The fit saw each stamp at the middle of its bounds, if it had any.
                ticks = reading.context.ticks
                ticks = places if ticks is None else ticks.ravel()[places]
                values = values + (covariate.along(reading.paths)(ticks) - values[:, 0])[:, None]
        values = np.broadcast_to(values, (template.size, *stamps.shape))
        numbers[name] = values.reshape(series, -1, *stamps.shape)
    return numbers


def _fits(
    model: Model, reading: Reading, at: Mapping[Hashable, Any], stamps: Array, places: Array
) -> Array:
    """The fit of each step, (series, path, init, step), or −1. Groups take turns."""
    fits = reading.fits.reshape(-1, reading.fits.shape[-1])
    n_steps, group = stamps.shape[1] - 1, model.about.group_dim
    shape = (len(fits), math.prod(reading.shape[:-1]) // len(fits), len(places), n_steps)
    if reading.paths.groups is None:
        return np.broadcast_to(fits[..., None, None], shape)
    codes = np.empty(shape, int)
    codes[:] = np.broadcast_to(reading.paths.groups.codes, reading.shape)[..., places].reshape(
        *shape[:3], 1
    )
    base, _, part = (model.about.reading["by"] or "").partition(".")
    if group in at:
        if np.ndim(at[group]) and np.shape(at[group]) != (n_steps,):
            raise ValueError(f"at= needs one label of {group!r}, or one for each lead.")
        later = np.broadcast_to(group_codes(model, np.asarray(at[group])), n_steps)
        if (later < 0).any():
            raise ValueError(f"at= has a label of {group!r} that is none of the fit's groups.")
        codes[..., 1:] = later[:-1]
    elif part:
        attrs = reading.paths.source[base].attrs
        dates = local_dates(xr.Variable(base, as_index(stamps[:, :-1]), attrs), base)
        labels = xr.DataArray(dates, {base: dates})[f"{base}.{part}"].values
        codes[..., 1:] = group_codes(model, labels).reshape(shape[2:])[:, 1:]
    elif n_steps > 1 and reading.paths.roles.time in reading.paths.source[base or group].dims:
        raise ValueError(
            f"The fit is grouped by {group!r}, whose future is unknown. Give it with "
            f"at={{{group!r}: ...}}: one label, or one for each lead."
        )
    return np.where(codes >= 0, fits[np.arange(len(fits))[:, None, None, None], codes], -1)


def _origins(model: Model, reading: Reading, clocks: Array, places: Array) -> _Origins:
    """Filter the history up to each start."""
    outer, d, axes = reading.shape[:-1], reading.inputs.variables, reading.context.cell_axes
    found = np.full((*outer, len(places), d, 3 + len(AT_REST)), np.nan)
    for window in np.unique(places // _BLOCK):
        chosen = np.flatnonzero(places // _BLOCK == window)
        times = slice(max(places[chosen].min() - MARGIN, 0), places[chosen].max() + 1)
        arrays = [np.asarray(each[..., times]) for each in reading.arrays]
        for box in boxes(outer, max(_BLOCK // (d * (times.stop - times.start)), 1)):
            own, cells = [each[box] for each in arrays], box[:axes]
            context = reading.context.within((*box, times))
            past = Innovations(
                model, reading.inputs, context, own, clocks[cells], reading.fits[cells]
            )
            if not (size := past.increments.size):
                continue
            memory = np.broadcast_to(AT_REST, (size, d, len(AT_REST)))
            memory = memory if past.memory is None else past.memory.transpose(2, 0, 1)
            table = np.dstack([past.state, past.doubt, np.stack(past.increments.x, -1), memory])
            rows = past.increments.unpack(np.arange(size, dtype=float)).reshape(own[0].shape)
            rows = rows[..., places[chosen] - times.start]
            picked = table[np.nan_to_num(rows).astype(int)]
            found[box][..., chosen, :, :] = np.where(
                np.isnan(rows)[..., None, None], np.nan, picked
            )
    found = found.reshape(math.prod(outer[:axes]), -1, *found.shape[-3:])
    return _Origins(found[..., 0], found[..., 1], found[..., 2], found[..., 3:])


def _of_series(
    model: Model,
    origins: _Origins,
    series: int,
    fits: Array,
    numbers: Mapping[str, Array],
    at: Mapping[Hashable, Any],
    step: float,
    seed: list[int],
    out: Array,
) -> None:
    """Fill in ``out`` (variable, path, init, lead, member) for one series."""
    d, (n_steps, members) = len(out), out.shape[-2:]
    known = np.unique(fits[fits >= 0])
    if not known.size or np.isnan(origins.state[series]).all():
        out[:] = np.nan
        return
    rng, each = np.random.default_rng(seed), processes(model, known)
    step = step if abs(step / each[0].step - 1) > OWN_STEP else each[0].step
    steppers = [Stepper(process, step, True, min(members, LANES), rng) for process in each]
    inputs, pace = course.standard_course(each[0], numbers, at, (*fits.shape[:2], n_steps + 1))

    state, doubt, value = (
        a[series].reshape(-1, d, 1) for a in (origins.state, origins.doubt, origins.value)
    )
    shape = (len(state), d, members)
    # A clock that is held has its own mean, from which the anomaly is then measured.
    if any(c.keyword in at for c in model.covariates if c.kind != "driver"):
        level = each[0].level(inputs[..., 0, :]).reshape(-1, d, 1)
        state = (value - level) / each[0].scale[:, None]
    if (doubt > 0).any():
        state = state + np.sqrt(doubt) * rng.standard_normal(shape)
    memory = origins.memory[series].reshape(len(state), d, 1, -1)
    walkers = Walkers(
        np.broadcast_to(state, shape),
        np.broadcast_to(value, shape),
        np.broadcast_to(memory, (*shape, memory.shape[-1])),
    )
    for values in numbers.values():
        fits = np.where(np.isnan(values[..., :-1]), -1, fits)
    which = np.where(fits >= 0, np.searchsorted(known, fits), -1).reshape(-1, n_steps)
    flat = out.reshape(d, -1, n_steps, members).transpose(1, 2, 0, 3)
    run(
        steppers,
        which,
        walkers,
        inputs.reshape(len(which), n_steps + 1, -1),
        pace,
        [*seed, 1],
        flat,
    )
    wrap(each[0], out)
