"""The history of a forecast: its times, its starts, and what is known at each start."""

import math
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._moments.memory import AT_REST
from xdiff._paths import Paths
from xdiff._paths.axis import as_index
from xdiff._paths.dims import holds_dates, named_like_time
from xdiff._paths.drivers import named_driver, read_driver
from xdiff._paths.future import Cadence, cadence_of
from xdiff._paths.stamps import dated_for, read_stamps
from xdiff._paths.tables import from_pandas
from xdiff._results.forward import course
from xdiff._results.forward.innovations import Innovations
from xdiff._results.forward.reading import MARGIN, Reading, boxes
from xdiff._results.model import Model
from xdiff._types import Array

#: A history of fewer times may not show its own cadence, and takes the fit's if they agree.
_SHORT = 64
#: The history is filtered in blocks of about so many values.
_BLOCK = 1 << 16


@dataclass(frozen=True)
class Origins:
    """What is known at each start, as (series, path, init, ...); NaN where there is no value."""

    state: Array
    doubt: Array
    value: Array
    memory: Array


def with_two_times(model: Model, history: Any) -> tuple[Any, bool]:
    """A history of one time gets the next too, without a value. Also says whether it did."""
    if model.about.cadence is None:
        return history, False
    if isinstance(history, pd.Series | pd.DataFrame) and len(history) == 1:
        table = from_pandas(history)
        history = table["values"] if isinstance(history, pd.Series) else table
    if not isinstance(history, xr.DataArray | xr.Dataset):
        return history, False
    time = model.about.reading["time_dim"]
    if time not in (*history.dims, *history.coords):
        coords = history.coords.variables
        dated = [name for name, coord in coords.items() if coord.size == 1 and holds_dates(coord)]
        time = next(iter(dated or filter(named_like_time, (*history.dims, *coords))), time)
    if time in history.coords and history[time].size == 1 and time not in history.dims:
        history = history.squeeze(history[time].dims)
        history = history.expand_dims(time)
    if history.sizes.get(time) != 1:
        return history, False
    history = history if time in history.coords else history.assign_coords({time: [0]})
    axis = read_stamps(history[time].variable, time).scale.axis
    stamps = course.stamps_from(Cadence(**model.about.cadence).on(axis), history[time], 1)
    return history.reindex({time: as_index(stamps[0])}), True


def time_labels(paths: Paths) -> pd.Index:
    """The history's times, in order."""
    if paths.roles.stamps is None or paths.ordering is None:
        return pd.RangeIndex(paths.values.shape[-1])
    coord = paths.source[paths.roles.stamps].variable
    if coord.ndim > 1:
        raise ValueError(
            "A forecast needs times that all paths share, and these have their own. Pick one."
        )
    return as_index(coord)[paths.ordering.take(np.arange(coord.size))]


def init_places(labels: pd.Index, init: Any, paths: Paths) -> Array:
    """The positions among the labels that ``init`` names."""
    if init is None:
        return np.array([len(labels) - 1])
    wanted = [init.start, init.stop] if isinstance(init, slice) else [init]
    coord = xr.Variable("time", labels, paths.timing.scale.axis.attrs)
    labels = as_index(dated_for(coord, "time", wanted))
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


def template_of(paths: Paths) -> xr.DataArray:
    """An array over the cells and the paths, with their coordinates."""
    source, time = paths.source, paths.roles.time
    dims = paths.roles.order[:-1]
    timed = [name for name, coord in source.coords.items() if time in coord.dims]
    values = np.broadcast_to(0, [source.sizes[dim] for dim in dims])
    return xr.DataArray(values, source.coords.to_dataset().drop_vars(timed).coords, dims)


def future_cadence(model: Model, paths: Paths, labels: pd.Index) -> Cadence:
    own = cadence_of(paths)
    if len(labels) >= _SHORT or model.about.cadence is None:
        return own
    fitted = Cadence(**model.about.cadence)
    if (fitted.axis.form, fitted.axis.calendar) != (own.axis.form, own.axis.calendar):
        return own
    fitted = replace(own, step=fitted.on(own.axis).step, schedule=fitted.schedule)
    return fitted if fitted.share_followed(labels) >= 0.5 else own


def past_driver(name: Hashable, given: Any, paths: Paths) -> Any:
    """For a history without the driver: what ``at`` says of its times, which may be nothing."""
    values = np.full((1,) * paths.values.ndim, given if np.isscalar(given) else np.nan, float)
    if isinstance(given, xr.DataArray | pd.Series):
        with suppress(ValueError):
            values = read_driver(named_driver(given.rename(name), paths, None), paths)
    return values


def origins_of(model: Model, reading: Reading, clocks: Array, places: Array) -> Origins:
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
    return Origins(found[..., 0], found[..., 1], found[..., 2], found[..., 3:])
