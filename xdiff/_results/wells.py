"""The zeros of the drift: where they are, how fast they restore, and how sure they are."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from xdiff._arrays import interpolate
from xdiff._paths.units import level_units
from xdiff._results import scope
from xdiff._results.curves import below, with_doubt_on_speed
from xdiff._results.dynamics import draws, in_batches, inner_mesh, narrowed
from xdiff._results.estimates import own_range
from xdiff._results.model import Model
from xdiff._results.pull import bin_centres, hold_speed, sampling, straight_line
from xdiff._results.tables import correction
from xdiff._results.unit_root import no_pull_pvalue, rate_interval
from xdiff._types import Array

#: Standard errors by which the raw increments must point away from a state, on both sides of it,
#: to show a barrier there. Chance does that in under 1% of single wells.
_PLAIN = 2.5
#: Neighbouring bins whose raw increments are pooled for that.
_POOLED = 3
#: The weight of the fit's observation model when the values as they stand have other wells. The
#: posterior takes that model as given and cannot weigh the two, so they count alike.
_DISPUTED = 0.5


class Points(NamedTuple):
    """The zeros of the estimates, in the order of fit and state. Each field is (zero,)."""

    fit: Array
    place: Array
    lower: Array
    upper: Array
    #: −b', and its standard error.
    rate: Array
    stderr: Array
    #: The same for the straight line nearest to b over the basin.
    line_rate: Array
    line_stderr: Array
    #: The increments that start in the basin.
    nobs: Array
    #: The share of the draws that have this zero.
    share: Array
    #: The neighbouring zeros, or ∓∞, as (zero, 2).
    basin: Array


def fixed_points(model: Model) -> xr.Dataset:
    model.require("drift", purpose="fixed_points()")
    scope.steady_mean(model, "fixed_points()")
    if model.several or model.period is not None:
        from xdiff._results import equilibria  # It loads numba.

        return equilibria.fixed_points(model)
    batches = []

    def work(fits: Array, records: Array, fine: int) -> None:
        x = narrowed(inner_mesh(records, fine), own_range(records, True))
        counts, (b,) = _counts(records, x), draws(model, records, x, ("drift",))
        hold_speed(records, x, counts, b)
        found = _zeros(x, counts, b)
        batches.append(found._replace(fit=fits[found.fit]))

    in_batches(model, work)
    points = Points(*map(np.concatenate, zip(*batches, strict=True)))
    order = np.argsort(points.fit, kind="stable")
    points = Points(*(field[order] for field in points))
    stable, (shortest, longest) = points.rate > 0, _relaxation(model.flat, points)
    rank = np.arange(points.fit.size) - np.searchsorted(points.fit, points.fit)

    def padded(values: Array, fill: float = np.nan, **attrs: str) -> xr.Variable:
        table = np.full((model.flat.size, rank.max(initial=-1) + 1), fill, values.dtype)
        table[points.fit, rank] = values
        return model.variable(table, "point", **attrs)

    state, time = level_units(model.about.units), model.units(0, 1)
    relaxation = 1 / np.abs(points.rate)
    return model.dataset(
        {
            model.about.state_dim: padded(points.place, units=state),
            "lower": padded(points.lower, units=state),
            "upper": padded(points.upper, units=state),
            "relaxation_time": padded(relaxation, units=time),
            "relaxation_time_lower": padded(np.minimum(shortest, relaxation), units=time),
            "relaxation_time_upper": padded(np.maximum(longest, relaxation), units=time),
            "stable": padded(stable, False),
            "probability": padded(
                _probability(model, points), long_name="probability that this point exists"
            ),
        }
    )


def _counts(records: Array, x: Array) -> Array:
    """About how many increments start at each of the states (fit, point)."""
    return np.gradient(interpolate(x, records["bin_edges"], below(records)), axis=1)


def _slope(x: Array, b: Array, fit: Array, i: Array, draw: Array, place: Array) -> Array:
    """b' at a place between states i and i + 1, from the parabola through them and a third."""
    i = np.minimum(i, x.shape[1] - 3)
    (x0, x1, x2), (b0, b1, b2) = zip(
        *((x[fit, i + k], b[fit, i + k, draw]) for k in range(3)), strict=True
    )
    first, second = (b1 - b0) / (x1 - x0), (b2 - b1) / (x2 - x1)
    return first + (second - first) * (2 * place - x0 - x1) / (x2 - x0)


def _zeros(x: Array, counts: Array, b: Array) -> Points:
    """The zeros of draw 0 of b (fit, point, draw), each with its counterparts in the other draws.

    A draw's counterpart is its nearest zero of the same kind in the basin. The draw has the point
    only if that is its one such zero: a well that it splits in two is not the same well.
    """
    positive = b > 0
    changes = positive[:, :-1] != positive[:, 1:]
    fit, i, draw = np.unravel_index(np.flatnonzero(changes), changes.shape)
    left, right = b[fit, i, draw], b[fit, i + 1, draw]
    chord = (right - left) / (x[fit, i + 1] - x[fit, i])
    place = x[fit, i] - left / chord
    slope = _slope(x, b, fit, i, draw, place)
    slope = np.where(slope * chord > 0, slope, chord)

    own = np.flatnonzero(draw == 0)
    basin = np.full((own.size, 2), [-np.inf, np.inf])
    (paired,) = np.nonzero(np.diff(fit[own]) == 0)
    basin[paired, 1], basin[paired + 1, 0] = place[own[paired + 1]], place[own[paired]]
    zero, other = np.nonzero(fit[own, None] == fit)
    alike = (chord[own[zero]] * chord[other] > 0) & (basin[zero, 0] < place[other])
    alike &= place[other] < basin[zero, 1]
    zero, other = zero[alike], other[alike]
    order = np.argsort(np.abs(place[other] - place[own[zero]]))
    slot, nearest, count = np.unique(
        (zero * b.shape[2] + draw[other])[order], return_index=True, return_counts=True
    )
    # As (zero, draw). A draw with no counterpart gives its slope at the estimate's zero.
    column = own[:, None]
    slopes = _slope(x, b, fit[column], i[column], np.arange(b.shape[2]), place[column])
    places, single = np.full(slopes.shape, np.nan), np.zeros(slopes.shape, bool)
    counterpart = other[order[nearest]]
    places.flat[slot], slopes.flat[slot] = place[counterpart], slope[counterpart]
    single.flat[slot] = count == 1

    x, counts = x[fit[own]], counts[fit[own]]
    counts = counts * ((x > basin[:, :1]) & (x < basin[:, 1:])) + 1e-9
    line = straight_line(x, counts, b[fit[own]])[0]

    found = np.isfinite(places).sum(1, keepdims=True)
    tail = (0.025 * found).astype(int)
    lower, upper = np.take_along_axis(np.sort(places), np.c_[tail, found - 1 - tail], 1).T
    return Points(
        fit[own],
        place[own],
        np.fmin(lower, place[own]),
        np.fmax(upper, place[own]),
        -slope[own],
        slopes[:, 1:].std(1),
        line[:, 0],
        line[:, 1:].std(1),
        counts.sum(1),
        single.mean(1),
        basin,
    )


def _relaxation(flat: Array, points: Points) -> tuple[Array, Array]:
    """The limits of 1 / |b'|.

    A stable point has the bias of a short record, for the time spent in its basin. The bias is
    that of the straight line there, so it is a smaller part of the local slope's error, as it is
    with more paths. Paths do not linger at an unstable point, so its t is normal.
    """
    records = flat[["nobs", "n_paths", "dt"]][points.fit]
    length, n_paths, step = sampling(records)
    length = length * points.nobs / records["nobs"]
    n_paths = n_paths * np.maximum(points.stderr / (points.line_stderr + 1e-300), 1) ** 2
    stable, rate = points.rate > 0, np.abs(points.rate)
    n_paths, step = np.where(stable, n_paths, np.inf), np.where(stable, step, 0)
    band = np.array([rate, *rate_interval(rate, points.stderr, length, n_paths, step)])
    _, slowest, fastest = with_doubt_on_speed(flat[points.fit], band, 1)
    with np.errstate(divide="ignore"):
        shortest, longest = (1 / np.where(limit > 0, limit, 0.0) for limit in (fastest, slowest))
    return shortest, longest


def _probability(model: Model, points: Points) -> Array:
    """The share of the draws that have each point, less what the posterior cannot know.

    A stable point is no surer than that its basin pulls harder than a random walk seems to, nor
    than the observation model.
    """
    _, n_paths, step = sampling(model.flat[["nobs", "n_paths", "dt"]][points.fit])
    stable = points.rate > 0
    pvalue = no_pull_pvalue(points.line_rate, points.line_stderr, n_paths, step * stable)
    well = np.minimum(points.share, 1 - pvalue) * np.where(_disputed(model, points), _DISPUTED, 1)
    return np.where(stable, well, points.share)


def _disputed(model: Model, points: Points) -> Array:
    """Whether the fit took noise or averaging out, and the values as they stand show a barrier in
    the point's basin: they fall from some states, and rise from higher ones."""
    corrected = (correction(model, "noise_std", 0) > 0) | (correction(model, "averaged", 0) > 0)
    records = model.flat[["bin_edges", "bin_count", "bin_drift", "bin_sigma2", "dt"]][points.fit]

    def pooled(values: Array) -> Array:
        return np.lib.stride_tricks.sliding_window_view(np.nan_to_num(values), _POOLED, 1).sum(-1)

    time = records["bin_count"] * records["dt"][:, None]
    score = pooled(records["bin_drift"] * time) / np.sqrt(
        pooled(records["bin_sigma2"] * time) + 1e-300
    )
    x = pooled(bin_centres(records)) / _POOLED
    score *= (x > points.basin[:, :1]) & (x < points.basin[:, 1:])
    fallen = np.logical_or.accumulate(score < -_PLAIN, axis=1)
    return corrected[points.fit] & (fallen & (score > _PLAIN)).any(1)
