"""What a fit implies: its stationary density, potential and exit times.

Each is computed for the estimate and for a fixed set of draws from its posterior, whose
quantiles are the bands. Curves are (fit, point, draw), with the estimate as draw 0.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xdiff._arrays import interpolate
from xdiff._results import scope
from xdiff._results.curves import jump_variance, with_doubt_on_speed
from xdiff._results.dynamics import DRAWS, draws, fineness, in_batches, inner_mesh, mesh, narrowed
from xdiff._results.estimates import own_range, report_axis, states_of, within
from xdiff._results.model import Model
from xdiff._results.pull import bin_centres, log_speed, pull_of, weaken
from xdiff._results.walls import Walls, approach, find_walls
from xdiff._types import Array, Record

#: The probability beyond each limit of a band.
_TAIL = 0.025
#: A stationary density needs "nothing brings paths back" rejected at this level, on both sides.
_CONFINED = 0.05
#: Where there are no data, a draw pulls back with at least this share of the estimate's pull.
_LEAST_PULL = 0.25
#: The relative variance of a normal jump's square, plus one for the Poisson count of the jumps.
_JUMP_KURTOSIS = 3
_EXIT_POINTS = 201


class _Process(NamedTuple):
    """A batch of fits on their grids."""

    #: As (fit, point).
    x: Array
    #: σ² plus the variance of the jumps, and b, as (fit, point, draw).
    variance: Array
    drift: Array
    #: The estimate of σ² alone, as (fit, point).
    sigma2: Array
    #: The p-value of "nothing brings paths back" from below and from above, as (fit, 2).
    pvalue: Array
    #: Whether the estimate itself lets paths drift away there.
    escapes: Array


def _jumping(records: Array) -> Array:
    """The indices of the fits that have jumps."""
    has_jumps = "jump_rate" in (records.dtype.names or ())
    return np.flatnonzero(records["jump_rate"] > 0 if has_jumps else [])


def _process(model: Model, records: Array, x: Array, walls: Walls, exits: Array) -> _Process:
    """Draws on the grid x, of which the ends that are not ``exits`` (fit, 2) are open."""
    s, b = draws(model, records, np.c_[x, bin_centres(records)], ("sigma2", "drift"))
    size, edges = x.shape[1], records["bin_edges"]
    speed = log_speed(records, s[:, size:], b[:, size:])
    b -= speed * b[..., :1]
    pull, s, b = pull_of(records, b[:, size:]), s[:, :size].copy(), b[:, :size].copy()
    weaken(records, pull, x, b)
    b *= np.exp(speed)
    approach(walls, x, s, b)
    beyond = [x < edges[:, :1], x > edges[:, -1:]]
    for side, inward in enumerate((1, -1)):
        where = np.nonzero(beyond[side] & ~exits[:, side, None])
        back = inward * b[where]
        least = np.where(back[:, :1] > 0, _LEAST_PULL * back[:, :1], -np.inf)
        b[where] = inward * np.maximum(back, least)
    escapes = (b[:, [0, -1], 0] * [1, -1] <= 0) & ~exits

    sigma2 = s[..., 0].copy()
    if (some := _jumping(records)).size:
        count = (records["jump_rate"] * records["nobs"] * records["dt"])[some, None, None]
        normals = np.r_[0, np.random.default_rng(1).standard_normal(DRAWS)]
        factor = np.exp(normals * np.sqrt(_JUMP_KURTOSIS / np.maximum(count, 1)))
        s[some] += jump_variance(records[some], x[some])[..., None] * factor
    return _Process(x, s, b, sigma2, np.where(escapes, 1.0, pull.pvalue), escapes)


def _jump_rates(record: Record, process: _Process, k: int) -> Array:
    """The Markov chain of the estimate of fit k, with the jumps that `simulate` gives it."""
    from xdiff._results import markov  # It loads numba.

    x, rate = process.x[k], record["jump_rate"]
    size = np.sqrt(np.maximum(process.variance[k, :, 0] - process.sigma2[k], 0) / rate)
    skew = np.clip(record["jump_size_mean"] / record["jump_size_std"], -1, 1)
    return markov.jump_rates(
        x, process.sigma2[k], process.drift[k, :, 0], rate, skew * size, size * np.sqrt(1 - skew**2)
    )


def _banded(curves: Array) -> Array:
    """(value / lower / upper, fit, point). The draws are sorted in place."""
    value, ordered, tail = curves[..., 0], curves[..., 1:], round(_TAIL * DRAWS) - 1
    ordered.sort()
    return np.array(
        [value, np.fmin(ordered[..., tail], value), np.fmax(ordered[..., -1 - tail], value)]
    )


def _recentred(band: Array, value: Array) -> Array:
    """The band of a diffusion, moved by a factor to the value with jumps.

    A chain with jumps costs a hundred times one without, so it is solved for the estimate only.
    Its relative error is taken from the diffusion with the same variance.
    """
    with np.errstate(all="ignore"):
        moved = band * (value / band[0])
    return np.where(
        np.isnan(moved), [value, np.fmin(band[1], value), np.fmax(band[2], value)], moved
    )


def _each(
    model: Model, points: int, compute: Callable[[Array, int], tuple[Array, str | None]]
) -> Array:
    """(value / lower / upper, fit, point), from ``compute(records, fineness)`` on each batch.

    That gives NaN for a fit without an answer, and a reason. If no fit has one, this raises it.
    """
    out, reasons = np.full((3, model.flat.size, points), np.nan), {}

    def work(fits: Array, records: Array, fine: int) -> None:
        out[:, fits], reason = compute(records, fine)
        if reason:
            reasons[fits[0]] = reason

    in_batches(model, work)
    if reasons and np.isnan(out).all():
        raise ValueError(reasons[min(reasons)])
    return out


def _labelled(
    model: Model, out: Array, name: str, axis: tuple[str, dict[str, Any]], units: str
) -> xr.DataArray:
    dim, coords = axis
    bounds = {
        key: model.variable(out[k], dim, long_name=f"{key} 95% pointwise bound", units=units)
        for k, key in ((1, "lower"), (2, "upper"))
    }
    value = model.variable(out[0], dim, long_name=name.replace("_", " "), units=units)
    return model.array(value, name, **coords, **bounds)


def _on_report(
    model: Model, compute: Callable[[Array, int], tuple[Array, Array, str | None]]
) -> Array:
    """As `_each`, for a band that ``compute`` gives with its own states."""

    def resampled(records: Array, fine: int) -> tuple[Array, str | None]:
        band, x, reason = compute(records, fine)
        states = states_of(records, model.x)
        inside = within(own_range(records, bool(model.dims)), states)
        return np.where(inside, interpolate(states, x, band), np.nan), reason

    return _each(model, states_of(model.flat[:1], model.x).shape[1], resampled)


def _density(model: Model, records: Array, fine: int) -> tuple[Array, Array, str | None]:
    """The band of the stationary density, its states, and why a fit has none."""
    from xdiff._results import markov  # It loads numba.

    if model.period is not None:
        return _density_of_angle(model, records, fine)
    walls = find_walls(model, records)
    x = narrowed(mesh(records, fine), walls.place)
    process = _process(model, records, x, walls, np.zeros((len(x), 2), bool))
    band = _banded(markov.diffusion_density(x, process.variance, process.drift))
    for k in _jumping(records):
        value = markov.chain_density(x[k], _jump_rates(records[k], process, k))
        band[:, k] = _recentred(band[:, k], value)
    loose = process.pvalue > _CONFINED
    band[:, loose.any(1)] = np.nan
    sides = " and ".join(np.array(["low", "high"])[loose[0]])
    reason = (
        f"The fit has no stationary density: its drift does not pull back from {sides} states "
        "more clearly than that of a random walk seems to. Fit anomalies or returns, or longer "
        "paths."
    )
    return band, x, reason if sides else None


def _density_of_angle(model: Model, records: Array, fine: int) -> tuple[Array, Array, str | None]:
    from xdiff._results import markov

    x = inner_mesh(records, 2 * fine)
    band = _banded(markov.circle_density(x, *draws(model, records, x, ("sigma2", "drift"))))
    refused = (records["jump_rate"] > 0) | (
        np.ptp(x, axis=1) < 0.999 * np.ptp(records["data_range"], axis=1)
    )
    band[:, refused] = np.nan
    reason = "The density of an angle needs a fit without jumps or interval=. Use simulate()."
    return band, x, reason if refused[0] else None


def density_of(model: Model, record: Array) -> tuple[Array, Array]:
    """One fit's stationary density as (value / lower / upper, point), and its states."""
    model.require("sigma2", "drift", purpose="stationary_density()")
    scope.check_density(model)
    band, x, reason = _density(model, record, int(fineness(record)[0]))
    if reason:
        raise ValueError(reason)
    return band[:, 0], x[0]


def stationary_density(model: Model) -> xr.DataArray:
    model.require("sigma2", "drift", purpose="stationary_density()")
    scope.check_density(model)
    out = _on_report(model, lambda records, fine: _density(model, records, fine))
    return _labelled(model, out, "stationary_density", report_axis(model), model.units(-1, 0))


def potential(model: Model) -> xr.DataArray:
    model.require("drift", purpose="potential()")
    scope.one_variable(model, "potential()")
    scope.steady_mean(model, "potential()")

    def compute(records: Array, fine: int) -> tuple[Array, Array, None]:
        x = mesh(records, fine)
        (b,) = draws(model, records, x, ("drift",))
        heights = np.zeros(b.shape)
        np.cumsum((b[:, 1:] + b[:, :-1]) * (-np.diff(x) / 2)[..., None], 1, out=heights[:, 1:])
        lowest = np.where(within(own_range(records, True), x), heights[..., 0], np.inf).argmin(1)
        return _banded(heights - heights[np.arange(len(x)), lowest, None]), x, None

    out = _on_report(model, compute)
    return _labelled(model, out, "potential", report_axis(model), model.units(2, -1))


def _exit_time(
    model: Model, records: Array, fine: int, ends: Array, exits: Array, states: Array
) -> Array:
    """The band of the time to leave through the ``ends`` (fit, 2) that are ``exits``."""
    from xdiff._results import markov  # It loads numba.

    x = narrowed(mesh(records, fine), ends)
    process = _process(model, records, x, find_walls(model, records), exits)
    band = _banded(markov.diffusion_exit_time(x, process.variance, process.drift, exits))
    for k in _jumping(records):
        value = markov.chain_exit_time(_jump_rates(records[k], process, k), exits[k])
        band[:, k] = _recentred(band[:, k], value)
    band = with_doubt_on_speed(records, interpolate(states, x, band), -1)
    # On an open side the grid ends and the process does not. It may never come back.
    unbounded = ((process.pvalue > _TAIL) & ~exits).any(1, keepdims=True)
    band[2, unbounded & (band[2] > 0)] = np.inf
    band[0, process.escapes.any(1, keepdims=True) & (band[0] > 0)] = np.inf
    return np.where(within(ends, states[None]), band, np.nan)


def mean_exit_time(model: Model, a: float | None, b: float | None) -> xr.DataArray:
    model.require("sigma2", "drift", purpose="mean_exit_time()")
    low, high = -math.inf if a is None else float(a), math.inf if b is None else float(b)
    if not low < high or (math.isinf(low) and math.isinf(high)):
        raise ValueError(
            f"mean_exit_time needs a < b, at least one of them finite; got {a!r} and {b!r}."
        )
    scope.check_exit(model, low, high)
    ranges = model.flat["data_range"]
    states = np.linspace(
        low if math.isfinite(low) else min(np.nanmin(ranges), np.nextafter(high, -np.inf)),
        high if math.isfinite(high) else np.nanmax(ranges),
        _EXIT_POINTS,
    )

    def compute(records: Array, fine: int) -> tuple[Array, str | None]:
        wall, data = find_walls(model, records).place, records["data_range"]
        reach = mesh(records, 1)[:, [0, -1]].clip(wall[:, :1], wall[:, 1:])
        ends = np.clip([low, high], reach[:, :1], reach[:, 1:])
        # An end that paths cannot reach is no exit. They reach a wall only if the data did.
        exits = (ends == [low, high]) & ((ends != wall) | within(data, ends))
        known = exits.any(1) & (ends[:, 1] > data[:, 0]) & (ends[:, 0] < data[:, 1])
        band = np.full((3, len(records), states.size), np.nan)
        if known.any():
            band[:, known] = _exit_time(
                model, records[known], fine, ends[known], exits[known], states
            )
        reason = (
            f"The interval ({a}, {b}) has no end that the fit can speak for: its data span "
            f"({data[0, 0]:.4g}, {data[0, 1]:.4g})."
        )
        return band, None if known[0] else reason

    dim = model.about.state_dim
    axis = (dim, {dim: xr.Variable(dim, states, model.state_attrs())})
    out = _each(model, states.size, compute)
    return _labelled(model, out, "mean_exit_time", axis, model.units(0, 1))
