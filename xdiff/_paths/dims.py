"""Which dimension is time, which are pooled as paths, and which are fitted separately."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xdiff._paths.units import time_unit_named

PATH_NAMES = ("path", "member", "member_id", "realization", "number", "trajectory")
_TIME_NAMES = ("t", "step", "lead", "date", "dates", "day", "forecast_period")
#: Values of ``cf_role`` and ``standard_name``. Stations differ in kind, so they are not pooled.
_CF_ROLES = {"trajectory_id": "path", "realization": "path", "timeseries_id": "cell"}
#: What CF's examples call the dimension along a feature whose times are its own.
_ELEMENT_NAMES = ("obs", "observation", "profile")
#: What files call the dimension along which the observations of all features lie together.
_SAMPLE_NAMES = ("obs", "observation", "data", "index", "particle_instance")
#: A late report goes back by fewer stamps than this. In a shuffled table half of the steps rise,
#: and in paths put end to end more than this share.
_STRETCH, _RISING = 10, 0.8


@dataclass(frozen=True)
class Roles:
    cells: tuple[Hashable, ...]
    paths: tuple[Hashable, ...]
    time: Hashable
    #: The coordinate that holds the times, if there is one.
    stamps: Hashable | None

    @property
    def order(self) -> tuple[Hashable, ...]:
        return (*self.cells, *self.paths, self.time)


def holds_dates(coord: xr.Variable) -> bool:
    """Whether a coordinate holds dates or durations, decoded or not."""
    if coord.dtype.kind in "mM" or " since " in str(coord.attrs.get("units", "")).lower():
        return True
    if coord.dtype.kind != "O" or not coord.size:
        return False
    first = np.asarray(coord[(0,) * coord.ndim].values).item()
    return hasattr(first, "timetuple") or isinstance(first, pd.Period)


def named_like_time(name: Hashable) -> bool:
    word = str(name).lower()
    parts = word.replace("-", "_").split("_")
    return word in _TIME_NAMES or any(p.startswith("time") or p.endswith("time") for p in parts)


def is_longitude(name: Hashable, attrs: Mapping[Any, Any]) -> bool:
    return str(name).lower() in ("lon", "longitude") or "east" in str(attrs.get("units"))


def instance_role(data: xr.DataArray | xr.Dataset, dim: Hashable) -> str | None:
    """``"path"`` or ``"cell"``, where CF says that a dimension lists such, and so is not time."""
    for coord in data.coords.variables.values():
        if coord.dims == (dim,):
            said = coord.attrs.get("cf_role") or coord.attrs.get("standard_name")
            if role := _CF_ROLES.get(str(said).lower()):
                return role
    return None


def _measures_time(coord: xr.Variable) -> bool:
    return holds_dates(coord) or time_unit_named(coord.attrs.get("units")) is not None


def resolve(name: Hashable, known: Sequence[Hashable], argument: str) -> Hashable:
    """The known name that was meant, in any letter case."""
    if name in known:
        return name
    alike = {other for other in known if str(other).lower() == str(name).lower()}
    if len(alike) != 1:
        raise ValueError(
            f"{argument}={name!r} is not a dimension of the data. "
            f"Choose among {list(dict.fromkeys(known))}."
        )
    return alike.pop()


def _unstack_mixed(
    array: xr.DataArray, time_dim: Hashable | None, path_dims: list[Hashable]
) -> xr.DataArray:
    """Unstack each MultiIndex whose levels play different roles."""
    named = [*path_dims, time_dim]
    for dim in array.dims:
        index = array.indexes[dim] if dim in array.xindexes and dim not in named else None
        if not isinstance(index, pd.MultiIndex):
            continue
        has_paths = any(level in named or str(level).lower() in PATH_NAMES for level in index.names)
        has_time = dim not in PATH_NAMES and any(
            named_like_time(level) or (array.ndim == 1 and holds_dates(array[level].variable))
            for level in index.names
        )
        is_time = time_dim in array.coords and array[time_dim].dims == (dim,)
        if has_paths or (has_time and not is_time):
            array = array.unstack([dim])
    return array


def _along_features(array: xr.DataArray, dims: list[Hashable]) -> list[Hashable]:
    """Of the dimensions of a time coordinate, those along which a path may run.

    Stations and trajectories have identifiers or positions. Their observations have none.
    """
    dims = [dim for dim in dims if not instance_role(array, dim)] or dims
    labelled = {coord.dims[0] for coord in array.coords.variables.values() if coord.ndim == 1}
    elements = [dim for dim in dims if str(dim).lower() in _ELEMENT_NAMES or named_like_time(dim)]
    return elements or [dim for dim in dims if dim not in labelled] or dims


def _find_time(array: xr.DataArray, free: list[Hashable]) -> Hashable:
    coords = array.coords.variables
    found = [
        dim
        for dim in free
        if (named_like_time(dim) and not instance_role(array, dim))
        or (dim in coords and (_measures_time(coords[dim]) or coords[dim].attrs.get("axis") == "T"))
    ]
    if not found:
        dated = [c for name, c in coords.items() if holds_dates(c) or named_like_time(name)]
        found = [dim for dim in free if any(dim in coord.dims for coord in dated)]
        if any(
            coord.ndim > 1 or instance_role(array, *coord.dims) for coord in dated if coord.ndim
        ):
            found = _along_features(array, found)
    if len(found) > 1:
        found = [dim for dim in found if array.sizes[dim] > 1] or found[:1]
    if len(found) > 1:
        raise ValueError(
            f"The dimensions {found} all look like time. Say along which one a path runs with "
            "time_dim= (for forecasts, the lead), and pool others with path_dim=."
        )
    if not found and not (array.ndim == 1 and free):
        raise ValueError(
            f"There is no time dimension among {list(array.dims)}. Name it with time_dim=."
        )
    return (found or free)[0]


def _named_time(
    array: xr.DataArray, time_dim: Hashable, free: list[Hashable]
) -> tuple[Hashable, Hashable | None]:
    """The dimension and the coordinate of time, from the name of either."""
    name = resolve(time_dim, [*array.dims, *array.coords], "time_dim")
    if name in array.dims:
        return name, find_stamps(array, name)
    along = list(array[name].dims)
    if len(along) > 1:
        along = _along_features(array, [dim for dim in along if dim in free])
    if len(along) != 1:
        raise ValueError(
            f"time_dim={time_dim!r} does not single out a dimension. Choose among "
            f"{list(array.dims)}."
        )
    return along[0], name


def find_stamps(array: xr.DataArray, time: Hashable) -> Hashable | None:
    """The coordinate that holds the times along a dimension."""
    coords = array.coords.variables
    if time in coords and _measures_time(coords[time]):
        return time
    along = [name for name, coord in coords.items() if time in coord.dims and name != time]
    dated = [name for name in along if holds_dates(coords[name])]
    named = [name for name in dated or along if named_like_time(name)]
    if time in coords and named_like_time(time) and not dated:
        return time
    if candidates := named or dated:
        return min(candidates, key=lambda name: (str(name).lower() != "time", coords[name].ndim))
    return time if time in coords else None


def _refuse_joined_paths(array: xr.DataArray, time: Hashable, stamps: Hashable | None) -> None:
    """A variable that was taken out of a ragged file no longer says where one path ends."""
    if str(time).lower() not in _SAMPLE_NAMES or "source" not in array.encoding:
        return
    if stamps is None or _start_again(array.coords.variables[stamps]):
        raise ValueError(
            f"{array.name!r} has {'no times' if stamps is None else 'times that start again'} "
            f"along {time!r}, where a ragged file stores many paths together. Keep the file's "
            "times, row sizes and identifiers beside it, or unpack the whole file first with "
            f"xdiff.unpack_ragged. If this is one path, give time_dim={time!r}."
        )


def _start_again(times: xr.Variable) -> bool:
    """Whether times mostly rise, and somewhere go back over a whole stretch of themselves."""
    if times.ndim > 1 or times.size <= _STRETCH:
        return False
    t = pd.Index(times.values).dropna()
    return bool(np.any(t[_STRETCH:] < t[:-_STRETCH]) and np.mean(t[1:] > t[:-1]) > _RISING)


def assign_roles(
    array: xr.DataArray,
    time_dim: Hashable | None,
    path_dim: Hashable | Sequence[Hashable] | None,
) -> tuple[xr.DataArray, Roles]:
    """Give each dimension its role. The array comes back unstacked where that was needed."""
    listed = list(path_dim) if isinstance(path_dim, list | tuple | set) else [path_dim]
    array = _unstack_mixed(array, time_dim, listed)
    dims = list(array.dims)
    if path_dim is None:
        paths = [
            d for d in dims if str(d).lower() in PATH_NAMES or instance_role(array, d) == "path"
        ]
    else:
        wanted = {resolve(name, dims, "path_dim") for name in listed}
        paths = [dim for dim in dims if dim in wanted]
    if len(dims) == 1 and path_dim is None:
        paths = [] if any(map(holds_dates, array.coords.variables.values())) else paths
    free = [dim for dim in dims if dim not in paths]

    if time_dim is None:
        time = _find_time(array, free)
        stamps = find_stamps(array, time)
        _refuse_joined_paths(array, time, stamps)
    else:
        time, stamps = _named_time(array, time_dim, free)
    if time in paths and path_dim is not None:
        raise ValueError(f"{time!r} cannot be both time_dim and path_dim. Name it only once.")
    paths = [dim for dim in paths if dim != time]
    cells = [dim for dim in free if dim != time]
    return array, Roles(tuple(cells), tuple(paths), time, stamps)
