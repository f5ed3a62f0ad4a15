"""Outside drivers, aligned with the data by their labels."""

import itertools
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._paths import Paths
from xdiff._paths.axis import as_index
from xdiff._paths.groups import aligned
from xdiff._paths.ruler import head_of
from xdiff._paths.stamps import read_stamps
from xdiff._paths.values import checked

#: Two stamps are the same time within this part of the data's shortest step.
_SAME_TIME = 1e-3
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
        time, index = paths.roles.time, item.index
        numeric = pd.api.types.is_numeric_dtype(item.dtype)
        values = item.to_numpy(float, na_value=np.nan) if numeric else item.to_numpy()
        unlabelled = isinstance(index, pd.RangeIndex) and paths.timing.scale.axis.form != "number"
        coords = {} if unlabelled else {time: index.rename(time)}
        item = xr.DataArray(values, coords, (time,), name=item.name, attrs=item.attrs)
    if item.dtype.kind not in "iufb":
        raise TypeError(
            f"The driver {item.name!r} holds {item.dtype} values, and a driver must be numbers. "
            "To fit each of its labels apart, use by=."
        )
    return checked(item.astype(float) if item.dtype.kind == "b" else item)


def read_driver(driver: xr.DataArray, paths: Paths) -> Any:
    """Its values with the axes of ``paths.values``, of length one where it does not vary."""
    data, roles, name = paths.source, paths.roles, driver.name
    driver = driver.astype(float, copy=False)
    foreign = [dim for dim in driver.dims if dim not in data.dims]
    driver = driver.squeeze([dim for dim in foreign if driver.sizes[dim] == 1])
    own_time = _own_time(driver, paths)
    if extra := [dim for dim in driver.dims if dim not in roles.order and dim != own_time]:
        raise ValueError(
            f"The driver {name!r} has dimensions {extra} that the data lack. Select them away."
        )
    for dim in driver.dims:
        if dim == own_time:
            continue
        if dim in driver.indexes and dim in data.indexes:
            driver = _at_labels(driver, dim, data.indexes[dim])
        elif driver.sizes[dim] != data.sizes[dim]:
            raise ValueError(
                f"The driver {name!r} has {driver.sizes[dim]:,} entries along {dim!r} and the data "
                f"have {data.sizes[dim]:,}, without labels on both to align them. Give both labels."
            )
    variable = driver.variable if own_time is None else _at_times(driver, own_time, paths)
    values = aligned(variable, roles).data
    if paths.ordering is not None and values.shape[-1] > 1:
        values = paths.ordering.take(values)
    return values.reshape((1,) * (paths.values.ndim - values.ndim) + values.shape)


def _own_time(driver: xr.DataArray, paths: Paths) -> Hashable | None:
    """The driver's dimension whose labels have to be matched with the data's stamps, if any."""
    roles, data = paths.roles, paths.source
    if roles.stamps is None:
        return None
    if roles.time in driver.dims:
        if roles.time not in driver.indexes:
            return None
        if roles.time in data.indexes:
            same = driver.indexes[roles.time].equals(data.indexes[roles.time])
            return None if same or roles.stamps != roles.time else roles.time
        return roles.time
    foreign = [dim for dim in driver.dims if dim not in data.dims and dim in driver.indexes]
    dated = paths.timing.scale.axis.calendar is not None
    times = [dim for dim in foreign if dim == roles.stamps or driver[dim].dtype.kind not in "iufU"]
    times = times or ([] if dated or driver.ndim > 1 else foreign)
    return times[0] if len(times) == 1 else None


def _at_labels(driver: xr.DataArray, dim: Hashable, labels: pd.Index) -> xr.DataArray:
    if driver.indexes[dim].equals(labels):
        return driver
    if not labels.isin(driver.indexes[dim]).any():
        raise ValueError(
            f"The driver {driver.name!r} shares no labels of {dim!r} with the data. Put it on "
            "theirs, for example with interp_like."
        )
    return driver.reindex({dim: labels})


def _at_times(driver: xr.DataArray, dim: Hashable, paths: Paths) -> xr.Variable:
    """The driver at each of the data's stamps, and NaN where it has no such time."""
    axis, stamps = paths.timing.scale.axis, paths.source[paths.roles.stamps].variable
    wanted, own = read_stamps(stamps, paths.roles.stamps), driver[dim].variable
    places = wanted.scale.origin + wanted.numbers * wanted.scale.tick
    try:
        # A count in units of its own, such as "days since 1990", says where it stands.
        counted = own.dtype.kind in "iuf" and "units" in own.attrs and paths.timing.scale.timed
        theirs = read_stamps(own, dim) if counted else None
        given = (
            axis.numbers(own)
            if theirs is None
            else theirs.scale.origin + theirs.numbers * theirs.scale.tick
        )
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The driver {driver.name!r} shares no times with the data. {error}"
        ) from None
    index = pd.Index(given)
    kept = np.flatnonzero(~index.duplicated() & index.notna())
    if index.has_duplicates:
        first = kept[index[kept].get_indexer(index)][index.notna()]
        variable = driver.variable
        if not variable.isel({dim: first}).equals(variable.isel({dim: index.notna()})):
            raise ValueError(
                f"The driver {driver.name!r} has two different values at a repeated time. Keep "
                "one with drop_duplicates, or average them."
            )
    kept = kept[np.argsort(given[kept])]
    shortest = paths.ordering.shortest if paths.ordering else 0.0
    tolerance = max(_SAME_TIME * np.nan_to_num(shortest) * wanted.scale.tick, 0.0)
    found = index[kept].get_indexer(places.ravel(), method="nearest", tolerance=tolerance)
    if not (found >= 0).any():
        ours, others = as_index(stamps), as_index(own)
        raise ValueError(
            f"The driver {driver.name!r} shares no times with the data: it runs from "
            f"{others.min()} to {others.max()}, and they from {ours.min()} to {ours.max()}. Put it "
            "on their stamps, for example with reindex(..., method='ffill')."
        )
    rows = xr.Variable(stamps.dims, found.reshape(stamps.shape))
    return driver.variable.isel({dim: rows.copy(data=kept[rows.values])}).where(rows >= 0)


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
