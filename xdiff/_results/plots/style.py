"""What all plots share. Colours are Okabe and Ito's, which the colour-blind can tell apart."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import (
    LogLocator,
    MaxNLocator,
    NullFormatter,
    ScalarFormatter,
    StrMethodFormatter,
)

from xdiff._arrays import ratio
from xdiff._paths.units import compose
from xdiff._results.model import Model
from xdiff._types import Array

MOST_LINES = 12
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
Where = Axes | Sequence[Axes] | Array | None
#: A fit's record, and the style and label of its line.
Line = tuple[Array, dict[str, Any]]

#: From about this many increments on, a pass with covariates resolves half of the bins.
_FINE_CELLS = 10_000
_SIGNS = {"degC": "°C", "degF": "°F", "degR": "°R", "percent": "%", "degree": "°", "degrees": "°"}
_SIGNS |= {"degrees_north": "°N", "degrees_east": "°E"}
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
#: A name with a whole power as CF writes it, or a power of ten.
_POWER = re.compile(r"(?P<name>[^\W\d]+|[%$€£¥]|1e|\(.*\))(?:\^|\*\*)?(?P<power>-?\d+)?")


@dataclass(frozen=True)
class Scales:
    """The user's choices: σ in place of σ², and log axes for the state and for the noise."""

    sigma: bool = False
    logx: bool = False
    logy: bool = False

    def noise(self, variance: Array) -> Array:
        return np.sqrt(np.maximum(variance, 0)) if self.sigma else variance

    def noise_label(self, model: Model) -> str:
        if not self.sigma:
            return with_units("σ²", model.units(2, -1))
        state, time = model.units(1, 0), compose("", 0, model.about.time_unit, 1)
        return with_units("σ", state if time == "1" else f"{state} / √{time}")


def typeset(units: str) -> str:
    """CF units as they are printed. They stay plain text, so a user's dollar sign is no formula.

    >>> typeset("1e-3 degC m2 s-1")
    '10⁻³ °C m² s⁻¹'
    """

    def word(text: str) -> str:
        if not (match := _POWER.fullmatch(text)):
            return text
        name = "10" if match["name"] == "1e" else _SIGNS.get(match["name"], match["name"])
        return name + (match["power"] or "").translate(_RAISED)

    return " ".join(map(word, units.split()))


def lines_of(model: Model) -> list[Line]:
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
                    "color": COLOURS[k % 6],
                    "linestyle": "-" if k < 6 else "--",
                    "label": f" {label or 'estimate'}",
                },
            )
        )
    return lines


def captioned(model: Model, style: dict[str, Any], label: str) -> dict[str, Any]:
    """A line's style. A single fit has no name, so its label says what the line shows."""
    return style if model.dims else style | {"label": label}


def panels(ax: Where, count: int, columns: int = 2) -> tuple[Figure, list[Axes]]:
    """The user's axes, which may be fewer than the panels, or new ones."""
    if ax is not None:
        axes = list(np.ravel(np.asarray(ax, dtype=object)))
        return axes[0].figure, axes
    columns, rows = min(columns, count), -(-count // columns)
    figure = plt.figure(figsize=(4.8 * columns, 3.2 * rows + 0.6), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, k + 1) for k in range(count)]


def draw_panels(ax: Where, drawings: list[Callable[[Axes], None]]) -> Figure:
    figure, axes = panels(ax, len(drawings))
    for axis, draw in zip(axes, drawings, strict=False):
        draw(axis)
    return figure


def draw_band(ax: Axes, x: Array, band: Array, style: dict[str, Any], alone: bool) -> None:
    """A line with its band, from (value / lower / upper, point)."""
    ax.plot(x, band[0], linewidth=2, zorder=3, **style)
    ax.fill_between(
        x,
        band[1],
        band[2],
        color=style["color"],
        alpha=0.22 if alone else 0.12,
        linewidth=0,
        label=" 95% band" if alone else None,
    )


def name_axes(ax: Axes, x: str, y: str, legend: bool = True) -> None:
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    for axis in (ax.xaxis, ax.yaxis):
        if isinstance(formatter := axis.get_major_formatter(), ScalarFormatter):
            formatter.set_powerlimits((-3, 5))
    if legend and ax.get_legend_handles_labels()[0]:
        place: Any = {"loc": "lower left", "bbox_to_anchor": (0, 1.04), "borderaxespad": 0}
        columns = 2 if len(ax.get_legend_handles_labels()[0]) < 6 else 3
        for text in ax.legend(frameon=False, fontsize="small", ncols=columns, **place).get_texts():
            text.set_parse_math(False)


def with_units(text: str, units: str) -> str:
    return text if units in ("", "1") else f"{text} [{typeset(units)}]"


def state_label(model: Model, i: int = 0) -> str:
    attrs = model.state_attrs(i)
    return with_units(attrs["long_name"], attrs.get("units", ""))


def log_axis(ax: Axes, which: str) -> None:
    """Make the "x" or the "y" axis logarithmic, once its data are drawn, with plain numbers."""
    getattr(ax, f"set_{which}scale")("log", nonpositive="mask" if which == "x" else "clip")
    axis = getattr(ax, f"{which}axis")
    low, high = axis.get_view_interval()
    if high < 1000 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)) if high > 5 * low else MaxNLocator(5))
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axis.set_minor_formatter(NullFormatter())


@dataclass(frozen=True)
class Bins:
    """One fit's increments, in bins of the state."""

    edges: Array
    count: Array
    #: Where the data of each bin lie.
    centres: Array
    #: The mean of ΔX/Δ under "drift", and that of (ΔX)²/Δ under "sigma2".
    means: dict[str, Array]

    @classmethod
    def of(cls, model: Model, record: Array) -> "Bins":
        """With covariates the pass had fewer cells of the state, so bins are joined."""
        structure, joined = model.structure, 1
        if structure is not None and not structure.inputs.remembers:
            joined = 2 if record["nobs"][0] > _FINE_CELLS else 4
        count = record["bin_count"][0].reshape(-1, joined)
        means = {
            name: ratio(
                np.nansum(count * record[f"bin_{name}"].reshape(count.shape), 1), count.sum(1)
            )
            for name in ("sigma2", "drift")
        }
        edges = record["bin_edges"][0]
        centres = (count * (edges[1:] + edges[:-1]).reshape(count.shape) / 2).sum(1)
        return cls(edges[::joined], count.sum(1), ratio(centres, count.sum(1)), means)

    @property
    def density(self) -> Array:
        return ratio(self.count / self.count.sum(), np.diff(self.edges))
