"""`forecast`: ensembles of future observations, each from what was known at its start."""

import math
import os
from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xdiff._paths.axis import as_index
from xdiff._paths.future import Cadence
from xdiff._paths.stamps import local_dates
from xdiff._results.forward import course
from xdiff._results.forward.ensemble import (
    LANES,
    OWN_STEP,
    Stepper,
    Walkers,
    require_own_step,
    run,
    wrap,
)
from xdiff._results.forward.fits import processes
from xdiff._results.forward.history import (
    Origins,
    future_cadence,
    init_places,
    origins_of,
    past_driver,
    template_of,
    time_labels,
    with_two_times,
)
from xdiff._results.forward.labels import by_variable
from xdiff._results.forward.reading import CLOCK, Reading, check_units, group_codes, read
from xdiff._results.model import Model, in_threads, untaken
from xdiff._simulate import check_counts
from xdiff._types import Array, Seed

#: A forecast may take this share of the machine's memory. Whoever scores it needs the rest.
_SHARE_OF_MEMORY = 0.5


def forecast(
    model: Model, history: Any, n_steps: int, init: Any, n_paths: int, at: Any, rng: Seed
) -> xr.DataArray | xr.Dataset:
    model.require("sigma2", "drift", purpose="forecast()")
    check_counts(0, n_paths=n_paths, n_steps=n_steps)
    group = model.about.group_dim
    at = course.checked_at(model, at, (group,) if group else ())
    history, single = with_two_times(model, history)
    stand_ins = {name: partial(past_driver, name, value) for name, value in at.items()}
    reading = read(model, history, drivers=stand_ins)
    check_units(model, reading)
    paths, d = reading.paths, reading.inputs.variables
    labels = time_labels(paths)
    places = init_places(labels[:1] if single else labels, init, paths)
    outer = reading.shape[:-1]
    _check_size(d * math.prod(outer) * len(places) * int(n_steps) * int(n_paths))

    taken = {*paths.source.dims, *paths.source.coords, *(each.name for each in paths.variables)}
    taken -= {paths.roles.time, paths.roles.stamps}
    dims = tuple(untaken(name, taken) for name in ("init", "lead", "member"))
    template = template_of(paths)
    cadence = future_cadence(model, paths, labels)
    stamps = course.stamps_from(cadence, labels[places], n_steps)
    numbers = _covariates(model, reading, at, cadence, stamps, places, template, dims[1])
    fits = _fits(model, reading, at, cadence.middles(stamps), places)
    clocks = np.asarray(reading.clocks)
    origins = origins_of(model, reading, clocks, places)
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
    dates = cadence.axis.attrs
    coords = template.coords.assign(
        {
            dims[0]: (
                dims[0],
                labels[places],
                {"long_name": "time of the last value used", **dates},
            ),
            dims[1]: (dims[1], np.arange(1, n_steps + 1), {"long_name": "steps ahead"}),
            dims[2]: np.arange(n_paths),
            untaken("valid_time", taken): (dims[:2], stamps[:, 1:], dates),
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
    series, clocks = math.prod(reading.paths.cell_shape), iter(reading.inputs.clocks)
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
            if (unknown := np.isnan(values[..., 0]).all(0)).any():
                raise ValueError(
                    f"The driver {name!r} has no value at {stamps[unknown, 0][0]}, where the "
                    f"forecast starts. Add it to the history: history.assign_coords({name}=...)."
                )
            course.require_driver(model, name, values, stamps)
        else:
            # A running clock reads the history's labels, which need not be written as the fit's.
            clock: Any = next(clocks)
            own, shift = (covariate, 0.0) if name in at else (clock.covariate, clock.shift)
            values = course.clock_along(own, at, cadence.middles(stamps)) + shift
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


def _of_series(
    model: Model,
    origins: Origins,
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
    require_own_step(each[0], step)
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
