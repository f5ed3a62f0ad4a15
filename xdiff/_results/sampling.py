"""Paths of a fitted model."""

import math
from typing import Any

import numpy as np
import xarray as xr

from xdiff._paths.stamps import Scale
from xdiff._paths.timing import Duration, Timing
from xdiff._results.curves import below, jump_variance
from xdiff._results.dynamics import coefficients, domain
from xdiff._results.estimates import typical_dt
from xdiff._results.model import Model, in_threads, succeeded
from xdiff._results.stepping import walk
from xdiff._simulate import check_counts, time_coordinate
from xdiff._types import Array, Record, Seed

#: Paths that share a stream of random numbers. Streams, not threads, fix the result.
_STREAM = 256
#: Marks a time axis to which the ``dt`` of the fit does not apply.
SIMULATED = "time of the fitted model"


def simulate(
    model: Model, n_paths: int, n_steps: int, dt: Duration | None, x0: Any, rng: Seed
) -> xr.DataArray:
    model.require("sigma2", "drift", purpose="simulate()")
    flat = model.flat
    check_counts(flat.size, n_paths=n_paths, n_steps=n_steps)
    dt = typical_dt(model) if dt is None else dt
    step = Timing(Scale(), True, dt, model.about.time_unit, None).length(dt, "dt")
    path_dim, time_dim = (
        name if name not in model.coords and name not in model.dims else f"simulated_{name}"
        for name in ("path", "time")
    )
    paths = np.full((flat.size, n_paths, n_steps + 1), np.nan)
    if x0 is not None:
        paths[..., 0] = _starts(model, x0, n_paths)
        paths[~succeeded(flat)] = np.nan
    seed = int(np.random.default_rng(rng).integers(2**63))
    fits = np.flatnonzero(succeeded(flat))

    def run(part: slice) -> None:
        records = flat[fits[part]]
        x, walls = domain(model, records)
        tables = np.stack([*coefficients(model, records, x), jump_variance(records, x)], axis=-1)
        for k, f in enumerate(fits[part]):
            _run_one(records[k], x[k], tables[k], walls[k], step, x0 is None, [seed, f], paths[f])

    in_threads(run, fits.size, 4000 + 4 * n_paths * n_steps)
    times = time_coordinate(time_dim, step * np.arange(n_steps + 1), model.about.time_unit)
    times.attrs["comment"] = SIMULATED
    return model.array(
        model.variable(paths, path_dim, time_dim, **model.state_attrs()),
        model.about.name,
        **{time_dim: times},
    )


def _starts(model: Model, x0: Any, n_paths: int) -> Array:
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


def _run_one(
    record: Record,
    x: Array,
    table: Array,
    walls: Array,
    dt: float,
    draw: bool,
    seed: list[int],
    paths: Array,
) -> None:
    """Fill in the paths of one fit, from its σ², b and jump variance at x."""
    edges, running = record["bin_edges"], below(record)
    jumps = np.zeros(3)
    if table[:, 2].any():
        skew = record["jump_size_mean"] / record["jump_size_std"]
        jumps[:] = record["jump_rate"], skew, math.sqrt(1 - skew**2)
        table[:, 2] = np.sqrt(table[:, 2] / record["jump_rate"])
    table[:, 0] = np.sqrt(table[:, 0])
    # Substeps are short against the time in which b or σ changes, where the data lie.
    bulk = np.unique(np.interp(running[-1] * np.linspace(0.005, 0.995, 25), running, edges))
    sigma, drift = (np.diff(np.interp(bulk, x, column)) / np.diff(bulk) for column in table.T[:2])
    substeps = 1 + int(np.clip(dt * (6 * np.abs(drift).max() + 30 * np.mean(sigma**2)), 1, 10_000))

    def run(streams: slice) -> None:
        for stream in range(streams.start, streams.stop):
            own, rng = paths[stream * _STREAM :][:_STREAM], np.random.default_rng([*seed, stream])
            if draw:
                own[:, 0] = np.interp(rng.random(len(own)) * running[-1], running, edges)
            bounds = np.array([min(walls[0], own[:, 0].min()), max(walls[1], own[:, 0].max())])
            walk(x, table, bounds, jumps, dt, substeps, rng, own)

    in_threads(run, -(-len(paths) // _STREAM), _STREAM * paths.shape[1] * substeps)
