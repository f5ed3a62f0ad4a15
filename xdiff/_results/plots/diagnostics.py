"""The fit's density over the data's, the tests, and the residuals."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from xdiff._methods.records import TESTS
from xdiff._results import implied
from xdiff._results.model import Model
from xdiff._results.plots.style import (
    COLOURS,
    Bins,
    Line,
    Where,
    captioned,
    lines_of,
    name_axes,
    panels,
    state_label,
    with_units,
)
from xdiff._types import Array


def plot_diagnostics(model: Model, ax: Where, residuals: Array | None) -> Figure:
    lines = lines_of(model)
    figure, axes = panels(ax, 2 if residuals is None else 4)
    for record, style in lines:
        bins = Bins.of(model, record)
        edges = bins.edges
        fill = (
            {"fill": True, "color": "0.85", "label": " observed"}
            if len(lines) == 1
            else {"color": style["color"], "alpha": 0.5}
        )
        axes[0].stairs(bins.density, edges, **fill)
        try:
            density, x = implied.density_of(model, record)
        except ValueError:
            axes[0].plot([], [], " ", label=" no stationary density" if not model.dims else None)
        else:
            shown = (x >= edges[0]) & (x <= edges[-1])
            axes[0].plot(
                x[shown],
                density[0, shown],
                **captioned(model, style, " stationary density of the fit"),
            )
    name_axes(
        axes[0],
        state_label(model),
        with_units("density", model.units(-1, 0)),
        legend=bool(axes[0].get_legend_handles_labels()[0]),
    )
    if len(axes) > 1:
        _show_tests(axes[1], lines)
    if residuals is not None and len(axes) > 3:
        _show_residuals(axes[2], axes[3], residuals)
    return figure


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


def _show_residuals(quantiles: Axes, memory: Axes, z: Array) -> None:
    """``z`` has time last."""
    known = z[np.isfinite(z)]
    normal = np.linspace(-1, 1, 81) * np.sqrt(2 * np.log(known.size / 4 + 2)) * 0.92
    quantiles.axline((0, 0), slope=1, color="0.7", linewidth=0.8)
    quantiles.plot(
        normal, np.quantile(known, special.ndtr(normal)), "o", color=COLOURS[0], markersize=3
    )
    name_axes(quantiles, "normal quantile", "quantile of the residuals", legend=False)
    lags = np.arange(1, min(21, z.shape[-1] - 1))
    for series, colour, label in (
        (z, COLOURS[0], " residuals"),
        (np.abs(z), COLOURS[1], " their sizes"),
    ):
        centred = (series - np.nanmean(series)) / np.nanstd(series)
        memory.plot(
            lags,
            [np.nanmean(centred[..., lag:] * centred[..., :-lag]) for lag in lags],
            "o-",
            color=colour,
            markersize=3,
            label=label,
        )
    memory.axhspan(
        *np.array([-1.96, 1.96]) / np.sqrt(known.size),
        color="0.88",
        zorder=0,
        label=" 95% band of white noise",
    )
    memory.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    name_axes(memory, "lag", "autocorrelation")
