"""What a fit implies: its stationary density, potential, fixed points and exit times.

Each is computed for the estimate and for a fixed set of draws from its posterior, whose
quantiles are the bands.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import xarray as xr

from xdiff._paths.units import level_units
from xdiff._results.dynamics import domain
from xdiff._results.estimates import curve_of, own_range, report_axis, states_of, within
from xdiff._results.model import Model, in_threads
from xdiff._results.tables import joint_covariance, square_root
from xdiff._types import Array

_DRAWS = 240
#: The share of the draws that must pull back at an end for the process to count as confined.
_CONFINED = 0.95
_EXIT_POINTS = 201


@cache
def _normals(size: int) -> Array:
    """Row 0 is the estimate itself; the draws come in opposite pairs."""
    half = np.random.default_rng(0).standard_normal((size, _DRAWS // 2)).T
    return np.r_[np.zeros((1, size)), half, -half]


def _draws(model: Model, record: Array, x: Array, names: tuple[str, ...]) -> list[Array]:
    """The named curves at x, as (draw, point)."""
    found = [curve_of(model, name).rows(record, x[None]) for name in names]
    terms = {name: rows.shape[-1] for name, (rows, _, _) in zip(names, found, strict=True)}
    errors = _normals(sum(terms.values())) @ square_root(joint_covariance(record, terms))[0][0].T
    curves = []
    for name, (rows, (value,), _), error in zip(
        names, found, np.split(errors, np.cumsum(list(terms.values()))[:-1], 1), strict=True
    ):
        change = error @ rows[0].T
        if name == "sigma2":
            value = np.maximum(value, 1e-6 * value.max())
            curves.append(value * np.exp(np.clip(change / value, -1.5, 1.5)))
        else:
            curves.append(value + change)
    return curves


def _integral(values: Array, x: Array) -> Array:
    """From the first point to each, by trapezoids."""
    out = np.zeros(values.shape)
    np.cumsum((values[:, 1:] + values[:, :-1]) * (np.abs(np.diff(x)) / 2), axis=1, out=out[:, 1:])
    return out


def _banded(draws: Array) -> Array:
    ordered = np.sort(draws[1:].T)
    tail = round(0.025 * _DRAWS) - 1
    return np.array(
        [draws[0], np.fmin(ordered[:, tail], draws[0]), np.fmax(ordered[:, -1 - tail], draws[0])]
    )


def _resample(draws: Array, x: Array, states: Array) -> Array:
    place = np.interp(states, x, np.arange(x.size))
    left = np.minimum(place.astype(int), x.size - 2)
    return draws[:, left] + (place - left) * (draws[:, left + 1] - draws[:, left])


def _each(model: Model, points: int, compute: Callable[[Array], Array]) -> Array:
    """(value / lower / upper, fit, point). A cell without an answer is NaN; one fit raises."""
    out, fits = np.full((3, model.flat.size, points), np.nan), list(model.fitted())
    refusals: list[_NoAnswerError] = []

    def work(part: slice) -> None:
        for index, record in fits[part]:
            try:
                out[:, index] = compute(record)
            except _NoAnswerError as refusal:
                refusals[:] = [refusal]

    in_threads(work, len(fits), 20_000)
    if refusals and np.isnan(out).all():
        raise ValueError(*refusals[0].args)
    return out


class _NoAnswerError(ValueError):
    """The quantity does not exist for this fit."""


def _labelled(
    model: Model, out: Array, name: str, axis: tuple[str, dict[str, Any]], **attrs: str
) -> xr.DataArray:
    dim, coords = axis
    bounds = {
        key: model.variable(
            out[k], dim, long_name=f"{key} 95% pointwise bound", units=attrs["units"]
        )
        for k, key in ((1, "lower"), (2, "upper"))
    }
    return model.array(model.variable(out[0], dim, **attrs), name, **coords, **bounds)


def _on_report(model: Model, compute: Callable[[Array], tuple[Array, Array]]) -> Array:
    def banded(record: Array) -> Array:
        states = states_of(record, model.x)
        inside = within(own_range(record, bool(model.dims)), states)
        return np.where(inside, _banded(_resample(*compute(record), states[0])), np.nan)

    return _each(model, states_of(model.flat[:1], model.x).shape[1], banded)


def _refuse_jumps(record: Array, what: str) -> None:
    if "jump_rate" in (record.dtype.names or ()) and record["jump_rate"][0] > 0:
        raise _NoAnswerError(
            f"The fit has jumps, and the formula for the {what} holds only without them. Estimate "
            "it from simulate(), or fit with jumps=False to treat them as diffusion."
        )


def _reachable(model: Model, record: Array) -> Array:
    """The states of ``domain`` on this side of its walls."""
    (x,), (walls,) = domain(model, record)
    low, high = np.where(walls, record["bin_edges"][0, [0, -1]], [-np.inf, np.inf])
    return x[(x >= low) & (x <= high)]


def _confined(model: Model, record: Array, side: int) -> bool:
    """Whether the drift surely points back at one end of the data, or just inside it."""
    edges = record["bin_edges"][0]
    (b,) = _draws(model, record, edges[:5] if side < 0 else edges[-5:], ("drift",))
    return bool(
        np.mean(side * b < 0, axis=0).max() >= _CONFINED
        and np.all(side * b[0, [0, -1][side > 0]] < 0)
    )


def density_of(model: Model, record: Array) -> tuple[Array, Array]:
    """The stationary density of each draw, and the states at which it is given."""
    model.require("sigma2", "drift", purpose="stationary_density()")
    _refuse_jumps(record, "stationary density")
    if loose := [
        name for side, name in ((-1, "low"), (1, "high")) if not _confined(model, record, side)
    ]:
        raise _NoAnswerError(
            "The fit has no stationary density: its drift does not clearly pull back from "
            f"{' and '.join(loose)} states. Fit anomalies or returns, or longer paths."
        )
    x = _reachable(model, record)
    s, b = _draws(model, record, x, ("sigma2", "drift"))
    logged = _integral(2 * b / s, x) - np.log(s)
    # A draw may turn outward where there are no data; the density does not rise again there.
    low, high = np.searchsorted(x, record["bin_edges"][0, [0, -1]])
    logged[:, high:] = np.minimum.accumulate(logged[:, high:], axis=1)
    logged[:, low::-1] = np.minimum.accumulate(logged[:, low::-1], axis=1)
    density = np.exp(logged - logged.max(1, keepdims=True))
    return density / _integral(density, x)[:, -1:], x


def stationary_density(model: Model) -> xr.DataArray:
    return _labelled(
        model,
        _on_report(model, partial(density_of, model)),
        "stationary_density",
        report_axis(model),
        long_name="stationary density",
        units=model.units(-1, 0),
    )


def potential(model: Model) -> xr.DataArray:
    model.require("drift", purpose="potential()")

    def compute(record: Array) -> tuple[Array, Array]:
        x = domain(model, record).x[0]
        heights = -_integral(_draws(model, record, x, ("drift",))[0], x)
        lowest = np.argmin(
            np.where(within(own_range(record, True), x[None])[0], heights[0], np.inf)
        )
        return heights - heights[:, lowest, None], x

    return _labelled(
        model,
        _on_report(model, compute),
        "potential",
        report_axis(model),
        long_name="potential",
        units=model.units(2, -1),
    )


def mean_exit_time(model: Model, a: float | None, b: float | None) -> xr.DataArray:
    model.require("sigma2", "drift", purpose="mean_exit_time()")
    low, high = -math.inf if a is None else float(a), math.inf if b is None else float(b)
    if not low < high or (math.isinf(low) and math.isinf(high)):
        raise ValueError(
            f"mean_exit_time needs a < b, at least one of them finite; got {a!r} and {b!r}."
        )
    ranges = model.flat["data_range"]
    ends = (
        low if math.isfinite(low) else min(np.nanmin(ranges), np.nextafter(high, -np.inf)),
        high if math.isfinite(high) else np.nanmax(ranges),
    )
    states = np.linspace(*ends, _EXIT_POINTS)

    def compute(record: Array) -> Array:
        _refuse_jumps(record, "exit time")
        reachable = _reachable(model, record)
        start, stop = max(low, reachable[0]), min(high, reachable[-1])
        # An end that paths cannot reach is no exit.
        exits = (start == low, stop == high)
        first, last = record["data_range"][0]
        if not any(exits) or stop <= first or start >= last:
            raise _NoAnswerError(
                f"The interval ({a}, {b}) has no end that the fit can speak for: its data span "
                f"({first:.4g}, {last:.4g})."
            )
        if not all(
            exit or _confined(model, record, side)
            for exit, side in zip(exits, (-1, 1), strict=True)
        ):
            raise _NoAnswerError(
                "The drift does not clearly pull back on the open side, so the mean exit time may "
                "be infinite. Give finite a and b near the data."
            )
        x = np.unique(
            np.r_[
                np.linspace(start, stop, 2 * _EXIT_POINTS - 1),
                reachable[(reachable > start) & (reachable < stop)],
            ]
        )
        s, drift = _draws(model, record, x, ("sigma2", "drift"))
        times = _resample(_exit_times(x, s, drift, exits, (first, last)), x, states)
        return np.where((states >= start) & (states <= stop), _banded(times), np.nan)

    dim = model.about.state_dim
    axis = (dim, {dim: xr.Variable(dim, states, model.state_attrs())})
    return _labelled(
        model,
        _each(model, states.size, compute),
        "mean_exit_time",
        axis,
        long_name="mean exit time",
        units=model.units(0, 1),
    )


def _exit_times(
    x: Array, s: Array, b: Array, exits: tuple[bool, bool], data: tuple[float, float]
) -> Array:
    """The solution of b T' + s T'' / 2 = −1, by its Green's function."""
    if not exits[1]:
        return _exit_times(-x[::-1], s[:, ::-1], -b[:, ::-1], exits[::-1], (-data[1], -data[0]))[
            :, ::-1
        ]
    if not exits[0]:  # No draw may leak away where there are no data.
        b = np.where(x < data[0], np.maximum(b, b[0] / 4), b)
    exponent = _integral(2 * b / s, x)
    exponent = np.maximum(exponent - exponent.max(1, keepdims=True), -300)
    scale, speed = np.exp(-exponent), 2 * np.exp(exponent) / s

    def from_right(values: Array) -> Array:
        return _integral(values[:, ::-1], x[::-1])[:, ::-1]

    if not exits[0]:
        return from_right(scale * _integral(speed, x))
    left, right = _integral(scale, x), from_right(scale)
    return (right * _integral(left * speed, x) + left * from_right(right * speed)) / left[:, -1:]


def fixed_points(model: Model) -> xr.Dataset:
    model.require("drift", purpose="fixed_points()")
    fits, found = list(model.fitted()), {}

    def work(part: slice) -> None:
        for index, record in fits[part]:
            x = domain(model, record).x[0]
            x = x[within(own_range(record, True), x[None])[0]]
            found[index] = _zeros(x, _draws(model, record, x, ("drift",))[0])

    in_threads(work, len(fits), 20_000)
    table = np.full((model.flat.size, max(map(len, found.values())), 8), np.nan)
    for index, rows in found.items():
        table[index, : len(rows)] = rows
    state, time = level_units(model.about.units), model.units(0, 1)
    names = (
        model.about.state_dim,
        "lower",
        "upper",
        "relaxation_time",
        "relaxation_time_lower",
        "relaxation_time_upper",
    )
    variables = {
        name: model.variable(table[..., k], "point", units=state if k < 3 else time)
        for k, name in enumerate(names)
    }
    variables["stable"] = model.variable(table[..., 6] < 0, "point")
    variables["probability"] = model.variable(
        table[..., 7], "point", long_name="share of the posterior that has this point"
    )
    return model.dataset(variables)


def _zeros(x: Array, b: Array) -> Array:
    """Per zero of the first draw: place and relaxation time with bands, slope, and chance."""
    draw, i = np.nonzero((b[:, :-1] > 0) != (b[:, 1:] > 0))
    slope = (b[draw, i + 1] - b[draw, i]) / (x[i + 1] - x[i])
    place = x[i] - b[draw, i] / slope
    own = np.flatnonzero(draw == 0)
    fences = np.r_[-np.inf, place[own], np.inf]
    rows = np.empty((own.size, 8))
    for k, j in enumerate(own):
        # In each draw, the nearest zero of the same kind between this one's neighbours.
        alike = np.flatnonzero(
            (slope * slope[j] > 0) & (place > fences[k]) & (place < fences[k + 2])
        )
        alike = alike[np.argsort(np.abs(place[alike] - place[j]))]
        alike = alike[np.unique(draw[alike], return_index=True)[1]]
        time = 1 / np.abs(slope)
        rows[k, :3] = place[j], *np.quantile(place[alike], [0.025, 0.975])
        rows[k, 3:6] = time[j], *np.quantile(time[alike], [0.025, 0.975])
        rows[k, 6:] = slope[j], alike.size / len(b)
    return rows
