"""Data for a fit that exists: read as its own were, with the fit that each series belongs to."""

import itertools
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._model_inputs import refuse_sentinels
from xdiff._moments import layout as L
from xdiff._moments import memory
from xdiff._moments.blocks import (
    Box,
    Context,
    arrays_of,
    context_of,
    sample_block,
    sample_positions,
    split,
)
from xdiff._moments.clock import set_clocks
from xdiff._moments.inputs import Inputs
from xdiff._moments.outages import limit_to_memory
from xdiff._paths import Paths, Placing, read_paths
from xdiff._paths.conventions import selection
from xdiff._paths.covariates import clocks_of
from xdiff._paths.dims import assign_roles
from xdiff._paths.drivers import named_driver, read_driver
from xdiff._paths.future import Cadence
from xdiff._paths.matching import at_labels
from xdiff._paths.state import read_state
from xdiff._paths.tables import from_pandas
from xdiff._paths.timing import Timing
from xdiff._paths.units import NAMELESS, TIME_UNITS, require_units
from xdiff._results.forward.sampling import SIMULATED
from xdiff._results.model import Model, succeeded
from xdiff._types import Array

#: The fields of a plan that say which steps are gaps, and how long the others are.
CLOCK = ("usual", "limit", "flat", "dt")
#: A block looks this many times beyond its ends. That covers the memory and the filter, also where
#: half of the values are absent.
MARGIN = 2 * memory.REACH


@dataclass(frozen=True)
class Reading:
    paths: Paths
    #: The components in the fit's order, then the drivers, each (cells..., paths..., time).
    arrays: list[Any]
    #: Which component of ``paths`` each variable of the fit is.
    order: list[int]
    inputs: Inputs
    #: The flat index of the fit of each (cells..., group), or −1.
    fits: Array
    context: Context
    timing: Timing

    @property
    def shape(self) -> tuple[int, ...]:
        return self.arrays[0].shape

    @cached_property
    def clocks(self) -> Any:
        """The fields CLOCK of each series, (cells..., 4), from a sample. Lazy if the data are."""
        cells, states = self.paths.cell_shape, self.arrays[: self.inputs.variables]
        axes = len(cells)
        positions = sample_positions(self.shape[axes:], math.prod(cells), 1)
        whole = tuple(slice(0, n) for n in self.shape[axes:])
        context, inputs, timing = self.context, self.inputs, self.timing

        def read(*samples: Array, box: Box) -> Array:
            block = sample_block(samples, context.within((*box, *whole)), positions)
            present = np.isfinite(block.values).all(0) & ~np.isnan(block.times)
            plans = np.zeros(len(present), L.PLAN)
            plans["sampled"] = present.sum((1, 2))
            set_clocks(plans, present, block.times, timing)
            limit_to_memory(plans, block, inputs, timing)
            plans["dt"][plans["sampled"] < 2] = np.nan
            return np.stack([plans[name] for name in CLOCK], -1).reshape(
                *samples[0].shape[:axes], -1
            )

        if not self.paths.chunked:
            samples = [each if positions is None else each[..., *positions] for each in states]
            out, rows = np.empty((*cells, len(CLOCK))), math.prod(samples[0].shape[axes:])
            for box in boxes(cells, max((1 << 20) // rows, 1)):
                out[box] = read(*(each[box] for each in samples), box=box)
            return out

        import dask.array

        if positions is not None:
            picked = (each.vindex[(*[slice(None)] * axes, *positions)] for each in states)
            states = [dask.array.moveaxis(each, [0, 1], [-2, -1]) for each in picked]
        chunks = (*self.arrays[0].chunks[:axes], *[-1] * (states[0].ndim - axes))

        def read_chunk(*samples: Array, block_info: Any = None) -> Array:
            return read(
                *samples, box=tuple(slice(*n) for n in block_info[0]["array-location"][:axes])
            )

        return dask.array.map_blocks(
            read_chunk, *(each.rechunk(chunks) for each in states),
            drop_axis=range(axes + 1, states[0].ndim), chunks=(*chunks[:axes], (len(CLOCK),)),
            meta=np.empty((0,) * (axes + 1)),
        )  # fmt: skip


def boxes(shape: tuple[int, ...], most: int) -> list[Box]:
    """Boxes of at most so many entries that cover an array, with its last axes kept whole."""
    return list(itertools.product(*split(shape, most)))


def read(
    model: Model, data: Any, by: Any = None, drivers: Mapping[Hashable, Any] | None = None
) -> Reading:
    """Dimensions that the fit lacks are paths. ``drivers`` stand in for absent ones."""
    paths, order = _read_paths(model, data, by)
    found = {}
    for name in (each.keyword for each in model.covariates if each.kind == "driver"):
        if name in paths.source.coords:
            found[name] = read_driver(named_driver(name, paths, None), paths)
        elif drivers is not None and name in drivers:
            found[name] = drivers[name](paths)
        else:
            raise ValueError(
                f"The fit has the driver {name!r}, and these data lack it. Add it as a variable, "
                f"or as a coordinate: data.assign_coords({name}=...)."
            )
    refuse_sentinels(found, paths)
    arrays = arrays_of(paths, list(found.values()))
    arrays[: len(order)] = [arrays[k] for k in order]
    clocks = _clocks(model, paths)
    inputs = Inputs() if model.structure is None else replace(model.structure.inputs, clocks=clocks)
    context, timing = context_of(paths)
    context = replace(context, fills=tuple(context.fills[k] for k in order))
    return Reading(paths, arrays, order, inputs, _fit_of(model, paths), context, timing)


def _clocks(model: Model, paths: Paths) -> tuple[Any, ...]:
    means = model.covariates and np.mean(model.flat["averaged"][succeeded(model.flat)]) > 0.5
    return clocks_of(model.covariates, paths, model.about.shifts if means else None)


def check_units(model: Model, reading: Reading) -> None:
    """Raise if a variable or a driver declares other units than it did in the fit."""
    paths = reading.paths
    declared = [
        (fitted["name"], fitted["units"], paths.variables[k].units)
        for fitted, k in zip(model.about.variables, reading.order, strict=True)
    ] + [
        (each.keyword, each.units, str(paths.source[each.keyword].attrs.get("units", "")))
        for each in model.covariates
        if each.kind == "driver" and each.keyword in paths.source.coords
    ]
    for name, fitted, given in declared:
        require_units(name, fitted, given)


def selected(model: Model, data: Any, by: Any = None) -> tuple[Any, Hashable | None, list[Any]]:
    """The data without the variables that the fit has no use for, their ``variable_dim``, and the
    names that are no part of the state."""
    names, about = model.names, model.about
    aside: list[Any] = [each.keyword for each in model.covariates if each.kind == "driver"]
    aside += [about.group_dim, *([by, by.partition(".")[0]] if isinstance(by, str) else [])]
    if isinstance(data, xr.Dataset | pd.DataFrame):
        held = {str(name): name for name in data}
        if all(name in held for name in names):
            kept = {*names, *map(str, aside), about.reading["time_dim"]}
            dataset = data if isinstance(data, xr.Dataset) else from_pandas(data)
            return selection(dataset, [held[text] for text in kept if text in held]), None, aside
    holders = [dim for dim in (about.variable_dim, "variable") if dim in getattr(data, "dims", ())]
    holders = [dim for dim in holders if dim not in model.dims]
    return data, holders[0] if holders and (model.several or about.variable_dim) else None, aside


def _read_paths(model: Model, data: Any, by: Any) -> tuple[Paths, list[int]]:
    about, reading = model.about, dict(model.about.reading)
    saved = reading.pop("by")
    by = saved if by is None else by
    data, variable_dim, aside = selected(model, data, by)
    widest = read_state(data, variable_dim, [*aside, reading["time_dim"]]).widest
    if about.group_dim and by is None:
        if about.group_dim not in widest.coords:
            raise ValueError(
                "The fit was grouped by an array of labels. Pass the labels again as the "
                f"coordinate {about.group_dim!r}. resid() and loglikeobs() also take by=."
            )
        by = about.group_dim
    time_dim = reading.pop("time_dim")
    time_dim = time_dim if time_dim in (*widest.dims, *widest.coords) else None
    widest, roles = assign_roles(widest, time_dim, ())
    if widest[roles.time].attrs.get("comment") == SIMULATED:
        reading["dt"] = None
    cells = set(model.dims) - {about.group_dim}
    pooled = [dim for dim in roles.cells if not {dim, f"{dim}_input"} & cells]
    unit = about.time_unit if reading["dt"] or about.time_unit not in NAMELESS else None
    placing: Placing | None = None
    if about.cadence is not None:
        placing = Cadence(**about.cadence).placing
    elif unit and unit not in TIME_UNITS and widest[roles.time].attrs.get("units") == unit:
        placing, unit = _as_plain_numbers, None
    paths = read_paths(
        data, time_dim or roles.time, pooled, time_unit=unit, by=by, variable_dim=variable_dim,
        drivers=aside, placing=placing, **reading,
    )  # fmt: skip

    if about.time_unit == "step" and paths.timing.scale.timed:  # The fit only counted its steps.
        paths = replace(paths, timing=replace(paths.timing, dt=1.0))
    elif unit is None and paths.timing.scale.timed:
        raise ValueError(
            "The fit's time axis had no unit, and that of these data has one, so their steps "
            "cannot be compared. Write their times as the fit's were, or fit again."
        )
    names, given = list(model.names), [each.name for each in paths.variables]
    if len(given) != len(names) or (model.several and set(given) != set(names)):
        raise ValueError(f"The fit is of the variables {names}, and these data have {given}.")
    if paths.groups is not None:
        if about.group_dim is None:
            raise ValueError("The fit has no groups, so by= does not apply. Leave it out.")
        codes = np.append(group_codes(model, paths.groups.labels), -1).astype(np.int16)
        paths = replace(paths, groups=replace(paths.groups, codes=codes[paths.groups.codes]))
    order = [given.index(name) for name in names] if model.several else [0]
    return replace(paths, timing=_with_market(model, paths.timing)), order


def _as_plain_numbers(stamps: xr.Variable, middles: xr.Variable) -> xr.Variable:
    """Format 1 took times in units that it did not know, such as "YYYYMM", as mere numbers."""
    return xr.Variable(stamps.dims, stamps.values - np.nanmin(stamps.values))


def _with_market(model: Model, timing: Timing) -> Timing:
    """A few days cannot show that they are a market's, or which days it opens. The fit knows."""
    records = model.flat[["trading_days", "open_share"]][succeeded(model.flat)]
    trading, share = bool(records["trading_days"].all()), float(np.median(records["open_share"]))
    known = timing.open_share is None and timing.scale.weekday is not None and not np.isnan(share)
    return replace(timing, trading=trading, open_share=share if known else timing.open_share)


def _fit_of(model: Model, paths: Paths) -> Array:
    places = np.where(succeeded(model.flat), np.arange(model.records.size), -1)
    index, group = model.array(model.variable(places)), model.about.group_dim
    source = paths.source
    index = index.rename({f"{d}_input": d for d in paths.roles.cells if f"{d}_input" in index.dims})
    if missing := [dim for dim in index.dims if dim != group and dim not in paths.roles.cells]:
        raise ValueError(
            f"The paths lack the dimensions {missing} of the fit. Pass data with the fit's cells."
        )
    index = at_labels(index, source, paths.roles.cells, "The fit", fill=-1)
    sizes = {dim: source.sizes[dim] for dim in paths.roles.cells}
    sizes[group or "__group__"] = index.sizes.get(group, 1)
    return index.variable.set_dims(sizes).values


def group_codes(model: Model, labels: Array) -> Array:
    """The place of each label among the fit's groups, or −1."""
    known = model.coords[model.about.group_dim].to_index()
    return known.get_indexer(np.ravel(labels)).reshape(np.shape(labels))
