"""Plots of a fit. `plot` lays out the panels that the other modules draw."""

from collections.abc import Callable
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from xdiff._results.model import Model
from xdiff._results.plots.covariates import covariate_panels
from xdiff._results.plots.curves import draw_curve, plot_selection
from xdiff._results.plots.diagnostics import plot_diagnostics
from xdiff._results.plots.style import Scales, Where, draw_panels, lines_of
from xdiff._results.plots.systems import system_panels

__all__ = ["Scales", "Where", "plot", "plot_diagnostics", "plot_selection"]


def plot(model: Model, ax: Where, scales: Scales) -> Figure:
    """The fit over the state, and then a row for each covariate."""
    lines = lines_of(model)
    drawings: list[Callable[[Axes], None]]
    if model.several:
        drawings = system_panels(model, lines, scales)
    else:
        drawings = [
            partial(draw_curve, model=model, lines=lines, name=name, scales=scales, legend=k == 0)
            for k, name in enumerate(model.method.curves)
        ]
    drawings += covariate_panels(model, lines, scales)
    return draw_panels(ax, drawings)
