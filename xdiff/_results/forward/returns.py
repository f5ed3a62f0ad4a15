"""`return_period`: the mean time between crossings of a level, in the record as it is sampled.

It is the mean step over P(Yₜ ≤ level < Yₜ₊₁), which is counted in simulated observations, at steps
as uneven as the record's. A rare level is reached by a *weighted ensemble*: now and then paths are
split and culled, with their weights kept fair, so that each rung of a ladder up to the level holds
as many.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from xdiff._arrays import sum_by
from xdiff._results import implied
from xdiff._results.curves import below
from xdiff._results.estimates import Z95
from xdiff._results.forward.ensemble import Stepper, Walkers
from xdiff._results.forward.fits import processes
from xdiff._results.forward.process import Process
from xdiff._results.model import Model, succeeded
from xdiff._threads import map_threads
from xdiff._types import Array

#: Draws of the parameters, the paths in one ensemble, and the rungs of its ladder. Each draw has
#: two ensembles, whose covariance tells the parameters' doubt from the simulation's error.
_DRAWS, _PATHS, _RUNGS = 32, 192, 10
#: Paths are resampled after this share of a relaxation time, so many times at least. They first
#: run for _SETTLING rounds, in which they climb the ladder.
_ROUND, _ROUNDS, _SETTLING = 0.25, 200, 30
#: The most steps in a round, and in the cycle that the count goes through.
_LONGEST_ROUND, _LONGEST_CYCLE = 200, 20_000
#: The bulk holds most of the weight, so it keeps the paths of so many rungs.
_BULK = 3
#: The test of a random walk must reject at this level.
_CONFINED = 0.05


def return_period(model: Model, level: Any) -> xr.DataArray:
    model.require("sigma2", "drift", purpose="return_period()")
    _check(model)
    levels, own = _levels(model, level)
    fits = np.flatnonzero(_confined(model))
    if not fits.size:
        raise ValueError(
            "The fit has no return periods: its drift does not pull back more clearly than that of "
            "a random walk seems to. Fit anomalies or returns, or longer paths."
        )
    out, shape = np.full((3, *levels.shape), np.nan), levels.shape
    levels, flat = levels.reshape(model.flat.size, -1), out.reshape(3, model.flat.size, -1)

    def of_fit(f: int) -> None:
        (process,) = processes(model, np.array([f]))
        for k in np.flatnonzero(np.isfinite(levels[f])):
            flat[:, f, k] = process.step * _steps_between(_chances(process, levels[f, k]))

    map_threads(of_fit, fits.tolist())
    dims, units = (*model.dims, *own.dims), model.units(0, 1)
    bounds = {
        name: (dims, out[k].reshape(shape), {"long_name": f"{name} 95% bound", "units": units})
        for k, name in ((1, "lower"), (2, "upper"))
    }
    value = xr.Variable(dims, out[0], {"long_name": "return period", "units": units})
    return model.array(value, "return_period", **bounds).assign_coords(own.coords)


def _check(model: Model) -> None:
    if model.several or model.period is not None:
        raise ValueError("return_period() is for one variable that is no angle. Use simulate().")
    if drivers := [each.keyword for each in model.covariates if each.kind == "driver"]:
        raise ValueError(
            f"The return period depends on how the driver {drivers[0]!r} behaves, which the fit "
            "does not know. Count the crossings in simulate(at=..., observed=True)."
        )


def _levels(model: Model, level: Any) -> tuple[Array, xr.DataArray]:
    """The levels as (fit's dimensions..., own...), and an array over their own dimensions."""
    if not isinstance(level, xr.DataArray):
        values = np.asarray(level)
        if values.ndim > 1 or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
            raise ValueError(f"level must be a finite number or a list of them, got {level!r}.")
        dim = model.free("level", new=False)
        level = xr.DataArray(values, {dim: values}, [dim][: values.ndim])
    level = level.reindex({dim: model.coords[dim] for dim in model.dims if dim in level.indexes})
    own = level.isel({dim: 0 for dim in model.dims if dim in level.dims}, drop=True)
    sizes = dict(zip(model.dims, model.records.shape, strict=True)) | dict(own.sizes)
    own = own.drop_vars([name for name in own.coords if name in model.coords])
    return level.variable.set_dims(sizes).values.astype(float), own


def _confined(model: Model) -> Array:
    """Whether each fit clearly pulls paths back."""
    if slow := [each.name for each in model.covariates if each.kind == "time"]:
        from xdiff._results.linearization import linearize

        # A moving mean leaves no test of a random walk, so the band of the last pull decides.
        rate = model.free("restoring_rate", new=False)
        pull = linearize(model, None)[f"{rate}_lower"].isel({slow[0]: -1})
        return pull.mean(set(pull.dims) - set(model.dims)).values.ravel() > 0
    if model.structure is not None:
        from xdiff._results.hypotheses import test

        return test(model, "random_walk").pvalue.values.ravel() < _CONFINED
    try:
        density = implied.stationary_density(replace(model, x=None))
    except ValueError:
        return np.zeros(model.flat.size, bool)
    return succeeded(model.flat) & np.isfinite(density.values).any(-1).ravel()


def _chances(process: Process, level: float) -> Array:
    """The crossings in a usual step's time, (ensemble, draw). They are away from the median."""
    running = below(process.record)[0]
    median = np.interp(running[-1] / 2, running, process.record["bin_edges"][0])
    side, frame = (1.0 if level >= median else -1.0), process.frame
    lowest = (side * process.record["bin_edges"]).min()
    # The rounds take the lengths of step in turn. One seed gives them the same parameters.
    uneven = process.model.about.step_lengths
    mean = float(process.record["dt"][0]) / process.step if uneven else 1.0
    steppers = []
    for length in uneven or [1.0]:
        rng = np.random.default_rng(0)
        steppers.append(Stepper(process, length * mean * process.step, True, _DRAWS, rng))

    steps = int(np.clip(_ROUND / max(mean * process.character.decay[0], 1e-9), 1, _LONGEST_ROUND))
    rounds, turning = _ROUNDS, frame.pace[0] * frame.inputs.periodic
    if turning.any():  # Whole turns of the slowest cycle. Time holds its last value.
        cycle = 1 / (mean * turning[turning > 0].min())
        steps = max(steps, int(min(cycle, _LONGEST_CYCLE) / rounds))
        rounds = round(np.ceil(rounds * steps / cycle) * cycle / steps)
    now = np.where(frame.inputs.periodic, 0.0, np.nan)
    now[np.equal(frame.inputs.kinds, "time")] = 1.0

    count = 2 * _PATHS
    states = process.draw_states(rng, count * _DRAWS, now).reshape(count, 1, _DRAWS)
    walkers = Walkers.at_rest(states, process.level(now) + process.scale * states).copy(slice(None))
    weights, crossed = np.full((2, _PATHS, _DRAWS), 1 / _PATHS), np.zeros((2, _DRAWS))
    turns = [steppers[k % len(steppers)] for k in range(_SETTLING + rounds)]
    starts = steps * np.cumsum([0, *(each.length for each in turns)])
    for k, stepper in enumerate(turns):
        inputs = now + turning * (starts[k] + stepper.length * np.arange(steps + 1))[:, None]
        before = walkers.latest.copy()
        values = stepper.advance(walkers, np.tile(inputs, (count, 1, 1)), turning, rng)[:, :, 0]
        beyond = side * (np.concatenate([before, values], 1) - level) > 0
        crossings = (beyond[:, 1:] & ~beyond[:, :-1]).sum(1).reshape(weights.shape)
        crossed += (k >= _SETTLING) * (weights * crossings).sum(1)
        walkers.latest[:, 0] = values[:, -1]
        # A short record allows parameters under which paths run away, even to NaN.
        height = np.fmin(np.fmax(side * values[:, -1], lowest), side * level).reshape(weights.shape)
        parents, weights = _resampled(height, weights, side * level, rng)
        picked = (parents + _PATHS * np.arange(2)[:, None, None]).reshape(count, _DRAWS)
        moved = (each[picked, 0, np.arange(_DRAWS)][:, None] for each in walkers.arrays)
        walkers = Walkers(*map(np.ascontiguousarray, moved))
    return crossed / (starts[-1] - starts[_SETTLING])


def _resampled(
    height: Array, weights: Array, top: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The parent and the weight of each new path. All arrays are (ensemble, path, draw)."""
    bottom = (weights * height).sum() / weights.sum()
    span = max(top - bottom, 1e-300)
    rungs = np.ceil(_RUNGS * ((height - bottom).clip(0, span) / span))
    rungs, weights = (each.mT.reshape(-1, _PATHS) for each in (rungs.astype(int), weights))
    mass = np.take_along_axis(sum_by(rungs, weights, _RUNGS + 1), rungs, 1)
    chance = weights / mass * np.where(rungs == 0, _BULK, 1)
    chance /= chance.sum(1, keepdims=True)
    order, rows = np.argsort(rungs, axis=1), np.arange(len(rungs))[:, None]
    marks = rows + (np.arange(_PATHS) + rng.random(rows.shape)) / _PATHS
    found = np.searchsorted((rows + chance[rows, order].cumsum(1)).ravel(), marks) - rows * _PATHS
    parents = order[rows, found.clip(0, _PATHS - 1)]
    # Each rung keeps its weight exactly.
    rungs, mass = rungs[rows, parents], mass[rows, parents]
    weights = mass / np.take_along_axis(sum_by(rungs, 1 + 0 * mass, _RUNGS + 1), rungs, 1)
    return parents.reshape(2, -1, _PATHS).mT, weights.reshape(2, -1, _PATHS).mT


def _steps_between(chances: Array) -> Array:
    """The median over the draws, and its 95% bounds, which take the logarithm to be normal."""
    pooled = chances.mean(0)
    if np.median(pooled) == 0:
        return np.array([np.inf, 1 / max(np.quantile(pooled, 0.975), 1e-300), np.inf])
    # The two ensembles of a draw share its chance, and have errors of their own.
    both = chances[:, chances.all(0)]
    if both.shape[1] < _DRAWS / 2:
        return 1 / np.quantile(pooled, [0.5, 0.975, 0.025]).clip(1e-300)
    covariance = np.cov(np.log(both))
    doubt, error = max(covariance[0, 1], 0), np.var(np.log(both[0] / both[1])) / 4
    # Errors leave the mean unbiased, and lower the median. But a wide doubt makes the mean erratic.
    centre = np.log(np.median(pooled)) if doubt > error else np.log(pooled.mean()) - doubt / 2
    band = np.exp(-centre + Z95 * np.sqrt(doubt + error / _DRAWS) * np.array([0, -1, 1]))
    return np.where([False, False, np.mean(pooled == 0) > 0.025], np.inf, band)
