"""`resid` and `loglikeobs` of any paths under a fit, block by block."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xdiff._moments.blocks import Box, Context
from xdiff._moments.inputs import Inputs
from xdiff._paths import Paths
from xdiff._results.forward.innovations import Innovations
from xdiff._results.forward.reading import MARGIN, Reading, boxes, check_units, read
from xdiff._results.model import Model
from xdiff._threads import map_threads
from xdiff._types import Array

#: A block holds about so many entries of the steps' covariances, and at least so many values.
_BLOCK, _LEAST_BLOCK = 1 << 15, 4 * MARGIN

#: From the innovations of a block to an array (observation, lane).
Statistic = Callable[[Innovations], Array]


def resid(model: Model, data: Any, by: Any) -> xr.DataArray | xr.Dataset:
    reading = read(model, data, by)
    found = _streamed(model, reading, Innovations.residuals, len(reading.order))
    attrs = {"long_name": "standardised residual", "units": "1"}
    return reading.paths.labelled([found[k] for k in np.argsort(reading.order)], "resid", attrs)


def ordered_resid(model: Model, data: Any, by: Any) -> tuple[Paths, Array]:
    """The paths as they were read, and their residuals in the same layout.

    With several variables, those lie along a new first axis, in the fit's order.
    """
    reading = read(model, data, by)
    found = np.asarray(_streamed(model, reading, Innovations.residuals, len(reading.order)))
    return reading.paths, found if model.several else found[0]


def loglikeobs(model: Model, data: Any, by: Any) -> xr.DataArray:
    reading = read(model, data, by)
    check_units(model, reading)
    found = _streamed(model, reading, Innovations.log_densities, 1)
    attrs = {"long_name": "log density of each observation given those before it"}
    labelled = reading.paths.labelled(found[0], "loglikeobs", attrs)
    assert isinstance(labelled, xr.DataArray)
    return labelled


def _streamed(model: Model, reading: Reading, statistic: Statistic, lanes: int) -> Any:
    """The statistic as (lane, cells..., paths..., time): in memory, or lazy if the data are."""
    work = partial(_of_part, model, reading.inputs, reading.context, reading.fits, statistic, lanes)
    axes = reading.context.cell_axes
    if reading.paths.chunked:
        return _lazily(work, reading, lanes)
    out, clocks = np.empty((lanes, *reading.shape)), reading.clocks

    def fill(box: Box) -> None:
        wide = _widened(box, MARGIN, reading.shape[-1])
        arrays = [each[wide] for each in reading.arrays]
        out[:, *box] = work(arrays, clocks[box[:axes]], wide, box[-1])

    map_threads(fill, boxes(reading.shape, _block_size(reading.inputs)))
    return out


def _block_size(inputs: Inputs) -> int:
    return max(_BLOCK // inputs.variables**2, _LEAST_BLOCK)


def _widened(box: Box, margin: int, length: int) -> Box:
    return (*box[:-1], slice(max(box[-1].start - margin, 0), min(box[-1].stop + margin, length)))


def _of_part(
    model: Model,
    inputs: Inputs,
    context: Context,
    fits: Array,
    statistic: Statistic,
    lanes: int,
    arrays: list[Array],
    clocks: Array,
    where: Box,
    kept: slice,
) -> Array:
    """The statistic at the times ``kept``, from the arrays in the box ``where`` of the data."""
    axes, shape = context.cell_axes, arrays[0].shape
    context, fits = context.within(where), fits[where[:axes]]
    out = np.full((lanes, *shape), np.nan)
    # A part that was cut to size is one block. A chunk of dask may be many.
    for box in boxes(shape, _block_size(inputs) + 2 * MARGIN):
        wide, cells = _widened(box, MARGIN, shape[-1]), box[:axes]
        own = [each[wide] for each in arrays]
        found = Innovations(model, inputs, context.within(wide), own, clocks[cells], fits[cells])
        if found.increments.size:
            inside = slice(box[-1].start - wide[-1].start, box[-1].stop - wide[-1].start)
            for lane, values in zip(out, statistic(found).reshape(-1, lanes).T, strict=True):
                lane[box] = found.increments.unpack(values).reshape(own[0].shape)[..., inside]
    return out[..., kept.start - where[-1].start : kept.stop - where[-1].start]


def _lazily(work: Callable[..., Array], reading: Reading, lanes: int) -> Any:
    import dask.array
    from dask.array.overlap import ensure_minimum_chunksize, overlap

    *outer, length = reading.shape
    axes, margin, last = reading.context.cell_axes, min(MARGIN, length), len(outer)
    times = ensure_minimum_chunksize(margin, reading.arrays[0].chunks[-1])
    chunks = (*reading.arrays[0].chunks[:-1], times)
    depth = {last: margin * (len(times) > 1)}
    arrays = [overlap(each.rechunk(chunks), depth, "none") for each in reading.arrays]
    clocks = reading.clocks[(*[slice(None)] * axes, *[None] * (last - axes), slice(None))]
    edges = [np.cumsum([0, *sizes]).tolist() for sizes in chunks]

    def of_chunk(clock: Array, *parts: Array, block_id: tuple[int, ...] = ()) -> Array:
        box = tuple(slice(e[k], e[k + 1]) for e, k in zip(edges, block_id[1:], strict=True))
        clock = clock.reshape(*clock.shape[:axes], -1)
        return work(list(parts), clock, _widened(box, margin, length), box[-1])

    return dask.array.map_blocks(
        of_chunk, clocks, *arrays, new_axis=0, chunks=((lanes,), *chunks),
        meta=np.empty((0,) * (last + 2)),
    )  # fmt: skip
