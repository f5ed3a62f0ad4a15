"""Plots of a fit. Colours are Okabe and Ito's, which the colour-blind can tell apart."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

from xdiff._methods.design import spaced
from xdiff._methods.records import BINS, RATE, TESTS
from xdiff._methods.settings import Likelihood
from xdiff._results import implied
from xdiff._results.curves import below, jump_variance
from xdiff._results.estimates import curve_of
from xdiff._results.model import Model
from xdiff._types import Array

MOST_LINES = 12
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_SYMBOLS = {"sigma2": "σ²", "drift": "drift b"}
Where = Axes | Sequence[Axes] | Array | None


def _lines(model: Model) -> list[tuple[Array, dict[str, Any]]]:
    """Each fit's record, and the style and label of its line."""
    if (count := sum(1 for _ in model.fitted())) > MOST_LINES:
        raise ValueError(
            f"There are {count:,} fits, and a plot holds {MOST_LINES}. Pick some with "
            "results.sel(...), or map one state with results.sigma2.sel(x=0, "
            "method='nearest').plot()."
        )
    lines = []
    for k, (index, record) in enumerate(model.fitted()):
        where = zip(
            model.dims,
            np.unravel_index(index, model.records.shape) if model.dims else (),
            strict=True,
        )
        labels = (
            (dim, model.coords[dim].values[i] if dim in model.coords else i) for dim, i in where
        )
        label = ", ".join(
            str(value) if isinstance(value, str) else f"{dim} {value}" for dim, value in labels
        )
        # A leading space keeps matplotlib from hiding a name that starts with an underscore.
        lines.append(
            (
                record,
                {
                    "color": _COLOURS[k % 6],
                    "linestyle": "-" if k < 6 else "--",
                    "label": f" {label or 'estimate'}",
                },
            )
        )
    return lines


def _captioned(model: Model, style: dict[str, Any], label: str) -> dict[str, Any]:
    """A line's style. A single fit has no name, so its label says what the line shows."""
    return style if model.dims else style | {"label": label}


def _panels(ax: Where, count: int) -> tuple[Figure, list[Axes]]:
    """The user's axes, which may be fewer than the panels, or new ones."""
    if ax is None:
        rows, columns = (2, 2) if count == 4 else (1, count)
        ax = plt.subplots(rows, columns, figsize=(4.8 * columns, 3.8 * rows), layout="constrained")[
            1
        ]
    axes = list(np.ravel(np.asarray(ax, dtype=object)))
    return axes[0].figure, axes


def _name(ax: Axes, x: str, y: str, legend: bool = True) -> None:
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    for axis in (ax.xaxis, ax.yaxis):
        if isinstance(formatter := axis.get_major_formatter(), ScalarFormatter):
            formatter.set_powerlimits((-3, 5))
    if legend:
        place: Any = {"loc": "lower left", "bbox_to_anchor": (0, 1.04), "borderaxespad": 0}
        columns = 2 if len(ax.get_legend_handles_labels()[0]) < 6 else 3
        for text in ax.legend(frameon=False, fontsize="small", ncols=columns, **place).get_texts():
            text.set_parse_math(False)


def _with_units(text: str, units: str) -> str:
    return text if units in ("", "1") else f"{text} [{units}]"


def _state_label(model: Model) -> str:
    return _with_units(model.about.long_name, model.about.units)


def _density(record: Array) -> Array:
    return record["bin_count"][0] / record["bin_count"].sum() / np.diff(record["bin_edges"][0])


def plot(model: Model, ax: Where) -> Figure:
    lines = _lines(model)
    figure, axes = _panels(ax, len(model.method.curves))
    for axis, name in zip(axes, model.method.curves, strict=False):
        curve, spans = curve_of(model, name), []
        for record, style in lines:
            x = spaced(record["bin_edges"], 8 * BINS)
            (value,), (stderr,) = curve.evaluate(record, x, errors=True)
            (lower,), (upper,) = curve.band(record, value[None], stderr[None], 1.96)
            alone = len(lines) == 1
            axis.plot(x[0], value, linewidth=2, zorder=3, **style)
            axis.fill_between(
                x[0],
                lower,
                upper,
                color=style["color"],
                alpha=0.22 if alone else 0.12,
                linewidth=0,
                label=" 95% band" if alone else None,
            )
            # Thin tails may have any band, and do not set the limits.
            share = np.interp(
                x[0], record["bin_edges"][0], below(record)[0] / record["bin_count"].sum()
            )
            bulk = (share >= 0.002) & (share <= 0.998)
            core = (share >= 0.02) & (share <= 0.98)
            spans += [value[bulk], lower[core], upper[core]]
            if alone:
                spans += _show_data(axis, record, name, x[0], value, bulk)
        low, high = (
            min(span.min(initial=np.inf) for span in spans),
            max(span.max(initial=-np.inf) for span in spans),
        )
        low = min(low, 0) if name == "sigma2" else low
        margin = 0.12 * (high - low) or 1.0
        axis.set_ylim(low - margin * (low < 0 or name == "drift"), high + margin)
        if name == "drift":
            axis.axhline(0, color="0.7", linewidth=0.8, zorder=1)
        _name(
            axis,
            _state_label(model),
            _with_units(_SYMBOLS[name], model.units(*RATE[name])),
            legend=axis is axes[0],
        )
    return figure


def _show_data(
    ax: Axes, record: Array, name: str, x: Array, value: Array, bulk: Array
) -> list[Array]:
    """Draw the binned increments and where the data lie; return what the limits must hold."""
    edges, enough = record["bin_edges"][0], record["bin_count"][0] >= 10
    binned = record[f"bin_{name}"][0]
    label = " binned (ΔX)²/Δ, uncorrected" if name == "sigma2" else " binned ΔX/Δ, uncorrected"
    ax.plot(
        (edges[1:] + edges[:-1])[enough] / 2,
        binned[enough],
        "o",
        color="0.25",
        markersize=3,
        label=label,
    )
    density = _density(record)
    ax.stairs(
        0.13 * density / density.max(),
        edges,
        fill=True,
        color="0.88",
        zorder=0,
        transform=ax.get_xaxis_transform(),
        label=" where the data lie",
    )
    spans = [binned[record["bin_count"][0] >= max(0.005 * record["bin_count"].sum(), 10)]]
    if name == "sigma2" and (jumps := jump_variance(record, x[None])[0]).any():
        ax.plot(x, value + jumps, "--", color=_COLOURS[1], label=" with jumps")
        spans.append((value + jumps)[bulk])
    return spans


def plot_selection(model: Model, ax: Where) -> Figure:
    lines = _lines(model)
    figure, axes = _panels(ax, len(model.method.curves))
    for axis, name in zip(axes, model.method.curves, strict=False):
        sizes = np.array(model.about.candidates[name])
        for record, style in lines:
            criterion = (record[f"{name}_contrasts"] + record[f"{name}_penalties"])[0]
            axis.plot(
                sizes,
                criterion,
                marker="o",
                markersize=4,
                **_captioned(model, style, " contrast + penalty"),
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
        _name(axis, "size K", f"criterion for {_SYMBOLS[name]}", legend=axis is axes[0])
    return figure


def plot_diagnostics(model: Model, ax: Where, residuals: Array | None) -> Figure:
    lines = _lines(model)
    figure, axes = _panels(ax, 2 if residuals is None else 4)
    for record, style in lines:
        edges = record["bin_edges"][0]
        fill = (
            {"fill": True, "color": "0.85", "label": " observed"}
            if len(lines) == 1
            else {"color": style["color"], "alpha": 0.5}
        )
        axes[0].stairs(_density(record), edges, **fill)
        try:
            density, x = implied.density_of(model, record)
        except ValueError:
            axes[0].plot([], [], " ", label=" no stationary density" if not model.dims else None)
        else:
            shown = (x >= edges[0]) & (x <= edges[-1])
            axes[0].plot(
                x[shown],
                density[0, shown],
                **_captioned(model, style, " stationary density of the fit"),
            )
    _name(
        axes[0],
        _state_label(model),
        _with_units("density", model.units(-1, 0)),
        legend=bool(axes[0].get_legend_handles_labels()[0]),
    )
    if len(axes) > 1:
        _show_tests(axes[1], lines)
    if residuals is not None and len(axes) > 3:
        _show_residuals(axes[2], axes[3], residuals)
    return figure


def _show_tests(ax: Axes, lines: list[tuple[Array, dict[str, Any]]]) -> None:
    rows = np.arange(len(TESTS))
    for k, (record, style) in enumerate(lines):
        for passed, marker, label in ((1, "o", " passed"), (0, "X", " failed")):
            some = record["passed"][0] == passed
            colour = style["color"] if passed or len(lines) > 1 else _COLOURS[1]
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
    _name(ax, "statistic", "")


def _show_residuals(quantiles: Axes, memory: Axes, z: Array) -> None:
    """``z`` has time last."""
    from scipy.special import ndtr

    known = z[np.isfinite(z)]
    normal = np.linspace(-1, 1, 81) * np.sqrt(2 * np.log(known.size / 4 + 2)) * 0.92
    quantiles.axline((0, 0), slope=1, color="0.7", linewidth=0.8)
    quantiles.plot(normal, np.quantile(known, ndtr(normal)), "o", color=_COLOURS[0], markersize=3)
    _name(quantiles, "normal quantile", "quantile of the residuals", legend=False)
    lags = np.arange(1, min(21, z.shape[-1] - 1))
    for series, colour, label in (
        (z, _COLOURS[0], " residuals"),
        (np.abs(z), _COLOURS[1], " their sizes"),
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
    _name(memory, "lag", "autocorrelation")
