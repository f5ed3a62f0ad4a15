"""Several variables: the flow of two, the Jacobian of more, and the modes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon

from xdiff._results.fitted import Fitted
from xdiff._results.linearization import averaged_given
from xdiff._results.model import Model, succeeded
from xdiff._results.plots.style import (
    COLOURS,
    Line,
    Scales,
    captioned,
    name_axes,
    state_label,
    with_units,
)
from xdiff._results.surfaces import surface
from xdiff._types import Array

#: Points along each side of the grids of the flow and of the ellipses.
_FLOW_POINTS, _ELLIPSES = 24, 7
#: The flow is drawn within this many standard deviations of some data.
_NEAR = 0.55
#: A Jacobian of up to this many variables has its entries written out.
_WRITTEN = 6


def system_panels(model: Model, lines: list[Line], scales: Scales) -> list[Callable[[Axes], None]]:
    if scales.logx:
        raise ValueError("logx=True is for one variable. Fit the logarithms of several instead.")
    found = averaged_given(model, {})
    found = {name: band[:, succeeded(model.flat), 0] for name, band in found.items()}
    drawings: list[Callable[[Axes], None]] = [
        partial(_draw_flow, model, line)
        if len(model.names) == 2
        else partial(_draw_jacobian, model, line, found["jacobian"][:, k])
        for k, line in enumerate(lines)
    ]
    return [*drawings, partial(_draw_modes, model, lines, found["restoring_rate"], found["period"])]


def _states(model: Model, record: Array) -> Array:
    """States (point, variable) that stand for the data."""
    return Fitted.of(model, record).states[0]


def _on_grid(model: Model, record: Array, name: str, axes: Array) -> tuple[Array, Array]:
    """The states (y, x, 2) of a grid with these two axes, and b or σσᵀ there; NaN far from data."""
    states, data = np.stack(np.meshgrid(*axes), -1), _states(model, record)
    raw = np.zeros((1, states[..., 0].size, record["sample"].shape[-1]))
    raw[0, :, :2] = states.reshape(-1, 2)
    values = surface(model, record, name, raw, np.arange(raw.shape[-1]) < 2, False)[0, 0]
    apart = np.linalg.norm((raw[0, :, None, :2] - data) / data.std(0), axis=-1)
    values[apart.min(1) > _NEAR] = np.nan
    return states, values.reshape(*states.shape[:2], *values.shape[1:])


def _draw_flow(model: Model, line: Line, ax: Axes) -> None:
    record, data = line[0], _states(model, line[0])
    low, high = data.min(0), data.max(0)
    if model.keeps_states:
        ax.plot(*data.T, "o", color="0.78", markersize=2.5, zorder=0, label=" data")
    axes = np.linspace(low, high, _FLOW_POINTS).T
    b = np.ma.masked_invalid(_on_grid(model, record, "drift", axes)[1])
    speed = np.ma.sqrt(((b / (high - low)) ** 2).sum(-1))
    width = (0.3 + 1.3 * speed / (speed.max() or 1.0)).filled(0)
    ax.streamplot(
        axes[0], axes[1], b[..., 0], b[..., 1], color=COLOURS[0], linewidth=width, density=0.8
    )
    ax.plot([], [], color=COLOURS[0], label=" flow b")

    spacing = (high - low) / _ELLIPSES
    limits = np.c_[low - spacing / 3, high + spacing / 3]
    axes = np.linspace(low + spacing / 2, high - spacing / 2, _ELLIPSES).T
    centres, noise = _on_grid(model, record, "sigma2", axes)
    known = np.isfinite(noise).all((2, 3))
    centres, noise = centres[known], noise[known]
    # One deviation of the noise, over a round time in which the largest ellipse fits its cell.
    time = float(f"{0.2 / (noise[:, [0, 1], [0, 1]] / spacing**2).max():.0e}")
    angles = np.linspace(0, 2 * np.pi, 48)
    values, vectors = np.linalg.eigh(noise * time)
    outlines = vectors * np.sqrt(values.clip(0))[:, None] @ [np.cos(angles), np.sin(angles)]
    label = f" noise in {time:g} {model.about.time_unit}".removesuffix(" 1")
    for k, (centre, outline) in enumerate(zip(centres, outlines, strict=True)):
        style: dict[str, Any] = {"fill": False, "color": COLOURS[1], "linewidth": 1.2, "zorder": 3}
        ax.add_patch(Polygon(centre + outline.T, label=None if k else label, **style))
    ax.set(xlim=limits[0], ylim=limits[1])
    name_axes(ax, state_label(model, 0), state_label(model, 1))
    _title(ax, model, line)


def _title(ax: Axes, model: Model, line: Line) -> None:
    if model.dims:
        ax.set_title(line[1]["label"], loc="right", fontsize="medium", parse_math=False)


def _draw_jacobian(model: Model, line: Line, band: Array, ax: Axes) -> None:
    """In standard deviations of each variable, so that all entries are rates."""
    scale, d = _states(model, line[0]).std(0), len(model.names)
    J, clear = band[0] * scale / scale[:, None], band[1] * band[2] > 0
    limit = np.abs(J).max()
    image = ax.imshow(J, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
    label = with_units("Jacobian, standardised", model.units(0, -1))
    ax.figure.colorbar(image, ax=ax).set_label(label, parse_math=False)
    for i, j in np.argwhere(clear):
        colour = "white" if abs(J[i, j]) > 0.6 * limit else "black"
        text = f"{J[i, j]:.2g}" if d <= _WRITTEN else "•"
        ax.text(j, i, text, color=colour, ha="center", va="center", fontsize="small")
    style: dict[str, Any] = {"parse_math": False, "fontsize": "small" if d <= 15 else "xx-small"}
    ax.set_xticks(range(d), model.names, rotation=90 * (d > 4), **style)
    ax.set_yticks(range(d), model.names, **style)
    name_axes(ax, "by this variable (marked where the band excludes 0)", "drift of", legend=False)
    _title(ax, model, line)


def _draw_modes(model: Model, lines: list[Line], rates: Array, periods: Array, ax: Axes) -> None:
    """Each eigenvalue in the upper half plane, with its bands; both are (3, fit, mode)."""
    frequencies = 1 / periods[[0, 2, 1]]
    for k, (_, style) in enumerate(lines):
        first = np.unique(np.c_[rates[0, k], frequencies[0, k]], axis=0, return_index=True)[1]
        x, y = rates[:, k, first], frequencies[:, k, first]
        ax.hlines(y[0], x[1], x[2], color=style["color"], alpha=0.5, linewidth=1)
        ax.vlines(x[0], y[1], y[2], color=style["color"], alpha=0.5, linewidth=1)
        own: dict[str, Any] = captioned(model, style, " modes, with 95% bands") | {
            "linestyle": "none"
        }
        ax.plot(x[0], y[0], marker="o", **own)
        for rate, frequency in np.c_[x[0], y[0]][(y[1] > 0) & (len(lines) == 1)][:_WRITTEN]:
            place: dict[str, Any] = {
                "xytext": (4, 4),
                "textcoords": "offset points",
                "fontsize": "small",
            }
            ax.annotate(f"period {1 / frequency:,.4g}", (rate, frequency), **place)
    ax.axvline(0, color="0.7", linewidth=0.8, zorder=0)
    ax.axhline(0, color="0.7", linewidth=0.8, zorder=0)
    ax.margins(0.15)
    # Where nothing turns, the axis reaches the frequency that the slowest decay would let show.
    top = max(np.nanmax(frequencies), np.abs(rates[0, :, 0]).max() / (2 * np.pi))
    ax.set_ylim(-0.1 * top, 1.15 * top)
    unit = model.units(0, -1)
    name_axes(ax, with_units("restoring rate", unit), with_units("frequency", unit))
