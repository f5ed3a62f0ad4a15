"""The curves of one variable over its state, and the choice of their sizes."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

from xdiff._methods.design import spaced
from xdiff._methods.records import BINS, RATE
from xdiff._methods.settings import Likelihood
from xdiff._results.curves import below, jump_variance
from xdiff._results.estimates import Z95, curve_of
from xdiff._results.model import Model
from xdiff._results.plots.style import (
    COLOURS,
    Bins,
    Line,
    Scales,
    Where,
    captioned,
    draw_band,
    lines_of,
    log_axis,
    name_axes,
    panels,
    state_label,
    with_units,
)
from xdiff._types import Array

_SYMBOLS = {"sigma2": "σ²", "drift": "drift b"}
#: Thin tails may have any estimate and any band. These shares of the data, at each end, do not set
#: the limits for the one and for the other.
_THIN, _THIN_FOR_BANDS = 0.002, 0.02


def draw_curve(
    ax: Axes, model: Model, lines: list[Line], name: str, scales: Scales, legend: bool
) -> None:
    curve, spans, is_noise = curve_of(model, name), [], name == "sigma2"
    shown = scales.noise if is_noise else np.asarray
    for record, style in lines:
        edges = record["bin_edges"]
        if scales.logx and edges[0, -1] <= 0:
            raise ValueError("logx=True needs positive states, and this fit has none.")
        x = spaced(edges, 8 * BINS)
        value, stderr = curve.evaluate(record, x, errors=True)
        band = shown(np.concatenate([value, *curve.band(record, value, stderr, Z95)]))
        draw_band(ax, x[0], band, style, len(lines) == 1)
        share = np.interp(x[0], edges[0], below(record)[0] / record["bin_count"].sum())
        inside = np.minimum(share, 1 - share)
        spans += [band[0, inside >= _THIN], band[1:, inside >= _THIN_FOR_BANDS].ravel()]
        if len(lines) == 1:
            spans.append(_show_data(ax, Bins.of(model, record), name, scales))
            if is_noise and (jumps := jump_variance(record, x)).any():
                total = shown(value + jumps)[0]
                ax.plot(x[0], total, "--", color=COLOURS[1], label=" with jumps")
                spans.append(total[inside >= _THIN])
    _set_limits(ax, np.concatenate(spans), is_noise, scales)
    label = with_units(_SYMBOLS[name], model.units(*RATE[name]))
    name_axes(ax, state_label(model), scales.noise_label(model) if is_noise else label, legend)


def _set_limits(ax: Axes, values: Array, is_noise: bool, scales: Scales) -> None:
    if scales.logx:
        log_axis(ax, "x")
    if is_noise and scales.logy:
        if (values := values[values > 0]).size:
            ax.set_ylim(values.min() / 1.3, values.max() * 1.3)
        log_axis(ax, "y")
        return
    low, high = np.nanmin(values), np.nanmax(values)
    low = min(low, 0) if is_noise else low
    margin = 0.12 * (high - low) or 1.0
    ax.set_ylim(low - margin * (low < 0 or not is_noise), high + margin)
    if not is_noise:
        ax.axhline(0, color="0.7", linewidth=0.8, zorder=1)


def _show_data(ax: Axes, bins: Bins, name: str, scales: Scales) -> Array:
    """Draw the binned increments and where the data lie; return what the limits must hold."""
    edges, count, density = bins.edges, bins.count, bins.density
    binned = scales.noise(bins.means[name]) if name == "sigma2" else bins.means[name]
    what = "ΔX/Δ" if name == "drift" else "rms ΔX/√Δ" if scales.sigma else "(ΔX)²/Δ"
    ax.plot(
        bins.centres[count >= 10],
        binned[count >= 10],
        "o",
        color="0.25",
        markersize=3,
        label=f" binned {what}, uncorrected",
    )
    ax.stairs(
        0.13 * density / density.max(),
        edges,
        fill=True,
        color="0.88",
        zorder=0,
        transform=ax.get_xaxis_transform(),
        label=" where the data lie",
    )
    return binned[count >= max(0.005 * count.sum(), 10)]


def plot_selection(model: Model, ax: Where) -> Figure:
    if model.several:
        raise ValueError(
            "With several variables no size K is selected. summary() lists the terms instead."
        )
    lines = lines_of(model)
    figure, axes = panels(ax, len(model.method.curves))
    for axis, name in zip(axes, model.method.curves, strict=False):
        sizes = np.array(model.about.candidates[name])
        for record, style in lines:
            criterion = (record[f"{name}_contrasts"] + record[f"{name}_penalties"])[0]
            axis.plot(
                sizes,
                criterion,
                marker="o",
                markersize=4,
                **captioned(model, style, " contrast + penalty"),
            )
            chosen = sizes == record[f"{name}_K_hat"][0]
            axis.plot(
                sizes[chosen],
                criterion[chosen],
                "o",
                markersize=11,
                fillstyle="none",
                color=style["color"],
                label=None if model.dims else " selected",
            )
        if sizes[-1] >= 8 * sizes[0] and len(sizes) <= 12:
            axis.set_xscale("log")
            axis.set_xticks(sizes)
            axis.xaxis.set_major_formatter(ScalarFormatter())
            axis.xaxis.set_minor_formatter(NullFormatter())
        if isinstance(model.method, Likelihood):
            axis.set_yscale("log")
        name_axes(axis, "size K", f"criterion for {_SYMBOLS[name]}", legend=axis is axes[0])
    return figure
