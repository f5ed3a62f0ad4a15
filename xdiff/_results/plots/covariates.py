"""The noise and the restoring rate against each covariate, averaged over all else."""

import calendar
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter

from xdiff._arrays import diagonal
from xdiff._moments.memory import SPANS
from xdiff._results.linearization import averaged_given
from xdiff._results.model import Model, succeeded
from xdiff._results.plots.style import (
    COLOURS,
    Line,
    Scales,
    draw_band,
    log_axis,
    name_axes,
    with_units,
)
from xdiff._results.points import covariate_axis
from xdiff._types import Array

_POINTS = 48
#: Of many variables or modes, one panel holds the first few.
_MOST_SHOWN = 4
#: A cycle is drawn within this part of a turn of some data, or within a step.
_UNSEEN = 1 / 16
_DASHES = ("-", "--", ":", "-.")


class _Abscissa(NamedTuple):
    """The numbers of one input, where they stand in the plot, and the name of the axis."""

    numbers: Array
    places: Array
    label: str
    #: "year", "day", "period", "dates", "memory" or "".
    kind: str


def covariate_panels(
    model: Model, lines: list[Line], scales: Scales
) -> list[Callable[[Axes], None]]:
    abscissas = {j: _of_covariate(model, j) for j in model.input_covariates}
    if model.structure is not None and model.remembers:
        j = model.structure.inputs.kinds.index("level")
        abscissas[j] = _of_memory(model, j)
    drawings: list[Callable[[Axes], None]] = []
    for j, abscissa in sorted(abscissas.items()):
        found = averaged_given(model, {j: xr.DataArray(abscissa.numbers, dims=model.free("point"))})
        noise, rate = (
            found[name][:, succeeded(model.flat)] for name in ("sigma2", "restoring_rate")
        )
        if abscissa.kind in ("year", "day", "period"):
            unseen = _unseen(model, j, abscissa.numbers)
            noise[:, unseen] = rate[:, unseen] = np.nan
        drawings += [
            partial(_draw_noise, model, lines, abscissa, diagonal(noise), scales),
            partial(_draw_rate, model, lines, abscissa, rate),
        ]
    return drawings


def _of_covariate(model: Model, j: int) -> _Abscissa:
    covariate = model.input_covariates[j]
    label = with_units(covariate.long_name or covariate.name, covariate.units)
    if covariate.kind == "cycle":
        turns = np.linspace(0, 1, _POINTS + 1)
        label = {"year": "season", "day": "hour"}.get(covariate.follows, label)
        return _Abscissa(turns, turns * covariate.turn, label, covariate.follows)
    axis = covariate_axis(model, j, _POINTS)
    places = axis[covariate.name].to_numpy()
    if covariate.kind == "time" and covariate.axis.calendar and places.dtype.kind != "M":
        years = 1970 + covariate.axis.years(axis.values)  # Dates that matplotlib cannot place.
        return _Abscissa(axis.values, years, "year", "")
    if places.dtype.kind == "m":
        places, label = places / np.timedelta64(1, "D"), with_units(covariate.name, "day")
    return _Abscissa(axis.values, places, label, "dates" if places.dtype.kind == "M" else "")


def _unseen(model: Model, j: int, turns: Array) -> Array:
    """The phases (fit, point) that lie far from all of the data's, such as a market's night."""
    seen = model.flat["sample"][succeeded(model.flat), None, :, j]
    apart = np.abs((turns[:, None] - seen + 0.5) % 1 - 0.5).min(-1)
    step = model.flat["frame_pace"][succeeded(model.flat), j, None]
    return apart > np.maximum(_UNSEEN, step)


def _of_memory(model: Model, j: int) -> _Abscissa:
    """Memory is shown by its lasting volatility, whose number is a logarithm."""
    records = model.flat[succeeded(model.flat)]
    seen = (
        records["frame_centre"][:, [j]] + records["frame_scale"][:, [j]] * records["sample"][..., j]
    )
    low, high = np.quantile(seen, [0.01, 0.99])
    numbers = np.linspace(low, high, _POINTS)
    name = model.names[0] if model.several else "X"
    label = f"mean |Δ{name}| of the last {SPANS[1]:.0f} steps, over its usual size"
    return _Abscissa(numbers, np.exp(numbers), label, "memory")


def _draw_noise(
    model: Model, lines: list[Line], abscissa: _Abscissa, bands: Array, scales: Scales, ax: Axes
) -> None:
    label = scales.noise_label(model)
    if model.several:  # Their units differ.
        bands = bands / np.nanmean(bands[0], 1, keepdims=True)
        label = "σ over its rms" if scales.sigma else "σ² over its mean"
    _draw(ax, lines, abscissa, scales.noise(bands), model.names)
    if scales.logy:
        log_axis(ax, "y")
    else:
        ax.set_ylim(0, 1.08 * ax.get_ylim()[1])
    name_axes(ax, abscissa.label, label, legend=model.several)


def _draw_rate(
    model: Model, lines: list[Line], abscissa: _Abscissa, bands: Array, ax: Axes
) -> None:
    # The two modes of an oscillation share their rate.
    distinct = [0, *(1 + np.flatnonzero(~np.isclose(np.diff(bands[0]), 0, atol=0).all((0, 1))))]
    names = tuple(f"mode {k}" if k else "slowest mode" for k in distinct)
    _draw(ax, lines, abscissa, bands[..., distinct], names)
    ax.axhline(0, color="0.7", linewidth=0.8, zorder=1)
    label = with_units("restoring rate", model.units(0, -1))
    name_axes(ax, abscissa.label, label, legend=model.several)


def _draw(
    ax: Axes, lines: list[Line], abscissa: _Abscissa, bands: Array, names: tuple[str, ...]
) -> None:
    """Bands (3, fit, point, part). Parts differ in colour for one fit, and otherwise in dashes."""
    for k, (_, style) in enumerate(lines):
        for i, name in enumerate(names[:_MOST_SHOWN]):
            own: dict[str, Any] = (
                {"color": COLOURS[i]} if len(lines) == 1 else {"linestyle": _DASHES[i]}
            )
            own = own if len(names) > 1 else {}
            own["label"] = None if k else f" {name}"
            alone = len(lines) == len(names) == 1
            draw_band(ax, abscissa.places, bands[:, k, :, i], style | own, alone)
    ax.set_xlim(abscissa.places[0], abscissa.places[-1])
    if abscissa.kind == "year":
        ax.set_xticks((np.arange(12) + 0.5) / 12, [month[0] for month in calendar.month_abbr[1:]])
        ax.set_xticks(np.arange(13) / 12, minor=True)
        ax.tick_params("x", which="major", length=0, pad=6)
    elif abscissa.kind == "day":
        ax.set_xticks(range(0, 25, 3))
    elif abscissa.kind == "dates":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    elif abscissa.kind == "memory":
        log_axis(ax, "x")
