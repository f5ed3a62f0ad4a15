"""The fit's density over the data's, the tests, and the residuals."""

from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import special

from xdiff._methods.records import TESTS
from xdiff._paths.units import compose
from xdiff._results import implied
from xdiff._results.estimates import Z95
from xdiff._results.fitted import Fitted
from xdiff._results.forward.sampling import simulate
from xdiff._results.model import Model, succeeded
from xdiff._results.plots.style import (
    COLOURS,
    Bins,
    Line,
    Where,
    captioned,
    draw_panels,
    lines_of,
    name_axes,
    state_label,
    with_units,
)
from xdiff._types import Array

#: Of many variables, the first few are shown.
_MOST_SHOWN = 5
#: The density of a fit of several inputs is that of about this many simulated values, on
#: paths as long as the data's, up to these limits.
_SIMULATED, _LONGEST, _LONGEST_WITH_CLOCK = 50_000, 2500, 2_000_000
_BINS, _LAGS = 12, 20


def plot_diagnostics(model: Model, ax: Where, residuals: Array | None) -> Figure:
    """``residuals`` have time last, and with several variables those first."""
    lines, count = lines_of(model), min(len(model.names), _MOST_SHOWN)
    drawings: list[Callable[[Axes], None]] = [partial(_show_density, model, lines)]
    driven = any(covariate.kind == "driver" for covariate in model.covariates)
    if model.several or (model.structure is not None and not driven):
        simulated = np.empty((count, len(lines), 0)) if driven else _simulated(model)
        drawings = [partial(_show_marginal, model, lines, i, simulated[i]) for i in range(count)]
    drawings.append(partial(_show_tests, lines=lines))
    if residuals is not None:
        series = dict(
            zip(model.names[:count], residuals if model.several else [residuals], strict=False)
        )
        drawings += [partial(_show_quantiles, series), partial(_show_correlations, series)]
    return draw_panels(ax, drawings)


def _show_histogram(ax: Axes, density: Array, edges: Array, line: Line, alone: bool) -> None:
    if alone:
        ax.stairs(density, edges, fill=True, color="0.85", label=" observed")
    else:
        ax.stairs(density, edges, color=line[1]["color"], alpha=0.5)


def _name_density(ax: Axes, model: Model, i: int) -> None:
    units = compose(model.state_attrs(i).get("units", ""), -1, "1", 0)
    name_axes(ax, state_label(model, i), with_units("density", units), legend=i == 0)


def _show_density(model: Model, lines: list[Line], ax: Axes) -> None:
    """A fit does not hold its driver's course, but the curves averaged over it have its density."""
    for record, style in lines:
        bins = Bins.of(model, record)
        _show_histogram(ax, bins.density, bins.edges, (record, style), len(lines) == 1)
        try:
            density, x = implied.density_of(model, record)
        except ValueError:
            ax.plot([], [], " ", label=None if model.dims else " no stationary density")
        else:
            shown = (x >= bins.edges[0]) & (x <= bins.edges[-1])
            own = captioned(model, style, " stationary density of the fit")
            ax.plot(x[shown], density[0, shown], **own)
    _name_density(ax, model, 0)


def _simulated(model: Model) -> Array:
    """Observations (variable, fit, value) as the fits that succeeded would make them."""
    good = succeeded(model.flat)
    records = model.flat[good]
    steps = max(int(np.median(records["nobs"] / records["n_paths"])), 1)
    # A cycle or a trend is seen only by paths that run through all of it.
    steps = min(steps, _LONGEST_WITH_CLOCK if model.input_covariates else _LONGEST)
    paths = simulate(model, -(-_SIMULATED // steps), steps, None, None, 0, None, None, True)
    paths = paths.to_dataarray() if isinstance(paths, xr.Dataset) else paths
    return paths.values.reshape(len(model.names), good.size, -1)[:, good]


def _show_marginal(model: Model, lines: list[Line], i: int, simulated: Array, ax: Axes) -> None:
    for (record, style), values in zip(lines, simulated, strict=True):
        low, high = record["state_range"][0, i]
        if model.several:
            data = Fitted.of(model, record).states[0, :, i]
            density, edges = np.histogram(data.clip(low, high), _BINS, (low, high), density=True)
        else:
            bins = Bins.of(model, record)
            density, edges = bins.density, bins.edges
        if model.keeps_states:
            _show_histogram(ax, density, edges, (record, style), len(lines) == 1)
        if not values.size:
            ax.plot([], [], " ", label=None if model.dims else " not simulated without the driver")
            continue
        # Simulated values beyond the data's range are missing from the area under the line.
        counts, edges = np.histogram(values[np.isfinite(values)], 3 * _BINS, (low, high))
        own = captioned(model, style, " simulations of the fit")
        ax.plot((edges[1:] + edges[:-1]) / 2, counts / values.size / np.diff(edges), **own)
    _name_density(ax, model, i)


def _show_tests(ax: Axes, lines: list[Line]) -> None:
    rows = np.arange(len(TESTS))
    for k, (record, style) in enumerate(lines):
        for passed, marker, label in ((1, "o", " passed"), (0, "X", " failed")):
            some = record["passed"][0] == passed
            colour = style["color"] if passed or len(lines) > 1 else COLOURS[1]
            ax.plot(
                record["statistic"][0, some],
                rows[some],
                marker,
                color=colour,
                markersize=6 if passed else 10,
                label=None if k else label,
            )
    ax.axvline(0, color="0.7", linewidth=0.8, zorder=0)
    ax.set_yticks(rows, [test.replace("_", " ") for test in TESTS])
    ax.invert_yaxis()
    name_axes(ax, "statistic", "")


def _show_quantiles(series: dict[str, Array], ax: Axes) -> None:
    ax.axline((0, 0), slope=1, color="0.7", linewidth=0.8)
    for (name, z), colour in zip(series.items(), COLOURS, strict=False):
        known = z[np.isfinite(z)]
        # About as far out as the sample reaches.
        normal = np.linspace(-1, 1, 81) * np.sqrt(2 * np.log(known.size / 4 + 2)) * 0.92
        found = np.quantile(known, special.ndtr(normal))
        ax.plot(normal, found, "o", color=colour, markersize=3, label=f" {name}")
    name_axes(ax, "normal quantile", "quantile of the residuals", legend=len(series) > 1)


def _show_correlations(series: dict[str, Array], ax: Axes) -> None:
    for k, z in enumerate(series.values()):
        lags = np.arange(1, min(_LAGS + 1, z.shape[-1] - 1))
        for values, marker, label in ((z, "o-", " residuals"), (np.abs(z), "s:", " their sizes")):
            centred = (values - np.nanmean(values)) / np.nanstd(values)
            found = [np.nanmean(centred[..., lag:] * centred[..., :-lag]) for lag in lags]
            colour = COLOURS[k if len(series) > 1 else values is not z]
            ax.plot(lags, found, marker, color=colour, markersize=3, label=None if k else label)
    half = Z95 / np.sqrt(np.isfinite(z).sum())
    ax.axhspan(-half, half, color="0.88", zorder=0, label=" 95% band of white noise")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    name_axes(ax, "lag", "autocorrelation")
