"""Outside drivers, aligned with the data by their labels."""

import itertools
import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._paths import Paths
from xdiff._paths.axis import as_index
from xdiff._paths.dims import Roles, find_stamps, holds_dates
from xdiff._paths.groups import aligned
from xdiff._paths.matching import Times, at_labels, at_times
from xdiff._paths.ruler import head_of
from xdiff._paths.tables import from_pandas, on_rows
from xdiff._paths.values import checked, without_fills

#: A driver that has a smaller share of the times in its reach is on other stamps than the data.
_FEWEST_TIMES = 0.5
#: Two drivers whose correlation is this close to ±1 differ by rounding alone, even in float32.
_SAME_VALUES = 1e-9
#: Repeats are looked for in about this many values.
_COMPARED = 1 << 16


def named_driver(item: Any, paths: Paths, source: xr.Dataset | pd.DataFrame | None) -> xr.DataArray:
    """The driver that ``item`` is, or names in the user's data."""
    if isinstance(item, str):
        known = [*paths.source.coords]
        known += [] if source is None else [*getattr(source, "variables", source)]
        if item not in known:
            raise ValueError(
                f"The covariate {item!r} is unknown. Choose among 'season', 'hour', 'time', "
                f"'memory' and the names in the data, {list(dict.fromkeys(known))}, or give an "
                "xdiff.Cycle or a named DataArray."
            )
        item = paths.source[item] if source is None or item in paths.source.coords else source[item]
    if not isinstance(item, xr.DataArray | pd.Series):
        raise TypeError(
            "A covariate is 'season', 'hour', 'time', 'memory', an xdiff.Cycle, a name in the "
            f"data, or a named DataArray or Series, got {type(item).__name__}."
        )
    if item.name is None:
        raise ValueError("A driver needs a name, for its dimension in results: use rename('name').")
    if isinstance(item, pd.Series):
        item = on_rows(item, paths.source, paths.roles) if paths.state.table else item
        counted = paths.timing.scale.axis.form == "number"
        return as_driver(item, item.name, paths.roles.time, counted)
    return as_driver(item, item.name)


def as_driver(
    item: xr.DataArray | pd.Series, name: Hashable, time: Hashable = "time", counted: bool = False
) -> xr.DataArray:
    """Decoded floats. A Series runs along ``time``; a range labels it if that is ``counted``."""
    if isinstance(item, pd.Series):
        index, item = item.index, from_pandas(item)["values"]
        if isinstance(index, pd.MultiIndex):
            item = item.unstack()
        elif isinstance(index, pd.RangeIndex):
            item = xr.DataArray(
                item.data, {time: index} if counted else {}, [time], attrs=item.attrs
            )
        else:
            item = item.rename({item.dims[0]: time})
    if item.dtype.kind not in "iufb":
        raise TypeError(
            f"The driver {name!r} holds {item.dtype} values, and a driver must be numbers. "
            "To fit each of its labels apart, use by=."
        )
    item = item.astype(float) if item.dtype.kind == "b" else item
    return without_fills(checked(item)).rename(name)


def read_driver(driver: xr.DataArray, paths: Paths) -> Any:
    """Its values with the axes of ``paths.values``, of length one where it does not vary."""
    values = aligned(matched(driver, paths.source, paths.roles), paths.roles).data
    if paths.ordering is not None and values.shape[-1] > 1:
        try:
            values = paths.ordering.take_values(values)
        except ValueError as error:
            raise ValueError(f"The driver {driver.name!r} is ambiguous. {error}") from None
    return values.reshape((1,) * (paths.values.ndim - values.ndim) + values.shape)


def matched(driver: xr.DataArray, data: xr.DataArray, roles: Roles) -> xr.Variable:
    """The driver over some of the data's dimensions, at their labels and in their order."""
    name, spelled = driver.name, {str(dim).lower(): dim for dim in data.dims}
    foreign = [dim for dim in driver.dims if dim not in data.dims]
    driver = driver.rename({d: spelled[key] for d in foreign if (key := str(d).lower()) in spelled})
    driver = driver.squeeze([d for d, n in driver.sizes.items() if n == 1 and d not in data.dims])
    stamps = _own_stamps(driver, data, roles)
    dims = [dim for dim in driver.dims if stamps is None or dim not in driver[stamps].dims]
    if extra := [dim for dim in dims if dim not in data.dims]:
        raise ValueError(
            f"The driver {name!r} has dimensions {extra} that the data lack. Select them away."
        )
    driver = at_labels(driver, data, dims, f"The driver {name!r}")
    for dim in (dim for dim in dims if driver.sizes[dim] != data.sizes[dim]):
        raise ValueError(
            f"The driver {name!r} has {driver.sizes[dim]:,} entries along {dim!r} and the data "
            f"have {data.sizes[dim]:,}, without labels on both to align them. Give both labels."
        )
    if stamps is None:
        return driver.variable
    wanted = data[roles.stamps].variable.transpose(..., roles.time)
    variable, share = at_times(driver, stamps, Times.of(wanted, roles.stamps), wanted.dims)
    if share < _FEWEST_TIMES:
        ours, theirs = as_index(wanted).dropna(), as_index(driver[stamps]).dropna()
        message = (
            f"The driver {name!r} shares {'few' if share else 'no'} times with the data: it has "
            f"{len(theirs):,} from {theirs.min()} to {theirs.max()}, and they {len(ours):,} from "
            f"{ours.min()} to {ours.max()}. Put it on their stamps, for example with "
            "reindex(..., method='ffill')."
        )
        if not share:
            raise ValueError(message)
        warnings.warn(f"{message} As it is, most increments are left out.", stacklevel=2)
    return variable


def _own_stamps(driver: xr.DataArray, data: xr.DataArray, roles: Roles) -> Hashable | None:
    """The driver's coordinate of times, if those have to be matched with the data's."""
    if roles.stamps is None:
        return None
    dims = [d for d in driver.dims if d == roles.time] or set(driver.dims) - set(data.dims)
    names = [name for dim in dims if (name := find_stamps(driver, dim)) is not None]
    if driver.ndim > 1 and roles.time not in driver.dims:
        names = [n for n in names if n == roles.stamps or holds_dates(driver[n].variable)]
    name = roles.stamps if roles.stamps in driver.coords and roles.time in dims else None
    name = names[0] if name is None and len(names) == 1 else name
    if name is None or driver[name].ndim != 1 or (name != roles.stamps and name in data.coords):
        return None
    own, wanted = driver[name].variable, data[roles.stamps].variable
    said = all(own.attrs.get(key) == wanted.attrs.get(key) for key in ("units", "calendar"))
    return None if said and own.equals(wanted) else name


def check_drivers(drivers: dict[str, Any], paths: Paths, with_time: bool) -> None:
    """Raise for a driver that tells nothing new. A lazy field over cells is not read for this."""
    axes = len(paths.cell_shape)
    within = tuple(range(axes, paths.values.ndim))
    inputs = {}
    for name, values in drivers.items():
        if not isinstance(values, np.ndarray) and max(values.shape[:axes], default=1) > 1:
            continue
        low = np.asarray(np.where(np.isnan(values), np.inf, values).min(within))
        high = np.asarray(np.where(np.isnan(values), -np.inf, values).max(within))
        if np.any(low == -np.inf) or np.any(high == np.inf):
            raise ValueError(f"The driver {name!r} has infinite values. Replace them with NaN.")
        if np.all(low > high):
            raise ValueError(
                f"The driver {name!r} shares no times with the data: it is all NaN there."
            )
        if not np.any(low < high):
            raise ValueError(
                f"The driver {name!r} is constant within each series, so its effect cannot be "
                "told from the curves themselves. Leave it out."
            )
        inputs[repr(name)] = values
    if inputs and with_time:
        even = np.arange(paths.values.shape[-1]) if paths.ticks is None else paths.ticks
        inputs["'time'"] = even - head_of(paths)[0]
    if inputs and isinstance(paths.values, np.ndarray):
        inputs["the data"] = paths.values
    for (name, values), (other, others) in itertools.combinations(inputs.items(), 2):
        if name[1:-1] in drivers and _are_collinear(values, others):
            raise ValueError(
                f"The driver {name} repeats {other}: one is a linear function of the other, so "
                "their effects cannot be told apart. Leave one out."
            )


def _are_collinear(first: Any, second: Any) -> bool:
    shape = np.broadcast_shapes(first.shape, second.shape)
    stride = min(max(int(np.prod(shape)) // _COMPARED, 1), max(shape[-1] // 16, 1))
    pair = np.broadcast_arrays(*(np.asarray(v[..., ::stride]) for v in (first, second)))
    both = np.isfinite(pair[0]) & np.isfinite(pair[1])
    u, v = (values[both].astype(float) for values in pair)
    if u.size < 3 or not np.ptp(u) or not np.ptp(v):
        return False
    return bool(1 - abs(np.corrcoef(u, v)[0, 1]) < _SAME_VALUES)
