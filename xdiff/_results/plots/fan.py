"""`plot_forecast`: a fan chart of an ensemble, beside its history."""

from typing import Any

import cftime
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from xdiff._paths.axis import TimeAxis, as_index
from xdiff._paths.dims import assign_roles
from xdiff._paths.stamps import local_dates
from xdiff._paths.state import read_state
from xdiff._results.forward.reading import selected
from xdiff._results.model import Model
from xdiff._results.plots.style import COLOURS, with_units
from xdiff._types import Array

#: The shares of the members that the bands hold, widest first, and the bands' opacity.
_BANDS = ((0.98, 0.12), (0.9, 0.22), (0.5, 0.38))
#: The most starts whose fans are drawn, and the most panels.
_MOST_FANS, _MOST_PANELS = 12, 12
#: The history is shown for this many times the forecast's length before the first start.
_LOOK_BACK = 3


def plot_forecast(model: Model, forecast: Any, history: Any, ax: Any) -> Figure:
    ensembles = _components(model, forecast, "forecast")
    pasts = [None] * len(ensembles) if history is None else _components(model, history, "history")
    if ax is None:
        count = min(len(ensembles), _MOST_PANELS)
        columns = 1 + (count > 4)
        rows = -(-count // columns)
        size = (7.5 * columns**0.7, 1.4 + 2.1 * rows)
        figure = plt.figure(figsize=size, layout="constrained")
        ax = [figure.add_subplot(rows, columns, k + 1) for k in range(count)]
    axes = list(np.ravel(np.asarray(ax, dtype=object)))
    for own, ensemble, past, name in zip(axes, ensembles, pasts, model.names, strict=False):
        _panel(model, own, ensemble, past)
        own.set_ylabel(with_units(name, ensemble.attrs.get("units", "")), parse_math=False)
    axes[0].legend(
        frameon=False, ncols=5, loc="lower left", bbox_to_anchor=(0, 1), fontsize="small"
    )
    return axes[0].figure


def _components(model: Model, data: Any, what: str) -> list[xr.DataArray]:
    data, variable_dim, aside = selected(model, data)
    state, names = read_state(data, variable_dim, aside), model.names
    held = dict(zip(map(str, state.labels), state.components, strict=True))
    if len(held) == len(names) == 1:
        return [*held.values()]
    if missing := [name for name in names if name not in held]:
        raise ValueError(f"The {what} lacks the variables {missing} of the fit.")
    return [held[name] for name in names]


def _named(ensemble: xr.DataArray, name: str) -> str:
    """The forecast's own coordinate, which has underscores if the data had taken its name."""
    found = [str(each) for each in ensemble.coords if str(each).rstrip("_") == name]
    if not found:
        raise ValueError(f"This is no result of forecast(): it lacks the coordinate {name!r}.")
    return max(found, key=len)


def _panel(model: Model, ax: Axes, ensemble: xr.DataArray, past: xr.DataArray | None) -> None:
    init, lead, member, valid = (
        _named(ensemble, n) for n in ("init", "lead", "member", "valid_time")
    )
    if init not in ensemble.dims:
        ensemble = ensemble.expand_dims(init)
    others = [dim for dim in ensemble.dims if dim not in (init, lead, member)]
    if many := [dim for dim in others if ensemble.sizes[dim] > 1]:
        raise ValueError(f"A fan chart shows one series. Select one along {many} first.")
    ensemble = ensemble.squeeze(others).transpose(init, lead, member)
    # Fans that overlap would hide each other, so from the last back, those that do are left out.
    starts = _drawable(ensemble[init])
    chosen: list[int] = []
    times = _drawable(ensemble[valid].broadcast_like(ensemble[init]).transpose(init, lead))
    times = times.reshape(ensemble.shape[:2])
    for k in np.argsort(starts)[::-1]:
        if len(chosen) < _MOST_FANS and (not chosen or times[k, -1] <= starts[chosen[-1]]):
            chosen.append(k)

    seen = pd.Series(dtype=float)
    if past is not None:
        seen, first = _series(model, past, ensemble), starts[chosen[-1]]
        since = first - _LOOK_BACK * (times[chosen[-1], -1] - first)
        seen = seen[(seen.index >= since) & (seen.index <= times[chosen[0], -1])]
        if model.period is not None:  # Turns are counted from the first fan.
            seen = _unwrapped(seen.dropna(), first, model.period)
        ax.plot(seen.index, seen.values, color="0.15", lw=1, label="observed", zorder=3)
    for k in chosen:
        x, values = times[k], ensemble.values[k]
        if starts[k] in seen.index and np.isfinite(last := seen.loc[starts[k]]):
            x, values = np.r_[starts[[k]], x], np.r_[np.full(values[:1].shape, last), values]
        if model.period is not None:  # All members are unwrapped from one angle.
            anchor = np.full(values[:1].shape, values[0, 0])
            values = np.unwrap(np.r_[anchor, values], axis=0, period=model.period)[1:]
        _fan(ax, x, values, labelled=k == chosen[0])
    if starts.dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    else:
        kind = local_dates(ensemble[init].variable, init).dtype.kind
        ax.set_xlabel({"O": "year", "m": "day"}.get(kind, "time"))
        ax.ticklabel_format(axis="x", useOffset=False)
    ax.margins(x=0.01)


def _unwrapped(angles: pd.Series, start: Any, period: float) -> pd.Series:
    turns = np.unwrap(angles.to_numpy(), period=period) - angles
    return angles + turns - turns[turns.index <= start].tail(1).sum()


def _fan(ax: Axes, x: Array, values: Array, labelled: bool) -> None:
    for share, alpha in _BANDS:
        low, high = np.quantile(values, [(1 - share) / 2, (1 + share) / 2], axis=1)
        label = f"{share:.0%}" if labelled else None
        ax.fill_between(x, low, high, color=COLOURS[0], alpha=alpha, lw=0, label=label)
    ax.plot(x, np.median(values, axis=1), color=COLOURS[0], label="median" if labelled else None)


def _series(model: Model, past: xr.DataArray, ensemble: xr.DataArray) -> pd.Series:
    """The history of the forecast's cell, by drawable times."""
    cell = {d: ensemble[d] for d in past.dims if d in ensemble.coords and not ensemble[d].ndim}
    time = model.about.reading["time_dim"]
    past, roles = assign_roles(past.sel(cell), time if time in past.dims else None, None)
    if past.size > past.sizes[roles.time]:
        raise ValueError("A fan chart shows one series. Select the forecast's in the history.")
    times = _drawable(past[roles.time if roles.stamps is None else roles.stamps])
    series = pd.Series(past.values.ravel(), times)
    return series[~series.index.duplicated()].sort_index()


def _drawable(labels: xr.DataArray) -> Array:
    """Flat times that matplotlib can place: other calendars in years, and durations in days."""
    index = as_index(local_dates(labels.variable, labels.name))
    if isinstance(index, pd.DatetimeIndex):
        return index.as_unit("us").to_numpy()
    if isinstance(index, pd.TimedeltaIndex):
        return (index / pd.Timedelta(days=1)).to_numpy()
    if isinstance(index[0], cftime.datetime):
        axis = TimeAxis("cftime", index[0].calendar)
        return 1970 + axis.years(axis.numbers(index))
    return index.to_numpy()
